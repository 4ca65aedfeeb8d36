"""Publishing the files of `plots`, `spray` or `scout` together, over nothing that is a user's.

The report page ends with a record of the files that were written with it. Only those are replaced,
and only while they are unchanged and the command is repeated for the same job.
"""

import base64
import hashlib
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path

import shapely

from agriuq.errors import BusyError, UserError
from agriuq.files import publishing, release_geopackage
from agriuq.geo.geopackage import open_geopackage
from agriuq.locks import locked
from agriuq.mapping.outdated import OUTDATED, warn_of_outdated
from agriuq.progress import warn

_RECORD = re.compile(rb"(.*)<!-- agriuq wrote ([\w+/=]+) -->\s*", re.DOTALL)
_CACHES = {".tif": (".tif.aux.xml", ".tif.ovr"), ".shp": (".qix", ".sbn", ".sbx")}
"""The statistics, overviews and indexes that a GIS derives from a file, and that go with it."""
_STYLE = ".qml"


@dataclass(frozen=True)
class OutputJob:
    """What a command's files are of, where one input can have several jobs, such as two trials."""

    title: str
    """The job in a user's words."""
    signs: list[str]
    """Digests of which any one shows a later job to be this one."""
    ground: str | None = None
    """The outline, as WKT, of which a later job must also share at least half."""

    @classmethod
    def of(cls, title: str, *signs: str, ground: str | None = None) -> "OutputJob":
        """Return the job that those texts stand for. They may be paths, which no page must show."""
        return cls(title, [hashlib.sha256(ascii(s).encode()).hexdigest() for s in signs], ground)

    def is_repeated_by(self, other: "OutputJob | None") -> bool:
        """Tell whether another job is this one again, perhaps after a correction."""
        if not (other and set(self.signs) & set(other.signs)):
            return False
        if not (self.ground and other.ground):
            return True
        then, now = shapely.from_wkt([self.ground, other.ground])
        return bool(then.intersection(now).area >= min(then.area, now.area) / 2)


@dataclass(frozen=True)
class _OutputRecord:
    """The job of a set of files, and the digest of each by its name."""

    job: OutputJob | None
    digests: Mapping[str, str]

    @classmethod
    def read(cls, page: Path) -> "_OutputRecord | None":
        """Return the record at the end of a page, if it has one."""
        found = _RECORD.fullmatch(page.read_bytes()) if page.is_file() else None
        if found:
            with suppress(ValueError, LookupError, TypeError):
                saved = json.loads(base64.b64decode(found[2]))
                return cls(saved["job"] and OutputJob(**saved["job"]), dict(saved["digests"]))
        return None

    def append_to(self, page: Path) -> None:
        """Write the record at the end of a page."""
        encoded = base64.b64encode(json.dumps(asdict(self)).encode())
        with page.open("ab") as file:
            file.write(b"<!-- agriuq wrote " + encoded + b" -->\n")


@contextmanager
def publishing_outputs(out: Path, name: str, job: OutputJob | None = None) -> Iterator[Path]:
    """Yield a staging folder whose files move into `out` together when the block ends.

    `name` is `<stem>_<command>`, or the command's alone, and the block must write `<name>.html`.
    Files that were written without a `job` are replaced by those of any job. This raises a
    `UserError` rather than write over anything else, as it does while another command is writing.
    """
    page = out / f"{name}.html"
    with locked(out, f".{name}.lock"):
        if record := _OutputRecord.read(page):  # What is sure to be refused is refused at once.
            _replaceable(page, record, job, [n for n in record.digests if n.startswith(f"{name}.")])
        outdated: list[Path] = []
        staging = out / f".{name}.staging"
        with publishing(out, staging, outdated=outdated, first=page.name) as folder:
            yield folder
            digests = {file.name: _digest(file) for file in sorted(folder.iterdir())}
            _OutputRecord(job, digests).append_to(folder / page.name)
            record = _OutputRecord.read(page)
            if page.exists() and not record:
                _set_aside(page, digests)
            own = _replaceable(page, record or _OutputRecord(None, {}), job, digests)
            for style in folder.glob(f"*{_STYLE}"):
                if (out / style.name).exists() and out / style.name not in own:
                    style.unlink()  # The user's own style stays.
            caches = _caches([*own, *(out / new for new in digests)])
            outdated += [*caches, *(f for f in own if f != page), out / f"{name}{OUTDATED}", page]
    warn_of_outdated(out, name.rpartition("_")[0])


def _replaceable(
    page: Path, record: _OutputRecord, job: OutputJob | None, new_names: Collection[str]
) -> list[Path]:
    """List the recorded files that are unchanged, or refuse if another is in a new file's way."""
    out = page.parent
    if record.job and not record.job.is_repeated_by(job):
        raise UserError(
            f"{out / page.stem}.* are for {record.job.title}, and would be written over. Give "
            "another --out, or move or delete those files."
        )
    present = [file for file in out.iterdir() if file.name in {*record.digests, *new_names}]
    own = [file for file in present if record.digests.get(file.name) == _digest(file)]
    harmless = {*own, *_caches(out / name for name in new_names)}
    for file in sorted(present):
        if file.name in new_names and file not in harmless and file.suffix != _STYLE:
            known = file.name in record.digests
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
        return hashlib.sha256(found[1] if found else content).hexdigest()
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def _set_aside(page: Path, names: Collection[str]) -> None:
    """Move the files beside a page without a record, which may have been changed, to a folder."""
    out = page.parent
    files = [file for file in (out / name for name in names) if file.is_file() and file != page]
    for file in (file for file in files if file.suffix == ".gpkg"):
        release_geopackage(file)
    numbered = (out / f"earlier_{number}" for number in count(1))
    folder = next(path for path in numbered if not (path / page.name).exists())
    folder.mkdir(exist_ok=True)
    for file in [*files, page]:
        file.rename(folder / file.name)
    warn(f"The earlier {page.stem}.* may have been edited, so they are kept in {folder}.")
