"""Segment crop imagery, and say where the result should not be believed."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from agriuq.errors import UserError

if TYPE_CHECKING:
    from agriuq.api import calibrate, evaluate, predict, train
    from agriuq.inference.loading import load
    from agriuq.methods.adapting.adapt import adapt
    from agriuq.uncertainty import Prediction

__version__ = "0.1.0"
__all__ = [
    "Prediction",
    "UserError",
    "__version__",
    "adapt",
    "calibrate",
    "evaluate",
    "load",
    "predict",
    "train",
]

# Imported on first use, so that `agriuq --help` does not wait for torch.
_LAZY_IMPORTS = {
    "Prediction": "agriuq.uncertainty",
    "adapt": "agriuq.methods.adapting.adapt",
    "calibrate": "agriuq.api",
    "evaluate": "agriuq.api",
    "load": "agriuq.inference.loading",
    "predict": "agriuq.api",
    "train": "agriuq.api",
}


def __getattr__(name: str) -> Any:
    """Import a public name from its module when it is first used."""
    if name not in _LAZY_IMPORTS:
        raise AttributeError(f"module 'agriuq' has no attribute {name!r}")
    return getattr(import_module(_LAZY_IMPORTS[name]), name)


def __dir__() -> list[str]:
    """List the public names, so that a notebook completes those that are not imported yet."""
    return sorted({*globals(), *__all__})
