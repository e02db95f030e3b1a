"""The ask-and-tell learners, on problems whose answers are known."""

import numpy as np
import pytest

from learning.learners import KernelRegression, Lawer, Mixture, Newton, Power, RewardWeightedRegression, Trial
from learning.skills.strategy import STOP_ACTION, ModelBasedPlanner, Sarsa, compute_action_values
from support.paths import CHECKOUT


def compute_optimum(context):
    return np.array([1.0 + 0.5 * context[0], -0.5 - context[0]])


def run_trials(learner, trial_count, *, contexts=1, reward=lambda error: -np.linalg.norm(error)):
    rng, history = np.random.default_rng(0), []
    for _ in range(trial_count):
        context = rng.uniform(-1, 1, contexts)
        parameters = learner.ask(context)
        error = parameters[:2] - compute_optimum([*context, 0])
        history.append(Trial(parameters, reward(error), context, 10 * error))
        learner.tell(history[-1])
    return history


@pytest.mark.parametrize(
    ("learner_type", "spread", "trial_count", "tolerance"),
    [(RewardWeightedRegression, 1.0, 800, 0.01), (KernelRegression, 2.0, 200, 0.1), (Newton, 0.5, 40, 0.01)],
)
def test_learner_finds_the_optimum_for_each_context(learner_type, spread, trial_count, tolerance):
    learner = learner_type([0, 0, 7], [spread, spread, 0], contexts=1, seed=1)
    run_trials(learner, trial_count)
    for context in ([-0.8], [0.0], [0.8]):
        assert learner.best(context) == pytest.approx([*compute_optimum(context), 7], abs=tolerance)
        assert sum(term(np.array([context]))[0] for term in learner.terms()) == pytest.approx(learner.best(context))


@pytest.mark.parametrize("learner_type", [RewardWeightedRegression, KernelRegression, Newton])
def test_replayed_trials_resume_a_learner(learner_type):
    learner, resumed_learner = (learner_type([0, 0, 7], [1, 1, 0], contexts=1, seed=1) for _ in range(2))
    for trial in run_trials(learner, 60):
        resumed_learner.tell(trial)
    for context in ([-0.8], [0.0], [0.8]):
        assert (resumed_learner.ask(context) == learner.ask(context)).all()


def test_power_finds_the_optimum():
    run_trials(learner := Power([0, 0], 0.5), 200, contexts=0, reward=lambda error: np.exp(-3 * error @ error))
    assert learner.best() == pytest.approx(compute_optimum([0]), abs=0.05)


@pytest.mark.parametrize("draw", [False, True])
def test_gate_suppresses_inaccurate_primitives(draw):
    contexts = np.linspace(-1, 1, 12)[:, None]
    errors = np.arange(12)[:, None] % 2 * 1.5
    learner = Mixture(contexts, [compute_optimum(context) for context in contexts] + errors, width=0.3, draw=draw)
    assert np.abs(learner.best([0.2]) - compute_optimum([0.2])).min() > 0.5
    run_trials(learner, 600)
    assert np.mean([np.abs(learner.best([x]) - compute_optimum([x])) for x in np.linspace(-0.8, 0.8, 9)]) < 0.2


def test_invalid_trial_is_refused_with_its_cause():
    for learner, trial, reason in (
        (Power([0], 1), Trial([0], -1), "reward >= 0"),
        (KernelRegression([0], 1), Trial([0], 1), "negated error"),
        (Newton([0], 1), Trial([0], 0), "miss"),
        (Power([0], 1), Trial([0], np.nan), "finite"),
        (Power([0], 1), Trial([0, 1], 1), "1 finite parameters"),
        (Power([0], 1), Trial([0], 1, context=[1]), "context"),
    ):
        with pytest.raises(ValueError, match=reason):
            learner.tell(trial)
        assert learner.trials == 0


def test_lawer_finds_the_gain_of_a_linear_quadratic_problem():
    """The next state is s + a, and the reward -(s + a)^2 - a^2 / 2. Its value is -cost s^2, by Riccati's equation."""
    cost = 0.0
    for _ in range(100):
        gain = -(1 + 0.9 * cost) / (1.5 + 0.9 * cost)
        cost = (1 + 0.9 * cost) * (1 + gain) ** 2 + gain**2 / 2
    learner, rng = Lawer([0], 1, contexts=1, width=0.1, discount=0.9, batch=400), np.random.default_rng(0)
    for state in rng.uniform(-1, 1, (1200, 1)):
        action = learner.ask(state)
        learner.tell(
            Trial(
                action, -((state + action)[0] ** 2) - action[0] ** 2 / 2, state, following=(state + action).clip(-1, 1)
            )
        )
    states = np.linspace(-0.9, 0.9, 10)
    assert np.polyfit(states, [learner.best([state])[0] for state in states], 1) == pytest.approx([gain, 0], abs=0.04)


