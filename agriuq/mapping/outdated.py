"""Notes beside the files of `plots`, `spray` and `scout` whose maps have since been replaced."""

from pathlib import Path

from agriuq.files import write_text
from agriuq.progress import warn

OUTDATED = "_outdated.txt"
"""The ending of a note, after `<stem>_<command>`. Repeating that command removes the note."""
_COMMANDS = "plots", "spray", "scout"


def write_outdated_notes(staging: Path, out: Path, stem: str) -> None:
    """Write a note among an input's new maps in `staging`, for each command with files in `out`."""
    for command in _COMMANDS:
        if (out / f"{stem}_{command}.html").exists():
            write_text(staging / f"{command}{OUTDATED}", _note(stem, command) + "\n")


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
