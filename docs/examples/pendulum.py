"""Continuous control: a policy that climbs the CVaR of two quantile critics."""

import gymnasium
import torch
from torch import nn
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer
from torchrl.objectives import SoftUpdate

import torchrl_rqiqn as rq
from torchrl_rqiqn.modules import mlp


def make_env(count: int, seed: int) -> rq.GymBatch:
    return rq.GymBatch(lambda: gymnasium.make("Pendulum-v1"), count, seed)


def main(frames: int = 12_000, seed: int = 0) -> dict[str, float]:
    torch.manual_seed(seed)
    env = make_env(16, seed)

    def critic_network() -> rq.ValueNetwork:
        encoder = rq.JoinedEncoder(nn.Identity(), 3, [env.action_spec], [64, 64])
        head = rq.ImplicitQuantileHead(64, actions=1, hidden=[], scale=100)
        return rq.ValueNetwork(encoder, head, in_keys=["observation", "action"])

    body = rq.ValueNetwork(mlp(3, [64, 64], layer_norm=True), rq.ValueHead(64, 2, hidden=[]))
    policy = rq.SquashedPolicy(body, env.action_spec)
    critic = rq.QuantileCritic([critic_network(), critic_network()], rq.CVaR(0.75), fractions=8)
    loss = rq.QuantileSACLoss(policy, critic, radius=rq.RadiusSchedule.over(frames))
    loss.make_value_estimator(gamma=0.98)
    updater = SoftUpdate(loss, tau=0.05)
    optimizer = torch.optim.Adam(loss.parameters(), lr=4e-3, fused=True)

    collector = Collector(env, policy, frames_per_batch=160, total_frames=frames)
    replay = TensorDictReplayBuffer(storage=LazyTensorStorage(frames), batch_size=128)
    n_step = rq.NStep(3, gamma=0.98)
    for index, batch in enumerate(collector, start=1):
        replay.extend(n_step(batch).reshape(-1))
        loss.set_frames(160 * index)
        for _ in range(25):
            losses = loss(replay.sample())
            (losses["loss_actor"] + losses["loss_qvalue"] + losses["loss_alpha"]).backward()
            optimizer.step()
            optimizer.zero_grad()
            updater.step()

    return rq.evaluate_policy(rq.ContinuousActor(policy, critic), make_env(50, seed), episodes=50)


if __name__ == "__main__":
    print(main()["return"])
