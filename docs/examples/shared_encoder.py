"""One encoder under two heads, trained by RQIQNLoss and TorchRL's DQNLoss together."""

from functools import partial

import gymnasium
import torch
from tensordict.nn import TensorDictModule, TensorDictSequential
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer
from torchrl.modules import QValueActor
from torchrl.objectives import DQNLoss, SoftUpdate

import torchrl_rqiqn as rq
from torchrl_rqiqn.modules import ValueHead, mlp


def main(frames: int = 24_000, seed: int = 0) -> dict[str, float]:
    torch.manual_seed(seed)
    env = rq.GymBatch(partial(gymnasium.make, "CartPole-v1"), num_envs=16, seed=seed)
    spec = env.action_spec_unbatched
    encoder = mlp(4, [64, 64], layer_norm=True)
    quantiles = rq.ValueNetwork(encoder, rq.ImplicitQuantileHead(64, 2, scale=10))
    values = torch.nn.Sequential(encoder, ValueHead(64, 2, scale=10))
    actor = rq.QuantileActor(quantiles, spec, fractions=8)
    plain = QValueActor(TensorDictModule(values, ["observation"], ["action_value"]), spec=spec)

    robust = rq.RQIQNLoss(actor, radius=rq.RadiusSchedule.over(frames))
    dqn = DQNLoss(plain, action_space="categorical", loss_function="smooth_l1")
    dqn.set_keys(priority="dqn_error")  # so that each loss keeps its own errors
    losses = torch.nn.ModuleList([robust, dqn])
    updaters = [SoftUpdate(loss, tau=0.05) for loss in losses]
    optimizer = torch.optim.Adam(losses.parameters(), lr=1e-3)  # lists the shared weights once

    explorer = rq.EpsilonGreedy(spec, frames=frames / 3)
    policy = TensorDictSequential(actor, explorer, selected_out_keys=["action"])
    collector = Collector(env, policy, frames_per_batch=160, total_frames=frames)
    replay = TensorDictReplayBuffer(storage=LazyTensorStorage(frames), batch_size=64)
    n_step = rq.NStep(5, gamma=0.99)
    for index, batch in enumerate(collector, start=1):
        replay.extend(n_step(batch).reshape(-1))
        robust.set_frames(160 * index)
        explorer.set_frames(160 * index)
        for _ in range(10):
            sample = replay.sample()
            sum(loss(sample)["loss"] for loss in losses).backward()
            optimizer.step()
            optimizer.zero_grad()
            for updater in updaters:
                updater.step()

    heads = {"quantile_head": actor, "dqn_head": plain}
    return {name: float(rq.play(env, head)["alive"].sum() / 16) for name, head in heads.items()}


if __name__ == "__main__":
    print(main())
