"""Segment crop imagery, and say where the result should not be believed."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from agriuq.errors import UserError

if TYPE_CHECKING:
    from agriuq.api.comparisons import compare, sweep
    from agriuq.api.experiments import experiment
    from agriuq.api.field import layout, plots, scout, spray
    from agriuq.api.plugins import (
        register_dataset,
        register_loss,
        register_method,
        register_model,
        register_policy,
        register_shift,
    )
    from agriuq.api.runs import calibrate, distill, predict, train
    from agriuq.api.studies import evaluate, ood, robustness
    from agriuq.inference.loading import load
    from agriuq.methods.adapting.adapt import adapt
    from agriuq.progress import ProgressEvent
    from agriuq.uncertainty import Prediction

__version__ = "0.1.0"
__all__ = [
    "Prediction",
    "ProgressEvent",
    "UserError",
    "__version__",
    "adapt",
    "calibrate",
    "compare",
    "distill",
    "evaluate",
    "experiment",
    "layout",
    "load",
    "ood",
    "plots",
    "predict",
    "register_dataset",
    "register_loss",
    "register_method",
    "register_model",
    "register_policy",
    "register_shift",
    "robustness",
    "scout",
    "spray",
    "sweep",
    "train",
]

# Imported on first use, so that `import agriuq` does not wait for torch. The rest is in `api`.
_MODULES = {
    "Prediction": "agriuq.uncertainty",
    "ProgressEvent": "agriuq.progress",
    "adapt": "agriuq.methods.adapting.adapt",
    "load": "agriuq.inference.loading",
    **{name: "agriuq.api.plugins" for name in __all__ if name.startswith("register_")},
}


def __getattr__(name: str) -> Any:
    """Import a public name from its module when it is first used."""
    if name not in __all__:
        raise AttributeError(f"module 'agriuq' has no attribute {name!r}")
    return getattr(import_module(_MODULES.get(name, "agriuq.api")), name)


def __dir__() -> list[str]:
    """List the public names, so that a notebook completes those that are not imported yet."""
    return sorted({*globals(), *__all__})
