"""Exporting a run for Deepness, the plugin that runs ONNX models inside QGIS."""

import json
import math
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from agriuq.errors import CompileError, UserError
from agriuq.files import write_bytes
from agriuq.inference.compiled.compiler import trace_graph
from agriuq.inference.export import INPUT, example_frames, scaled_frames, verify
from agriuq.inference.predictor import Predictor
from agriuq.progress import warn

_IR_VERSION = 8
"""The plugin's ONNX Runtime reads no file of a version above 9."""


class _DeepnessGraph(nn.Module):
    """A module from the plugin's tiles to their probabilities, `(batch, classes, side, side)`.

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
    onnx.helper.set_model_props(model, _metadata(predictor))
    content = model.SerializeToString()
    expected = []
    for frame in frames:
        source = predictor.input_spec.read_array(frame)
        source.at_working_scale = True  # The plugin resamples to the metadata's `resolution`.
        expected.append(predictor.without_white_balance().whole(source).probabilities)
    verify(content, predictor, tiles, np.stack(expected))
    write_bytes(path, content)


def _metadata(predictor: Predictor) -> dict[str, str]:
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
