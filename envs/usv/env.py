"""The boat task as a batched TorchRL environment."""

from collections.abc import Sequence
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.data import Bounded, Categorical, Composite, Unbounded

from torchrl_rqiqn._checks import at_least, within
from torchrl_rqiqn._compiled import is_build_failure, report_failure
from torchrl_rqiqn.envs.batched import ENDINGS, BatchedEnv
from torchrl_rqiqn.envs.usv.boat import ACTIONS, CompiledAdvance, World, advance, first_observation
from torchrl_rqiqn.envs.usv.pool import ScenePool
from torchrl_rqiqn.envs.usv.scenes import Scenes
from torchrl_rqiqn.envs.usv.settings import MAX_BEAM_TESTS, MAX_BOATS, Physics, SceneRules, Stage

OUTCOMES = ("success", "success_strict", "collision")


class USVEnv(BatchedEnv):
    """B boats, each steering to its goal through unseen vortices and past obstacles.

    It reads ``"action"`` (int64 ``[B]``) and writes ``"observation"`` ``[B, 26]``, ``"reward"``,
    ``"success"``, ``"success_strict"`` and ``"collision"`` ``[B, 1]``, and ``"pose"`` ``[B, 4]``:
    the true x, y, heading and speed, which are for pictures, not for policies.

    Args:
        num_envs: how many boats; each gets a fresh random scene at every reset.
        scenes: fixed scenes instead, one boat in each.
        draw_from: scenes of which each reset takes one at random, in place of drawing by rules.
        substeps: physics steps in one action.
        max_steps: actions after which an episode is truncated.
        physics: also an attribute, which may be changed at any time (but for ``beams``).
        rules: how random scenes are drawn.
        curriculum: stages that replace the rules' counts as ``frames``, the steps of all boats
            together, pass their marks.
        continuous: the action is thrust and rudder ``[B, 2]``, as shares from -1 to 1 of the most
            that a discrete action gives.

    Example:
        >>> env = USVEnv(num_envs=4)
        >>> env.rollout(3)["next", "observation"].shape
        torch.Size([4, 3, 26])
    """

    def __init__(
        self,
        num_envs: int | None = None,
        *,
        scenes: Scenes | None = None,
        draw_from: Scenes | None = None,
        substeps: int = 10,
        max_steps: int = 1000,
        physics: Physics | None = None,
        rules: SceneRules | None = None,
        curriculum: Sequence[Stage] = (),
        dtype: torch.dtype = torch.float32,
        device: torch.device | str = "cpu",
        seed: int | None = None,
        continuous: bool = False,
    ) -> None:
        if scenes is not None and (num_envs not in (None, len(scenes)) or rules or curriculum):
            raise ValueError("fixed scenes have one boat each: drop num_envs, rules and curriculum")
        if draw_from is not None and (scenes is not None or rules or curriculum):
            raise ValueError("draw_from takes the place of scenes, rules and curriculum")
        boats = len(scenes) if scenes is not None else 1 if num_envs is None else num_envs
        within(1, MAX_BOATS, num_envs=boats)
        within(1, 1000, substeps=substeps)
        at_least(1, max_steps=max_steps)
        super().__init__(boats, device, dtype)
        self.physics = physics or Physics()
        self.substeps, self.max_steps, self.scenes, self.frames = substeps, max_steps, scenes, 0
        self._advance, self.continuous = advance, continuous
        self._pool = ScenePool(rules or SceneRules(), curriculum, dtype, self.device, draw_from)
        self._fixed: World | None = None
        self._world: World | None = None
        sizes = self._pool.sizes
        if scenes is not None:
            sizes = scenes.sizes
            self._fixed = World.at_start(scenes, sizes, dtype, self.device)
        if boats * max(self.physics.beams, substeps) * max(sizes) > MAX_BEAM_TESTS:
            raise ValueError(
                f"{boats:,} boats with {max(sizes)} objects each are too many: boats x objects x "
                f"the larger of beams and substeps may be at most {MAX_BEAM_TESTS:,}"
            )
        self._make_specs(boats, dtype)
        self.set_seed(seed)

    def _make_specs(self, boats: int, dtype: torch.dtype) -> None:
        def numbers(size: int) -> Unbounded:
            return Unbounded((boats, size), dtype=dtype, device=self.device)

        self.observation_spec = Composite(
            observation=numbers(4 + 2 * self.physics.beams),
            pose=numbers(4),
            **{name: Categorical(2, (boats, 1), self.device, torch.bool) for name in OUTCOMES},
            shape=[boats],
        )
        self.action_spec = Categorical(ACTIONS, (boats,), self.device, torch.int64)
        if self.continuous:
            self.action_spec = Bounded(-1, 1, (boats, 2), self.device, dtype)

    @property
    def world(self) -> World:
        """The boats and their present scenes, with the batch on the last axis."""
        if self._world is None:
            raise RuntimeError("reset the environment first")
        return self._world

    def _restart(self, index: Tensor | None) -> dict[str, Tensor]:
        if index is None or self._world is None:
            fresh, self._observation = self._new_scenes(self._every_boat)
            self._world = fresh.with_boats(part.contiguous() for part in fresh.each_boats)
        else:
            fresh, observation = self._new_scenes(index)
            self._world = self._world.put(index, fresh)
            self._observation = self._observation.index_copy(0, index, observation)
        names = OUTCOMES + ENDINGS
        flags = torch.zeros(len(names), *self.batch_size, 1, dtype=torch.bool, device=self.device)
        entries = dict(zip(names, flags.unbind(), strict=True))
        entries.update(observation=self._observation.clone(), pose=self._world.pose.T.contiguous())
        return entries

    @property
    def _every_boat(self) -> Tensor:
        return torch.arange(self.batch_size[0], device=self.device)

    def _new_scenes(self, index: Tensor) -> tuple[World, Tensor]:
        if self._fixed is None:
            return self._pool.take(len(index), self.frames, self.physics)
        fresh = self._fixed.take(index)
        return fresh, first_observation(fresh, self.physics)

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        action, moving = self._checked(tensordict.get("action")), tensordict.get("_step", None)
        if moving is None:
            self._world, entries = self._advance(
                self.world, action, self.physics, self.substeps, self.max_steps
            )
            self.frames += len(action)
        else:
            entries = self._step_some(tensordict, action, moving.view(-1).nonzero().view(-1))
        self._observation = entries["observation"].clone()
        return TensorDict(entries, self.batch_size, self.device)

    def _checked(self, action: Tensor) -> Tensor:
        """On a GPU the values are not checked: that would stall every step."""
        if self.continuous:
            if action.shape != (*self.batch_size, 2) or (action.is_cpu and action.isnan().any()):
                raise ValueError("an action must be two numbers: thrust and rudder")
            return action.to(self.action_spec.dtype)
        if action.is_cpu and not all(0 <= int(end) < ACTIONS for end in action.aminmax()):
            raise ValueError(f"actions must be from 0 to {ACTIONS - 1}")
        return action.reshape(-1).long()

    def _step_some(
        self, tensordict: TensorDictBase, action: Tensor, index: Tensor
    ) -> dict[str, Tensor]:
        """TorchRL's partial step: the other boats stay as they are, with no reward."""
        moved, entries = advance(
            self.world.take(index), action[index], self.physics, self.substeps, self.max_steps
        )
        self._world = self.world.put(index, moved)
        self.frames += len(index)
        reward = self.reward_spec.zero()
        still = {name: tensordict.get(name, reward.bool()) for name in OUTCOMES + ENDINGS}
        still.update(observation=self._observation, pose=self._world.pose.T, reward=reward)
        return {name: still[name].index_copy(0, index, value) for name, value in entries.items()}

    def _set_seed(self, seed: int | None) -> None:
        if seed is not None:
            self._pool.seed(seed)

    def compile(self, **options: Any) -> USVEnv:
        """Compiles the physics, anew whenever it changes. Resets stay eager: their sizes vary.

        Args:
            options: for ``torch.compile``, such as ``mode``. With none, a step is traced and
                goes straight to the compiler, which is quicker.
        """
        self._advance = self._with_torch_compile(options) if options else CompiledAdvance()
        return self

    def _with_torch_compile(self, options: dict[str, Any]) -> Any:
        compiled = torch.compile(advance, **{"dynamic": False, "fullgraph": True, **options})

        def attempt(*arguments: Any) -> Any:
            try:
                return compiled(*arguments)
            except RuntimeError as error:
                if not is_build_failure(error):
                    raise
                report_failure(error)
                return self.eager()._advance(*arguments)

        return attempt

    def eager(self) -> USVEnv:
        """Undoes :meth:`compile`."""
        self._advance = advance
        return self

    def to(self, device: torch.device | str) -> USVEnv:
        """Moves the boats, their scenes and the specs."""
        state = self.get_extra_state()
        super().to(device)
        self._pool.generator = torch.Generator(self.device)
        self._fixed = self._fixed and self._fixed.to(self.device)
        self.set_extra_state(state)
        return self

    def get_extra_state(self) -> dict[str, Any]:
        """What ``state_dict`` needs to continue every episode and the stream of scenes."""
        boats = self._world and [*self._world, self._observation]
        return {"boats": boats, "frames": self.frames, "pool": self._pool.state_dict()}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self._world, self.frames = None, state["frames"]
        self._pool.load_state_dict(state["pool"])
        if state["boats"]:
            *world, observation = state["boats"]
            self._world = World(*world).to(self.device)
            self._observation = observation.to(self.device)
