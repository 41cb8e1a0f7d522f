"""Offline training from a saved replay buffer, with a behaviour prior and a measured radius."""

import tempfile
from functools import partial

import gymnasium
import torch
from tensordict.nn import TensorDictModule
from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer
from torchrl.objectives import SoftUpdate

import torchrl_rqiqn as rq
from torchrl_rqiqn.modules import mlp

ENVS, STEPS = 32, 500


def clumsy(observation: torch.Tensor) -> torch.Tensor:
    """Pushes the way that the pole falls, but gets a third of its pushes wrong."""
    right = observation @ torch.tensor([0.02, 0.1, 1.0, 0.5]) > 0
    return (right ^ (torch.rand(right.shape) < 1 / 3)).long()


def new_replay() -> TensorDictReplayBuffer:
    return TensorDictReplayBuffer(storage=LazyTensorStorage(ENVS * STEPS), batch_size=128)


def main(updates: int = 1000, seed: int = 0) -> dict[str, float]:
    torch.manual_seed(seed)
    env = rq.GymBatch(partial(gymnasium.make, "CartPole-v1"), ENVS, seed)
    behaviour = TensorDictModule(clumsy, ["observation"], ["action"])
    with tempfile.TemporaryDirectory() as folder:
        recorded = new_replay()
        recorded.extend(env.rollout(STEPS, behaviour, break_when_any_done=False).reshape(-1))
        recorded.dumps(folder)
        held_out = env.rollout(30, behaviour, break_when_any_done=False)

        replay = new_replay()
        replay.loads(folder)
        head = rq.ImplicitQuantileHead(64, 2, dueling=True, scale=5)
        network = rq.ValueNetwork(mlp(4, [64, 64], layer_norm=True), head)
        imitation = rq.ValueNetwork(mlp(4, [64], layer_norm=True), rq.ValueHead(64, 2, hidden=[]))
        prior = rq.BehaviourPrior(imitation, weight=5.0)
        actor = rq.QuantileActor(network, env.action_spec, fractions=8, prior=prior)
        loss = rq.RQIQNLoss(actor, radius=0)
        radius = rq.MeasuredRadius(loss)
        updater = SoftUpdate(loss, tau=0.05)
        optimizer = torch.optim.Adam(loss.parameters(), lr=1e-3)
        for update in range(updates):
            if update % 10 == 0:
                radius.step(held_out)
            loss(replay.sample())["loss"].backward()
            optimizer.step()
            optimizer.zero_grad()
            updater.step()

    policies = {"behaviour": behaviour, "learned": actor}
    return {name: float(rq.play(env, one)["alive"].sum() / ENVS) for name, one in policies.items()}


if __name__ == "__main__":
    print(main())
