"""The numbers that environments report at the ends of episodes, such as ``is_success``."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from torchrl.envs import EnvBase

MAX_FIELDS = 64


def pop_final_infos(env: EnvBase) -> list[dict[str, Any]]:
    return getattr(getattr(env, "base_env", env), "pop_final_infos", list)()


@dataclass
class InfoMeans:
    """A flag that an episode leaves out is false; a number counts only where it is given."""

    episodes: int = 0
    sums: dict[str, list[Any]] = field(default_factory=dict)  # total, count, whether it is a flag

    def add(self, infos: Iterable[Mapping[str, Any]]) -> None:
        for info in infos:
            self.episodes += 1
            for name, value in info.items():
                if name in self.sums or len(self.sums) < MAX_FIELDS:
                    total, count, is_flag = self.sums.get(name, (0, 0, True))
                    self.sums[name] = [total + value, count + 1, is_flag and type(value) is bool]

    def means(self, taken: Collection[str]) -> dict[str, float | None]:
        """By name, with ``info.`` before one that is ``taken``. ``None`` if it is not finite."""
        return {
            f"info.{name}" if name in taken else name: (
                total / (self.episodes if is_flag else count) if math.isfinite(total) else None
            )
            for name, (total, count, is_flag) in sorted(self.sums.items())
        }
