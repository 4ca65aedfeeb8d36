"""Writing files so that an interruption leaves nothing that looks finished."""

import csv
import io
import json
import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path, partial: Path | None = None) -> Iterator[Path]:
    """Yield another name to write to, which becomes `path` only if the block ends well."""
    if partial is None:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    """Into a folder that exists. Several machines may write the same file at once."""
    with replacing(path, path.with_name(f".{uuid.uuid4().hex}.partial")) as partial:
        partial.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="\n")


def write_csv(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""

    def cell(value: object) -> object:
        if isinstance(value, str) and value.lstrip(" ").startswith(tuple("=+-@\t\r\n")):
            return f"'{value}"
        return f"{value:.8g}" if isinstance(value, float) else value

    columns, text = list({column: None for row in rows for column in row}), io.StringIO()
    lines: list[Sequence[object]] = [
        columns,
        *([row.get(column) for column in columns] for row in rows),
    ]
    csv.writer(text).writerows([cell(value) for value in line] for line in lines)
    write_text(path, text.getvalue())


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")
