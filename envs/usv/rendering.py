"""Pictures of scenes and paths."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Polygon
from torch import Tensor

from torchrl_rqiqn.envs.usv.boat import World
from torchrl_rqiqn.envs.usv.scenes import Scenes
from torchrl_rqiqn.envs.usv.settings import Physics

_PATH_COLOURS = ("#d62728", "#1b7f3b", "#111111", "#ff7f0e", "#6a3d9a", "#8c564b")


def draw_scene(axes: Axes, scene: Scenes, physics: Physics | None = None) -> None:
    """Draws the first of ``scene``: its current, obstacles, start and goal."""
    physics = physics or Physics()
    margin = 0.06 * physics.map_size
    low, high = -margin, physics.map_size + margin
    world = World.at_start(scene[0], scene.sizes, torch.float64, torch.device("cpu"))

    def flow(points: int) -> tuple[np.ndarray, ...]:
        line = torch.linspace(low, high, points, dtype=torch.float64)
        x, y = torch.meshgrid(line, line, indexing="xy")
        east, north = world.current(x.flatten(), y.flatten(), physics)
        return tuple(part.view(points, points).numpy() for part in (x, y, east, north))

    *_, east, north = flow(200)
    extent = (low, high, low, high)
    speed = np.hypot(east, north)
    axes.imshow(speed, cmap="Blues", vmin=0, vmax=5, origin="lower", extent=extent)
    x, y, east, north = flow(27)
    length = np.sqrt(np.hypot(east, north)).clip(1e-9)  # shortened, so that slow water shows too
    axes.quiver(x, y, east / length, north / length, color="#47698c", scale=36, pivot="middle")
    size = physics.map_size
    axes.plot([0, size, size, 0, 0], [0, 0, size, size, 0], color="grey", linewidth=0.6)
    for centre_x, centre_y, radius in scene.obstacles[0].tolist():
        if radius:
            axes.add_patch(Circle((centre_x, centre_y), radius, color="#c2389b", zorder=2))
    for point, marker, area in ((scene.start[0], "o", 80), (scene.goal[0], "*", 260)):
        axes.scatter(
            point[:1].tolist(),
            point[1:].tolist(),
            s=area,
            marker=marker,
            c="gold",
            edgecolors="k",
            zorder=4,
        )
    axes.set(xlim=(low, high), ylim=(low, high), aspect="equal")


def plot_paths(
    scenes: Scenes,
    paths: Mapping[str, Sequence[Tensor]],
    titles: Sequence[str] | None = None,
    physics: Physics | None = None,
) -> Figure:
    """One panel a scene, as in the RQIQN paper's Figure 2.

    Args:
        paths: for each label, one path ``[T, 2 or more]`` a scene, x and y first.
    """
    columns = min(len(scenes), 3)
    rows = -(-len(scenes) // columns)
    figure = Figure(figsize=(4 * columns, 4.1 * rows + 0.4), layout="constrained")
    for index in range(len(scenes)):
        axes = figure.add_subplot(rows, columns, index + 1)
        draw_scene(axes, scenes[index], physics)
        for number, (label, per_scene) in enumerate(paths.items()):
            x, y = per_scene[index][:, :2].cpu().numpy().T
            colour = _PATH_COLOURS[number % len(_PATH_COLOURS)]
            axes.plot(x, y, color=colour, label=label, zorder=3, marker="o", markevery=[-1], ms=4)
        axes.set_title(titles[index] if titles else "", fontsize=10)
        if index == 0:
            axes.set(xlabel="x (m)", ylabel="y (m)")
            for text in axes.legend(loc="upper left").get_texts():
                text.set_parse_math(False)
    return figure


class BoatView:
    """A scene with one boat, its track and its sonar's hits, for animations."""

    def __init__(self, axes: Axes, scene: Scenes, physics: Physics | None = None) -> None:
        draw_scene(axes, scene, physics)
        self._points: list[list[float]] = []
        (self._track,) = axes.plot([], [], color=_PATH_COLOURS[0], zorder=3, animated=True)
        (self._beams,) = axes.plot([], [], color="#1b7f3b", linewidth=0.8, zorder=5, animated=True)
        self._hull = axes.add_patch(Polygon([(0, 0)], color="black", zorder=6, animated=True))

    def show(self, pose: Tensor, observation: Tensor) -> list[Artist]:
        """Moves the boat to ``pose`` ``[4]``. Returns what has changed, which the caller draws."""
        x, y, heading, _ = pose.tolist()
        cos, sin = np.cos(heading), np.sin(heading)

        def on_map(points: Any) -> np.ndarray:
            return np.asarray(points) @ [[cos, sin], [-sin, cos]] + [x, y]

        self._points.append([x, y])
        self._track.set_data(*np.transpose(self._points))
        # Out and back along each beam; a miss is the boat's own position, and draws nothing.
        hits = observation[4:].cpu().view(-1, 2).numpy()
        self._beams.set_data(*on_map(np.stack([0 * hits, hits], 1).reshape(-1, 2)).T)
        self._hull.set_xy(on_map([(1.4, 0), (-0.8, 0.7), (-0.8, -0.7)]))  # type: ignore[attr-defined]
        return [self._track, self._beams, self._hull]
