import base64
import io
import json
import shutil
from functools import partial

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco

from agriuq import UserError, text_files
from agriuq.config.parsing import read_config, validate
from agriuq.config.schema import DataConfig
from agriuq.datasets.formats.coco import read_shapes
from agriuq.datasets.formats.label_maps import read_label_map
from agriuq.datasets.formats.shapes import paint
from agriuq.datasets.init.draft_config import draft_config
from agriuq.datasets.loading import open_dataset, scan_dataset
from tests import clicks, tiny
from tests.datasets import exports

ITEMS = exports.scenes({"train": 3, "val": 1, "test": 1})
ONE = exports.scenes({"": 1})


def masks(image, mask):
    return "folder", partial(exports.folders, image=image, mask=mask)


EXPORTS = {
    "masks": ("folder", exports.folders),
    "splits above": masks("{split}/Images/{name}.png", "{split}/GT/{name}.png"),
    "suffix": masks("img/{split}/{name}.PNG", "annotations/{split}/{name}_mask.tif"),
    "two suffixes": masks(
        "rgb/{split}/{name}-left8.png", "labels/{split}/{name}-left8_fine_ids.png"
    ),
    "prefix": masks("flight/{split}/{name}.png", "gt/{split}/mask_{name}.png.png"),
    "among the images": masks("{split}/{name}.png", "{split}/{name}_mask.png"),
    "CVAT": ("coco", exports.cvat),
    "compressed RLE": ("coco", partial(exports.cvat, shape="text")),
    "Roboflow": ("coco", exports.roboflow),
    "Label Studio": ("coco", exports.label_studio),
    "labelme": ("labelme", exports.labelme),
    "YOLO": ("yolo", exports.yolo),
    "Roboflow's YOLO": ("yolo", partial(exports.yolo, place="{split}/{kind}")),
    "VOC": ("voc", exports.voc),
    "VOC palette": ("voc", partial(exports.voc, palette=True)),
}


def read(root, kind, **more):
    return open_dataset(DataConfig(format=kind, root=str(root), **more))


def only(root, kind, **more):
    return read(root, kind, **more).splits["all"][0].load().labels


def assert_same_labels(dataset):
    found = [(s, sample.load()) for s in ("train", "val", "test") for sample in dataset.splits[s]]
    for (split, example), (expected, _, image, labels) in zip(found, ITEMS, strict=True):
        assert split == expected
        np.testing.assert_array_equal(example.pixels, image)
        np.testing.assert_array_equal(example.labels, labels)


@pytest.mark.parametrize("export", EXPORTS)
def test_init_finds_each_export_and_all_give_the_same_masks(export, tmp_path):
    kind, write = EXPORTS[export]
    write(root := tmp_path / "поле 1 #é", ITEMS)
    tiny.cli("init", root, "--out", file := tmp_path / "c.yaml")
    config = validate(read_config(file), file).data
    assert config.format == kind
    assert_same_labels(open_dataset(config))
    if kind != "folder":
        assert [entry.name for entry in read(root, kind).classes] == exports.NAMES
        assert_same_labels(read(root, kind, classes=["soil", "Crop", "WEED"]))


@pytest.mark.parametrize("export", EXPORTS)
def test_points_lie_beside_each_export(export, tmp_path):
    kind, write = EXPORTS[export]
    write(tmp_path, ITEMS)
    plain = draft_config(tmp_path, [])[1]
    for number, sample in enumerate(plain.samples):
        clicks.write_points(tmp_path / "points" / f"{sample.image.stem}.csv", [[5 + number, 7]])
    text, dataset = draft_config(tmp_path, [f"data.point_class={plain.classes[2].name}"])
    assert f"format: {kind}" in text
    assert (dataset.problems, dataset.notes, dataset.clicked) == ([], plain.notes, [2])
    assert_same_labels(dataset)
    points = [sample.load().instances.points_of(2).tolist() for sample in dataset.samples]
    assert points == [[[5 + number, 7]] for number in range(len(plain.samples))]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("export", ["CVAT", "labelme", "YOLO", "VOC"])
def test_files_saved_by_a_windows_editor(export, encoding, tmp_path):
    kind, write = EXPORTS[export]
    write(tmp_path, ITEMS)
    for file in tmp_path.rglob("*"):
        if file.suffix in (".json", ".txt", ".yaml"):
            file.write_text(file.read_text() + "\n\n", encoding, newline="\r\n")
    assert_same_labels(read(tmp_path, kind))


@pytest.mark.parametrize("seed", range(20))
def test_shapes_are_painted_as_pycocotools_decodes_them(seed):
    random = np.random.default_rng(seed)
    height, width = random.integers(5, 90, 2).tolist()
    parts = [(random.random((6, 2)) * (width, height)).round(2).ravel().tolist() for _ in range(2)]
    runs = coco.merge(coco.frPyObjects(parts, height, width))
    noise = coco.encode(np.asfortranarray(random.random((height, width)) < seed / 19, np.uint8))
    for outline, expected in [
        (parts, runs),
        *((rle | {"counts": rle["counts"].decode()}, rle) for rle in (runs, noise)),
    ]:
        found = paint([(shape, 1) for shape in read_shapes(outline)], height, width, 0)
        assert (found != coco.decode(expected)).sum() <= 2 * (outline is parts)


