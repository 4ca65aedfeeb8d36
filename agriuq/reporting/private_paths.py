"""Taking this machine's folders out of a text, since a page is sent on to other people."""

import re
from pathlib import Path

_PATH_START = re.compile(r"""(?<![^\s'"(\[=,])(?:(?:[A-Za-z]:|\.\.)[/\\]|/|\\\\)(?=\S)""")
_WINDOWS_FOLDERS = re.compile(r'(?:[A-Za-z]:|\.\.|\\)\\(?:[^\\/:*?"<>|\n]+(?<! )\\)*')
_PLAIN_FOLDERS = re.compile(r"(?:[^\s/]+/)*")
_LONGEST_PATH = 4096


def without_folders(text: str, root: Path | None = None) -> str:
    """Return a text in which each absolute path, or one that leads upwards, is only its name.

    A path inside the folder `root` keeps what follows that. Slashes that start at no folder of this
    machine, as in a pedigree, are left alone.
    """
    parts, done = [], 0
    for start in (match.start() for match in _PATH_START.finditer(text)):
        if start >= done:
            folder = _leading_folder(text[start : start + _LONGEST_PATH])
            parts += [text[done:start], _below(folder, root)]
            done = start + len(folder)
    return "".join([*parts, text[done:]])


def _leading_folder(text: str) -> str:
    """Return the folders with which a text starts, up to their last separator.

    Names may hold spaces, so the file system tells where they end. Below the last folder that
    exists, only names without spaces count.
    """
    windows = _WINDOWS_FOLDERS.match(text)
    if windows:
        return windows[0]
    end = 0
    for slash in re.finditer("(?<=[^/])/", text):
        if not _is_folder(text[: slash.end()]):
            break
        end = slash.end()
    rest = _PLAIN_FOLDERS.match(text, end)
    return text[: rest.end()] if end and rest else ""


def _is_folder(name: str) -> bool:
    try:
        return Path(name).is_dir()
    except OSError:  # The text is too long for a name, or the folder may not be read.
        return False


def _below(folder: str, root: Path | None) -> str:
    """Return the part of a folder that lies below `root`, or nothing if it lies elsewhere."""
    if not (root and folder and _is_folder(folder)):
        return ""
    path, top = Path(folder).resolve(), root.resolve()
    return f"{path.relative_to(top).as_posix()}/" if top in path.parents else ""
