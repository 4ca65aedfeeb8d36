"""Exporting a whole prediction as one ONNX graph, for frames of one size."""

import json
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import agriuq
from agriuq.environment import default_variable, quiet_logging
from agriuq.errors import UserError, first_line
from agriuq.files import write_bytes
from agriuq.geo.input_spec import InputSpec
from agriuq.geo.resampling import IMAGE_FILTER, MAP_FILTER, GridShape, filter_weights
from agriuq.geo.source import MemorySource, Pixels
from agriuq.inference.compiled.compiler import MAX_BYTES
from agriuq.inference.compiled.runtime import NO_TELEMETRY, explaining_memory, open_session
from agriuq.inference.predictor import Predictor
from agriuq.uncertainty import UNCERTAINTY_BANDS, Floats

INPUT = "image"
MAX_TILES = 256
_OPSET, _TOLERANCE = 18, 1e-3


class _Resize(nn.Module):
    """The resampling of `geo.resampling` as matrix products, which any ONNX runtime has."""

    def __init__(self, old: GridShape, new: GridShape, is_image: bool) -> None:
        super().__init__()
        self.is_image = is_image
        method = IMAGE_FILTER if is_image else MAP_FILTER
        axes = zip(old, new, strict=True) if old != new else ()
        self.weights = nn.ParameterList(torch.from_numpy(filter_weights(*a, method)) for a in axes)

    def forward(self, values: Tensor) -> Tensor:
        """Resize `(..., height, width)`. An image in 0–1 is rounded to 8 bits after each axis."""
        for weights in reversed(self.weights):
            values = (values @ weights.T).mT
            if self.is_image:
                values = (255 * values).round().clamp(0, 255) / 255
        return values


