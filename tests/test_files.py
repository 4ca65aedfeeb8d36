import csv
from itertools import count
from pathlib import Path

import pytest

from agriuq.errors import UserError, explaining_os_errors
from agriuq.files import publishing, write_csv, write_text


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_files_appear_together_in_order_and_outdated_ones_go(tmp_path, monkeypatch):
    write_text(tmp_path / "f_old", "old")
    (tmp_path / ".f").mkdir()
    (tmp_path / ".f/left_by_a_kill").touch()
    moved, replace = [], type(tmp_path).replace
    monkeypatch.setattr(
        type(tmp_path), "replace", lambda a, b: moved.append(b.name) or replace(a, b)
    )
    order = {"first": "c", "last": "a", "outdated": [tmp_path / "f_old"]}
    with publishing(tmp_path, tmp_path / ".f", prefix="f_", **order) as staging:
        for name in "abc":
            (staging / name).touch()
        assert names(tmp_path) == [".f", "f_old"]
    assert moved == ["f_c", "f_b", "f_a"] and names(tmp_path) == ["f_a", "f_b", "f_c"]


def test_an_interruption_changes_nothing(tmp_path):
    write_text(tmp_path / "a", "old")
    staged = publishing(tmp_path, tmp_path / ".f", outdated=[tmp_path / "a"])
    with pytest.raises(KeyboardInterrupt), staged as staging:
        (staging / "a").write_text("new")
        raise KeyboardInterrupt
    assert names(tmp_path) == ["a"] and (tmp_path / "a").read_text() == "old"


@pytest.mark.parametrize("step", range(7))
def test_a_locked_file_leaves_the_earlier_set_whole(step, tmp_path, monkeypatch):
    """Three files go and four come, and each of those moves fails in turn."""
    for name in "abc":
        write_text(tmp_path / name, "old")
    moves = count()

    def failing(move):
        def moved(*paths):
            if next(moves) == step:
                raise PermissionError(13, "In use", str(paths[0]))
            return move(*paths)

        return moved

    for name in ("rename", "replace", "unlink"):
        monkeypatch.setattr(Path, name, failing(getattr(Path, name)))
    staged = publishing(tmp_path, tmp_path / ".f", outdated=[tmp_path / name for name in "abc"])
    with pytest.raises(UserError, match="close it"), explaining_os_errors(), staged as staging:
        for name in "0abd":
            (staging / name).write_text("new")
    assert {p.name: p.read_text() for p in tmp_path.iterdir()} == dict.fromkeys("abc", "old")


@pytest.mark.parametrize("delimiter", ",;\t")
def test_no_cell_is_a_formula_wherever_a_spreadsheet_splits(delimiter, tmp_path):
    ids = ["a;=1+1;", "=1", " +1", "a\t@b", 'a;"=1"', "a\n-1", "\t=1", "a; =1"]
    write_csv(tmp_path / "a.csv", [{"n": 1, "plot": text} for text in [*ids, "a-1;b"]])
    with (tmp_path / "a.csv").open(newline="") as file:
        cells = [cell for row in csv.reader(file, delimiter=delimiter) for cell in row]
    assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))]
    assert (tmp_path / "a.csv").read_text().endswith("1,a-1;b\n")
