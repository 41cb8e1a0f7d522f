"""Fast frames of a figure in which little moves."""

from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure


class Flipbook:
    """Renders a figure many times, drawing its fixed parts only once."""

    def __init__(self, figure: Figure) -> None:
        self.figure, self.canvas = figure, FigureCanvasAgg(figure)
        self.canvas.draw()
        self._background = self.canvas.copy_from_bbox(figure.bbox)

    def frame(self, moving: Sequence[Artist]) -> np.ndarray:
        """uint8 ``[H, W, 3]``."""
        self.canvas.restore_region(self._background)
        for artist in moving:
            self.figure.draw_artist(artist)
        return np.asarray(self.canvas.buffer_rgba())[..., :3].copy()
