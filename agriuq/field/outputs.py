"""Publishing the files of `plots`, `spray` or `scout` together."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from agriuq.errors import UserError


@contextmanager
def publishing(out: Path, name: str, ends: Sequence[str]) -> Iterator[Path]:
    """Yields a folder for the files `name` + an end, which is a pattern, and `name`.html.

    The page marks such files as ours: they are replaced only where it lies beside them.
    """
    page, folder = out / f"{name}.html", out / f".{name}.partial"
    files = sorted(out.iterdir()) if out.is_dir() else []
    earlier = [
        file
        for file in files
        if file.name.startswith(name)
        and any(Path(f"_{file.name.removeprefix(name)}").match(f"_{end}") for end in ends)
    ]
    if earlier and not page.exists():
        raise UserError(f"{earlier[0]} would be written over. Move it, or give another --out.")
    shutil.rmtree(folder, ignore_errors=True)
    try:
        folder.mkdir(parents=True)
        yield folder
        for file in earlier:
            file.unlink()
        for file in sorted(folder.iterdir(), key=lambda file: file.name != page.name):
            file.replace(out / file.name)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
