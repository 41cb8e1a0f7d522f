"""The actor-critic loss for continuous actions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torchrl.envs import ExplorationType, set_exploration_type
from torchrl.objectives import SACLoss
from torchrl.objectives.sac import compute_rsample_log_prob

from torchrl_rqiqn._checks import at_least
from torchrl_rqiqn.modules import QuantileCritic, SquashedPolicy

from .base import RetyingLoss, tie, using
from .rqiqn import RQIQNLoss
from .rules import ActorAction

_SAC_OPTIONS = (
    *("alpha_init", "min_alpha", "max_alpha", "fixed_alpha", "target_entropy", "action_spec"),
    "scalar_output_mode",
)


@dataclass(frozen=True)
class _SampledAction(ActorAction):
    """The next action is a draw from the policy, with its entropy at the learned temperature."""

    temperature: Callable[[], Tensor] | None = None

    def act(
        self, state: TensorDictBase, action_key: NestedKey
    ) -> tuple[TensorDictBase, Tensor | None]:
        action, log_prob = compute_rsample_log_prob(self.policy.get_dist(state.copy()))
        bonus = None if self.temperature is None else -self.temperature() * log_prob.unsqueeze(-1)
        return state.copy().set(action_key, action), bonus


class QuantileSACLoss(SACLoss, RetyingLoss):
    """TorchRL's ``SACLoss``, with an ensemble of quantile critics that :class:`RQIQNLoss` trains.

    The policy maximises the critic's risk measure. The outputs are ``SACLoss``'s: sum
    ``"loss_actor"``, ``"loss_qvalue"`` and ``"loss_alpha"``. It follows ``"steps_to_next_obs"``.

    Args:
        actor_network: a :class:`SquashedPolicy`, or TorchRL's ``ProbabilisticActor``.
        qvalue_network: a :class:`QuantileCritic`, usually over a list of two networks. Unlike
            ``SACLoss``, this loss trains that very module.
        truncation: see :class:`ActorAction`. TQC has 0.08.
        entropy_targets: add the entropy bonus to the critic's targets, as SAC and TQC do. Its
            quantiles are then no longer those of the task's return.
        conservative: for offline data, the return that the policy gives up for each unit of
            squared distance from the stored action, with a ``SquashedPolicy``'s actions taken from
            -1 to 1 (as in TD3+BC). The critic does not see it.
        options: ``SACLoss``'s for the temperature (``alpha_init``, ``target_entropy`` and so on),
            and those of :class:`RQIQNLoss`, of which ``radius`` is needed.

    Example:
        >>> import gymnasium, torch, torchrl_rqiqn as rq
        >>> env = rq.GymBatch(lambda: gymnasium.make("Pendulum-v1"), 4)
        >>> def network():
        ...     encoder = rq.JoinedEncoder(torch.nn.Identity(), 3, [env.action_spec], [64])
        ...     head = rq.ImplicitQuantileHead(64, 1)
        ...     return rq.ValueNetwork(encoder, head, ["observation", "action"])
        >>> critic = QuantileCritic([network(), network()], risk=rq.CVaR(0.25), fractions=8)
        >>> body = rq.ValueNetwork(torch.nn.Identity(), rq.ValueHead(3, 2))
        >>> loss = QuantileSACLoss(rq.SquashedPolicy(body, env.action_spec), critic, radius=0)
        >>> sorted(loss(env.rollout(3)).keys())
        ['alpha', 'entropy', 'loss_actor', 'loss_alpha', 'loss_qvalue']
    """

    _has_update_associated: dict[str, bool]

    def __init__(
        self,
        actor_network: TensorDictModuleBase,
        qvalue_network: QuantileCritic,
        *,
        truncation: float = 0.0,
        entropy_targets: bool = False,
        conservative: float = 0.0,
        **options: Any,
    ) -> None:
        at_least(0, conservative=conservative)
        if not (isinstance(qvalue_network, QuantileCritic) and qvalue_network.reads_action):
            raise TypeError("qvalue_network must be a QuantileCritic that reads the action")
        own = {name: options.pop(name) for name in _SAC_OPTIONS if name in options}
        temperature = self._temperature if entropy_targets else None
        rule = _SampledAction(actor_network, truncation=truncation, temperature=temperature)
        critic_loss = RQIQNLoss(qvalue_network, target_rule=rule, **options)
        own |= {key: getattr(critic_loss, key) for key in ("reduction", "use_prioritized_weights")}
        super().__init__(actor_network, critic_loss, **own)
        self.conservative = conservative
        self.target_entropy  # noqa: B018  (it becomes a buffer at its first use)

    def convert_to_functional(self, module: Any, module_name: str, *args: Any, **more: Any) -> None:
        """``SACLoss`` would copy the critic's weights. These stay those of the critic's loss."""
        if module_name != "qvalue_network":
            return super().convert_to_functional(module, module_name, *args, **more)
        if module.delay_value:
            self.target_qvalue_network_params = module._modules["target_value_network_params"]
        self.qvalue_network_params, self.critic_loss = module.value_network_params, module
        self.__dict__[module_name] = module.value_network
        # One record for both losses, so that either knows whether it has a target updater.
        module._has_update_associated |= self._has_update_associated
        self._has_update_associated = module._has_update_associated
        self._has_update_associated[module_name] = not module.delay_value

    def _tie(self) -> None:
        tie(self.actor_network_params, self.actor_network)
        self._erase_cache()

    def train(self, mode: bool = True) -> QuantileSACLoss:
        self.actor_network.train(mode)
        return super().train(mode)

    def _temperature(self) -> Tensor:
        return self._alpha

    @property
    def radius(self) -> Tensor:
        return self.critic_loss.radius

    def set_frames(self, frames: float) -> None:
        """Sets the radius to the schedule's value after ``frames`` environment steps."""
        self.critic_loss.set_frames(frames)

    @property
    def value_estimator(self) -> Any:
        return self.critic_loss.value_estimator

    def make_value_estimator(self, value_type: Any = None, **hyperparams: Any) -> QuantileSACLoss:
        """As :meth:`RQIQNLoss.make_value_estimator`."""
        self.critic_loss.make_value_estimator(value_type, **hyperparams)
        return self

    def _forward_value_estimator_keys(self, **_: Any) -> None:
        names = ("action", "reward", "done", "terminated", "priority", "priority_weight")
        self.critic_loss.set_keys(**{name: getattr(self.tensor_keys, name) for name in names})
        self._set_in_keys()

    def qvalue_v2_loss(self, tensordict: TensorDictBase) -> tuple[Tensor, dict[str, Tensor]]:
        loss = self.critic_loss(tensordict)["loss"]
        return loss, {"td_error": tensordict[self.tensor_keys.priority]}

    def actor_loss(self, tensordict: TensorDictBase) -> tuple[Tensor, dict[str, Tensor]]:
        # Otherwise a learned input, such as a memory, would move to what the critic values highly.
        critic, state = self.qvalue_network, tensordict.exclude("next").detach()
        with set_exploration_type(ExplorationType.RANDOM):
            action, log_prob = compute_rsample_log_prob(self.actor_network.get_dist(state))
            with using(self._cached_detached_qvalue_params, critic):
                value = critic(state.set(critic.action_key, action))[critic.out_keys[0]]
        losses = self._alpha * log_prob - value.view_as(log_prob)
        if self.conservative:
            distance, policy = action - tensordict[self.tensor_keys.action], self.actor_network
            if isinstance(policy, SquashedPolicy):
                distance = 2 * distance / (policy.high - policy.low).clamp_min(1e-30)
            losses = losses + self.conservative * distance.square().mean(-1)
        weights = self._maybe_get_priority_weight(tensordict)
        loss = self._reduce_loss(losses, tensordict=tensordict, weights=weights)
        return loss, {"log_prob": log_prob.detach()}
