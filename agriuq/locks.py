"""Keeping two commands from writing the same outputs at once."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from agriuq.errors import UserError


@contextmanager
def locked(
    folder: Path, name: str = ".agriuq.lock", advice: str = "Wait for it to end, or change --out."
) -> Iterator[None]:
    """Hold the lock file `name` in `folder`, or raise `UserError` if another command holds it.

    That error ends with `advice`. The system frees the lock of a killed process. The file is
    removed afterwards, and so are the folders that were made for it, if they stayed empty.
    """
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / name)
    try:
        lock.acquire(blocking=False)
    except Timeout as error:
        raise UserError(f"Another agriuq command is writing to {folder}. {advice}") from error
    try:
        yield
    finally:
        # Removed while it is held, so that nobody who comes later can lock the old file.
        with suppress(OSError):
            (folder / name).unlink()
        lock.release()
        with suppress(OSError):
            for path in made:
                path.rmdir()


def locked_report(folder: Path) -> AbstractContextManager[None]:
    """Hold the lock on a folder's `report.html`, and on the scores that belong with it."""
    return locked(folder, ".report.lock")
