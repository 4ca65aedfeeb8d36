"""The roles that a raster's bands can have, and detection of its colours, alpha and white level."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from agriuq.errors import UserError, suggest
from agriuq.geo.source import Pixels

RGB = ("red", "green", "blue")
NIR, RED_EDGE, OTHER = "nir", "red_edge", "other"


@dataclass(frozen=True)
class BandRole:
    """What a band can hold, and the names by which cameras and programs call that."""

    title: str
    words: str
    """A pattern of the words that name it, in lower case and with single spaces."""
    letter: str | None = None
    """The letter that names it where there is no other word."""
    nanometres: range = range(0)


ROLES = {
    "thermal": BandRole("thermal", "(thermal|long ?wave)( infra ?red| ir)?|lwir|tir|temperature"),
    "swir": BandRole("short-wave infrared", "short ?wave( infra ?red| ir)?|swir"),
    NIR: BandRole("near infrared", "(near ?)?(infra ?red|ir)|nir", "n", range(760, 1001)),
    RED_EDGE: BandRole("red edge", "(red ?)?edge|re|reg", None, range(695, 751)),
    "coastal": BandRole("coastal blue", "coastal( blue)?"),
    OTHER: BandRole(
        "something else", "other|far ?red|yellow|ndvi|ndre|d[est]m|chm|height|elevation"
    ),
    "red": BandRole("red", "red", "r", range(620, 691)),
    "green": BandRole("green", "green|gre", "g", range(520, 581)),
    "blue": BandRole("blue", "blue|blu", "b", range(440, 501)),
    "pan": BandRole("panchromatic", "pan|panchro|panchromatic"),
    "alpha": BandRole("alpha", "alpha"),
}
"""The roles by their names. One whose words hold another's, as `red edge` does, comes first."""


def band_role(name: str) -> str:
    """Return the role that a name such as `Blue (475 nm)`, `RE` or `842 nm` gives, or else `""`."""
    name = name.lower()
    words, found = " ".join(re.findall(r"[a-z]+", name)), []
    for key, role in ROLES.items():
        words, count = re.subn(rf"\b({role.words})\b", "", words)
        if count or name == role.letter:
            found.append(key)
    wavelength = re.search(r"(?<![\d.])(\d{3,4})(\.\d+)? ?(nm|nanomet)", name)
    if wavelength and not found:
        found = [key for key, role in ROLES.items() if int(wavelength[1]) in role.nanometres]
    return found[0] if len(found) == 1 else ""


def bands_with_role(role: str, names: Sequence[str]) -> list[int]:
    """Return the indices of the names that give a role.

    A plain name, such as `red edge`, stands for the usual band. So it is returned without those
    that have a number, such as `red edge-705`.
    """
    found = [band for band, name in enumerate(names) if band_role(name) == role]
    return [band for band in found if not re.search(r"\d", names[band])] or found


def check_band_names(names: Sequence[str], source: str) -> None:
    """Raise `UserError` if a name that the option or key `source` gives is of no role."""
    for name in names:
        if not band_role(name):
            raise UserError(f"{source}: '{name}' is no role of a band. {suggest(name, ROLES)}")


def find_alpha(sample: Pixels, tags: Sequence[str]) -> int | None:
    """Return the index of the alpha band in a sample `(bands, height, width)`, or None.

    The colour interpretation `tags` are not enough: some writers leave alpha untagged, and others
    tag any fourth band as alpha, even near infrared. So the values are tested too. An untagged band
    must be over 99% transparent or opaque. Of a tagged band's visible pixels, over half must be
    opaque if its maximum is 1, 255 or 65535, and otherwise over 99%.
    """
    tagged = "alpha" in tags
    if len(sample) < 4 and not (tagged and len(sample) == 2):
        return None
    index = tags.index("alpha") if tagged else len(sample) - 1
    band = sample[index]
    opaque = band.max()
    if tagged:
        if not opaque:
            return index
        # Leave the transparent pixels out: near infrared is 0 too where nothing was flown.
        min_opaque_share = 0.5 if opaque in (1, 255, 65535) else 0.99
        return index if (band[band != 0] == opaque).mean() > min_opaque_share else None
    extreme_share = ((band == 0) | (band == opaque)).mean()
    return index if opaque in (255, 65535) and extreme_share > 0.99 else None


def find_by_role(wanted: Sequence[str], names: Sequence[str]) -> list[int] | None:
    """Return the index among `names` of each wanted band, if each has a role of its own."""
    roles = [band_role(name) for name in wanted]
    if {"", OTHER} & set(roles) or len(set(roles)) < len(roles):
        return None
    found = [bands_with_role(role, names) for role in roles]
    return [bands[0] for bands in found] if all(len(bands) == 1 for bands in found) else None


def described_colours(descriptions: Sequence[str]) -> list[int] | None:
    """Return the indices of the bands described as red, green and blue, if there is one of each."""
    return find_by_role(RGB, descriptions)


def find_colours(path: Path, tags: Sequence[str], alpha: int | None, eight_bit: bool) -> list[int]:
    """Return the indices of red, green and blue by the tags, refusing a file that is ambiguous."""
    data_bands = [index for index in range(len(tags)) if index != alpha]
    if len(data_bands) < 3:
        raise UserError(f"{path} is not in colour. Give a raster with red, green and blue bands.")
    if len(data_bands) > 3 and not (eight_bit and len(tags) == 4):
        raise UserError(
            f"{path} has {len(data_bands)} bands, and multispectral files often tag them wrongly. "
            "Say which are red, green and blue, such as --bands 3,2,1."
        )
    return [tags.index(colour) for colour in RGB] if set(RGB) <= set(tags) else data_bands[:3]


def find_white(values: Pixels) -> float:
    """Return the value of full brightness, for data that is not 8-bit.

    It is 1, 255 or 65535 if the 99.9th percentile lies between a quarter of that and all of it.
    Otherwise it is the percentile itself, or 1 if that is not positive.
    """
    bright = float(np.percentile(values, 99.9)) if values.size else 0
    usual_ranges = (top for top in (1, 255, 65535) if top / 4 <= bright <= top)
    return next(usual_ranges, bright if bright > 0 else 1)
