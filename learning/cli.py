"""The `learn` command. Each subcommand imports its implementation lazily, so `--help` does not load torch."""

import re
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from deploy.cli.common import JsonOption, create_app, format_example
from deploy.cli.options import (
    BackendOption,
    GoOption,
    LogOption,
    PolicyOption,
    RobotOption,
    SchedulerOption,
    SpeedOption,
    WorkersOption,
)
from deploy.run.options import BackendName
from deploy.terminal.output import EXIT_INTERRUPTED, handle_command_errors, print_message, print_result, quote_argument
from hal.errors import BadInput, require_extra
from learning.imitation.options import GripperUnit
from learning.reach.config import REWARD_NAMES, StageName

app = create_app("Train a policy in simulation.", "learn reach --out runs/first")

TRAINING_PACKAGES = ("torch", "onnxscript", "matplotlib", "pybullet", "gymnasium")
ALL_REWARDS = ",".join(REWARD_NAMES)
# The help text of each training command, by its stage. None stands for `learn reach`.
STAGE_DESCRIPTIONS = {
    None: "Train all three stages, from camera images to OUT/touch.onnx.",
    StageName.FIXATE: "Stage 1 alone: learn to center an object in both images.",
    StageName.HANDEYE: "Stage 2 alone: learn the hand-eye model. OUT is the directory of stage 1.",
    StageName.TOUCH: "Stage 3 alone: learn to touch, and export. OUT is the directory of stages 1 and 2.",
}


class TorchDevice(StrEnum):
    CPU = "cpu"
    CUDA = "cuda"


OptionalSeedOption = Annotated[int | None, Option(min=0, max=2**32 - 1, help="The random seed. Default: 0.")]
ResumeOption = Annotated[bool, Option("--resume", help="Continue the unfinished run in the output directory.")]


