"""The plan of one robustness study: its images, their crops, and the shifts to apply."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from agriuq.config.schema import IGNORE
from agriuq.datasets.base import Example, Sample
from agriuq.datasets.splits import SplitSelection
from agriuq.errors import UserError
from agriuq.seeds import named_generator
from agriuq.shifts.table import BUILT_IN_SHIFTS, SHIFTS, Shift, default_shifts, shifted

CLEAN = "clean"
_QUICK_SEVERITIES, _QUICK_IMAGES, _QUICK_SIDE = (1, 3, 5), 6, 224
_CANDIDATES = 24
ShiftLevels = Mapping[str, Sequence[Any] | None]
"""The levels of each shift by its name, with None for its usual ones."""


@dataclass(frozen=True)
class ShiftSuite:
    """The shifts, severities and images of one robustness study."""

    shifts: Sequence[str]
    severities: Sequence[int] | None = None
    """Which of a shift's usual levels to score, counted from 1, or None for all."""
    images: int | None = None
    """The largest number of images to score, or None for all."""
    side: int | None = None
    """The side, at the working scale, of the one crop of each image, or None for whole images."""
    seed: int = 0
    levels: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """The levels of those shifts that have their own. All of these are scored."""

    @classmethod
    def at_levels(
        cls, levels: ShiftLevels, images: int | None = None, seed: int = 0, key: str = "shifts"
    ) -> "ShiftSuite":
        """Return the suite of these shifts, each at any number of its own levels.

        A severity is then a level's number, counted from 1. An unknown shift or an impossible level
        raises a `UserError` that names the config key or option `key`.
        """
        if not levels:
            raise UserError(f"{key} names no shift. Give one, such as blur.")
        own = {}
        for name, given in levels.items():
            shift = SHIFTS.choose(name, key)
            if given is not None:
                own[name] = shift.at(_as_levels(given), f"{key}: {name}").levels
        return cls(list(levels), images=images, seed=seed, levels=own)

    @classmethod
    def from_options(
        cls, shifts: Sequence[str] | ShiftLevels, images: int | None, seed: int, quick: bool
    ) -> "ShiftSuite":
        """Return the suite that the command's options ask for.

        Each text in `shifts` holds names between commas, or one shift's levels as `blur=1,2,3`. No
        name at all means the default shifts. `quick` takes three of the usual levels, and crops of
        a few images.
        """
        levels = shifts if isinstance(shifts, Mapping) else _parse_shifts(shifts)
        suite = cls.at_levels(levels or dict.fromkeys(default_shifts()), images, seed, "--shifts")
        suite = replace(suite, shifts=[name for name in SHIFTS if name in suite.shifts])
        if not quick:
            return suite
        images = images or _QUICK_IMAGES
        return replace(suite, severities=_QUICK_SEVERITIES, images=images, side=_QUICK_SIDE)

    def shift(self, name: str) -> Shift:
        """Return one of the suite's shifts, with the levels that it has here."""
        return replace(SHIFTS[name], levels=self.levels.get(name, SHIFTS[name].levels))

    @property
    def cells(self) -> list[tuple[str, int]]:
        """The pairs of shift and severity to score, with the clean images first."""
        cells = [(CLEAN, 0)]
        for name in self.shifts:
            severities = range(1, len(self.shift(name).levels) + 1)
            wanted = severities if name in self.levels else self.severities or severities
            cells += [(name, severity) for severity in severities if severity in wanted]
        return cells

    @property
    def changeable_levels(self) -> dict[str, str]:
        """The levels that a shift's name does not fix, as text: own ones, and those of plugins."""
        return {
            name: repr(list(self.shift(name).levels))
            for name in self.shifts
            if name in self.levels or name not in BUILT_IN_SHIFTS
        }

    def describe(self, shift: str, severity: int) -> str:
        """Return a cell's level in words. That of the clean images is empty."""
        return "" if shift == CLEAN else self.shift(shift).describe(severity)

    def choose(self, selection: SplitSelection) -> SplitSelection:
        """Return the images to score, with the report's example first.

        The example is an image with many classes, and with many pixels of its rarest class.
        """

        def variety(sample: Sample) -> tuple[int, int]:
            labels = self.load(sample, CLEAN, 0).labels
            counts = np.unique(labels[labels != IGNORE], return_counts=True)[1]
            return len(counts), counts.min(initial=labels.size)

        samples = selection.at_most(self.images).samples
        example = max(samples[:_CANDIDATES], key=variety)
        others = [sample for sample in samples if sample is not example]
        return replace(selection, samples=[example, *others])

    def load(self, sample: Sample, shift: str, severity: int) -> Example:
        """Load a sample, crop it if the suite has a `side`, and apply a shift at a severity."""
        example = sample.load()
        if self.side and example.task == "segmentation":
            centre = _rarest_class_pixel(example, named_generator(self.seed, sample.name))
            scale = sample.input_spec.scale_for(example.ground_resolution)
            example = example.crop_around(centre, round(self.side / scale))
        if shift == CLEAN:
            return example
        chosen = self.shift(shift)
        random = named_generator(self.seed, sample.name, shift)
        return shifted(example, chosen, chosen.levels[severity - 1], random)


def _as_levels(given: Any) -> list[Any]:
    """Return one level or several as a list of Python's own types, in place of NumPy's."""
    is_one = isinstance(given, str | Mapping) or not isinstance(given, Iterable)
    levels = [given] if is_one else given
    return [level.item() if isinstance(level, np.generic) else level for level in levels]


def _parse_shifts(texts: Sequence[str]) -> ShiftLevels:
    """Return the shifts and levels in the texts of `--shifts`, such as `noise,blur=1,2`."""
    shifts: dict[str, list[Any] | None] = {}
    for text in texts:
        typed, has_levels, values = text.partition("=")
        names = [_shift_name(name.strip()) for name in typed.split(",") if name.strip()]
        if has_levels and (not names or "=" in values):
            raise UserError(
                f"--shifts {text} is not one shift with its levels. Repeat the option for each, "
                "as in --shifts blur=1,2 --shifts noise=0.1."
            )
        levels = [_parse_level(value.strip()) for value in values.split(",") if value.strip()]
        for name in names:
            own = levels if has_levels and name == names[-1] else None
            if shifts.setdefault(name, own) != own:
                raise UserError(f"--shifts names {name} twice. Give all its levels at once.")
    return shifts


def _shift_name(typed: str) -> str:
    """Return the name that a user means, who may have typed capitals, hyphens or spaces."""
    return typed if typed in SHIFTS else typed.lower().replace("-", "_").replace(" ", "_")


def _parse_level(text: str) -> int | float | str:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text


def _rarest_class_pixel(example: Example, random: np.random.Generator) -> tuple[int, int]:
    """Return a random pixel of the image's rarest class, as random crops would miss the weeds."""
    labels = example.labels
    classes, counts = np.unique(labels[labels != IGNORE], return_counts=True)
    if len(classes):
        labels = np.where(labels == classes[counts.argmin()], labels, np.uint8(IGNORE))
    return replace(example, labels=labels).random_labelled_pixel(random)