def edit_coco(root, change):
    exports.cvat(root, ONE, "polygons")
    content = json.loads((file := root / "annotations/instances_default.json").read_text())
    change(content)
    exports.write_json(file, content)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c.pop("categories"), "default.json is not a valid COCO file .it lacks 'categ"),
        (lambda c: c["annotations"][0].update(category_id=5), "category 5, which it does not list"),
        (lambda c: c["images"].append(c["images"][0]), "two images have the id 0"),
        (lambda c: c["images"][0].update(file_name="gone.jpg"), "names gone.jpg, which is nowhere"),
        (lambda c: c["images"][0].update(width=60), "is 56×40, but its labels .* are 60×40"),
        (lambda c: c["images"][0].update(width=10**9), "over 250 megapixels"),
        (lambda c: c["annotations"][0].update(segmentation=[[0, 0, 1e12, 0, 5, 5]]), "far outside"),
        (
            lambda c: c["annotations"][0].update(segmentation={"counts": [9], "size": [40, 56]}),
            "RLE mask does not fit",
        ),
        (
            lambda c: [a.update(segmentation=[], bbox=[1, 1, 5, 5]) for a in c["annotations"]],
            "boxes but no outlines",
        ),
    ],
)
def test_a_faulty_coco_file_is_named(change, message, tmp_path):
    edit_coco(tmp_path, change)
    with pytest.raises(UserError, match=message):
        only(tmp_path, "coco")


def test_a_box_without_an_outline_is_ignored_and_not_background(tmp_path):
    box = {"image_id": 0, "category_id": 3, "bbox": [0, 0, 30, 10], "segmentation": []}
    edit_coco(tmp_path, lambda content: content["annotations"].append(box))
    expected = ONE[0][3].copy()
    expected[:10, :30][expected[:10, :30] == 0] = 255
    np.testing.assert_array_equal(only(tmp_path, "coco"), expected)


def test_label_files_past_the_limits_are_refused(tmp_path):
    exports.cvat(tmp_path, ONE)
    (file := tmp_path / "annotations/instances_default.json").write_text("[" * 10**6)
    with pytest.raises(UserError, match="nested too deep"):
        read(tmp_path, "coco")
    with file.open("wb") as sparse:
        sparse.truncate(text_files.MAX_MEGABYTES * 10**6 + 1)
    with pytest.raises(UserError, match="is over 200 MB"):
        read(tmp_path, "coco")


def test_splits_with_the_same_file_names_keep_their_own_images(tmp_path):
    items = [(split, "0001", image, labels) for split, _, image, labels in ITEMS[2:]]
    for write in (exports.cvat, exports.roboflow):
        write(root := tmp_path / write.__name__, items)
        for split, _, image, _ in items:
            np.testing.assert_array_equal(read(root, "coco").splits[split][0].load().pixels, image)


def test_the_config_chooses_among_the_names(tmp_path):
    exports.cvat(tmp_path, ONE)
    labels = ONE[0][3]
    for options, table in [
        ({"classes": ["soil", "weed", "crop"]}, [0, 2, 1]),
        ({"ignore": "Weed"}, [0, 1, 255]),
        ({"undrawn": "ignore"}, [255, 0, 1]),
    ]:
        np.testing.assert_array_equal(only(tmp_path, "coco", **options), np.array(table)[labels])
    with pytest.raises(UserError, match="has the label weed, but the classes are soil, crop"):
        read(tmp_path, "coco", classes=["soil", "crop"])
    with pytest.raises(UserError, match="starts with crop, which is drawn"):
        read(tmp_path, "coco", classes=["crop", "weed"])


def test_labelme_s_other_shapes(tmp_path):
    Image.fromarray(np.eye(3, dtype=np.uint8)).save(png := io.BytesIO(), "png")
    shapes = [
        ("rectangle", "a", [[12, 9], [2, 3]]),
        ("rectangle", "_background_", [[4, 4], [6, 6]]),
        ("circle", "b", [[30, 20], [33, 24]]),
        ("rectangle", "__ignore__", [[50, 0], [70, 2]]),
        ("mask", "A", [[40, 30], [42, 32]]),
        ("point", "c", [[1, 1]]),
    ]
    mask = base64.b64encode(png.getvalue()).decode()
    entries = [{"shape_type": t, "label": n, "points": p, "mask": mask} for t, n, p in shapes]
    exports.write_json(tmp_path / "a.json", {"shapes": entries, "imagePath": "C:\\old name.jpg"})
    tiny.save(tmp_path / "a.jpg", ONE[0][2])
    y, x = np.mgrid[:40, :56] + 0.5
    expected = 2 * ((x - 30) ** 2 + (y - 20) ** 2 <= 25)
    expected[3:9, 2:12], expected[4:6, 4:6], expected[:2, 50:] = 1, 0, 255
    expected[30:33, 40:43] = np.eye(3)
    np.testing.assert_array_equal(only(tmp_path, "labelme"), expected)
    assert "points or lines" in read(tmp_path, "labelme").notes[0]


