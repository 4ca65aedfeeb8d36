import numpy as np
import pytest

from agriuq import UserError
from agriuq.config.schema import DataConfig
from agriuq.datasets.loading import open_dataset
from tests.datasets.layouts import BUP20, write_bup20, write_growliflower


def test_growliflower_goes_by_palette_index_and_ignores_void(tmp_path):
    expected = write_growliflower(tmp_path)
    dataset = open_dataset(DataConfig(format="growliflower", root=str(tmp_path)))
    assert sorted(dataset.splits) == ["test", "train", "val"]
    planted, bare = dataset.splits["val"]
    np.testing.assert_array_equal(planted.load().labels, expected)
    assert not bare.load().labels.any()


@pytest.mark.parametrize("below", ["", BUP20])
def test_bup20_lists_frames_from_the_json_and_keys_on_category_ids(tmp_path, below):
    expected = write_bup20(tmp_path)
    dataset = open_dataset(DataConfig(format="bup20", root=str(tmp_path / below)))
    assert {split: len(samples) for split, samples in dataset.splits.items()} == {
        "train": 2,
        "test": 1,
    }
    names = [entry.name for entry in dataset.classes]
    assert (len(names), names[2], names[7]) == (8, "red", "mixed_yellow")
    np.testing.assert_array_equal(dataset.splits["test"][0].load().labels, expected)


@pytest.mark.parametrize("format", ["folder", "growliflower", "bup20"])
def test_another_layout_shows_what_was_expected_and_what_was_found(format, tmp_path):
    (tmp_path / "photos" / "may").mkdir(parents=True)
    with pytest.raises(UserError, match=r"(?s)Expected:\n  .*Found:\n  photos/  may"):
        open_dataset(DataConfig(format=format, root=str(tmp_path)))


def test_a_bup20_split_that_names_an_unknown_frame_is_refused(tmp_path):
    write_bup20(tmp_path)
    (tmp_path / BUP20 / f"{BUP20}.yaml").write_text("image_sets: {train: [99]}")
    with pytest.raises(UserError, match="99 is not in them"):
        open_dataset(DataConfig(format="bup20", root=str(tmp_path)))
