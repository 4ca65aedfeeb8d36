import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import binary_erosion

from agriuq import UserError
from agriuq.calibration.outlook import guarantee_outlook
from agriuq.config.schema import DataConfig
from agriuq.datasets.base import Example, Sample
from agriuq.datasets.index import DatasetIndex, SampleContent, find_copies
from agriuq.datasets.loading import open_dataset
from agriuq.datasets.selection import select
from agriuq.datasets.sparse_labels import label_kind
from agriuq.datasets.splits import training_splits
from agriuq.demo.field import CLASSES, draw_field
from tests import tiny
from tests.datasets.layouts import index_of_names

SIZE = 48, 56
IMAGE, LABELS = draw_field(150, 200, 0)
ANY = Sample("a", None, None, None)


def example(pixels, labels=None):
    labels = np.zeros(pixels.shape[:2], np.uint8) if labels is None else labels
    return Example(np.uint8(pixels), labels, np.ones(pixels.shape[:2], bool), None)


def content(pixels):
    return SampleContent.of(ANY, example(np.asarray(pixels)))


def as_jpeg(pixels, quality):
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


def test_a_copy_is_found_however_it_was_made():
    originals = [content(draw_field(150, 200, seed)[0]) for seed in (5, 0, 6)]
    copies = [np.rot90(side, turns) for side in (IMAGE, IMAGE[::-1]) for turns in range(4)]
    copies += [Image.fromarray(IMAGE).resize(size) for size in ((100, 75), (640, 640))]
    copies += [as_jpeg(IMAGE, 60), 0.7 * IMAGE]
    assert find_copies([content(copy) for copy in copies], originals) == [1] * 12
    assert find_copies([content(draw_field(150, 200, 7)[0])], originals) == [None]


@pytest.mark.parametrize("grain", [0, 2, 20])
@pytest.mark.parametrize("shared", ["nothing", "vignetting", "black bars"])
def test_bare_soil_is_no_copy_of_other_bare_soil(shared, grain):
    rows, columns = np.mgrid[-1:1:120j, -1:1:160j]
    light = {
        "nothing": 1 + 0 * rows,
        "vignetting": 1 - 0.3 * (rows**2 + columns**2),
        "black bars": abs(rows) < 0.75,
    }[shared]
    soil = [np.random.default_rng(grey).normal(grey, grain, (120, 160, 1)) for grey in (120, 129)]
    first, second = (content(np.repeat(part * light[..., None], 3, 2)) for part in soil)
    assert find_copies([first], [second]) == [None]


def test_images_of_one_flat_colour_are_no_copies():
    black = content(np.zeros((9, 9, 3)))
    assert find_copies([black], [black]) == [None]


def test_patches_are_sparse_but_an_ignored_area_or_outline_is_not():
    def kind(ignored, sample=ANY, valid=None):
        loaded = example(IMAGE, np.where(ignored, np.uint8(255), LABELS))
        return label_kind(sample, loaded if valid is None else replace(loaded, valid=valid))

    def inner(steps):
        parts = [binary_erosion(n == LABELS, iterations=steps, border_value=1) for n in range(3)]
        return np.any(parts, 0)

    half = np.indices(LABELS.shape)[1] < 100
    assert kind(~inner(5)) == "sparse"
    assert kind(half) == kind(~inner(1) & (LABELS > 0)) == "dense"
    assert kind(~inner(5), valid=inner(5)) == "dense", "nodata is not unlabelled"
    assert kind(LABELS > 0, replace(ANY, read_held_out=lambda: LABELS > 0)) == "dense"
    assert kind(~inner(5), replace(ANY, kind="dense")) == "dense"


def read(root, **more):
    return open_dataset(DataConfig(root=str(root), classes=list(CLASSES), **more))


def index_of(root, *assignments):
    index = tiny.check_dataset(tiny.config(root, {}, *assignments)).index
    assert DatasetIndex.from_json(index.to_json()) == index
    return index


