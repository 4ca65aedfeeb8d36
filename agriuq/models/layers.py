"""The building blocks that several model families share."""

from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def conv_block(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    """Return a block of convolution, BatchNorm and ReLU."""
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def linears(module: nn.Module) -> list[nn.Module]:
    """Return a module's linear layers in the order of their definition.

    That order puts an attention's output projection last.
    """
    return [layer for layer in module.modules() if isinstance(layer, nn.Linear)]


def normalise(x: Tensor) -> Tensor:
    """Give each vector along the last axis a mean of 0 and a variance of 1."""
    return F.layer_norm(x, [int(x.shape[-1])])  # A traced graph needs the width as a constant.


def is_tracing() -> bool:
    """Tell whether the running code is being traced into a graph for ONNX Runtime."""
    return bool(torch.jit.is_tracing())  # type: ignore[attr-defined, no-untyped-call]


def log_softmax(scores: Tensor) -> Tensor:
    """Return the log-probabilities of logits `(batch, classes, ...)`."""
    if not is_tracing():
        return scores.log_softmax(1)
    # ONNX Runtime's own softmax and maximum go pixel by pixel, which is slow with few classes.
    scores = scores - reduce(torch.maximum, torch.split(scores, [1] * int(scores.shape[1]), 1))
    return scores - sum_classes(scores.exp()).log().unsqueeze(1)


def sum_classes(x: Tensor) -> Tensor:
    """Return the sum `(batch, ...)` of `(batch, classes, ...)`."""
    if not is_tracing() or x.ndim == 2:
        return x.sum(1)
    # ONNX Runtime's matrix product is ten times faster than its sum over a short axis.
    return (torch.ones(1, int(x.shape[1])) @ x.flatten(2)).reshape(-1, *x.shape[2:])


def channels_last(x: Tensor) -> Tensor:
    """Return `(batch, channels, ...)` as `(batch, ..., channels)`."""
    return x.movedim(1, x.ndim - 1)  # torch writes an axis of -1 into a graph that ONNX refuses.


def channels_first(x: Tensor) -> Tensor:
    """Return `(batch, ..., channels)` as `(batch, channels, ...)`."""
    return x.movedim(x.ndim - 1, 1)
