import pytest

from agriuq.files import publishing, write_text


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
