"""C51 and Rainbow: probabilities on a support."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torchrl_rqiqn as rq
from torchrl_rqiqn._checks import within

from .base import DistributionalAgent

if TYPE_CHECKING:
    from torchrl_rqiqn.configs.schema import TrainConfig
    from torchrl_rqiqn.tasks import Task


@dataclass
class Settings(DistributionalAgent):
    atoms: int = 51
    # The lowest and highest atom. null: measured, and widened when the returns outgrow it.
    support: list[float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        within(2, 1024, atoms=self.atoms)
        ends = self.support
        if ends is not None and not (len(ends) == 2 and -math.inf < ends[0] < ends[1] < math.inf):
            raise ValueError(f"support must be [low, high], not {ends}")

    def measurable(self, largest_return: float) -> dict[str, Any]:
        return {"support": [-2 * largest_return, 2 * largest_return]}

    @property
    def learning_unit(self) -> float:
        return 1.0  # a cross-entropy has no unit

    def actor(self, task: Task, evaluation: bool = False) -> rq.CategoricalActor:
        import torch

        network = self.network(task, rq.CategoricalHead, evaluation, atoms=self.atoms, scale=1.0)
        low, high = self.support or []
        support, acting = (
            torch.linspace(low, high, self.atoms),
            self.acting(task.config, evaluation),
        )
        return rq.CategoricalActor(network, task.action_spec, support, *acting)

    def loss(self, config: TrainConfig, actor: rq.CategoricalActor) -> rq.CategoricalLoss:
        return rq.CategoricalLoss(actor, gamma=self.gamma, double_dqn=self.double)

    def after_updates(self, config: TrainConfig, loss: rq.CategoricalLoss) -> None:
        if "agent.support" in config.measured:
            loss.widen_support()

    def outputs_per_action(self) -> int:
        return self.atoms

    def acting_floats(self, width: int, actions: int, fractions: int | None = None) -> int:
        return max(width, (fractions or self.acting_fractions) * actions * self.atoms)
