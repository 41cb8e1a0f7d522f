"""A memory task, with TorchRL's GRU or LSTM inside the quantile network, and sliced replay."""

import gymnasium
import numpy as np
import torch
from tensordict.nn import TensorDictModule, TensorDictSequential
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, SliceSampler, TensorDictReplayBuffer
from torchrl.envs import InitTracker
from torchrl.modules import GRUModule, LSTMModule
from torchrl.objectives import SoftUpdate

import torchrl_rqiqn as rq

STEPS = 6


class Recall(gymnasium.Env):
    """Shows a cue once. The last action pays 1 if it repeats the cue, and -1 if not."""

    observation_space = gymnasium.spaces.Box(-1, 1, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = self.np_random.integers(2), 0
        return np.float32([2 * self.cue - 1, 0]), {}

    def step(self, action):
        self.time += 1
        over = self.time == STEPS
        reward = over * (1.0 if action == self.cue else -1.0)
        return np.float32([0, self.time / STEPS]), reward, over, False, {}


def main(memory: str | None = "gru", frames: int = 9600, seed: int = 0) -> dict[str, float]:
    torch.manual_seed(seed)
    if memory is None:
        core = TensorDictModule(torch.nn.Linear(2, 32), ["observation"], ["embedding"])
    else:
        kind = {"gru": GRUModule, "lstm": LSTMModule}[memory]
        core = kind(input_size=2, hidden_size=32, in_key="observation", out_key="embedding")

    def make_env(count: int):
        env = rq.GymBatch(Recall, count, seed).append_transform(InitTracker())
        return env if memory is None else env.append_transform(core.make_tensordict_primer())

    env = make_env(16)
    head = rq.ValueNetwork(torch.nn.Identity(), rq.ImplicitQuantileHead(32, 2), ["embedding"])
    actor = rq.QuantileActor(TensorDictSequential(core, head), env.action_spec, fractions=8)
    loss = rq.RQIQNLoss(actor, radius=rq.RadiusSchedule.over(frames, initial=0.1))
    updater = SoftUpdate(loss, tau=0.1)
    optimizer = torch.optim.Adam(loss.parameters(), lr=5e-3)

    explorer = rq.EpsilonGreedy(env.action_spec, frames=frames / 2, end=0.2)
    policy = TensorDictSequential(actor, explorer)
    collector = Collector(env, policy, frames_per_batch=16 * STEPS, total_frames=frames)
    # Two axes, environments and time, keep each episode's steps next to each other.
    replay = TensorDictReplayBuffer(
        storage=LazyTensorStorage(frames, ndim=2),
        sampler=SliceSampler(slice_len=STEPS, traj_key=("collector", "traj_ids")),
        batch_size=16 * STEPS,
    )
    for index, batch in enumerate(collector, start=1):
        replay.extend(batch)
        loss.set_frames(index * batch.numel())
        explorer.set_frames(index * batch.numel())
        for _ in range(4):
            loss(replay.sample())["loss"].backward()
            optimizer.step()
            optimizer.zero_grad()
            updater.step()

    with torch.no_grad():
        episodes = make_env(200).rollout(STEPS, actor)
    return {"return": float(episodes["next", "reward"].sum() / 200)}


if __name__ == "__main__":
    print({memory: main(memory) for memory in (None, "gru", "lstm")})
