"""An episode as frames for a video."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from tensordict import TensorDictBase

Film = tuple[TensorDictBase, Callable[[int], list[Artist]]]
"""An episode's steps ``[T]``, and a function that draws the one at an index."""


def show_images(axes: Axes, images: Any) -> Callable[[int], list[Artist]]:
    """A film's drawing function, for grey or colour uint8 images."""
    images = np.asarray(images)
    screen = axes.imshow(images[0], cmap="gray", vmin=0, vmax=255)
    axes.set_axis_off()

    def show(index: int) -> list[Artist]:
        screen.set_data(images[index])
        return [screen]

    return show
