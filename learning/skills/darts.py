"""Darts: one imitated throw, whose direction and speed are learned as functions of the aim point."""

from typing import Any, ClassVar

import numpy as np

from controllers.policy.contract import Signal
from controllers.policy.primitive_action import encode_movement
from controllers.primitives import Hitting
from hal.values import Array
from learning.common.primitive_policy import ContextScaling
from learning.learners import KernelRegression, Newton, RewardWeightedRegression
from learning.learners.terms import Polynomial
from learning.skills.environment import Rollout, SkillEnvironment
from learning.skills.game_rules import AIM_RADIUS, BOARD_CENTER, BOARD_NUMBERS, get_aim_point
from learning.skills.skill import Skill, StopCriterion, encode_hitting_spread, get_tracked_positions
from learning.skills.workers import SkillWorkers

BASIS_COUNT = 8
FOLLOW_THROUGH_TIME = 0.25  # [s]
AIM_SETTINGS = ["aim_y", "aim_z"]
BASE_JOINT_INDEX, ELBOW_JOINT_INDEX = 0, 3  # the goal of the first and the velocity of the second are learned
TOLERANCE = 0.01  # [m]
MAX_ERROR = 1.0  # [m], assigned to a dart that was not tracked at rest on the board
MAX_GAME_DARTS = 100
MEASUREMENT_THROWS_PER_JOB = 10


def build_aim_settings(point: Array) -> dict[str, float]:
    return dict(zip(AIM_SETTINGS, point.tolist()))


class Darts(Skill):
    name, test_episode_count, imitation_test_episode_count = "darts", 300, 60
    trial_counts: ClassVar = {"newton": 260, "crkr": 260, "rwr": 260}
    stop_criterion = StopCriterion(80, -0.019)  # [m]; the release and the exploration alone cause an error of 0.017
    scaling = ContextScaling(BOARD_CENTER, np.eye(2) / AIM_RADIUS, limit=1.5)

    def __init__(self, environment: SkillEnvironment, method: str, seed: int) -> None:
        super().__init__(environment, method, seed)
        demonstration = environment.create_demonstrator(self._rng).demonstrate_throw()
        movement = Hitting.fit_until_hit(demonstration.times, demonstration.positions, BASIS_COUNT, FOLLOW_THROUGH_TIME)
        signal = Signal("aim", "setting", AIM_SETTINGS, "SI")
        self.stage = self._build_stage(
            "hitting", movement, 0.6, signal, releases_object=True, settings=build_aim_settings(BOARD_CENTER)
        )
        action = encode_movement(movement, demonstration.release_time)
        self.imitation_terms = [Polynomial(weights=action[None], degree=0)]
        self._observations = [{"aim": get_aim_point(number)[None].astype(np.float32)} for number in BOARD_NUMBERS]
        identity = np.eye(len(environment.rig.arm.joints))
        goal_spread, velocity_spread = 0.04 * identity[BASE_JOINT_INDEX], 0.3 * identity[ELBOW_JOINT_INDEX]
        spread = encode_hitting_spread(BASIS_COUNT, 0.0, goal_spread, velocity_spread)
        options: dict[str, Any] = {"contexts": 2, "seed": seed}
        if method == "newton":
            self.learner = Newton(0 * spread, spread, warm_up=12, batch=2, memory=50, **options)
        elif method == "crkr":
            self.learner = KernelRegression(0 * spread, 3 * spread, **options)
        else:
            self.learner = RewardWeightedRegression(0 * spread, spread, **options)

    def _evaluate_rollout(self, rollout: Rollout, context: Array, action: Array) -> tuple[float, Array]:
        final_positions = get_tracked_positions(rollout)[1][-5:]
        is_at_rest = len(final_positions) == 5 and np.ptp(final_positions, axis=0).max() <= 0.03
        if not is_at_rest or abs(final_positions[0, 2] - BOARD_CENTER[1]) > MAX_ERROR:
            return -MAX_ERROR, np.full(2, np.nan)
        error = final_positions[:, 1:].mean(axis=0) - (BOARD_CENTER + AIM_RADIUS * context)
        return -float(np.linalg.norm(error)), error / TOLERANCE

    def measure_metrics(self, workers: SkillWorkers) -> None:
        """Measure the mean error, and the darts needed for Around the Clock."""
        dart_counts = workers.submit_episodes(self._play_around_the_clock, [[5, self._seed]])
        throws = list(enumerate(BOARD_NUMBERS[:-1] * 3))
        errors = workers.submit_episodes(self._measure_error, throws, MEASUREMENT_THROWS_PER_JOB)
        self.metrics |= {"mean_miss_m": float(np.mean(list(errors))), "clock_darts": next(dart_counts)}

    def _throw_dart(self, environment: SkillEnvironment, aim_point: Array, rng: np.random.Generator) -> Rollout:
        """Throw at `aim_point` [m] without exploration noise."""
        throw_policy = Skill.build_policy(self)  # Blackjack overrides it with the policy for a whole game.
        return environment.run_episode(self.stage, throw_policy, rng, build_aim_settings(aim_point))

    def _measure_error(self, environment: SkillEnvironment, throw: tuple[int, int]) -> float:
        """Return the tracked error [m] of `throw`, which is an index and the number to aim at."""
        index, number = throw
        aim_point = get_aim_point(number)
        rollout = self._throw_dart(environment, aim_point, np.random.default_rng([4, self._seed, index]))
        return -self._evaluate_rollout(rollout, (aim_point - BOARD_CENTER) / AIM_RADIUS, np.zeros(0))[0]

    def _play_around_the_clock(self, environment: SkillEnvironment, seed: list[int]) -> int | None:
        """Return the darts needed to hit 1 to 20 in sequence and then the bull, or None beyond MAX_GAME_DARTS."""
        remaining_numbers, rng = list(BOARD_NUMBERS), np.random.default_rng(seed)
        for dart_count in range(1, MAX_GAME_DARTS + 1):
            self._throw_dart(environment, get_aim_point(remaining_numbers[0]), rng)
            if environment.get_result().last_hit_value == remaining_numbers[0]:
                del remaining_numbers[0]
            if not remaining_numbers:
                return dart_count
        return None
