"""Comparing what a function returns and writes with what its command writes."""

import pytest

from tests import tiny

# These hold the time at which they were written, or a digest of such a file.
DATED = ".gpkg", ".dbf", ".html", ".npz"


def require_same_files(found, expected):
    names, wanted = (
        sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
        for folder in (found, expected)
    )
    assert names == wanted != []
    for name in names:
        if name.suffix not in DATED:
            assert (found / name).read_bytes() == (expected / name).read_bytes(), name


def require_rows_of(table, rows):
    """The rows are the table's, with numbers as numbers and None in the empty cells."""

    def value(text):
        try:
            return pytest.approx(float(text), rel=1e-7)
        except ValueError:
            return text or None

    written = tiny.read_csv(table)
    assert [list(row) for row in rows] == [list(row) for row in written] != []
    assert rows == [{name: value(text) for name, text in row.items()} for row in written]
