"""The continuous form of the quantile agents: a policy, and an ensemble of their networks."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torchrl_rqiqn as rq
from torchrl_rqiqn._checks import positive, within

from .base import QuantileAgent

if TYPE_CHECKING:
    from torch import Tensor

    from torchrl_rqiqn.configs.schema import TrainConfig
    from torchrl_rqiqn.tasks import Task


@dataclass
class Settings(QuantileAgent):
    fractions: int = 8  # N, with head=implicit
    target_fractions: int = 8  # N'
    quantiles: int = 32  # with head=fixed
    critics: int = 1
    truncation: float = 0.0  # TQC's share of pooled targets to drop; 0 takes the lowest critic's
    entropy_targets: bool = False  # the critics learn the entropy bonus too, as in SAC
    temperature: float = 0.1  # at the start, in reward units; it is learned
    target_entropy: float = -1.0  # for each number of the action, taken from -1 to 1

    def __post_init__(self) -> None:
        if self.head not in ("implicit", "fixed"):
            raise ValueError(
                f"agent={self.name} has no form for continuous actions: use rqiqn, qrdqn or tqc"
            )
        super().__post_init__()
        for name in ("double", "dueling", "noisy", "munchausen"):
            if getattr(self, name):
                raise ValueError(f"agent.{name} does not apply to continuous actions")
        within(1, 1024, fractions=self.fractions, target_fractions=self.target_fractions)
        within(1, 1024, quantiles=self.quantiles)
        within(1, 32, critics=self.critics)
        within(0, 0.99, truncation=self.truncation)
        within(-10, 0.69, target_entropy=self.target_entropy)
        positive(temperature=self.temperature)

    @staticmethod
    def switches() -> tuple[str, ...]:
        return "truncation", "entropy_targets"

    @property
    def risk_is_learned(self) -> bool:
        return True

    def check(self, config: TrainConfig) -> None:
        super().check(config)
        asked = config.evaluation
        if asked.risk and self.measure(asked) != self.measure(self):
            raise ValueError(
                f"a continuous policy keeps the risk that it was trained with, {self.risk}: train "
                "with agent.risk and agent.risk_level, or with objective=cvar"
            )

    def fraction_sampler(self, count: int) -> Any:
        if self.head == "fixed":
            return rq.GridFractions(self.quantiles)
        return super().fraction_sampler(count)

    def actor(self, task: Task, evaluation: bool = False) -> rq.ContinuousActor:
        own, count = task.config.network, task.actions.count
        head: Any = rq.ImplicitQuantileHead
        options = {"cosines": own.cosines, "first_cosine": own.first_cosine}
        if self.head == "fixed":
            head, options = rq.FixedQuantileHead, {"quantiles": self.quantiles}
        critics = [
            self.network(task, head, evaluation, 1, {"action": task.action_spec}, **options)
            for _ in range(self.critics)
        ]
        body = self.network(task, rq.ValueHead, evaluation, 2 * count, scale=1.0)
        critic = rq.QuantileCritic(critics, *self.acting(task.config, evaluation))
        return rq.ContinuousActor(rq.SquashedPolicy(body, task.action_spec), critic)

    def loss(self, config: TrainConfig, actor: rq.ContinuousActor) -> rq.QuantileSACLoss:
        options = self.loss_options(config, reuse_targets=False)
        del options["target_rule"]
        return rq.QuantileSACLoss(
            actor.policy,
            actor.critic,
            truncation=self.truncation,
            entropy_targets=self.entropy_targets,
            conservative=self.conservative * (config.network.scale or 1.0) / self.learning_unit,
            alpha_init=self.temperature,
            target_entropy=self.target_entropy * len(actor.policy.low),
            fractions=self.fraction_sampler(self.fractions),
            target_fractions=self.fraction_sampler(self.target_fractions),
            **options,
        ).make_value_estimator(gamma=self.gamma)

    def parameters(self, actor: Any, loss: Any) -> list[Tensor]:
        return [*super().parameters(actor, loss), loss.log_alpha]

    def settled(self, loss: Any) -> dict[str, Tensor]:
        return super().settled(loss) | {"log_temperature": loss.log_alpha.detach()}

    def diagnostics(self, actor: Any, loss: Any, steps: Any) -> dict[str, float]:
        return super().diagnostics(actor, loss, steps) | {
            "temperature": float(loss.log_alpha.exp())
        }

    @property
    def networks(self) -> int:
        return super().networks + self.critics

    def acting_floats(self, width: int, actions: int, fractions: int | None = None) -> int:
        return (fractions or self.acting_fractions) * width

    def learning_floats(self, width: int, actions: int) -> int:
        learned, wanted = (
            self.fraction_sampler(n).count for n in (self.fractions, self.target_fractions)
        )
        return self.critics * ((2 * learned + wanted) * width + self.critics * learned * wanted)
