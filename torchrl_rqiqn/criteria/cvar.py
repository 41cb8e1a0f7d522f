"""The CVaR of the whole episode's return."""

import copy
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torchrl_rqiqn as rq
from torchrl_rqiqn._checks import at_least, within
from torchrl_rqiqn.agents.base import QuantileAgent
from torchrl_rqiqn.configs.schema import MAX_WIDTH

from . import mean

if TYPE_CHECKING:
    from torchrl.envs import Transform

    from torchrl_rqiqn.configs.schema import TrainConfig
    from torchrl_rqiqn.deploy import Interface
    from torchrl_rqiqn.tasks import Task

_FEWEST_TRIES, _MOST_TRIES, _MOST_EPISODES = 4, 12, 8000


@dataclass
class Settings(mean.Settings):
    name: str = "cvar"
    level: float = 0.1
    mean_weight: float = 0.001
    discount: float | None = None  # of the return that the target counts; null: agent.gamma
    head: list[int] = field(default_factory=lambda: [96])  # widths of the shortfall's own layers
    layer_norm: bool = True  # in those

    def __post_init__(self) -> None:
        if not 0.001 <= self.level < 1:
            raise ValueError(f"objective.level must be from 0.001 to below 1, not {self.level}")
        at_least(0, **{"objective.mean_weight": self.mean_weight})
        within(1e-6, 1, **{"objective.discount": self.discount})
        for width in self.head:
            within(1, MAX_WIDTH, **{"a width in objective.head": width})

    def check(self, config: TrainConfig) -> None:
        if not isinstance(config.agent, QuantileAgent) or config.agent.munchausen:
            raise ValueError("objective=cvar needs a quantile agent, without agent.munchausen")
        if config.agent.risk != "mean" or config.evaluation.risk not in (None, "mean"):
            raise ValueError("objective=cvar has its own caution: it takes no risk but mean")

    def _sizes(self, task: Task) -> tuple[float, float]:
        return task.config.network.scale or 1.0, self.discount or task.config.agent.gamma

    def _actor(self, task: Task, evaluation: bool) -> Any:
        if task.learning_reward() is not None:
            raise ValueError("objective=cvar needs whole rewards, and this task clips them")
        plain, scale = super()._actor(task, evaluation), self._sizes(task)[0]
        acting = rq.Shortfall(self.level, self.mean_weight), plain.fractions
        layers = self.head, self.layer_norm
        unit = 1.0 if evaluation else task.config.agent.learning_unit
        if not task.actions.continuous:
            network = rq.ShortfallNetwork(plain.network, task.actions.count, scale, *layers)
            return rq.EpisodeCVaRActor(network, task.action_spec, *acting, value_unit=unit)
        members = [rq.ShortfallNetwork(one, 1, scale, *layers) for one in plain.network.members]
        policy = rq.SquashedPolicy(rq.TargetReader(plain.policy.network, scale), task.action_spec)
        return rq.ContinuousCVaRActor(policy, rq.ShortfallCritic(members, *acting, value_unit=unit))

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

        return TargetInterface(super().interface(task), *self._sizes(task))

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

    def has_levels(self, task: Task) -> bool:
        return True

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

        from torchrl_rqiqn.evaluation.metrics import mean_length, measure
        from torchrl_rqiqn.tasks import Split

        actor.update_estimate(task.first_states)
        episodes, played = self.validation_episodes(task.config, self.level), {}
        length = mean_length(task, actor, Split.VALIDATION, min(task.config.env.num_envs, 64))
        affordable = int(task.config.total_frames / length)  # as many frames as training has
        episodes = max(episodes, min(affordable // _MOST_TRIES, _MOST_EPISODES))
        tries = min(max(affordable // episodes, _FEWEST_TRIES), _MOST_TRIES)

        def play_returns() -> torch.Tensor:
            results = measure(task, actor, Split.VALIDATION, episodes)
            played[float(actor.first_target)] = results
            return torch.tensor(results["returns"], dtype=torch.float64)

        returns = rq.search_first_target(actor, play_returns, tries)
        results = played[float(actor.first_target)]
        return results, [actor.objective.score(returns), results["return"]]
