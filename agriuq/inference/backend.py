"""The contract between the sliding window and whatever runs the network."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from agriuq.inference.tiling import Tiling
from agriuq.uncertainty import Floats

Output = Literal[
    "probabilities", "epistemic", "variance", "members", "uncalibrated", "ddu", "novelty"
]
"""The name of something that a back end computes. `Backend.output_shapes` describes each."""
Outputs = dict[Output, Floats]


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
    member_count: int
    has_epistemic: bool
    """Whether `epistemic` and `variance` can be above 0."""
    pixels_per_batch: int
    """How many pixels it is fastest to give to one call of `run`."""
    overlap: int
    """The default overlap of large tiles, in pixels."""
    workers = 1
    """How many calls of `run` it is fastest to make at once, from as many threads."""

    @abstractmethod
    def fit_side(self, side: int) -> int:
        """Return the side of a tile, limited to what the networks take."""

    @property
    def optional_outputs(self) -> Sequence[Output]:
        """The outputs among `uncalibrated`, `ddu` and `novelty` that this back end gives."""
        return ()

    @abstractmethod
    def run(self, tiles: Floats, members: bool = False) -> Outputs:
        """Predict on tiles `(batch, height, width, bands)` in 0–1.

        Each result is `(batch, *shape, height, width)`, with its shape from `output_shapes`. A
        classifier's results have no height and width.
        """

    def output_shapes(self, classes: int, members: bool) -> dict[Output, tuple[int, ...]]:
        """Return the name of each result of `run`, with its shape for one pixel.

        - `probabilities` is the members' mean, after temperature scaling.
        - `epistemic` and `variance` measure how much the members disagree.
        - `members` holds each member's probabilities, and is given only when asked for.
        - `uncalibrated` is the members' mean before temperature scaling.
        - `ddu` and `novelty` are out-of-distribution scores, from the network's features.
        """
        shapes: dict[Output, tuple[int, ...]] = {
            "probabilities": (classes,),
            "epistemic": (),
            "variance": (),
        }
        if members:
            shapes["members"] = (self.member_count, classes)
        for name in self.optional_outputs:
            shapes[name] = (classes,) if name == "uncalibrated" else ()
        return shapes
