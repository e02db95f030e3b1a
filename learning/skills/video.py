"""A skill's video."""

import tempfile
from contextlib import closing
from pathlib import Path

from controllers.guard.interface import GuardSettings
from controllers.messages import Tick
from controllers.policy.loader import load_policy
from deploy.recording.reader import Recording
from deploy.recording.records import Record
from deploy.recording.video import write_video
from deploy.recording.writer import Recorder
from deploy.run.config import RunConfig
from deploy.run.options import BackendName, RunMode
from deploy.runtime.lockstep_runner import LockstepRunner
from hal.files import create_new_file
from hal.rig import Rig

MAX_VIDEO_DURATION = 8.0  # [s]
MAX_RECORDING_DURATION = MAX_VIDEO_DURATION + 1.0  # [s], with a margin for the time before the first episode


def record_video(policy_path: Path, rig: Rig, episode_count: int, path: Path) -> None:
    """Write a video of the exported policy file, run as `deploy eval --fast` runs it."""
    policy = load_policy(policy_path)
    config = RunConfig(
        mode=RunMode.EVAL,
        rig=rig,
        backend=BackendName.SIM,
        guard_settings=GuardSettings(period=1 / rig.rate),
        episode_count=episode_count,
    )
    with tempfile.TemporaryDirectory() as directory:
        with closing(Recorder(create_new_file(Path(directory, "run.mcap"), "recording"), config)) as recorder:

            def record_until_video_ends(record: Record) -> None:
                recorder(record)
                if isinstance(record, Tick) and record.time > MAX_RECORDING_DURATION:
                    runner.stop("the end of the video")

            runner = LockstepRunner(config, policy, record_until_video_ends)
            runner.run()
        write_video(Recording(Path(directory, "run.mcap")), path, MAX_VIDEO_DURATION)
