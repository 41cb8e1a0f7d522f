"""From normal rollouts to a detector: which signals, and whether by episodes or as a stream."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import torch
from tensordict import TensorDictBase

from torchrl_rqiqn._checks import at_least
from torchrl_rqiqn.modules.actor import QuantileModule

from .calibration import calibrate_on_episodes, episodes_needed
from .detector import Detector
from .formats import LinearResidual
from .reading import Reader, observation_keys
from .recordings import checked_rollout, first_episodes, in_order, read_steps
from .residual import Residual, Reward
from .signals import Signal, Spread, Surprise
from .streams import SHORTEST_RUN_LENGTH, calibrate_on_stream


def fit_detector(
    rollouts: TensorDictBase | Iterable[TensorDictBase],
    given: Sequence[Signal] | None,
    actor: QuantileModule | None,
    false_alarm_rate: float | None,
    run_length: float | None,
) -> Detector:
    """The work of ``ShiftMonitor.calibrate``. With no signals ``given``, it chooses them."""
    at_least(SHORTEST_RUN_LENGTH, run_length=run_length)
    rate = 0.05 if false_alarm_rate is None else false_alarm_rate
    episodes_needed(rate)
    several = [rollouts] if isinstance(rollouts, TensorDictBase) else rollouts
    is_stream = false_alarm_rate is None and run_length is not None
    if is_stream and isinstance(several, Iterator):
        several = list(several)  # a stream is read more than once

    def pieces() -> Iterator[TensorDictBase]:
        checked = map(checked_rollout, several)
        return in_order(checked) if is_stream else map(first_episodes, checked)

    remaining = pieces()
    if (first := next(remaining, None)) is None:
        raise ValueError("there are no steps to calibrate on")
    first = _with_quantiles(first, actor)
    signals = _signals_for(first, given)
    reader = Reader.of(signals, first, getattr(actor, "codec", None))

    def read(these: Iterable[TensorDictBase]) -> Iterator[TensorDictBase]:
        for one in these:
            yield read_steps(reader, signals, readable(one, reader, actor))

    if is_stream and run_length is not None:
        return calibrate_on_stream(signals, reader, lambda: read(pieces()), run_length)
    steps = torch.cat(list(read(itertools.chain([first], remaining))))
    return calibrate_on_episodes(signals, reader, steps, rate, run_length)


def readable(state: TensorDictBase, reader: Reader, actor: QuantileModule | None) -> TensorDictBase:
    """``state``, with ``actor``'s quantiles if ``reader`` needs some and the policy wrote none."""
    return _with_quantiles(state, actor) if reader.fractions else state


def _with_quantiles(state: TensorDictBase, actor: QuantileModule | None) -> TensorDictBase:
    if actor is None or state.get("quantiles", None) is not None:
        return state
    return state.copy().set("quantiles", actor.quantiles(state, actor.risk_fractions(state)))


def _signals_for(steps: TensorDictBase, given: Sequence[Signal] | None) -> list[Signal]:
    signals: list[Signal]
    if given is None:
        rewarded, predicted = "reward" in steps["next"], "quantiles" in steps
        signals = [Spread()] if predicted else []
        signals += [Surprise()] if predicted and rewarded else []
        if observation_keys(steps) or not signals:
            signals += [Residual(), Reward()] if rewarded and not predicted else [Residual()]
    else:
        signals = [Residual(s.keys()) if isinstance(s, LinearResidual) else s for s in given]
    for signal in signals:
        signal.choose_keys(steps)
    return signals
