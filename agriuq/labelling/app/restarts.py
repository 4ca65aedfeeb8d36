"""What lets an open tab carry on after a restart: the same address, and the edits already made."""

import os
import secrets
import tempfile
from collections import deque
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from agriuq.digests import digest
from agriuq.environment import cache_folder
from agriuq.files import write_text

_REMEMBERED_EDITS = 1000


class PageAddress(BaseModel):
    """The port and the token of a project's page.

    They are kept in the user's cache, and not in the project, which may be sent to others.
    """

    port: int = Field(ge=1, le=65535)
    token: str = Field(default_factory=lambda: secrets.token_urlsafe(24), pattern=r"^[\w-]{32}$")

    @classmethod
    def recall(cls, project: Path) -> "PageAddress | None":
        """Return the address that a project last had, unless another user could have read it."""
        with suppress(OSError, ValidationError), _address_file(project).open("rb") as file:
            stat = os.fstat(file.fileno())
            if os.name == "nt" or (stat.st_uid == os.getuid() and not stat.st_mode & 0o077):
                return cls.model_validate_json(file.read())
        return None

    def remember(self, project: Path) -> None:
        """Keep the address where only this user can read it, if the cache can be written."""
        file = _address_file(project)
        with suppress(OSError):
            file.parent.mkdir(parents=True, exist_ok=True)
            descriptor, staged = tempfile.mkstemp(dir=file.parent)
            with os.fdopen(descriptor, "w", encoding="utf-8") as private:
                private.write(self.model_dump_json())
            Path(staged).replace(file)


class MadeEdits:
    """The keys of the latest edits, which the page sends again if their answers were lost."""

    def __init__(self, file: Path) -> None:
        self._file, self._made = file, deque[str](maxlen=_REMEMBERED_EDITS)
        with suppress(OSError):
            self._made.extend(file.read_text("ascii", "replace").split())

    def __contains__(self, key: str) -> bool:
        return _short(key) in self._made

    def add(self, key: str) -> None:
        """Note an edit that has been saved."""
        self._made.append(_short(key))
        with suppress(OSError):  # The edit stands, so it must not be refused now.
            write_text(self._file, "\n".join(self._made))


def _short(key: str) -> str:
    return digest(key=key)[:16]


def _address_file(project: Path) -> Path:
    name = digest(project=project.resolve(), user=Path("~").expanduser())[:32]
    return cache_folder() / "pages" / f"{name}.json"
