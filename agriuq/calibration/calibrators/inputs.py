"""What a calibrator is applied to and fitted on, and how that is taken from a prediction."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from agriuq.datasets.base import Example, Labels
from agriuq.geo.windows import Window
from agriuq.inference.predictor import WindowPrediction
from agriuq.metrics.scores import SMALLEST_PROBABILITY
from agriuq.uncertainty import Floats

KERNEL, DILATION = 5, 2
"""The side of the square of neighbours that a calibrator may look at, and their spacing."""
MARGIN = KERNEL // 2 * DILATION
"""How many pixels away the farthest neighbour is."""


@dataclass(frozen=True, eq=False)
class FittingPixels:
    """Some labelled pixels, or photos, that calibrators are fitted on."""

    log_p: Floats
    """The uncalibrated log-probabilities, `(classes, n)`."""
    labels: Labels
    """The true classes, `(n)`."""
    neighbours: Floats
    """Each pixel's `surroundings`, `(n, channels, KERNEL, KERNEL)`. A photo has no channels."""

    @classmethod
    def joined(cls, parts: Sequence["FittingPixels"]) -> "FittingPixels":
        """Return the pixels of all parts, in their order."""
        return cls(
            log_p=np.concatenate([part.log_p for part in parts], axis=1),
            labels=np.concatenate([part.labels for part in parts]),
            neighbours=np.concatenate([part.neighbours for part in parts]),
        )

    @property
    def are_all_right(self) -> bool:
        """Whether every prediction is right. The NLL then has no minimum to fit."""
        return bool((self.log_p.argmax(0) == self.labels).all())


@dataclass(frozen=True, eq=False)
class CalibratorInput:
    """The uncalibrated prediction of one window or photo, with its labels."""

    log_p: Floats
    """The logarithm of the members' mean probabilities, `(classes, ...)`. It is 0 on nodata."""
    labels: Labels
    surroundings: Floats | None = None
    """`log_p` and then the image's bands, from -0.5 to 0.5, with a `MARGIN` on every side.

    It is `(classes + bands, height + 2 MARGIN, width + 2 MARGIN)`, and 0 on nodata and outside the
    image. A photo has none.
    """

    @classmethod
    def of_photo(cls, outcome: WindowPrediction, label: Labels) -> "CalibratorInput":
        """Return the input for a classified photo."""
        return cls(_uncalibrated_log_p(outcome), np.asarray(label))

    def pixels(self, chosen: NDArray[np.bool_]) -> FittingPixels:
        """Return the pixels that a mask with the shape of `labels` chooses."""
        labels = self.labels[chosen]
        if self.surroundings is None:
            neighbours = np.empty((len(labels), 0, KERNEL, KERNEL), np.float32)
        else:
            side = 2 * MARGIN + 1
            squares = np.lib.stride_tricks.sliding_window_view(
                self.surroundings, (side, side), axis=(1, 2)
            )
            neighbours = np.moveaxis(squares[..., ::DILATION, ::DILATION], 0, 2)[chosen]
        return FittingPixels(self.log_p[:, chosen], labels, neighbours)


Calibrator = Callable[[CalibratorInput], Floats]
"""A fitted calibrator, which gives calibrated probabilities with the shape of `log_p`."""


class MapInputs:
    """Turns the chunks of one image's prediction into inputs that have their true surroundings.

    The pixels below and to the right of a chunk are not predicted yet when it arrives. So each
    input lies `MARGIN` pixels above and to the left of its chunk, and together they cover the image
    once. Only the rims of earlier chunks are kept.
    """

    def __init__(self, example: Example) -> None:
        self.example = example
        self._last_rows: dict[int, Floats] = {}
        """The bottom rim of the latest chunk in each column of chunks, by the column's left."""
        self._last_columns: dict[int, Floats] = {}
        """The right rim of the latest chunk in each row, with the corner above it, by the top."""

    def advance(self, outcome: WindowPrediction) -> CalibratorInput:
        """Take a chunk, after those above it and to its left, and return the input it completes."""
        chunk, rim = outcome.window, 2 * MARGIN
        log_p = _uncalibrated_log_p(outcome)
        bands = np.moveaxis(outcome.cut(self.example.pixels), -1, 0) / np.float32(255) - 0.5
        values = np.where(outcome.prediction.valid, np.concatenate([log_p, bands]), np.float32(0))

        height, width = self.example.labels.shape
        below = MARGIN if chunk.bottom == height else 0
        beside = MARGIN if chunk.right == width else 0
        # At the top and the left, one margin is outside the image and there is nothing to complete.
        above = rim if chunk.top else MARGIN
        before = rim if chunk.left else MARGIN
        padded = np.pad(values, ((0, 0), (above, below), (before, beside)))
        if chunk.top:
            padded[:, :rim, before:] = self._last_rows[chunk.left]
        if chunk.left:
            padded[:, :, :rim] = self._last_columns[chunk.top]
        self._last_rows[chunk.left] = padded[:, -rim:, before:].copy()
        self._last_columns[chunk.top] = padded[:, :, -rim:].copy()

        window = Window(
            top=chunk.top - above + MARGIN,
            left=chunk.left - before + MARGIN,
            bottom=chunk.bottom + below - MARGIN,
            right=chunk.right + beside - MARGIN,
        )
        inside = padded[: len(log_p), MARGIN:-MARGIN, MARGIN:-MARGIN]
        return CalibratorInput(inside, self.example.labels[window.slices], padded)


def _uncalibrated_log_p(outcome: WindowPrediction) -> Floats:
    """Return the logarithm of the members' mean probabilities, without the run's temperature."""
    p = outcome.prediction.probabilities if outcome.uncalibrated is None else outcome.uncalibrated
    return np.log(np.maximum(p, np.float32(SMALLEST_PROBABILITY)))
