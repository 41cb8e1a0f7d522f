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
from tensordict import NestedKey, TensorDict, TensorDictBase
from torch import Tensor
from torchrl.data import Categorical, Composite

from torchrl_rqiqn._checks import at_least
from torchrl_rqiqn.envs.actions import action_codec
from torchrl_rqiqn.envs.batched import ENDINGS, BatchedEnv
from torchrl_rqiqn.envs.gym_actions import MAX_ACTIONS, actions_of
from torchrl_rqiqn.envs.gym_spaces import leaves
from torchrl_rqiqn.envs.simulators import Outcome, SharedSimulators, Simulators

_KEPT_INFOS = 2**16


class LateMaskError(ValueError):
    """An environment that gave no mask at its first reset has given one since."""


class GymBatch(BatchedEnv):
    """``num_envs`` environments, stepped in turn.

    It reads ``"action"``: int64 ``[B]``, or a box's numbers as float32 ``[B, n]``.
    It writes ``"observation"``, nested where the space is a dict or a tuple, and ``"action_mask"``
    if the info, the observation or a method ``action_masks()`` gives one.

    Args:
        late_masks: write masks even though a reset gives none.
        seed_bits: the size of each episode's seed. Many simulators take no more than 31.
        most_joint_actions: a multi-discrete space's combinations are numbered, up to this many.
            Beyond that, the action is its parts ``[B, parts]``.
        processes: share the environments among that many, this one included. The episodes are the
            same, unless an environment draws from a global random generator.

    Attributes:
        envs: those in this process.
        restored: whether ``load_state_dict`` brought the open episodes back. If not, reset.
    """

    def __init__(
        self,
        make: Callable[[], gymnasium.Env],
        num_envs: int = 1,
        seed: int | None = None,
        *,
        late_masks: bool = False,
        seed_bits: int = 31,
        most_joint_actions: int = MAX_ACTIONS,
        processes: int = 1,
    ) -> None:
        at_least(1, processes=processes)
        super().__init__(num_envs)
        self.envs = [first := make()]
        self.actions = actions_of(first.action_space, most_joint_actions)
        self._codec = action_codec(self.actions.spec)
        self.leaves = list(leaves(first.observation_space))
        self.mask_example = Simulators({0: first}).reset({0: 0})[0].mask
        self._masked = late_masks or self.mask_example is not None
        entries = {leaf.key: leaf.spec for leaf in self.leaves}
        if self._masked:
            entries["action_mask"] = Categorical(2, (self.actions.count,), dtype=torch.bool)
        count = min(processes, num_envs)
        own, *others = (range(row, num_envs, count) for row in range(count))
        self.envs += [make() for _ in own[1:]]
        local = dict(zip(own, self.envs, strict=True))
        self.simulators = (
            SharedSimulators(local, make, others, seed) if others else Simulators(local)
        )
        self.observation_spec = Composite(entries).expand(num_envs)
        self.action_spec = self.actions.spec.expand(num_envs, *self.actions.spec.shape)
        self._seeds, self._seed_limit = np.random.default_rng(seed), 2**seed_bits
        self._episodes: list[list[Any]] = [[] for _ in range(num_envs)]  # a seed, then the actions
        self._seen: list[Any] = [None] * num_envs
        self._masks: list[Any] = [None] * num_envs
        self._ended = [False] * num_envs
        self._final_infos: deque[dict[str, Any]] = deque(maxlen=_KEPT_INFOS)
        self.restored, self.is_closed = True, False

    def _set_seed(self, seed: int | None) -> None:
        self._seeds = np.random.default_rng(seed)

    def skip_episodes(self, count: int) -> None:
        """Passes over that many episodes' seeds."""
        self._seeds.integers(self._seed_limit, size=count)

    def _rows(self, rows: Tensor | None) -> Sequence[int]:
        return range(len(self._seen)) if rows is None else rows.tolist()

    def _restart(self, rows: Tensor | None) -> dict[NestedKey, Tensor]:
        self._begin({row: int(self._seeds.integers(self._seed_limit)) for row in self._rows(rows)})
        return self._entries()

    def _begin(self, seeds: dict[int, int]) -> None:
        for row, outcome in self.simulators.reset(seeds).items():
            self._episodes[row] = [seeds[row]]
            self._observe(row, outcome)

    def _act(self, actions: Any, rows: Sequence[int]) -> dict[int, Outcome]:
        outcomes = self.simulators.step({row: self.actions[actions[row]] for row in rows})
        for row, outcome in outcomes.items():
            self._episodes[row].append(actions[row])
            self._observe(row, outcome)
        return outcomes

    def _observe(self, row: int, outcome: Outcome) -> None:
        self._seen[row], self._masks[row] = outcome.observation, outcome.mask
        self._ended[row] = outcome.final_info is not None
        if outcome.final_info is not None:
            self._final_infos.append(outcome.final_info)
        if outcome.mask is not None:
            self.mask_example = outcome.mask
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
        allowed = np.ones((len(self._seen), self.actions.count), bool)
        if rows := [row for row, mask in enumerate(self._masks) if mask is not None]:
            allowed[rows] = self._stacked([self._masks[row] for row in rows]).numpy()
        parts = np.split(allowed, np.cumsum(self._codec.sizes[:-1], dtype=int), 1)
        if not all((part.any(1) | np.array(self._ended)).all() for part in parts):
            raise ValueError("an action_mask allows no action, yet its episode goes on")
        return torch.from_numpy(allowed)

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        actions, moving = tensordict.get("action").tolist(), tensordict.get("_step", None)
        rows = self._rows(None if moving is None else moving.view(-1).nonzero().view(-1))
        results = [(0.0, False, False, False)] * len(actions)
        for row, (_, _, reward, terminated, truncated, _) in self._act(actions, rows).items():
            results[row] = reward, terminated, truncated, terminated or truncated
        columns = np.array(results, np.float32).T[..., None]
        entries = self._entries(columns[1:].astype(bool, order="C"))
        entries["reward"] = torch.from_numpy(columns[0].copy())
        return TensorDict(entries, self.batch_size, self.device)

    def _entries(self, endings: np.ndarray | None = None) -> dict[NestedKey, Tensor]:
        endings = np.zeros((3, len(self._seen), 1), bool) if endings is None else endings
        entries: dict[NestedKey, Tensor] = dict(
            zip(ENDINGS, map(torch.from_numpy, endings), strict=True)
        )
        if self._masked:
            entries["action_mask"] = self._allowed()
        return entries | {leaf.key: leaf.stack(self._seen) for leaf in self.leaves}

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
        seen = TensorDict(self._entries()) if self._episodes[0] else None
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
            self._begin({row: seed})
            for action in actions:
                # An episode that does not repeat from its seed may now end, or forbid the action.
                mask = self._masks[row]
                columns = mask and self._codec.columns(torch.tensor(action))
                forbidden = mask and not self._stacked([mask])[0, columns].all()
                if forbidden or self._act({row: action}, [row])[row].final_info is not None:
                    self._final_infos.clear()
                    return
        now, then = self.get_extra_state()["seen"], state["seen"]
        self.restored = bool((TensorDict(now) == TensorDict(then)).all())

    def close(self, *, raise_if_closed: bool = False) -> None:
        if not self.is_closed:
            self.simulators.close()
        self.is_closed = True
