"""Test-time augmentation: showing a tile to the networks in several turns and flips.

Each member in each view counts as a member. The functions take NumPy arrays or torch tensors, so
that both back ends and an exported graph share them.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from types import ModuleType
from typing import Any

Arrays = dict[str, Any]
"""A back end's outputs by name, `(batch, *shape, height, width)`, in NumPy or in torch."""
_OF_FIRST_VIEW = "ddu", "novelty"
"""The out-of-distribution scores, whose thresholds were fitted on single views."""


@dataclass(frozen=True)
class TileView:
    """One of the eight ways to turn and flip a tile: a transposition, and then flips."""

    name: str
    transposed: bool = False
    flipped_axes: tuple[int, ...] = ()

    def apply(self, maps: Any, library: ModuleType) -> Any:
        """Return maps `(..., height, width)` as they look in this view."""
        maps = maps.swapaxes(-2, -1) if self.transposed else maps
        return library.flip(maps, self.flipped_axes) if self.flipped_axes else maps

    def undo(self, maps: Any, library: ModuleType) -> Any:
        """Turn maps `(..., height, width)` of this view back onto the tile."""
        maps = library.flip(maps, self.flipped_axes) if self.flipped_axes else maps
        return maps.swapaxes(-2, -1) if self.transposed else maps


_TURNS = (
    TileView("as it is"),
    TileView("turned 90°", True, (-2,)),
    TileView("turned 180°", False, (-2, -1)),
    TileView("turned 270°", True, (-1,)),
)
_MIRRORED = (
    TileView("mirrored", False, (-1,)),
    TileView("mirrored and turned 90°", True),
    TileView("mirrored and turned 180°", False, (-2,)),
    TileView("mirrored and turned 270°", True, (-2, -1)),
)
VIEWS: Mapping[int, Sequence[TileView]] = {
    1: _TURNS[:1],
    2: (_TURNS[0], _MIRRORED[0]),
    4: _TURNS,
    8: _TURNS + _MIRRORED,
}
"""The views for each value of `predict.views`. Turns are anticlockwise, and a mirror is upright."""


def in_views(run: Callable[[Any], Arrays], images: Any, count: int, library: ModuleType) -> Arrays:
    """Run an ensemble on `count` views of `(batch, bands, height, width)`, and pool its outputs.

    `library` is `numpy` or `torch`, whichever `run` works in. The output `members` lists all
    members in the first view, then all in the second, and so on.
    """
    if count == 1:
        return run(images)
    by_view = []
    for view in VIEWS[count]:
        outputs = run(view.apply(images, library))
        are_maps = outputs["probabilities"].ndim == images.ndim
        by_view.append({k: view.undo(x, library) if are_maps else x for k, x in outputs.items()})
    return _pool(by_view, library)


def _pool(by_view: Sequence[Arrays], library: ModuleType) -> Arrays:
    """Return the outputs of one ensemble of all the views' members.

    The mutual information and the variance are each the mean of those within a view, plus that
    between the views' mean probabilities, and likewise the variance of the centre maps. That also
    holds for a student, which has no members.
    """
    pooled = {}
    for name in by_view[0]:
        parts = [outputs[name] for outputs in by_view]
        if name == "members":
            pooled[name] = library.concatenate(parts, 1)
        else:
            pooled[name] = parts[0] if name in _OF_FIRST_VIEW else _mean(parts)
    mean = pooled["probabilities"]
    log_mean = library.log(mean.clip(1e-30))
    means = [outputs["probabilities"] for outputs in by_view]
    divergence = _mean([(p * (library.log(p.clip(1e-30)) - log_mean)).sum(1) for p in means])
    pooled["epistemic"] = pooled["epistemic"] + divergence.clip(0)
    pooled["variance"] = pooled["variance"] + _mean([((p - mean) ** 2).sum(1) for p in means])
    if "centres" in pooled:
        between = _mean([(outputs["centres"] - pooled["centres"]) ** 2 for outputs in by_view])
        pooled["centres_variance"] = pooled["centres_variance"] + between
    return pooled


def _mean(parts: Sequence[Any]) -> Any:
    return reduce(add, parts) / len(parts)
