"""The RQIQN loss; with other settings, IQN's and QR-DQN's."""

import warnings
from dataclasses import dataclass
from typing import Any

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase
from tensordict.nn import dispatch
from torch import Tensor
from torchrl.envs import set_exploration_type
from torchrl.objectives import ValueEstimators

from torchrl_rqiqn._checks import at_least
from torchrl_rqiqn._rows import for_each_agent
from torchrl_rqiqn.envs.actions import mask_values
from torchrl_rqiqn.functional import (
    RadiusSchedule,
    conservative_penalty,
    quantile_regression_loss,
    wasserstein_correction,
)
from torchrl_rqiqn.functional.correction import check_order
from torchrl_rqiqn.modules import FractionSampler, QuantileActor, QuantileModule
from torchrl_rqiqn.modules.actor import HOW_TO_BUILD
from torchrl_rqiqn.modules.fractions import as_sampler
from torchrl_rqiqn.modules.modes import evaluation_mode

from .base import DistributionalLoss
from .bellman import per_state
from .estimator import QuantileTDEstimator
from .rules import Greedy, TargetRule
from .traces import QuantileGAE, QuantileLambdaEstimator

_CALLS_BEFORE_WARNING = 200
_INSTEAD_OF = {
    "loss_function": ": leave it out, or write kappa=1 for the Huber loss",
    "gamma": ": write loss.make_value_estimator(gamma=...)",
    "priority_key": ": write loss.set_keys(priority=...)",
}
"""For the arguments of ``DQNLoss`` that this loss lacks."""
_ESTIMATORS = {
    ValueEstimators.TD0: QuantileTDEstimator,
    ValueEstimators.TD1: QuantileLambdaEstimator,
    ValueEstimators.TDLambda: QuantileLambdaEstimator,
    ValueEstimators.GAE: QuantileGAE,
}