def step_pendulum(state, torque):
    """A pendulum with angle 0 at the top, whose motor has half the torque that would lift it."""
    angle, speed = state
    for _ in range(10):
        speed += 0.01 * (9.81 * np.sin(angle) + torque - 0.01 * speed)
        angle += 0.01 * speed
    return np.array([angle, speed])


def encode_state(state):
    return [np.cos(state[0]), np.sin(state[0]), state[1] / 4]


@pytest.mark.slow
def test_lawer_swings_up_and_balances_a_pendulum():
    learner, rng = Lawer([0], 5, contexts=3, width=0.15, discount=0.95, batch=1000, sweeps=40), np.random.default_rng(0)
    for _ in range(600):
        state = rng.uniform([-np.pi, -6], [np.pi, 6])
        for _ in range(5):
            torque = learner.ask(encode_state(state))
            previous_state, state = state, step_pendulum(state, torque[0])
            learner.tell(Trial(torque, np.cos(state[0]), encode_state(previous_state), following=encode_state(state)))
    state, heights = np.array([np.pi, 0.0]), []
    for _ in range(100):
        state = step_pendulum(state, learner.best(encode_state(state))[0])
        heights.append(np.cos(state[0]))
    assert min(heights[-30:]) > 0.95


HIT_PROBABILITIES = np.array([[0.12, 0.83, 0.05, 0.0], [0.13, 0.06, 0.75, 0.06], [0.27, 0.0, 0.08, 0.65]])


def test_action_values_match_simulated_games():
    rng, values, points = np.random.default_rng(0), compute_action_values(HIT_PROBABILITIES), []
    for _ in range(3000):
        score = 0
        while score <= 10 and (action := values[score].argmax()) != STOP_ACTION:
            score += rng.choice(4, p=HIT_PROBABILITIES[action - 1])
        points.append(-10 if score > 10 else score)
    assert np.mean(points) == pytest.approx(values[0].max(), abs=0.08)
    assert compute_action_values(np.eye(3, 4, 1) / 2)[0].max() == pytest.approx(10), (
        "with no hit on another square, the optimum is 10"
    )


@pytest.mark.parametrize(("learner_type", "throw_count"), [(ModelBasedPlanner, 450), (Sarsa, 3000)])
def test_learned_strategy_is_near_optimal(learner_type, throw_count):
    strategy_learner, rng = learner_type(), np.random.default_rng(0)
    for _ in range(throw_count):
        action = strategy_learner.select_square()
        strategy_learner.record_throw(action, rng.choice(4, p=HIT_PROBABILITIES[action - 1]))
    strategy = strategy_learner.get_strategy()
    assert (
        compute_action_values(HIT_PROBABILITIES, strategy)[0, strategy[0]]
        > 0.95 * compute_action_values(HIT_PROBABILITIES)[0].max()
    )


def test_manual_example_converges():
    namespace = {}
    exec((CHECKOUT / "docs" / "skills.md").read_text().split("```python\n")[1].split("```")[0], namespace)
    assert namespace["learner"].best() == pytest.approx([0.3, -0.2], abs=0.03)


@pytest.mark.parametrize(
    ("learner_class", "options", "expected_batch_sizes"),
    [
        (Newton, {"warm_up": 5, "batch": 2}, [6, 2, 2]),
        (RewardWeightedRegression, {"batch": 4}, [4, 4, 4]),
        (Power, {}, [1, 1, 1]),
    ],
)
def test_independent_trials_equal_sequential_ones(learner_class, options, expected_batch_sizes):
    learner, batch_sizes = learner_class([0.0, 0.0], 0.2, **options), []
    for _ in expected_batch_sizes:
        batch_sizes.append(learner.count_independent_trials())
        for parameters in [learner.ask(offset=offset) for offset in range(batch_sizes[-1])]:
            assert learner.ask().tolist() == parameters.tolist()
            learner.tell(Trial(parameters, np.exp(-np.sum((parameters - 0.3) ** 2)), miss=parameters - 0.3))
    assert batch_sizes == expected_batch_sizes


def test_a_trial_beyond_the_next_update_is_refused():
    with pytest.raises(ValueError, match="offset must be from 0 to 3"):
        RewardWeightedRegression([0.0], 0.2, batch=4).ask(offset=4)
