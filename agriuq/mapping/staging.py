"""Replacing an input's maps: their lock, their hidden folder, and notes on what they outdate."""

import json
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from agriuq.errors import BusyError, ClusterError, UserError
from agriuq.files import publishing, write_text
from agriuq.geo.geopackage import is_users_geopackage
from agriuq.geo.qgis_styles import is_users_style
from agriuq.locks import locked
from agriuq.mapping.inputs import POINTS, PREVIEW, RASTERS, SUMMARY
from agriuq.progress import say, warn

JOB = "job.json"
_SECONDS_BETWEEN_TRIES = 0.2
OUTDATED = "_outdated.txt"
"""The ending of a note, after `<stem>_<command>`. Repeating that command removes the note."""
_COMMANDS = "plots", "spray", "scout"


class UsersFileError(UserError):
    """A refusal to write over a file that a user has made or changed."""


_NOT_THE_INPUT = BusyError, ClusterError, UsersFileError
"""The errors for which the input is not to blame, so that its finished blocks are still good."""


@contextmanager
def holding_maps(out: Path, stem: str, wait: bool) -> Iterator[None]:
    """Keep other commands from the maps `<stem>_*` in `out` while the block runs.

    If another holds them, this waits for it if `wait` is true, and else raises `UserError`.
    """
    with ExitStack() as stack:
        for attempt in count():
            try:
                stack.enter_context(locked(out, f".{stem}.maps.lock"))
                break
            except UserError as error:
                busy = f"Another agriuq command is using {out / stem}_*."
                if not wait:
                    raise UserError(f"{busy} Wait for it to end, or change --out.") from error
                if not attempt:
                    say(f"{busy} Waiting for it.")
                time.sleep(_SECONDS_BETWEEN_TRIES)
        yield


def partial_folder(out: Path, stem: str) -> Path:
    """Return the hidden folder in which an input's maps are built."""
    return out / f".{stem}.partial"


@contextmanager
def staging(out: Path, stem: str, job: str, worth_keeping: bool) -> Iterator[tuple[Path, Path]]:
    """Yield a folder for blocks and a folder for maps, and publish the maps on success.

    Each file in the second folder becomes `<stem>_<name>` in `out`, the summary last. Blocks that
    an interrupted command left are reused if it had the same `job`. After a failure, finished
    blocks stay if they are `worth_keeping` and the input was not at fault.
    """
    folder = partial_folder(out, stem)
    text = json.dumps(job)
    blocks, maps = folder / "blocks", folder / "maps"
    same_job = (blocks / JOB).is_file() and (blocks / JOB).read_bytes() == text.encode()
    if not same_job:
        shutil.rmtree(folder, ignore_errors=True)
    try:
        write_text(blocks / JOB, text)
        outdated: list[Path] = []
        with publishing(out, maps, prefix=f"{stem}_", outdated=outdated, last=SUMMARY):
            yield blocks, maps
            if (maps / POINTS).exists():
                require_own_points(out, stem)
            outdated += _earlier_maps(out, stem)
            for style in maps.glob("*.qml"):
                if is_users_style(out / f"{stem}_{style.name}"):
                    style.unlink()
    except BaseException as error:
        bad_input = isinstance(error, UserError) and not isinstance(error, _NOT_THE_INPUT)
        if worth_keeping and not bad_input and any(blocks.glob("*.npz")):
            say(f"The finished blocks stay in {folder}. Repeat the command to go on.")
        else:
            shutil.rmtree(folder, ignore_errors=True)
        raise
    shutil.rmtree(folder, ignore_errors=True)


def require_own_points(out: Path, stem: str) -> None:
    """Raise a `UserError` unless an input's layer of points may be written, with nothing lost."""
    file = out / f"{stem}_{POINTS}"
    if is_users_geopackage(file):
        raise UsersFileError(
            f"{file} is not as agriuq wrote it, and would be written over. Move it, or give "
            "another --out."
        )


def _earlier_maps(out: Path, stem: str) -> list[Path]:
    """List the files of an earlier prediction of this input, which the new one replaces."""
    if not (out / f"{stem}_{SUMMARY}").exists():
        return []
    rasters = [f"{kind}.{end}" for kind in RASTERS for end in ("tif", "qml", "tif.aux.xml")]
    files = [out / f"{stem}_{name}" for name in (SUMMARY, PREVIEW, *rasters)]
    if not is_users_geopackage(out / f"{stem}_{POINTS}"):
        files.append(out / f"{stem}_{POINTS}")
    return [file for file in files if not (file.suffix == ".qml" and is_users_style(file))]


def write_outdated_notes(folder: Path, out: Path, stem: str) -> None:
    """Write a note among an input's new maps in `folder`, for each command with files in `out`."""
    for command in _COMMANDS:
        if (out / f"{stem}_{command}.html").exists():
            write_text(folder / f"{command}{OUTDATED}", _note(stem, command) + "\n")


def warn_of_outdated(out: Path, stem: str) -> None:
    """Warn of each command whose files for that stem have such a note."""
    for command in _COMMANDS:
        if all((out / f"{stem}_{command}{ending}").exists() for ending in (".html", OUTDATED)):
            warn(f"In {out}, {_note(stem, command)}")


def _note(stem: str, command: str) -> str:
    return (
        f"{stem}_{command}.* were made from earlier maps, of another run, input or settings. "
        f"Repeat agriuq {command}, or delete them."
    )
