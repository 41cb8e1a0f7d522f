"""The shift study: the poster's protocol, with the monitor beside it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from tensordict import NestedKey, TensorDictBase, pad
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torchrl.envs import EnvBase

from torchrl_rqiqn._seeding import derive_seed, own_randomness
from torchrl_rqiqn.configs.commands import ShiftConfig
from torchrl_rqiqn.data.episodes import at_end, play
from torchrl_rqiqn.functional import quantile_spread
from torchrl_rqiqn.modules.actor import QuantileModule
from torchrl_rqiqn.monitor import ShiftMonitor
from torchrl_rqiqn.monitor.calibration import check_enough
from torchrl_rqiqn.tasks import Split, Task

from .calibration import PredictingPolicy
from .tail import tail_figures

SMALLEST_CHANGE = 0.1
DEVIATIONS = 2
"""A verdict of DIFFERENT needs a change of the mean spread above both this share of the baseline's
mean and this many deviations between baseline episodes."""


@dataclass
class Trial:
    """E episodes at one value of the parameter."""

    lengths: Tensor  # [E]
    terminated: Tensor  # [E]
    late_spread: Tensor  # [E]: the mean after each episode's midpoint
    curve: Tensor  # [T]: the mean spread of the episodes still running
    delays: Tensor  # [E, 1 + signals]: steps to an alarm, then to each signal's alone; or NaN
    metrics: dict[str, Tensor]  # the task's, each [E]

    def detection(self, onset: int = 0, column: int = 0) -> dict[str, float | None]:
        """The alarmed share of the episodes that reach the onset, and their median delay."""
        delays = self.delays[self.lengths > onset, column]
        caught = delays[~delays.isnan()]
        return {
            "alarm_rate": len(caught) / len(delays) if len(delays) else None,
            "median_delay": float(caught.quantile(0.5)) if len(caught) else None,
        }


def calibrated_monitor(
    task: Task,
    actor: TensorDictModuleBase,
    episodes: int,
    false_alarm_rate: float,
    run_length: float | None = None,
    batch: int = 250,
) -> ShiftMonitor:
    """The task's monitor for ``actor``, without the signals that need quantiles if it has none."""
    check_enough(episodes, false_alarm_rate)
    predicts = "quantiles" in actor.out_keys
    signals = [signal for signal in task.signals() if predicts or not signal.reads_quantiles]
    if not signals:
        raise ValueError(
            "a monitor of a task that has only images needs quantiles, and DQN has none"
        )
    keys = task.monitored_keys()
    record = [*["quantiles"] * predicts, ("next", "done"), *keys, *(("next", key) for key in keys)]
    normal = (
        play(env, actor, record) for env in task.batches(Split.MONITOR, episodes, False, batch)
    )
    with own_randomness(derive_seed(Split.MONITOR)):
        monitor = ShiftMonitor(signals, actor if isinstance(actor, QuantileModule) else None)
        return monitor.calibrate(normal, false_alarm_rate, run_length=run_length)


