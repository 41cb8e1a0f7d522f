"""Pictures of scenes and paths."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from torch import Tensor

from .flow import current
from .scenes import Scenes
from .settings import Physics

_PATH_COLOURS = ("#d62728", "#1b7f3b", "#111111", "#ff7f0e", "#6a3d9a", "#8c564b")


def draw_scene(axes: Axes, scene: Scenes, physics: Physics | None = None) -> None:
    """Draws the first of ``scene``: its current, obstacles, start and goal."""
    physics = physics or Physics()
    margin = 0.06 * physics.map_size
    low, high = -margin, physics.map_size + margin

    def flow(points: int) -> tuple[np.ndarray, ...]:
        line = torch.linspace(low, high, points, dtype=torch.float64)
        x, y = torch.meshgrid(line, line, indexing="xy")
        vortices = scene.vortices[0].cpu().double().T.unsqueeze(-1)
        east, north = current(x.flatten(), y.flatten(), vortices, physics)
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
    for centre_x, centre_y, radius in scene[0].to_list()[0]["obstacles"]:
        axes.add_patch(Circle((centre_x, centre_y), radius, color="#c2389b", zorder=2))
    for point, marker, area in ((scene.start[0], "o", 80), (scene.goal[0], "*", 260)):
        axes.scatter(*point.tolist(), s=area, marker=marker, c="gold", edgecolors="k", zorder=4)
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
    figure = Figure(figsize=(4 * columns, 4.1 * rows), layout="constrained")
    for index in range(len(scenes)):
        axes = figure.add_subplot(rows, columns, index + 1)
        draw_scene(axes, scenes[index], physics)
        for number, (label, per_scene) in enumerate(paths.items()):
            x, y = per_scene[index][:, :2].cpu().T
            colour = _PATH_COLOURS[number % len(_PATH_COLOURS)]
            axes.plot(x, y, color=colour, label=label, zorder=3, marker="o", markevery=[-1], ms=4)
        axes.set_title(titles[index] if titles else "", fontsize=10)
        if index == 0:
            axes.set(xlabel="x (m)", ylabel="y (m)")
            for text in axes.legend(loc="upper left").get_texts():
                text.set_parse_math(False)
    return figure
