"""Publishing the files of `plots`, `spray` or `scout` together, over nothing that is a user's.

The report page ends with a record of the files that were written with it. Only those are replaced,
and only while they are unchanged and the command is repeated for the same job.
"""

import base64
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from itertools import chain, count
from pathlib import Path
from typing import Any

import shapely

from agriuq.digests import bytes_digest, file_digest
from agriuq.errors import BusyError, UserError
from agriuq.files import publishing, release_geopackage
from agriuq.geo.geopackage import open_geopackage
from agriuq.geo.vector_writing import Columns, as_rows
from agriuq.locks import locked
from agriuq.mapping.inputs import SET_ASIDE
from agriuq.mapping.staging import OUTDATED, warn_of_outdated
from agriuq.progress import warn

_RECORD = re.compile(rb"(.*)<!-- agriuq wrote ([\w+/=]+) -->\s*", re.DOTALL)
_CACHES = {".tif": (".tif.aux.xml", ".tif.ovr"), ".shp": (".qix", ".sbn", ".sbx")}
"""The statistics, overviews and indexes that a GIS derives from a file, and that go with it."""
_STYLE = ".qml"


class ReportedRows(list[dict[str, Any]]):
    """The rows that a command wrote to `file`, with None in the empty cells.

    `findings` are the lines at the head of its report page. They begin with the `alert`, if the
    rows are not to be taken as they stand.
    """

    def __init__(
        self, columns: Columns, file: Path, findings: Sequence[str], alert: str | None = None
    ) -> None:
        super().__init__(
            {name: None if value == "" else value for name, value in row.items()}
            for row in as_rows(columns)
        )
        self.file, self.alert = file, alert
        self.findings = [alert, *findings] if alert else findings


@dataclass(frozen=True)
class OutputJob:
    """What a command's files are of, where one input can have several jobs, such as two trials."""

    title: str
    """The job in a user's words."""
    identifiers: list[str]
    """Digests of what identifies it. A later job that shares one may be the same job."""
    outline: str | None = None
    """A trial's outline, as WKT, of which a later job must also share at least half."""

    @classmethod
    def of(cls, title: str, *identifiers: str, outline: str | None = None) -> "OutputJob":
        """Return the job that those texts stand for. They may be paths, which no page must show."""
        # `ascii` escapes the bytes of a file's name that are not UTF-8.
        return cls(title, [bytes_digest(ascii(text).encode()) for text in identifiers], outline)

    def is_repeated_by(self, other: "OutputJob") -> bool:
        """Tell whether another job is this one again, perhaps after a correction."""
        if not set(self.identifiers) & set(other.identifiers):
            return False
        if not (self.outline and other.outline):
            return True
        then, now = shapely.from_wkt([self.outline, other.outline])
        return bool(then.intersection(now).area >= min(then.area, now.area) / 2)


@dataclass(frozen=True)
class _OutputRecord:
    """The job of a set of files, and the digest of each by its name."""

    job: OutputJob
    digests: Mapping[str, str]

    @classmethod
    def read(cls, page: Path) -> "_OutputRecord | None":
        """Return the record at the end of a page, if it has one."""
        found = _RECORD.fullmatch(page.read_bytes()) if page.is_file() else None
        if found:
            with suppress(ValueError, LookupError, TypeError):
                saved = json.loads(base64.b64decode(found[2]))
                return cls(OutputJob(**saved["job"]), dict(saved["digests"]))
        return None

    def append_to(self, page: Path) -> None:
        """Write the record at the end of a page."""
        encoded = base64.b64encode(json.dumps(asdict(self)).encode())
        with page.open("ab") as file:
            file.write(b"<!-- agriuq wrote " + encoded + b" -->\n")


