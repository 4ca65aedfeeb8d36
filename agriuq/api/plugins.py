"""Registering a user's own model, dataset, method, loss, policy or shift under a name.

Each function turns the user's plain form into a row of the table that holds the built-in entries.
"""

import inspect
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from agriuq.errors import UserError
from agriuq.progress import warn
from agriuq.registry import Registry

if TYPE_CHECKING:
    from torch import Tensor, nn

T = TypeVar("T")
_RESERVED = "none", "clean", "all"
"""The words that stand where a name could: for no policy, no shift and every shift."""


def register_model(
    name: str, build: Callable[..., "nn.Module"], *, side: int | None = None
) -> None:
    """Make a network of your own a model family, for `model.family`.

    Args:
        name: The family's name. Registering it again replaces it, unless it is built in.
        build: `build(bands, classes)` gives a module from images `(batch, bands, height, width)` in
            0–1 to logits `(batch, classes, rows, columns)`, or `(batch, classes)` in
            classification. It also gets `model.options` as keywords. With `data.points` or
            `train.centres`, `classes` also counts one channel for each centre map.
        side: The side of the images, for a network that takes only one size.

    Raises:
        UserError: If the name is built in, or `build` is no such function.

    Example:
        >>> agriuq.register_model("linear", lambda bands, classes: nn.Conv2d(bands, classes, 1))
    """
    from agriuq.models.table import FAMILIES, plain_family

    _require_function(build, "build(bands, classes)", 2)
    if side is not None and not (isinstance(side, int) and side > 0):
        raise UserError(f"side={side!r} is no number of pixels. Give one such as 224.")
    _register(FAMILIES, name, plain_family(build, side))


def register_dataset(name: str, build: Callable[[Path, str], Any]) -> None:
    """Make a torch `Dataset` of your own a label format, for `data.format`.

    Args:
        name: The format's name. Registering it again replaces it, unless it is built in.
        build: `build(root, split)` gives the pairs `(image, mask)` of `train`, `val` or `test`, or
            None for a split that the data lacks. Images are uint8, uint16 or floats in 0–1, and
            masks hold class numbers, with 255 where they are ignored.

    Raises:
        UserError: If the name is built in, or `build` is no such function.

    Example:
        >>> agriuq.register_dataset("beets", lambda root, split: Beets(root / split))
    """
    from agriuq.datasets.formats.table import FORMATS, dataset_format

    _require_function(build, "build(root, split)", 2)
    _register(FORMATS, name, dataset_format(build))


def register_method(
    name: str,
    build: Callable[..., "nn.Module"] | None = None,
    *,
    members: str = "snapshots",
    trains_all: bool = False,
    defaults: Mapping[str, Any] | None = None,
) -> None:
    """Make a method of your own, for `method.name`.

    Args:
        name: The method's name. Registering it again replaces it, unless it is built in.
        build: `build(weight)` gives a module whose `forward(weight)` is a member's weight, for a
            layer's frozen one as a matrix `(outputs, inputs × kernel)`. It also gets those keys of
            `method` that it has as parameters, such as `rank`. With None, all weights train.
        members: How members arise: as `snapshots` of one run, from `independent` runs, trained
            `together`, or as `draws` of a module that is random in training mode.
        trains_all: Whether the network's own weights train too.
        defaults: Values for dotted config keys, such as `train.lr`, which a config overrides.

    Raises:
        UserError: If the name is built in, or an argument is not as described.

    Example:
        >>> agriuq.register_method("row_gains", RowGains, members="together")
    """
    from agriuq.methods.plugin import user_method
    from agriuq.methods.table import METHODS

    if build is not None:
        _require_function(build, "build(weight)", 1)
    _register(METHODS, name, user_method(name, build, members, trains_all, defaults or {}))


def register_loss(name: str, loss: Callable[..., "Tensor"]) -> None:
    """Make a loss of your own, for `train.loss`.

    Args:
        name: The loss's name. Registering it again replaces it, unless it is built in.
        loss: `loss(logits, labels)` gives one number for one member's batch. The logits are
            log-probabilities `(batch, classes, ...)`, and the labels are 255 where they are
            ignored. If it has a parameter `class_weights`, it gets `train.class_weights`.

    Raises:
        UserError: If the name is built in, or `loss` is no such function.

    Example:
        >>> agriuq.register_loss("mine", nn.CrossEntropyLoss(ignore_index=255))
    """
    from agriuq.models.heads import LOSSES, Loss
    from agriuq.models.losses import UserLoss

    _require_function(loss, "loss(logits, labels)", 2, may_be_module=True)
    entry: Loss = UserLoss(name, loss)
    _register(LOSSES, name, entry)


def register_policy(name: str, transforms: Any) -> None:
    """Make an augmentation policy of your own, for `method.policies` and `train.augmentation`.

    Args:
        name: The policy's name. Registering it again replaces it, unless it is built in.
        transforms: A list of albumentations transforms for crops in 0–1, or a function from the
            number of bands to one. They keep a crop's size and its range.

    Raises:
        UserError: If the name is built in. Training refuses transforms that are not as described.

    Example:
        >>> agriuq.register_policy("sharp", [A.Sharpen(p=0.5)])
    """
    from agriuq.training.augmentation import POLICIES
    from agriuq.training.plugin_policy import user_transforms

    entry: Callable[[int], list[Any]] = partial(user_transforms, name, transforms)
    _register(POLICIES, name, entry)


def register_shift(
    name: str, change: Callable[..., Any], levels: Sequence[Any] = (1, 2, 3, 4, 5)
) -> None:
    """Make a distribution shift of your own, for `robustness`, `ood` and `sweep`.

    Args:
        name: The shift's name. Registering it again replaces it, unless it is built in.
        change: `change(image, level)` gives the shifted image, as an array `(height, width, 3)` in
            0–1, and moves no pixel. A third parameter gets a seeded NumPy generator.
        levels: The level at each severity, from the mildest.

    Raises:
        UserError: If the name is built in, or `change` fails on a trial image.

    Example:
        >>> agriuq.register_shift("haze", lambda image, a: image + a * (1 - image), [0.2, 0.4])
    """
    from agriuq.shifts.plugin import user_shift
    from agriuq.shifts.table import SHIFTS

    _require_function(change, "change(image, level)", 2)
    _register(SHIFTS, name, user_shift(name, change, levels))


def _register(table: Registry[T], name: str, entry: T) -> None:
    """Enter a row for the module that called one of the functions above."""
    spelt = str(name).strip().lower().replace("-", "_")  # As a config's names are read.
    if not re.fullmatch(r"[a-z][a-z0-9_]*", spelt) or spelt in _RESERVED:
        raise UserError(
            f"{name!r} cannot name a {table.kind}. Use a letter and then letters, digits or _, "
            f"but none of {', '.join(_RESERVED)}."
        )
    module = sys._getframe(2).f_globals.get("__name__", "__main__")
    earlier = table.plug_in(spelt, entry, module)
    if earlier and earlier.module != module:
        warn(f"{module} replaces the {earlier}.")


def _require_function(function: Any, form: str, count: int, may_be_module: bool = False) -> None:
    """Raise `UserError` unless a value can be called with that many arguments."""
    is_module = hasattr(function, "state_dict") and not inspect.isclass(function)
    if not callable(function) or (is_module and not may_be_module):
        raise UserError(f"Give the function {form}, and not a {type(function).__name__}.")
    try:
        inspect.signature(function).bind_partial(*range(count))
    except TypeError as error:
        raise UserError(f"The function must take the arguments of {form} ({error}).") from error
