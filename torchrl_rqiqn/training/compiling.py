"""Compiles a run's own update, policy and environment functions."""

from collections.abc import Sequence

from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torchrl.envs import EnvBase, ExplorationType, exploration_type

from torchrl_rqiqn._compiled import Compiled, has_compiler
from torchrl_rqiqn.configs.schema import TrainConfig
from torchrl_rqiqn.envs.usv.env import USVEnv
from torchrl_rqiqn.envs.usv.transforms import BoatFeatures

_UPDATES_TO_PAY = 10_000
"""Compiling takes about half a minute, and saves some milliseconds in each update."""


def should_compile(config: TrainConfig, on_cpu: bool) -> bool:
    updates = config.total_frames // config.schedule.update_every
    # On a CPU, Atari's time goes into convolutions, which compiling leaves as they are.
    pays = updates >= _UPDATES_TO_PAY and not (config.env.family == "atari" and on_cpu)
    return (pays if config.compile is None else config.compile) and has_compiler()


def compile_environment(env: EnvBase) -> None:
    for part in env.modules():
        if isinstance(part, USVEnv | BoatFeatures):
            part.compile()


class CompiledPolicy(TensorDictModuleBase):
    """``policy``, compiled for the calls in which it explores. ``state`` is what it changes."""

    def __init__(self, policy: TensorDictModuleBase, state: Sequence[Tensor], masked: bool) -> None:
        super().__init__()
        self.policy, self._compiled = policy, Compiled(self._act, state)
        self.in_keys, self.out_keys = [*policy.in_keys, *["action_mask"] * masked], policy.out_keys

    def _act(self, *entries: Tensor) -> Sequence[Tensor]:
        state = TensorDict(dict(zip(self.in_keys, entries, strict=True)), entries[0].shape[:1])
        acted = self.policy(state)
        return [acted[key] for key in self.out_keys]

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        if exploration_type() != ExplorationType.RANDOM:
            return self.policy(tensordict)
        outputs = self._compiled(*map(tensordict.get, self.in_keys))
        for key, output in zip(self.out_keys, outputs, strict=True):
            tensordict.set(key, output)
        return tensordict
