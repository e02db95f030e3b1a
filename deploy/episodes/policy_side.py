"""The entry point of the policy side, for each mode of a run."""

from contextlib import ExitStack, suppress
from pathlib import Path

from controllers.client import RobotClient
from controllers.messages import Release
from controllers.planning.path_executor import PathExecutor
from controllers.policy.loader import Policy, load_policy
from deploy.backends.base import RunTransport
from deploy.backends.registry import get_backend
from deploy.episodes.runner import EpisodeRunner, RecordEmitter
from deploy.run.config import RunConfig
from deploy.run.options import RunMode
from deploy.terminal.operator_console import Operator
from hal.errors import BadInput, Faulted, OperatorStopError


def reload_policy(config: RunConfig, path: Path) -> Policy:
    """Return the policy at `path`, in a child process. Raise `BadInput` if it has changed since the preflight."""
    policy = load_policy(path)
    check_policy_unchanged(config, policy)
    return policy


def check_policy_unchanged(config: RunConfig, policy: Policy) -> None:
    """Raise `BadInput` unless `policy` has the hash that the preflight stored in `config`."""
    if policy.sha256 != config.policy_sha256:
        raise BadInput(f"policy {config.policy_path} changed after it was checked")


def run_policy_side(
    config: RunConfig,
    policy: Policy | None,
    transport: RunTransport,
    emit: RecordEmitter,
    operator: Operator | None = None,
) -> None:
    """Run the episodes of `policy`, or without one record, park or release. The robot is at rest on every exit.

    A fault or an operator's stop is not raised: the guard has latched it, and the servo side reports it.
    """
    robot = RobotClient(config.rig, transport, config.guard_settings.speed)
    try:
        with ExitStack() as stack, suppress(Faulted, OperatorStopError):
            if policy is None:
                _run_without_policy(config, robot)
                return
            backend, stages = get_backend(config.backend), policy.contract.stages
            environment = stack.enter_context(backend.open_environment(config, stages, robot, transport))
            EpisodeRunner(config, policy, robot, environment, transport, emit, operator).run()
    finally:
        robot.stop_and_wait()


def _run_without_policy(config: RunConfig, robot: RobotClient) -> None:
    robot.raises_on_overheat = False
    if config.mode == RunMode.RECORD:
        robot.wait_until(robot.status.time + config.max_duration)
    elif config.mode == RunMode.RELEASE:  # It does not enable first, which an overheated or faulty robot would refuse.
        robot.send_command(Release(skip_park_check=True))
        robot.wait_until()
    else:
        robot.enable_motors()
        PathExecutor(robot).park()
