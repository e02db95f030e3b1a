"""Declarations of the options and arguments that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from deploy.run.options import BackendName, Challenge

MAX_EPISODE_COUNT = 1_000_000

PolicyOption = Annotated[Path, Option(help="The policy's ONNX file.")]
RobotOption = Annotated[str, Option(help="A bundled rig or a rig file.")]
OptionalRobotOption = Annotated[
    str | None, Option(help="A bundled rig or a rig file. Default: the policy's own rig, else iiwa.")
]
BackendOption = Annotated[BackendName, Option(help="The simulator, the drivers on emulated devices, or a real robot.")]
EpisodesOption = Annotated[int, Option(min=1, max=MAX_EPISODE_COUNT, help="The number of episodes.")]
FastOption = Annotated[bool, Option("--fast", help="Simulate on a virtual clock, repeatably and as fast as possible.")]
SpeedOption = Annotated[
    float | None, Option(help="Fraction of full speed. Default: 1, and on real 250 mm/s at the fastest link.")
]
FaultOption = Annotated[
    str | None,
    Option(
        metavar="KIND@SECONDS",
        help="Inject policy-hang, policy-crash, policy-nan, policy-wild, jam, stale-sensor or overheat; "
        "on hil also packet-loss, unplug, servo-silent, stale-camera or tactile-unplug.",
    ),
]
ChallengeOption = Annotated[
    Challenge | None, Option(help="A harder variant of the reach task. Only arm-in-view also runs outside sim.")
]
TaskOption = Annotated[
    str | None,
    Option(metavar="NAME", help="The simulated task: reach, a game, or module:Class. Default: the policy's own."),
]
GoalOption = Annotated[
    list[str] | None,
    Option(metavar="NAME=VALUE", help="A primitive's goal for a joint [rad], or another setting that `inspect` lists."),
]
DurationOption = Annotated[float | None, Option(help="The duration [s] of an imitated movement at full speed.")]
GoOption = Annotated[bool, Option("--go", help="Let a real robot move without prompting for confirmation.")]
LogOption = Annotated[Path | None, Option(help="The recording to write. Default: a new file in runs/.")]
GuiOption = Annotated[bool, Option("--gui", help="Watch in PyBullet's window.")]
ViewOption = Annotated[bool, Option("--view", help="Watch in the browser, on a page with a stop button.")]
VideoOption = Annotated[Path | None, Option(help="Save the run as an .mp4 or .gif file.")]
WorkersOption = Annotated[
    int | None, Option(min=1, max=10_000, help="The maximum number of parallel jobs. Default: one for each core.")
]
SchedulerOption = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run the jobs on the Dask cluster of this scheduler.")
]
RecordingArgument = Annotated[Path, Argument(help="A recording.")]
