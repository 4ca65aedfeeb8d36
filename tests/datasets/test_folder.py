import numpy as np
import pytest
from PIL import Image

from agriuq import UserError
from agriuq.config.schema import DataConfig
from agriuq.datasets.index import DatasetIndex
from agriuq.datasets.loading import open_dataset
from agriuq.datasets.selection import select
from agriuq.datasets.splits import training_splits
from agriuq.demo.field import draw_field
from tests import tiny
from tests.datasets.layouts import index_of_names, palette_image

IMAGE = draw_field(20, 30, 0)[0]
LABELS = np.random.default_rng(0).integers(3, size=(20, 30)).astype(np.uint8)
COLOURS = np.uint8([[0, 0, 0], [0, 255, 0], [255, 0, 0]])
GREYS = np.uint8([0, 128, 255])


def dataset(root, codes=(0, 1, 2), **more):
    classes = dict(zip(["soil", "crop", "weed"], codes, strict=False))
    return open_dataset(DataConfig(root=str(root), classes=classes, **more))


def labels_of(root, mask, codes=(0, 1, 2), image=IMAGE, exif=b"", **more):
    tiny.save(root / "images/a.png", image, exif=exif)
    tiny.save(root / "masks/a.png", mask)
    return dataset(root, codes, **more).splits["all"][0].load().labels


MASKS = {
    "grey": (LABELS, (0, 1, 2)),
    "spread grey": (GREYS[LABELS], (0, 128, 255)),
    "16-bit": (LABELS * np.uint16(300), (0, 300, 600)),
    "grey saved as RGB": (np.dstack([LABELS] * 3), (0, 1, 2)),
    "RGB": (COLOURS[LABELS], COLOURS.tolist()),
    "transparent background": (
        np.uint8([[9, 9, 9, 0], [0, 255, 0, 255], [255, 0, 0, 255]])[LABELS],
        COLOURS.tolist(),
    ),
    "palette by index": (palette_image(LABELS, COLOURS[::-1]), (0, 1, 2)),
    "palette by colour": (palette_image(2 - LABELS, COLOURS[::-1]), COLOURS.tolist()),
    "grey saved as a palette": (palette_image(2 - LABELS, [[2] * 3, [1] * 3, [0] * 3]), (0, 1, 2)),
    "values and colours mixed": (COLOURS[LABELS], (0, *COLOURS[1:].tolist())),
}


@pytest.mark.parametrize("kind", MASKS)
def test_every_kind_of_mask_gives_the_same_labels(kind, tmp_path):
    np.testing.assert_array_equal(labels_of(tmp_path, *MASKS[kind]), LABELS)


@pytest.mark.parametrize("plant", [1, 255, [255, 255, 255]])
def test_a_one_bit_mask(plant, tmp_path):
    np.testing.assert_array_equal(labels_of(tmp_path, LABELS > 0, (0, plant)), LABELS > 0)


@pytest.mark.parametrize(
    ("mask", "codes", "ignore"),
    [(GREYS[LABELS], (0, 128), 255), (COLOURS[LABELS], COLOURS[:2].tolist(), [255, 0, 0])],
)
def test_ignored_codes_become_255(mask, codes, ignore, tmp_path):
    expected = np.where(LABELS == 2, 255, LABELS)
    np.testing.assert_array_equal(labels_of(tmp_path, mask, codes, ignore=ignore), expected)


def test_a_grey_palette_with_an_ignored_grey_is_read_or_refused_but_never_misread(tmp_path):
    mask = palette_image(2 - LABELS, [[255] * 3, [1] * 3, [0] * 3])
    found = labels_of(tmp_path, mask, (0, 1), ignore=255)
    np.testing.assert_array_equal(found, np.where(LABELS == 2, 255, LABELS))
    with pytest.raises(UserError, match="either could be the labels"):
        labels_of(tmp_path, mask, (0, 1, 2), ignore=255)


def test_pixels_without_image_data_are_ignored(tmp_path):
    found = labels_of(tmp_path, LABELS, image=np.dstack([IMAGE, GREYS[LABELS]]))
    np.testing.assert_array_equal(found, np.where(LABELS == 0, 255, LABELS))


