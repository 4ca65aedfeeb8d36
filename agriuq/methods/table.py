"""The table of methods.

A method is two choices: what differs between members (`adapter`), and how members arise
(`cycles`). Models, the training loop and the run format know a method through this row alone.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from agriuq.config.schema import MethodConfig, Role
from agriuq.errors import UserError, suggest
from agriuq.methods.adapters.batch_ensemble import RankOneScales
from agriuq.methods.adapters.bayesian import MeanField, SingularBNN
from agriuq.methods.adapters.core import Adapter, Layer
from agriuq.methods.adapters.dropout import ChannelDropout
from agriuq.methods.adapters.euler import EulerLoRA
from agriuq.methods.adapters.lora import LoRA, LoRAEnsemble
from agriuq.methods.adapters.spectral import SpectralBound
from agriuq.methods.adapters.sve import SingularValues
from agriuq.methods.schedules import Cycle, independent_runs, one_run, snapshots


@dataclass(frozen=True)
class LayerSite:
    """Where a layer stands in its network."""

    role: Role = "mlp"
    group: int = 0
    """The q, k and v of one attention have the same; every other layer has its own."""


@dataclass(frozen=True)
class Method:
    adapter: Callable[[Layer, MethodConfig, LayerSite], Adapter] | None
    """Wraps each target layer."""
    cycles: Callable[[MethodConfig, int], list[Cycle]]
    """Divides the steps, and says where members are kept."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Sections of the config, laid over the family's and under the user's."""
    fixed: Mapping[str, Any] = field(default_factory=dict)
    """Keys of `method`, laid over the user's, so that one config serves every method."""
    sets: Callable[[MethodConfig], int] = lambda _: 1
    """How many sets of tensors train together, each with its own head. Members beyond are draws."""
    trains_all: bool = False
    """Whether the network's own weights train too."""
    bayesian: bool = False
    """Whether it has a form without W₀, which it takes where no weights are pretrained."""
    density: bool = False
    """Whether a Gaussian for each class is fitted on the features before the classifier."""
    lr: float = 1
    """The default rate, as a multiple of the family's."""
    highest_lr: float = math.inf
    """What that default is cut to, for a method that is known to diverge not far above."""
    steps: float = 1
    """The default steps, as a multiple of the family's."""


def _lora(layer: Layer, c: MethodConfig, _: LayerSite) -> Adapter:
    return LoRA(layer, c.rank, c.alpha or c.rank, c.dropout)


def _euler(layer: Layer, c: MethodConfig, site: LayerSite) -> Adapter:
    steps = c.euler_steps if site.role == "attention_out" else 0
    return EulerLoRA(layer, c.rank, c.adapters, c.gain, c.sigma, site.group, steps)


_OWN_POLICIES = {"method": {"policies": ["geometric", "photometric", "blur_noise", "occlusion"]}}
_ONE_MEMBER = {"members": 1}
_ATTENTION = {"targets": ["attention", "attention_out", "decoder"]}
_EVERYWHERE = {"targets": ["mlp", "attention", "attention_out", "decoder"]}
# A step of four stacked members costs about three plain ones. With a third of the steps, and so the
# same time, a new decoder did not learn the rare class.
_JOINT: dict[str, Any] = {"cycles": one_run, "sets": attrgetter("members"), "steps": 1 / 2}

METHODS = {
    "st_lora": Method(_lora, snapshots, _OWN_POLICIES),
    "lora_ensemble": Method(
        lambda layer, c, _: LoRAEnsemble(layer, c.rank, c.members, c.gain),
        defaults={"method": _ATTENTION},
        lr=1 / 10,
        highest_lr=3e-4,
        **_JOINT,
    ),
    "sve": Method(
        lambda layer, c, _: SingularValues(layer, c.members, c.sigma),
        defaults={"method": _EVERYWHERE | {"sigma": 0.01}, "train": {"weight_decay": 0.05}},
        lr=10 / 3,
        highest_lr=3e-3,
        **_JOINT,
    ),
    "euler_lora": Method(
        _euler,
        one_run,
        {"method": _ATTENTION | {"rank": 20, "sigma": 1}},
        sets=attrgetter("adapters"),
        lr=1 / 10,
        highest_lr=1e-4,
    ),
    "singular_bnn": Method(
        lambda layer, c, _: SingularBNN(layer, c.rank, c.sigma, c.from_scratch),
        one_run,
        {"method": _EVERYWHERE},
        bayesian=True,
        lr=2,
        highest_lr=3e-3,
    ),
    "single": Method(None, one_run, fixed=_ONE_MEMBER, trains_all=True),
    "lora": Method(_lora, one_run, fixed=_ONE_MEMBER),
    "full_rank": Method(None, snapshots, _OWN_POLICIES, trains_all=True),
    "snapshot": Method(None, snapshots, trains_all=True),
    "deep_ensemble": Method(None, independent_runs, trains_all=True, steps=2),
    "mc_dropout": Method(
        lambda layer, c, _: ChannelDropout(layer, c.dropout), one_run, trains_all=True
    ),
    "ddu": Method(
        lambda layer, c, _: SpectralBound(layer, c.spectral_bound),
        one_run,
        {"method": _EVERYWHERE | {"blocks": None}},
        _ONE_MEMBER,
        trains_all=True,
        density=True,
    ),
    "batch_ensemble": Method(
        lambda layer, c, _: RankOneScales(layer, c.members, c.sigma),
        defaults={"method": _EVERYWHERE | {"sigma": 0.05}},
        trains_all=True,
        **_JOINT,
    ),
    "mean_field": Method(
        lambda layer, c, _: MeanField(layer, c.sigma, c.from_scratch),
        one_run,
        {"method": _EVERYWHERE | {"sigma": 0.05}},
        bayesian=True,
        lr=1 / 10,
        highest_lr=1e-4,
    ),
}


def find_method(name: str) -> Method:
    if name not in METHODS:
        raise UserError(f"method.name: there is no method {name}. {suggest(name, METHODS)}")
    return METHODS[name]


def count_sets(config: MethodConfig) -> int:
    sets = find_method(config.name).sets(config)
    if config.members % sets:
        raise UserError(
            f"method.members: {config.members} draws do not divide among {sets} adapters. "
            "Make it a multiple of method.adapters."
        )
    return sets


def kl_weight(config: MethodConfig, labels: int, done: float) -> float:
    """β/N for N training labels, raised from 0 over the first part of a run. `done` is in 0–1."""
    warmth = min(1, done / config.kl_warmup) if config.kl_warmup else 1
    return warmth * config.kl_weight / labels
