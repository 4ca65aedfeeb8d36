"""Measuring a run's cost: parameters, disk space, FLOPs, training time, latency and memory."""

import math
import platform
import statistics
import time
import weakref
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

from agriuq.digests import digest
from agriuq.evaluation.compare.intruder_dimensions import mean_intruders
from agriuq.evaluation.options import EvaluationOptions
from agriuq.evaluation.saved import Provenance
from agriuq.files import write_json
from agriuq.geo.source import MemorySource
from agriuq.inference.predictor import Predictor
from agriuq.models.base import STATISTICS, Model
from agriuq.run.networks import load_backbone, load_members, read_tensors
from agriuq.run.saved_run import Run

SIDE = 224
"""The side in pixels of the one random image on which every run is measured."""
_TIMINGS = 5


@dataclass(frozen=True)
class Cost:
    """A run's size and training time, and the cost of predicting one `SIDE` × `SIDE` image."""

    trained_parameters: int
    """The number of trained parameters of all members together."""
    total_parameters: int
    """The number of trained parameters, plus the frozen ones that the members share."""
    disk_bytes: int
    """The size of the run's weight files, without the pretrained checkpoint."""
    flops: int
    training_seconds: float
    latency_seconds: float
    peak_memory_bytes: int
    """The largest total size of the tensors alive during prediction, weights included."""


class _SavedCost(BaseModel):
    """The content of `cost.json`."""

    digest: str
    """A digest of the evaluation and of the machine that the figures belong to."""
    cost: Cost
    intruders: float | None


def measure_run(
    provenance: Provenance, options: EvaluationOptions
) -> tuple[Cost | None, float | None]:
    """Return a scored run's cost and its mean intruder dimensions, or None if the run is gone."""
    run, config = provenance.find_run(), provenance.config
    if run is None:
        return None, None
    weights = config.model.weights
    # Only torch can count operations and tensors, and it has no int8.
    precision = provenance.precision.replace("int8", "fp32")
    predictor = replace(options, precision=precision).predictor(run, config, "torch")
    cost = measure_cost(predictor, load_backbone(run, weights))
    return cost, mean_intruders(load_members(run, weights, False, config.predict.deterministic))


def measure_run_once(
    provenance: Provenance, options: EvaluationOptions, file: Path
) -> tuple[Cost | None, float | None]:
    """Return what `measure_run` does, from `file` if this machine has measured the same before."""
    wanted = digest(scores=provenance.digest, machine=platform.node(), device=options.device)
    with suppress(OSError, ValueError):
        saved = _SavedCost.model_validate_json(file.read_bytes())
        if saved.digest == wanted:
            return saved.cost, saved.intruders
    cost, intruders = measure_run(provenance, options)
    if cost:
        write_json(file, _SavedCost(digest=wanted, cost=cost, intruders=intruders).model_dump())
    return cost, intruders


def measure_cost(predictor: Predictor, backbone: Model) -> Cost:
    """Measure a run's cost on this machine.

    `backbone` is the run's model without adapters, from which the frozen parameters are counted.
    """
    pixels = np.random.default_rng(0).integers(0, 256, (SIDE, SIDE, backbone.bands), np.uint8)
    run = predictor.run
    image = MemorySource(pixels, np.ones((SIDE, SIDE), bool))
    with FlopCounterMode(display=False, custom_mapping=_CPU_KERNELS) as counter:
        predictor.whole(image)
    with _PeakMemory(predictor.ensemble.members) as memory:
        predictor.whole(image)
    seconds = []
    for _ in range(_TIMINGS):
        began = time.perf_counter()
        predictor.whole(image)
        seconds.append(time.perf_counter() - began)
    trained = run.manifest.trained_parameters * len({m.file for m in run.manifest.members})
    return Cost(
        trained_parameters=trained,
        total_parameters=trained + _count_frozen(run, backbone),
        disk_bytes=sum((run.path / weights.file).stat().st_size for weights in run.files),
        flops=counter.get_total_flops(),
        training_seconds=run.manifest.training_seconds,
        latency_seconds=statistics.median(seconds),
        peak_memory_bytes=memory.peak,
    )


def _count_frozen(run: Run, backbone: Model) -> int:
    """Count the parameters that the members share, without normalisation statistics."""
    trained = read_tensors(run, run.manifest.members[0])
    pretrained = {
        key: tensor
        for key, tensor in backbone.tensors().items()
        if key.partition(".")[0] in backbone.pretrained and key not in trained
    }
    frozen = pretrained | read_tensors(run, run.manifest.shared)
    return sum(tensor.numel() for key, tensor in frozen.items() if not key.endswith(STATISTICS))


def _attention_flops(
    q: Sequence[int], k: Sequence[int], v: Sequence[int], *_: Any, **__: Any
) -> int:
    """Return the FLOPs of attention, from the shapes of its queries, keys and values."""
    return 2 * math.prod(q[:-1]) * k[-2] * (q[-1] + v[-1])


def _product_flops(x: Sequence[int], weight: Sequence[int], *_: Any, **__: Any) -> int:
    """Return the FLOPs of a linear layer run as a 1×1 convolution, from its operands' shapes."""
    return 2 * math.prod(x) * weight[0]


# torch counts neither the CPU's attention, nor the linear layers that go to oneDNN.
_CPU_KERNELS = {
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _attention_flops,
    torch.ops.aten.mkldnn_convolution: _product_flops,
}


class _PeakMemory(TorchDispatchMode):
    """A torch dispatch mode that tracks the peak total size of the live tensor storages.

    The process's own peak memory would not do, since it mixes all the runs that were measured.
    """

    def __init__(self, models: Sequence[Model]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._alive: set[int] = set()
        self._bytes = self.peak = 0
        for model in models:
            for tensor in chain(model.parameters(), model.buffers()):
                self._track(tensor)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        for leaf in tree_leaves(result):
            if isinstance(leaf, Tensor):
                self._track(leaf)
        return result

    def _track(self, tensor: Tensor) -> None:
        storage = tensor.untyped_storage()
        if id(storage) not in self._alive:
            self._alive.add(id(storage))
            self._bytes += storage.nbytes()
            self.peak = max(self.peak, self._bytes)
            weakref.finalize(storage, self._release, id(storage), storage.nbytes())

    def _release(self, identity: int, size: int) -> None:
        self._alive.discard(identity)
        self._bytes -= size
