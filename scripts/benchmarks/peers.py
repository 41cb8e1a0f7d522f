"""The peers' side of each case, through their public interfaces. It runs in their environment."""

import time
from typing import Any

import gymnasium
import numpy as np
import torch
from worker import rate

WARM_UP = 1000


def _qrdqn() -> Any:
    from sb3_contrib import QRDQN

    network = {"n_quantiles": 32, "net_arch": [128, 128]}
    return QRDQN(
        "MlpPolicy", "CartPole-v1", buffer_size=100_000, policy_kwargs=network, device="cpu"
    )


def _iqn(encoder: Any, head: list[int], actions: int, epsilon: float = 0.0) -> Any:
    from tianshou.algorithm import IQN
    from tianshou.algorithm.modelfree.iqn import IQNPolicy
    from tianshou.algorithm.optim import AdamOptimizerFactory
    from tianshou.utils.net.discrete import ImplicitQuantileNetwork

    model = ImplicitQuantileNetwork(preprocess_net=encoder, action_shape=actions, hidden_sizes=head)
    space = gymnasium.spaces.Discrete(actions)
    policy = IQNPolicy(model=model, action_space=space, eps_training=epsilon)  # N = N' = 8, K = 32
    optimizer = AdamOptimizerFactory(lr=1e-4)
    return IQN(policy=policy, optim=optimizer, n_step_return_horizon=3, target_update_freq=250)


def _cartpole_iqn() -> Any:
    from tianshou.utils.net.common import Net

    return _iqn(Net(state_shape=4, hidden_sizes=[128, 128]), [], 2, epsilon=0.1)


def train_iqn(envs: int, frames: int, batch: int = 64) -> dict[str, float]:
    from tianshou.data import Collector, VectorReplayBuffer
    from tianshou.env import DummyVectorEnv
    from tianshou.trainer import OffPolicyTrainerParams

    algorithm = _cartpole_iqn()
    carts = DummyVectorEnv([lambda: gymnasium.make("CartPole-v1")] * envs)
    collector = Collector(
        algorithm, carts, VectorReplayBuffer(100_000, envs), exploration_noise=True
    )
    collector.collect(n_step=64 * (WARM_UP // 64), random=True, reset_before_collect=True)
    for steps in (WARM_UP, frames):  # the first pass compiles its n-step returns
        start = time.perf_counter()
        settings = OffPolicyTrainerParams(
            training_collector=collector,
            max_epochs=1,
            epoch_num_steps=steps,
            collection_step_num_env_steps=256,
            update_step_num_gradient_steps_per_sample=0.25,
            batch_size=batch,
            show_progress=False,
            verbose=False,
        )
        algorithm.run_training(settings)
    return {"rate": frames / (time.perf_counter() - start)}


def atari_update() -> dict[str, float]:
    from tianshou.data import Batch, ReplayBuffer
    from tianshou.env.atari.atari_network import DQNet
    from tianshou.utils.torch_utils import policy_within_training_step

    algorithm = _iqn(DQNet(4, 84, 84, 6, features_only=True), [512], 6)
    replay = ReplayBuffer(1000, ignore_obs_next=True, save_only_last_obs=True, stack_num=4)
    for stack in np.random.default_rng(0).integers(256, size=(500, 4, 84, 84), dtype=np.uint8):
        replay.add(
            Batch(obs=stack, obs_next=stack, act=0, rew=0.0, terminated=False, truncated=False)
        )
    with policy_within_training_step(algorithm.policy):
        return rate(lambda: algorithm.update(replay, 32), seconds=4)


def loss(batch: int, quantiles: int) -> dict[str, float]:
    from sb3_contrib.common.utils import quantile_huber_loss

    prediction, target = (
        torch.randn(batch, quantiles).requires_grad_(),
        torch.randn(batch, quantiles),
    )
    return rate(lambda: quantile_huber_loss(prediction, target).backward())


def act_qrdqn(batch: int, **_: Any) -> dict[str, float]:
    model, observation = _qrdqn(), np.random.default_rng(0).random((batch, 4), np.float32)
    return rate(lambda: model.predict(observation, deterministic=True), batch)


def sample(batch: int) -> dict[str, float]:
    replay = _qrdqn().replay_buffer
    replay.full = True
    return rate(lambda: replay.sample(batch))