def add(root, name, seed, change=lambda values: values):
    for folder, values in zip(("images", "masks"), draw_field(*SIZE, seed), strict=True):
        tiny.save(root / folder / name, change(values))


def chosen(root, split, index, **more):
    return [sample.name for sample in select(read(root, **more), split, index).samples]


@pytest.fixture
def flat(tmp_path):
    return tiny.write_dataset(tmp_path / "flat", {"": 16}, SIZE)


def test_new_photos_judge_a_run_where_training_would_put_them_or_else_in_val(flat):
    index = index_of(flat)
    new = {f"{seed:03}.png" for seed in range(17, 33)}
    tiny.write_dataset(flat, {"": 32}, SIZE)
    retrained = {sample.name for sample in training_splits(read(flat), 0)["test"]}
    assert 0 < len(retrained & new) < len(new)
    assert set(chosen(flat, "test", index)) == {*index.names["test"], *(new & retrained)}
    assert set(chosen(flat, "val", index)) == {*index.names["val"], *(new - retrained)}
    assert chosen(flat, "train", index) == index.names["train"]


def test_a_new_photo_of_a_training_group_judges_nothing(tmp_path):
    for day, number in np.ndindex(5, 2):
        add(tmp_path, f"day{day}/{number}.png", 2 * day + number)
    index = index_of(tmp_path, "data.group=folder")
    for day in range(5):
        add(tmp_path, f"day{day}/new.png", 50 + day)
    for split in ("val", "test"):
        days = {name[:4] for name in index.names[split]}
        expected = {*index.names[split], *(f"{day}/new.png" for day in days)}
        assert set(chosen(tmp_path, split, index, group="folder")) == expected


def test_unused_training_photos_do_not_become_val(flat):
    index = index_of(flat, "data.train_images=2")
    add(flat, "new.png", 99)
    held_out = {*index.names["val"], *index.names["test"]}
    assert {*chosen(flat, "val", index), *chosen(flat, "test", index)} == {*held_out, "new.png"}
    names_only = index_of_names(index.names, is_complete=False)
    selection = select(read(flat), "val", names_only)
    assert [sample.name for sample in selection.samples] == index.names["val"]
    assert (
        "data.train_images" in selection.notes[0] and "cannot be recognised" in selection.notes[1]
    )


def test_renamed_photos_keep_their_splits_and_lost_ones_are_named(flat):
    index = index_of(flat)
    for path in flat.glob("*/*.png"):
        path.rename(path.with_name(f"x{path.name}"))
    for split, names in index.names.items():
        assert chosen(flat, split, index) == [f"x{name}" for name in names]
    lost = index.names["test"][0]
    for path in flat.glob(f"*/x{lost}"):
        path.unlink()
    with pytest.raises(UserError, match=f"lacks {lost} of the run's test split"):
        chosen(flat, "test", index)


def test_photos_in_another_file_format_keep_their_splits(flat):
    index = index_of(flat)
    for path in list(flat.glob("images/*.png")):
        as_jpeg(np.asarray(Image.open(path)), 95).save(path.with_suffix(".jpg"), quality=95)
        path.unlink()
    for split, names in index.names.items():
        assert chosen(flat, split, index) == [name.replace(".png", ".jpg") for name in names]


def test_other_photos_are_scored_whole_whatever_their_names_but_for_copies(flat, tmp_path):
    index = index_of(flat)
    other, (kept, turned, *_) = tmp_path / "other", index.names["train"]
    for number in range(1, 17):
        add(other, f"{number:03}.png", 100 + number)
    add(other, kept, int(kept[:3]))
    add(other, "new.png", int(turned[:3]), np.rot90)
    selection = select(read(other), "test", index)
    names = {sample.name for sample in selection.samples}
    assert names == {f"{number:03}.png" for number in range(1, 17)} - {kept}
    assert "are left out, 2 of 17" in selection.notes[1]
    assert f"new.png is {turned}" in selection.notes[1]


