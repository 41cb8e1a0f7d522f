"""The Bellman backup of a batch of one-step or n-step transitions."""

from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor


def next_state(tensordict: TensorDictBase) -> TensorDictBase:
    """The ``"next"`` entries, with recurrent sequences starting where the batch's own start."""
    state = tensordict.get("next")
    starts = tensordict.get("is_init", None)
    # TorchRL's slice samplers mark each slice's start in the root alone. Without the mark here,
    # the hidden state of one slice would run on into the next.
    return state if starts is None else state.copy().set("is_init", starts)


def backup(tensordict: TensorDictBase, keys: Any, gamma: Tensor, next_value: Tensor) -> Tensor:
    """``reward + gamma ** steps * next_value`` ``[..., M]``, or the reward at a termination."""
    column = (*tensordict.batch_size, 1)
    after = tensordict.get("next")
    terminated = after.get(keys.terminated, None)
    terminated = after[keys.done] if terminated is None else terminated
    steps = tensordict.get(keys.steps_to_next_obs, None)
    discount = gamma if steps is None else gamma ** steps.reshape(column)
    # Selecting, not multiplying: a terminal state's value may be anything, NaN included.
    future = torch.where(terminated.reshape(column), 0, discount.to(next_value.dtype) * next_value)
    return after[keys.reward].reshape(column).to(future.dtype) + future


def check_discount(tensordict: TensorDictBase, keys: Any, gamma: Tensor) -> None:
    """Refuses n-step rewards that were summed with another discount than ``gamma``."""
    recorded, steps = tensordict.get("gamma", None), tensordict.get(keys.steps_to_next_obs, None)
    if recorded is None or steps is None:
        return
    theirs = recorded.flatten().double() ** (1 / steps.flatten())
    if not torch.allclose(theirs, gamma.double(), atol=1e-5):
        raise ValueError(
            f"the n-step rewards were summed with gamma={theirs[0]:.6g}, "
            f"but the loss discounts with gamma={gamma:.6g}: give both the same"
        )
