"""The base class of a skill: a stage fitted to a demonstration, and a learner that adds offsets to its action."""

from abc import ABC
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from controllers.policy.contract import Action, PrimitiveSpec, Signal, Stage
from controllers.policy.network import Observation, PolicyOutput
from controllers.policy.primitive_action import encode_movement
from controllers.policy.primitive_executor import START_DELAY
from controllers.primitives import Hitting, Movement
from hal.values import Array
from learning.common.primitive_policy import ContextScaling, PrimitivePolicy
from learning.learners import Learner, Trial
from learning.learners.terms import Term
from learning.skills.environment import Rollout, SkillEnvironment
from learning.skills.workers import SkillWorkers
from sim.tasks.base import TaskResult

GRIPPER_OPEN_POSITION = 0.4  # [rad]


class StopCriterion(NamedTuple):
    """A skill counts as learned once the last `trial_count` trials have a mean reward of at least `min_reward`."""

    trial_count: int
    min_reward: float


class Skill(ABC):
    """It holds no simulator, so it can be sent to a worker process."""

    name: ClassVar[str]
    trial_counts: ClassVar[dict[str, int]]  # the maximum, by method; the first method is the default
    stop_criterion: ClassVar[StopCriterion | None] = None  # for the default method
    test_episode_count: ClassVar[int]
    imitation_test_episode_count: ClassVar[int]  # before the first trial
    video_episode_count: ClassVar[int] = 3
    test_episodes_per_job: ClassVar[int] = 10

    stage: Stage
    imitation_terms: list[Term]
    learner: Learner | None = None
    scaling = ContextScaling()

    def __init__(self, environment: SkillEnvironment, method: str, seed: int) -> None:
        """A subclass then fits `imitation_terms` to a demonstration, and creates the learner for `method`."""
        self._rig, self._seed = environment.rig, seed
        self._rng = np.random.default_rng([1, seed])
        self._rewards: list[float] = []
        self.has_learned = False
        self._observations: list[Observation] = [{}]
        self.metrics: dict[str, Any] = {}

    def _build_stage(
        self,
        kind: Literal["discrete", "rhythmic", "hitting"],
        movement: Movement,
        period: float,
        signal: Signal | None = None,
        *,
        releases_object: bool = False,
        **stage_fields: Any,
    ) -> Stage:
        rig = self._rig
        primitive = PrimitiveSpec(
            kind=kind,
            bases=len(movement.weights),
            start=movement.start.round(6).tolist(),
            follow_through=movement.follow_through if isinstance(movement, Hitting) else 0.3,
            release={rig.parts["hand"].names[0]: GRIPPER_OPEN_POSITION} if releases_object else {},
        )
        return Stage(
            name=self.name,
            period=period,
            max_steps=1,
            inputs=[signal] if signal else [],
            action=Action("action", "primitive", rig.arm.names, "rad", START_DELAY, primitive),
            game=self.name,
            **stage_fields,
        )

    def build_policy(self) -> PrimitivePolicy:
        """Return the current policy, without exploration noise."""
        terms = self.imitation_terms + (self.learner.terms() if self.learner else [])
        return PrimitivePolicy(self.stage, self.scaling, terms, self._observations)

    def compute_imitated_action(self, context: ArrayLike) -> Array:
        """Return the action to which a trial's parameters are added in `context`."""
        return np.sum([term(np.array([context], float))[0] for term in self.imitation_terms], axis=0)

    def count_independent_trials(self) -> int:
        """Return the number of trials until the next policy update."""
        return self.learner.count_independent_trials() if self.learner else 1

    def run_trial(self, environment: SkillEnvironment, offset: int = 0) -> tuple[Trial, bool]:
        """Run the independent trial `offset`, with exploration noise, and return it and whether it succeeded.

        The success is ground truth, which is only displayed and plotted.
        """
        return self._run_rollout(environment, offset)[0], environment.is_success()

    def _run_rollout(
        self, environment: SkillEnvironment, offset: int, settings: dict[str, float] | None = None
    ) -> tuple[Trial, Rollout]:
        rng = np.random.default_rng([2, self._seed, len(self._rewards) + offset])
        last_step: list[Array] = []

        def sample_action(observation: Observation) -> PolicyOutput:
            context = self.scaling(observation)
            offsets = self.learner.ask(context, offset=offset) if self.learner else np.zeros(self.stage.action.size)
            last_step[:] = context, offsets, offsets + self.compute_imitated_action(context)
            return PolicyOutput(last_step[2].tolist(), False)

        rollout = environment.run_episode(self.stage, sample_action, rng, settings)
        context, offsets, action = last_step
        reward, error = self._evaluate_rollout(rollout, context, action)
        return Trial(offsets.tolist(), reward, context.tolist(), error.tolist()), rollout

    def update_policy(self, trial: Trial) -> None:
        """Pass `trial` to the learner. If it completes a batch, update `has_learned`."""
        completes_batch = self.count_independent_trials() == 1
        if self.learner:
            self.learner.tell(trial)
        self._rewards.append(trial.reward)
        if completes_batch and (criterion := self.stop_criterion) and len(self._rewards) >= criterion.trial_count:
            self.has_learned = bool(np.mean(self._rewards[-criterion.trial_count :]) >= criterion.min_reward)

    def _evaluate_rollout(self, rollout: Rollout, context: Array, action: Array) -> tuple[float, Array]:
        """Return the reward and the signed error divided by its tolerance, from the tracker's samples alone."""
        raise NotImplementedError(f"skill {self.name} is only imitated, and has no reward")

    def measure_metrics(self, workers: SkillWorkers) -> None:  # noqa: B027 - only some skills have their own
        """Add the metrics that are specific to this skill to `metrics`, after training."""


def run_test_episode(policy: PrimitivePolicy, seed: int, environment: SkillEnvironment, index: int) -> TaskResult:
    """Return the ground-truth result of the test episode `index`, whose random seed no trial uses."""
    environment.run_episode(policy.stage, policy, np.random.default_rng([3, seed, index]))
    return environment.get_result()


def encode_hitting_spread(basis_count: int, duration: float, goal: Array, velocity: Array) -> Array:
    """Return the exploration spread of a hitting primitive's task parameters as an action. Its weights are fixed."""
    weights = np.zeros((basis_count, len(goal)))
    return encode_movement(
        Hitting(weights=weights, start=goal, goal=goal, duration=duration, velocity=velocity, follow_through=0.0)
    )


def get_tracked_positions(rollout: Rollout) -> tuple[Array, Array, Array]:
    """Return the times [s] since the movement's start and the ball and tool positions [m], where both were tracked."""
    samples = [(t.time - rollout.start_time, *t.ball, *t.tool) for t in rollout.tracks if t.ball and t.tool]
    rows = np.reshape(samples, (-1, 7))
    return rows[:, 0], rows[:, 1:4], rows[:, 4:]


def predict_descent(times: Array, points: Array, height: float) -> Array:
    """Return the time, x and y at which a parabola fitted to `points` descends through `height` [m], or NaN."""
    coefficients = np.polynomial.polynomial.polyfit(times - times[-1], points, 2)
    constant_term, linear_term, quadratic_term = coefficients[:, 2] - [height, 0, 0]
    if quadratic_term >= 0 or (discriminant := linear_term**2 - 4 * quadratic_term * constant_term) < 0:
        return np.full(3, np.nan)
    time_offset = (-linear_term - discriminant**0.5) / (2 * quadratic_term)
    return np.r_[times[-1] + time_offset, np.polynomial.polynomial.polyval(time_offset, coefficients[:, :2])]
