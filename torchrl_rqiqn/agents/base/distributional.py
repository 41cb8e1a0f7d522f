"""What the families that act through a risk measure share."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torchrl_rqiqn as rq
from torchrl_rqiqn._checks import one_of, within

from .agent import Agent

if TYPE_CHECKING:
    from torchrl.objectives import LossModule

    from torchrl_rqiqn.configs.schema import TrainConfig
    from torchrl_rqiqn.functional import RiskMeasure
    from torchrl_rqiqn.modules import FractionSampler


@dataclass
class DistributionalAgent(Agent):
    """An agent that acts through a risk measure."""

    sampler: str = "stratified"  # or uniform
    shared_fractions: bool = True  # one draw for a whole batch
    acting_fractions: int = 8  # K, in training
    recurrent: bool = False  # remember the episode so far, in a GRU
    memory: int = 64  # its size
    sequence: int = 16  # the steps through which it is trained

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of(("stratified", "uniform"), sampler=self.sampler)
        within(1, 1024, acting_fractions=self.acting_fractions)
        within(1, 1024, memory=self.memory, sequence=self.sequence)

    @staticmethod
    def switches() -> tuple[str, ...]:
        return ("recurrent",)

    def check(self, config: TrainConfig) -> None:
        super().check(config)
        if self.recurrent and config.replay.prioritized:
            raise ValueError("agent.recurrent draws whole sequences: set replay.prioritized=false")
        if config.replay.batch_size % self.sequence_length:
            raise ValueError(
                f"replay.batch_size must be a multiple of agent.sequence, {self.sequence}"
            )

    @property
    def memory_size(self) -> int:
        return self.memory * self.recurrent

    @property
    def sequence_length(self) -> int:
        return self.sequence if self.recurrent else 1

    def fraction_sampler(self, count: int) -> FractionSampler:
        kind = rq.StratifiedFractions if self.sampler == "stratified" else rq.UniformFractions
        return kind(count, shared=self.shared_fractions)

    @staticmethod
    def measure(chosen: Any) -> RiskMeasure:
        """That of an agent's or an evaluation's settings."""
        return _risk_measure(str(chosen.risk), chosen.risk_level)

    def acting(self, config: TrainConfig, evaluation: bool) -> tuple[RiskMeasure, FractionSampler]:
        """The risk measure and the K fractions, of training or of evaluation."""
        chosen = config.evaluation if evaluation and config.evaluation.risk else self
        count = config.evaluation.fractions if evaluation else self.acting_fractions
        return self.measure(chosen), self.fraction_sampler(count)

    def diagnostics(self, actor: Any, loss: LossModule, steps: Any) -> dict[str, float]:
        from torchrl_rqiqn.functional import quantile_spread

        tau = rq.GridFractions(32).grid(actor.like(steps))
        quantiles = actor.taken(actor.quantiles(steps, tau), steps["action"])
        spread, value = quantile_spread(quantiles).mean(), quantiles.mean()
        return {"spread": float(spread), "value": float(value)}


def _risk_measure(name: str, level: float | None) -> RiskMeasure:
    if name == "cvar":
        return rq.CVaR(0.5 if level is None else level)
    if name == "wang":
        return rq.Wang() if level is None else rq.Wang(level)
    if name == "cpw":  # a new level has been checked, and a stored run keeps whatever it has
        return rq.CPW() if level is None else rq.CPW(level, monotone=False)
    return rq.AdaptiveCVaR() if name == "adaptive" else rq.Mean()
