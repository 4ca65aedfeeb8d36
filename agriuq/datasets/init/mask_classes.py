"""Guessing a dataset's classes from the values or colours in its masks."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from matplotlib.colors import to_rgb

from agriuq.config.schema import IGNORE, DataConfig
from agriuq.datasets.formats.class_names import is_background
from agriuq.datasets.formats.label_maps import LabelMapEntry, find_label_map, read_label_map
from agriuq.datasets.formats.masks import NO_VALUE, Code, read_mask
from agriuq.datasets.formats.pairing import Pair
from agriuq.errors import UserError, abbreviate
from agriuq.progress import track

_COLOUR_NAMES = "black white grey red green lime blue yellow cyan magenta orange purple brown pink"
_RARE_SHARE = 1e-3
"""The share of all pixels below which a mask value or colour counts as rare."""
_NEAR = 12
"""The difference in grey levels within which a value may be JPEG's noise on another."""
_SMALL_BACKGROUND = 0.4
"""The share of all pixels below which a background that nothing names gets a note."""
_PLANT = re.compile(r"(crop|weed|plant|leaf|vegetation)s?", re.IGNORECASE)
_BLACK = (0, (0, 0, 0))


@dataclass
class MaskClasses:
    """The classes that were guessed from a dataset's masks."""

    codes: dict[str, Code] = field(default_factory=dict)
    """Each class's mask value or colour, by its name, with the background first."""
    shares: dict[str, float] = field(default_factory=dict)
    """Each class's share of all pixels."""
    ignore: list[Code] = field(default_factory=list)
    label_map: Path | None = None
    notes: list[str] = field(default_factory=list)


@dataclass
class _Tally:
    """What the masks hold, all counted by value or all by colour."""

    pixels: Counter[Code] = field(default_factory=Counter)
    nodata: set[Code] = field(default_factory=set)
    """The codes that a mask declares as its nodata value."""
    in_jpeg: set[Code] = field(default_factory=set)


def guess_classes(
    root: Path, pairs: list[Pair], config: DataConfig, ground: Code | None = None
) -> MaskClasses:
    """Guess the classes from all the masks, naming them by the label map if there is one.

    `ground` is the code of the background, where the images have shown that.
    """
    guess = MaskClasses(label_map=find_label_map(root))
    entries = read_label_map(guess.label_map) if guess.label_map else []
    tally = _count_codes(pairs, config, entries)
    pixels, total = tally.pixels, tally.pixels.total()
    if _is_blurred(tally, entries):
        raise UserError(
            f"The masks, such as {pairs[0].mask}, hold {len(pixels)} values or colours, many of "
            "them rare or nearly alike. JPEG and smooth resizing do that: export masks as PNG, "
            f"unsmoothed. If they are all classes, list them in data.classes (at most {IGNORE})."
        )
    names: dict[Code, str] = {}
    for entry in entries:
        names |= dict.fromkeys([entry.value, entry.colour or entry.value], entry.name)
    _find_ignored(guess, tally, names, config)
    codes = [code for code in pixels if code not in guess.ignore]
    if len(codes) < 2:
        raise UserError(
            f"The masks, such as {pairs[0].mask}, hold only {abbreviate(codes) or 'nodata'}. "
            "Export them again."
        )
    values = [code for code in codes if isinstance(code, int)]
    if entries and len(values) == len(codes):
        names = _name_values(guess, entries, {v for v in values if v not in config.ignore})
    # The background is the code named as one, or else 0 or black, or else the commonest.
    background = max(
        codes,
        key=lambda c: (is_background(names.get(c, "")), c == ground, c in _BLACK, pixels[c]),
    )
    # Values follow in ascending order, and colours from the commonest down.
    foreground = sorted(
        set(codes) - {background}, key=lambda c: (0, c) if isinstance(c, int) else (1, -pixels[c])
    )
    for code in [background, *foreground]:
        name = names.get(code) or (
            "background" if code == background else _default_class_name(code)
        )
        if name in guess.codes:
            name = f"{name}_{len(guess.codes)}"
        guess.codes[name] = code
        guess.shares[name] = pixels[code] / total
    commonest = max(codes, key=pixels.__getitem__)
    is_doubtful = background != commonest and pixels[background] < _SMALL_BACKGROUND * total
    if is_doubtful and background not in (*names, *config.ignore, ground):
        guess.notes.append(
            f"{background} is taken for the background, but covers only "
            f"{pixels[background] / total:.0%} of the masks, and {commonest} covers "
            f"{pixels[commonest] / total:.0%}. If {background} is the plants, swap the two in "
            "data.classes."
        )
    return guess


def _is_blurred(tally: _Tally, entries: Sequence[LabelMapEntry]) -> bool:
    """Tell whether the masks hold stray codes, as JPEG and smooth resizing leave them."""
    pixels = tally.pixels
    if len(pixels) > IGNORE:
        return True

    def is_near(one: Code, other: Code) -> bool:
        return one != other and bool(np.abs(np.subtract(one, other)).max() <= _NEAR)

    in_jpeg = tally.in_jpeg
    if len(in_jpeg) > 2 and any(is_near(one, other) for one in in_jpeg for other in in_jpeg):
        return True
    rare = [code for code, count in pixels.items() if count < _RARE_SHARE * pixels.total()]
    if not entries and len(rare) > max(20, 0.8 * len(pixels)):
        return True
    # Small class numbers lie close together, so only strays around a bright code tell.
    bright = [code for code in pixels if code not in rare and np.max(code) >= 128]
    named = {code for entry in entries for code in (entry.value, entry.colour)}
    strays = [c for c in rare if c not in named and any(is_near(c, other) for other in bright)]
    return len(strays) >= 3


