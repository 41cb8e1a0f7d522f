"""IQN and RQIQN: a network that takes any fraction."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torchrl_rqiqn as rq
from torchrl_rqiqn._checks import within

from .base import QuantileAgent

if TYPE_CHECKING:
    from torchrl_rqiqn.configs.schema import TrainConfig
    from torchrl_rqiqn.tasks import Task


@dataclass
class Settings(QuantileAgent):
    fractions: int = 8  # N
    target_fractions: int = 8  # N'
    reuse_targets: bool = True  # the targets' own mean picks the next action

    def __post_init__(self) -> None:
        super().__post_init__()
        within(1, 1024, fractions=self.fractions, target_fractions=self.target_fractions)

    def actor(self, task: Task, evaluation: bool = False) -> rq.QuantileActor:
        own = task.config.network
        embedding: dict[str, Any] = {"cosines": own.cosines, "first_cosine": own.first_cosine}
        network = self.network(task, rq.ImplicitQuantileHead, evaluation, **embedding)
        return rq.QuantileActor(network, task.action_spec, *self.acting(task.config, evaluation))

    def loss(self, config: TrainConfig, actor: rq.QuantileActor) -> rq.RQIQNLoss:
        return rq.RQIQNLoss(
            actor,
            fractions=self.fraction_sampler(self.fractions),
            target_fractions=self.fraction_sampler(self.target_fractions),
            **self.loss_options(config, self.reuse_targets),
        ).make_value_estimator(gamma=self.gamma)

    def acting_floats(self, width: int, actions: int, fractions: int | None = None) -> int:
        return (fractions or self.acting_fractions) * max(width, actions)

    def learning_floats(self, width: int, actions: int) -> int:
        passes = self.acting_floats(width, actions, self.fractions + self.target_fractions)
        return passes + self.fractions * self.target_fractions
