"""Recorded episodes, kept end to end without padding."""

from collections.abc import Callable, Iterable, Iterator

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase
from torch import Tensor

from .signals import Step

_ROUNDING = 2e-6


class Episodes:
    """The first episode in each row of some rollouts.

    Later ones are left out, because those that fit in a fixed length are the short ones.
    """

    def __init__(self, steps: TensorDictBase, lengths: Tensor) -> None:
        self.steps, self.lengths = steps, lengths

    @classmethod
    def of(
        cls,
        rollouts: Iterable[TensorDictBase],
        read: Callable[[TensorDictBase, TensorDictBase], Step],
        keys: list[NestedKey],
    ) -> "Episodes":
        parts, lengths = [], []
        for rollout in rollouts:
            rows = rollout.reshape(-1, rollout.shape[-1])
            done = rows["next", "done"].reshape(rows.shape)
            first = done.cumsum(1) - done.long() == 0
            flat = rows[first]
            step = read(flat.exclude("next"), flat["next"])
            entries = step._replace(
                state=step.state.select(*keys, strict=False),
                after=step.after.select(*keys, strict=False),
            )
            parts.append(TensorDict(entries._asdict(), flat.batch_size))
            lengths.append(first.sum(1))
        if not parts:
            raise ValueError("there are no episodes to calibrate on")
        return cls(torch.cat(parts), torch.cat(lengths))

    def __len__(self) -> int:
        return len(self.lengths)

    def select(self, chosen: Tensor) -> "Episodes":
        """The episodes where ``chosen`` ``[episodes]`` is true."""
        return Episodes(self.steps[chosen.repeat_interleave(self.lengths)], self.lengths[chosen])

    def with_rounding_noise(self) -> "Episodes":
        """A copy whose predictions are off by more than rounding ever moves them.

        A network's outputs depend on the batch size in their last bits. Where nothing else varies,
        that alone would raise an alarm, unless the threshold has allowed for it.
        """
        value, spread = self.steps["value"], self.steps["spread"]
        noise = torch.randn(2, *value.shape, generator=torch.Generator().manual_seed(0))
        noise = noise.to(value.device) * _ROUNDING * (value.abs() + spread).median()
        noisy = {"value": value + noise[0], "spread": (spread + noise[1]).maximum(spread / 100)}
        return Episodes(self.steps.copy().update(noisy), self.lengths)

    def all_steps(self) -> Step:
        return Step(**dict(self.steps.items()))

    def in_time(self) -> Iterator[tuple[Tensor, Step]]:
        """For each time, the episodes that are still running and their steps."""
        starts = self.lengths.cumsum(0) - self.lengths
        for time in range(int(self.lengths.max())):
            running = (self.lengths > time).nonzero().view(-1)
            yield running, Step(**dict(self.steps[starts[running] + time].items()))
