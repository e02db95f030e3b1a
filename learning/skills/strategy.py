"""Strategies for blackjack. The state is the score, and an action is a square's value or STOP_ACTION."""

import numpy as np

from hal.values import Array
from learning.skills.game_rules import BUST_POINTS, MAX_SCORE, SQUARE_CENTERS

STOP_ACTION = 0
ACTION_COUNT = 1 + len(SQUARE_CENTERS)


def compute_action_values(hit_probabilities: Array, strategy: np.ndarray | None = None) -> Array:
    """Return the expected points (scores, actions) when `strategy` is followed, or the optimal strategy if None.

    `hit_probabilities[square - 1, value]` is the probability of hitting `value` (0 for none) when aiming at `square`.
    """
    state_values = np.full(MAX_SCORE + ACTION_COUNT, BUST_POINTS)
    action_values = np.zeros((MAX_SCORE + 1, ACTION_COUNT))
    scoring = hit_probabilities[:, 1:]  # a miss leaves the state unchanged, so a throw is repeated until it scores
    for score in range(MAX_SCORE, -1, -1):
        next_values = state_values[score + 1 : score + ACTION_COUNT]
        action_values[score] = score, *(scoring @ next_values / (scoring.sum(axis=1) + 1e-12))
        state_values[score] = action_values[score].max() if strategy is None else action_values[score, strategy[score]]
    return action_values


class ModelBasedPlanner:
    """Estimates the hit probabilities from counts, and plans by dynamic programming."""

    COUNT_DECAY = 0.99  # old throws lose weight, because the throw is still being learned

    def __init__(self) -> None:
        self._hit_counts = np.eye(len(SQUARE_CENTERS), ACTION_COUNT, 1) + 0.1
        self._throw_count = 0

    def select_square(self, offset: int = 0) -> int:
        """Return the square for the throw that is `offset` after the next one."""
        return 1 + (self._throw_count + offset) % len(SQUARE_CENTERS)

    def record_throw(self, square: int, hit_value: int) -> None:
        self._throw_count += 1
        self._hit_counts[square - 1] *= self.COUNT_DECAY
        self._hit_counts[square - 1, hit_value] += 1

    def get_strategy(self) -> np.ndarray:
        """Return the action for each score."""
        return compute_action_values(self._hit_counts).argmax(axis=1)


class Sarsa:
    """The paper's method: tabular SARSA with epsilon-greedy exploration. The value of stopping is known."""

    INITIAL_EPSILON, MIN_LEARNING_RATE = 0.3, 0.1

    def __init__(self) -> None:
        self._action_values = np.full((MAX_SCORE + 1, ACTION_COUNT), float(MAX_SCORE))
        self._action_values[:, STOP_ACTION] = np.arange(MAX_SCORE + 1)
        self._visit_counts = np.zeros_like(self._action_values)
        self._score = self._throw_count = 0
        self._action = 1

    def select_square(self, offset: int = 0) -> int:
        """Return the square for the next throw. `offset` must be 0, since each square depends on the previous hit."""
        return self._action

    def _sample_action(self, score: int) -> int:
        rng = np.random.default_rng([self._throw_count, score])
        is_exploring = rng.random() < self.INITIAL_EPSILON / (1 + self._throw_count / 100)
        return int(rng.integers(ACTION_COUNT) if is_exploring else self._action_values[score].argmax())

    def record_throw(self, square: int, hit_value: int) -> None:
        self._throw_count += 1
        index, next_score = (self._score, square), self._score + hit_value
        next_action = STOP_ACTION if next_score > MAX_SCORE else self._sample_action(next_score)
        target = BUST_POINTS if next_score > MAX_SCORE else self._action_values[next_score, next_action]
        self._visit_counts[index] += 1
        learning_rate = max(1 / (1 + self._visit_counts[index]), self.MIN_LEARNING_RATE)
        self._action_values[index] += learning_rate * (target - self._action_values[index])
        if next_action == STOP_ACTION:
            next_score, next_action = 0, self._sample_action(0) or 1
        self._score, self._action = next_score, next_action

    def get_strategy(self) -> np.ndarray:
        """Return the action for each score."""
        return self._action_values.argmax(axis=1)
