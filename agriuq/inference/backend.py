"""The contract between the sliding window and whatever runs the network."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from agriuq.inference.tiling import Tiling
from agriuq.uncertainty import Floats

Outputs = dict[str, Floats]
OutputShapes = Mapping[str, tuple[int, ...]]
"""The names of some outputs, each with its shape for one pixel."""


@dataclass(frozen=True)
class InferenceSettings:
    """Everything besides the run and the image that decides what a prediction is."""

    tile: int
    """The side of the sliding window in pixels. A classifier resizes each photo to it."""
    overlap: int
    """The pixels that neighbouring tiles share."""
    precision: str
    """The numeric precision: `fp32`, `bf16` or `int8`, and never `auto`."""
    backend: str
    """The `name` of the back end that runs the network."""
    deterministic: bool
    """Whether random layers are held at their means."""
    views: int = 1
    """In how many turns and flips each member sees a tile."""

    @property
    def tiling(self) -> Tiling:
        """The layout of the sliding window."""
        return Tiling(self.tile, self.overlap)


class Backend(ABC):
    """A runner of networks, which turns a batch of tiles into named arrays.

    The sliding window, the maps and the scores know a network through this class alone, so an
    ensemble, a student and a compiled graph are interchangeable.
    """

    name: ClassVar[str]
    precision: str
    network_count: int
    views = 1
    """In how many `VIEWS` each network sees a tile. It may be changed between calls of `run`."""
    temperature: float | None = None
    """The temperature of each member's probabilities. It may be changed between calls of `run`."""
    predicts_epistemic = False
    """Whether a network gives an epistemic uncertainty of its own, as a student does."""
    pixels_per_batch: int
    """How many pixels it is fastest to give to one call of `run`."""
    overlap: int
    """The default overlap of large tiles, in pixels."""
    is_on_cpu = True
    """False where the networks run on a GPU."""
    workers = 1
    """How many calls of `run` it is fastest to make at once, from as many threads."""

    @property
    def member_count(self) -> int:
        """The number of members, where each network counts once for each view."""
        return self.network_count * self.views

    @property
    def has_epistemic(self) -> bool:
        """Whether `epistemic` and `variance` can be above 0."""
        return self.member_count > 1 or self.predicts_epistemic

    @abstractmethod
    def fit_side(self, side: int) -> int:
        """Return the side of a tile, limited to what the networks take."""

    @property
    @abstractmethod
    def shapes(self) -> OutputShapes:
        """The maps of the model's heads, and then any out-of-distribution scores."""

    @abstractmethod
    def run(self, tiles: Floats, members: bool = False) -> Outputs:
        """Predict on tiles `(batch, height, width, bands)` in 0–1.

        Each result is `(batch, *shape, height, width)`, with its shape from `output_shapes`. A
        classifier's results have no height and width.
        """

    def output_shapes(self, members: bool) -> OutputShapes:
        """Return the results of `run`, which are `shapes` and up to two more.

        `members` holds each member's probabilities, and is given only when asked for.
        `uncalibrated` is the members' mean before temperature scaling, if there is a temperature.
        """
        shapes = dict(self.shapes)
        if members:
            shapes["members"] = (self.member_count, *shapes["probabilities"])
        if self.temperature is not None:
            shapes["uncalibrated"] = shapes["probabilities"]
        return shapes
