"""Episodes on `sim`: the robot is teleported to each initial state."""

from collections.abc import Sequence

from msgspec.structs import replace

from controllers.client import RobotClient
from controllers.messages import StartEpisode
from controllers.policy.contract import Stage
from deploy.backends.base import RunTransport
from deploy.backends.environments.task_selection import InitialStateSampler
from deploy.backends.simulation_client import SimulationClient
from deploy.run.config import RunConfig
from sim.commands import SimulatorCommand
from sim.state import InitialState
from sim.tasks.base import PerturbedTask, TaskResult, create_episode_rng


class SimEnvironment:
    """Implements `Environment`."""

    def __init__(self, config: RunConfig, stages: Sequence[Stage], robot: RobotClient, transport: RunTransport) -> None:
        self._robot, self._seed = robot, config.seed
        self._client = SimulationClient(robot, transport.clock, transport.send_simulator_request)
        self._sampler = InitialStateSampler(config, stages, self._client.sampling_physics)
        self._perturbed_task: PerturbedTask | None = None  # set until the episode's perturbation has been applied
        self._needs_prerendering = not config.fast  # A cache miss takes no time on the virtual clock.

    def reset_episode(self, start_command: StartEpisode) -> InitialState:
        self._rng = create_episode_rng(self._seed, start_command.episode)
        state, task = self._sampler.sample_state(self._rng), self._sampler.task
        self._client.reset_state(state, start_command)
        self._perturbed_task = task if isinstance(task, PerturbedTask) else None
        return state

    def prepare_stage(self, stage: Stage, *, is_first: bool) -> None:
        if any(signal.source == "image" for signal in stage.inputs):
            self._client.update_renderer(arm_in_view=stage.arm_in_view)
            if self._needs_prerendering:
                self._needs_prerendering = False
                self._client.prerender_room()
            self._robot.wait_until()
        elif self._robot.cameras:  # A concurrent stage may read images.
            self._client.update_renderer(arm_in_view=stage.arm_in_view)

    def apply_perturbation(self, stage: Stage, step_index: int) -> InitialState | None:
        if not (self._perturbed_task and stage.until_touch):
            return None
        client = self._client
        current_state = replace(client.state, angles=self._robot.get_joint_positions())
        state = self._perturbed_task.sample_perturbation(client.sampling_physics, self._rng, current_state, step_index)
        if state:
            self._perturbed_task, client.state = None, state
            client.execute(SimulatorCommand(ball_position=state.target))
            client.update_renderer(arm_in_view=True)
        return state

    def get_result(self) -> TaskResult:
        return self._client.get_result()

    def inject_fault(self, kind: str, onset: float) -> None:
        self._client.execute(SimulatorCommand(fault=(kind, onset)))

    def finish_run(self) -> None:
        pass

    def close(self) -> None:
        self._client.close()
