"""Finding and reading label files, with size limits and errors that name the file."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from agriuq.config.schema import DataConfig
from agriuq.datasets.base import named_path
from agriuq.errors import UserError, first_line
from agriuq.geo.images import list_files
from agriuq.text_files import read_text


def label_files(root: Path, config: DataConfig, *suffixes: str) -> list[Path]:
    """List the label files at `data.labels`, which is a file or a folder, or below the root."""
    place = named_path(root, config.label_place, "labels") if config.label_place else root
    return list_files(place, suffixes) if place.is_dir() else [place]


def read_json(path: Path) -> Any:
    """Parse a JSON file, raising `UserError` if it is too large or invalid."""
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        cause = "it is nested too deep" if isinstance(error, RecursionError) else first_line(error)
        raise UserError(f"{path} is not valid JSON ({cause}). Export it again.") from error


@contextmanager
def expecting(kind: str, path: Path) -> Iterator[None]:
    """Report an error in the block as a `UserError` that `path` is not a valid `kind` file.

    It wraps code that uses a file's structure without checking it first.
    """
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)[:200]
        raise UserError(f"{path} is not a valid {kind} file ({cause}). Export it again.") from error
