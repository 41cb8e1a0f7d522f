"""Fresh scenes for resets, drawn in bulk and following a curriculum."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import torch
from torch import Tensor

from torchrl_rqiqn.envs.usv.boat import World, first_observation
from torchrl_rqiqn.envs.usv.sampling import draw_scenes
from torchrl_rqiqn.envs.usv.scenes import Scenes
from torchrl_rqiqn.envs.usv.settings import Physics, SceneRules, Stage

REFILL = 4096
_BEAM_TESTS = 2**22
"""The most that a refill's observations may need, unless more scenes are asked for at once."""


class ScenePool:
    """Hands out each drawn scene once. They are drawn by the rules, or from ``scenes``."""

    def __init__(
        self,
        rules: SceneRules,
        curriculum: Sequence[Stage],
        dtype: torch.dtype,
        device: torch.device,
        scenes: Scenes | None = None,
    ) -> None:
        self.scenes = scenes
        self.stages = [(0, rules)] + [
            (
                stage.frames,
                replace(
                    rules,
                    vortices=stage.vortices,
                    obstacles=stage.obstacles,
                    min_distance=stage.min_distance,
                ),
            )
            for stage in sorted(curriculum, key=lambda stage: stage.frames)
        ]
        self.sizes = (
            max(1, *(stage.vortices for _, stage in self.stages)),
            max(1, *(stage.obstacles for _, stage in self.stages)),
        )
        self.sizes, self.dtype = self.sizes if scenes is None else scenes.sizes, dtype
        self.generator = torch.Generator(device)
        # Unseeded environments differ from each other, and follow torch.manual_seed.
        self.seed(int(torch.randint(2**62, ())))

    def seed(self, seed: int) -> None:
        self.generator.manual_seed(seed)
        self._unused: World | None = None
        self._seen: tuple[Physics, Tensor] | None = None  # their first observations, under what
        self._stage = 0
        self._next_refill = 1

    def take(self, count: int, frames: int, physics: Physics) -> tuple[World, Tensor]:
        """``count`` new scenes of the stage after ``frames`` steps, and their observations."""
        stage = sum(start <= frames for start, _ in self.stages) - 1
        if self._unused is None or stage != self._stage or len(self._unused.steps) < count:
            # Refills grow, so that a user who reseeds at every reset does not pay for a full one.
            size = max(count, self._next_refill)
            room = _BEAM_TESTS // (physics.beams * self.sizes[1])
            self._next_refill = min(8 * size, max(REFILL, 2 * count), room)
            scenes = self._draw(size, self.stages[stage][1], physics)
            self._unused = World.at_start(scenes, self.sizes, self.dtype, self.generator.device)
            self._stage, self._seen = stage, None
        if self._seen is None or self._seen[0] != physics:
            self._seen = replace(physics), first_observation(self._unused, physics)
        sizes = [count, len(self._unused.steps) - count]
        halves = (part.split_with_sizes(sizes, -1) for part in self._unused.each_boats)
        taken, self._unused = map(self._unused.with_boats, zip(*halves, strict=True))
        observations, later = self._seen[1].split_with_sizes(sizes)
        self._seen = self._seen[0], later
        return taken, observations

    def _draw(self, count: int, rules: SceneRules, physics: Physics) -> Scenes:
        if self.scenes is None:
            return draw_scenes(count, self.generator, rules, physics)
        on = {"generator": self.generator, "device": self.generator.device}
        return self.scenes[torch.randint(len(self.scenes), (count,), **on).cpu()]  # type: ignore[call-overload]

    def state_dict(self) -> dict[str, Any]:
        return {
            "generator": self.generator.get_state(),
            "device": self.generator.device.type,
            "unused": self._unused and list(self._unused),
            "seen": self._seen and (asdict(self._seen[0]), self._seen[1]),
            "stage": self._stage,
            "next_refill": self._next_refill,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        device = self.generator.device
        if state["device"] == device.type:
            self.generator.set_state(state["generator"].cpu())
        else:
            # Generators of different devices share no state: go on with a stream derived from it.
            self.generator.manual_seed(hash(tuple(state["generator"].tolist())) % 2**62)
        self._unused = state["unused"] and World(*state["unused"]).to(device)
        seen = state.get("seen")
        self._seen = seen and (Physics(**seen[0]), seen[1].to(device))
        self._stage, self._next_refill = state["stage"], state["next_refill"]
