"""Blackjack: hierarchical learning of the dart throw and of a strategy that selects its target."""

from itertools import product
from typing import ClassVar

import numpy as np
from msgspec.structs import replace

from controllers.policy.contract import Signal
from controllers.policy.network import Observation
from learning.common.primitive_policy import ContextScaling, PrimitivePolicy
from learning.learners import Trial
from learning.learners.terms import Kernels
from learning.skills.darts import MEASUREMENT_THROWS_PER_JOB, Darts, build_aim_settings
from learning.skills.environment import SkillEnvironment
from learning.skills.game_rules import MAX_SCORE, SQUARE_CENTERS
from learning.skills.skill import StopCriterion
from learning.skills.strategy import ACTION_COUNT, STOP_ACTION, ModelBasedPlanner, Sarsa, compute_action_values
from learning.skills.workers import SkillWorkers

MAX_GAME_THROWS = 40
MEASUREMENT_THROW_COUNT = 150  # at each square


class Blackjack(Darts):
    name, test_episode_count, imitation_test_episode_count, video_episode_count = "blackjack", 100, 5, 1
    trial_counts: ClassVar = {"newton": 450, "crkr": 1000}
    stop_criterion = StopCriterion(150, -0.019)  # [m]; the planner also needs 50 accurate throws at each square
    test_episodes_per_job = 1

    def __init__(self, environment: SkillEnvironment, method: str, seed: int) -> None:
        super().__init__(environment, method, seed)
        self._strategy_learner = ModelBasedPlanner() if method == "newton" else Sarsa()

    def run_trial(self, environment: SkillEnvironment, offset: int = 0) -> tuple[Trial, bool]:
        """Throw once in a new game, so that the announced score is the value that was hit."""
        square = self._strategy_learner.select_square(offset)
        trial, rollout = self._run_rollout(environment, offset, build_aim_settings(SQUARE_CENTERS[square]))
        return trial._replace(following=[square, rollout.settings["score"]]), rollout.settings["score"] == square

    def update_policy(self, trial: Trial) -> None:
        super().update_policy(trial)
        self._strategy_learner.record_throw(*np.array(trial.following, int).tolist())

    def build_policy(self) -> PrimitivePolicy:
        """Return a lookup table from the score to the throw at the selected square, and a stop flag."""
        throw_policy, scores = super().build_policy(), np.arange(MAX_SCORE + 2.0)[:, None]
        rows = [
            [*throw_policy.compute_action({"aim": SQUARE_CENTERS[action or 1][None]}), action == STOP_ACTION]
            for action in [*self._strategy_learner.get_strategy().tolist(), STOP_ACTION]
        ]
        table = Kernels(weights=np.array(rows), centres=scores, width=0.1, priors=np.zeros(len(scores)))
        signal = Signal("score", "setting", ["score"], "SI")
        stage = replace(
            self.stage, inputs=[signal], settings={"score": 0.0}, max_steps=MAX_GAME_THROWS, until_output="stop"
        )
        observations: list[Observation] = [{"score": score[None].astype(np.float32)} for score in scores]
        return PrimitivePolicy(stage, ContextScaling(np.zeros(1), np.eye(1)), [table], observations)

    def _measure_hit_value(self, environment: SkillEnvironment, throw: tuple[int, int]) -> int:
        """Return the value that is hit by `throw`, which is the square to aim at and an index."""
        self._throw_dart(environment, SQUARE_CENTERS[throw[0]], np.random.default_rng([4, self._seed, *throw]))
        return environment.get_result().last_hit_value

    def measure_metrics(self, workers: SkillWorkers) -> None:
        """Measure the hit probabilities, and the expected points of the learned and the optimal strategy."""
        throws = list(product(SQUARE_CENTERS, range(MEASUREMENT_THROW_COUNT)))
        hit_values = workers.submit_episodes(self._measure_hit_value, throws, MEASUREMENT_THROWS_PER_JOB)
        probabilities = np.zeros((len(SQUARE_CENTERS), ACTION_COUNT))
        for (square, _), hit_value in zip(throws, hit_values):
            probabilities[square - 1, hit_value] += 1 / MEASUREMENT_THROW_COUNT
        strategy = self._strategy_learner.get_strategy()
        self.metrics |= {
            "hits": probabilities.round(3).tolist(),
            "strategy": strategy.tolist(),
            "expected_points": compute_action_values(probabilities, strategy)[0, strategy[0]],
            "optimum_points": compute_action_values(probabilities)[0].max(),
        }
