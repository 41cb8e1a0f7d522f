"""The pictures that go with an evaluation."""

from pathlib import Path
from typing import Any

from matplotlib.artist import Artist
from matplotlib.figure import Figure
from PIL import Image
from tensordict.nn import TensorDictModuleBase

from torchrl_rqiqn._files import write_atomically
from torchrl_rqiqn._flipbook import Flipbook
from torchrl_rqiqn._seeding import own_randomness
from torchrl_rqiqn.evaluation.calibration import COVERAGE_TAU, PredictingPolicy
from torchrl_rqiqn.modules import QuantileActor
from torchrl_rqiqn.tasks import Task

from .figures import plot_coverage
from .files import save_figure

MAX_VIDEO_STEPS = 1000


def draw_figures(
    task: Task, actor: TensorDictModuleBase, results: dict[str, Any], folder: Path
) -> dict[str, Path]:
    """Saves the task's own picture and the coverage curve, where they exist, as PNG files."""
    figures = {}
    with own_randomness(0):
        if (picture := task.picture(actor)) is not None:
            figures[task.picture_name] = picture
    if "coverage" in results:
        figures["calibration"] = plot_coverage(results["coverage"], results["calibration_error"])
    return {name: save_figure(figure, folder / f"{name}.png") for name, figure in figures.items()}


def save_video(task: Task, actor: TensorDictModuleBase, path: Path) -> None:
    """A GIF of the first test episode, beside the predicted distribution where there is one."""
    predicts = isinstance(actor, QuantileActor)
    figure = Figure(figsize=(4 + 4 * predicts, 4), dpi=80, layout="constrained")
    scene, *others = figure.subplots(1, 1 + predicts, squeeze=False)[0]
    policy = PredictingPolicy(actor, COVERAGE_TAU) if predicts else actor
    steps, show = task.film(policy, ["predicted"] if predicts else [], scene, MAX_VIDEO_STEPS)
    curves = []
    for axes in others:
        predicted = steps["predicted"].sort(-1).values
        axes.set(ylim=(0, 1), title="Predicted return")
        axes.set(xlabel="discounted return", ylabel="chance of a lower return")
        curves = axes.plot(predicted[0], COVERAGE_TAU, marker=".", animated=True)
        axes.update_datalim([(float(end), 0) for end in predicted.aminmax()])
    book, frames = Flipbook(figure), list[Image.Image]()
    for index in range(len(steps)):
        for curve in curves:
            curve.set_xdata(predicted[index])
        artists: list[Artist] = [*show(index), *curves]
        image = Image.fromarray(book.frame(artists))
        # One palette for all frames lets the file keep only what changes.
        palette = frames[0] if frames else image.quantize(255, Image.Quantize.FASTOCTREE)
        frames.append(image.quantize(palette=palette, dither=Image.Dither.NONE))
    with write_atomically(path) as file:
        frames[0].save(file, "GIF", save_all=True, append_images=frames[1:], duration=70, loop=0)