class ShiftStudy:
    """Plays one agent in its environment with a parameter changed.

    Args:
        batch: the most episodes that are recorded at once, each with every step's quantiles.
    """

    def __init__(self, task: Task, actor: TensorDictModuleBase, batch: int = 250) -> None:
        if not isinstance(actor, QuantileModule):
            raise ValueError("a shift study needs quantiles, and DQN has none")
        self.task, self.actor, self.batch = task, actor, batch
        self.monitor = ShiftMonitor(task.signals())

    def check(self, parameter: str, values: Sequence[float]) -> float:
        """Refuses an unknown parameter or an impossible value. Returns its usual value."""
        with self.task.opened(Split.MONITOR, range(1), shiftable=True) as env:
            parameters = self.task.parameters(env)
            if parameter not in parameters:
                known = ", ".join(parameters)
                raise ValueError(f"this environment has no parameter {parameter!r}; it has {known}")
            usual, assign = parameters[parameter]
            for value in values:
                assign(value)
        return usual

    def calibrate(self, episodes: int, false_alarm_rate: float) -> None:
        """Calibrates the monitor on normal episodes that no trial plays."""
        self.monitor = calibrated_monitor(
            self.task, self.actor, episodes, false_alarm_rate, batch=self.batch
        )

    def trial(
        self,
        parameter: str,
        value: float,
        episodes: int,
        onset: int = 0,
        split: Split = Split.TEST,
    ) -> Trial:
        """Plays the split's episodes with ``parameter`` at ``value`` from step ``onset`` on."""
        record: list[NestedKey] = ["predicted", ("next", "shift_scores"), ("next", "shift_alarm")]
        record += [("next", name) for name in self.task.outcomes]
        watched, batches = PredictingPolicy(self.actor), []
        with own_randomness(derive_seed(split)):
            for env in self.task.batches(split, episodes, True, self.batch):
                shift = self._shifter(env, parameter, value, onset)
                steps = play(env.append_transform(self.monitor.clone()), watched, record, shift)
                batches.append(steps.set("spread", quantile_spread(steps.pop("predicted"))))
        return self._summarise(batches, onset, split)

    def _shifter(self, env: EnvBase, name: str, value: float, onset: int) -> Callable[[int], None]:
        assign = self.task.parameters(env)[name][1]
        if not onset:
            assign(value)  # before the reset, whose observation it may change too
        return lambda step: assign(value) if step == onset else None

    def _summarise(self, batches: list[TensorDictBase], onset: int, split: Split) -> Trial:
        longest = max(batch.shape[1] for batch in batches)
        steps: TensorDictBase = torch.cat(
            [pad(batch, [0, 0, 0, longest - batch.shape[1]]) for batch in batches]
        )
        alive, time = steps["alive"], torch.arange(longest)
        lengths, spread = alive.sum(1), steps["spread"].where(alive, 0)
        late = alive & (time >= lengths[:, None] // 2)
        alone = steps["next", "shift_scores"] > self.monitor.signal_thresholds
        alarms = torch.cat([steps["next", "shift_alarm"], alone], -1)
        alarms &= (alive & (time >= onset)).unsqueeze(-1)
        delays = (alarms.byte().argmax(1) - onset + 1).double().where(alarms.any(1), torch.nan)
        return Trial(
            lengths,
            at_end(steps, ("next", "terminated")),
            (spread * late).sum(1) / late.sum(1),
            spread.sum(0) / alive.sum(0),
            delays,
            self.task.episode_metrics(steps, split),
        )


def spread_threshold(baseline: Trial) -> float:
    """The change of mean spread that counts as DIFFERENT, from baseline episodes alone."""
    spread = baseline.late_spread
    return float(max(SMALLEST_CHANGE * spread.mean(), DEVIATIONS * spread.std()))


def shift_row(
    value: float, trial: Trial, baseline: Trial, threshold: float, onset: int
) -> dict[str, Any]:
    mean = float(trial.late_spread.mean())
    delta = mean - float(baseline.late_spread.mean())
    returns = trial.metrics["return"].double()
    tail = tail_figures(returns)
    return {
        "value": value,
        "mean_spread": mean,
        "delta_spread": delta,
        "verdict": "SAME" if abs(delta) <= threshold else "DIFFERENT",
        **trial.detection(onset),
        "mean_length": float(trial.lengths.double().mean()),
        "return": float(returns.mean()),
        **{key: tail[key] for key in ("return_minimum", "var", "cvar")},
    }


@dataclass
class Findings:
    baseline: dict[str, Any]
    rows: list[dict[str, Any]]
    threshold: float
    curves: dict[str, tuple[np.ndarray, bool]]  # spread over time; whether most episodes terminate


def run_study(task: Task, actor: TensorDictModuleBase, config: ShiftConfig) -> Findings:
    """What ``rqiqn shift`` reports. Every value is tried on the same seeded episodes."""
    study, name = ShiftStudy(task, actor), config.parameter
    usual = study.check(name, config.values)
    if config.onset >= (limit := task.time_limit(Split.TEST)):
        raise ValueError(f"onset must be before the time limit of {limit} steps")
    study.calibrate(config.calibration_episodes, config.false_alarm_rate)
    values = dict.fromkeys([usual, *config.values])
    trials = {value: study.trial(name, value, config.episodes, config.onset) for value in values}
    return summarise_trials(name, trials, config.values, config.threshold, config.onset)


def summarise_trials(
    name: str,
    trials: dict[float, Trial],
    values: Sequence[float],
    threshold: float | None = None,
    onset: int = 0,
) -> Findings:
    """The rows for ``values``, against the first of ``trials``."""
    usual, baseline = next(iter(trials.items()))
    threshold = spread_threshold(baseline) if threshold is None else threshold
    rows = [shift_row(v, trials[v], baseline, threshold, onset) for v in (usual, *values)]
    curves = {
        f"{name} = {value:g}": (trial.curve.numpy(), bool(trial.terminated.double().mean() > 0.5))
        for value, trial in sorted(trials.items())
    }
    return Findings(rows[0], rows[1:], threshold, curves)
