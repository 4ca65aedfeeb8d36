"""Publishing the files of `plots`, `spray` or `scout` together."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path

from agriuq.errors import UserError
from agriuq.files import publishing
from agriuq.locks import locked
from agriuq.mapping.outdated import OUTDATED, warn_of_outdated


@contextmanager
def publishing_outputs(
    out: Path,
    name: str,
    endings: Sequence[str],
    companion: str = "",
    writes_companion: bool = False,
) -> Iterator[Path]:
    """Yield a staging folder whose files move into `out` together when the block ends.

    The files are the page `<name>.html`, and `name` followed by one of the `endings`, which are
    glob patterns. The page marks such files as agriuq's own, so earlier ones are replaced only if
    it lies beside them. Otherwise this raises a `UserError`, as it does while another command is
    writing them. `name` is `<stem>_<command>`, or the command's alone.

    `companion` is the ending of one more file, which follows the stem alone. An earlier one is
    agriuq's own only if the page names it.
    """
    stem = name.rpartition("_")[0]
    with locked(out, f".{name}.lock"):
        page = out / f"{name}.html"
        outdated = [*_earlier_files(page, endings), out / f"{name}{OUTDATED}", page]
        beside = out / f"{stem}{companion}"
        if companion and beside.exists():
            if page.exists() and companion.encode() in page.read_bytes():
                outdated.insert(0, beside)
            elif writes_companion:
                raise _written_over(beside)
        with publishing(
            out, out / f".{name}.staging", outdated=outdated, first=page.name
        ) as folder:
            yield folder
    warn_of_outdated(out, stem)


def _earlier_files(page: Path, endings: Sequence[str]) -> list[Path]:
    """List the files beside a page that have its stem and one of the endings."""
    name = page.stem
    earlier = [
        file
        for file in sorted(page.parent.iterdir())
        if file.name.startswith(name)
        and any(fnmatch(file.name.removeprefix(name), ending) for ending in endings)
    ]
    if earlier and not page.exists():
        raise _written_over(earlier[0])
    return earlier


def _written_over(file: Path) -> UserError:
    return UserError(f"{file} would be written over. Move it, or give another --out.")
