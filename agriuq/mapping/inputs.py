"""Finding the files to predict on, and naming each one's outputs so that none collide."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from agriuq.config.parsing import read_config, stated_images
from agriuq.config.projects import CONFIG
from agriuq.digests import bytes_digest
from agriuq.errors import UserError, printable
from agriuq.files import is_utf8
from agriuq.geo.flight import content_digest
from agriuq.geo.images import IMAGE_SUFFIXES, list_images

RASTERS = "classes", "uncertainty", "probabilities", "review", "evidence", "centres"
SUMMARY, PREVIEW, POINTS = "summary.json", "preview.png", "points.gpkg"
CROPS = "_crops"
"""The end of the name of the folder with the plots' pictures."""
SET_ASIDE = "earlier_"
"""The start of the name of a folder with the outputs of an earlier job."""
_OUTPUT = re.compile(rf"(.+)_(({'|'.join(RASTERS)}|spray|rates)\.tif|preview\.png|scout_\d+\.jpg)")
_MAX_STEM_BYTES = 229
"""What the longest ending, `_probabilities.tif.aux.xml`, leaves of a name's 255 bytes."""


def find_inputs(paths: Sequence[Path]) -> list[Path]:
    """Return the given files and the images in and below the given folders, each once.

    Maps that an earlier command wrote into those folders are left out.
    """
    by_real_path: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise UserError(f"There is no file or folder {path}. Check the path.")
        if path.is_dir():
            images = [image for image in list_images(path) if not _is_output(image)]
        else:
            images = [path]
        if not images:
            raise UserError(f"{path} holds no images. Give {', '.join(IMAGE_SUFFIXES)} files.")
        for image in images:
            by_real_path.setdefault(image.resolve(), image)
    return list(by_real_path.values())


def choose_stems(inputs: Sequence[Path], out: Path, root: Path | None = None) -> list[str]:
    """Return a unique stem for the names of each input's output files.

    An input keeps the stem of its maps in `out`. Otherwise it is the input's own stem, or a longer
    one if another input has that, either now or already in `out`. Letter case is ignored, as it is
    on Windows and macOS. All the folders below `root`, or else below the one that the inputs
    share, may go into the stem.
    """
    root = _normal(root) if root else _shared_folder(inputs)
    move = _project_move(out)
    summaries = {
        path.name.removesuffix(f"_{SUMMARY}").casefold(): path for path in out.glob(f"*_{SUMMARY}")
    }
    owners: dict[str, str | None] = {}
    for path in inputs:
        # An input that is named like a map must not be written over.
        match = _OUTPUT.fullmatch(path.name)
        if match and path.resolve().parent == out.resolve():
            owners[match[1].casefold()] = None
    mapped = {
        summary_source(path, move): path.name.removesuffix(f"_{SUMMARY}")
        for name, path in sorted(summaries.items(), key=lambda item: -len(item[0]))
        if name not in owners
    }
    wanted = Counter(name.casefold() for path in inputs for name in _preferred_stems(path, root))
    stems = []
    for path in inputs:
        source = source_name(path)
        own = Counter(name.casefold() for name in _preferred_stems(path, root))
        # Take the first name that no other input could take, and that no other source has in `out`.
        stem = mapped.get(source) or next(
            name
            for name in _candidate_stems(path, root)
            if wanted[name.casefold()] == own[name.casefold()]
            and owners.get(name.casefold(), source) == source
            and _is_free_for(path, summaries.get(name.casefold()), move)
        )
        owners[stem.casefold()] = source
        stems.append(stem)
    return stems


def source_name(path: Path) -> str:
    """Return an input's resolved path, as its summary records it."""
    return printable(str(path.resolve()))


def require_own_stem(path: Path, out: Path, stem: str) -> None:
    """Raise `UserError` if another input's maps have taken the stem since it was chosen."""
    if not _is_free_for(path, out / f"{stem}_{SUMMARY}", _project_move(out)):
        raise UserError(
            f"Another command has just written other maps as {out / stem}_*. "
            f"Repeat this one, and the maps of {path} get a name of their own."
        )


