"""Exact n-step transitions.

TorchRL's ``MultiStep`` cuts its windows short at each batch's end. Its transform waits for whole
ones, but does not save the steps that it holds back. Neither stops before an exploring step.
"""

from typing import Any

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase
from torch import Tensor

from torchrl_rqiqn._checks import within

MAX_STEPS = 100


def n_step_transitions(
    batch: TensorDictBase,
    n: int,
    gamma: float,
    reward_key: NestedKey = "reward",
    done_key: NestedKey = "done",
    cut_key: NestedKey | None = None,
    keep_first: bool = False,
    length: int | None = None,
) -> TensorDictBase:
    """Gives each step of ``batch`` ``[..., T]`` the ``"next"`` entries of up to ``n`` steps later.

    A window stops at an episode's end, at a change of the collector's trajectory id, and at the
    batch's end. The reward becomes the window's discounted sum; ``"steps_to_next_obs"``
    ``[..., T]`` is its length, and ``"gamma"`` the discount after it.

    Args:
        cut_key: a flag ``[..., T]``, such as ``"explored"``; windows also stop before those steps.
            Otherwise an action is blamed for the random actions that followed it.
        keep_first: keep each step's own ``"next"`` entries too, as ``"one_step"``.
        length: give only the first so many of the T steps.

    Example:
        >>> ends = torch.tensor([[False], [False], [True]])
        >>> batch = TensorDict({"next": {"reward": torch.ones(3, 1), "done": ends}}, [3])
        >>> n_step_transitions(batch, 3, gamma=0.5)["next", "reward"].flatten()
        tensor([1.7500, 1.5000, 1.0000])
    """
    after = batch.get("next")
    reward = after[reward_key].reshape(batch.numel(), -1)  # a column for each agent
    stop = after[done_key].reshape(*batch.shape, -1).any(-1)
    stop[..., -1] = True
    ids = batch.get(("collector", "traj_ids"), None)
    # A collector leaves its own entries, the policy's and the environment's on their own devices.
    if ids is not None:
        stop[..., :-1] |= (ids[..., :-1] != ids[..., 1:]).to(stop.device)
    if cut_key is not None:
        stop[..., :-1] |= batch[cut_key].reshape(*batch.shape, -1).any(-1)[..., 1:].to(stop.device)
    goes_on = ~stop.reshape(-1)

    starts = batch[..., :length]
    rows = torch.arange(len(reward), device=reward.device).view(batch.shape)
    first = last = rows[..., :length].reshape(-1)
    total = reward[first]
    for step in range(1, n):
        extended = goes_on[last]
        last = last + extended
        total = total + torch.where(extended.unsqueeze(-1), gamma**step * reward[last], 0)
    steps = (last - first + 1).view(starts.shape)

    def at_last(entry: Tensor) -> Tensor:
        # For images, index_select is several times faster than indexing.
        picked = entry.flatten(0, batch.ndim - 1).index_select(0, last.to(entry.device))
        return picked.unflatten(0, starts.shape)

    after = after.apply(at_last, batch_size=[*starts.shape, *after.shape[batch.ndim :]])
    after.set(reward_key, total.view_as(after[reward_key]))
    result = starts.copy().set("one_step", starts.get("next")) if keep_first else starts.copy()
    return result.set("next", after).update({"steps_to_next_obs": steps, "gamma": gamma**steps})


class HeldBack:
    """The last steps of successive batches ``[..., T]``, which wait for the next one."""

    def __init__(self) -> None:
        self._pending: TensorDictBase | None = None

    def _after_pending(self, batch: TensorDictBase) -> TensorDictBase:
        if self._pending is None:
            return batch
        # A loaded state is on the CPU, and a collector's batch may name no device of its own.
        pending = self._pending.apply(
            lambda own, new: own.to(new.device), batch, device=batch.device
        )
        return torch.cat([pending, batch], -1)

    def state_dict(self) -> dict[str, Any]:
        if self._pending is None:
            return {}
        return {"pending": self._pending.to_dict(), "shape": list(self._pending.shape)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._pending = TensorDict(state["pending"], state["shape"]) if state else None


class NStep(HeldBack):
    """Turns a collector's successive batches ``[..., T]`` into n-step transitions.

    Call it on each batch before flattening it, or pass it to a collector as ``postproc``. It holds
    back the last ``n - 1`` steps until their windows are whole, so the first result is that much
    shorter than its input.

    Args:
        gamma: the discount; the losses refuse one that differs from theirs.
        keys: the other arguments of :func:`n_step_transitions`.
    """

    def __init__(self, n: int, gamma: float, **keys: Any) -> None:
        within(1, MAX_STEPS, n_step=n)
        within(0, 1, gamma=gamma)
        super().__init__()
        self.n, self.gamma, self.keys = n, gamma, keys

    def __call__(self, batch: TensorDictBase) -> TensorDictBase:
        if self.n == 1:
            return batch
        batch = self._after_pending(batch)
        ready = max(batch.shape[-1] - (self.n - 1), 0)
        self._pending = batch[..., ready:].clone()
        return n_step_transitions(batch, self.n, self.gamma, **self.keys, length=ready)

    def flush(self) -> TensorDictBase | None:
        """The steps held back, with shorter windows, as if every open episode were truncated."""
        pending, self._pending = self._pending, None
        if pending is None:
            return None
        return n_step_transitions(pending, self.n, self.gamma, **self.keys)
