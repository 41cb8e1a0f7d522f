"""What a run writes to TensorBoard."""

import textwrap
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from PIL import Image
from tensordict import TensorDictBase
from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams

from torchrl_rqiqn.configs.parsing import flatten
from torchrl_rqiqn.configs.schema import TrainConfig
from torchrl_rqiqn.evaluation.infos import InfoMeans


class EpisodeStatistics:
    """Sums over the episodes ended and the updates made since the last logged point."""

    def __init__(self, num_envs: int, outcomes: Sequence[str]) -> None:
        self.outcomes = outcomes
        self.open = torch.zeros(num_envs, 2, dtype=torch.float64)  # return and length so far
        self.sums = torch.zeros(4 + len(outcomes), dtype=torch.float64)
        self.loss, self.updates, self.infos = 0.0, 0, InfoMeans()

    def add_batch(self, batch: TensorDictBase, final_infos: Sequence[Any] = ()) -> None:
        self.infos.add(final_infos)
        after = batch.get("next")
        names = ["reward", "done", "truncated", *self.outcomes]
        values = torch.cat([after[name] for name in names], -1).cpu().double()  # [envs, T, names]
        done = values[..., 1:2]
        gains = torch.cat([values[..., :1], torch.ones_like(done)], -1)
        ends = done.sum(1, keepdim=True)
        unfinished = done.cumsum(1) - done == ends
        still_open = (gains * unfinished).sum(1) + self.open * (ends[:, 0] == 0)
        finished = (self.open + gains.sum(1) - still_open).sum(0)
        self.sums += torch.cat([finished, values[..., 1:].sum((0, 1))])
        self.open = still_open

    def add_losses(self, total: float, updates: int) -> None:
        self.loss, self.updates = self.loss + total, self.updates + updates

    def pop(self) -> dict[str, float]:
        """The means, by TensorBoard tag; the sums start again."""
        total, length, episodes, *endings = self.sums.tolist()
        names = ["return", "length", "timeout", *self.outcomes]
        sums = zip(names, [total, length, *endings], strict=True)
        figures = {name: value / episodes for name, value in sums if episodes}
        figures |= self.infos.means(taken=names)
        means = {f"episodes/{name}": value for name, value in figures.items() if value is not None}
        if self.updates:
            means["train/loss"] = self.loss / self.updates
        self.sums, self.infos = torch.zeros_like(self.sums), InfoMeans()
        self.loss, self.updates = 0.0, 0
        return means

    def state_dict(self) -> dict[str, Any]:
        sums = {name: getattr(self, name) for name in ("open", "sums", "loss", "updates")}
        return sums | {"infos": asdict(self.infos)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.open, self.sums, self.loss = state["open"], state["sums"], state["loss"]
        self.updates, self.infos = state["updates"], InfoMeans(**state["infos"])


class TensorBoardLogger:
    """A run's event files. Points that a killed run left after ``frames`` are dropped."""

    def __init__(self, folder: Path, config: TrainConfig, frames: int) -> None:
        # TensorBoard reads event files in the order of their names, which count whole seconds.
        if any(folder.glob(f"events.out.tfevents.{int(time.time())}.*")):
            time.sleep(1.01 - time.time() % 1)
        self.writer, self.config = SummaryWriter(str(folder), purge_step=frames + 1), config
        if not frames:
            # Indented, it is a code block, so that no value is read as Markdown.
            text = textwrap.indent(yaml.safe_dump(asdict(config), sort_keys=False), "    ")
            self.writer.add_text("config", text, 1)
            settings = {
                key: value if isinstance(value, bool | int | float) else str(value)
                for key, value in flatten(asdict(config)).items()
            }
            for summary in hparams(settings, {"evaluation/return": 0}):
                self.writer.file_writer.add_summary(summary, 1)  # type: ignore[attr-defined]

    def scalars(self, values: Mapping[str, Any], frames: int, prefix: str = "") -> dict[str, float]:
        """Logs the numbers among ``values``, and returns them by tag."""
        tagged = {prefix + name: x for name, x in values.items() if isinstance(x, int | float)}
        for tag, value in tagged.items():
            self.writer.add_scalar(tag, value, frames)
        return tagged

    def picture(self, name: str, file: Path, frames: int) -> None:
        with Image.open(file) as image:
            self.writer.add_image(name, np.asarray(image.convert("RGB")), frames, dataformats="HWC")