@contextmanager
def publishing_outputs(
    out: Path, name: str, endings: Sequence[str], job: OutputJob, beside: Sequence[str] = ()
) -> Iterator[Path]:
    """Yield a staging folder whose files move into `out` together when the block ends.

    `name` is `<stem>_<command>`, or the command's alone, and the block must write `<name>.html`.
    This raises a `UserError` rather than write over a user's file or another trial's, as it does
    while another command is writing. For the files `name` with one of the `endings`, and those
    named in `beside`, it does so before the block. The files of any other job are moved to a
    folder. The same holds for each file in a subfolder, which may hold a user's files too.
    """
    page = out / f"{name}.html"
    with locked(out, f".{name}.lock"):
        expected = [name + ending for ending in (*endings, page.suffix)]
        _replaceable(page, _OutputRecord.read(page), job, [*expected, *beside])
        outdated: list[Path] = []
        staging = out / f".{name}.staging"
        with publishing(out, staging, outdated=outdated, first=page.name, merge=True) as folder:
            yield folder
            digests = {
                file.relative_to(folder).as_posix(): _digest(file)
                for file in sorted(folder.rglob("*"))
                if file.is_file()
            }
            _OutputRecord(job, digests).append_to(folder / page.name)
            record = _OutputRecord.read(page)
            own = _replaceable(page, record, job, digests)
            for style in folder.glob(f"*{_STYLE}"):
                if (out / style.name).exists() and out / style.name not in own:
                    style.unlink()  # The user's own style stays.
            if own and not (record and record.job.is_repeated_by(job)):
                _set_aside(page, own)
            caches = _caches([*own, *(out / new for new in digests)])
            outdated += [*caches, *(f for f in own if f != page), out / f"{name}{OUTDATED}", page]
        for subfolder in {file.parent for file in own} - {out}:
            with suppress(OSError):  # It is not empty.
                subfolder.rmdir()
    warn_of_outdated(out, name.rpartition("_")[0])


def would_refuse(page: Path, names: Collection[str], outline: str | None = None) -> bool:
    """Tell whether the job that wrote a page could not write those files again.

    `outline` is that of its trial now. This raises `BusyError` if a GIS has one of the files open.
    """
    record = _OutputRecord.read(page)
    job = replace(record.job, outline=outline) if record else OutputJob.of("")
    try:
        if page.parent.exists():
            _replaceable(page, record, job, names)
    except BusyError:
        raise
    except UserError:
        return True
    return False


def _replaceable(
    page: Path, record: _OutputRecord | None, job: OutputJob, new_names: Collection[str]
) -> list[Path]:
    """List the recorded files that are unchanged, or refuse if another is in a new file's way.

    Beside a page without a record, the files of the new names are listed.
    """
    out = page.parent
    if page.exists() and not record:
        return [file for file in (out / name for name in new_names) if file.is_file()]
    record = record or _OutputRecord(job, {})
    if record.job.outline and job.outline and not record.job.is_repeated_by(job):
        raise UserError(
            f"{out / page.stem}.* are for {record.job.title}, and would be written over. Give "
            "another --out, or move or delete those files."
        )
    names = {*record.digests, *new_names}
    subfolders = {name.partition("/")[0] for name in names if "/" in name}
    nested = (path.iterdir() for path in out.iterdir() if path.name in subfolders)
    listed = {file.relative_to(out).as_posix(): file for file in chain(out.iterdir(), *nested)}
    present = {name: file for name, file in sorted(listed.items()) if name in names}
    own = [file for name, file in present.items() if record.digests.get(name) == _digest(file)]
    harmless = {*own, *_caches(out / name for name in new_names)}
    for name, file in present.items():
        if name in new_names and file not in harmless and file.suffix != _STYLE:
            known = name in record.digests
            state = "has been changed since agriuq wrote it, and " if known else ""
            raise UserError(f"{file} {state}would be written over. Move it, or give another --out.")
    return own


def _caches(files: Iterable[Path]) -> list[Path]:
    return [file.with_suffix(end) for file in files for end in _CACHES.get(file.suffix, ())]


def _digest(file: Path) -> str:
    """Return a digest of what a file holds. It raises `BusyError` if a GIS has the file open."""
    if file.suffix == ".gpkg":
        release_geopackage(file)
        try:
            with open_geopackage(file) as package:
                return package.digest()
        except BusyError:
            raise
        except UserError:
            return "no GeoPackage"
    if file.suffix == ".html":
        found = _RECORD.fullmatch(content := file.read_bytes())
        return bytes_digest(found[1] if found else content)
    return file_digest(file)


def _set_aside(page: Path, files: Collection[Path]) -> None:
    """Move a page and its files into a numbered folder beside them."""
    for file in (file for file in files if file.suffix == ".gpkg"):
        release_geopackage(file)
    numbered = (page.with_name(f"{SET_ASIDE}{number}") for number in count(1))
    names = [file.relative_to(page.parent) for file in sorted(files, key=lambda file: file == page)]
    folder = next(path for path in numbered if not any((path / name).exists() for name in names))
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (page.parent / name).rename(folder / name)
    warn(f"The earlier {page.stem}.* may be of another job, so they are kept in {folder}.")
