"""A TorchRL environment, from its class or from a factory."""

import math
from functools import cached_property, partial

import torch
from tensordict import NestedKey, TensorDictBase, unravel_key
from torch import Tensor
from torchrl.data import Bounded, Categorical, Composite, MultiCategorical
from torchrl.envs import Compose, EnvBase, SerialEnv, StepCounter, Transform, TransformedEnv

from torchrl_rqiqn._imports import allow_imports_from, call, takes, target_class
from torchrl_rqiqn.deploy import Interface
from torchrl_rqiqn.envs.actions import BoxCodec, action_codec
from torchrl_rqiqn.tasks.base import Split
from torchrl_rqiqn.tasks.base.task import Task

_STEP_COUNT = "steps_so_far"


class PlainActions(Transform):
    """Agents give indices or flat vectors, whatever shape and encoding the environment takes."""

    def __init__(self, env: EnvBase) -> None:
        super().__init__(in_keys_inv=["action"], out_keys_inv=["action"])
        spec, self.shape = env.action_spec_unbatched, env.action_spec_unbatched.shape
        if isinstance(spec, Bounded) and spec.dtype.is_floating_point:
            spec = Bounded(spec.low.flatten(), spec.high.flatten(), dtype=spec.dtype)
        self.codec = codec = action_codec(spec)
        if self.shape.numel() != (codec.count if codec.one_hot else math.prod(codec.shape)):
            raise ValueError(f"the environment must take one action, not {spec}")

    def for_env(self, action: Tensor) -> Tensor:
        return self.codec.encode(action).reshape(action.shape[0], *self.shape)

    def _inv_apply_transform(self, action: Tensor) -> Tensor:
        self._plain = action
        return self.for_env(action)

    def _step(self, tensordict: TensorDictBase, after: TensorDictBase) -> TensorDictBase:
        tensordict.set("action", self._plain)  # later transforms read the agent's form
        return after

    def transform_action_spec(self, spec: Composite) -> Composite:
        codec, plain = self.codec, Categorical(self.codec.count)
        if isinstance(codec, BoxCodec):
            plain = Bounded(codec.low, codec.high, codec.shape, dtype=torch.float32)
        elif codec.shape:
            plain = MultiCategorical(codec.sizes)
        spec["action"] = plain.expand(*spec.shape, *codec.shape).to(spec.device or "cpu")
        return spec


class TorchRLTask(Task):
    saves_env = False

    def _batch(self, count: int) -> EnvBase:
        make, arguments = self.env_factory, self.settings.kwargs
        if make is None:
            allow_imports_from(self.import_path)
            make = target_class({"_target_": self.settings._target_}, EnvBase, "env._target_")[0]
        make_one = partial(call, make, "env.kwargs", **arguments)
        env = make_one(num_envs=count) if takes(make, "num_envs") else SerialEnv(count, make_one)
        if env.batch_size != (count,):
            raise ValueError("a batched environment must take num_envs, and have that batch size")
        if (env.action_keys, env.reward_keys) != (["action"], ["reward"]):
            raise ValueError(
                "the environment must read 'action' and write 'reward', one of each; its "
                f"action_spec has {env.action_keys} and its reward_spec {env.reward_keys}"
            )
        return env

    def base_env(self, split: Split, episodes: range, device: torch.device) -> EnvBase:
        env = self._batch(len(episodes))
        # Some bits are left for TorchRL, which counts on from a batch's seed.
        env.set_seed(self.seed(split, episodes.start) >> 2)
        limit = StepCounter(self.settings.max_steps, step_count_key=_STEP_COUNT)
        return TransformedEnv(env, Compose(PlainActions(env), limit), auto_unwrap=False)

    def time_limit(self, split: Split) -> int:
        return self.settings.max_steps

    @cached_property
    def observation_keys(self) -> list[NestedKey]:
        keys = self._specs[0].keys(include_nested=True, leaves_only=True)
        known = [key for key in keys if key not in ("action_mask", _STEP_COUNT)]
        if (names := self.settings.observation_keys) is None:
            return known
        chosen = [unravel_key(tuple(name.split("."))) for name in names]
        if not chosen or not set(chosen) <= set(known):
            raise ValueError(f"env.observation_keys must be some of {known}, not {names}")
        return chosen

    def interface(self) -> Interface:
        env, interface = self._batch(1), super().interface()
        interface.for_env = PlainActions(env).for_env
        env.close(raise_if_closed=False)
        return interface
