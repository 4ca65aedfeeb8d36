"""Compiling a run's networks into one ONNX graph, for tiles of any size."""

import copy
import io
import json
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from agriuq.environment import quiet_logging
from agriuq.errors import CompileError, first_line
from agriuq.inference.compiled.runtime import (
    CARD,
    FREE_AXES,
    IMAGES,
    TEMPERATURE,
    CompiledBackend,
    GraphCard,
)
from agriuq.inference.ensemble import Ensemble

MAX_BYTES = 0.95 * 2**31
"""The most weights that one ONNX file can hold, beside its nodes."""
_OPSET = 17
_TOLERANCE = 1e-3
_TRACED_SHAPE, _ODD_SHAPES = (96, 128), [(17, 9), (150, 101)]
_VERIFIED_TEMPERATURE = 1.5


class _TileGraph(nn.Module):
    """An ensemble as a module, whose temperature is an input so that one graph serves any."""

    def __init__(self, ensemble: Ensemble) -> None:
        super().__init__()
        self.ensemble = copy.copy(ensemble)
        self.ensemble.temperature = _VERIFIED_TEMPERATURE
        self.members = nn.ModuleList(ensemble.members)
        self.outputs = list(self.ensemble.output_shapes(members=True))

    def forward(self, images: Tensor, temperature: Tensor) -> tuple[Tensor, ...]:
        """Return the tensors that `outputs` names, for one padded tile."""
        results = self.ensemble.trace(images, members=True, temperature=temperature)
        return tuple(results[name] for name in self.outputs)


def compile_graph(ensemble: Ensemble, tile: int) -> bytes:
    """Return the float32 graph of a segmentation ensemble that lies on the CPU in float32.

    It raises `CompileError` unless the graph gives the ensemble's outputs, on a whole `tile` and on
    other shapes than the one that it was traced with.
    """
    module = _TileGraph(ensemble)
    first = ensemble.members[0]
    card = GraphCard(
        precision="fp32",
        network_count=ensemble.network_count,
        predicts_epistemic=ensemble.predicts_epistemic,
        shapes=ensemble.shapes,
        overlap=ensemble.overlap,
        multiple=first.multiple,
        smallest_side=first.padded_size(1, 1)[0],
        largest_side=first.largest_side,
    )
    images = torch.zeros(1, first.bands, *first.padded_size(*_TRACED_SHAPE))
    inputs = {IMAGES: images, TEMPERATURE: torch.tensor(_VERIFIED_TEMPERATURE)}
    graph = _with_card(trace_graph(module, inputs, module.outputs, {IMAGES: FREE_AXES}), card)
    with _as_compile_error():
        _verify(graph, module.ensemble, tile)
    return graph


def trace_graph(
    module: nn.Module,
    inputs: Mapping[str, Tensor],
    outputs: Sequence[str],
    free_axes: Mapping[str, Mapping[int, str]],
) -> onnx.ModelProto:
    """Trace a module on example inputs, or raise `CompileError`.

    `free_axes` names the axes, of each input or output, whose length may differ from the example's.
    Tracing takes seconds, where torch's newer exporter takes a minute for an ensemble.
    """
    if sum(parameter.nbytes for parameter in module.parameters()) > MAX_BYTES:
        raise CompileError("its weights exceed the 2 GB that one graph can hold")
    traced: Any = io.BytesIO()
    quiet = warnings.catch_warnings(action="ignore")
    with _as_compile_error(), quiet_logging(), quiet, torch.no_grad():
        torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            traced,
            dynamo=False,
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes=free_axes,
            opset_version=_OPSET,
        )
    return onnx.load_from_string(traced.getvalue())


@contextmanager
def _as_compile_error() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Neither torch's exporter nor ONNX Runtime has a base class.
        raise CompileError(first_line(error)[:200]) from error


def quantise(graph: bytes) -> bytes:
    """Return a graph whose linear layers compute in int8."""
    from onnxruntime.quantization import quantize_dynamic

    model = onnx.load_from_string(graph)
    card = GraphCard.of(model)
    _bypass_aliases(model.graph)
    with tempfile.TemporaryDirectory() as folder, quiet_logging(), _as_compile_error():
        file = Path(folder, "int8.onnx")
        quantize_dynamic(model, file, ["MatMul"], per_channel=True, reduce_range=True)
        return _with_card(onnx.load(file), replace(card, precision="int8"))


def _bypass_aliases(graph: onnx.GraphProto) -> None:
    """Make nodes read the weights that members share directly, or they would stay in float32."""
    aliases = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Identity"}
    for node in graph.node:
        if node.op_type == "MatMul":
            node.input[1] = aliases.get(node.input[1], node.input[1])


def _with_card(model: onnx.ModelProto, card: GraphCard) -> bytes:
    onnx.helper.set_model_props(model, {CARD: json.dumps(asdict(card))})
    return bytes(model.SerializeToString())


def _verify(graph: bytes, ensemble: Ensemble, tile: int) -> None:
    """Raise `ValueError` unless the graph and the ensemble agree on seeded random tiles."""
    compiled = CompiledBackend(graph, tile, _VERIFIED_TEMPERATURE)
    random = np.random.default_rng(0)
    for shape in (*_ODD_SHAPES, (tile, tile)):
        height, width = map(ensemble.fit_side, shape)
        pixels = random.random((1, height, width, ensemble.members[0].bands), np.float32)
        actual = compiled.run(pixels, members=True)
        for name, expected in ensemble.run(pixels, members=True).items():
            same_shape = actual[name].shape == expected.shape
            if not (same_shape and np.allclose(actual[name], expected, _TOLERANCE, _TOLERANCE)):
                raise ValueError(f"the graph gives other {name} than torch")
