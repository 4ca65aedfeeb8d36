import pytest

from agriuq import UserError
from agriuq.config.schema import DataConfig
from agriuq.datasets.loading import open_dataset
from tests import tiny


def read(root, files, **keys):
    for file in files.split("|"):
        tiny.save(root / file, tiny.draw_photo(0, 0), format="png")
    dataset = open_dataset(DataConfig(root=str(root), format="class_folders", **keys))
    return {
        split: [dataset.classes[sample.load().labels].name for sample in samples]
        for split, samples in dataset.splits.items()
    }


def test_a_class_is_its_folders_name_however_a_split_spells_it(tmp_path):
    files = (
        "Train/bean_rust/a.png|Train/Ätzung/day 1/a.JPG|Train/healthy/a.png|Train/healthy/._a.png|"
        "Train/.ipynb_checkpoints/a.png|Validation/Bean Rust/a.png|Validation/A\u0308tzung/a.png|"
        "test/HEALTHY/a.png"
    )
    assert read(tmp_path, files) == {
        "train": ["bean_rust", "healthy", "Ätzung"],
        "val": ["Ätzung", "bean_rust"],
        "test": ["healthy"],
    }


def test_listed_classes_give_the_order_and_the_spelling(tmp_path):
    assert read(tmp_path, "a/1.png|b/1.png", classes=["B", "A", "C"]) == {"all": ["A", "B"]}


@pytest.mark.parametrize(
    ("files", "keys", "message"),
    [
        ("a/1.png|b/1.png|2.png", {}, "2.png is in no class folder"),
        ("train/a/1.png|train/b/1.png|test/1.png", {}, "1.png is in no class folder"),
        ("train/a/1.png|train/b/1.png|extra/a/1.png", {}, "is in no split, while others are"),
        ("beans/a/1.png|beans/b/1.png", {}, "1 class folders hold images"),
        ("images/1.png|masks/1.png", {}, "which are for segmentation"),
        ("a/train/1.png|a/test/1.png|b/train/1.png", {}, "has its split below its class"),
        ("a/1.png|c/1.png", {"classes": ["a", "b"]}, "has the class folder c"),
        ("a/1.png|b/1.png", {"classes": ["a", "b", "B"]}, "spells one class in two ways"),
        ("a/1.png|b/1.png", {"ignore": 3}, "data.ignore is for masks"),
    ],
)
def test_an_ambiguous_layout_is_refused(files, keys, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read(tmp_path, files, **keys)