class FrameGraph(nn.Module):
    """A module that gives `predict`'s outputs for one frame, from resampling to blending.

    Its input is `(1, height, width, bands)`: uint8 for an RGB run, and otherwise float32 with the
    values that the training files held.
    """

    def __init__(self, predictor: Predictor, height: int, width: int) -> None:
        super().__init__()
        self.predictor = predictor
        self.size = (height, width)
        self.members = nn.ModuleList(predictor.ensemble.members)
        self.tiles = [((0, height), (0, width))]
        frame = MemorySource(np.empty((height, width, 0)), np.empty((height, width), bool))
        job = predictor.sliding_window(frame)
        self.tiling = job.input_tiling
        if predictor.task == "segmentation":
            rows, columns = (self.tiling.spans(side, 0, side) for side in self.size)
            self.tiles = list(product(rows, columns))
        tile_shape = min(height, self.tiling.tile), min(width, self.tiling.tile)
        network_shape = job.network_shape(tile_shape)
        self.to_network = _Resize(tile_shape, network_shape, is_image=True)
        self.from_network = _Resize(network_shape, tile_shape, is_image=False)
        self.shapes = predictor.backend.shapes
        review = ["review"] if predictor.calibration else []
        names = ["classes", "probabilities", *UNCERTAINTY_BANDS, *self.shapes, *review]
        self.outputs = list(dict.fromkeys(names))

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        """Return the tensors that `outputs` names, in that order."""
        pixels = scaled_frames(image, self.predictor.input_spec).permute(0, 3, 1, 2)
        tiles = torch.cat(
            [pixels[..., top:bottom, left:right] for (top, bottom), (left, right) in self.tiles]
        )
        outputs = self.predictor.ensemble.trace(self.to_network(tiles))
        results = self._blended({name: self.from_network(outputs[name]) for name in self.shapes})
        p, epistemic = results["probabilities"].clamp(0, 1), results["epistemic"]
        total = torch.maximum(-(p * p.clamp(min=1e-30).log()).sum(1), epistemic)
        results |= {
            "classes": p.argmax(1).to(torch.uint8),
            "probabilities": p,
            "confidence": p.amax(1),
            "total": total,
            "aleatoric": total - epistemic,
        }
        if self.predictor.calibration:
            results["review"] = total > self.predictor.calibration.review_threshold
        return tuple(results[name] for name in self.outputs)

    def _blended(self, outputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """Blend all the outputs as one stack, which keeps the graph at one sum for each tile."""
        if len(self.tiles) == 1:
            return outputs
        planes = [maps.reshape(len(maps), -1, *maps.shape[-2:]) for maps in outputs.values()]
        height, width = self.size
        rows, columns = (self.tiling.shares(side, 0, side) for side in self.size)
        total: Tensor | float = 0
        for tile, (down, across) in zip(torch.cat(planes, 1), self.tiles, strict=True):
            weighted = tile * torch.tensor(rows[down])[:, None] * torch.tensor(columns[across])
            (top, bottom), (left, right) = down, across
            total = total + F.pad(weighted, (left, width - right, top, height - bottom))
        means = torch.split(torch.as_tensor(total), [maps.shape[1] for maps in planes])
        return {
            name: mean.reshape(1, *self.shapes[name], *self.size)
            for name, mean in zip(outputs, means, strict=True)
        }


@default_variable(*NO_TELEMETRY)
def export(predictor: Predictor, path: Path, size: tuple[int, int] | None = None) -> FrameGraph:
    """Write the predictor as an ONNX file for frames of `size`, and return the traced module.

    `size` is `(height, width)`, and one tile by default. The file is written only after ONNX
    Runtime has reproduced `predict`'s probabilities with the graph.
    """
    if size and predictor.task == "classification":
        raise UserError(
            f"{predictor.run.path} classifies squares of {predictor.settings.tile} pixels. "
            "Drop --size, and resize each photo to that."
        )
    tile = predictor.settings.tiling.before_scaling(predictor.input_spec.scale or 1).tile
    height, width = size or (tile, tile)
    frame = FrameGraph(predictor, height, width).eval()
    if len(frame.tiles) > MAX_TILES:
        raise UserError(
            f"--size would put {len(frame.tiles)} tiles in one graph, where {MAX_TILES} is the "
            "most. Give a smaller size, or use agriuq predict."
        )
    if sum(p.nbytes for p in frame.parameters()) > MAX_BYTES:
        raise UserError(
            f"The members of {predictor.run.path} exceed the 2 GB that one ONNX file can hold. "
            "Export a student from agriuq distill."
        )
    image = example_frames(predictor.input_spec, (1, height, width))
    with quiet_logging(), warnings.catch_warnings(action="ignore"), torch.no_grad():
        try:
            program = torch.onnx.export(
                frame,
                (torch.from_numpy(image),),
                input_names=[INPUT],
                output_names=frame.outputs,
                opset_version=_OPSET,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise UserError(
                f"torch cannot export the model of {predictor.run.path} "
                f"({first_line(error.__cause__ or error)}). Export a student from agriuq distill."
            ) from error
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # They hold stack traces, with this machine's paths.
    program.model.metadata_props.update(_metadata(predictor))
    content = program.model_proto.SerializeToString()
    expected = predictor.without_white_balance().predict(image[0]).probabilities
    verify(content, predictor, image, expected[None])
    write_bytes(path, content)
    return frame


def scaled_frames(frames: Tensor, input_spec: InputSpec) -> Tensor:
    """Select a run's bands from `(..., bands)` and scale them to 0–1, as reading a file does."""
    if input_spec.is_rgb:
        return frames.float() / 255
    bands = input_spec.bands
    black, white = torch.tensor(bands.black), torch.tensor(bands.white)
    values = frames[..., bands.indices]
    share = ((values - black) / (white - black)).clamp(0, 1)
    return torch.round(255 * share)[..., bands.order] / 255


def example_frames(input_spec: InputSpec, shape: tuple[int, int, int]) -> Pixels:
    """Return seeded random frames `(*shape, bands)` to trace and verify with."""
    random = np.random.default_rng(0)
    bands = input_spec.bands
    if input_spec.is_rgb:
        return random.integers(0, 256, (*shape, 3), np.uint8)
    frames = np.zeros((*shape, bands.count), np.float32)
    levels = random.integers(0, 256, (*shape, len(bands.numbers))) / 255
    span = np.subtract(bands.white, bands.black)
    frames[..., bands.indices] = bands.black + levels * span
    return frames


def _metadata(predictor: Predictor) -> dict[str, str]:
    """Return the ONNX model's metadata properties, each encoded as JSON."""
    manifest = predictor.run.manifest
    novelty_fit = predictor.novelty_fit
    calibration = predictor.calibration
    metadata = {
        "agriuq_version": agriuq.__version__,
        "class_names": predictor.class_names,
        "class_colours": [entry.colour for entry in manifest.classes],
        "bands": manifest.bands,
        "ground_resolution": manifest.ground_resolution,
        "temperature": calibration.temperature if calibration else None,
        "warning_fraction": novelty_fit.warning_fraction if novelty_fit else None,
    }
    return {key: json.dumps(value) for key, value in metadata.items()}


def verify(content: bytes, predictor: Predictor, graph_input: Pixels, expected: Floats) -> None:
    """Raise `UserError` unless a graph gives the `expected` probabilities of the predictor."""
    try:
        with explaining_memory():
            (actual,) = open_session(content).run(["probabilities"], {INPUT: graph_input})
    except Exception as failure:  # ONNX Runtime's errors have no base class.
        raise UserError(
            f"The model of {predictor.run.path} could not be verified "
            f"({first_line(failure)[:200]}), so nothing was written. Export for smaller images, or "
            "a student from agriuq distill."
        ) from failure
    error = np.abs(actual - expected).mean()
    if not error < _TOLERANCE:  # Written this way so that NaN fails too.
        raise UserError(
            f"In ONNX Runtime, the model of {predictor.run.path} is off by {error:.2g}, so "
            "nothing was written. Export a student from agriuq distill."
        )
