"""Puts the same update, policy and physics under ``torch.compile``."""

import os
import shutil
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn
from torchrl.envs import EnvBase

from torchrl_rqiqn.configs.schema import TrainConfig
from torchrl_rqiqn.envs.usv.env import USVEnv

from .learner import Learner

# Generated code then draws from torch's own random stream, so checkpoints can restore it.
OPTIONS: dict[str, Any] = {"fallback_random": True, "size_asserts": False}
_UPDATES_TO_PAY = 30_000
"""Compiling takes up to a minute, and saves about two milliseconds in each update."""


def compile_parts(
    config: TrainConfig, learner: Learner, policy: nn.Module, env: EnvBase | None
) -> None:
    """Compiles what pays. With no C++ compiler, it says so and leaves everything eager."""
    updates = config.total_frames // config.schedule.update_every
    # On a CPU, Atari's time goes into convolutions, which compiling leaves as they are.
    pays = updates >= _UPDATES_TO_PAY and (
        config.env.family != "atari" or learner.device.type != "cpu"
    )
    if not (pays if config.compile is None else config.compile):
        return
    compiler = os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")
    if shutil.which(compiler) is None:
        print(
            f"There is no C++ compiler ({compiler}), so this run is not compiled.", file=sys.stderr
        )
        return
    graphs = config.cuda_graphs and learner.device.type == "cuda"
    options = OPTIONS | {"triton.cudagraphs": graphs}
    compiled = torch.compile(learner.step, dynamic=False, options=options)
    # Without this setting the graph ends where the gradient begins.
    step = torch._dynamo.config.patch(trace_autograd_ops=True)(compiled)
    learner.step = partial(_replayed, step) if graphs else step
    policy.compile(dynamic=False, options=OPTIONS)
    if isinstance(env, USVEnv):
        env.compile(options=OPTIONS)


def _replayed(step: Callable[..., Any], batch: TensorDictBase) -> tuple[Tensor, Tensor]:
    """A CUDA graph's next replay overwrites its outputs, so these are copies."""
    torch.compiler.cudagraph_mark_step_begin()
    loss, errors = step(batch)
    return loss.clone(), errors.clone()
