"""Signals that compare each transition with a learned model of the dynamics."""

from dataclasses import dataclass, field

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor

from .reading import as_rows, entry_names, observation_keys
from .regression import Terms, deviation, draw_pool, sparse_fit
from .signals import Signal, Step

MAX_MODELLED_NUMBERS = 512
_MOST_FITTED_STEPS = 20_000
_LAGS = 2
_MOST_PARTNERS, _FACTOR_LIMIT = 8, 2.5
_LINEAR_UP_TO = 2
"""Deviations. Larger errors count by their logarithm, so that one glitch counts little."""
_COMMON = 0.01
"""An action's value that is taken this often gets an input of its own."""


@dataclass
class Residual(Signal):
    """The errors of a learned nonlinear model of the next observation: the world has changed.

    The model reads the observation, the action, and the last two steps. Each error is watched for
    its size and its sign, and as a product with the inputs, with the predicted change and with the
    last two errors. A drifting parameter, or noise that has become correlated, moves such a product
    long before it shows in the error's size.

    Args:
        observation_keys: by default all of ``"observation"`` but images.
        names: of the observation's numbers, for alarms; by default ``observation[0]`` and so on.
    """

    observation_keys: list[NestedKey] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    model: dict[str, Tensor] = field(default_factory=dict, repr=False)
    name = "residual"
    compilable = True
    reads_quantiles = False
    resolution = 0.025
    lookback = 2 * _LAGS

    @property
    def memory_size(self) -> int:  # type: ignore[override]
        outputs = len(self.model["kept"])
        return len(self.model["low"]) - len(self.model["gain"]) + _LAGS * outputs

    def keys(self) -> list[NestedKey]:
        return self.observation_keys

    def choose_keys(self, example: TensorDictBase) -> None:
        self.observation_keys = self.observation_keys or observation_keys(example)
        if not self.observation_keys:
            raise ValueError(f"the signal {self.name!r} finds no observation that is not an image")

    def columns(self) -> list[str]:
        names = self._predicted_names()
        return [*names, *(names[index] for index in self.model["errors"].tolist())]

    def _predicted_names(self) -> list[str]:
        return self.names

    def _observed(self, entries: TensorDictBase) -> Tensor:
        parts = [as_rows(entries[key]).double() for key in self.observation_keys]
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)

    def _sides(self, step: Step) -> tuple[Tensor, Tensor, Tensor]:
        """What the model reads, what it predicts, and the level that it predicts a change from."""
        now = self._observed(step.state)
        return now, self._observed(step.after), now

    def _roundoff(self, steps: Step) -> float:
        entries = [steps.after[key] for key in self.keys()]
        kinds = [one.dtype for one in entries if one.is_floating_point()] or [torch.float64]
        return max(torch.finfo(kind).eps for kind in kinds)

    def fit(self, steps: Step) -> None:
        seen, outcome, level = (part.cpu() for part in self._sides(steps))
        action, age = as_rows(steps.action).cpu(), steps.age.cpu()
        self._check(steps, outcome.shape[1], action.shape[1], [seen, outcome, action])
        model = self.model = _common_values(action)
        raw = self._raw_inputs(seen, action)
        centre, model["gain"] = _standardising(raw)
        model["shift"] = -centre * model["gain"]
        model["shift"][0], model["gain"][0] = 1, 0  # input 0 is the constant

        # A number that never moves is predicted as itself: another constant value is then an error.
        model["kept"] = (outcome != outcome[0]).any(0).double()
        change = outcome - level * model["kept"]
        floor = self._roundoff(steps) * outcome.square().mean(0).sqrt()
        floor += 1e-6 * change.std(0, correction=0) + 1e-30
        model["change_centre"] = change.mean(0)
        model["change_gain"] = 1 / (change.std(0, correction=0) + floor)
        change, floor = self._change(outcome, level), floor * model["change_gain"]

        present = raw * model["gain"] + model["shift"]
        latest = torch.cat([change, present[:, 1 + seen.shape[1] :]], 1).float()
        history = [latest.roll(lag, 0) * (age >= lag) for lag in range(1, _LAGS + 1)]
        rows = torch.randperm(len(age), generator=torch.Generator().manual_seed(0))
        rows = rows[:_MOST_FITTED_STEPS]
        inputs = torch.cat([part[rows].double() for part in (present, *history)], 1)
        # Far outside what calibration saw, the terms are held, not extrapolated.
        low, high = inputs.aminmax(dim=0)
        model["low"], model["high"] = low - (high - low) / 2, high + (high - low) / 2
        pool = draw_pool(inputs, 1 + seen.shape[1], present.shape[1])
        self._fit_terms(*pool, inputs, change[rows], age[rows, 0] >= _LAGS, floor)

    def _check(self, steps: Step, outputs: int, actions: int, parts: list[Tensor]) -> None:
        if max(outputs, actions) > MAX_MODELLED_NUMBERS:
            raise ValueError(
                f"Residual models at most {MAX_MODELLED_NUMBERS} numbers, not "
                f"{max(outputs, actions):,}: give it an embedding, or leave it out"
            )
        if not all(part.isfinite().all() for part in parts):
            raise ValueError(f"the signal {self.name!r} is not finite on the calibration steps")
        own = entry_names(steps.state, self.observation_keys)
        self.names = self.names or own
        if len(self.names) != len(own):
            raise ValueError(f"there are {len(self.names)} names for {len(own)} observed numbers")

    def _fit_terms(
        self,
        pool: Terms,
        stages: Tensor,
        inputs: Tensor,
        change: Tensor,
        warm: Tensor,
        floor: Tensor,
    ) -> None:
        """Two models side by side: for an episode's first steps, and for those with a history."""
        model, present = self.model, len(self.model["gain"])
        terms = pool(inputs)
        recent = (pool.left < present) | (stages > 0)
        cold = terms.new_zeros(terms.shape[1], change.shape[1])
        cold[recent] = sparse_fit(terms[:, recent], change, stages[recent], floor)
        weights, errors = [cold, cold], [change - terms @ cold] * 2
        if warm.sum() > len(warm) / 4:
            weights[1] = sparse_fit(terms[warm], change[warm], stages, floor)
            errors[1] = (change - terms @ weights[1])[warm]
        used = torch.cat(weights, 1).any(1).index_fill(0, torch.tensor(0), True).nonzero().view(-1)
        model |= pool.only(used)._asdict()
        model["cold"], model["warm"] = (one[used] for one in weights)
        model["cold_precision"], model["warm_precision"] = (
            1 / (_LINEAR_UP_TO * deviation(one, floor)) for one in errors
        )

        # With many inputs, each error is multiplied only by those that go most with its change.
        count = min(present - 1, _MOST_PARTNERS, MAX_MODELLED_NUMBERS // 2 // change.shape[1])
        partners = 1 + (change.T @ inputs[:, 1:present]).abs().topk(count).indices
        # Indices into the inputs, then the predicted changes and the earlier errors. Input 0 is 1.
        outputs = torch.arange(change.shape[1])[:, None]
        own = present + outputs + len(outputs) * torch.arange(1 + _LAGS)
        factors = torch.cat([0 * outputs, partners, own], 1)
        model["factors"], model["errors"] = factors.flatten(), outputs.expand_as(factors).flatten()

    def _raw_inputs(self, seen: Tensor, action: Tensor) -> Tensor:
        parts = [seen[:, :1], seen, action]
        if len(columns := self.model["common_columns"]):
            gaps = action.float().index_select(1, columns) - self.model["common_values"]
            parts.append(gaps.abs() < self.model["common_tolerances"])
        return torch.cat([part.double() for part in parts], 1)

    def _change(self, outcome: Tensor, level: Tensor) -> Tensor:
        model = self.model
        return (outcome - level * model["kept"] - model["change_centre"]) * model["change_gain"]

    def __call__(self, step: Step, memory: Tensor) -> Tensor:
        # In float64: an exact model amplifies rounding, which depends on the batch size.
        model, (seen, outcome, level) = self.model, self._sides(step)
        raw = self._raw_inputs(seen, as_rows(step.action))
        present, change = raw * model["gain"] + model["shift"], self._change(outcome, level)
        outputs = change.shape[1]
        history, earlier = memory[:, : -_LAGS * outputs], memory[:, -_LAGS * outputs :]
        inputs = torch.cat([present, history.double()], 1).clamp(model["low"], model["high"])
        terms = Terms(*(model[name] for name in Terms._fields))(inputs)
        warm = step.age >= _LAGS
        predicted = torch.where(warm, terms @ model["warm"], terms @ model["cold"])
        precision = torch.where(warm, model["warm_precision"], model["cold_precision"])
        error = ((change - predicted) * precision).float().asinh()

        known = torch.cat([torch.cat([present, predicted], 1).float(), earlier], 1)
        factors = known.clamp(-_FACTOR_LIMIT, _FACTOR_LIMIT).index_select(1, model["factors"])
        latest = torch.cat([change, present[:, 1 + seen.shape[1] :]], 1).float()
        kept = [latest, history[:, : -latest.shape[1]], error, earlier[:, :-outputs]]
        memory.copy_(torch.cat(kept, 1))
        return torch.cat([error.abs(), error.index_select(1, model["errors"]) * factors], 1)


@dataclass
class Reward(Residual):
    """The same for a model of the reward, which also reads the next observation.

    It suits a policy that has no quantiles for :class:`Surprise`.
    """

    name = "reward"

    def keys(self) -> list[NestedKey]:
        return [*self.observation_keys, "reward"]

    def _predicted_names(self) -> list[str]:
        return ["reward"] * len(self.model["kept"])

    def _sides(self, step: Step) -> tuple[Tensor, Tensor, Tensor]:
        seen = torch.cat([self._observed(step.state), self._observed(step.after)], 1)
        reward = as_rows(step.after["reward"]).double()
        return seen, reward, torch.zeros_like(reward)


def _standardising(values: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's mean, and 1 over its deviation; 0 for a constant one."""
    varies = (values != values[0]).any(0)
    return values.mean(0), (1 / values.std(0, correction=0)).where(varies, 0)


def _common_values(action: Tensor) -> dict[str, Tensor]:
    """Each gets an indicator, so that a choice among actions is not taken for an amount."""
    columns: list[int] = []
    values: list[float] = []
    for column, taken in enumerate(action.float().T):
        distinct, counts = taken.unique(return_counts=True)
        if len(distinct) > 2:
            values += distinct[counts >= _COMMON * len(taken)].tolist()
            columns += [column] * (len(values) - len(columns))
    # A network's action differs in its last bits with the batch size, and in ONNX.
    tolerances = 1e-4 * (action.amax(0) - action.amin(0)).float()[columns]
    return {
        "common_columns": torch.tensor(columns).long(),
        "common_values": torch.tensor(values),
        "common_tolerances": tolerances,
    }
