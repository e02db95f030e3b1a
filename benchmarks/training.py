"""Time until the touch policy succeeds in 99% of test episodes: our learner, and Stable-Baselines3's TD3 and SAC.

All start from the shipped policy's first two stages, and get the same task, the same features and every core. The
clock stops for each test. Both peers run for PILOT_FACTOR times our time, and the better one continues until it reaches
the target or TIMEOUT_FACTOR times our time. Our learner also runs unguided: with the peers' reward, and without the
Jacobian controller, behavior cloning and the approach funnel. Only our times include process start-up.
"""

import statistics
import time
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from functools import partial
from typing import Any, cast

import gymnasium
import numpy as np
import torch
from stable_baselines3 import SAC, TD3
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv, VecEnvWrapper

from benchmarks.support.results import make_row
from deploy.policies import SHIPPED_POLICY
from deploy.terminal.output import print_message
from learning.common.networks import to_float_tensor
from learning.common.worker_pool import start_worker_pool
from learning.envs.touch import TouchEnv
from learning.reach.config import TrainingConfig
from learning.reach.context import TrainingContext
from learning.reach.models import ReachModels, load_reach_models
from learning.reach.scoring import measure_success_rate
from learning.reach.touch.policy import HandEyeEncoder
from learning.reach.touch.reward import ShapedReward
from learning.reach.touch.train import TouchTrainer

SEED_COUNT = 3  # of our default learner. The much longer runs of the others have one seed.
TEST_EPISODES, TARGET_SUCCESS_RATE = 200, 0.99
RANKING_EPISODES = 50  # for the success rate of a run that has not reached the target
PILOT_FACTOR, TIMEOUT_FACTOR = 4, 20
UNGUIDED_STEPS = 200_000  # as in `learn reproduce`
TEST_INTERVAL = 5000  # steps
ENVIRONMENT_COUNT, HIDDEN_SIZE = 16, 128
PEER_HYPERPARAMETERS: dict[str, Any] = {
    "learning_rate": 1e-3,
    "gamma": 0.97,
    "tau": 0.02,
    "n_steps": 3,
    "gradient_steps": 4,  # one for every four steps
    "learning_starts": 2000,
}
# Our own shaping. On the paper's, even tripled, neither peer had begun to touch after 75,000 steps.
REWARD = ShapedReward(contact_penalty=0.02)
PolicySequence = Generator[tuple[int, Callable[[np.ndarray], np.ndarray]]]  # with the step count of each


class ObservationEncoder(torch.nn.Module):
    """Computes the features that our own actor receives."""

    def __init__(self, models: ReachModels) -> None:
        super().__init__()
        self.encoder = cast(HandEyeEncoder, models.reach_policy.feature_encoder)

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        arm, velocity, head = observations.split([self.encoder.joint_count, self.encoder.joint_count, 3], 1)
        return torch.cat([self.encoder(arm, head), velocity], 1)

    def encode_array(self, observations: np.ndarray) -> np.ndarray:
        return np.asarray(self(torch.from_numpy(observations)).numpy())


class FeatureWrapper(VecEnvWrapper):
    """Computes features and reward once per step. A features extractor would repeat that in every update."""

    def __init__(self, environments: VecEnv, features: ObservationEncoder) -> None:
        size = features.encoder.feature_count + features.encoder.joint_count
        super().__init__(environments, gymnasium.spaces.Box(-np.inf, np.inf, (size,), np.float32))
        self._features = features

    def reset(self) -> np.ndarray:
        return self._features.encode_array(np.asarray(self.venv.reset()))

    def step_wait(self) -> Any:
        observations, _, dones, infos = self.venv.step_wait()
        features = self._features.encode_array(np.asarray(observations))
        for info in (info for info in infos if "terminal_observation" in info):
            info["terminal_observation"] = self._features.encode_array(info["terminal_observation"][None])[0]
        final_features = np.array(
            [info.get("terminal_observation", observation) for info, observation in zip(infos, features)]
        )
        successes, contact = to_float_tensor([(info["is_success"], info["contact"]) for info in infos]).T
        distance = self._features.encoder.get_gaze_error(to_float_tensor(final_features)).norm(dim=1)
        return features, REWARD(successes, contact, distance).numpy(), dones, infos


def train_own_policy(models: ReachModels, seed: int, *, is_guided: bool = True) -> PolicySequence:
    config = TrainingConfig() if is_guided else TrainingConfig(touch_steps=UNGUIDED_STEPS)
    context = TrainingContext(models.rig, config, seed)
    training = TouchTrainer(context, models.fixation_policy, models.handeye_model, None if is_guided else REWARD)
    with start_worker_pool() as worker_pool:
        for _ in training.run_rounds(worker_pool):
            if training.step_count % TEST_INTERVAL == 0 or training.step_count >= training.final_step_count:
                yield training.step_count, training.reach_policy.predict_actions


