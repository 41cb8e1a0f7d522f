"""Offline training from a saved replay buffer, with a conservative (CQL) penalty."""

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

        replay = new_replay()
        replay.loads(folder)
        head = rq.ImplicitQuantileHead(64, 2, dueling=True, scale=5)
        network = rq.ValueNetwork(mlp(4, [64, 64], layer_norm=True), head)
        actor = rq.QuantileActor(network, env.action_spec, fractions=8)
        # There are no environment steps here, so the schedule runs on updates.
        loss = rq.RQIQNLoss(actor, radius=rq.RadiusSchedule.over(updates), conservative=2.0)
        updater = SoftUpdate(loss, tau=0.05)
        optimizer = torch.optim.Adam(loss.parameters(), lr=1e-3)
        for update in range(updates):
            loss.set_frames(update)
            loss(replay.sample())["loss"].backward()
            optimizer.step()
            optimizer.zero_grad()
            updater.step()

    policies = {"behaviour": behaviour, "learned": actor}
    return {name: float(rq.play(env, one)["alive"].sum() / ENVS) for name, one in policies.items()}


if __name__ == "__main__":
    print(main())
