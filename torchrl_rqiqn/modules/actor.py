"""Modules that read a quantile network through a risk measure."""

from collections.abc import Sequence
from typing import Any

import torch
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModuleBase, dispatch
from torch import Tensor
from torchrl.data import Composite, TensorSpec
from torchrl.envs import ExplorationType, exploration_type

from torchrl_rqiqn.envs.actions import action_codec
from torchrl_rqiqn.functional import Mean, RiskMeasure, categorical_quantiles, pick_action
from torchrl_rqiqn.functional.risk import WithCVaR

from .fractions import FractionSampler, as_sampler
from .memory import Memory
from .modes import evaluation_mode, is_exploration_layer, mode_dependent
from .prior import BehaviourPrior

HOW_TO_BUILD = (
    "write rq.QuantileActor(rq.ValueNetwork(encoder, rq.ImplicitQuantileHead(features, actions)), "
    "spec=env.action_spec), where the encoder is your network without its last layer"
)


class QuantileModule(TensorDictModuleBase):
    """What actors and critics share: a quantile network, a risk measure and K fractions.

    A quantile network is any TensorDict module that reads its observation keys and ``"tau"``
    ``[..., T]``, and writes ``"quantiles"`` ``[..., T, actions]``. Where the observations have an
    axis of agents that the batch lacks, so do the quantiles: ``[..., agents, T, actions]``.
    """

    out_keys: list[NestedKey]
    has_quantile_loss = False

    def __init__(
        self,
        network: TensorDictModuleBase,
        risk: RiskMeasure | None,
        fractions: FractionSampler | int,
        action_key: NestedKey,
    ) -> None:
        if not {"quantiles", "logits"} & set(getattr(network, "out_keys", ())):
            raise TypeError(f"this {type(network).__name__} writes no 'quantiles': {HOW_TO_BUILD}")
        super().__init__()
        self.network, self.action_key = network, action_key
        self.fractions = as_sampler(fractions)
        self.risk = risk or Mean()
        self.memory: Memory | None = None
        self._paused = mode_dependent(network)
        self._paused_while_exploring = [m for m in self._paused if not is_exploration_layer(m)]

    @property
    def in_keys(self) -> list[NestedKey]:
        return [key for key in self.network.in_keys if key != "tau"] + list(self.risk.in_keys)

    def like(self, tensordict: TensorDictBase) -> Tensor:
        """A tensor with the dtype and device that fractions need."""
        for parameter in self.network.parameters():
            return parameter
        return torch.empty(0, device=tensordict.device)

    def run(self, tensordict: TensorDictBase, tau: Tensor, learn: bool = False) -> TensorDictBase:
        """The network's outputs at ``tau``, in a shallow copy of ``tensordict``.

        Unless ``learn`` is set, the network is in evaluation mode, so that it changes no state.
        """
        inputs = tensordict.copy().set("tau", tau.expand(*tensordict.batch_size, -1))
        if learn or not self._paused:
            return self.network(inputs)
        exploring = exploration_type() == ExplorationType.RANDOM
        with evaluation_mode(self._paused_while_exploring if exploring else self._paused):
            return self.network(inputs)

    def quantiles(self, tensordict: TensorDictBase, tau: Tensor, learn: bool = False) -> Tensor:
        """``[..., T, actions]`` at ``tau`` (``[..., T]`` or ``[T]``), with no risk applied."""
        quantiles = self.run(tensordict, tau, learn).get("quantiles")
        expected = (*tensordict.batch_size, tau.shape[-1])
        if (*quantiles.shape[:-2][: tensordict.ndim], *quantiles.shape[-2:-1]) != expected:
            raise ValueError(
                f"the network wrote quantiles of shape {list(quantiles.shape)}; for this batch and "
                f"{tau.shape[-1]} fractions they must be {[*expected, 'actions']}"
            )
        return quantiles

    def risk_fractions(self, tensordict: TensorDictBase) -> Tensor:
        """K distorted fractions: drawn while exploring, and the grid otherwise."""
        like = self.like(tensordict)
        if self.training and exploration_type() == ExplorationType.RANDOM:
            return self.distorted(tensordict, self.fractions.sample(tensordict.batch_size, like))
        return self.distorted(tensordict, self.fractions.grid(like))

    def distorted(self, tensordict: TensorDictBase, tau: Tensor) -> Tensor:
        """What the risk measure makes of ``tau``."""
        entries = [tensordict[key].reshape(*tensordict.batch_size, -1) for key in self.risk.in_keys]
        return self.risk(tau, *entries)

    def rule_for(self, asked: Any) -> Any:
        """The target rule that a loss must use for this module, when it is ``asked`` for one."""
        return asked

    def taken(self, quantiles: Tensor, action: Tensor) -> Tensor:
        """The quantiles ``[..., T]`` of the action that was taken."""
        raise NotImplementedError

    def learned(self, quantiles: Tensor, action: Tensor) -> Tensor:
        """The same for a loss. An ensemble gives each member's, as ``[members, ..., T]``."""
        return self.taken(quantiles, action)

    def add_memory(self, memory: Memory) -> None:
        """Makes an actor whose network reads ``"memory"`` write the next step's."""
        self.memory, self.out_keys = memory, [*self.out_keys, *memory.out_keys]

    def remember(self, tensordict: TensorDictBase) -> TensorDictBase:
        return tensordict if self.memory is None else self.memory(tensordict)


