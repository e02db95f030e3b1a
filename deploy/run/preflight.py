"""Preflight checks: validate `RunOptions`, the rig and the policy before any process starts or any device opens."""

import math
import sys
from collections.abc import Mapping

import msgspec

from controllers.guard.interface import GuardSettings
from controllers.policy.loader import Policy, load_policy
from deploy.backends.base import Backend
from deploy.backends.registry import get_backend
from deploy.hardware.calibration_file import get_calibration_path, load_calibrated_rig
from deploy.hardware.sign_check import check_recorded_signs
from deploy.run.config import POLICY_FAULTS, FaultInjection, RunConfig, select_speed
from deploy.run.options import Challenge, RunMode, RunOptions
from deploy.run.policy_parameters import check_stages, parse_policy_parameters
from deploy.run.rig_identity import warn_if_rig_differs
from deploy.terminal.keyboard import is_foreground
from deploy.terminal.output import print_message
from drivers.loader import load_driver
from hal.errors import BadInput, require_extra
from hal.rig import Rig, load_rig
from sim.commands import DeviceFault, TransportFault

DEFAULT_RIG = "iiwa"


def create_run_config(options: RunOptions) -> tuple[RunConfig, Policy | None]:
    """Return the validated configuration, and the loaded policy if `options` names one. Raises `BadInput`."""
    backend = get_backend(options.backend)
    _warn_of_default_backend(options)
    _check_backend_options(options, backend)
    _check_output_options(options)
    interactive = options.mode is RunMode.EVAL and backend.is_physical and sys.stdin.isatty()
    if interactive and not is_foreground():
        raise BadInput("an evaluation with --backend real prompts the operator, so it cannot run in the background")
    injection = _parse_injection(options.fault, backend) if options.fault else None

    policy = load_policy(options.policy_path) if options.policy_path else None
    rig = _select_rig(options.robot, policy, backend)
    speed = select_speed(options.speed, rig, simulated=not backend.is_physical)
    policy_parameters = {}
    if policy:
        policy_parameters = parse_policy_parameters(policy, options.goals, options.movement_duration)
        check_stages(policy, rig, backend, policy_parameters)
    if options.task_name:
        from sim.tasks.registry import create_task

        create_task(options.task_name, rig)
    if options.video_path:
        from deploy.recording.video import check_video_path  # PyBullet is an optional dependency.

        check_video_path(options.video_path)
    if policy:
        warn_if_rig_differs(policy, rig)

    config = RunConfig(
        mode=options.mode,
        rig=rig,
        backend=options.backend,
        guard_settings=GuardSettings(period=1 / rig.rate, speed=speed, dry_run=options.dry_run),
        policy_path=str(policy.path.absolute()) if policy else "",
        policy_sha256=policy.sha256 if policy else "",
        episode_count=options.episode_count,
        seed=options.seed,
        max_duration=options.max_duration,
        injection=injection,
        policy_parameters=policy_parameters,
        challenge=str(options.challenge or ""),
        fast=options.fast,
        interactive=interactive,
        task_name=options.task_name or msgspec.UNSET,
    )
    return config, policy


def _warn_of_default_backend(options: RunOptions) -> None:
    """Warn if --backend was left out although --go or a calibrated rig suggests a physical robot."""
    if not options.is_default_backend:
        return
    if options.confirmed or (options.robot and get_calibration_path(options.robot).exists()):
        print_message(
            "warning: this run is simulated, since --backend defaults to sim; a real robot needs --backend real"
        )


def _find_given_option(values_by_option: Mapping[str, object]) -> str | None:
    """Return the name of the first option whose value is set, or None."""
    return next((option for option, value in values_by_option.items() if value), None)


def _check_backend_options(options: RunOptions, backend: Backend) -> None:
    if backend.is_physical:
        simulation_options = {
            "--fast": options.fast,
            "--fault": options.fault,
            "--gui": options.gui,
            "--video": options.video_path,
            "--task": options.task_name,
        }
        if option := _find_given_option(simulation_options):
            raise BadInput(f"{option} is for simulation only; got --backend {backend.name}")
        # Limits and drivers must come from the operator's file, never from the rig that is embedded in a policy.
        if options.robot is None:
            raise BadInput(f"--backend {backend.name} needs --robot FILE: the rig file with its drivers and limits")
    elif backend.uses_drivers and options.fast:
        raise BadInput(f"--fast requires --backend sim; the emulators of --backend {backend.name} run in real time")
    else:
        require_extra("sim", "pybullet")
    if options.challenge and options.challenge is not Challenge.ARM_IN_VIEW and backend.uses_drivers:
        raise BadInput(f"--challenge {options.challenge} needs --backend sim; got --backend {backend.name}")
    if options.challenge and options.task_name:
        raise BadInput(f"--challenge {options.challenge} varies the reach task, so it cannot be combined with --task")


def _check_output_options(options: RunOptions) -> None:
    if options.requests_workers:
        if not options.fast:
            raise BadInput("--workers and --scheduler distribute simulated episodes; add --fast")
        if option := options.single_robot_option:
            raise BadInput(f"{option} applies to a single robot, so it excludes --workers and --scheduler")
    if options.view:
        require_extra("view", "viser")
    if options.resume and options.output_directory is None:
        raise BadInput("--resume needs --out DIR, the directory of the evaluation to continue")


def _parse_injection(text: str, backend: Backend) -> FaultInjection:
    """Parse the KIND@SECONDS value of --fault."""
    kind, _, delay_text = text.partition("@")
    try:
        delay = float(delay_text)
    except ValueError:
        delay = math.nan
    valid_kinds = (*POLICY_FAULTS, *DeviceFault, *TransportFault)
    if kind not in valid_kinds or not 0 <= delay < math.inf:
        raise BadInput(f"--fault takes KIND@SECONDS, such as jam@1.5; got {text!r}. Kinds: {', '.join(valid_kinds)}")
    if kind not in (*POLICY_FAULTS, *backend.injectable_faults):
        raise BadInput(f"--fault {kind} is a transport fault and requires --backend hil; got --backend {backend.name}")
    return FaultInjection(kind, delay)


def _select_rig(robot: str | None, policy: Policy | None, backend: Backend) -> Rig:
    """Return the rig that `robot` names, or else the one in `policy`, after checking it against both arguments."""
    if policy and robot is None:
        rig = policy.get_embedded_rig()
    else:
        rig = (load_calibrated_rig if backend.is_physical else load_rig)(robot or DEFAULT_RIG)
    if policy:
        policy.check_binding(rig)
    if backend.is_physical:
        for device_name in rig.devices:
            load_driver(rig, device_name)
        if robot:
            check_recorded_signs(robot, rig)
    elif rig.scene is None:
        raise BadInput(f"rig {rig.name} has no [scene], which simulation needs")
    return rig