@pytest.mark.parametrize(
    ("fresh", "copies", "enough"), [(0, 1, False), (1, 1, True), (4, 5, False), (5, 6, True)]
)
def test_too_few_images_beside_the_copies_are_refused(fresh, copies, enough, tmp_path):
    root = tiny.write_dataset(tmp_path, {"train": 6, "val": fresh, "test": 1}, SIZE)
    for seed in range(1, copies + 1):
        add(root, f"val/copy{seed}.png", seed)
    index = index_of(root)
    assert len(chosen(root, "train", index)) == 6
    if enough:
        assert len(chosen(root, "val", index)) == fresh
    else:
        with pytest.raises(UserError, match=r"data leakage.* Too few remain"):
            chosen(root, "val", index)


def test_drafts_that_a_run_names_are_not_scored(flat):
    dataset, index = read(flat), index_of(flat)
    draft, *others = index.names["val"]
    marked = [replace(s, kind="draft") if s.name == draft else s for s in dataset.samples]
    selection = select(replace(dataset, splits={"all": marked}), "val", index)
    assert [sample.name for sample in selection.samples] == others
    assert f"drafts are left out: {draft}" in selection.notes[0]
    marked = [replace(sample, kind="draft") for sample in marked]
    with pytest.raises(UserError, match=r"No image of the val split remains.* drafts"):
        select(replace(dataset, splits={"all": marked}), "val", index)


def test_images_inside_a_patch_do_not_make_sparse_labels_pass_for_dense(tmp_path):
    root = tiny.write_dataset(tmp_path, {"train": 1, "val": 9}, SIZE)
    for number, mask in enumerate(sorted(root.glob("masks/val/*"))):
        labels = np.full(SIZE, 255 if number < 3 else 0, np.uint8)
        labels[:9, :9] = 0
        tiny.save(mask, labels)
    with pytest.raises(UserError, match=r"only in patches .* 9 of 9"):
        select(read(root, ignore=[255]), "val", DatasetIndex([], 0), dense_only=True)
    config = tiny.config(root, {}, "data.ignore=[255]")
    outlook = guarantee_outlook(tiny.check_dataset(config), config.data)
    assert outlook[-1].endswith("so label some images completely.")


def test_roboflows_versions_in_two_splits_on_disk_are_noted(tmp_path):
    for seed, name in enumerate(["train/a_jpg.rf.1f", "valid/a_jpg.rf.2e", "test/b_jpg.rf.3d"]):
        add(tmp_path, f"{name}.png", seed)
    report = tiny.check_dataset(tiny.config(tmp_path, {}))
    assert "valid/a_jpg.rf.2e.png in val" in report.notes[0]
    assert "Roboflow" in select(read(tmp_path), "val", report.index).notes[0]
    assert not select(read(tmp_path), "test", report.index).notes


def test_check_is_short_about_a_shared_fault_and_says_what_val_allows(tmp_path):
    root = tiny.write_dataset(tmp_path / "data", {"train": 30, "val": 4}, SIZE)
    for number, mask in enumerate(sorted(root.glob("masks/train/*"))[2:]):
        tiny.save(mask, np.zeros((number + 1, 5), np.uint8))
    add(root, "val/copy.png", 1, np.fliplr)
    config = tiny.write_config(tmp_path / "c.yaml", root, {})
    result = tiny.cli("check", config, expect=2)
    page = (tmp_path / "c_check.html").read_text()
    assert result.err.count("Export the labels") == 3 and "The same goes for 25 more" in result.err
    assert page.partition("<details>")[0].count("Export the labels") == 3 and "030.png" in page
    assert "copy.png in val are the same photo" in result.err
    for text in (result.out, page):
        assert "val has 4 images" in text and "plots needs 9" in text and "--level 0.8." in text
        assert "spray needs 19" in text and "weed is in 4" in text


@pytest.mark.slow
def test_of_peanuts_photos_only_the_true_duplicates_match():
    classes = "data.classes={soil: [0, 0, 0], crop: [0, 255, 0], weed: [255, 0, 0]}"
    assert len(tiny.check_dataset(tiny.config(tiny.real_data("peanut"), {}, classes)).warnings) == 3
