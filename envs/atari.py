"""Atari games under Dopamine's protocol, on ale-py's vector environment."""

import difflib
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
        seed: int | None = None,
    ) -> None:
        super().__init__(num_envs)
        self.emulators = AtariVectorEnv(
            rom_name(game),
            num_envs,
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
        actions: Any = self.emulators.single_action_space
        pixels = Bounded(0, 255, STACK_SHAPE, dtype=torch.uint8)
        self.observation_spec = Composite(pixels=pixels).expand(num_envs)
        self.action_spec = Categorical(int(actions.n), (num_envs,))
        self._seeds, self._ended = np.random.default_rng(seed), np.zeros(num_envs, bool)

    def _set_seed(self, seed: int | None) -> None:
        self._seeds = np.random.default_rng(seed)

    def _restart(self, rows: Tensor | None) -> dict[NestedKey, Tensor]:
        if rows is None or (len(rows) == len(self._ended) and not self._ended.all()):
            seeds = self._seeds.integers(2**31 - 1, size=len(self._ended))
            self._pixels = self.emulators.reset(seed=seeds)[0]
        elif not self._ended[rows.numpy()].all():
            raise RuntimeError("only games that have just ended can be reset singly")
        self._ended = np.zeros_like(self._ended)
        return self._entries(self._pixels.copy(), self._ended, self._ended)

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        actions = tensordict.get("action").numpy()
        self._pixels, reward, terminated, truncated, info = self.emulators.step(actions)
        self._ended, seen = terminated | truncated, self._pixels.copy()
        if self._ended.any():
            seen[self._ended] = info["final_obs"][self._ended]
        entries = self._entries(seen, terminated, truncated)
        entries["reward"] = torch.tensor(reward, dtype=torch.float32).unsqueeze(-1)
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