class QuantileActor(QuantileModule):
    """Picks the allowed action with the best risk-adjusted value.

    It writes ``"action"``, ``"action_value"`` ``[..., actions]``, and the ``"quantiles"``
    ``[..., K, actions]`` whose mean that is. Fractions are random only under
    ``ExplorationType.RANDOM`` in training mode; otherwise the actor is deterministic.

    Args:
        network: a quantile network.
        spec: the environment's action spec: categorical or one-hot, batched or not. For
            an action of several parts, the network has an output for each choice of each part, and
            an action's quantiles are the mean of its parts'.
        risk: the mean by default. The attribute can be replaced at any time.
        fractions: K, or a sampler.
        action_mask_key: a boolean entry ``[..., actions]``, obeyed wherever it is present.
        prior: for learning from stored data. ``"action_value"`` leaves it out.

    Example:
        >>> from torchrl_rqiqn import CVaR, ImplicitQuantileHead, ValueNetwork
        >>> from torchrl_rqiqn.envs.usv import USVEnv
        >>> env = USVEnv(num_envs=4)
        >>> network = ValueNetwork(torch.nn.Linear(26, 64), ImplicitQuantileHead(64, actions=9))
        >>> actor = QuantileActor(network, spec=env.action_spec, risk=CVaR(0.5))
        >>> actor(env.reset())["quantiles"].shape
        torch.Size([4, 32, 9])
    """

    def __init__(
        self,
        network: TensorDictModuleBase,
        spec: TensorSpec,
        risk: RiskMeasure | None = None,
        fractions: FractionSampler | int = 32,
        *,
        action_key: NestedKey = "action",
        action_mask_key: NestedKey = "action_mask",
        prior: BehaviourPrior | None = None,
        in_keys: None = None,
    ) -> None:
        if in_keys is not None:  # as QValueActor takes them
            raise TypeError(f"in_keys={in_keys} goes to the ValueNetwork: {HOW_TO_BUILD}")
        super().__init__(network, risk, fractions, action_key)
        self.codec, self.action_mask_key = action_codec(spec, action_key), action_mask_key
        if self.codec.continuous:
            raise ValueError("these actions are continuous: use QuantileSACLoss's parts")
        self.prior = prior
        self._state_keys = _recurrent_keys(network.out_keys)
        self.out_keys = [action_key, "action_value", "quantiles", *self._state_keys]
        self._action_spec = spec[action_key] if isinstance(spec, Composite) else spec

    @property
    def spec(self) -> Composite:
        """As TorchRL's actors have it, for ``EGreedyModule(spec=actor.spec)``."""
        return Composite(dict.fromkeys(self.out_keys) | {self.action_key: self._action_spec})

    def mask(self, tensordict: TensorDictBase) -> Tensor | None:
        return tensordict.get(self.action_mask_key, None)

    def best(self, tensordict: TensorDictBase, values: Tensor) -> Tensor:
        """The index ``[...]``, or ``[..., parts]``, of the allowed action with the best value."""
        if self.prior is not None:
            values = values + self.prior(tensordict)
        return self.codec.best(values, self.mask(tensordict))

    def pick(self, quantiles: Tensor, index: Tensor) -> Tensor:
        """``[..., T]`` of ``[..., T, actions]``, for what :meth:`best` gives."""
        if not self.codec.shape:
            return pick_action(quantiles, index)
        columns = self.codec.columns(index).unsqueeze(-2).expand(*quantiles.shape[:-1], -1)
        return quantiles.gather(-1, columns).mean(-1)

    def taken(self, quantiles: Tensor, action: Tensor) -> Tensor:
        return self.pick(quantiles, self.codec.decode(action, quantiles.shape[:-2]))

    def values(self, outputs: TensorDictBase) -> Tensor:
        """Risk-adjusted values ``[..., actions]``, from the network's outputs at risk fractions."""
        return outputs.get("quantiles").mean(-2)

    @dispatch
    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        outputs = self.run(tensordict, self.risk_fractions(tensordict))
        values = self.values(outputs)
        if values.shape[-1] != self.codec.count:
            counts = f"{values.shape[-1]} actions, and the spec {self.codec.count}"
            raise ValueError(f"the network has {counts}")
        tensordict.set(self.action_key, self.codec.encode(self.best(tensordict, values)))
        for key in ("quantiles", *self._state_keys):
            tensordict.set(key, outputs.get(key))
        return self.remember(tensordict.set("action_value", values))


