"""Gymnasium environments as one batched TorchRL environment that can be saved.

TorchRL's ``GymEnv`` has no state to save, so a run on it cannot resume where it stopped. Here each
episode has its own seed, and a state is restored by playing the open episodes' actions again.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.data import Categorical, Composite, Unbounded
from torchrl.envs import EnvBase

from torchrl_rqiqn.envs.actions import action_codec
from torchrl_rqiqn.envs.gym_actions import MAX_ACTIONS, actions_of, mask_parts
from torchrl_rqiqn.envs.gym_spaces import leaves

_ENDINGS = ("terminated", "truncated", "done")
_KEPT_INFOS = 2**16


class LateMaskError(ValueError):
    """An environment that gave no mask at its first reset has given one since."""


class GymBatch(EnvBase):
    """``num_envs`` environments, stepped in turn in this process.

    It reads ``"action"``: int64 ``[B]``, or a box's numbers as float32 ``[B, n]``.
    It writes ``"observation"``, nested where the space is a dict or a tuple, and ``"action_mask"``
    if the info, the observation or a method ``action_masks()`` gives one.

    Args:
        late_masks: write masks even though a reset gives none.
        seed_bits: the size of each episode's seed. Many simulators take no more than 31.
        most_joint_actions: a multi-discrete space's combinations are numbered, up to this many.
            Beyond that, the action is its parts ``[B, parts]``.

    Attributes:
        restored: whether ``load_state_dict`` brought the open episodes back. If not, reset.
    """

    batch_locked = True

    def __init__(
        self,
        make: Callable[[], gymnasium.Env],
        num_envs: int = 1,
        seed: int | None = None,
        *,
        late_masks: bool = False,
        seed_bits: int = 31,
        most_joint_actions: int = MAX_ACTIONS,
    ) -> None:
        super().__init__(device="cpu", batch_size=[num_envs])
        self.envs = [first := make()]
        self.actions = actions_of(first.action_space, most_joint_actions)
        self._codec = action_codec(self.actions.spec)
        self.leaves = list(leaves(first.observation_space))
        self._asks_for_masks = first.has_wrapper_attr("action_masks")
        self.mask_example = self._given_mask(first, *first.reset(seed=0))
        self._masked = late_masks or self.mask_example is not None
        entries = {leaf.key: leaf.spec for leaf in self.leaves}
        if self._masked:
            entries["action_mask"] = Categorical(2, (self.actions.count,), dtype=torch.bool)
        self.envs += [make() for _ in range(num_envs - 1)]
        self.observation_spec = Composite(entries).expand(num_envs)
        self.action_spec = self.actions.spec.expand(num_envs, *self.actions.spec.shape)
        self.reward_spec = Unbounded((num_envs, 1))
        flags = {name: Categorical(2, (num_envs, 1), dtype=torch.bool) for name in _ENDINGS}
        self.done_spec = Composite(flags, shape=[num_envs])
        self._seeds, self._seed_limit = np.random.default_rng(seed), 2**seed_bits
        self._episodes: list[list[Any]] = [[] for _ in self.envs]  # a seed, then the actions
        self._seen: list[Any] = [None] * num_envs
        self._masks: list[Any] = [None] * num_envs
        self._ended = np.zeros(num_envs, bool)
        self._final_infos: deque[dict[str, Any]] = deque(maxlen=_KEPT_INFOS)
        self.restored, self.is_closed = True, False

    def _set_seed(self, seed: int | None) -> None:
        self._seeds = np.random.default_rng(seed)

    def skip_episodes(self, count: int) -> None:
        """Passes over that many episodes' seeds."""
        self._seeds.integers(self._seed_limit, size=count)

    def _rows(self, tensordict: TensorDictBase | None, key: str) -> Sequence[int]:
        chosen = None if tensordict is None else tensordict.get(key, None)
        return range(len(self.envs)) if chosen is None else np.flatnonzero(chosen.numpy()).tolist()

    def _reset(self, tensordict: TensorDictBase | None = None, **_: Any) -> TensorDictBase:
        for row in self._rows(tensordict, "_reset"):
            self._begin(row, int(self._seeds.integers(self._seed_limit)))
        return self._output(np.zeros((3, len(self.envs), 1), bool))

    def _begin(self, row: int, seed: int) -> None:
        self._episodes[row] = [seed]
        self._observe(row, *self.envs[row].reset(seed=seed))

    def _act(self, row: int, action: Any) -> tuple[float, bool, bool]:
        seen, reward, terminated, truncated, info = self.envs[row].step(self.actions[action])
        self._episodes[row].append(action)
        terminated, truncated = bool(terminated), bool(truncated)
        self._observe(row, seen, info, terminated or truncated)
        try:
            return float(np.asarray(reward).item()), terminated, truncated
        except (TypeError, ValueError):
            raise ValueError(
                f"the environment's reward must be one number, not {reward!r}"
            ) from None

    def _observe(self, row: int, seen: Any, info: dict[str, Any], ended: bool = False) -> None:
        self._seen[row], self._ended[row] = seen, ended
        if ended:
            self._final_infos.append(_numbers_in(info))
        self._masks[row] = mask = self._given_mask(self.envs[row], seen, info)
        if mask is not None:
            self.mask_example = mask
            if not self._masked:
                raise LateMaskError(
                    "the environment gave an action_mask, but none at its first reset: give one "
                    "there too, or set env.late_masks=true (late_masks=True for GymBatch)"
                )

    def _stacked(self, masks: list[list[np.ndarray]]) -> Tensor:
        parts = zip(*masks, strict=True)
        return self.actions.allowed([torch.from_numpy(np.array(part)) for part in parts])

    def _allowed(self) -> Tensor:
        """``[B, actions]``. Where no mask was given, every action is allowed."""
        allowed = np.ones((len(self.envs), self.actions.count), bool)
        if rows := [row for row, mask in enumerate(self._masks) if mask is not None]:
            allowed[rows] = self._stacked([self._masks[row] for row in rows]).numpy()
        parts = np.split(allowed, np.cumsum(self._codec.sizes[:-1], dtype=int), 1)
        if not all((part.any(1) | self._ended).all() for part in parts):
            raise ValueError("an action_mask allows no action, yet its episode goes on")
        return torch.from_numpy(allowed)

    def _given_mask(self, env: gymnasium.Env, seen: Any, info: dict[str, Any]) -> Any:
        mask = info.get("action_mask", info.get("action_masks"))
        if mask is None and isinstance(seen, dict):
            mask = seen.get("action_mask")
        if mask is None and self._asks_for_masks:
            mask = env.get_wrapper_attr("action_masks")()
        return None if mask is None else mask_parts(mask)

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        actions = tensordict.get("action").tolist()
        results = np.zeros((4, len(self.envs), 1), np.float32)
        for row in self._rows(tensordict, "_step"):
            reward, terminated, truncated = self._act(row, actions[row])
            results[:, row, 0] = reward, terminated, truncated, terminated or truncated
        return self._output(results[1:].astype(bool), reward=torch.from_numpy(results[0]))

    def _output(self, endings: np.ndarray, **entries: Tensor) -> TensorDictBase:
        entries.update(zip(_ENDINGS, map(torch.from_numpy, endings), strict=True))
        if self._masked:
            entries["action_mask"] = self._allowed()
        seen = {leaf.key: leaf.stack(self._seen) for leaf in self.leaves}
        return TensorDict(entries | seen, self.batch_size, self.device)

    def rand_action(self, tensordict: TensorDictBase | None = None) -> TensorDictBase:
        """Writes a random allowed action for each environment."""
        tensordict = super().rand_action(tensordict)
        if self._masked:
            allowed = self._allowed()
            tensordict.set("action", self._codec.random(torch.rand(allowed.shape), allowed))
        return tensordict

    def pop_final_infos(self) -> list[dict[str, Any]]:
        """The numbers in the last info of each episode that has ended since the last call."""
        infos = list(self._final_infos)
        self._final_infos.clear()
        return infos

    def get_extra_state(self) -> dict[str, Any]:
        seen = self._output(np.zeros((3, len(self.envs), 1), bool)) if self._episodes[0] else None
        return {
            "seeds": self._seeds.bit_generator.state,
            "episodes": [list(episode) for episode in self._episodes],
            "seen": None if seen is None else seen.to_dict(),
        }

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self._seeds.bit_generator.state = state["seeds"]
        if state["seen"] is None:
            return
        self.restored = False
        for row, (seed, *actions) in enumerate(state["episodes"]):
            self._begin(row, seed)
            for action in actions:
                # An episode that does not repeat from its seed may now end, or forbid the action.
                mask = self._masks[row]
                columns = mask and self._codec.columns(torch.tensor(action))
                forbidden = mask and not self._stacked([mask])[0, columns].all()
                if forbidden or any(self._act(row, action)[1:]):
                    self._final_infos.clear()
                    return
        now, then = self.get_extra_state()["seen"], state["seen"]
        self.restored = bool((TensorDict(now) == TensorDict(then)).all())

    def close(self, *, raise_if_closed: bool = False) -> None:
        if not self.is_closed:
            for env in self.envs:
                env.close()
        self.is_closed = True


def _numbers_in(info: dict[str, Any]) -> dict[str, Any]:
    numeric = (bool, int, float, np.bool_, np.integer, np.floating)
    return {
        str(name): np.asarray(value).item()
        for name, value in info.items()
        if isinstance(value, numeric)
        or (isinstance(value, np.ndarray) and not value.ndim and value.dtype.kind in "biuf")
    }