@pytest.mark.parametrize("export", ["labelme", "YOLO", "CVAT"])
def test_shapes_lie_on_a_photo_that_exif_turns(export, tmp_path):
    kind, write = EXPORTS[export]
    write(tmp_path, ONE)
    (exif := Image.Exif())[274] = 6
    tiny.save(next(tmp_path.rglob("*.png")), np.rot90(ONE[0][2]), exif=exif)
    np.testing.assert_array_equal(only(tmp_path, kind), ONE[0][3])


def test_yolo_s_lists_and_its_images_without_labels(tmp_path):
    exports.yolo(tmp_path, ITEMS, "{kind}")
    (tmp_path / "data.yaml").write_text("train: a.txt\nval: b.txt\nnames:\n  0: crop\n  1: weed")
    (tmp_path / "a.txt").write_text("\n".join(f"D:\\x\\images\\{i[1]}.png" for i in ITEMS[:3]))
    (tmp_path / "b.txt").write_text(f"./images/{ITEMS[3][1]}.png")
    (tmp_path / f"labels/{ITEMS[3][1]}.txt").unlink()
    dataset = read(tmp_path, "yolo")
    assert {split: len(part) for split, part in dataset.splits.items()} == {"train": 3, "val": 1}
    assert not dataset.splits["val"][0].load().labels.any()
    assert "in no split" in dataset.notes[0] and "all background" in dataset.notes[1]
    (tmp_path / f"labels/{ITEMS[0][1]}.txt").write_text("\n0 10 10 30 10 30 30")
    with pytest.raises(UserError, match=r"txt, line 2, is not a valid YOLO.*from 0 to 1"):
        read(tmp_path, "yolo")


@pytest.mark.parametrize(
    "text",
    [
        "# label:color_rgb:parts:actions\nsoil:0,0,0::\n\nweed 2:128,0,64::\n",
        "My classes\nName;R;G;B\nsoil;0;0;0\n;;;\nweed 2;128;0;64",
        'sep=,\n"soil","0,0,0"\n"weed 2","128,0,64"',
        '"# label:color_rgb"\n"soil:0,0,0::"\n"weed 2:128,0,64::"',
        "id\tclass\tcolour\n0\tsoil\t#000000\n1\tweed 2\t#800040",
        "Classes\nsoil: (0, 0, 0)\nweed 2: (128, 0, 64)",
        "b,note,g,name,r\n0,7,0,soil,0\n64,,0,weed 2,128",
        "0 0 0 soil\n128 0 64 weed 2",
        "soil 0 0 0\nweed 2 128 0 64",
        "0 soil 0 0 0\n1 weed 2 128 0 64",
    ],
)
def test_label_maps_as_people_write_them(text, tmp_path):
    (file := tmp_path / "labelmap.txt").write_text(text)
    found = [tuple(vars(entry).values()) for entry in read_label_map(file)]
    assert found == [("soil", 0, (0, 0, 0)), ("weed 2", 1, (128, 0, 64))]


def test_voc_s_void_is_ignored_and_a_list_of_names_numbers_the_classes(tmp_path):
    exports.voc(tmp_path, ONE)
    (tmp_path / "labelmap.txt").unlink()
    (tmp_path / "class_names.txt").write_text("_background_\ncrop\nweed")
    (labels := ONE[0][3].copy())[0] = 255
    tiny.save(next(tmp_path.glob("SegmentationClass/*")), labels)
    np.testing.assert_array_equal(only(tmp_path, "voc"), labels)


def test_names_that_only_look_alike_are_not_paired(tmp_path):
    exports.folders(tmp_path, ITEMS)
    shutil.copy(tmp_path / "images/val/plot 3.v2.png", tmp_path / "images/val/plot 9 east.png")
    shutil.copy(tmp_path / "masks/val/plot 3.v2.png", tmp_path / "masks/val/plot 9 west.png")
    problems = scan_dataset(DataConfig(root=str(tmp_path), classes=exports.NAMES)).problems
    assert "east" in problems[0] and "west" in problems[1]


def test_a_coco_file_of_everything_may_stay_beside_its_splits(tmp_path):
    exports.cvat(tmp_path, ITEMS)
    everything = exports.coco_content(ITEMS, lambda name: f"{name}.png")
    exports.write_json(tmp_path / "annotations/instances_all.json", everything)
    assert_same_labels(read(tmp_path, "coco"))


def test_only_the_first_folder_below_the_images_names_a_split(tmp_path):
    exports.folders(tmp_path, ITEMS, "images/a/{split}/{name}.png", "masks/a/{split}/{name}.png")
    assert read(tmp_path, "folder", classes=exports.NAMES).splits.keys() == {"all"}
