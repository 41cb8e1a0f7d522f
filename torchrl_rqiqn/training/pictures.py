"""The pictures that go with an evaluation."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from tensordict.nn import TensorDictModuleBase

from torchrl_rqiqn.reports.figures import plot_coverage
from torchrl_rqiqn.tasks import Task


def draw_figures(
    task: Task, actor: TensorDictModuleBase, results: dict[str, Any], folder: Path
) -> dict[str, Figure]:
    """Saves the task's own picture and the coverage curve, where they exist, as PNG files."""
    figures = {}
    if (picture := task.picture(actor)) is not None:
        figures[task.picture_name] = picture
    if "coverage" in results:
        figures["calibration"] = plot_coverage(results["coverage"], results["calibration_error"])
    for name, figure in figures.items():
        folder.mkdir(parents=True, exist_ok=True)
        figure.savefig(folder / f"{name}.png")
    return figures
