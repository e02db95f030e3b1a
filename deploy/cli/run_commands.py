"""The commands that run a robot. Each converts its options to `RunOptions`, which `execute_run` then executes."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from deploy.cli.common import JsonOption, SeedOption, format_example
from deploy.cli.options import (
    BackendOption,
    ChallengeOption,
    DurationOption,
    EpisodesOption,
    FastOption,
    FaultOption,
    GoalOption,
    GoOption,
    GuiOption,
    LogOption,
    OptionalRobotOption,
    PolicyOption,
    RobotOption,
    SchedulerOption,
    SpeedOption,
    TaskOption,
    VideoOption,
    ViewOption,
    WorkersOption,
)
from deploy.policies import SHIPPED_POLICY
from deploy.run.options import BackendName, RunMode, RunOptions
from deploy.terminal.output import print_message

app = typer.Typer()


@app.command("demo", epilog=format_example("deploy demo --video demo.mp4"))
def configure_demo(
    episodes: EpisodesOption = 3,
    seed: SeedOption = 0,
    fast: FastOption = False,
    log: LogOption = None,
    view: ViewOption = False,
    gui: GuiOption = False,
    video: VideoOption = None,
    as_json: JsonOption = False,
) -> RunOptions:
    """Run the shipped policy in simulation. It fixates the ball, then touches it, and ends with a report."""
    return RunOptions(
        mode=RunMode.RUN,
        policy_path=SHIPPED_POLICY,
        episode_count=episodes,
        seed=seed,
        fast=fast,
        log_path=log,
        video_path=video,
        writes_report=True,
        view=view,
        gui=gui,
        as_json=as_json,
    )


def _configure_episodes(
    context: typer.Context,
    policy: PolicyOption,
    robot: OptionalRobotOption = None,
    backend: BackendOption = BackendName.SIM,
    seed: SeedOption = 0,
    fast: FastOption = False,
    speed: SpeedOption = None,
    goal: GoalOption = None,
    duration: DurationOption = None,
    fault: FaultOption = None,
    challenge: ChallengeOption = None,
    task: TaskOption = None,
    go: GoOption = False,
    log: LogOption = None,
    view: ViewOption = False,
    gui: GuiOption = False,
    video: VideoOption = None,
    as_json: JsonOption = False,
) -> RunOptions:
    """Return the options that `run` and `eval` share."""
    return RunOptions(
        mode=RunMode.RUN,
        backend=backend,
        is_default_backend=_is_default_backend(context),
        robot=robot,
        policy_path=policy,
        seed=seed,
        fast=fast,
        speed=speed,
        goals=goal or (),
        movement_duration=duration,
        fault=fault,
        challenge=challenge,
        task_name=task,
        confirmed=go,
        log_path=log,
        video_path=video,
        view=view,
        gui=gui,
        as_json=as_json,
    )


def _add_episode_options(configure: Callable[..., RunOptions]) -> Callable[..., RunOptions]:
    """Return `configure` with the options of `_configure_episodes`, whose result becomes its first argument.

    Typer reads a command's options from its signature, and cannot share a group of them.
    """
    shared_parameters = inspect.signature(_configure_episodes).parameters
    context, policy, *optional_parameters = shared_parameters.values()
    _, *own_parameters = inspect.signature(configure).parameters.values()
    parameters = [context, policy, *own_parameters, *optional_parameters]

    def command(**arguments: Any) -> RunOptions:
        shared_options = _configure_episodes(**{name: arguments.pop(name) for name in shared_parameters})
        return configure(shared_options, **arguments)

    command.__doc__, command.__annotations__ = configure.__doc__, {item.name: item.annotation for item in parameters}
    vars(command)["__signature__"] = inspect.Signature(parameters)
    return command


@app.command("run", epilog=format_example("deploy run --policy touch.onnx --speed 0.25"))
@_add_episode_options
def configure_run(
    options: RunOptions,
    episodes: EpisodesOption = 1,
    dry_run: Annotated[bool, Option("--dry-run", help="Enable no motor, and list what would have tripped.")] = False,
) -> RunOptions:
    """Run episodes and record them. The first fault ends the run."""
    return replace(options, episode_count=episodes, dry_run=dry_run)


@app.command("eval", epilog=format_example("deploy eval --policy touch.onnx --episodes 1000 --fast --out results"))
@_add_episode_options
def configure_evaluation(
    options: RunOptions,
    episodes: EpisodesOption = 100,
    out: Annotated[Path | None, Option(help="The output directory. Default: a new one in runs/.")] = None,
    resume: Annotated[
        bool, Option("--resume", help="Continue the evaluation in --out, with the same options.")
    ] = False,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
) -> RunOptions:
    """Score many episodes. Faults and stops count as failures. On a real robot, you start and judge each one."""
    return replace(
        options,
        mode=RunMode.EVAL,
        episode_count=episodes,
        output_directory=out,
        resume=resume,
        worker_count=workers,
        scheduler_address=scheduler,
    )


@app.command("park", epilog=format_example("deploy park --robot lab.toml"))
def configure_parking(
    robot: Annotated[str | None, Option(help="A bundled rig or a rig file. A real robot needs it.")] = None,
    backend: BackendOption = BackendName.REAL,
    here: Annotated[bool, Option("--here", help="Do not move: release where it is. Support the arm first.")] = False,
    fast: FastOption = False,
    speed: SpeedOption = None,
    go: GoOption = False,
    log: LogOption = None,
    as_json: JsonOption = False,
) -> RunOptions:
    """Move the real robot to its park pose, then switch its torque off."""
    if backend is not BackendName.REAL:
        print_message(f"warning: --backend {backend} parks a simulated robot; a real one keeps its torque")
    return RunOptions(
        mode=RunMode.RELEASE if here else RunMode.PARK,
        backend=backend,
        robot=robot,
        fast=fast,
        speed=speed,
        confirmed=go,
        log_path=log,
        as_json=as_json,
    )


@app.command("record", epilog=format_example("deploy record --robot leader.toml --out wave.mcap"))
def configure_demonstration(
    robot: RobotOption,
    out: Annotated[
        Path | None, Option("--out", "--log", help="The recording to write. Default: a new file in runs/.")
    ] = None,
    seconds: Annotated[float, Option(min=0.1, max=600, help="The maximum duration, if no key is pressed.")] = 60.0,
    backend: BackendOption = BackendName.REAL,
    as_json: JsonOption = False,
) -> RunOptions:
    """Record a demonstration. The arm is a leader arm, or is guided by hand: no motor is enabled."""
    return RunOptions(
        mode=RunMode.RECORD,
        backend=backend,
        robot=robot,
        speed=1.0,
        max_duration=seconds,
        dry_run=True,
        log_path=out,
        as_json=as_json,
    )


def _is_default_backend(context: typer.Context) -> bool:
    source = context.get_parameter_source("backend")
    return source is not None and source.name == "DEFAULT"
