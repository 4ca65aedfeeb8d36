"""Exporting a run to ONNX: as a whole prediction on frames of one size, or for Deepness in QGIS."""

import json
import math
import warnings
from collections.abc import Mapping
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
from agriuq.models.centres import CENTRES
from agriuq.progress import warn
from agriuq.uncertainty import UNCERTAINTY_BANDS, Floats

INPUT = "image"
MAX_TILES = 256
_OPSET, _TOLERANCE = 18, 1e-3
_VERIFIED = "probabilities", CENTRES
"""The outputs that a graph must reproduce, where the run has them."""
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
    Runtime has reproduced `predict`'s probabilities and centre maps with the graph.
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
    expected = predictor.without_white_balance().predict(image[0])
    names = [name for name in _VERIFIED if name in frame.outputs]
    verify(content, predictor, image, {name: getattr(expected, name)[None] for name in names})
    write_bytes(path, content)
    _warn_of_markers(predictor)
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
        **_counting_metadata(predictor, predictor.input_spec.scale or 1),
    }
    return {key: json.dumps(value) for key, value in metadata.items()}


def _counting_metadata(predictor: Predictor, scale: float) -> dict[str, object]:
    """Return what it takes to find plants in the centre maps, if the run has any.

    `scale` is the factor by which the graph resamples its input, in whose pixels each σ is given.
    """
    centres = [
        {"class": predictor.class_names[label], "sigma": each.sigma, "threshold": each.threshold}
        for label, each in predictor.finders(scale).items()
    ]
    if not centres:
        return {}
    return {
        "centres": centres,
        "working_scale": predictor.input_spec.scale or 1,
        "has_cover": predictor.run.manifest.has_cover,
    }


def _warn_of_markers(predictor: Predictor) -> None:
    if not predictor.run.manifest.has_cover:
        warn(
            f"{predictor.run.path} has learnt from points alone, so its classes are a marker on "
            "each plant. Their area is no cover, and nothing should be sprayed by it."
        )


def verify(
    content: bytes, predictor: Predictor, graph_input: Pixels, expected: Mapping[str, Floats]
) -> None:
    """Raise `UserError` unless a graph gives the `expected` outputs of the predictor."""
    try:
        with explaining_memory():
            actual = open_session(content).run(list(expected), {INPUT: graph_input})
    except Exception as failure:  # ONNX Runtime's errors have no base class.
        raise UserError(
            f"The model of {predictor.run.path} could not be verified "
            f"({first_line(failure)[:200]}), so nothing was written. Export for smaller images, or "
            "a student from agriuq distill."
        ) from failure
    pairs = zip(actual, expected.values(), strict=True)
    error = np.max([np.abs(found - wanted).mean() for found, wanted in pairs])
    if not error < _TOLERANCE:  # Written this way so that NaN fails too.
        raise UserError(
            f"In ONNX Runtime, the model of {predictor.run.path} is off by {error:.2g}, so "
            "nothing was written. Export a student from agriuq distill."
        )


class _DeepnessGraph(nn.Module):
    """A module from Deepness's tiles to their probabilities, `(batch, classes, side, side)`.

    The plugin takes every output for a segmentation, so the uncertainties are left out. For that
    reason too, any centre maps follow a channel for no plant, which is what they leave of 1. The
    plugin then draws each plant's core, where its density is above a half.
    """

    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self.predictor = predictor
        self.members = nn.ModuleList(predictor.ensemble.members)

    def forward(self, tiles: Tensor) -> tuple[Tensor, ...]:
        """Predict on `(batch, bands, side, side)`, which holds a file's values divided by 255."""
        frames = scaled_frames(255 * tiles.permute(0, 2, 3, 1), self.predictor.input_spec)
        outputs = self.predictor.ensemble.trace(frames.permute(0, 3, 1, 2))
        return tuple(_deepness_outputs(outputs).values())


def _deepness_outputs(maps: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the outputs of a `_DeepnessGraph` by name, each `(batch, channels, side, side)`."""
    outputs = {"probabilities": maps["probabilities"]}
    if CENTRES in maps:
        no_plant = (1 - maps[CENTRES].sum(1, keepdim=True)).clamp(min=0)
        outputs[CENTRES] = torch.cat([no_plant, maps[CENTRES]], 1)
    return outputs


def _deepness_channels(predictor: Predictor) -> dict[str, list[str]]:
    """Return the names of each output's channels, which the plugin gives to its layers."""
    manifest, names = predictor.run.manifest, predictor.class_names
    markers = [names[0], *(f"{name} marker" for name in names[1:])]
    channels = {"probabilities": names if manifest.has_cover else markers}
    if manifest.centres:
        channels[CENTRES] = ["no centre", *(f"{names[c.label]} centre" for c in manifest.centres)]
    return channels


def export_for_deepness(predictor: Predictor, path: Path) -> None:
    """Write a segmentation run as an ONNX file with the input, output and metadata of Deepness.

    The file is written only after ONNX Runtime has reproduced `predict`'s maps with it.
    """
    run, side = predictor.run, predictor.settings.tile
    if predictor.task != "segmentation":
        raise UserError(
            f"{run.path} classifies whole photos, and --for deepness takes a segmentation run. "
            "Drop --for."
        )
    frames = example_frames(predictor.input_spec, (2, side, side))
    tiles = np.divide(np.moveaxis(frames, -1, 1), 255, dtype=np.float32, order="C")
    channels = _deepness_channels(predictor)
    try:
        model = trace_graph(
            _DeepnessGraph(predictor),
            {INPUT: torch.from_numpy(tiles[:1])},
            list(channels),
            {name: {0: "batch"} for name in (INPUT, *channels)},
        )
    except CompileError as error:
        raise UserError(
            f"torch cannot export the model of {run.path} ({error}). "
            "Export a student from agriuq distill."
        ) from error
    # The plugin reads the number of classes from the output's shape, which tracing leaves open.
    for output, (name, names) in zip(model.graph.output, channels.items(), strict=True):
        shape: list[str | int] = ["batch", len(names), side, side]
        output.CopyFrom(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
    model.ir_version = _IR_VERSION
    onnx.helper.set_model_props(model, _deepness_metadata(predictor))
    content = model.SerializeToString()
    predictions = []
    for frame in frames:
        source = predictor.input_spec.read_array(frame)
        source.at_working_scale = True  # The plugin resamples to the metadata's `resolution`.
        predictions.append(predictor.without_white_balance().whole(source))
    maps = {name: np.stack([getattr(each, name) for each in predictions]) for name in channels}
    expected = _deepness_outputs({name: torch.from_numpy(x) for name, x in maps.items()})
    verify(content, predictor, tiles, {name: x.numpy() for name, x in expected.items()})
    write_bytes(path, content)
    _warn_of_markers(predictor)


def _deepness_metadata(predictor: Predictor) -> dict[str, str]:
    """Return the defaults that the plugin fills its dialog with, each encoded as JSON."""
    settings = predictor.settings
    names = [dict(enumerate(channels)) for channels in _deepness_channels(predictor).values()]
    metadata = {
        "model_type": "Segmentor",
        "class_names": names if len(names) > 1 else names[0],
        "tile_size": settings.tile,
        "tiles_overlap": math.ceil(100 * settings.overlap / settings.tile),
        "seg_thresh": 0.0,  # Every pixel gets its most probable class, as in `predict`.
        "seg_small_segment": 0,  # The plugin's median filter would erase small plants.
        **_counting_metadata(predictor, scale=1),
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