def usable_stem(name: str) -> str:
    """Return a stem that can begin the name of any output.

    One that is not UTF-8 is read as Latin-1. One that is too long is cut, and ends in a digest.
    """
    if not is_utf8(name):
        name = os.fsencode(name).decode("latin-1")
    encoded = name.encode()
    if len(encoded) <= _MAX_STEM_BYTES:
        return name
    ending = f"_{bytes_digest(encoded)[:8]}"
    return encoded[: _MAX_STEM_BYTES - len(ending)].decode(errors="ignore") + ending


def _normal(path: Path) -> Path:
    """Return an absolute path without `..`, in which links keep their names."""
    return Path(os.path.normpath(path.absolute()))


def _shared_folder(inputs: Sequence[Path]) -> Path | None:
    """Return the deepest folder that holds all inputs. Those of two drives have none."""
    with suppress(ValueError):
        return Path(os.path.commonpath([_normal(path).parent for path in inputs]))
    return None


def _preferred_stems(path: Path, root: Path | None) -> list[str]:
    """Return the file's stem alone, with its folder, with its extension, and with all folders."""
    in_folder = f"{path.absolute().parent.name}_{path.stem}"
    names = [path.stem, in_folder, f"{path.stem}_{path.suffix[1:]}"]
    if root:
        names.append("_".join(dict.fromkeys(_normal(path).relative_to(root).with_suffix("").parts)))
    return list(dict.fromkeys(map(usable_stem, names)))


def _candidate_stems(path: Path, root: Path | None) -> Iterator[str]:
    """Yield the preferred stems, and then numbered ones without end."""
    yield from _preferred_stems(path, root)
    yield from (usable_stem(f"{path.stem}_{number}") for number in count(1))


def summary_source(summary: Path, move: tuple[Path, Path] | None = None) -> str | None:
    """Return the input path that a summary file records, or None if it is not one of ours.

    Such a file then belongs to no input, so it is never overwritten. `move` has the old and the new
    place of an input, or of a folder of them.
    """
    try:
        source = str(json.loads(summary.read_bytes())["source"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None
    old = source_name(move[0]) if move else ""
    if move and Path(source).is_relative_to(old):
        return source_name(move[1] / Path(source).relative_to(old))
    return source


def _is_free_for(path: Path, summary: Path | None, move: tuple[Path, Path] | None) -> bool:
    """Tell whether there is no such summary, or it is of that input, which may have moved since."""
    if not (summary and summary.exists()):
        return True
    source = summary_source(summary, move)
    if source == source_name(path):
        return True
    if source is None or Path(source).exists():
        return False
    with suppress(UserError):  # A bad file is named when its turn comes.
        return bool(json.loads(summary.read_bytes()).get("content") == content_digest(path))
    return False


def _project_move(out: Path) -> tuple[Path, Path] | None:
    """Return where its images were and are, if `out` lies in a labelling project."""
    project = out.resolve().parent
    if old := stated_images(project):
        return project / old, Path(read_config(project / CONFIG)["data"]["images"])
    return None


def _is_output(path: Path) -> bool:
    """Tell whether a file is named like a map and has that map's summary beside it.

    For a file that has been set aside, the summary lies beside its folder. A plot's picture is
    known by the table beside its folder.
    """
    if path.parent.name.endswith(CROPS):
        table = path.parent.with_name(f"{path.parent.name.removesuffix(CROPS)}_plots.csv")
        if path.name.startswith("plot_") and table.exists():
            return True
    match = _OUTPUT.fullmatch(path.name)
    folder = path.parent.parent if path.parent.name.startswith(SET_ASIDE) else path.parent
    return bool(match and (folder / f"{match[1]}_{SUMMARY}").exists())
