"""A monitor on plain tensors, whose memory travels in one state that zeros begin."""

import json
from collections.abc import Mapping, Sequence

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase
from torch import Tensor, nn

from torchrl_rqiqn.data.episodes import name_of
from torchrl_rqiqn.monitor import ShiftMonitor
from torchrl_rqiqn.monitor.chart import Verdict, sliced
from torchrl_rqiqn.monitor.reading import as_rows

_OUTCOMES = ("reward", "terminated")


class FlatDetector:
    """A copy of a monitor's core, which carries ``[B, size]`` from step to step."""

    def __init__(self, monitor: ShiftMonitor) -> None:
        self.detector = detector = monitor.clone().detector
        detector.to(torch.device("cpu"))
        if not detector.reader.state:
            raise ValueError(
                "this monitor is of format 1, which does not record its inputs' shapes: calibrate "
                "it again to export it"
            )
        if others := [one.name for one in detector.signals if one.period or not one.compilable]:
            rest = [name for name in monitor.names if name not in others]
            raise ValueError(
                f"ONNX cannot hold the signals {', '.join(others)}: leave them out, with "
                f"signals=[{','.join(rest)}] or monitor.only(...)"
            )
        self._carried = detector.start(1)
        self.size = sum(part.numel() for part in self._carried)
        self.names = {"signals": json.dumps(monitor.names), "columns": json.dumps(monitor.columns)}
        self.outcomes = {
            key: torch.zeros(2, dtype=torch.bool if key == "terminated" else torch.float32)
            for key in _OUTCOMES
            if key in detector.reader.after
        }

    def __call__(
        self, before: Mapping[NestedKey, Tensor], later: Mapping[NestedKey, Tensor], state: Tensor
    ) -> tuple[Verdict, Tensor]:
        carried, batch = unpacked(state, self._carried), state.shape[:1]
        step = self.detector.reader(TensorDict(before, batch), TensorDict(later, batch), carried[0])
        verdict, carried = self.detector.advance(step, carried)
        if horizon := self.detector.horizon:  # float32 cannot count for ever
            carried[0] = carried[0].minimum(horizon + carried[0] % horizon)
        return verdict, packed(carried, state.dtype)


def packed(parts: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
    """Tensors ``[B, ...]`` side by side."""
    return torch.cat([part.to(dtype) for part in map(as_rows, parts) if part.shape[1]], 1)


def unpacked(state: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    """Undoes :func:`packed`, given examples ``[1, ...]`` of the parts."""
    pairs = zip(sliced(state, [one.numel() for one in like]), like, strict=True)
    return [
        (part if one.ndim == 2 else part.reshape(-1, *one.shape[1:])).to(one.dtype, copy=True)
        for part, one in pairs
    ]


def _outputs(verdict: Verdict) -> dict[str, Tensor]:
    return {name: getattr(verdict, name) for name in ("alarm", "signal", "column", "scores")}


class DeployedMonitor(nn.Module):
    """Scores one transition of each stream, in the order of ``inputs`` and ``outputs``."""

    def __init__(self, monitor: ShiftMonitor) -> None:
        super().__init__()
        self.core = FlatDetector(monitor)
        reader = self.core.detector.reader
        before = dict(sorted(reader.state.items(), key=lambda item: item[0] == "action"))
        before |= {"quantiles": torch.zeros(1, reader.fractions)} if reader.fractions else {}
        later = {key: one for key, one in reader.after.items() if key not in _OUTCOMES}
        self._before = {name_of(key): key for key in before}
        self._later = {f"next_{name_of(key)}": key for key in later}
        examples = zip(
            [*self._before, *self._later], [*before.values(), *later.values()], strict=True
        )
        self.inputs = {name: torch.cat([one, one]) for name, one in examples} | self.core.outcomes
        self.inputs["state"] = torch.zeros(2, self.core.size)
        self.outputs = list(self._score(self.inputs))

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(self._score(dict(zip(self.inputs, tensors, strict=True))).values())

    def _score(self, given: dict[str, Tensor]) -> dict[str, Tensor]:
        before, later = (
            {key: given[name] for name, key in keys.items()} for keys in (self._before, self._later)
        )
        later |= {key: given[key].unsqueeze(1) for key in self.core.outcomes}
        verdict, state = self.core(before, later, given["state"])
        return _outputs(verdict) | {"next_state": state}


class PolicyWatcher:
    """Beside a policy: it keeps each step until the next call brings what came of it.

    Attributes:
        inputs: examples of what it adds to the policy's.
    """

    def __init__(self, monitor: ShiftMonitor) -> None:
        self.core = core = FlatDetector(monitor)
        self.names, reader = core.names, core.detector.reader
        self._kept = dict(reader.state)
        self._kept |= {"quantiles": torch.zeros(1, reader.fractions)} if reader.fractions else {}
        self._sizes = [1, sum(one.numel() for one in self._kept.values()), core.size]
        exact = any(one.dtype == torch.float64 for one in self._kept.values())
        state = torch.zeros(2, sum(self._sizes), dtype=torch.float64 if exact else torch.float32)
        self.inputs = core.outcomes | {"monitor_state": state}

    def __call__(self, given: dict[str, Tensor], acted: TensorDictBase) -> dict[str, Tensor]:
        """The file's further outputs, from its inputs and all that the policy read and wrote."""
        reader = self.core.detector.reader
        now = acted.copy().update({key: given[key].unsqueeze(1) for key in self.core.outcomes})
        reader.check(now, now)
        if reader.fractions:
            now["quantiles"] = reader.taken(now)
            if now["quantiles"].shape[1] != reader.fractions:
                raise ValueError("the monitor was calibrated on another policy's quantiles")
        begun, kept, state = sliced(given["monitor_state"], self._sizes)
        before = dict(zip(self._kept, unpacked(kept, list(self._kept.values())), strict=True))
        verdict, state = self.core(before, {key: now[key] for key in reader.after}, state)
        # An episode's first observation ends no transition.
        idle = begun == 0
        causes = (part.masked_fill(idle[:, 0], -1) for part in (verdict.signal, verdict.column))
        verdict = Verdict(verdict.scores.masked_fill(idle, 0), verdict.alarm & ~idle[:, 0], *causes)
        parts = [
            torch.ones_like(begun),
            *(now[key] for key in self._kept),
            state.masked_fill(idle, 0),
        ]
        return _outputs(verdict) | {"next_monitor_state": packed(parts, state.dtype)}