@contextmanager
def _handle_interrupt(resume_command: str) -> Iterator[None]:
    """Turn SIGINT and SIGTERM into exit code 130, with a message that names `resume_command`."""
    for signal_number in (signal.SIGINT, signal.SIGTERM):  # A shell starts background jobs with SIGINT ignored.
        signal.signal(signal_number, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        print_message(f"Interrupted. To continue: {resume_command} --resume")
        raise typer.Exit(EXIT_INTERRUPTED) from None


def _format_run_hint(*arguments: object) -> str:
    """Return the command that runs a policy. `arguments` are its path and any further options of `deploy run`."""
    return f"Run it with: deploy run --policy {' '.join(map(quote_argument, arguments))}"


def _split_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _create_training_command(command_name: str, stage: StageName | None) -> Callable[..., None]:
    """Return the function of the command that trains `stage`, or all stages if it is None."""

    def run_training_command(
        output_directory: Annotated[
            Path, Option("--out", help="The directory for the policy, its summary, plots and checkpoint.")
        ],
        rig_name: Annotated[str | None, Option("--robot", help="A bundled rig or a rig file. Default: iiwa.")] = None,
        seed: OptionalSeedOption = None,
        recipe_name: Annotated[
            str | None, Option("--recipe", help="default; paper; or miniature to check an installation.")
        ] = None,
        reward_name: Annotated[
            str | None, Option("--reward", help=f"One of the paper's: {', '.join(REWARD_NAMES)}. Default: ours.")
        ] = None,
        device: Annotated[TorchDevice, Option(help="The device for the touch stage's updates.")] = TorchDevice.CPU,
        workers: WorkersOption = None,
        max_minutes: Annotated[
            float | None, Option("--minutes", min=0.001, help="With --recipe paper: processor time for each stage.")
        ] = None,
        pretrained_policy: Annotated[
            Path | None, Option("--earlier", help="With --recipe paper: take stages 1 and 2 from this policy.")
        ] = None,
        resume: ResumeOption = False,
        as_json: JsonOption = False,
    ) -> None:
        require_extra("learn", *TRAINING_PACKAGES)
        with _handle_interrupt(f"learn {command_name} --out {quote_argument(output_directory)}"):
            from learning.reach.train import TrainingOptions, train_reach_policy

            options = TrainingOptions(
                output_directory=output_directory,
                stage=stage,
                rig_name=rig_name,
                recipe_name=recipe_name,
                reward_name=reward_name,
                seed=seed,
                resume=resume,
                device=device.value,
                worker_count=workers,
                max_minutes=max_minutes,
                pretrained_policy=pretrained_policy,
            )
            summary = train_reach_policy(options)
        run_hint = f"\n{_format_run_hint(summary['policy'])}" if "policy" in summary else ""
        print_result(summary, f"Done in {summary['wall_s']:.0f} s.{run_hint}", as_json=as_json)

    return run_training_command


def _register_training_commands() -> None:
    for stage, description in STAGE_DESCRIPTIONS.items():
        command_name = stage.value if stage else "reach"
        epilog = format_example(f"learn {command_name} --out runs/first")
        app.command(command_name, help=description, epilog=epilog)(_create_training_command(command_name, stage))


_register_training_commands()


@app.command(
    "reproduce", epilog=format_example("learn reproduce --out runs/table --seeds 6 --scheduler tcp://127.0.0.1:8786")
)
def run_reproduce_command(
    output_directory: Annotated[
        Path, Option("--out", help="The directory for each run's result, table.md and figure.png.")
    ],
    reward_names: Annotated[
        str, Option("--rewards", "--reward", metavar="NAME,NAME", help="The rewards to compare.")
    ] = ALL_REWARDS,
    seed_count: Annotated[int, Option("--seeds", min=1, max=1000, help="The number of runs of each reward.")] = 6,
    step_count: Annotated[
        int, Option("--steps", min=250, max=10_000_000, help="The number of training steps in each run.")
    ] = 200_000,
    test_episode_count: Annotated[
        int, Option("--episodes", min=1, max=100_000, help="The number of test episodes after each run.")
    ] = 1000,
    rig_name: Annotated[str, Option("--robot", help="A bundled rig or a rig file.")] = "iiwa",
    recipe_name: Annotated[str, Option("--recipe", help="default, or miniature to check an installation.")] = "default",
    scheduler: SchedulerOption = None,
    workers: WorkersOption = None,
    resume: ResumeOption = False,
    as_json: JsonOption = False,
) -> None:
    """Run the paper's experiment. It compares five rewards, each with several seeds."""
    require_extra("learn", *TRAINING_PACKAGES)
    with _handle_interrupt("the same command with"):
        from learning.reach.reproduce.experiment import run_experiment

        summary = run_experiment(
            output_directory,
            rig_name=rig_name,
            recipe_name=recipe_name,
            reward_names=_split_names(reward_names),
            seed_count=seed_count,
            step_count=step_count,
            test_episode_count=test_episode_count,
            resume=resume,
            scheduler=scheduler,
            worker_count=workers,
        )
    table = Path(summary["table"]).read_text(encoding="utf-8")
    print_result(summary, f"{table}\nCurves: {summary['figure']}", as_json=as_json)


@app.command("adapt", epilog=format_example("learn adapt --policy touch.onnx --robot iiwa-moved --out moved.onnx"))
def run_adapt_command(
    policy: PolicyOption,
    robot: RobotOption,
    output_path: Annotated[Path, Option("--out", help="The policy file to write.")],
    backend: BackendOption = BackendName.SIM,
    view_count: Annotated[
        int, Option("--views", min=40, max=2000, help="The number of images of the empty table.")
    ] = 160,
    pose_count: Annotated[
        int, Option("--poses", min=10, max=1000, help="The number of arm poses in which to detect the hand.")
    ] = 100,
    speed: SpeedOption = None,
    seed: OptionalSeedOption = None,
    workers: WorkersOption = None,
    go: GoOption = False,
    log: LogOption = None,
    as_json: JsonOption = False,
) -> None:
    """Adapt a policy from `learn reach` to another rig. The arm moves, over an empty table."""
    require_extra("learn", *TRAINING_PACKAGES)
    from learning.reach.adapt.pipeline import adapt_policy

    try:
        summary = adapt_policy(
            policy,
            output_path,
            rig_name=robot,
            backend=backend,
            view_count=view_count,
            pose_count=pose_count,
            seed=seed or 0,
            fast=backend is BackendName.SIM,
            worker_count=workers,
            speed=speed,
            go=go,
            log=log,
        )
    except KeyboardInterrupt:
        print_message("Stopped. No policy was written.")
        raise typer.Exit(EXIT_INTERRUPTED) from None
    text = (
        f"In {summary['robot_time_s']:.0f} s of robot time, the hand-eye error fell from "
        f"{summary['handeye_error_before_rad']:.3f} to {summary['handeye_error_rad']:.3f} rad."
    )
    run_hint = _format_run_hint(output_path, "--robot", robot, "--backend", backend.value)
    print_result(summary, f"{text}\n{run_hint}", as_json=as_json)


@app.command("skill", epilog=format_example("learn skill ball-in-cup --method power --out runs/cup"))
def run_skill_command(
    name: Annotated[str, Argument(help="paddling, ball-in-cup, darts, blackjack or table-tennis.")],
    output_directory: Annotated[
        Path, Option("--out", help="The directory for the policy, its summary, curve, video and trials.")
    ],
    method: Annotated[str | None, Option(help="The learner: newton, power, rwr, crkr or mixture, by skill.")] = None,
    trial_count: Annotated[
        int | None, Option("--trials", min=0, max=5000, help="The number of trials. Default: until it has learned.")
    ] = None,
    test_episode_count: Annotated[
        int | None, Option("--episodes", min=1, max=100_000, help="The number of test episodes. Default: by skill.")
    ] = None,
    rig_name: Annotated[str | None, Option("--robot", help="A modified copy of the rig wam.")] = None,
    seed: OptionalSeedOption = None,
    workers: WorkersOption = None,
    resume: ResumeOption = False,
    as_json: JsonOption = False,
) -> None:
    """Imitate a demonstration, then improve by trial and error. It writes OUT/NAME.onnx."""
    require_extra("learn", "matplotlib", "pybullet")
    with _handle_interrupt(f"learn skill {quote_argument(name)} --out {quote_argument(output_directory)}"):
        from learning.skills.train import train_skill

        summary = train_skill(
            name,
            output_directory,
            episodes=test_episode_count,
            resume=resume,
            worker_count=workers,
            rig=rig_name,
            method=method,
            seed=seed,
            trials=trial_count,
        )
    text = (
        f"{summary['skill']}: {summary['imitation_success_rate']:.1%} succeed after imitation, "
        f"and {summary['success_rate']:.1%} after {summary['trials']} trials."
    )
    print_result(summary, f"{text}\n{_format_run_hint(summary['policy'])}", as_json=as_json)


@app.command("imitate", epilog=format_example("learn imitate wave.csv --robot so101 --degrees --out wave.onnx"))
def run_imitate_command(
    files: Annotated[
        list[Path],
        Argument(help="A recording, a CSV file, a ROS bag or a LeRobot dataset. Several of one movement are averaged."),
    ],
    output_path: Annotated[
        Path, Option("--out", help="The policy file to write. A plot of the fit is written beside it.")
    ],
    rig_name: Annotated[
        str | None, Option("--robot", help="The rig whose joints the columns name. Default: the recording's.")
    ] = None,
    joint_entries: Annotated[
        str | None,
        Option("--joints", metavar="JOINT[=COLUMN],...", help="Imitate only these joints, from these columns."),
    ] = None,
    topic: Annotated[str | None, Option(help="The ROS topic to read, if several have the same joints.")] = None,
    episodes: Annotated[
        str | None, Option("--episode", metavar="N,...", help="The episode to imitate, or several to average.")
    ] = None,
    interval: Annotated[
        tuple[float, float] | None,
        Option(metavar="START END", help="Use only this part, in seconds from the first sample."),
    ] = None,
    degrees: Annotated[bool, Option("--degrees", help="The file's angles are in degrees, not radians.")] = False,
    normalized: Annotated[
        bool, Option("--normalized", help="The file has LeRobot's -100 to 100 over each joint's travel.")
    ] = False,
    gripper_unit: Annotated[
        GripperUnit | None,
        Option(
            "--gripper", help="The gripper's unit. Default: percent in LeRobot's files, unless they are in radians."
        ),
    ] = None,
    via_entries: Annotated[
        str | None,
        Option(
            "--via",
            metavar="[NAME=]SECONDS,...",
            help="Poses that a new goal does not move, or `none`. Default: where the gripper opens or closes.",
        ),
    ] = None,
    rhythmic: Annotated[
        bool, Option("--rhythmic", help="The motion is periodic: estimate its period, and learn one cycle.")
    ] = False,
    basis_count: Annotated[
        int | None, Option("--bases", min=4, max=1000, help="Basis functions per joint. Default: the fewest that fit.")
    ] = None,
    duration: Annotated[
        float | None,
        Option(help="The policy's duration in seconds. Default: as demonstrated, or as much longer as the rig needs."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Fit a policy to demonstrations of one movement. Its goal, via-points and duration can be changed when it runs."""
    require_extra("learn", "matplotlib")
    from learning.imitation.imitate import imitate_demonstration

    if episodes is not None and not re.fullmatch(r"\s*\d{1,9}\s*(,\s*\d{1,9}\s*)*", episodes):
        raise BadInput(f"--episode takes numbers from 0, separated by commas; got {episodes!r}")
    summary = imitate_demonstration(
        files,
        output_path,
        robot=rig_name,
        joints=_split_names(joint_entries) if joint_entries else None,
        topic=topic,
        episodes=[int(episode) for episode in _split_names(episodes)] if episodes else (),
        interval=interval,
        degrees=degrees,
        normalized=normalized,
        gripper_unit=gripper_unit,
        via_entries=_split_names(via_entries) if via_entries else (),
        rhythmic=rhythmic,
        basis_count=basis_count,
        duration=duration,
    )
    via_points = ", ".join(f"{name} at {time:.3g} s" for name, time in summary["via_points_s"].items())
    lines = [
        f"{summary['duration_s']:.3g} s, with {summary['bases']} bases for each joint. RMS error [rad]:",
        *(f"  {joint_name}: {error:.4f}" for joint_name, error in summary["rms_errors_rad"].items()),
        *([f"Via-points, which a new goal does not move: {via_points}"] if via_points else []),
        f"Plot: {summary['plot']}",
        _format_run_hint(output_path) + ("" if summary["rig"] else " --robot RIG"),
    ]
    print_result(summary, "\n".join(lines), as_json=as_json)


def main() -> None:
    with handle_command_errors():
        app()
