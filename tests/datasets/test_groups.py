import numpy as np
import pytest

from agriuq import UserError
from agriuq.config.schema import DataConfig
from agriuq.datasets.loading import open_dataset
from agriuq.datasets.splits import find_group, training_splits
from tests import tiny


def split(root, names, seed=0, **more):
    for name in names:
        for kind in ("images", "masks"):
            tiny.save(root / kind / f"{name}.png", np.zeros((2, 2, 3), np.uint8))
    config = DataConfig(root=str(root), classes=["a", "b"], **more)
    splits = training_splits(open_dataset(config), seed, config.train_images)
    return {name: [sample.name for sample in samples] for name, samples in splits.items()}


def test_every_spelling_of_a_date_is_one_group():
    names = "FP0220032_20180412_101112_6 2018-04-12/a DJI_20180412101112 12.04.2018_x 2018_4_12"
    assert {find_group(f"{name}.jpg", "date") for name in names.split()} == {"2018-04-12"}
    assert find_group("IMG_0001.jpg", "date") is None
    assert find_group("2018-12-04.jpg", "date") != find_group("2018-04-12.jpg", "date")


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("rule", ["folder", r"(field\d+)"])
def test_no_group_is_in_two_splits(rule, seed, tmp_path):
    sizes = np.random.default_rng(seed).integers(1, 7, 3 + seed)
    names = [
        f"{['train', 'val'][n % 2]}/Field{g}/{n}" for g, s in enumerate(sizes) for n in range(s)
    ]
    splits = split(tmp_path, names, seed, group=rule)
    groups = [{name.split("/")[1] for name in part} for part in splits.values()]
    assert all(groups) and sum(map(len, groups)) == len(sizes)
    assert sum(map(len, splits.values())) == len(names)


def test_groups_that_cannot_be_found_or_split_are_named(tmp_path):
    with pytest.raises(UserError, match="finds only a, b, where a split needs three"):
        split(tmp_path, ["a/1", "a/2", "b/1"], group="folder")
    with pytest.raises(UserError, match=r"finds nothing in a/1\.png"):
        split(tmp_path, [], group="date")


def test_fewer_training_images_are_among_more_and_leave_the_test_alone(tmp_path):
    few, more, every = (split(tmp_path, range(20), train_images=n) for n in (3, 8, None))
    assert len(few["train"]) == 3 and set(few["train"]) < set(more["train"]) < set(every["train"])
    assert few["test"] == every["test"]
