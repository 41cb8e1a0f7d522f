"""Atari games under Dopamine's protocol, on ale-py's vector environment."""

import difflib
from typing import Any

import numpy as np
import torch
from ale_py import roms
from ale_py.vector_env import AtariVectorEnv
from gymnasium.vector import AutoresetMode
from tensordict import TensorDict, TensorDictBase
from torchrl.data import Bounded, Categorical, Composite, Unbounded
from torchrl.envs import EnvBase

FRAME_SKIP = 4
STACK_SHAPE = (4, 84, 84)
_ENDINGS = ("terminated", "truncated", "done")


def rom_name(game: str) -> str:
    """ale-py's name for a game: ``BattleZone``, ``battlezone`` and ``battle_zone`` all work."""
    known = {name.replace("_", ""): name for name in roms.get_all_rom_ids()}
    wanted = game.lower().replace("_", "")
    if wanted not in known:
        close = difflib.get_close_matches(wanted, known, n=3, cutoff=0.4)
        raise ValueError(f"no Atari game is called {game!r}; the nearest are {', '.join(close)}")
    return known[wanted]


class AtariEnv(EnvBase):
    """Reads ``"action"`` and writes uint8 ``"pixels"`` ``[B, 4, 84, 84]`` and unclipped rewards.

    There are no no-op starts and no FIRE at a reset, and a lost life ends nothing. The emulators
    restart by themselves when a game ends, so only those can be reset singly.
    """

    batch_locked = True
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
        super().__init__(device="cpu", batch_size=[num_envs])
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
        self.reward_spec = Unbounded((num_envs, 1))
        flags = {name: Categorical(2, (num_envs, 1), dtype=torch.bool) for name in _ENDINGS}
        self.done_spec = Composite(flags, shape=[num_envs])
        self._seeds, self._ended = np.random.default_rng(seed), np.zeros(num_envs, bool)

    def _set_seed(self, seed: int | None) -> None:
        self._seeds = np.random.default_rng(seed)

    def _reset(self, tensordict: TensorDictBase | None = None, **_: Any) -> TensorDictBase:
        chosen = None if tensordict is None else tensordict.get("_reset", None)
        if chosen is None or (chosen.all() and not self._ended.all()):
            seeds = self._seeds.integers(2**31 - 1, size=len(self._ended))
            self._pixels = self.emulators.reset(seed=seeds)[0]
        elif (chosen.numpy().ravel() & ~self._ended).any():
            raise RuntimeError("only games that have just ended can be reset singly")
        self._ended = np.zeros_like(self._ended)
        return self._output(self._pixels.copy(), self._ended, self._ended)

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        actions = tensordict.get("action").numpy()
        self._pixels, reward, terminated, truncated, info = self.emulators.step(actions)
        self._ended, seen = terminated | truncated, self._pixels.copy()
        if self._ended.any():
            seen[self._ended] = info["final_obs"][self._ended]
        output = self._output(seen, terminated, truncated)
        return output.set("reward", torch.tensor(reward, dtype=torch.float32).unsqueeze(-1))

    def _output(self, pixels: np.ndarray, terminated: np.ndarray, truncated: np.ndarray) -> Any:
        flags = torch.from_numpy(np.stack([terminated, truncated, terminated | truncated]))
        entries = dict(zip(_ENDINGS, flags.unsqueeze(-1), strict=True))
        return TensorDict({"pixels": torch.from_numpy(pixels), **entries}, self.batch_size, "cpu")

    def get_extra_state(self) -> dict[str, Any]:
        return {"seeds": self._seeds.bit_generator.state}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self._seeds.bit_generator.state = state["seeds"]
