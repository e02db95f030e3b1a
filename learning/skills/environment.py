"""The simulated arm and game on which a skill is trained. No other module of this package reads ground truth."""

from collections.abc import Mapping
from contextlib import suppress
from typing import ClassVar, NamedTuple, cast

import numpy as np

from controllers.client import RobotClient
from controllers.guard.interface import GuardSettings
from controllers.messages import StartEpisode
from controllers.policy.contract import Stage
from controllers.policy.network import Observation, PolicyOutput
from controllers.policy.primitive_executor import PrimitiveExecutor
from controllers.policy.stage_executor import PolicyFunction
from deploy.backends.simulation_client import SimulationClient
from deploy.runtime.lockstep_transport import LockstepTransport
from hal.errors import BadInput, Faulted
from hal.rig import Rig
from hal.values import Track
from sim.scene import get_scene
from sim.tasks.base import TaskResult, TaskStatus
from sim.tasks.games import tennis
from sim.tasks.games.cup import BallInCup
from sim.tasks.games.demonstrator import Demonstration, ScriptedDemonstrator
from sim.tasks.games.game import Game
from sim.tasks.games.task import GameTask, sample_game_state


class Rollout(NamedTuple):
    """What the robot's own sensors recorded in one trial."""

    tracks: list[Track]
    start_time: float  # [s] of the movement
    settings: dict[str, float]  # that the game announces after the trial


def check_rig(rig: Rig) -> None:
    """Raise BadInput unless the games can be played on `rig`."""
    if not (rig.tracker and rig.hand and len(rig.arm.joints) == 7):
        raise BadInput(f"rig {rig.name} needs a [tracker], a gripping [hand] and seven arm joints, like the rig wam")
    get_scene(rig)


class SkillEnvironment:
    """`rig` must have passed `check_rig`."""

    # All instances share it, because each trial has a new environment and an executor's collision model is costly.
    _cached_executor: ClassVar[tuple[Rig, Stage, PrimitiveExecutor] | None] = None

    def __init__(self, rig: Rig) -> None:
        self.rig, self._transport = rig, LockstepTransport(rig, GuardSettings(period=1 / rig.rate))
        self._robot = RobotClient(rig, self._transport)
        self._simulation = SimulationClient(self._robot, self._transport.clock, self._transport.send_simulator_request)
        self._failure_reason = ""

    def create_demonstrator(self, rng: np.random.Generator) -> ScriptedDemonstrator:
        return ScriptedDemonstrator(self.rig, rng)

    def run_episode(
        self,
        stage: Stage,
        policy: PolicyFunction,
        rng: np.random.Generator,
        settings: Mapping[str, float] | None = None,
    ) -> Rollout:
        """Run one episode from the stage's start pose. `settings` override those that the game announces."""
        robot, start_times = self._robot, []
        if SkillEnvironment._cached_executor is None or SkillEnvironment._cached_executor[:2] != (self.rig, stage):
            SkillEnvironment._cached_executor = self.rig, stage, PrimitiveExecutor(self.rig, stage)
        initial_state = sample_game_state(stage.action.get_start_position(self.rig), stage.game, rng)
        self._simulation.reset_state(initial_state, StartEpisode(0))

        def update_settings() -> None:
            robot.policy_parameters = self._simulation.get_result().settings | dict(settings or {})

        def run_policy(observation: Observation) -> PolicyOutput:
            start_times.append(robot.status.time + stage.action.move_time)
            return policy(observation)

        self._failure_reason = "a fault"
        with suppress(Faulted):
            self._failure_reason = SkillEnvironment._cached_executor[2].run_stage(robot, run_policy, update_settings)
        start_time = start_times[-1] if start_times else 0.0
        return Rollout(list(robot.tracks), start_time, self._simulation.get_result().settings)

    def get_result(self) -> TaskResult:
        """Return the ground-truth result of the last episode. It is for scoring, never for learning."""
        result = self._simulation.get_result()
        if self._failure_reason:
            result.record_failure(self._failure_reason)
        return result

    def is_success(self) -> bool:
        return self.get_result().status is TaskStatus.SUCCESS

    def _get_game(self) -> Game:
        return cast(GameTask, self._transport.simulation.task).game

    def get_cup_miss_distance(self) -> float | None:
        """Return the ball's distance [m] from the cup, which selects a demonstration that fails."""
        return cast(BallInCup, self._get_game()).miss_distance

    def demonstrate_stroke(self, demonstrator: ScriptedDemonstrator, start_delay: float) -> Demonstration:
        """Return a stroke, beginning after `start_delay` [s], at the ball that is in flight."""
        game = cast(tennis.TableTennis, self._get_game())
        return demonstrator.demonstrate_strike(game.launch_state, start_delay - game.launch_delay)
