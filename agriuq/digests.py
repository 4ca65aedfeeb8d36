"""The SHA-256 digests by which files, and the inputs of saved results, are recognised."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path


def digest(**values: object) -> str:
    """Return a digest of named values: numbers, text, paths, and lists or dicts of those.

    Their order does not count, and neither does a value of None, so a new optional input leaves
    earlier digests as they are. A config or another object is refused, since any key that it
    gained would change the digest. Name those of its values that the result depends on.
    """
    given = {name: value for name, value in values.items() if value is not None}
    return bytes_digest(json.dumps(given, sort_keys=True, default=_path_as_text).encode())


def bytes_digest(*parts: bytes | memoryview) -> str:
    """Return the digest of some bytes, one part after the other."""
    return stream_digest(parts)


def stream_digest(parts: Iterable[bytes | memoryview]) -> str:
    """Return the same digest as `bytes_digest`, of parts that need not all be in memory."""
    state = hashlib.sha256()
    for part in parts:
        state.update(part)
    return state.hexdigest()


def file_digest(path: Path) -> str:
    """Return the digest of a file's bytes, without holding them all in memory."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _path_as_text(value: object) -> str:
    if not isinstance(value, Path):
        raise TypeError(f"A digest takes no {type(value).__name__}. Name its values.")
    return value.as_posix()
