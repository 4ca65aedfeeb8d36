"""The table of methods.

A method is two choices: what differs between members (`adapter`), and how members arise
(`cycles`). Models, the training loop and the run format know a method through this row alone.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from agriuq.adapters.core import Adapter, Layer
from agriuq.adapters.lora import LoRA
from agriuq.config import MethodConfig
from agriuq.errors import UserError, suggest
from agriuq.methods.cycles import Cycle, independent_runs, snapshots


@dataclass(frozen=True)
class Method:
    adapter: Callable[[Layer, MethodConfig], Adapter] | None
    """Wraps each target layer. With none, a member is all the weights."""
    cycles: Callable[[MethodConfig, int], list[Cycle]]
    """Divides the steps, and says where a member is kept."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Keys of the `method` section, laid under the user's."""
    fixed: Mapping[str, Any] = field(default_factory=dict)
    """Keys that define the method, laid over the user's, so that one config serves every method."""


def _lora(layer: Layer, config: MethodConfig) -> Adapter:
    return LoRA(layer, config.rank, config.alpha or config.rank, config.dropout)


_OWN_POLICIES = {"policies": ["geometric", "photometric", "blur_noise", "occlusion"]}
_ONE_MEMBER = {"members": 1}

METHODS = {
    "st_lora": Method(_lora, snapshots, _OWN_POLICIES),
    "full_rank": Method(None, snapshots, _OWN_POLICIES),
    "snapshot": Method(None, snapshots),
    "deep_ensemble": Method(None, independent_runs),
    "lora": Method(_lora, independent_runs, fixed=_ONE_MEMBER),
    "single": Method(None, independent_runs, fixed=_ONE_MEMBER),
}


def find_method(name: str) -> Method:
    if name not in METHODS:
        raise UserError(f"method.name: there is no method {name}. {suggest(name, METHODS)}")
    return METHODS[name]
