"""Finding the role of each band of a raster, or of an export with one file for each band."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from agriuq.errors import UserError, abbreviate
from agriuq.geo.bands import (
    NIR,
    OTHER,
    RGB,
    ROLES,
    band_role,
    bands_with_role,
    check_band_names,
    described_colours,
    find_colours,
    find_white,
)
from agriuq.geo.images import is_photo, open_raster
from agriuq.geo.input_spec import InputSpec
from agriuq.geo.raster_reading import RasterSource
from agriuq.geo.vegetation import ndvi, two_medians
from agriuq.shell import command_line

NAME_THE_BANDS = (
    "Give each band's role in the file's order, such as --band-names blue,green,red,red_edge,nir."
)
_INFRARED_RISE = 1.05, 10
"""How many times brighter than soil plants are in near infrared. Heat is less, and height more."""
_LEAD_OVER_RED_EDGE = 1.2


@dataclass(frozen=True)
class BandRoles:
    """What is known of the role of each of a raster's bands."""

    raster: RasterSource
    names: Sequence[str]
    """For each band of the file, a name that gives its role, or else `""`."""

    @classmethod
    def of(cls, raster: RasterSource, band_names: Sequence[str] | None = None) -> "BandRoles":
        """Return the roles that the user has named, or else those that the file states.

        Tags of red, green and blue state nothing, since writers give them to any first three bands.
        """
        count = len(raster.tags)
        if not band_names:
            tags = ["" if tag in (*RGB, "alpha") else tag for tag in raster.tags]
            pairs = zip(raster.descriptions, tags, strict=True)
            return cls(raster, [next(filter(band_role, pair), "") for pair in pairs])
        check_band_names(band_names, "data.band_names")
        if len(band_names) == count - 1 == raster.alpha:
            return cls(raster, [*band_names, "alpha"])
        if len(band_names) != count:
            raise UserError(
                f"{raster.path} has {count} bands, and --band-names or data.band_names names "
                f"{len(band_names)}. Name each band in the file's order, any odd one as other."
            )
        return cls(raster, band_names)

    @property
    def unknown(self) -> list[int]:
        """The indices of the bands, apart from alpha, whose roles are not known."""
        return [
            band for band, name in enumerate(self.names) if not name and band != self.raster.alpha
        ]

    def find(self, role: str) -> int | None:
        """Return the index of the band with a role, or None. Several such bands are refused."""
        found = bands_with_role(role, self.names)
        if len(found) > 1:
            rivals = abbreviate(f"{band + 1} ({self.names[band]})" for band in found)
            raise UserError(
                f"{self.raster.path}: the bands {rivals} could each be the {ROLES[role].title}. "
                f"{NAME_THE_BANDS} Call the ones that are not to be used other."
            )
        return found[0] if found else None

    def find_red_and_infrared(self, is_asked: bool) -> tuple[int, int] | None:
        """Return the indices of red and near infrared, if they are known.

        Of bands without names, the last is near infrared if it behaves so, and if it is the only
        one after the colours or NDVI `is_asked` for. Red is then the one of the first three with
        which NDVI varies most, since soil reflects much red and leaves hardly any.
        """
        raster = self.raster
        red, infrared, last = self.find("red"), self.find(NIR), raster.bands[-1]
        may_be_last = len(raster.bands) == 4 or (is_asked and len(raster.bands) > 4)
        if infrared is None and may_be_last and last in self.unknown and not is_photo(raster):
            if red is None:
                values = raster.values().astype(np.float32)
                spreads = [ndvi(values[:, [place, -1]]).std() for place in range(3)]
                red = raster.bands[np.argmax(spreads)]
            infrared = last if behaves_as_infrared(raster, last, red) else None
        return None if red is None or infrared is None else (red, infrared)

    def chosen_as(self, names: Sequence[str], bands: Sequence[int]) -> "BandRoles":
        """Add that these `bands`, counted from 0, are read as a model's bands of those `names`.

        A choice that repeats a band, or takes one of a role that the model lacks, only fills the
        model's channels, and says nothing. A band that gets two roles has none.
        """
        roles = [band_role(name) for name in names]
        if len(set(bands)) < len(bands) or max(bands) >= len(self.names):
            return self
        if any(band_role(self.names[band]) not in ("", *roles) for band in bands):
            return self
        settled = ["" if band_role(name) in roles else name for name in self.names]
        for band, name, role in zip(bands, names, roles, strict=True):
            stated = band_role(self.names[band])
            if not role:
                settled[band] = self.names[band]
            elif stated == role or not (stated or bands_with_role(role, self.names)):
                settled[band] = name
        return replace(self, names=settled)

    def as_in_run(self, input_spec: InputSpec, numbers: Sequence[int] | None) -> "BandRoles":
        """Add the roles of a run's own bands, which `--bands` or else their positions place.

        In a stack, positions are taken only if the pixels bear out the one of near infrared.
        """
        spec = input_spec.bands
        if numbers:
            names = RGB if spec.is_colour and not any(spec.descriptions) else spec.descriptions
            return self.chosen_as(names, [number - 1 for number in numbers])
        if any(self.names) or input_spec.is_rgb or len(self.raster.bands) != spec.count:
            return self
        placed = self.chosen_as(spec.descriptions, spec.indices)
        infrared, red = (bands_with_role(role, placed.names) for role in (NIR, "red"))
        if spec.count > len(RGB) and infrared and red:
            return placed if behaves_as_infrared(self.raster, infrared[0], red[0]) else self
        return placed

    def completed(self) -> "BandRoles":
        """Add the roles that follow without a choice between bands.

        Those are the colours of a picture, and near infrared where the pixels leave no doubt of it
        among the one or two bands beside the colours.
        """
        raster, roles = self.raster, self
        if not any(map(band_role, raster.descriptions)):
            with suppress(UserError):  # It has too few bands for a picture, or too many.
                colours = find_colours(raster.path, raster.tags, raster.alpha, raster.is_plain)
                if set(colours) <= set(self.unknown):
                    roles = self.chosen_as(RGB, colours)
        colours_named = described_colours(roles.names)
        is_open = len(roles.unknown) <= 2 and not bands_with_role(NIR, roles.names)
        if colours_named and is_open and not is_photo(raster):
            for band in roles.unknown:
                rivals = [other for other in roles.unknown if other != band]
                if behaves_as_infrared(raster, band, colours_named[0], rivals):
                    return roles.chosen_as([NIR], [band])
        return roles


