"""A policy's metrics over whole episodes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torchrl.envs import EnvBase

from torchrl_rqiqn._checks import at_least
from torchrl_rqiqn._devices import copy_on
from torchrl_rqiqn._seeding import derive_seed, own_randomness
from torchrl_rqiqn.data.episodes import play, return_and_length
from torchrl_rqiqn.modules import QuantileModule
from torchrl_rqiqn.tasks import Split, Task

from .calibration import CALIBRATION_KEYS, calibration
from .held_out import held_out_figures
from .infos import InfoMeans, pop_final_infos
from .tail import tail_figures


def measure(
    task: Task, actor: TensorDictModuleBase, split: Split, episodes: int, level: float | None = None
) -> dict[str, Any]:
    """The tail, and each metric's mean over a split's episodes: ``None`` if it applies to none."""
    metrics = partial(task.episode_metrics, split=split)
    level = level or task.config.objective.level_of(actor)
    batches, actor = task.batches(split, episodes), copy_on(task.device, actor)
    with own_randomness(derive_seed(split)):
        return _means(batches, actor, episodes, metrics, task.outcomes, [level] if level else [])


def mean_length(task: Task, actor: TensorDictModuleBase, split: Split, episodes: int) -> float:
    """In steps, which not every task has among its metrics."""
    actor = copy_on(task.device, actor)
    with own_randomness(derive_seed(split)):
        steps = sum(int(play(env, actor)["alive"].sum()) for env in task.batches(split, episodes))
    return steps / episodes


def evaluate_actor(task: Task, actor: TensorDictModuleBase) -> dict[str, Any]:
    """Everything that a run reports: test metrics and, for a distribution, its calibration.

    Under a risk measure, ``"neutral"`` has the risk-neutral figures of the same episodes.
    """
    results = _played_figures(task, actor) if task.has_simulator else {}
    if (stored := task.stored_episodes(Split.TEST)) is not None:
        results |= held_out_figures(actor, stored, task.config.agent.gamma)
    return results


def _played_figures(task: Task, actor: TensorDictModuleBase) -> dict[str, Any]:
    results = measure(task, actor, Split.TEST, task.test_episodes()) | task.agent_metrics(actor)
    episodes = task.config.evaluation.calibration_episodes
    if isinstance(actor, QuantileModule) and episodes:
        results |= calibration(task, actor, episodes)
    if (objective := task.config.objective).has_levels(task) and not objective.is_neutral(actor):
        neutral, level = objective.at_level(task, actor, 1), objective.level_of(actor)
        results["neutral"] = measure(task, neutral, Split.TEST, task.test_episodes(), level)
    return results


def evaluate_policy(
    policy: TensorDictModuleBase, env: EnvBase, episodes: int = 100, seed: int = 0
) -> dict[str, Any]:
    """The figures of ``rqiqn evaluate``, but calibration, for a policy from your own loop.

    ``env`` is seeded, and each of its environments plays as many episodes as the others, so
    ``episodes`` is rounded up to a multiple of their number. Its episodes must end.
    """
    at_least(1, episodes=episodes)
    rounds = -(-episodes // (count := env.batch_size.numel()))
    with own_randomness(seed):
        env.set_seed(seed)
        pop_final_infos(env)
        return _means([env] * rounds, policy, rounds * count, return_and_length)


def _means(
    envs: Iterable[EnvBase],
    policy: TensorDictModuleBase,
    episodes: int,
    metrics: Callable[[TensorDictBase], dict[str, Tensor]],
    outcomes: Sequence[str] = (),
    levels: Sequence[float] = (),
) -> dict[str, Any]:
    columns, infos = defaultdict(list), InfoMeans()
    for env in envs:
        for name, values in metrics(play(env, policy, [("next", key) for key in outcomes])).items():
            columns[name].append(values.double())
        infos.add(pop_final_infos(env))
    means = {name: torch.cat(parts).nanmean() for name, parts in columns.items()}
    figures = {name: None if mean.isnan() else float(mean) for name, mean in means.items()}
    figures = {"episodes": episodes, **figures} | tail_figures(torch.cat(columns["return"]), levels)
    return figures | infos.means(taken=[*figures, *CALIBRATION_KEYS, "neutral"])
