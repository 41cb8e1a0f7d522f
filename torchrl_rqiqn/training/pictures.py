"""The pictures that go with an evaluation."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from PIL import Image
from tensordict.nn import TensorDictModuleBase

from torchrl_rqiqn._files import write_atomically
from torchrl_rqiqn.envs.usv.rendering import Flipbook
from torchrl_rqiqn.modules import QuantileActor
from torchrl_rqiqn.reports.figures import plot_coverage
from torchrl_rqiqn.tasks import Split, Task
from torchrl_rqiqn.tasks.episodes import play

from .evaluation import COVERAGE_TAU, PredictingPolicy

MAX_VIDEO_STEPS = 1000


def draw_figures(
    task: Task, actor: TensorDictModuleBase, results: dict[str, Any], folder: Path
) -> dict[str, Path]:
    """Saves the task's own picture and the coverage curve, where they exist, as PNG files."""
    figures = {}
    if (picture := task.picture(actor)) is not None:
        figures[task.picture_name] = picture
    if "coverage" in results:
        figures["calibration"] = plot_coverage(results["coverage"], results["calibration_error"])
    files = {name: folder / f"{name}.png" for name in figures}
    for name, figure in figures.items():
        folder.mkdir(parents=True, exist_ok=True)
        figure.savefig(files[name])
    return files


def save_video(task: Task, actor: TensorDictModuleBase, path: Path) -> None:
    """A GIF of the first test episode beside the chosen action's predicted return distribution."""
    figure = Figure(figsize=(8, 4), dpi=80, layout="constrained")
    scene, outlook = figure.subplots(1, 2)
    show = task.viewer(scene)
    env, record = task.env(Split.TEST, range(1)), [*task.shown_keys, "predicted"]
    steps = play(env, PredictingPolicy(actor, COVERAGE_TAU), record, max_steps=MAX_VIDEO_STEPS)[0]
    predicted = steps["predicted"].sort(-1).values
    low, high = float(predicted.min()), float(predicted.max())
    outlook.set(xlim=(low - 0.1, high + 0.1), ylim=(0, 1), title="Predicted return")
    outlook.set(xlabel="discounted return", ylabel="chance of a lower return")
    (curve,) = outlook.plot(predicted[0], COVERAGE_TAU, marker=".", animated=True)
    book, frames = Flipbook(figure), list[Image.Image]()
    for step, quantiles in zip(steps.unbind(0), predicted, strict=True):
        curve.set_xdata(quantiles)
        image = Image.fromarray(book.frame([*show(step), curve]))
        # One palette for all frames lets the file keep only what changes.
        palette = frames[0] if frames else image.quantize(255, Image.Quantize.FASTOCTREE)
        frames.append(image.quantize(palette=palette, dither=Image.Dither.NONE))
    with write_atomically(path) as file:
        frames[0].save(file, "GIF", save_all=True, append_images=frames[1:], duration=70, loop=0)


def check_video(task: Task, actor: TensorDictModuleBase) -> None:
    if not task.shown_keys or not isinstance(actor, QuantileActor):
        raise ValueError("a video needs a distributional agent, on the boat or Atari")
