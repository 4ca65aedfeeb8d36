"""Comparing ONNX Runtime with OpenVINO, and int8 with float32, on one core each."""

import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime.quantization import QuantType, quantize_static

from agriuq.datasets.base import Example, Sample
from agriuq.inference.compiled.cache import load_graph
from agriuq.inference.compiled.runtime import FREE_AXES, IMAGES, TEMPERATURE
from agriuq.metrics.scores import Scorer
from agriuq.run.data import choose_images, reconfigure
from agriuq.run.saved_run import Run
from agriuq.uncertainty import Floats
from benchmarks.timing import in_turns, print_table

Inputs = dict[str, Floats]


def runtimes(run: Path, tiles: int = 16, side: int | None = None) -> None:
    """Time a run's graph in both runtimes and precisions, and score it on tiles of val.

    It needs `pip install openvino`. Both get a graph of one fixed size, on which they are fastest.
    --side replaces the run's tile, where the val images are smaller than that.
    """
    saved = Run.open(run)
    side = side or saved.manifest.config.predict.tile
    samples = choose_images(saved, reconfigure(saved), "val").at_most(tiles).samples
    views = [view for view in map(partial(_crop, side=side), samples) if view.valid.size == side**2]
    assert views, f"no val image holds a tile of {side} pixels: give a smaller --side"
    inputs = [_inputs(view) for view in views]
    graphs = {"float32": load_graph(saved, False, "fp32", None)}
    if saved.manifest.config.model.family == "lite":
        graphs["int8"] = _static_int8(graphs["float32"], inputs)
    else:
        graphs["int8"] = load_graph(saved, False, "int8", None)
    models = {
        f"{name}, {precision}": opener(graph, side)
        for name, opener in (("ONNX Runtime", _onnx_runtime), ("OpenVINO", _openvino))
        for precision, graph in graphs.items()
    }
    seconds = in_turns({name: partial(model, inputs[0]) for name, model in models.items()}, 5)
    rows = []
    for name, model in models.items():
        scorer = Scorer(len(saved.class_names))
        for view, given in zip(views, inputs, strict=True):
            scorer.update(model(given)[0], view.labels)
        scores = scorer.compute()
        assert scores
        rows.append(
            f"{name} | {1e6 * seconds[name] / side**2:.3f} | {scores.segmentation.miou:.4f}"
        )
    print_table("| core-seconds a megapixel of tiles | mIoU", rows)


def _crop(sample: Sample, side: int) -> Example:
    example = sample.load()
    return example.crop_around(example.random_labelled_pixel(np.random.default_rng(0)), side)


def _inputs(view: Example) -> Inputs:
    images = np.divide(view.pixels.transpose(2, 0, 1)[None], 255, dtype=np.float32, order="C")
    return {IMAGES: images, TEMPERATURE: np.array(1, np.float32)}


def _static_int8(graph: bytes, inputs: Sequence[Inputs]) -> bytes:
    """Quantise a graph's convolutions, with the ranges that their values take on those inputs."""
    reader = SimpleNamespace(get_next=partial(next, iter(inputs), None))
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "int8.onnx")
        quantize_static(
            onnx.load_from_string(graph),
            file,
            reader,
            op_types_to_quantize=["Conv", "Add", "Relu"],
            per_channel=True,
            reduce_range=True,
            activation_type=QuantType.QUInt8,
        )
        return file.read_bytes()


def _onnx_runtime(graph: bytes, side: int) -> Callable[[Inputs], Any]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    for axis in FREE_AXES.values():
        options.add_free_dimension_override_by_name(axis, side)
    session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    return lambda inputs: session.run(["probabilities"], inputs)[0]


def _openvino(graph: bytes, side: int) -> Callable[[Inputs], Any]:
    from openvino import Core

    model = Core().read_model(graph)
    model.reshape({IMAGES: [1, 3, side, side]})
    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    compiled = Core().compile_model(model, "CPU", settings)
    return lambda inputs: compiled(inputs)["probabilities"]