def behaves_as_infrared(
    raster: RasterSource, band: int, red: int, red_edges: Sequence[int] = ()
) -> bool:
    """Tell whether plants outshine the soil in a band as in near infrared, and as in no other.

    That tells it from red edge, panchromatic and thermal bands, whatever each band's gain. In any
    `red_edges`, plants must outshine the soil too, but clearly less.
    """
    values = raster.values().astype(np.float32)
    if not len(values) or not {band, red, *red_edges} <= set(raster.bands):
        return False
    place = raster.bands.index(band)
    index = ndvi(values[:, [raster.bands.index(red), place]])
    is_plant = index > np.mean(two_medians(index))
    if is_plant.all() or not is_plant.any():
        return False
    with np.errstate(all="ignore"):
        rise = np.median(values[is_plant], 0) / np.median(values[~is_plant], 0)
    least, most = _INFRARED_RISE
    edges = rise[[raster.bands.index(edge) for edge in red_edges]]
    is_clear = ((least < edges) & (edges < rise[place] / _LEAD_OVER_RED_EDGE)).all()
    return bool(is_clear and least < rise[place] < most and rise[place] == np.nanmax(rise))


def use_display_colours(raster: RasterSource, asked: Sequence[int] | None) -> None:
    """Select up to three bands to show as red, green and blue, and the value to show as white.

    `asked` holds band numbers from 1. No raster is refused, since a wrong guess only looks odd.
    """
    given = [number - 1 for number in asked or ()]
    tagged = described_colours(raster.tags)
    raster.use((given or described_colours(raster.descriptions) or tagged or raster.bands)[:3])
    raster.white = 255 if raster.dtype == "uint8" else find_white(raster.values())


def require_stacked(paths: list[Path]) -> None:
    """Raise `UserError` if some rasters are the bands of one image, or one raster is such."""
    is_one_band = len(paths) == 1 and _is_band(paths[0])
    beside = sorted(paths[0].parent.glob(f"[!.]*{paths[0].suffix}")) if is_one_band else paths
    for bands in _group_by_image(beside):
        if len(bands) > 1 and set(paths) & {*bands.values()} and all(map(_is_band, bands.values())):
            roles = sorted(bands, key=lambda role: ROLES[role].nanometres.start or math.inf)
            files = [bands[role] for role in roles]
            folder = files[0].absolute().parent
            stack = folder.with_name(f"{folder.name}_stack.tif") if folder.name else "stack.tif"
            raise UserError(
                f"{abbreviate(files, 3)} each hold one band of an image. Stack them in one file:\n"
                f"  {command_line('rio', 'stack', *files, '--output', stack)}\n"
                f"Then give that file, with --band-names {','.join(roles)}."
            )


def _group_by_image(paths: Iterable[Path]) -> list[dict[str, Path]]:
    """Group the files whose paths differ only in a band's role, each under that role."""
    images: dict[tuple[str, ...], dict[str, Path]] = defaultdict(dict)
    for path in paths:
        if role := _role_in_name(path):
            words = _words(str(path.with_suffix("")))
            rest = tuple(word for word in words if not band_role(word) and word != "near")
            images[rest].setdefault(role, path)
    return list(images.values())


def _role_in_name(path: Path) -> str:
    """Return the role that a file's name ends with or else holds, or `""`."""
    words = _words(path.stem)
    roles = (band_role(" ".join(part)) for part in (words[-2:], words[-1:], words))
    role = next(filter(None, roles), "")
    return "" if role == OTHER else role


def _words(text: str) -> list[str]:
    """Split a name into words and numbers, without any wavelength such as `668nm`."""
    return re.findall(r"\d+|[^\W\d_]+", re.sub(r"\d+ ?nm", "", text.lower()))


def _is_band(path: Path) -> bool:
    """Tell whether a file is named for a band, and holds just one."""
    if not _role_in_name(path):
        return False
    with open_raster(path) as raster:
        return len(raster.bands) == 1
