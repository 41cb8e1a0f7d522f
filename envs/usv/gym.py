"""The boat for Gymnasium. Importing this module registers ``USV-v0``, single and vector."""

from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from matplotlib.figure import Figure
from tensordict import TensorDict, TensorDictBase

from torchrl_rqiqn._flipbook import Flipbook
from torchrl_rqiqn.envs.usv.boat import ACTIONS
from torchrl_rqiqn.envs.usv.env import OUTCOMES, USVEnv
from torchrl_rqiqn.envs.usv.rendering import BoatView
from torchrl_rqiqn.envs.usv.settings import Physics, SceneRules

_METADATA = {"render_modes": ["rgb_array"], "render_fps": 10}
_TIME_LIMIT, _NO_LIMIT = 1000, 2**31 - 1
_LARGEST = float(np.finfo(np.float32).max)


class USVVectorEnv(VectorEnv):
    """Boats over one :class:`USVEnv`, whose arguments it takes.

    An ended boat resets at its next step. The info has ``success``, ``success_strict`` and
    ``collision``. ``compile=True`` calls :meth:`USVEnv.compile`.
    """

    metadata = {**_METADATA, "autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(
        self,
        num_envs: int = 1,
        render_mode: str | None = None,
        max_episode_steps: int | None = None,
        compile: bool = False,
        **options: Any,
    ) -> None:
        if max_episode_steps is not None:
            options.setdefault(
                "max_steps", _NO_LIMIT if max_episode_steps < 0 else max_episode_steps
            )
        for name, kind in (("physics", Physics), ("rules", SceneRules)):
            if isinstance(options.get(name), dict):  # as a config or a dataset has them
                options[name] = kind(**options[name])
        self.boats = USVEnv(num_envs, **options)
        self.num_envs, self.render_mode = num_envs, render_mode
        if compile:
            self.boats.compile()
        size = self.boats.observation_spec["observation"].shape[1:]
        self.single_observation_space = gymnasium.spaces.Box(-_LARGEST, _LARGEST, tuple(size))
        self.single_action_space = (
            gymnasium.spaces.Box(-1, 1, (2,))
            if self.boats.continuous
            else gymnasium.spaces.Discrete(ACTIONS)
        )
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._views: dict[int, tuple[BoatView, Flipbook]] = {}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.boats.set_seed(seed)
        if (chosen := (options or {}).get("reset_mask")) is None:
            self._latest, self._views = self.boats.reset(), {}
        elif np.shape(chosen) != (self.num_envs,):
            raise ValueError(
                f"reset_mask must have shape ({self.num_envs},), not {np.shape(chosen)}"
            )
        else:
            self._reset_some(torch.as_tensor(chosen, device=self.boats.device).bool()[:, None])
        return self._array("observation").astype(np.float32), self._info()

    def _reset_some(self, chosen: torch.Tensor) -> None:
        self._latest = self.boats.reset(self._latest.exclude("reward").set("_reset", chosen))
        self._views = {row: view for row, view in self._views.items() if not chosen[row]}

    def step(
        self, actions: Any
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        ended = self._latest["done"]
        action = torch.as_tensor(np.asarray(actions), device=self.boats.device)
        step = self.boats.step(TensorDict(action=action, batch_size=[self.num_envs]))
        self._latest = step["next"]
        if ended.any():
            reward = self._latest["reward"].masked_fill(ended, 0)
            self._reset_some(ended)
            self._latest.set("reward", reward)
        reward, terminated, truncated = (
            self._array(key)[:, 0] for key in ("reward", "terminated", "truncated")
        )
        observation = self._array("observation").astype(np.float32)
        return observation, reward.astype(float), terminated, truncated, self._info()

    def _array(self, key: str) -> np.ndarray:
        return self._latest[key].cpu().numpy().copy()

    def _info(self) -> dict[str, Any]:
        present = {f"_{name}": np.ones(self.num_envs, bool) for name in OUTCOMES}
        return {**{name: self._array(name)[:, 0] for name in OUTCOMES}, **present}

    def render(self) -> Any:
        """One uint8 image ``[H, W, 3]`` for each boat."""
        if self.render_mode is None:
            return None
        return tuple(self._draw(row, self._latest[row]) for row in range(self.num_envs))

    def _draw(self, row: int, state: TensorDictBase) -> np.ndarray:
        if row not in self._views:
            figure = Figure(figsize=(4, 4), dpi=100, layout="constrained")
            scene = self.boats.world.take(slice(row, row + 1)).as_scenes()
            view = BoatView(figure.add_subplot(), scene, self.boats.physics)
            self._views[row] = view, Flipbook(figure)
        view, book = self._views[row]
        return book.frame(view.show(state["pose"], state["observation"]))


class USVGymEnv(gymnasium.Env):
    """One boat; the arguments are :class:`USVVectorEnv`'s. Gymnasium's wrapper limits the time."""

    metadata = _METADATA

    def __init__(self, render_mode: str | None = None, **options: Any) -> None:
        if options.get("max_steps", 0) > _TIME_LIMIT:
            raise ValueError(f"for more than {_TIME_LIMIT:,} steps, give max_episode_steps instead")
        options.setdefault("max_episode_steps", -1)
        self._vector, self.render_mode = USVVectorEnv(1, render_mode, **options), render_mode
        self.observation_space = self._vector.single_observation_space
        self.action_space = self._vector.single_action_space

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        observation, info = self._vector.reset(seed=seed)
        return observation[0], _single(info)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self._vector.step([action])
        return (
            observation[0],
            float(reward[0]),
            bool(terminated[0]),
            bool(truncated[0]),
            _single(info),
        )

    def render(self) -> Any:
        return self.render_mode and self._vector.render()[0]


def _single(info: dict[str, Any]) -> dict[str, Any]:
    return {name: bool(info[name][0]) for name in OUTCOMES}


gymnasium.register(
    "USV-v0",
    f"{__name__}:USVGymEnv",
    vector_entry_point=f"{__name__}:USVVectorEnv",
    max_episode_steps=_TIME_LIMIT,
)
