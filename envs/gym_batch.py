"""Gymnasium environments as one batched TorchRL environment that can be saved.

TorchRL's ``GymEnv`` has no state to save, so a run on it cannot resume where it stopped. Here each
episode has its own seed, and a state is restored by playing the open episodes' actions again.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from tensordict import TensorDict, TensorDictBase
from torchrl.data import Bounded, Categorical, Composite, MultiCategorical, TensorSpec, Unbounded
from torchrl.envs import EnvBase

MAX_ACTIONS = 4096
_ENDINGS = ("terminated", "truncated", "done")


class GymBatch(EnvBase):
    """``num_envs`` environments with discrete actions, stepped in turn in this process.

    It reads ``"action"`` (int64 ``[B]``; the combinations of a multi-discrete space are numbered).
    It writes ``"observation"``, nested where the space is a dict or a tuple, and ``"action_mask"``
    if the info or the observation has one.

    Attributes:
        restored: whether ``load_state_dict`` brought the open episodes back. If not, reset.
    """

    batch_locked = True

    def __init__(
        self, make: Callable[[], gymnasium.Env], num_envs: int = 1, seed: int | None = None
    ) -> None:
        super().__init__(device="cpu", batch_size=[num_envs])
        first = make()
        actions, self._to_action = _numbered(first.action_space)
        self._space = first.observation_space
        entries = {"observation": _spec(self._space)}
        self._masked = _mask(*first.reset(seed=0)) is not None
        if self._masked:
            entries["action_mask"] = Categorical(2, (actions,), dtype=torch.bool)
        self.envs = [first, *(make() for _ in range(num_envs - 1))]
        self.observation_spec = Composite(entries).expand(num_envs)
        self.action_spec = Categorical(actions, (num_envs,))
        self.reward_spec = Unbounded((num_envs, 1))
        flags = {name: Categorical(2, (num_envs, 1), dtype=torch.bool) for name in _ENDINGS}
        self.done_spec = Composite(flags, shape=[num_envs])
        self._seeds = np.random.default_rng(seed)
        self._episodes: list[list[int]] = [[] for _ in self.envs]  # a seed, then the actions
        self._latest: list[tuple[Any, dict[str, Any]]] = [(None, {})] * num_envs
        self.restored, self.is_closed = True, False

    def _set_seed(self, seed: int | None) -> None:
        self._seeds = np.random.default_rng(seed)

    def _rows(self, tensordict: TensorDictBase | None, key: str) -> Sequence[int]:
        chosen = None if tensordict is None else tensordict.get(key, None)
        return range(len(self.envs)) if chosen is None else np.flatnonzero(chosen.numpy()).tolist()

    def _reset(self, tensordict: TensorDictBase | None = None, **_: Any) -> TensorDictBase:
        for row in self._rows(tensordict, "_reset"):
            self._begin(row, int(self._seeds.integers(2**63)))
        return self._output(np.zeros((3, len(self.envs), 1), bool))

    def _begin(self, row: int, seed: int) -> None:
        self._episodes[row], self._latest[row] = [seed], self.envs[row].reset(seed=seed)

    def _act(self, row: int, action: int) -> tuple[float, bool, bool]:
        seen, reward, terminated, truncated, info = self.envs[row].step(self._to_action(action))
        self._episodes[row].append(action)
        self._latest[row] = seen, info
        return float(reward), terminated, truncated

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        actions = tensordict.get("action").tolist()
        results = np.zeros((4, len(self.envs), 1), np.float32)
        for row in self._rows(tensordict, "_step"):
            reward, terminated, truncated = self._act(row, actions[row])
            results[:, row, 0] = reward, terminated, truncated, terminated or truncated
        return self._output(results[1:].astype(bool), reward=torch.from_numpy(results[0]))

    def _output(self, endings: np.ndarray, **entries: Any) -> TensorDictBase:
        entries.update(zip(_ENDINGS, map(torch.from_numpy, endings), strict=True))
        entries["observation"] = _stack(self._space, [seen for seen, _ in self._latest])
        if self._masked:
            # Some environments give no mask with a final observation.
            everything = np.ones(self.action_spec.n)
            masks = [everything if (m := _mask(*pair)) is None else m for pair in self._latest]
            entries["action_mask"] = torch.from_numpy(np.array(masks, bool))
        return TensorDict(entries, self.batch_size, self.device)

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
            if any(any(self._act(row, action)[1:]) for action in actions):
                return
        now, then = self.get_extra_state()["seen"], state["seen"]
        self.restored = bool((TensorDict(now) == TensorDict(then)).all())

    def close(self, *, raise_if_closed: bool = False) -> None:
        for env in self.envs:
            env.close()
        self.is_closed = True


def _mask(observation: Any, info: dict[str, Any]) -> Any:
    inside = observation.get("action_mask") if isinstance(observation, dict) else None
    return info.get("action_mask", inside)


def _numbered(space: spaces.Space) -> tuple[int, Callable[[int], Any]]:
    """How many actions there are, and how an index becomes one."""
    if isinstance(space, spaces.Discrete):
        start = int(space.start)
        return int(space.n), lambda index: index + start
    if isinstance(space, spaces.MultiBinary):
        space = spaces.MultiDiscrete(np.full(space.shape, 2), dtype=np.int8)
    if not isinstance(space, spaces.MultiDiscrete):
        raise ValueError(
            f"these agents need discrete actions, and this task has {space}; for continuous "
            "control use QuantileCritic with a TorchRL actor, as in docs/examples/pendulum.py"
        )
    grid, sizes = space, space.nvec.flatten().tolist()
    if math.prod(sizes) > MAX_ACTIONS:
        raise ValueError(f"{space} has more than {MAX_ACTIONS:,} combinations of actions")
    return (
        math.prod(sizes),
        lambda index: (
            grid.start + np.reshape(np.unravel_index(index, sizes), grid.shape).astype(grid.dtype)
        ),
    )


def _children(space: spaces.Space) -> dict[Any, spaces.Space] | None:
    if isinstance(space, spaces.Tuple):
        return dict(enumerate(space.spaces))
    return dict(space.spaces) if isinstance(space, spaces.Dict) else None


def _is_image(space: spaces.Space) -> bool:
    is_box = isinstance(space, spaces.Box)
    return is_box and space.dtype == np.uint8 and len(space.shape or ()) in (2, 3)


def _spec(space: spaces.Space) -> TensorSpec:
    if (children := _children(space)) is not None:
        return Composite({str(name): _spec(child) for name, child in children.items()})
    if isinstance(space, spaces.Discrete):
        return Categorical(int(space.n))
    if isinstance(space, spaces.MultiDiscrete):
        return MultiCategorical(torch.as_tensor(space.nvec.astype(np.int64)), shape=space.shape)
    if isinstance(space, spaces.MultiBinary):
        return Bounded(0, 1, space.shape, dtype=torch.float32)
    if not isinstance(space, spaces.Box):
        raise ValueError(f"observations from {space} are not supported; wrap them into arrays")
    if _is_image(space):
        return Bounded(0, 255, (*space.shape, 1)[:3], dtype=torch.uint8)
    low, high = (torch.as_tensor(end.astype(np.float64)).float() for end in (space.low, space.high))
    return Bounded(low, high, space.shape, dtype=torch.float32)


def _stack(space: spaces.Space, items: list[Any]) -> Any:
    if (children := _children(space)) is not None:
        return {
            str(name): _stack(child, [item[name] for item in items])
            for name, child in children.items()
        }
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return torch.from_numpy(np.array(items, np.int64) - space.start.astype(np.int64))
    if _is_image(space):
        images = torch.from_numpy(np.array(items, np.uint8))
        return images if images.ndim == 4 else images.unsqueeze(-1)
    return torch.from_numpy(np.array(items, np.float32))