def create_peer_model(name: str, models: ReachModels, seed: int) -> Any:
    environments = FeatureWrapper(SubprocVecEnv([TouchEnv] * ENVIRONMENT_COUNT), ObservationEncoder(models))
    environments.reset()
    noise = NormalActionNoise(np.zeros(7), np.full(7, 0.3))
    algorithm = partial(TD3, action_noise=noise) if name == "TD3" else partial(SAC, ent_coef="auto_0.01")
    model: Any = algorithm(
        "MlpPolicy",
        environments,
        policy_kwargs={"net_arch": [HIDDEN_SIZE, HIDDEN_SIZE]},
        seed=seed,
        **PEER_HYPERPARAMETERS,
    )
    for critic in (model.critic, model.critic_target):  # it has no option for layer norm in the critics alone
        for network in critic.q_networks:
            for index in (3, 1):
                network.insert(index, torch.nn.LayerNorm(HIDDEN_SIZE, elementwise_affine=False))
    return model


def train_peer_policy(model: Any, models: ReachModels) -> PolicySequence:
    features = ObservationEncoder(models)
    try:
        while True:
            model.learn(TEST_INTERVAL, reset_num_timesteps=False)
            yield (
                model.num_timesteps,
                lambda observation: model.predict(features.encode_array(observation), deterministic=True)[0],
            )
    finally:
        model.env.close()


class TrainingRun:
    """One learner's progress toward the target. It can be paused and continued."""

    def __init__(self, name: str, policies: PolicySequence, models: ReachModels) -> None:
        self.name = name
        self.elapsed_time = 0.0  # [s] of training
        self.has_reached_target = False
        self.success_rate = 0.0
        self._policies = policies
        self._env = TouchEnv(models, "sparse", test=True)

    def train_until(self, timeout: float) -> None:
        """Train until the target is reached, the learner ends, or `elapsed_time` exceeds `timeout` [s]."""
        if self.has_reached_target or self.elapsed_time >= timeout:
            return
        start_time = time.monotonic()
        for step_count, predict_actions in self._policies:
            self.elapsed_time += time.monotonic() - start_time
            self.success_rate = measure_success_rate(self._env, predict_actions, TEST_EPISODES, TARGET_SUCCESS_RATE)
            self.has_reached_target = self.success_rate >= TARGET_SUCCESS_RATE
            progress_text = f"after {self.elapsed_time:.0f} s and {step_count:,} steps"
            if self.has_reached_target or self.elapsed_time >= timeout:
                break
            start_time = time.monotonic()
        if not self.has_reached_target:  # That test ended at its third failure.
            self.success_rate = measure_success_rate(self._env, predict_actions, RANKING_EPISODES)
        print_message(f"{self.name}: {self.success_rate:.0%} {progress_text}")

    def close(self) -> None:
        """End the learner's processes."""
        self._policies.close()

    def get_time_to_target(self) -> float:
        """Return the training time [s], or infinity if the target was not reached."""
        return self.elapsed_time if self.has_reached_target else np.inf

    def describe_result(self) -> str:
        """Return the name, with the final success rate if the target was not reached."""
        if self.has_reached_target:
            return self.name
        return f"{self.name}, stopped at {self.success_rate:.0%} of {RANKING_EPISODES} after {self.elapsed_time:.0f} s"


def run_own_learner(name: str, policies: PolicySequence, models: ReachModels, timeout: float) -> TrainingRun:
    with closing(TrainingRun(name, policies, models)) as run:
        run.train_until(timeout)
    return run


def run_better_peer(models: ReachModels, own_time: float) -> TrainingRun:
    """Return the run of the peer that is ahead after PILOT_FACTOR times `own_time` [s], continued to its end."""
    with ExitStack() as stack:
        runs = []
        for name in ("TD3", "SAC"):
            policies = train_peer_policy(create_peer_model(name, models, 0), models)
            runs.append(stack.enter_context(closing(TrainingRun(f"Stable-Baselines3 {name}", policies, models))))
            runs[-1].train_until(PILOT_FACTOR * own_time)
        better_run = min(runs, key=lambda run: (run.get_time_to_target(), -run.success_rate))
        better_run.train_until(TIMEOUT_FACTOR * own_time)
    return better_run


def measure_rows(seconds: float) -> list[dict[str, Any]]:
    models = load_reach_models(SHIPPED_POLICY)
    runs = [
        run_own_learner(f"ours, seed {seed}", train_own_policy(models, seed), models, np.inf)
        for seed in range(SEED_COUNT)
    ]
    own_time = statistics.median(run.elapsed_time for run in runs)
    unguided_policies = train_own_policy(models, 0, is_guided=False)
    unguided_run = run_own_learner("unguided", unguided_policies, models, TIMEOUT_FACTOR * own_time)
    peer_run = run_better_peer(models, own_time)
    peer = peer_run.elapsed_time, peer_run.describe_result()
    return [
        make_row("time to 99%", "s", statistics.median(run.get_time_to_target() for run in runs), *peer, goal=3),
        make_row(f"time to 99%, {unguided_run.describe_result()}", "s", unguided_run.get_time_to_target(), *peer),
    ]
