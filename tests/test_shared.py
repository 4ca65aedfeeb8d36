import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.shared import SharedFolders


def test_of_several_workers_one_fills_a_folder_and_the_others_wait(tmp_path):
    calls = []

    def fill(folder):
        calls.append(folder)
        time.sleep(0.1)
        (folder / "a").write_text("whole")

    def read(_):
        return (SharedFolders(tmp_path).make("run", fill) / "a").read_text()

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(read, range(3))) == ["whole"] * 3
    assert len(calls) == 1


def test_a_folder_that_was_left_half_filled_is_made_again(tmp_path):
    def fail(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        SharedFolders(tmp_path).make("run", fail)
    folder = SharedFolders(tmp_path).make("run", lambda folder: (folder / "a").touch())
    assert [path.name for path in folder.iterdir()] == ["a"]


def test_a_change_is_reported_once(tmp_path):
    shared = SharedFolders(tmp_path)
    folder = shared.make("run", lambda folder: (folder / "a").touch())
    assert shared.changes() == []
    time.sleep(0.02)
    (folder / "a").write_text("changed")
    assert shared.changes() == [str(folder / "a")] and shared.changes() == []
    (folder / ".lock").touch()
    (folder / ".lock").unlink()
    assert shared.changes() == [str(folder)]
