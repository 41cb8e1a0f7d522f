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
from torchrl_rqiqn.evaluation.metrics import measure
from torchrl_rqiqn.evaluation.tail import level_key
from torchrl_rqiqn.modules import QuantileModule
from torchrl_rqiqn.tasks import Split, Task

from .figures import plot_coverage, plot_returns, plot_tradeoff
from .files import save_figure

MAX_VIDEO_STEPS = 1000
_TRADEOFF_LEVELS = (0.1, 0.25, 0.5, 0.75, 1)


def draw_figures(
    task: Task,
    actor: TensorDictModuleBase,
    results: dict[str, Any],
    folder: Path,
    tradeoff: bool = False,
) -> dict[str, Path]:
    """Saves the returns, the task's own picture and the coverage curve, where they exist, as PNGs.

    Args:
        tradeoff: also play the test episodes at several levels, and draw the mean against the tail.
    """
    figures = {}
    if "returns" in results:
        returns = {"this policy": results["returns"]}
        returns |= {"risk-neutral": results["neutral"]["returns"]} if "neutral" in results else {}
        figures["returns"] = plot_returns(returns)
    known = [level for level, value in results.get("cvar", {}).items() if value is not None]
    tradeoff = tradeoff and task.config.objective.has_levels(task)
    if tradeoff and known and isinstance(actor, QuantileModule):
        figures["tradeoff"] = _tradeoff(task, actor, known)
    with own_randomness(0):
        if (picture := task.picture(actor)) is not None:
            figures[task.picture_name] = picture
    for of in ("", "held_out_"):
        if coverage := results.get(f"{of}coverage"):
            figures[f"{of}calibration"] = plot_coverage(coverage, results[f"{of}calibration_error"])
    return {name: save_figure(figure, folder / f"{name}.png") for name, figure in figures.items()}


def _tradeoff(task: Task, actor: TensorDictModuleBase, known: list[str]) -> Figure:
    objective = task.config.objective
    own = objective.level_of(actor)
    shown = level_key(own) if own and level_key(own) in known else known[0]
    points = {}
    for level in sorted({*_TRADEOFF_LEVELS, own or 1}):
        policy = objective.at_level(task, actor, level)
        results = measure(task, policy, Split.TEST, task.test_episodes(), float(shown))
        points[f"{level:g}" if level < 1 else "neutral"] = results["return"], results["cvar"][shown]
    return plot_tradeoff(points, shown)


def save_video(task: Task, actor: TensorDictModuleBase, path: Path) -> None:
    """A GIF of the first test episode, beside the predicted distribution where there is one."""
    predicts = isinstance(actor, QuantileModule)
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
