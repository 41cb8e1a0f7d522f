"""Atari games under Dopamine's protocol, on ale-py's vector environment."""

import difflib
from functools import partial
from itertools import batched
from typing import Any

import numpy as np
import torch
from ale_py import roms
from ale_py.vector_env import AtariVectorEnv
from gymnasium.vector import AutoresetMode
from tensordict import NestedKey, TensorDict, TensorDictBase
from torch import Tensor
from torchrl.data import Bounded, Categorical, Composite

from torchrl_rqiqn.envs.batched import ENDINGS, BatchedEnv

FRAME_SKIP = 4
STACK_SHAPE = (4, 84, 84)


def rom_name(game: str) -> str:
    """ale-py's name for a game: ``BattleZone``, ``battlezone`` and ``battle_zone`` all work."""
    known = {name.replace("_", ""): name for name in roms.get_all_rom_ids()}
    wanted = game.lower().replace("_", "")
    if wanted not in known:
        close = difflib.get_close_matches(wanted, known, n=3, cutoff=0.4)
        raise ValueError(f"no Atari game is called {game!r}; the nearest are {', '.join(close)}")
    return known[wanted]


class AtariEnv(BatchedEnv):
    """Reads ``"action"`` and writes uint8 ``"pixels"`` ``[B, 4, 84, 84]`` and unclipped rewards.

    There are no no-op starts and no FIRE at a reset, and a lost life ends nothing. The emulators
    restart by themselves when a game ends, so only those can be reset singly.

    Args:
        group: this many games step as one, by default all. A group in which no ``"_step"`` is true
            stands still, so that one long episode need not keep every emulator busy.
    """

    restored = False
    """An emulator's state cannot be saved: after ``load_state_dict``, reset."""

    def __init__(
        self,
        game: str,
        num_envs: int = 1,
        *,
        sticky_actions: float = 0.25,
        max_steps: int = 27_000,
        threads: int = 1,
        group: int | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(num_envs)
        emulators = partial(
            AtariVectorEnv,
            rom_name(game),
            num_threads=threads,
            autoreset_mode=AutoresetMode.SAME_STEP,
            repeat_action_probability=sticky_actions,
            max_num_frames_per_episode=FRAME_SKIP * max_steps,
            frameskip=FRAME_SKIP,
            noop_max=0,
            use_fire_reset=False,
            reward_clipping=False,
            episodic_life=False,
            full_action_space=False,
        )
        groups = map(list, batched(range(num_envs), group or num_envs, strict=False))
        self._groups = [(rows, emulators(len(rows))) for rows in groups]
        self._pixels = np.zeros((num_envs, *STACK_SHAPE), np.uint8)
        actions: Any = self._groups[0][1].single_action_space
        pixels = Bounded(0, 255, STACK_SHAPE, dtype=torch.uint8)
        self.observation_spec = Composite(pixels=pixels).expand(num_envs)
        self.action_spec = Categorical(int(actions.n), (num_envs,))
        self._seeds, self._ended = np.random.default_rng(seed), np.zeros(num_envs, bool)

    def _set_seed(self, seed: int | None) -> None:
        self._seeds = np.random.default_rng(seed)

    def _restart(self, rows: Tensor | None) -> dict[NestedKey, Tensor]:
        if rows is None or (len(rows) == len(self._ended) and not self._ended.all()):
            seeds = self._seeds.integers(2**31 - 1, size=len(self._ended))
            for group, emulators in self._groups:
                self._pixels[group] = emulators.reset(seed=seeds[group])[0]
        elif not self._ended[rows.numpy()].all():
            raise RuntimeError("only games that have just ended can be reset singly")
        self._ended = np.zeros_like(self._ended)
        return self._entries(self._pixels.copy(), self._ended, self._ended)

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        actions, moving = tensordict.get("action").numpy(), tensordict.get("_step", None)
        reward, finals = np.zeros(len(actions), np.float32), []
        terminated, truncated = np.zeros((2, len(actions)), bool)
        for rows, emulators in self._groups:
            if moving is None or moving.numpy()[rows].any():
                *results, info = emulators.step(actions[rows])
                self._pixels[rows], reward[rows], terminated[rows], truncated[rows] = results
                if (ended := terminated[rows] | truncated[rows]).any():
                    finals.append(info["final_obs"][ended])
        self._ended, seen = terminated | truncated, self._pixels.copy()
        if finals:
            seen[self._ended] = np.concatenate(finals)
        entries = self._entries(seen, terminated, truncated)
        entries["reward"] = torch.from_numpy(reward).unsqueeze(-1)
        return TensorDict(entries, self.batch_size, self.device)

    def _entries(
        self, pixels: np.ndarray, terminated: np.ndarray, truncated: np.ndarray
    ) -> dict[NestedKey, Tensor]:
        flags = torch.from_numpy(np.stack([terminated, truncated, terminated | truncated]))
        return {
            "pixels": torch.from_numpy(pixels),
            **dict(zip(ENDINGS, flags.unsqueeze(-1), strict=True)),
        }

    def get_extra_state(self) -> dict[str, Any]:
        return {"seeds": self._seeds.bit_generator.state}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self._seeds.bit_generator.state = state["seeds"]
