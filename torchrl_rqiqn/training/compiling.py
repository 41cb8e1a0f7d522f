"""Puts the same loss and physics under ``torch.compile``."""

import os
import shutil
import sys
from typing import Any

import torch
from torchrl.envs import EnvBase

from torchrl_rqiqn.configs.schema import TrainConfig
from torchrl_rqiqn.envs.usv.env import USVEnv

from .learner import Learner

# Generated code then draws from torch's own random stream, so checkpoints can restore it.
OPTIONS: dict[str, Any] = {"fallback_random": True, "size_asserts": False}
_UPDATES_TO_PAY = 40_000
"""Compiling takes up to a minute, and saves a millisecond or so in each update."""


def compile_parts(config: TrainConfig, learner: Learner, env: EnvBase | None) -> None:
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
    graphs = {"triton.cudagraphs": config.cuda_graphs and learner.device.type == "cuda"}
    learner.objective = torch.compile(learner.loss, dynamic=False, options=OPTIONS | graphs)
    if isinstance(env, USVEnv):
        env.compile(options=OPTIONS)
