"""When a run compiles, and what."""

from torchrl.envs import EnvBase

from torchrl_rqiqn._compiled import has_compiler
from torchrl_rqiqn.configs.schema import TrainConfig
from torchrl_rqiqn.envs.usv.env import USVEnv
from torchrl_rqiqn.envs.usv.transforms import BoatFeatures

_UPDATES_TO_PAY = 10_000
"""Compiling takes up to a minute, and saves some milliseconds in each update."""


def should_compile(config: TrainConfig, on_cpu: bool) -> bool:
    updates = config.total_frames // config.schedule.update_every
    # On a CPU, Atari's time goes into convolutions, which compiling leaves as they are.
    pays = updates >= _UPDATES_TO_PAY and not (config.env.family == "atari" and on_cpu)
    return (pays if config.compile is None else config.compile) and has_compiler()


def compile_environment(env: EnvBase) -> None:
    for part in env.modules():
        if isinstance(part, USVEnv | BoatFeatures):
            part.compile()
