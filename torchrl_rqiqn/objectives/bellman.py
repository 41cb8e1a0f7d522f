"""The Bellman backup of a batch of one-step or n-step transitions."""

from typing import Any

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor


def next_state(tensordict: TensorDictBase) -> TensorDictBase:
    """The ``"next"`` entries, with recurrent sequences starting where the batch's own start."""
    state = tensordict.get("next")
    starts = tensordict.get("is_init", None)
    # TorchRL's slice samplers mark each slice's start in the root alone. Without the mark here,
    # the hidden state of one slice would run on into the next.
    return state if starts is None else state.copy().set("is_init", starts)


def per_state(entry: Tensor, batch: TensorDictBase, like: Tensor) -> Tensor:
    """A step's number, which agents share or each have, to broadcast with ``like`` ``[..., M]``."""
    if entry.shape[batch.ndim :].numel() > 1:
        return entry.reshape(*like.shape[:-1], 1)
    return entry.reshape(*batch.shape, *[1] * max(like.ndim - batch.ndim, 1))


def reward_and_discount(
    tensordict: TensorDictBase, keys: Any, gamma: Tensor, like: Tensor
) -> tuple[Tensor, Tensor]:
    """The reward and ``gamma ** steps``, in the dtype of ``like`` and to broadcast with it."""
    steps = tensordict.get(keys.steps_to_next_obs, None)
    discount = gamma if steps is None else gamma ** per_state(steps, tensordict, like)
    reward = per_state(tensordict.get("next")[keys.reward], tensordict, like)
    return reward.to(like.dtype), discount.to(like.dtype)


def backup(tensordict: TensorDictBase, keys: Any, gamma: Tensor, next_value: Tensor) -> Tensor:
    """``reward + gamma ** steps * next_value`` ``[..., M]``, or the reward at a termination."""
    after = tensordict.get("next")
    terminated = after.get(keys.terminated, None)
    terminated = after[keys.done] if terminated is None else terminated
    next_value = next_value.to(torch.promote_types(next_value.dtype, torch.float32))
    reward, discount = reward_and_discount(tensordict, keys, gamma, next_value)
    # Selecting, not multiplying: a terminal state's value may be anything, NaN included.
    ended = per_state(terminated, tensordict, next_value)
    return reward + torch.where(ended, 0, discount * next_value)


class NStepCheck:
    """Refuses n-step transitions whose rewards were summed with another gamma than the loss's."""

    def __init__(self) -> None:
        self._checked_gamma: Tensor | None = None

    def __call__(self, batch: TensorDictBase, steps_key: NestedKey, gamma: Tensor) -> None:
        if (steps := batch.get(steps_key, None)) is None:
            return
        # Only once: on a GPU the comparison stalls the update.
        if torch.compiler.is_compiling() or gamma is self._checked_gamma:
            return
        if (recorded := batch.get("gamma", None)) is not None:
            theirs = recorded.flatten().cpu().double() ** (1 / steps.flatten().cpu())
            if not torch.allclose(theirs, gamma.cpu().double(), atol=1e-5):
                raise ValueError(
                    f"the n-step rewards were summed with gamma={theirs[0]:.6g}, "
                    f"but the loss discounts with gamma={gamma:.6g}: give both the same"
                )
        self._checked_gamma = gamma
