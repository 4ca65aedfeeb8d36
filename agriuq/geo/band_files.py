"""Noticing an image that was exported as one file for each band, and saying how to stack it."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from agriuq.errors import UserError, abbreviate
from agriuq.geo.bands import OTHER, ROLES, band_role
from agriuq.geo.images import open_raster
from agriuq.shell import command_line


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
