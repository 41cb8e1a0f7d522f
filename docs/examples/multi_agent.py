"""Three agents that share one quantile network, in TorchRL's multi-agent layout."""

import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictSequential
from torchrl.collectors import Collector
from torchrl.data import Categorical, Composite, LazyTensorStorage, ReplayBuffer, Unbounded
from torchrl.envs import EnvBase
from torchrl.objectives import SoftUpdate

import torchrl_rqiqn as rq
from torchrl_rqiqn.modules import mlp

AGENTS, STEPS = 3, 8
SEEN, ACTION, REWARD = (("agents", name) for name in ("observation", "action", "reward"))


class Gather(EnvBase):
    """Each agent steps left, stays or steps right, and pays for its distance from the others."""

    def __init__(self, count: int) -> None:
        super().__init__(batch_size=[count])

        def for_agents(**specs):
            group = Composite(specs).expand(count, AGENTS)
            return Composite(agents=group, shape=[count])

        self.observation_spec = for_agents(observation=Unbounded((1,)))
        self.full_action_spec = for_agents(action=Categorical(3))
        self.full_reward_spec = for_agents(reward=Unbounded((1,)))

    def _see(self, **entries):
        offset = self.places.mean(1, keepdim=True) - self.places
        agents = TensorDict(observation=offset, **entries, batch_size=offset.shape[:2])
        done = torch.full((len(offset), 1), self.time == STEPS)
        return TensorDict(agents=agents, done=done, batch_size=self.batch_size)

    def _reset(self, tensordict):
        self.places, self.time = 8 * torch.rand(*self.batch_size, AGENTS, 1), 0
        return self._see()

    def _step(self, tensordict):
        self.places, self.time = (
            self.places + (tensordict[ACTION][..., None] - 1) / 2,
            self.time + 1,
        )
        return self._see(reward=-(self.places - self.places.mean(1, keepdim=True)).abs())

    def _set_seed(self, seed):
        torch.manual_seed(seed)


def main(frames: int = 5120, seed: int = 0) -> dict[str, float]:
    env = Gather(16)
    env.set_seed(seed)
    network = rq.ValueNetwork(mlp(1, [32], True), rq.ImplicitQuantileHead(32, 3), in_keys=[SEEN])
    actor = rq.QuantileActor(network, env.full_action_spec, fractions=8, action_key=ACTION)
    explorer = rq.EpsilonGreedy(env.full_action_spec, frames / 2, action_key=ACTION)
    loss = rq.RQIQNLoss(actor, radius=0).make_value_estimator(gamma=0.8)
    loss.set_keys(reward=REWARD)
    updater, optimizer = SoftUpdate(loss, tau=0.1), torch.optim.Adam(loss.parameters(), lr=5e-3)

    def final_distance() -> float:
        return -float(Gather(200).rollout(STEPS, actor)["next", REWARD][:, -1].mean())

    before = final_distance()
    policy = TensorDictSequential(actor, explorer)
    replay = ReplayBuffer(storage=LazyTensorStorage(frames), batch_size=64)
    collector = Collector(env, policy, frames_per_batch=16 * STEPS, total_frames=frames)
    for index, batch in enumerate(collector, start=1):
        replay.extend(batch.reshape(-1))
        explorer.set_frames(index * batch.numel())
        for _ in range(8):
            loss(replay.sample())["loss"].backward()
            optimizer.step()
            optimizer.zero_grad()
            updater.step()
    return {"distance before": before, "distance after": final_distance()}


if __name__ == "__main__":
    print(main())
