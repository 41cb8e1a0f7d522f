"""The expected return, or a risk measure that is applied anew at every step.

This module loads for ``--help``, so it reaches torch only through ``rq`` or inside a method.
"""

import copy
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torchrl_rqiqn as rq
from torchrl_rqiqn.configs.schema import MAX_EPISODES

if TYPE_CHECKING:
    from tensordict.nn import TensorDictModuleBase
    from torchrl.envs import Transform

    from torchrl_rqiqn.configs.schema import TrainConfig
    from torchrl_rqiqn.deploy import Interface
    from torchrl_rqiqn.tasks import Task

EPISODES_IN_TAIL = 20
"""Validation plays enough episodes for this many in the tail that it is judged by."""


@dataclass
class Settings:
    """It also is the base of the other objectives."""

    name: str = "mean"

    def check(self, config: TrainConfig) -> None:
        """Refuses the run's other settings where this objective cannot follow them."""

    def actor(self, task: Task, evaluation: bool = False) -> TensorDictModuleBase:
        return task.config.agent.completed(task, self._actor(task, evaluation), evaluation)

    def _actor(self, task: Task, evaluation: bool) -> TensorDictModuleBase:
        return task.config.agent.actor(task, evaluation)

    def loaded(self, task: Task, actor: TensorDictModuleBase) -> TensorDictModuleBase:
        """The policy to evaluate, from an evaluation actor that has its weights."""
        return actor

    def transforms(self, task: Task) -> list[Transform]:
        """For every environment, after the task's own."""
        return []

    def replay_transforms(self, task: Task) -> list[Transform]:
        return []

    @property
    def relabels(self) -> bool:
        """Whether the replay must keep each n-step transition's first step too."""
        return False

    def interface(self, task: Task) -> Interface:
        return task.config.agent.interface(task)

    def refresh(self, task: Task, actor: TensorDictModuleBase) -> dict[str, float]:
        """Work on the training actor at each logged point. Returns figures to log."""
        return {}

    def level_of(self, actor: TensorDictModuleBase) -> float | None:
        """The CVaR level that the actor is meant for, if any."""
        risk = getattr(actor, "risk", None)
        return risk.level if isinstance(risk, rq.CVaR) else None

    def is_neutral(self, actor: TensorDictModuleBase) -> bool:
        return getattr(actor, "risk", rq.Mean()) == rq.Mean()

    def has_levels(self, task: Task) -> bool:
        """Whether :meth:`at_level` can change what the actor does."""
        return not task.config.agent.risk_is_learned

    def at_level(self, task: Task, actor: Any, level: float) -> TensorDictModuleBase:
        """A copy of the actor, with its weights, for another level; 1 is risk-neutral."""
        other = copy.deepcopy(actor)
        other.risk = rq.CVaR(level) if level < 1 else rq.Mean()
        return other

    def validate(self, task: Task, actor: Any) -> tuple[dict[str, Any], list[float]]:
        """The figures of validation episodes, and the score by which weights are compared."""
        import torch

        from torchrl_rqiqn.evaluation.held_out import held_out_loss
        from torchrl_rqiqn.evaluation.metrics import measure
        from torchrl_rqiqn.tasks import Split

        config, level = task.config, self.level_of(actor)
        if (stored := task.stored_episodes(Split.VALIDATION)) is not None:
            loss = held_out_loss(actor, stored, config.agent.gamma)
            return {"check_loss": loss}, [-loss]
        # A task's own score, such as success, stands unless the run was trained to be cautious.
        by_risk = not (self.is_neutral(actor) or actor.risk.in_keys) and (
            config.env.score == "return" or config.agent.risk != "mean"
        )
        episodes = self.validation_episodes(config, level if by_risk else None)
        results = measure(task, actor, Split.VALIDATION, episodes)
        score = [results[config.env.score], results["return"]]
        if by_risk:
            ordered = torch.tensor(results["returns"]).double().sort().values
            tau = actor.risk((torch.arange(16 * episodes).double() + 0.5) / (16 * episodes))
            score[0] = float(ordered[(tau * episodes).long().clamp_max(episodes - 1)].mean())
        return results, score

    def validation_episodes(self, config: TrainConfig, level: float | None) -> int:
        needed = min(math.ceil(EPISODES_IN_TAIL / level), MAX_EPISODES) if level else 0
        return max(config.evaluation.validation_episodes, needed)
