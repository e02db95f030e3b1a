"""The options of a run as the user gave them, before any file is read.

This module imports only the standard library, because `deploy --help` loads it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path


class RunMode(StrEnum):
    """The operation that a run performs. The values are stored in recordings."""

    RUN = "run"
    EVAL = "eval"
    PARK = "park"
    RELEASE = "release"  # `deploy park --here`: switch the torque off without moving
    RECORD = "record"
    SCRIPT = "script"  # `deploy.api.connect`


class BackendName(StrEnum):
    SIM = "sim"
    HIL = "hil"
    REAL = "real"


class Challenge(StrEnum):
    ARM_IN_VIEW = "arm-in-view"
    MOVED_OBJECT = "moved-object"
    UNSEEN_OBJECTS = "unseen-objects"


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """Unvalidated options from the command line or `deploy.api.connect`. `create_run_config` validates them."""

    mode: RunMode
    backend: BackendName = BackendName.SIM
    is_default_backend: bool = False  # whether the user left out --backend
    robot: str | None = None  # the name of a bundled rig, or the path of a rig file
    policy_path: Path | None = None
    episode_count: int = 0
    seed: int = 0
    fast: bool = False
    speed: float | None = None  # fraction of full speed; None selects the back end's default
    goals: Sequence[str] = ()  # NAME=VALUE entries of --goal
    movement_duration: float | None = None  # [s] --duration
    max_duration: float = 0.0  # [s] --seconds of `deploy record`
    fault: str | None = None  # KIND@SECONDS
    challenge: Challenge | None = None
    task_name: str | None = None
    dry_run: bool = False
    confirmed: bool = False  # --go

    output_directory: Path | None = None  # of an evaluation
    resume: bool = False
    worker_count: int | None = None
    scheduler_address: str | None = None

    log_path: Path | None = None
    video_path: Path | None = None
    writes_report: bool = False  # beside the recording; an evaluation always writes one
    view: bool = False
    gui: bool = False
    as_json: bool = False

    @property
    def requests_workers(self) -> bool:
        return self.scheduler_address is not None or bool(self.worker_count)

    @property
    def single_robot_option(self) -> str | None:
        """The first given option that requires all episodes to run in one process, or None."""
        values_by_option = {
            "--fault": self.fault,
            "--log": self.log_path,
            "--view": self.view,
            "--gui": self.gui,
            "--video": self.video_path,
        }
        return next((option for option, value in values_by_option.items() if value), None)
