"""Closing the loop: an alarm, a fallback that drives while the agent learns, and control back.

CartPole's motor is rewired backwards. The fallback is a hand-made controller that knows it.
"""

import sys
from functools import partial

import gymnasium
import torch
from tensordict.nn import TensorDictModule, TensorDictSequential
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer
from torchrl.objectives import SoftUpdate
from torchrl.record import TensorboardLogger

import torchrl_rqiqn as rq
from torchrl_rqiqn.modules import mlp

LIMIT = 200


def make_env(count: int, force: float, seed: int) -> rq.GymBatch:
    env = rq.GymBatch(partial(gymnasium.make, "CartPole-v1", LIMIT), count, seed)
    for one in env.envs:
        one.unwrapped.force_mag = force
    return env


def backwards(observation: torch.Tensor) -> torch.Tensor:
    return (observation @ torch.tensor([0.02, 0.1, 1.0, 0.5]) < 0).long()


def learn(actor, env, driver, frames: int, explorer, on_batch=lambda batch, frames: None) -> None:
    """Trains ``actor`` on whatever ``driver`` does: the loss is off-policy."""
    loss = rq.RQIQNLoss(actor, radius=rq.RadiusSchedule.over(frames))
    updater, n_step = SoftUpdate(loss, tau=0.05), rq.NStep(3, gamma=0.99)
    optimizer = torch.optim.Adam(loss.parameters(), lr=2e-3, fused=True)
    replay = TensorDictReplayBuffer(storage=LazyTensorStorage(frames), batch_size=128)
    policy = TensorDictSequential(driver, explorer, selected_out_keys=["action", "quantiles"])
    batches = Collector(env, policy, frames_per_batch=320, total_frames=frames)
    for index, batch in enumerate(batches, start=1):
        on_batch(batch, 320 * index)
        replay.extend(n_step(batch).reshape(-1))
        loss.set_frames(320 * index)
        explorer.set_frames(320 * index)
        optimizer.param_groups[0]["lr"] = 2e-3 * (1 - 320 * (index - 1) / frames)
        for _ in range(16):
            loss(replay.sample())["loss"].backward()
            optimizer.step()
            optimizer.zero_grad()
            updater.step()


def main(log_dir: str = "runs/adapt", seed: int = 0) -> dict[str, dict[str, float]]:
    torch.manual_seed(seed)
    env = make_env(32, 10.0, seed)
    head = rq.ImplicitQuantileHead(64, 2, dueling=True, scale=10)
    network = rq.ValueNetwork(mlp(4, [64, 64], layer_norm=True), head)
    actor = rq.QuantileActor(network, env.action_spec, fractions=8)
    fallback = TensorDictModule(backwards, ["observation"], ["action"])
    guarded = rq.ShiftResponse(actor, fallback=fallback)
    monitor = rq.ShiftMonitor()

    def calibrate(force: float) -> None:
        with torch.no_grad():
            normal = make_env(200, force, seed + 1).rollout(LIMIT, actor, break_when_any_done=False)
        monitor.calibrate(normal, false_alarm_rate=0.05)

    def trial(force: float, policy) -> dict[str, float]:
        watched = make_env(100, force, seed + 2).append_transform(monitor.clone())
        steps = rq.play(watched, policy, record=[("next", "shift_alarm")])
        alarmed = (steps["next", "shift_alarm"][..., 0] & steps["alive"]).any(1)
        return {"steps": float(steps["alive"].sum() / 100), "alarms": float(alarmed.sum() / 100)}

    learn(actor, env, actor, 32_000, rq.EpsilonGreedy(env.action_spec, frames=10_000))
    calibrate(10.0)
    results = {
        "normal": trial(10.0, guarded),
        "shifted, unguarded": trial(-10.0, actor),
        "shifted, guarded": trial(-10.0, guarded),
    }

    # The fallback drives, with enough random actions to show the agent what the other one does.
    shifted = make_env(32, -10.0, seed + 3).append_transform(monitor.clone())
    explorer = rq.EpsilonGreedy(env.action_spec, frames=0, end=0.5)
    logger = TensorboardLogger("fine-tuning", log_dir)
    learn(actor, shifted, guarded, 32_000, explorer, partial(monitor.log, logger))
    logger.experiment.close()
    calibrate(-10.0)
    results["adapted, guarded"] = trial(-10.0, guarded)
    results["adapted, unguarded"] = trial(-10.0, actor)
    return results


if __name__ == "__main__":
    for stage, figures in main(*sys.argv[1:2]).items():
        print(f"{stage:<20} {figures['steps']:5.1f} steps, alarms in {figures['alarms']:.0%}")
