"""Policies for continuous actions."""

import math
from typing import Any

import torch
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModuleBase, dispatch
from torch import Tensor
from torch.nn import functional as F
from torchrl.data import Composite, TensorSpec
from torchrl.envs import ExplorationType, exploration_type

from torchrl_rqiqn.envs.actions import BoxCodec, action_codec

from .actor import QuantileModule
from .critic import QuantileCritic
from .modes import evaluation_mode, mode_dependent

_LOWEST_LOG_SCALE, _HIGHEST_LOG_SCALE = -5.0, 1.0


class SquashedNormal(torch.distributions.Distribution):
    """A normal vector, squashed by tanh between ``low`` and ``high``.

    Log-probabilities are those between -1 and 1. TorchRL's ``TanhNormal`` gives them in the
    action's own unit, where the usual target entropy may be out of reach.
    """

    arg_constraints = {}  # noqa: RUF012
    has_rsample = True

    def __init__(self, loc: Tensor, log_scale: Tensor, low: Tensor, high: Tensor) -> None:
        super().__init__(loc.shape[:-1], loc.shape[-1:], validate_args=False)
        self.loc, self.log_scale, self.low, self.high = loc, log_scale, low, high

    def _squashed(self, sample: Tensor) -> Tensor:
        return self.low.lerp(self.high, (sample.tanh() + 1) / 2)

    @property
    def deterministic_sample(self) -> Tensor:
        return self._squashed(self.loc)

    def rsample_and_log_prob(self, sample_shape: Any = ()) -> tuple[Tensor, Tensor]:
        noise = torch.randn_like(self.loc.expand(*sample_shape, *self.loc.shape))
        sample = self.loc + self.log_scale.exp() * noise
        log_slope = 2 * (math.log(2) - sample - F.softplus(-2 * sample))
        log_normal = -noise.square() / 2 - self.log_scale - math.log(2 * math.pi) / 2
        return self._squashed(sample), (log_normal - log_slope).sum(-1)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return self.rsample_and_log_prob(sample_shape)[0]


class SquashedPolicy(TensorDictModuleBase):
    """Writes an action within the spec's bounds, random only under ``ExplorationType.RANDOM``.

    Args:
        network: its one output ``[..., 2 * actions]`` is the centres, and then the spreads.
        spec: the action spec, batched or not.
    """

    low: Tensor
    high: Tensor
    log_prob_keys = ("action_log_prob",)

    def __init__(
        self, network: TensorDictModuleBase, spec: TensorSpec, action_key: NestedKey = "action"
    ) -> None:
        super().__init__()
        if not isinstance(codec := action_codec(spec, action_key), BoxCodec):
            raise ValueError("a SquashedPolicy needs continuous actions: use a QuantileActor")
        self.network, self.in_keys = network, network.in_keys
        self._paused = mode_dependent(network)
        self.out_keys = self.dist_sample_keys = [action_key]
        spec = spec[action_key] if isinstance(spec, Composite) else spec
        self.spec = Composite({action_key: spec[(0,) * (spec.ndim - 1)]})
        self.register_buffer("low", codec.low.float().clone())
        self.register_buffer("high", codec.high.float().clone())

    def get_dist(self, tensordict: TensorDictBase) -> SquashedNormal:
        outputs = self.network(tensordict.copy()).get(self.network.out_keys[0])
        loc, spread = outputs.to(self.low.dtype).chunk(2, -1)
        # A new network's zeros give a deviation of about 1, which is nearly uniform once squashed.
        share = (spread + 1.5).sigmoid()
        log_scale = _LOWEST_LOG_SCALE + (_HIGHEST_LOG_SCALE - _LOWEST_LOG_SCALE) * share
        return SquashedNormal(loc, log_scale, self.low, self.high)

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        with evaluation_mode(self._paused):  # so that acting changes no state
            actions = self.get_dist(tensordict)
        explores = exploration_type() == ExplorationType.RANDOM
        action = actions.rsample() if explores else actions.deterministic_sample
        return tensordict.set(self.out_keys[0], action)


class ContinuousActor(QuantileModule):
    """A policy with its critic, so that it can be evaluated, monitored and exported like the rest.

    It writes the action, that action's ``"quantiles"`` ``[..., K, 1]``, and their mean as
    ``"action_value"``. The policy has learned the critic's risk measure, so replacing ``risk``
    changes those two, and no action.
    """

    def __init__(self, policy: TensorDictModuleBase, critic: QuantileCritic) -> None:
        super().__init__(critic.network, critic.risk, critic.fractions, critic.action_key)
        self.policy = policy
        self.__dict__["critic"] = critic  # its network is already here, and is saved once
        self.out_keys = [self.action_key, "action_value", "quantiles"]

    @property
    def in_keys(self) -> list[NestedKey]:
        keys = dict.fromkeys([*self.policy.in_keys, *super().in_keys])
        return [key for key in keys if key != self.action_key]

    def taken(self, quantiles: Tensor, action: Tensor) -> Tensor:
        return quantiles.mean(-1)

    @dispatch
    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        self.policy(tensordict)
        quantiles = self.quantiles(tensordict, self.risk_fractions(tensordict))
        quantiles = quantiles.mean(-1, keepdim=True)
        tensordict.set("quantiles", quantiles).set("action_value", quantiles.mean(-2))
        return self.remember(tensordict)