class CategoricalActor(QuantileActor):
    """C51's actor: a :class:`QuantileActor` over a network that writes ``"logits"``.

    Args:
        network: writes ``"logits"`` ``[..., actions, atoms]``.
        support: the atoms' values ``[atoms]``, evenly spaced.
    """

    support: Tensor

    def __init__(
        self,
        network: TensorDictModuleBase,
        spec: TensorSpec,
        support: Tensor,
        risk: RiskMeasure | None = None,
        fractions: FractionSampler | int = 32,
        **keys: Any,
    ) -> None:
        super().__init__(network, spec, risk, fractions, **keys)
        if self.codec.shape:
            raise ValueError("C51 cannot factor an action into parts: use a quantile agent")
        self.register_buffer("support", support)

    def logits(self, tensordict: TensorDictBase, learn: bool = False) -> Tensor:
        """``[..., actions, atoms]``."""
        return super().run(tensordict, self.support[:0], learn).get("logits")

    def run(self, tensordict: TensorDictBase, tau: Tensor, learn: bool = False) -> TensorDictBase:
        outputs = super().run(tensordict, tau, learn)
        probabilities = outputs.get("logits").softmax(-1)
        return outputs.set("quantiles", categorical_quantiles(probabilities, self.support, tau))

    def values(self, outputs: TensorDictBase) -> Tensor:
        return self.values_of(outputs, outputs.get("logits"), outputs.get("tau"))

    def values_of(
        self, tensordict: TensorDictBase, logits: Tensor, tau: Tensor | None = None
    ) -> Tensor:
        """Risk-adjusted values ``[..., actions]``; the mean is exact, with no fractions."""
        probabilities = logits.softmax(-1)
        mean = (probabilities * self.support).sum(-1)  # autocast would round a matrix product
        if isinstance(self.risk, Mean):
            return mean
        tau = self.risk_fractions(tensordict) if tau is None else tau
        values = categorical_quantiles(probabilities, self.support, tau).mean(-2)
        if self.risk == WithCVaR(Mean()):
            return torch.where(tensordict[WithCVaR.level_key] < 1, values, mean)
        return values


def _recurrent_keys(keys: Sequence[NestedKey]) -> list[NestedKey]:
    """TorchRL's recurrent modules hand their state to the next step under ``"next"``."""
    return [key for key in keys if isinstance(key, tuple) and key[0] == "next"]
