"""Exporting a run to ONNX: as a whole prediction on frames of one size, or for Deepness in QGIS."""

import json
import math
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import onnx
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import agriuq
from agriuq.environment import default_variable, quiet_logging
from agriuq.errors import CompileError, UserError, first_line
from agriuq.files import write_bytes
from agriuq.geo.input_spec import InputSpec
from agriuq.geo.resampling import IMAGE_FILTER, MAP_FILTER, GridShape, filter_weights
from agriuq.geo.source import MemorySource, Pixels
from agriuq.inference.compiled.compiler import MAX_BYTES, trace_graph
from agriuq.inference.compiled.runtime import NO_TELEMETRY, explaining_memory, open_session
from agriuq.inference.predictor import Predictor
from agriuq.progress import warn
from agriuq.uncertainty import UNCERTAINTY_BANDS, Floats

INPUT = "image"
MAX_TILES = 256
_OPSET, _TOLERANCE = 18, 1e-3
_IR_VERSION = 8
"""The Deepness plugin's ONNX Runtime reads no file of a version above 9."""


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


class _DeepnessGraph(nn.Module):
    """A module from Deepness's tiles to their probabilities, `(batch, classes, side, side)`.

    The plugin takes every output for a segmentation, so the uncertainties are left out.
    """

    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self.predictor = predictor
        self.members = nn.ModuleList(predictor.ensemble.members)

    def forward(self, tiles: Tensor) -> Tensor:
        """Predict on `(batch, bands, side, side)`, which holds a file's values divided by 255."""
        frames = scaled_frames(255 * tiles.permute(0, 2, 3, 1), self.predictor.input_spec)
        return self.predictor.ensemble.trace(frames.permute(0, 3, 1, 2))["probabilities"]


def export_for_deepness(predictor: Predictor, path: Path) -> None:
    """Write a segmentation run as an ONNX file with the input, output and metadata of Deepness.

    The file is written only after ONNX Runtime has reproduced `predict`'s probabilities with it.
    """
    run, side = predictor.run, predictor.settings.tile
    if predictor.task != "segmentation":
        raise UserError(
            f"{run.path} classifies whole photos, and --for deepness takes a segmentation run. "
            "Drop --for."
        )
    frames = example_frames(predictor.input_spec, (2, side, side))
    tiles = np.divide(np.moveaxis(frames, -1, 1), 255, dtype=np.float32, order="C")
    batch = {0: "batch"}
    try:
        model = trace_graph(
            _DeepnessGraph(predictor),
            {INPUT: torch.from_numpy(tiles[:1])},
            ["probabilities"],
            {INPUT: batch, "probabilities": batch},
        )
    except CompileError as error:
        raise UserError(
            f"torch cannot export the model of {run.path} ({error}). "
            "Export a student from agriuq distill."
        ) from error
    # The plugin reads the number of classes from the output's shape, which tracing leaves open.
    shape: list[str | int] = ["batch", len(predictor.class_names), side, side]
    output = onnx.helper.make_tensor_value_info("probabilities", onnx.TensorProto.FLOAT, shape)
    model.graph.output[0].CopyFrom(output)
    model.ir_version = _IR_VERSION
    onnx.helper.set_model_props(model, _deepness_metadata(predictor))
    content = model.SerializeToString()
    expected = []
    for frame in frames:
        source = predictor.input_spec.read_array(frame)
        source.at_working_scale = True  # The plugin resamples to the metadata's `resolution`.
        expected.append(predictor.without_white_balance().whole(source).probabilities)
    verify(content, predictor, tiles, np.stack(expected))
    write_bytes(path, content)


def _deepness_metadata(predictor: Predictor) -> dict[str, str]:
    """Return the defaults that the plugin fills its dialog with, each encoded as JSON."""
    settings = predictor.settings
    metadata = {
        "model_type": "Segmentor",
        "class_names": dict(enumerate(predictor.class_names)),
        "tile_size": settings.tile,
        "tiles_overlap": math.ceil(100 * settings.overlap / settings.tile),
        "seg_thresh": 0.0,  # Every pixel gets its most probable class, as in `predict`.
        "seg_small_segment": 0,  # The plugin's median filter would erase small plants.
    }
    gsd, scale = predictor.input_spec.ground_resolution, predictor.input_spec.scale or 1
    if gsd:
        metadata["resolution"] = float(f"{100 * gsd / scale:.4g}")
    else:
        factor = "" if scale == 1 else f", times {1 / scale:.3g} for the run's working scale"
        warn(
            "The training images' pixel size is unknown. Enter it in Deepness, in cm a pixel"
            f"{factor}."
        )
    return {key: json.dumps(value) for key, value in metadata.items()}
