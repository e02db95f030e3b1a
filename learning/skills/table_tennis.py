"""Table tennis: strokes are imitated for many balls, then a gate over them or their task parameters are learned."""

from typing import ClassVar

import numpy as np

from controllers.policy.ball_tracking import BALL_STATE_NAMES
from controllers.policy.contract import Signal
from controllers.policy.network import Observation, PolicyOutput
from controllers.policy.primitive_action import encode_movement
from controllers.policy.primitive_executor import START_DELAY
from controllers.primitives import Hitting
from hal.values import Array
from learning.common.primitive_policy import ContextScaling
from learning.learners import Mixture, Newton
from learning.learners.terms import Polynomial, compute_features, fit_ridge_regression
from learning.skills.environment import Rollout, SkillEnvironment
from learning.skills.game_rules import LANDING_TARGET
from learning.skills.skill import Skill, StopCriterion, encode_hitting_spread, get_tracked_positions, predict_descent

DEMONSTRATION_COUNT = 25
BASIS_COUNT = 6
FOLLOW_THROUGH_TIME = 0.2  # [s]
CONTEXT_SIZE = 4  # principal components of the ball's state: three launch parameters and the observation time
CONTACT_OFFSET = np.array([0.02, 0.0, 0.0])  # [m] from the racket's center to a ball in contact
RETURN_FLIGHT_TIME = 0.7  # [s] of a return that clears the net
TOLERANCES = np.array([0.02, 0.02, 0.02, 0.06, 0.2, 0.2])  # of the contact [m], flight time [s] and landing point [m]


class TableTennis(Skill):
    name, test_episode_count, imitation_test_episode_count = "table-tennis", 500, 200
    trial_counts: ClassVar = {"newton": 600, "mixture": 1000}
    stop_criterion = StopCriterion(300, 0.9)  # Many trials are needed to cover the serves at the edges.

    def __init__(self, environment: SkillEnvironment, method: str, seed: int) -> None:
        super().__init__(environment, method, seed)
        ball_states, actions = self._collect_demonstrations(environment)
        mean_state = ball_states.mean(axis=0)
        _, deviations, axes = np.linalg.svd((ball_states - mean_state) / len(ball_states) ** 0.5, full_matrices=False)
        self.scaling = ContextScaling(mean_state, axes[:CONTEXT_SIZE].T / deviations[:CONTEXT_SIZE], limit=3.0)
        contexts = np.array([self.scaling(observation) for observation in self._observations])
        # The linear trend over all strokes adapts each one to a new ball. Its residual is that stroke's own error.
        weights = fit_ridge_regression(compute_features(contexts, 1), actions, np.ones(len(ball_states)), 1e-6)
        trend = Polynomial(weights=weights, degree=1)
        self.imitation_terms = [trend]
        if method == "mixture":
            self.learner = Mixture(contexts, actions - trend(contexts), seed=seed)
        else:
            joint_count = len(environment.rig.arm.joints)
            spread = encode_hitting_spread(BASIS_COUNT, 0.006, np.full(joint_count, 0.02), np.full(joint_count, 0.12))
            self.learner = Newton(
                0 * spread, spread, warm_up=80, batch=20, memory=150, least_noise=0.3, contexts=CONTEXT_SIZE, seed=seed
            )

    def _collect_demonstrations(self, environment: SkillEnvironment) -> tuple[Array, Array]:
        """Return the observed ball state of each demonstration, and its stroke encoded as an action."""
        demonstrator = environment.create_demonstrator(self._rng)
        ready_pose, actions = demonstrator.ready_pose, []
        stationary_movement = Hitting(
            weights=np.zeros((BASIS_COUNT, len(ready_pose))),
            start=ready_pose,
            goal=ready_pose,
            duration=1.0,
            velocity=0 * ready_pose,
            follow_through=FOLLOW_THROUGH_TIME,
        )
        signal = Signal("ball", "ball", BALL_STATE_NAMES, "SI")
        self.stage, self._observations = self._build_stage("hitting", stationary_movement, 0.75, signal), []

        def record_demonstration(observation: Observation) -> PolicyOutput:
            stroke = environment.demonstrate_stroke(demonstrator, START_DELAY)
            movement = Hitting.fit_until_hit(stroke.times, stroke.positions, BASIS_COUNT, FOLLOW_THROUGH_TIME)
            actions.append(encode_movement(movement))
            self._observations.append(observation)
            return PolicyOutput([], True)

        for _ in range(DEMONSTRATION_COUNT):
            environment.run_episode(self.stage, record_demonstration, self._rng)
        return np.array([observation["ball"][0] for observation in self._observations], float), np.array(actions)

    def _evaluate_rollout(self, rollout: Rollout, context: Array, action: Array) -> tuple[float, Array]:
        """The error has the racket's offset from the ball at the planned hit, and the landing time and point."""
        times, ball_positions, racket_positions = get_tracked_positions(rollout)
        times, error = times - action[0], np.full(len(TOLERANCES), np.nan)
        hit_index = int(ball_positions[:, 0].argmin()) if len(ball_positions) else 0
        is_incoming = (times > -0.2) & (times < 0.05) & (np.arange(len(times)) < hit_index)
        is_near_hit = np.abs(times) < 0.07
        if is_incoming.sum() >= 6 and is_near_hit.sum() >= 5:
            ball_at_hit, racket_at_hit = (
                np.polynomial.polynomial.polyfit(times[mask], positions[mask], 2)[0]
                for mask, positions in ((is_incoming, ball_positions), (is_near_hit, racket_positions))
            )
            error[:3] = ball_at_hit - racket_at_hit - CONTACT_OFFSET
        if len(times) - hit_index > 12:
            landing = predict_descent(times[hit_index + 1 :], ball_positions[hit_index + 1 :], LANDING_TARGET[2])
            error[3:] = landing - [RETURN_FLIGHT_TIME, *LANDING_TARGET[:2]]
        return float(np.nan_to_num(np.exp(-3 * error[4:] @ error[4:]))), error / TOLERANCES
