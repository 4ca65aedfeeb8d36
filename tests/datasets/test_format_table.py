"""The table of label formats: one entry adds a format, and says which keys it takes."""

import pytest

from agriuq import UserError
from agriuq.config.schema import DataConfig
from agriuq.datasets.base import UNSPLIT, Dataset, Sample
from agriuq.datasets.formats.table import FORMATS, LabelFormat
from agriuq.datasets.loading import scan_dataset


def test_one_entry_adds_a_format(tmp_path, monkeypatch):
    def read(root, config):
        return Dataset([], {UNSPLIT: [Sample("a", root / config.images, None, root)]})

    monkeypatch.setattr(FORMATS, "_entries", dict(FORMATS))
    FORMATS["mine"] = LabelFormat(read, ["images"])
    keys = {"root": str(tmp_path), "format": "mine", "images": "a.png"}
    (sample,) = scan_dataset(DataConfig(**keys, nodata=7)).samples
    assert (sample.image, sample.nodata) == (tmp_path / "a.png", 7)
    with pytest.raises(UserError, match=r"data\.labels means nothing in the format mine"):
        scan_dataset(DataConfig(**keys, labels="b"))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"format": "cocoa"}, "there is no format cocoa. Did you mean coco"),
        ({"format": "geo", "group": "date"}, "data.group means nothing"),
        ({"format": "geo", "unlabelled": "skip"}, "data.unlabelled means nothing"),
        ({"format": "labelme", "block": 64}, "data.block means nothing"),
        ({"format": "yolo", "images": "a"}, "data.images means nothing"),
        ({"format": "coco", "labels": ["a", "b"]}, "takes one place"),
    ],
)
def test_what_a_format_does_not_take_is_named(keys, message, tmp_path):
    with pytest.raises(UserError, match=message):
        scan_dataset(DataConfig(root=str(tmp_path), **keys))
