"""DQN: one expected value for each action."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torchrl_rqiqn as rq

from .base import Agent

if TYPE_CHECKING:
    from torchrl_rqiqn.configs.schema import TrainConfig
    from torchrl_rqiqn.tasks import Task


@dataclass
class Settings(Agent):
    kappa: float = 0.0  # 0 is the squared error, and 1 the Huber loss

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.kappa not in (0, 1):
            raise ValueError(f"DQN's kappa must be 0 (squared error) or 1, not {self.kappa}")

    def check_risk(self, risk: str | None, level: float | None) -> None:
        super().check_risk(risk, level)
        if risk not in (None, "mean"):
            raise ValueError(f"DQN learns no distribution, so it has no risk={risk}")

    def actor(self, task: Task, evaluation: bool = False) -> Any:
        from torchrl.modules import QValueActor

        if task.actions.shape:
            raise ValueError("DQN cannot factor an action into parts: use a quantile agent")
        network = self.network(task, rq.ValueHead, evaluation)
        mask_key = "action_mask" if task.has_masks else None
        return QValueActor(network, spec=task.action_spec, action_mask_key=mask_key)

    def loss(self, config: TrainConfig, actor: Any) -> rq.ExpectedValueLoss:
        distance = "smooth_l1" if self.kappa else "l2"
        loss = rq.ExpectedValueLoss(
            actor, loss_function=distance, double_dqn=self.double, action_space="categorical"
        )
        loss.make_value_estimator(gamma=self.gamma)
        return loss
