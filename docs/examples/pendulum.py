"""Continuous control: the robust quantile loss as the critic of a DDPG-style actor.

The actor climbs the critic's CVaR, not its mean.
"""

import gymnasium
import torch
from tensordict.nn import TensorDictSequential
from torch import nn
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer
from torchrl.envs import GymWrapper
from torchrl.modules import Actor, AdditiveGaussianModule, TanhModule
from torchrl.objectives import SoftUpdate, hold_out_net

import torchrl_rqiqn as rq
from torchrl_rqiqn.modules import mlp


class StateAction(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = mlp(4, [64, 64], layer_norm=True)

    def forward(self, observation: torch.Tensor, action: torch.Tensor) -> torch.Tensor:
        return self.layers(torch.cat([observation, action], -1))


def make_env(count: int, seed: int) -> GymWrapper:
    options = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}
    env = GymWrapper(gymnasium.make_vec("Pendulum-v1", count, "sync", options))
    env.set_seed(seed)
    return env


def main(frames: int = 32_000, seed: int = 0) -> dict[str, float]:
    torch.manual_seed(seed)
    env = make_env(16, seed)
    spec = env.action_spec_unbatched
    body = Actor(mlp(3, [64, 64], layer_norm=True).append(nn.Linear(64, 1)))
    actor = TensorDictSequential(body, TanhModule(["action"], spec=spec))
    head = rq.ImplicitQuantileHead(64, actions=1, scale=30)
    network = rq.ValueNetwork(StateAction(), head, in_keys=["observation", "action"])
    critic = rq.QuantileCritic(network, risk=rq.CVaR(0.75), fractions=8)
    radius = rq.RadiusSchedule.over(frames)
    loss = rq.RQIQNLoss(critic, radius=radius, target_rule=rq.ActorAction(actor))
    loss.make_value_estimator(gamma=0.98)
    updater = SoftUpdate(loss, tau=0.02)
    optimizer = torch.optim.Adam([*critic.parameters(), *actor.parameters()], lr=2e-3, fused=True)

    noise = AdditiveGaussianModule(spec, sigma_init=0.5, sigma_end=0.5)
    policy = TensorDictSequential(actor, noise)
    collector = Collector(env, policy, frames_per_batch=160, total_frames=frames)
    replay = TensorDictReplayBuffer(storage=LazyTensorStorage(frames), batch_size=128)
    n_step = rq.NStep(3, gamma=0.98)
    for index, batch in enumerate(collector, start=1):
        replay.extend(n_step(batch).reshape(-1))
        loss.set_frames(160 * index)
        for _ in range(20):
            sample = replay.sample()
            with hold_out_net(critic):  # the actor's objective must not move the critic
                value = critic(actor(sample.select("observation")))["state_action_value"]
            (loss(sample)["loss"] - value.mean()).backward()
            optimizer.step()
            optimizer.zero_grad()
            updater.step()

    with torch.no_grad():
        episodes = make_env(100, seed + 1000).rollout(200, actor)
    return {"return": float(episodes["next", "reward"].sum() / 100)}


if __name__ == "__main__":
    print(main())
