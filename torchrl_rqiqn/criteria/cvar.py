"""The CVaR of the whole episode's return."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torchrl_rqiqn as rq
from torchrl_rqiqn._checks import at_least
from torchrl_rqiqn.agents.base import QuantileAgent

from . import mean

if TYPE_CHECKING:
    from torchrl.envs import Transform

    from torchrl_rqiqn.configs.schema import TrainConfig
    from torchrl_rqiqn.deploy import Interface
    from torchrl_rqiqn.tasks import Task

_SEARCH_SHARE, _MOST_SEARCH_EPISODES = 1 / 16, 4000
"""Where episodes are short, each candidate target plays up to this share of the run's frames."""


@dataclass
class Settings(mean.Settings):
    name: str = "cvar"
    level: float = 0.1
    mean_weight: float = 0.001

    def __post_init__(self) -> None:
        if not 0.001 <= self.level < 1:
            raise ValueError(f"objective.level must be from 0.001 to below 1, not {self.level}")
        at_least(0, **{"objective.mean_weight": self.mean_weight})

    def check(self, config: TrainConfig) -> None:
        if not isinstance(config.agent, QuantileAgent) or config.agent.munchausen:
            raise ValueError("objective=cvar needs a quantile agent, without agent.munchausen")
        if config.agent.risk != "mean" or config.evaluation.risk not in (None, "mean"):
            raise ValueError("objective=cvar has its own caution: it takes no risk but mean")

    def _sizes(self, task: Task) -> tuple[float, float]:
        return task.config.network.scale or 1.0, task.return_discount

    def actor(self, task: Task, evaluation: bool = False) -> rq.EpisodeCVaRActor:
        if task.learning_reward() is not None:
            raise ValueError("objective=cvar needs whole rewards, and this task clips them")
        agent, plain = task.config.agent, super().actor(task, evaluation)
        return rq.EpisodeCVaRActor(
            rq.ShortfallNetwork(plain.network, task.action_spec.n, self._sizes(task)[0]),
            task.action_spec,
            rq.Shortfall(self.level, self.mean_weight),
            plain.fractions,
            value_unit=1.0 if evaluation else agent.learning_unit,
        )

    def loaded(self, task: Task, actor: Any) -> Any:
        return self.at_level(task, actor, 1) if task.config.evaluation.risk == "mean" else actor

    def transforms(self, task: Task) -> list[Transform]:
        return [rq.RemainingTarget(*self._sizes(task))]

    def replay_transforms(self, task: Task) -> list[Transform]:
        return [rq.RelabelTarget(*self._sizes(task), reward_unit=task.config.agent.learning_unit)]

    @property
    def relabels(self) -> bool:
        return True

    def interface(self, task: Task) -> Interface:
        from torchrl_rqiqn.episode_cvar.interface import TargetInterface

        return TargetInterface(task.interface(), *self._sizes(task))

    def refresh(self, task: Task, actor: Any) -> dict[str, float]:
        actor.update_estimate(task.first_states)
        return {
            "first_target": float(actor.first_target),
            "estimated_target": float(actor.estimate),
        }

    def level_of(self, actor: Any) -> float:
        return self.level

    def is_neutral(self, actor: Any) -> bool:
        return False

    def at_level(self, task: Task, actor: Any, level: float) -> rq.EpisodeCVaRActor:
        other = copy.deepcopy(actor)
        if level == 1:
            other.first_target.fill_(actor.neutral_target)
        elif level != self.level:
            other.first_target.fill_(actor.best_predicted_target(task.first_states, level))
        return other

    def validate(self, task: Task, actor: Any) -> tuple[dict[str, Any], list[float]]:
        """It also searches for the actor's first target."""
        import torch

        from torchrl_rqiqn.evaluation.metrics import measure
        from torchrl_rqiqn.tasks import Split

        actor.update_estimate(task.first_states)
        # Random play's episodes stand in for the agent's, so that all validations play as many.
        lengths = torch.cat([steps["alive"].sum(1) for steps in task.random_episodes]).float()
        short = bool(lengths.max() <= 20)
        affordable = int(_SEARCH_SHARE * task.config.total_frames / lengths.mean()) * short
        episodes = self.validation_episodes(task.config, self.level)
        episodes, played = max(episodes, min(affordable, _MOST_SEARCH_EPISODES)), {}

        def play_returns() -> torch.Tensor:
            results = measure(task, actor, Split.VALIDATION, episodes)
            played[float(actor.first_target)] = results
            return torch.tensor(results["returns"], dtype=torch.float64)

        returns = rq.search_first_target(actor, play_returns)
        results = played[float(actor.first_target)]
        return results, [actor.objective.score(returns), results["return"]]