def _find_ignored(
    guess: MaskClasses, tally: _Tally, names: dict[Code, str], config: DataConfig
) -> None:
    """Add the masks' nodata value to `guess.ignore`, and 255 where that is the ignore index."""
    for code in sorted(tally.nodata - {*names, *config.ignore}, key=str):
        if code in _BLACK or len(tally.pixels) < 3:
            guess.notes.append(
                f"The masks declare {code} as nodata, but it is taken for a class, as a GIS often "
                f"marks the background so. If it means unlabelled, move it to data.ignore."
            )
        else:
            guess.ignore.append(code)
    skipped = (255, *guess.ignore, *config.ignore)
    values = [code for code in tally.pixels if isinstance(code, int) and code not in skipped]
    # Beside 0, 1 and 2, 255 is the ignore index. Beside 0 alone, or 0 and 128, it is a class.
    is_open = 255 in tally.pixels and 255 not in (*names, *guess.ignore)
    if is_open and len(values) > 1 and max(values) < 64:
        guess.ignore.append(255)


def _name_values(
    guess: MaskClasses, entries: Sequence[LabelMapEntry], values: set[int]
) -> dict[Code, str]:
    """Return the name of each mask value, or ask for them if the label map does not fit.

    A list of names counts from 0. It counts from 1 if it leaves the background out, or if the masks
    have no 0, which the value after its last shows.
    """
    listed = [entry.name for entry in entries]
    count = len(listed)
    as_given: dict[Code, str] = {entry.value: entry.name for entry in entries}
    if list(as_given) != list(range(count)):
        return as_given
    has_background = any(map(is_background, listed))
    if values <= as_given.keys():
        if 0 in values and not has_background and _PLANT.fullmatch(listed[0]):
            guess.notes.append(
                f"{guess.label_map} names no background, so the value 0 is taken for {listed[0]}. "
                "If 0 is the soil, add a first line background there."
            )
        return as_given
    if max(values) == count and (0 not in values or not has_background):
        guess.notes.append(
            f"{guess.label_map} has {count} names and the masks go up to {count}, so its names are "
            "counted from 1. Check them in data.classes."
        )
        return dict(enumerate(listed, start=1))
    one_value_more = len(values) == count + 1 and 0 in values
    if one_value_more and count == 1 and not has_background:
        return {max(values): listed[0]}
    if one_value_more and (max(values) == count or not has_background):
        raise UserError(
            f"{guess.label_map} names {abbreviate(listed, 8)}, but the masks hold a value more: "
            f"{abbreviate(sorted(values), 9)}. Give each name its value there, or in data.classes, "
            "as in --set 'data.classes={background: 0, crop: 1}'."
        )
    return as_given


def _count_codes(pairs: list[Pair], config: DataConfig, entries: Sequence[LabelMapEntry]) -> _Tally:
    """Count the pixels of each mask value or colour, over all the masks.

    They are counted by colour if any mask has true colours, if the masks' palettes do not map
    indices to colours one to one, or if the label map gives those colours other values. Otherwise
    they are counted by value.
    """
    by_value, by_colour = _Tally(), _Tally()
    errors = []
    has_colours = False
    palette: set[tuple[Code, Code]] = set()
    for pair in track("Reading masks", pairs):
        try:
            mask = read_mask(pair.mask, pair.image, config)
        except UserError as error:
            errors.append(error)
            continue
        counts = np.bincount(mask.entries.ravel()).tolist()
        values, colours = mask.codes(by_colour=False), mask.codes(by_colour=True)
        for tally, codes in ((by_value, values), (by_colour, colours)):
            for code, value, count in zip(codes, values, counts, strict=True):
                if value != NO_VALUE:
                    tally.pixels[code] += count
                if value == mask.nodata:
                    tally.nodata.add(code)
            if pair.mask.suffix.lower() in (".jpg", ".jpeg"):
                tally.in_jpeg.update(codes)
        if None in mask.values:
            has_colours = True
        if mask.is_palette:
            palette.update(zip(values, colours, strict=True))
        if len(by_value.pixels) > 100 * IGNORE:
            break
    if len(errors) == len(pairs):
        raise errors[0]
    palettes_agree = len(palette) == len(dict(palette)) == len({colour for _, colour in palette})
    mapped: dict[Code | None, int] = {entry.colour: entry.value for entry in entries}
    map_agrees = all(mapped.get(colour, value) == value for value, colour in palette)
    return by_value if palettes_agree and map_agrees and not has_colours else by_colour


def _default_class_name(code: Code) -> str:
    """Return `class_N` for a mask value, or the nearest colour's name for a colour."""
    if isinstance(code, int):
        return f"class_{code}"

    def distance(name: str) -> float:
        return float(np.linalg.norm(255 * np.array(to_rgb(name)) - code))

    return min(_COLOUR_NAMES.split(), key=distance).replace("lime", "green")
