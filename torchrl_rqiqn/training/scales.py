"""The scales that a run measures before it starts, so that learning does not depend on units."""

from dataclasses import asdict, replace
from typing import Any

import torch

from torchrl_rqiqn.configs.parsing import flatten
from torchrl_rqiqn.configs.schema import TrainConfig
from torchrl_rqiqn.data.episodes import returns_to_go
from torchrl_rqiqn.runs.folder import RunFolder
from torchrl_rqiqn.tasks import Task, make_task


def measured_task(config: TrainConfig, env: Any = None, encoder: Any = None) -> Task:
    """The task, with a config whose null scales are filled in, by ``init_from`` or random play."""
    task = make_task(config, env, encoder)
    if task.actions.continuous != config.env.continuous:
        kind = "continuous" if task.actions.continuous else "discrete"
        agent = "" if task.actions.continuous else ", and an agent other than tqc"
        raise ValueError(f"{config.env.label} has {kind} actions: it needs actions={kind}{agent}")
    if changes := task.probe():
        config = replace(config, env=replace(config.env, **changes))
        task = make_task(config, env, encoder)
    given = flatten(asdict(config))
    missing = [key for key in _scales(config, 1, 1) if given[key] is None]
    values = {}
    if config.init_from is not None:
        source = flatten(asdict(RunFolder(config.init_from).read_config()))
        # The weights mean what they did only at the same scale, whether it was measured or not.
        values = {key: source[key] for key in ["network.scale", *missing] if source.get(key)}
    if rest := [key for key in missing if key not in values]:
        scales = _scales(config, *_sizes(task))
        values |= {key: scales[key] for key in rest}
    for key, value in values.items():
        config = _with_value(config, key, value)
    task.config = replace(config, measured=missing)
    return task


def _scales(config: TrainConfig, largest_return: float, usual_reward: float) -> dict[str, Any]:
    own = {f"agent.{key}": value for key, value in config.agent.measurable(largest_return).items()}
    return {"network.scale": largest_return / 4, "agent.reward_unit": usual_reward, **own}


def _sizes(task: Task) -> tuple[float, float]:
    """The largest return of random play, and the mean size of its rewards that are not 0."""
    rewards = [steps["next", "reward"].squeeze(-1).double() for steps in task.random_episodes]
    largest = max(returns_to_go(part, task.config.agent.gamma).abs().max() for part in rewards)
    sizes = torch.cat([part[part != 0].abs() for part in rewards])
    return (float(f"{largest:.2g}"), float(f"{sizes.mean():.2g}")) if len(sizes) else (1.0, 1.0)


def _with_value(settings: Any, key: str, value: Any) -> Any:
    name, _, rest = key.partition(".")
    inner = _with_value(getattr(settings, name), rest, value) if rest else value
    return replace(settings, **{name: inner})
