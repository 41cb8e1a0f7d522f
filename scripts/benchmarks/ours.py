"""This library's side of each case, through the interfaces that users call."""

import itertools
import tempfile
import time

import psutil
import torch
from common import AS_THE_PEERS, NO_EVALUATION
from tensordict import TensorDict
from torchrl.data import Categorical, LazyTensorStorage, TensorDictReplayBuffer
from worker import rate

import torchrl_rqiqn as rq
from torchrl_rqiqn.configs.parsing import train_config
from torchrl_rqiqn.envs.usv import USVEnv
from torchrl_rqiqn.functional import quantile_regression_loss
from torchrl_rqiqn.modules import mlp
from torchrl_rqiqn.reports.report import read_curve
from torchrl_rqiqn.runs.folder import RunFolder
from torchrl_rqiqn.runs.loading import isolated
from torchrl_rqiqn.tasks import Split, make_task
from torchrl_rqiqn.training.loop import Run


def training(overrides: str, frames: int) -> dict[str, float]:
    """A whole run's steady rate, over its last 60%."""
    with tempfile.TemporaryDirectory() as folder:
        own = f"total_frames={frames} compile=true run_dir={folder} progress=false"
        rq.train(f"{overrides} {NO_EVALUATION} {own}".split())
        steps, speeds = read_curve(RunFolder(folder), "speed/frames_per_second").T
    seconds = torch.tensor(steps).diff(prepend=torch.zeros(1)) / torch.tensor(speeds)
    late = torch.tensor(steps) > 0.4 * frames
    steady = float((frames - steps[~late.numpy()][-1]) / seconds[late].sum())
    return {"rate": steady}


def train_iqn(envs: int, frames: int) -> dict[str, float]:
    return training(f"{AS_THE_PEERS} env.num_envs={envs} agent=iqn agent.n_step=3", frames)


def atari_update() -> dict[str, float]:
    """A sample from the replay and an update on it, as the peer's ``update`` does."""
    network = "env.same_padding=false agent.shared_fractions=true agent.reuse_targets=true"
    fractions = "agent.fractions=8 agent.target_fractions=8 agent.acting_fractions=8"
    short = "schedule.warmup=0 schedule.collect=512 env.num_envs=16 replay.capacity=1000 device=cpu"
    config = train_config(f"experiment=atari agent=iqn {network} {fractions} {short}".split())
    with isolated(config):
        run = Run(make_task(config), RunFolder("unused"))
        run.learner.remember(next(iter(run.experience.collector)))
        frames = itertools.count(4, 4)
        return rate(lambda: run.learner.learn(next(frames)), seconds=4)


def loss(batch: int, quantiles: int) -> dict[str, float]:
    prediction, target = (
        torch.randn(batch, quantiles).requires_grad_(),
        torch.randn(batch, quantiles),
    )
    tau = rq.GridFractions(quantiles).grid(target)
    compiled = torch.compile(quantile_regression_loss)
    return rate(lambda: compiled(prediction, target, tau, 1.0).mean().backward())


@torch.no_grad()
def act_qrdqn(batch: int, compile: bool) -> dict[str, float]:
    network = rq.ValueNetwork(mlp(4, [128, 128]), rq.FixedQuantileHead(128, 2, []))
    actor = rq.QuantileActor(network, Categorical(2))
    actor = rq.CompiledPolicy(actor) if compile else actor
    observation = torch.rand(batch, 4)
    return rate(lambda: actor(TensorDict(observation=observation, batch_size=[batch])), batch)


def sample(batch: int) -> dict[str, float]:
    size = 100_000
    replay = TensorDictReplayBuffer(storage=LazyTensorStorage(size), batch_size=batch)
    after = {"observation": torch.rand(size, 4), "reward": torch.rand(size, 1)}
    after["terminated"] = after["reward"] > 0.9
    entries = {
        "observation": after["observation"],
        "action": torch.zeros(size).long(),
        "next": after,
    }
    replay.extend(TensorDict(entries, [size]))
    return rate(replay.sample)


def frame_storage(steps: int) -> dict[str, float]:
    """Samples of 32 from a full replay of distinct frames, in episodes of 1,000 steps."""
    before = psutil.Process().memory_info().rss
    replay = TensorDictReplayBuffer(
        storage=rq.FrameStorage(steps), sampler=rq.PrioritySampler(steps), batch_size=32
    )
    frames = torch.zeros(1004, 84, 84, dtype=torch.uint8)
    for _ in range(steps // 1000):
        frames[:, 0] = torch.randint(256, (1004, 84))
        stacks = frames.unfold(0, 4, 1).permute(0, 3, 1, 2)
        after = {"pixels": stacks[1:], "reward": torch.zeros(1000, 1)}
        after["done"] = after["terminated"] = after["reward"].bool()
        entries = {"pixels": stacks[:-1], "action": torch.zeros(1000).long(), "next": after}
        replay.extend(TensorDict(entries, [1000]))
    return {**rate(replay.sample), "peak_mb": (psutil.Process().memory_info().rss - before) / 2**20}


def boats(count: int, compile: bool) -> dict[str, float]:
    env = USVEnv(count, seed=0)
    state = (env.compile() if compile else env).reset()

    def step() -> None:
        nonlocal state
        state = env.step_and_maybe_reset(env.rand_action(state))[1]

    for _ in range(101):  # until episodes end, and new scenes are drawn, at their steady rate
        step()
    # A mean over a long stretch, not a median, so that the refills of scenes count.
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < 3:
        step()
        calls += 1
    return {"rate": count * calls / elapsed}


@torch.no_grad()
def monitor(batch: int, part: str) -> dict[str, float]:
    """Steps of the policy alone, or of the monitor alone, over 72 recorded steps from a reset."""
    task, actor = rq.load_run(rq.pretrained_boat())
    normal, watched = (
        task.env(Split.MONITOR, range(count)).rollout(72, actor, break_when_any_done=False)
        for count in (40, batch)
    )
    transform = rq.ShiftMonitor(task.signals()).calibrate(normal)
    steps = [(step.pop("next"), step) for step in (one.clone() for one in watched.unbind(1))]
    if part == "compiled":
        transform.compile()

    def episode() -> None:
        if part != "policy":
            transform._reset(None, steps[0][1])
        for after, step in steps:
            actor(step) if part == "policy" else transform._step(step, after)

    return rate(episode, batch * len(steps))
