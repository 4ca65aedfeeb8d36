"""Segment crop imagery, and say where the result should not be believed."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from agriuq.errors import UserError

if TYPE_CHECKING:
    from agriuq.inference.loading import load
    from agriuq.methods.adapting.adapt import adapt
    from agriuq.uncertainty import Prediction

__version__ = "0.1.0"
__all__ = ["Prediction", "UserError", "__version__", "adapt", "load"]

# Imported on first use, so that `agriuq --help` does not wait for torch.
_HOMES = {
    "adapt": "agriuq.methods.adapting.adapt",
    "load": "agriuq.inference.loading",
    "Prediction": "agriuq.uncertainty",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'agriuq' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
