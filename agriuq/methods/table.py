"""The table of methods.

A method is two choices: what differs between members (`adapter`), and how members arise
(`cycles`). Models, the training loop and the run format know a method through this row alone.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any

from agriuq.config.schema import Config, MethodConfig, Role
from agriuq.errors import UserError
from agriuq.methods.adapters.batch_ensemble import RankOneScales
from agriuq.methods.adapters.bayesian import ChannelDropout, MeanField, SingularBNN
from agriuq.methods.adapters.core import Adapter, Layer
from agriuq.methods.adapters.lora import EulerLoRA, LoRA, LoRAEnsemble
from agriuq.methods.adapters.spectral import SpectralBound
from agriuq.methods.adapters.sve import SingularValues
from agriuq.methods.schedules import Cycle, independent_runs, one_run, snapshots, with_warm_restarts
from agriuq.registry import Registry


@dataclass(frozen=True)
class LayerSite:
    """The position of a layer in its network: its role and its group."""

    role: Role = "mlp"
    group: int = 0
    """An index that the q, k and v of one attention share. Every other layer has its own."""


@dataclass(frozen=True)
class Method:
    """One row of the table of methods."""

    adapter: Callable[[Layer, MethodConfig, LayerSite], Adapter] | None
    """The function that wraps each target layer, or None for a method without adapters."""
    cycles: Callable[[MethodConfig, int], list[Cycle]]
    """The schedule, which divides the steps into cycles and says where members are saved."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Config sections that override the family's defaults, and that the user's override."""
    fixed: Mapping[str, Any] = field(default_factory=dict)
    """Keys of `method` that override the user's, so that one config serves every method."""
    sets: Callable[[MethodConfig], int] = lambda _: 1
    """The number of sets of tensors that train together, each with its own head.

    Any members beyond that number are random draws from those sets.
    """
    trains_all: bool = False
    """Whether the network's own weights train too."""
    bayesian: bool = False
    """Whether the weights are Gaussian, so that it can train from scratch, without a frozen W₀."""
    density: bool = False
    """Whether a Gaussian for each class is fitted on the features before the classifier."""
    lr: float = 1
    """The default learning rate, as a multiple of the family's."""
    highest_lr: float = math.inf
    """The cap on that default, for a method that is known to diverge not far above it."""
    steps: float = 1
    """The default number of steps, as a multiple of the family's."""


def _lora(layer: Layer, config: MethodConfig, _: LayerSite) -> Adapter:
    return LoRA(layer, config.rank, alpha=config.alpha or config.rank, dropout=config.dropout)


def _euler(layer: Layer, config: MethodConfig, site: LayerSite) -> Adapter:
    return EulerLoRA(
        layer,
        rank=config.rank,
        sets=config.adapters,
        gain=config.gain,
        sigma=config.sigma,
        group=site.group,
        steps=config.euler_steps if site.role == "attention_out" else 0,
    )


_OWN_POLICIES = {"method": {"policies": ["geometric", "photometric", "blur_noise", "occlusion"]}}
_ONE_MEMBER = {"members": 1}
_ATTENTION = {"targets": ["attention", "attention_out", "decoder"]}
_EVERYWHERE = {"targets": ["mlp", "attention", "attention_out", "decoder"]}
# Joint training takes half of the steps. A step of four stacked members costs about three plain
# ones, but a third of the steps is too few for a new decoder to learn a rare class.
_JOINT: dict[str, Any] = {"cycles": one_run, "sets": attrgetter("members"), "steps": 1 / 2}

_BUILT_IN = {
    "st_lora": Method(_lora, snapshots, defaults=_OWN_POLICIES),
    "lora_ensemble": Method(
        lambda layer, config, _: LoRAEnsemble(layer, config.rank, config.members, config.gain),
        defaults={"method": _ATTENTION},
        lr=1 / 10,
        highest_lr=3e-4,
        **_JOINT,
    ),
    "sve": Method(
        lambda layer, config, _: SingularValues(layer, config.members, config.sigma),
        defaults={"method": _EVERYWHERE | {"sigma": 0.01}, "train": {"weight_decay": 0.05}},
        lr=10 / 3,
        highest_lr=3e-3,
        **_JOINT,
    ),
    "euler_lora": Method(
        _euler,
        one_run,
        defaults={"method": _ATTENTION | {"rank": 20, "sigma": 1}},
        sets=attrgetter("adapters"),
        lr=1 / 10,
        highest_lr=1e-4,
    ),
    "singular_bnn": Method(
        lambda layer, config, _: SingularBNN(layer, config.rank, config.sigma, config.from_scratch),
        one_run,
        defaults={"method": _EVERYWHERE},
        bayesian=True,
        lr=2,
        highest_lr=3e-3,
    ),
    "single": Method(None, one_run, fixed=_ONE_MEMBER, trains_all=True),
    "lora": Method(_lora, one_run, fixed=_ONE_MEMBER),
    "full_rank": Method(None, snapshots, defaults=_OWN_POLICIES, trains_all=True),
    "snapshot": Method(None, snapshots, trains_all=True),
    "deep_ensemble": Method(None, independent_runs, trains_all=True, steps=2),
    "mc_dropout": Method(
        lambda layer, config, _: ChannelDropout(layer, config.dropout), one_run, trains_all=True
    ),
    "ddu": Method(
        lambda layer, config, _: SpectralBound(layer, config.spectral_bound),
        one_run,
        defaults={"method": _EVERYWHERE | {"blocks": None}},
        fixed=_ONE_MEMBER,
        trains_all=True,
        density=True,
    ),
    "batch_ensemble": Method(
        lambda layer, config, _: RankOneScales(layer, config.members, config.sigma),
        defaults={"method": _EVERYWHERE | {"sigma": 0.05}},
        trains_all=True,
        **_JOINT,
    ),
    "mean_field": Method(
        lambda layer, config, _: MeanField(layer, config.sigma, config.from_scratch),
        one_run,
        defaults={"method": _EVERYWHERE | {"sigma": 0.05}},
        bayesian=True,
        lr=1 / 10,
        highest_lr=1e-4,
    ),
}
METHODS = Registry("method", _BUILT_IN)


def find_method(name: str) -> Method:
    """Return the method with this name, or raise `UserError` if there is none."""
    return METHODS.choose(name, "method.name")


def plan_cycles(config: Config, steps: int) -> list[Cycle]:
    """Return a training's cycles: the method's, under the restarts and the pipeline of `train`."""
    train = config.train
    cycles = find_method(config.method.name).cycles(config.method, steps)
    if train.restart_epochs:
        cycles = with_warm_restarts(cycles, train.epochs, train.restart_epochs)
    if train.augmentation:
        cycles = [replace(cycle, policy="+".join(train.augmentation)) for cycle in cycles]
    return cycles


def count_sets(config: MethodConfig) -> int:
    """Return the number of sets of tensors that train together.

    It raises `UserError` if the members cannot be divided evenly among the sets.
    """
    sets = find_method(config.name).sets(config)
    if config.members % sets:
        raise UserError(
            f"method.members: {config.members} draws do not divide among {sets} adapters. "
            "Make it a multiple of method.adapters."
        )
    return sets


def kl_weight(config: MethodConfig, labels: int, done: float) -> float:
    """Return the weight β/N of the KL term, for N training labels.

    It rises linearly from 0 during the warm-up. `done` is the share of training that is over.
    """
    warmup = min(1, done / config.kl_warmup) if config.kl_warmup else 1
    return warmup * config.kl_weight / labels
