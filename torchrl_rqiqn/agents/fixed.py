"""QR-DQN: quantiles on a fixed grid."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torchrl_rqiqn as rq
from torchrl_rqiqn._checks import within

from .base import QuantileAgent

if TYPE_CHECKING:
    from torchrl_rqiqn.configs.schema import TrainConfig
    from torchrl_rqiqn.tasks import Task


@dataclass
class Settings(QuantileAgent):
    quantiles: int = 32

    def __post_init__(self) -> None:
        super().__post_init__()
        within(1, 1024, quantiles=self.quantiles)

    def fraction_sampler(self, count: int) -> rq.GridFractions:
        return rq.GridFractions(self.quantiles)

    def actor(self, task: Task, evaluation: bool = False) -> rq.QuantileActor:
        network = self.network(task, rq.FixedQuantileHead, evaluation, quantiles=self.quantiles)
        return rq.QuantileActor(network, task.action_spec, *self.acting(task.config, evaluation))

    def loss(self, config: TrainConfig, actor: rq.QuantileActor) -> rq.RQIQNLoss:
        loss = rq.RQIQNLoss(actor, **self.loss_options(config, reuse_targets=True))
        return loss.make_value_estimator(gamma=self.gamma)

    def outputs_per_action(self) -> int:
        return self.quantiles

    def learning_floats(self, width: int, actions: int) -> int:
        return self.acting_floats(width, actions) + self.quantiles**2
