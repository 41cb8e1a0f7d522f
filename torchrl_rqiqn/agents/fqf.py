"""FQF: an implicit network that also learns which fractions to use."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torchrl_rqiqn as rq
from torchrl_rqiqn._checks import at_least, within

from .base import QuantileAgent

if TYPE_CHECKING:
    from torchrl_rqiqn.configs.schema import TrainConfig
    from torchrl_rqiqn.tasks import Task


@dataclass
class Settings(QuantileAgent):
    proposals: int = 16  # the steps of each state's staircase
    proposal_entropy: float = 0.01
    target_fractions: int = 8  # N'

    def __post_init__(self) -> None:
        super().__post_init__()
        within(2, 1024, proposals=self.proposals)
        within(1, 1024, target_fractions=self.target_fractions)
        at_least(0, proposal_entropy=self.proposal_entropy)

    def actor(self, task: Task, evaluation: bool = False) -> rq.QuantileActor:
        from torchrl_rqiqn.modules.fqf import ProposedQuantileHead

        own = task.config.network
        options: dict[str, Any] = {"cosines": own.cosines, "first_cosine": own.first_cosine}
        options["quantiles"] = self.proposals
        network = self.network(task, ProposedQuantileHead, evaluation, **options)
        return rq.QuantileActor(network, task.action_spec, *self.acting(task.config, evaluation))

    def loss(self, config: TrainConfig, actor: rq.QuantileActor) -> rq.RQIQNLoss:
        from torchrl_rqiqn.objectives.fqf import FQFLoss

        return FQFLoss(
            actor,
            entropy=self.proposal_entropy,
            target_fractions=self.fraction_sampler(self.target_fractions),
            **self.loss_options(config, reuse_targets=True),
        ).make_value_estimator(gamma=self.gamma)

    def acting_floats(self, width: int, actions: int, fractions: int | None = None) -> int:
        return self.proposals * max(width, actions, fractions or self.acting_fractions)

    def learning_floats(self, width: int, actions: int) -> int:
        return 3 * self.acting_floats(width, actions, self.target_fractions)
