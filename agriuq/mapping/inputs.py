"""Which files to predict on, and a name for each one's outputs that no other input has."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

from agriuq.errors import UserError
from agriuq.geo.images import IMAGE_SUFFIXES, list_images

RASTERS = "classes", "uncertainty", "probabilities", "review", "evidence"
SUMMARY = "summary.json"
_OUTPUT = re.compile(rf"(.+)_(({'|'.join(RASTERS)})\.tif|preview\.png|spray\.tif|scout_\d+\.jpg)")


def find_inputs(paths: Sequence[Path]) -> list[Path]:
    """Files as given, and the images in and below folders, less maps that were written there."""
    found: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise UserError(f"There is no file or folder {path}. Check the path.")
        images = [p for p in list_images(path) if not _is_output(p)] if path.is_dir() else [path]
        if not images:
            raise UserError(f"{path} holds no images. Give {', '.join(IMAGE_SUFFIXES)} files.")
        for image in images:
            found.setdefault(image.resolve(), image)
    return list(found.values())


def choose_stems(inputs: Sequence[Path], out: Path) -> list[str]:
    """The file's own stem, or a longer one where another input has it, now or already in `out`.

    Letter case does not count, as it does not on Windows and macOS.
    """
    owners = {
        path.name.removesuffix(f"_{SUMMARY}").casefold(): _source(path)
        for path in out.glob(f"*_{SUMMARY}")
    }
    for path in inputs:
        # An input that is named like a map must not be written over.
        if (match := _OUTPUT.fullmatch(path.name)) and path.resolve().parent == out.resolve():
            owners[match[1].casefold()] = None
    wanted = Counter(name.casefold() for path in inputs for name in set(_plain_names(path)))
    stems = []
    for path in inputs:
        source = str(path.resolve())
        own = Counter(name.casefold() for name in set(_plain_names(path)))
        stem = next(
            name
            for name in _names(path)
            if wanted[name.casefold()] == own[name.casefold()]
            and owners.get(name.casefold(), source) == source
        )
        owners[stem.casefold()] = source
        stems.append(stem)
    return stems


def _plain_names(path: Path) -> list[str]:
    in_folder = f"{path.absolute().parent.name}_{path.stem}"
    return [path.stem, in_folder, f"{path.stem}_{path.suffix[1:]}"]


def _names(path: Path) -> Iterator[str]:
    yield from _plain_names(path)
    yield from (f"{path.stem}_{number}" for number in count(1))


def _source(summary: Path) -> str | None:
    """The input that a summary is of. A file that is not ours belongs to no input, and stays."""
    try:
        return str(json.loads(summary.read_bytes())["source"])
    except (ValueError, KeyError, TypeError):
        return None


def _is_output(path: Path) -> bool:
    match = _OUTPUT.fullmatch(path.name)
    return bool(match and path.with_name(f"{match[1]}_{SUMMARY}").exists())
