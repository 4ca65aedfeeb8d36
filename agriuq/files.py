"""Publishing files atomically, so that an interruption leaves nothing that looks finished."""

import csv
import io
import json
import os
import re
import shutil
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from agriuq.errors import BusyError, printable

_FORMULA_START = re.compile(r'^(?= *[\t\r\n])|(?:^|(?<=[;\t\r\n]))(?=[ "]*[=+\-@])')
"""Where a formula could begin: at a cell's start, or where a spreadsheet may split the cell."""


@contextmanager
def publishing(
    out: Path,
    staging: Path,
    *,
    prefix: str = "",
    outdated: Iterable[Path] = (),
    first: str | None = None,
    last: str | None = None,
    merge: bool = False,
) -> Iterator[Path]:
    """Yield the empty folder `staging`, and move its content into `out` if the block succeeds.

    Every output of agriuq gets its final name here, and each name gains the `prefix`. A file that
    marks the others as begun or as complete is named by `first` or `last`. The parent of `staging`
    must exist. With `merge`, a folder's files join those in any folder of its name.

    The `outdated` files are the earlier set. They are moved aside in their order, and put back if
    any move fails, as on a file that another program has open. So one set or the other is whole.
    """
    shutil.rmtree(staging, ignore_errors=True)
    try:
        staging.mkdir()
        yield staging
        files = list(filter(Path.is_file, staging.rglob("*")))
        for path in files:
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        names = [str(path.relative_to(staging)) for path in (files if merge else staging.iterdir())]
        names.sort(key=lambda name: (name != first, name == last, name))
        _swap({staging / name: out / f"{prefix}{name}" for name in names}, outdated, staging)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _swap(moves: Mapping[Path, Path], outdated: Iterable[Path], aside: Path) -> None:
    """Move the outdated files into the folder `aside`, and then make the moves, or undo it all."""
    done: list[tuple[Path, Path]] = []
    outdated = list(outdated)
    for path in (*outdated, *moves.values()):
        if path.suffix.lower() == ".gpkg":
            release_geopackage(path)
    try:
        for number, path in enumerate(filter(Path.is_file, outdated)):
            done.append((path, aside / f".outdated_{number}"))
            path.rename(done[-1][1])
        for staged, final in moves.items():
            if not final.exists():
                done.append((staged, final))
            final.parent.mkdir(exist_ok=True)
            staged.replace(final)
    except BaseException:
        for before, after in reversed(done):
            with suppress(OSError):
                after.rename(before)
        raise


def release_geopackage(path: Path) -> None:
    """Make a GeoPackage one file that may be replaced, or raise `BusyError` if a GIS has it open.

    QGIS keeps its latest saves in a `-wal` file, also after a crash. Beside another GeoPackage of
    that name, they would corrupt it.
    """
    sidecars = [path.with_name(path.name + ending) for ending in ("-wal", "-shm", "-journal")]
    if path.exists() and any(file.exists() for file in sidecars):
        try:
            with closing(sqlite3.connect(path, timeout=0.5, isolation_level=None)) as connection:
                connection.execute("PRAGMA journal_mode = DELETE")
                connection.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            raise BusyError(
                f"{path} is open in another program, such as QGIS. Save any edits there and remove "
                "its layers, or write to another place."
            ) from error
        except sqlite3.DatabaseError:
            pass  # It is damaged, so no program can be using it.
    for file in sidecars:
        with suppress(OSError):
            file.unlink()


@contextmanager
def publishing_path(path: Path) -> Iterator[Path]:
    """Yield a place to write one file or folder, which becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with publishing(path.parent, path.with_name(f".{path.name}.staging")) as staging:
        yield staging / path.name


def write_bytes(path: Path, content: bytes) -> None:
    """Write a file atomically: whole or not at all."""
    with publishing_path(path) as staged:
        staged.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    """Write a UTF-8 text file atomically."""
    write_bytes(path, printable(text).encode())


def path_from(folder: Path, path: Path) -> str:
    """Return a path as a file in `folder` names it: relative, unless it is on another drive."""
    start, target = folder.resolve(), path.parent.resolve() / path.name
    is_reachable = start.anchor == target.anchor
    return Path(os.path.relpath(target, start) if is_reachable else target).as_posix()


def path_after_move(path: Path, then: Path, now: Path) -> Path:
    """Return where a file lies if it has moved along with a folder, from `then` to `now`.

    A relative path starts at that folder. One on another drive has stayed where it was.
    """
    is_reachable = then.is_absolute() and then.anchor == path.anchor
    return Path(os.path.normpath(now / (os.path.relpath(path, then) if is_reachable else path)))


def file_state(path: Path) -> tuple[int, ...]:
    """Return a value that changes whenever a file is saved, without reading it.

    A save to a GeoPackage that QGIS has open changes only the `-wal` file beside it.
    """
    state: list[int] = []
    for file in (path, path.with_name(f"{path.name}-wal")):
        with suppress(OSError):
            stat = file.stat()
            if stat.st_size:
                state += [stat.st_ino, stat.st_size, stat.st_mtime_ns]
    return tuple(state)


def is_utf8(name: str) -> bool:
    """Tell whether a file's name is valid UTF-8, which one from a Latin-1 archive is not."""
    return printable(name) == name


def write_csv(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    """Write rows as a CSV file atomically, with a column for each key that any row has.

    Text that a spreadsheet would run as a formula gets an apostrophe in front. So does such a
    part after a semicolon, since spreadsheets in many countries split there.
    """
    columns = list({column: None for row in rows for column in row})
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow([_csv_cell(column) for column in columns])
    for row in rows:
        writer.writerow([_csv_cell(row.get(column)) for column in columns])
    write_text(path, text.getvalue())


def _csv_cell(value: object) -> object:
    """Escape text that a spreadsheet would run as a formula, and round floats to 8 digits."""
    if isinstance(value, str):
        return _FORMULA_START.sub("'", value)
    return f"{value:.8g}" if isinstance(value, float) else value


def write_json(path: Path, value: object, indent: int | None = 2) -> None:
    """Write JSON atomically. NaN and infinity raise `ValueError`."""
    write_text(path, json.dumps(value, indent=indent, allow_nan=False) + "\n")
