"""Plain stand-in names for files whose own names rasterio or pyogrio would misread.

Neither takes a name that is not UTF-8. pyogrio also parses a path as a URI, so it opens
`field.shp` in the working directory when it is given `wow!field.shp`.
"""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from agriuq.files import is_utf8

STAND_IN = "agriuq_stand_in"
"""The stem of every stand-in name."""
_URI_SIGNS = re.compile(r"[!;?\t\r\n]")


def is_plain(path: Path) -> bool:
    """Tell whether pyogrio takes the path as it is written."""
    text = str(path.absolute())
    return is_utf8(text) and not _URI_SIGNS.search(text)


@contextmanager
def linked_as_plain(path: Path) -> Iterator[Path]:
    """Yield a link with a plain name to a file, beside links to sidecars such as its `.prj`."""
    with tempfile.TemporaryDirectory() as folder:
        for file in path.absolute().parent.iterdir():
            ending = file.name.removeprefix(path.stem)
            if file.name.startswith(f"{path.stem}.") and file.is_file():
                link = Path(folder, STAND_IN + ending)
                try:
                    link.symlink_to(file)
                except OSError:  # Windows allows links only to some users.
                    shutil.copyfile(file, link)
        yield Path(folder, STAND_IN + path.suffix)


@contextmanager
def written_as_plain(path: Path) -> Iterator[Path]:
    """Yield a plain name to write to. That file and its sidecars then take the name of `path`."""
    parent = path.absolute().parent
    with tempfile.TemporaryDirectory(dir=parent if is_plain(parent) else None) as folder:
        yield Path(folder, STAND_IN + path.suffix)
        for file in Path(folder).iterdir():
            # On Windows, a file that is moved out of a temporary folder stays private to its owner.
            shutil.copyfile(file, path.with_suffix(file.suffix))
