"""Publishing the files of `plots`, `spray` or `scout` together."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path

from agriuq.errors import UserError
from agriuq.files import publishing


@contextmanager
def publishing_outputs(out: Path, name: str, endings: Sequence[str]) -> Iterator[Path]:
    """Yield a staging folder whose files move into `out` together when the block ends.

    The files are the page `<name>.html`, and `name` followed by one of the `endings`, which are
    glob patterns. The page marks such files as agriuq's own, so earlier ones are replaced only if
    it lies beside them. Otherwise this raises a `UserError`.
    """
    page = out / f"{name}.html"
    out.mkdir(parents=True, exist_ok=True)
    earlier = [
        file
        for file in sorted(out.iterdir())
        if file.name.startswith(name)
        and any(fnmatch(file.name.removeprefix(name), ending) for ending in endings)
    ]
    if earlier and not page.exists():
        raise UserError(f"{earlier[0]} would be written over. Move it, or give another --out.")
    with publishing(out, out / f".{name}.partial", outdated=earlier, first=page.name) as staging:
        yield staging
