"""RQIQNLoss in TorchRL's stock DQNTrainer, with stock transforms and two collector processes."""

import torch
from tensordict.nn import TensorDictSequential
from torchrl.collectors import MultiSyncCollector
from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer
from torchrl.envs import (
    CatFrames,
    Compose,
    GymEnv,
    ObservationNorm,
    RewardClipping,
    RewardScaling,
    RewardSum,
    TransformedEnv,
)
from torchrl.modules import EGreedyModule
from torchrl.objectives import SoftUpdate
from torchrl.trainers.algorithms import DQNTrainer

import torchrl_rqiqn as rq
from torchrl_rqiqn.modules import mlp


def make_env() -> TransformedEnv:
    scale = torch.tensor([2.4, 2.0, 0.2, 2.0])
    transforms = Compose(
        RewardSum(),
        ObservationNorm(torch.zeros(4), scale, in_keys=["observation"], standard_normal=True),
        CatFrames(2, dim=-1, in_keys=["observation"]),
        RewardScaling(loc=0.0, scale=0.1),
    )
    return TransformedEnv(GymEnv("CartPole-v1"), transforms)


def main(frames: int = 12_000, seed: int = 0) -> dict[str, float]:
    torch.manual_seed(seed)
    env = make_env()
    network = rq.ValueNetwork(mlp(8, [64, 64], layer_norm=True), rq.ImplicitQuantileHead(64, 2))
    actor = rq.QuantileActor(network, env.action_spec, fractions=8)
    explorer = EGreedyModule(env.action_spec, eps_end=0.05, annealing_num_steps=frames // 3)
    policy = TensorDictSequential(actor, explorer)
    loss = rq.RQIQNLoss(actor, radius=rq.RadiusSchedule.over(frames, initial=0.1))
    collector = MultiSyncCollector(
        [make_env] * 2,
        policy,
        frames_per_batch=200,
        total_frames=frames,
        postproc=rq.NStep(5, gamma=0.99),
        cat_results="stack",
    )
    collector.set_seed(seed)
    replay = TensorDictReplayBuffer(
        storage=LazyTensorStorage(frames),
        batch_size=64,
        transform=RewardClipping(-1, 1, in_keys=[("next", "reward")]),
    )
    trainer = DQNTrainer(
        collector=collector,
        total_frames=frames,
        frame_skip=1,
        optim_steps_per_batch=40,
        loss_module=loss,
        optimizer=torch.optim.Adam(loss.parameters(), lr=1e-3),
        replay_buffer=replay,
        target_net_updater=SoftUpdate(loss, tau=0.03),
        episode_reward_key="episode_reward",
        greedy_module=explorer,
        progress_bar=False,
    )
    rq.ScheduleHook(loss).register(trainer)  # advances the radius
    trainer.train()

    env.set_seed(seed + 1000)
    with torch.no_grad():
        lengths = [len(env.rollout(500, actor)) for _ in range(10)]
    return {"return": sum(lengths) / 10, "radius": float(loss.radius)}


if __name__ == "__main__":
    print(main())
