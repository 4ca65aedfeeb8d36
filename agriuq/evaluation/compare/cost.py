"""What a run costs to keep, to train and to use."""

import math
import statistics
import time
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

from agriuq.geo.source import MemorySource
from agriuq.inference.predictor import Predictor
from agriuq.models.base import STATISTICS, Model
from agriuq.run.saved_run import Run

SIDE = 224
"""Of the one image on which every run is measured."""
_TIMINGS = 5


@dataclass(frozen=True)
class Cost:
    trained_parameters: int
    """Of all members together."""
    total_parameters: int
    """Those, and the frozen ones that the members share."""
    disk_bytes: int
    """Without the pretrained checkpoint."""
    flops: int
    training_seconds: float
    latency_seconds: float
    peak_memory_bytes: int
    """Of the tensors alive at once during prediction, weights included."""


def measure_cost(predictor: Predictor, backbone: Model) -> Cost:
    pixels = np.random.default_rng(0).integers(0, 256, (SIDE, SIDE, backbone.bands), np.uint8)
    run, image = predictor.run, MemorySource(pixels, np.ones((SIDE, SIDE), bool))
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
    trained = run.tensors(run.manifest.members[0])
    pretrained = {
        key: tensor
        for key, tensor in backbone.tensors().items()
        if key.partition(".")[0] in backbone.pretrained and key not in trained
    }
    frozen = pretrained | run.tensors(run.manifest.shared)
    return sum(tensor.numel() for key, tensor in frozen.items() if not key.endswith(STATISTICS))


def _attention_flops(
    q: Sequence[int], k: Sequence[int], v: Sequence[int], *_: Any, **__: Any
) -> int:
    return 2 * math.prod(q[:-1]) * k[-2] * (q[-1] + v[-1])


def _product_flops(x: Sequence[int], weight: Sequence[int], *_: Any, **__: Any) -> int:
    return 2 * math.prod(x) * weight[0]


# torch counts neither the CPU's attention, nor the linear layers that go to oneDNN.
_CPU_KERNELS = {
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _attention_flops,
    torch.ops.aten.mkldnn_convolution: _product_flops,
}


class _PeakMemory(TorchDispatchMode):
    """Follows every tensor's storage. A process's own peak would mix the runs that it has seen."""

    def __init__(self, models: Sequence[Model]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._alive: set[int] = set()
        self._bytes = self.peak = 0
        for model in models:
            for tensor in chain(model.parameters(), model.buffers()):
                self._follow(tensor)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        for leaf in tree_leaves(result):
            if isinstance(leaf, Tensor):
                self._follow(leaf)
        return result

    def _follow(self, tensor: Tensor) -> None:
        storage = tensor.untyped_storage()
        if id(storage) not in self._alive:
            self._alive.add(id(storage))
            self._bytes += storage.nbytes()
            self.peak = max(self.peak, self._bytes)
            weakref.finalize(storage, self._release, id(storage), storage.nbytes())

    def _release(self, identity: int, size: int) -> None:
        self._alive.discard(identity)
        self._bytes -= size