@pytest.mark.parametrize(
    ("mask", "codes", "message"),
    [
        (COLOURS[LABELS], COLOURS[:2].tolist(), r"a.png holds the colour \(255, 0, 0\), which no"),
        (GREYS[LABELS], (0, 128), "a.png holds the value 255, which no class has. Add it to data"),
        (palette_image(LABELS, COLOURS), COLOURS[:2].tolist(), r"the colour \(255, 0, 0\)"),
        (LABELS[:10], (0, 1, 2), "is 30×20, but its labels in .* are 30×10"),
    ],
)
def test_a_mask_that_does_not_fit_is_named(mask, codes, message, tmp_path):
    with pytest.raises(UserError, match=message):
        labels_of(tmp_path, mask, codes)


def test_masks_line_up_with_turned_photos_or_are_refused(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    for mask in (LABELS, np.rot90(LABELS)):
        found = labels_of(tmp_path, mask, image=np.rot90(IMAGE), exif=exif)
        np.testing.assert_array_equal(found, LABELS)
    exif[274] = 3
    with pytest.raises(UserError, match="before or after turning"):
        labels_of(tmp_path, LABELS, exif=exif)
    for drawn, mask in (("upright", LABELS), ("stored", np.rot90(LABELS, 2))):
        found = labels_of(tmp_path, mask, exif=exif, mask_orientation=drawn)
        np.testing.assert_array_equal(found, LABELS)


def test_folders_and_files_pair_up_in_any_letter_case(tmp_path):
    for images, masks in (("Train", "train"), ("VALID", "val")):
        tiny.save(tmp_path / "Images" / images / "Plot.1.JPG", IMAGE)
        tiny.save(tmp_path / "Labels" / masks / "plot.1.png", LABELS)
    splits = dataset(tmp_path).splits
    assert {split: len(samples) for split, samples in splits.items()} == {"train": 1, "val": 1}


@pytest.mark.parametrize(
    ("strays", "message"),
    [
        (["images/train/x.png"], "No mask for .*x.png"),
        (["masks/train/x.png"], "No image for .*x.png"),
        (["images/train/001.jpg"], "have the same name"),
        (["images/x.png", "masks/x.png"], "x.png is in no split"),
    ],
)
def test_stray_files_are_named(strays, message, tmp_path):
    tiny.write_dataset(tmp_path, {"train": 2})
    for stray in strays:
        tiny.save(tmp_path / stray, IMAGE)
    with pytest.raises(UserError, match=message):
        dataset(tmp_path)


def names(splits):
    return {split: [sample.name for sample in samples] for split, samples in splits.items()}


def test_a_flat_folder_gets_a_seeded_split_that_later_photos_do_not_disturb(tmp_path):
    flat = dataset(tiny.write_dataset(tmp_path, {"": 20}, (8, 8)))
    saved = names(training_splits(flat, seed=0))
    assert len(saved["train"]) > len(saved["val"]) > 0 and saved["test"]
    assert len({name for part in saved.values() for name in part}) == 20
    assert saved == names(training_splits(flat, seed=0)) != names(training_splits(flat, seed=1))
    grown = dataset(tiny.write_dataset(tmp_path, {"": 30}, (8, 8)))
    scored = [s.name for s in select(grown, "test", index_of_names(saved)).samples]
    assert [name for name in scored if name <= "020.png"] == saved["test"]
    assert scored == names(training_splits(grown, seed=0))["test"]


def test_without_a_test_split_val_is_used_and_said(tmp_path):
    on_disk = dataset(tiny.write_dataset(tmp_path, {"train": 1, "val": 2}))
    chosen = select(on_disk, "test", DatasetIndex([], 0))
    assert (chosen.split, len(chosen.samples)) == ("val", 2)
    assert "no test split" in chosen.notes[0]


def test_a_flat_folder_of_new_photos_is_scored_whole(tmp_path):
    flat = dataset(tiny.write_dataset(tmp_path, {"": 4}))
    assert len(select(flat, "test", index_of_names({"train": ["other.png"]})).samples) == 4
