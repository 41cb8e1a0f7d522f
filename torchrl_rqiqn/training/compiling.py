"""Puts the same loss and physics under ``torch.compile``."""

import os
import shutil
import sys
from typing import Any

import torch
from torchrl.envs import EnvBase

from torchrl_rqiqn.envs.usv.env import USVEnv

from .learner import Learner

# Generated code then draws from torch's own random stream, so checkpoints can restore it.
OPTIONS: dict[str, Any] = {"fallback_random": True, "size_asserts": False}


def compile_parts(learner: Learner, env: EnvBase) -> None:
    """Compiles what pays. With no C++ compiler, it says so and leaves everything eager."""
    compiler = os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")
    if shutil.which(compiler) is None:
        print(
            f"There is no C++ compiler ({compiler}), so this run is not compiled.", file=sys.stderr
        )
        return
    learner.objective = torch.compile(learner.loss, dynamic=False, options=OPTIONS)
    base = getattr(env, "base_env", env)
    if isinstance(base, USVEnv):
        base.compile(options=OPTIONS)
