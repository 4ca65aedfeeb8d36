"""A split that the config lists, by names or by COCO ids."""

import pytest

from agriuq import UserError
from agriuq.datasets.check.checks import divide_dataset
from agriuq.datasets.loading import open_dataset
from agriuq.run.data import choose_images, reconfigure
from agriuq.run.saved_run import Run
from tests import tiny
from tests.datasets.layouts import BUP20, write_bup20


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tiny.write_dataset(tmp_path_factory.mktemp("days"), {"may": 3, "june": 3}, (32, 32))


def names(splits):
    return {split: [s.name.removeprefix("images/") for s in own] for split, own in splits.items()}


def test_names_stems_and_wildcards_give_the_split_and_the_rest_is_left_out(root):
    config = tiny.config(root, {}, "data.splits={train: may/*, val: [004.png], test: ['005']}")
    divided = divide_dataset(config)
    assert names(divided.splits) == {
        "train": ["may/001.png", "may/002.png", "may/003.png"],
        "val": ["june/004.png"],
        "test": ["june/005.png"],
    }
    assert not divided.errors and "june/006.png" in divided.dataset.notes[-1]


def test_ids_replace_the_split_of_bup20_even_for_frames_that_it_omits(tmp_path):
    write_bup20(tmp_path)
    (tmp_path / BUP20 / f"{BUP20}.yaml").write_text("image_sets: {train: [1]}")
    settings = "data.format=bup20", "data.classes=null", "data.splits={train: [2-9], test: [1]}"
    dataset = open_dataset(tiny.config(tmp_path, {}, *settings).data)
    rows = {split: [s.image.parent.name for s in own] for split, own in dataset.splits.items()}
    assert rows == {"train": ["row2", "row3"], "test": ["row1"]}


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        (["data.splits={train: may/*, val: july/*}"], r"july/\* in val is no image"),
        (["data.splits={train: may/*, val: [4.png]}"], "4.png in val is no image"),
        (["data.splits={train: may/*, val: [001.png]}"], "001.png in both train and val"),
        (["data.splits={train: may/*}"], "those of val, test or both"),
        (["data.splits={train: may/*, valid: june/*}"], "'train', 'val' or 'test'"),
        (["data.splits={train: may/*, val: june/*}", "data.group=folder"], "Remove one"),
    ],
)
def test_a_split_that_cannot_be_meant_is_refused(root, assignments, message):
    with pytest.raises(UserError, match=message):
        open_dataset(tiny.config(root, {}, *assignments).data)


def test_scoring_another_root_says_that_the_runs_split_chooses_among_its_images(run, tmp_path):
    other = tiny.write_dataset(tmp_path, {"test": 4})
    saved, lists = Run.open(run), {"train": ["001"], "test": ["002"]}
    config = reconfigure(saved, [("data.splits", lists)])
    fixed = saved.updated(config=config)
    chosen = choose_images(fixed, reconfigure(fixed, [("data.root", str(other))]), "test")
    assert len(chosen.samples) == 1 and "data.splits=null" in " ".join(chosen.notes)
