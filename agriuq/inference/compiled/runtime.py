"""Running a compiled graph in ONNX Runtime, which needs neither torch nor transformers."""

import json
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx

from agriuq.environment import default_variable
from agriuq.errors import UserError
from agriuq.inference.backend import Backend, Outputs, OutputShapes
from agriuq.inference.views import in_views
from agriuq.threads import free_threads, thread_count
from agriuq.uncertainty import Floats

# Without this variable, ONNX Runtime reports its use to Microsoft.
NO_TELEMETRY = "ORT_DISABLE_TELEMETRY", "1"
with default_variable(*NO_TELEMETRY):
    import onnxruntime

IMAGES, TEMPERATURE, CARD = "images", "temperature", "agriuq"
"""The names of a graph's two inputs, and the key of its `GraphCard` in the metadata."""
FREE_AXES = {2: "height", 3: "width"}
"""The names of the axes of `IMAGES` that may have any length."""
_FATAL_ONLY = 4
_MAX_WORKERS = 8
_OUT_OF_MEMORY = re.compile("Failed to allocate memory|bad.alloc")


class GraphMemoryError(UserError):
    """The error for a graph that needs more memory than ONNX Runtime can get."""


@contextmanager
def explaining_memory() -> Iterator[None]:
    """Turn ONNX Runtime's errors for a lack of memory into a `GraphMemoryError`."""
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors have no base class.
        if not (isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error))):
            raise
        raise GraphMemoryError(
            "ONNX Runtime ran out of memory. End other programs, give a smaller --tile, or set "
            "OMP_NUM_THREADS=1 so that it holds one tile at a time."
        ) from error


@default_variable(*NO_TELEMETRY)
def open_session(graph: bytes, side: int | None = None) -> Any:
    """Open a graph in ONNX Runtime on the CPU, with `free_threads` that sleep while they wait.

    With a `side`, it takes only squares of that size. What follows from the size alone, such as a
    ViT's resized position embedding, is then computed once and not for each tile.
    """
    options = onnxruntime.SessionOptions()
    if side:
        for axis in FREE_AXES.values():
            options.add_free_dimension_override_by_name(axis, side)
    options.intra_op_num_threads = free_threads()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = _FATAL_ONLY  # Each error is raised as well.
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


@dataclass(frozen=True)
class GraphCard:
    """What a graph's users need to know of the networks that it was compiled from."""

    precision: str
    network_count: int
    predicts_epistemic: bool
    shapes: OutputShapes
    overlap: int
    multiple: int
    """The number of which the sides of the graph's input must be multiples."""
    smallest_side: int
    largest_side: int | None

    @classmethod
    def of(cls, model: onnx.ModelProto) -> "GraphCard":
        """Read the card in a graph's metadata."""
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        return cls(**json.loads(metadata[CARD]))


class CompiledBackend(Backend):
    """The back end that runs a graph from `compile_graph` on the CPU, one tile on each core.

    Threads that each take a whole tile never wait for one another. So they lose little to other
    busy programs, and need not spin. A tile that runs alone gets all the threads.

    The graph holds one view, since a tile is turned before it is padded. So it serves any `views`.
    """

    name = "onnx"
    pixels_per_batch = 0

    def __init__(self, graph: bytes, tile: int, temperature: float | None = None) -> None:
        self.workers = min(thread_count(), _MAX_WORKERS)
        self.temperature = temperature
        self._graph = graph
        self.card = GraphCard.of(onnx.load_from_string(graph))
        self._whole_side = self._padded(self.fit_side(tile))
        self._sessions: dict[tuple[int | None, int], Any] = {}
        self._opening = threading.Lock()
        self.precision = self.card.precision
        self.network_count = self.card.network_count
        self.predicts_epistemic = self.card.predicts_epistemic
        self.overlap = self.card.overlap

    @property
    def shapes(self) -> OutputShapes:
        """Those of the ensemble that the graph was compiled from."""
        return {name: tuple(shape) for name, shape in self.card.shapes.items()}

    def fit_side(self, side: int) -> int:
        """Return the side of a tile, limited to what the networks take."""
        return min(side, self.card.largest_side or side)

    def run(self, tiles: Floats, members: bool = False) -> Outputs:
        """Predict on a batch of tiles, as `Backend.run` describes."""
        one_view = partial(self._run_view, names=list(self.output_shapes(members)))
        return in_views(one_view, np.moveaxis(tiles, -1, 1), self.views, np)

    def _run_view(self, images: Floats, names: list[str]) -> Outputs:
        results = [self._run_tile(tile, names) for tile in images]
        return {
            name: parts[0] if len(parts) == 1 else np.concatenate(parts)
            for name, parts in zip(names, zip(*results, strict=True), strict=True)
        }

    def _padded(self, side: int) -> int:
        return max(side + -side % self.card.multiple, self.card.smallest_side)

    def _session(self, side: int | None) -> Any:
        """Return the session for squares of that side, or for any size, on the free threads."""
        key = side, free_threads()
        with self._opening:
            if key not in self._sessions:
                self._sessions[key] = open_session(self._graph, side)
            return self._sessions[key]

    @explaining_memory()
    def _run_tile(self, tile: Floats, names: list[str]) -> list[Floats]:
        """Pad one tile `(bands, height, width)` as `Model` does, and return those outputs."""
        _, height, width = tile.shape
        padding = [(0, self._padded(side) - side) for side in (height, width)]
        images = (np.pad(tile, [(0, 0), *padding], "edge") if np.any(padding) else tile)[None]
        inputs = {
            IMAGES: np.ascontiguousarray(images),
            TEMPERATURE: np.array(self.temperature or 1, np.float32),
        }
        is_whole = images.shape[2:] == (self._whole_side, self._whole_side)
        session = self._session(self._whole_side if is_whole else None)
        return [values[..., :height, :width] for values in session.run(names, inputs)]
