"""Ball-in-a-cup: the learner improves the shape parameters of a discrete DMP."""

from typing import ClassVar

import numpy as np

from controllers.policy.primitive_action import encode_movement
from controllers.primitives import Discrete
from hal.errors import BadInput
from hal.values import Array
from learning.learners import Newton, Power, RewardWeightedRegression
from learning.learners.terms import Polynomial
from learning.skills.environment import Rollout, SkillEnvironment
from learning.skills.skill import Skill, StopCriterion, get_tracked_positions, predict_descent

BASIS_COUNT = 20
WEIGHT_SPREAD = 0.007  # [rad]
MAX_DEMONSTRATION_ATTEMPTS = 200
DEMONSTRATION_MISS_RANGE = (0.06, 0.1)  # [m], which stays above 0.05 m for every initial position of the ball
ARRIVAL_HEIGHT = 0.02  # [m] of the ball's center above the rim
TOLERANCE = 0.01  # [m]


class BallInCup(Skill):
    name, test_episode_count, imitation_test_episode_count = "ball-in-cup", 100, 20
    trial_counts: ClassVar = {"newton": 40, "power": 100, "rwr": 100}
    stop_criterion = StopCriterion(15, 0.975)  # an RMS error of 16 mm, including that of the exploration
    test_episodes_per_job = 5

    def __init__(self, environment: SkillEnvironment, method: str, seed: int) -> None:
        super().__init__(environment, method, seed)
        demonstrator = environment.create_demonstrator(self._rng)
        for _ in range(MAX_DEMONSTRATION_ATTEMPTS):  # the learner receives only the last demonstration
            demonstration = demonstrator.demonstrate_cup_swing()
            movement = Discrete.fit(demonstration.times, demonstration.positions, BASIS_COUNT)
            self.stage = self._build_stage("discrete", movement, 0.3)
            self.imitation_terms = [Polynomial(weights=encode_movement(movement)[None], degree=0)]
            environment.run_episode(self.stage, self.build_policy(), self._rng)
            miss_distance = environment.get_cup_miss_distance() or 0.0
            if DEMONSTRATION_MISS_RANGE[0] <= miss_distance <= DEMONSTRATION_MISS_RANGE[1]:
                break
        else:
            reason = environment.get_result().failure_reason
            raise BadInput(f"rig {environment.rig.name} cannot reproduce the demonstration: {reason}")
        self.metrics["demonstration_miss_m"] = miss_distance
        spread = np.zeros(self.stage.action.size)
        spread[-movement.weights.size :] = WEIGHT_SPREAD
        if method == "rwr":
            self.learner = RewardWeightedRegression(0 * spread, spread, batch=10, seed=seed)
        else:
            self.learner = (Power if method == "power" else Newton)(0 * spread, spread, seed=seed)

    def _evaluate_rollout(self, rollout: Rollout, context: Array, action: Array) -> tuple[float, Array]:
        """Return the paper's reward and the horizontal error, both at the ball's descent to the rim."""
        times, ball_positions, cup_positions = get_tracked_positions(rollout)
        offsets = ball_positions - cup_positions
        is_above_rim = np.r_[False, offsets[:, 2] > ARRIVAL_HEIGHT, False]
        rise_index, fall_index = np.r_[np.flatnonzero(np.diff(is_above_rim)), 0, 0][:2]
        error = np.full(2, np.nan)
        if fall_index - rise_index >= 6:
            window = slice(max(rise_index, fall_index - 12), fall_index)
            error = predict_descent(times[window], offsets[window], ARRIVAL_HEIGHT)[1:]
        return float(np.nan_to_num(np.exp(-100 * error @ error))), error / TOLERANCE
