"""What the families that learn by quantile regression share."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torchrl_rqiqn as rq
from torchrl_rqiqn._checks import at_least, positive

from .distributional import DistributionalAgent

if TYPE_CHECKING:
    from tensordict.nn import TensorDictModuleBase
    from torch import Tensor
    from torchrl.objectives import LossModule

    from torchrl_rqiqn.configs.schema import TrainConfig
    from torchrl_rqiqn.tasks import Task

_PRIOR_WEIGHT = 0.1
"""In network scales, at ``conservative=1``."""


@dataclass
class Radius:
    initial: float = 0.0
    unit: float | None = 1.0  # of return; null: 1% of the largest return of random episodes
    midpoint: float | None = None  # in frames; null: a fifth of the run
    sharpness: float | None = None  # per frame; null: 20 over the run's length
    measured: bool = False  # set it from transitions not yet learned from, with no schedule

    def __post_init__(self) -> None:
        at_least(0, **{"radius.initial": self.initial, "radius.midpoint": self.midpoint})
        positive(**{"radius.sharpness": self.sharpness, "radius.unit": self.unit})


@dataclass
class QuantileAgent(DistributionalAgent):
    """An agent that learns by quantile regression, with or without the correction."""

    kappa: float = 0.0  # the Huber threshold, in reward units; 0 is the check loss
    radius: Radius = field(default_factory=Radius)
    p: float = 2.0  # the Wasserstein order; inf is allowed
    bounded: bool = True
    narrow: bool = False
    value_scaled: bool = False
    conservative: float = 0.0  # how closely the policy keeps to the actions in its replay
    munchausen: bool = False
    munchausen_temperature: float = 0.03  # in reward units

    def __post_init__(self) -> None:
        super().__post_init__()
        at_least(0, kappa=self.kappa, conservative=self.conservative)
        if self.radius.measured and (self.narrow or self.value_scaled):
            raise ValueError("agent.radius.measured does not go with narrow or value_scaled")
        if self.conservative and self.munchausen:
            raise ValueError("agent.conservative does not go with agent.munchausen")
        positive(munchausen_temperature=self.munchausen_temperature)
        if not self.p > 1 or (self.bounded and self.p not in (2, math.inf)):
            raise ValueError(f"p must be 2 or inf, or above 1 with bounded=false, not {self.p}")

    @staticmethod
    def switches() -> tuple[str, ...]:
        own = "munchausen", "conservative", "radius.initial", "radius.measured"
        return *own, *DistributionalAgent.switches()

    def variant(self, config: TrainConfig) -> list[str]:
        return super().variant(config) + ["measured radius"] * self.radius.measured

    def completed(self, task: Task, actor: Any, evaluation: bool) -> TensorDictModuleBase:
        if self.conservative and not task.actions.continuous:
            scale = (task.config.network.scale or 1.0) / (1.0 if evaluation else self.learning_unit)
            plain: dict[str, Any] = {"dueling": False, "noisy": False, "scale": 1.0}
            network = self.network(task, rq.ValueHead, evaluation, **plain)
            actor.prior = rq.BehaviourPrior(network, _PRIOR_WEIGHT * self.conservative * scale)
        return super().completed(task, actor, evaluation)

    @property
    def networks(self) -> int:
        return super().networks + bool(self.conservative)

    def measurable(self, largest_return: float) -> dict[str, Any]:
        # A value-scaled radius is a share of the value, so it has no unit to measure.
        return {"radius.unit": 1.0 if self.value_scaled else largest_return / 100}

    def loss_options(self, config: TrainConfig, reuse_targets: bool) -> dict[str, Any]:
        """The arguments of :class:`RQIQNLoss` but the fractions."""
        rule = rq.Greedy(self.double, reuse_targets)
        if self.munchausen:
            rule = rq.Munchausen(self.double, reuse_targets, self.munchausen_temperature)
        own, usual = self.radius, rq.RadiusSchedule.over(config.total_frames)
        schedule = rq.RadiusSchedule(
            own.initial * (own.unit or 1) / (1 if self.value_scaled else self.learning_unit),
            usual.midpoint if own.midpoint is None else own.midpoint,
            own.sharpness or usual.sharpness,
        )
        radius = 0.0 if own.measured else schedule
        names = ("kappa", "p", "bounded", "narrow", "value_scaled")
        return {"radius": radius, "target_rule": rule} | {n: getattr(self, n) for n in names}

    def before_updates(self, config: TrainConfig, loss: LossModule, frames: int) -> None:
        loss.set_frames(frames)

    @property
    def measures(self) -> bool:
        return self.radius.measured or bool(self.conservative)

    def measure_on(self, loss: LossModule, unseen: Any) -> dict[str, float]:
        if getattr(getattr(loss, "value_network", None), "prior", None) is not None:
            loss.temper_prior(unseen)
        return {"below_0.05": rq.MeasuredRadius(loss).step(unseen)} if self.radius.measured else {}

    def settled(self, loss: LossModule) -> dict[str, Tensor]:
        return {"radius": loss.radius} if self.radius.measured else {}

    def diagnostics(self, actor: Any, loss: LossModule, steps: Any) -> dict[str, float]:
        return super().diagnostics(actor, loss, steps) | {"radius": float(loss.radius)}