class RQIQNLoss(DistributionalLoss):
    """Quantile temporal-difference learning with a Wasserstein-robust correction (Algorithm 1).

    It returns ``"loss"`` and the present ``"radius"``, and writes each sample's loss into its
    input as ``"td_error"`` ``[..., 1]``. A ``"priority_weight"`` entry weights the samples,
    and a ``"sample_radius"`` entry ``[...]`` replaces the radius for each.

    Args:
        value_network: a :class:`QuantileActor`, whose risk measure also picks the next action;
            or a :class:`QuantileCritic`, with the rule :class:`ActorAction` if it reads an action.
        radius: a schedule, which :meth:`set_frames` advances, or a number that is held. It has no
            default: a constant radius widens the distribution again at every bootstrap. 0 is IQN.
        kappa: 0 for the check loss; above 0, the Huber loss's threshold.
        p, bounded: the correction's form; see ``wasserstein_correction``.
        narrow: flip the correction's sign, as the authors' released code does.
        value_scaled: multiply the radius by the size of the predicted mean, as that code does too.
        fractions: N, or a sampler; by default the value network's.
        target_fractions: N', or a sampler; by default as ``fractions``.
        double_dqn: short for ``target_rule=Greedy(double=True)``.
        target_rule: how the next state's quantiles become targets.
        conservative: the weight of CQL's penalty in ``"loss"``, which bends the quantiles. For
            offline data, prefer an actor with a :class:`BehaviourPrior`, which this loss trains.
        delay_value: keep target parameters, for ``SoftUpdate`` or ``HardUpdate``.
        action_space: unused, since the actor knows it; ``DQNLoss`` needs it.

    Example:
        >>> from torchrl.objectives import SoftUpdate
        >>> from torchrl_rqiqn import ImplicitQuantileHead, ValueNetwork
        >>> from torchrl_rqiqn.envs.usv import USVEnv
        >>> env = USVEnv(num_envs=4)
        >>> network = ValueNetwork(torch.nn.Linear(26, 64), ImplicitQuantileHead(64, actions=9))
        >>> actor = QuantileActor(network, spec=env.action_spec)
        >>> loss = RQIQNLoss(actor, radius=RadiusSchedule.over(1000))
        >>> updater = SoftUpdate(loss, tau=0.01)
        >>> loss.set_frames(200)
        >>> loss(env.rollout(3))["radius"]
        tensor(0.5000)
    """

    @dataclass
    class _AcceptedKeys(DistributionalLoss._AcceptedKeys):
        radius: NestedKey = "sample_radius"

    default_keys = _AcceptedKeys
    tensor_keys: _AcceptedKeys
    default_value_estimator = QuantileTDEstimator
    out_keys = ["loss", "radius"]  # noqa: RUF012
    _schedulable_buffers = frozenset({"radius"})
    radius: Tensor

    def __init__(
        self,
        value_network: QuantileModule,
        *,
        radius: RadiusSchedule | float | None = None,
        kappa: float = 0.0,
        p: float = 2.0,
        bounded: bool = True,
        narrow: bool = False,
        value_scaled: bool = False,
        fractions: FractionSampler | int | None = None,
        target_fractions: FractionSampler | int | None = None,
        double_dqn: bool = False,
        target_rule: TargetRule | None = None,
        conservative: float = 0.0,
        delay_value: bool = True,
        reduction: str = "mean",
        use_prioritized_weights: str | bool = "auto",
        action_space: object = None,
        **dqn_options: object,
    ) -> None:
        if not isinstance(value_network, QuantileModule):
            kind = type(value_network).__name__
            raise TypeError(f"the loss takes the actor alone, not a {kind}: {HOW_TO_BUILD}")
        for name in dqn_options:
            raise TypeError(f"RQIQNLoss has no argument {name!r}{_INSTEAD_OF.get(name, '')}")
        if radius is None:
            raise TypeError(
                "write radius=rq.RadiusSchedule.over(total_frames), and call "
                "loss.set_frames(frames) in your loop; or radius=0 for plain IQN"
            )
        if double_dqn and target_rule is not None:
            raise ValueError("give double_dqn or target_rule, not both: rules take double=True")
        if conservative and not isinstance(value_network, QuantileActor):
            raise ValueError("the conservative penalty needs discrete actions")
        initial = float(radius(0) if callable(radius) else radius)
        at_least(0, radius=initial, kappa=kappa, conservative=conservative)
        check_order(p, bounded)
        super().__init__(value_network, delay_value, reduction, use_prioritized_weights)
        value_network.has_quantile_loss = True
        self.schedule = radius if callable(radius) else None
        self.kappa, self.p, self.bounded = kappa, p, bounded
        self.narrow, self.value_scaled, self.conservative = narrow, value_scaled, conservative
        self.fractions = as_sampler(value_network.fractions if fractions is None else fractions)
        self.register_coeff_buffer("radius", initial, device=self._default_device)
        self._calls_without_frames: int | None = 0 if self.schedule else None
        self.make_value_estimator(
            fractions=self.fractions if target_fractions is None else target_fractions,
            rule=target_rule or Greedy(double=double_dqn),
        )

    @property
    def target_rule(self) -> TargetRule:
        """The estimator's rule. It can be replaced at any time, as can ``target_fractions``."""
        return self.value_estimator.rule

    @target_rule.setter
    def target_rule(self, rule: TargetRule) -> None:
        self.value_estimator.rule = self.value_network.rule_for(rule)

    @property
    def target_fractions(self) -> FractionSampler:
        return self.value_estimator.fractions

    @target_fractions.setter
    def target_fractions(self, fractions: FractionSampler | int) -> None:
        self.value_estimator.fractions = as_sampler(fractions)

    def set_frames(self, frames: float) -> None:
        """Sets the radius to the schedule's value after ``frames`` environment steps."""
        self._calls_without_frames = None
        if self.schedule is not None:
            self.radius.fill_(self.schedule(frames))

    def make_value_estimator(self, value_type: Any = None, **hyperparams: Any) -> RQIQNLoss:
        """Sets the estimator: TD0, TD1, TDLambda or GAE; a quantile estimator, or its class.

        With arguments alone, it is TD0.
        """
        if value_type is ValueEstimators.TD1:
            hyperparams["lmbda"] = 1.0
        value_type = _ESTIMATORS.get(value_type or ValueEstimators.TD0, value_type)
        kind = value_type if isinstance(value_type, type) else type(value_type)
        if not issubclass(kind, QuantileTDEstimator):
            name = getattr(value_type, "name", kind.__name__)
            raise NotImplementedError(
                f"{name} estimates a mean, not quantiles: use ValueEstimators.TD0, TD1, TDLambda "
                "or GAE, or a QuantileTDEstimator"
            )
        if value_type is kind:
            hyperparams = {"value_network": self.value_network, **hyperparams}
            if self._value_estimator is not None:
                hyperparams = {
                    "fractions": self.target_fractions,
                    "rule": self.target_rule,
                } | hyperparams
        super().make_value_estimator(value_type, **hyperparams)
        self._forward_value_estimator_keys()
        return self

    def _forward_value_estimator_keys(self, **_: Any) -> None:
        names = ("action", "reward", "done", "terminated", "steps_to_next_obs")
        self.value_estimator.set_keys(**{name: getattr(self.tensor_keys, name) for name in names})

    @dispatch
    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        """The loss of a batch of transitions, of any batch shape."""
        if not torch.compiler.is_compiling():
            self._warn_if_never_advanced()
        network, action = self.value_network, tensordict.get(self.tensor_keys.action, None)
        if action is None and getattr(network, "reads_action", True):
            raise KeyError(f"the batch has no action under {self.tensor_keys.action!r}")
        state, rules_loss = self._prepared(tensordict)
        tau, quantiles, others = self.predict(state)
        target = self.value_estimator.targets(state, self._target_params)
        radius = tensordict.get(self.tensor_keys.radius, None)
        radius = self.radius if radius is None else per_state(radius, tensordict, target)
        losses = self._regression(network.learned(quantiles, action), target, tau, radius)
        self._write_priority(tensordict, losses)
        if rules_loss is not None:
            losses = losses + rules_loss
        if self.conservative:
            losses = losses + self.conservative * self._penalty(quantiles.mean(-2), state)
        if getattr(network, "prior", None) is not None:
            losses = losses + self._penalty(network.prior.logits(state), state)
        terms = {
            name: self._reduce(tensordict, x) for name, x in {"loss": losses, **others}.items()
        }
        output = TensorDict(**terms, radius=self.radius.clone())
        self._clear_weakrefs(tensordict, output, "value_network_params", self._target_params)
        return output

    def _prepared(self, batch: TensorDictBase) -> tuple[TensorDictBase, Tensor | None]:
        state, rules_loss = self.target_rule.prepare(self, batch)
        if (key := self.tensor_keys.action) != self.value_network.action_key:
            state = state.copy().set(self.value_network.action_key, batch.get(key, None))
        return state, rules_loss

    def _penalty(self, values: Tensor, state: TensorDictBase) -> Tensor:
        """CQL's ``[...]``, of ``values`` ``[..., actions]``."""
        actor, batch = self.value_network, values.shape[:-1]
        parts = mask_values(values, actor.mask(state)).split(actor.codec.sizes, -1)
        index = actor.codec.decode(state[actor.action_key], batch).view(*batch, -1).unbind(-1)
        return torch.stack(list(map(conservative_penalty, parts, index, strict=True))).mean(0)

    @torch.no_grad()
    def temper_prior(self, held_out: TensorDictBase) -> None:
        """Moves the trust in the actor's prior towards what best predicts held-out actions."""
        prior, state = self.value_network.prior, self._prepared(held_out)[0]
        with evaluation_mode(prior.modules()):
            logits = prior.logits(state)
        trusts = torch.linspace(0, 1, 11).square().to(logits)
        losses = torch.stack([self._penalty(trust * logits, state).mean() for trust in trusts])
        prior.trust.lerp_(trusts[losses.argmin()], 0.2)

    @torch.no_grad()
    def quantiles_and_targets(
        self, batch: TensorDictBase, tau: Tensor, fractions: FractionSampler
    ) -> tuple[Tensor, Tensor]:
        """The taken actions' quantiles ``[..., T]`` at ``tau``, and their targets ``[..., M]``.

        Both are the online network's, and the targets are drawn at ``fractions``.
        """
        network, usual, self.target_fractions = self.value_network, self.target_fractions, fractions
        try:
            with set_exploration_type(self.deterministic_sampling_mode):
                state, _ = self._prepared(batch)
                targets = self.value_estimator.targets(state, None)
        finally:
            self.target_fractions = usual
        action = state.get(network.action_key, None)
        return network.taken(network.quantiles(state, tau), action), targets

    def predict(self, state: TensorDictBase) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """The online pass, which a subclass may replace.

        Returns:
            Fractions ``[..., N]``, their quantiles ``[..., N, actions]``, and any more losses
            ``[...]`` by name.
        """
        tau = self.fractions.sample(state.batch_size, self.value_network.like(state))
        return tau, self.value_network.quantiles(state, tau, learn=True), {}

    def _regression(
        self, prediction: Tensor, target: Tensor, tau: Tensor, radius: Tensor
    ) -> Tensor:
        """The losses ``[...]``; those of an ensemble are the mean of its members'."""
        tau, ensemble = for_each_agent(tau, target), prediction.ndim > target.ndim
        target = target.expand(len(prediction), *target.shape) if ensemble else target
        correction = self._correction(tau, prediction, radius)
        losses = quantile_regression_loss(prediction, target, tau, self.kappa, correction)
        return losses.mean(0) if ensemble else losses

    def _correction(self, tau: Tensor, prediction: Tensor, radius: Tensor) -> Tensor:
        if self.value_scaled:
            radius = radius * prediction.detach().mean(-1, keepdim=True).abs()
        correction = wasserstein_correction(tau, radius, self.p, self.bounded)
        return -correction if self.narrow else correction

    def _warn_if_never_advanced(self) -> None:
        if self._calls_without_frames is None:
            return
        self._calls_without_frames += 1
        if self._calls_without_frames == _CALLS_BEFORE_WARNING:
            warnings.warn(
                "the radius schedule has not advanced: call loss.set_frames(frames) in your loop, "
                "or ScheduleHook(loss).register(trainer)",
                stacklevel=2,
            )
