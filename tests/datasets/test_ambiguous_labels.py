"""Labels that have more than one reading: each is read rightly, noted, or asked about."""

import json

import numpy as np
import pytest
from PIL import Image

from agriuq import UserError
from agriuq.config.parsing import parse_yaml
from agriuq.config.schema import DataConfig
from agriuq.datasets.formats.label_maps import read_label_map
from agriuq.datasets.formats.shapes import Polygon, paint_nested
from agriuq.datasets.init.draft_config import draft_config
from agriuq.datasets.loading import open_dataset, scan_dataset
from agriuq.datasets.messages import join_messages
from agriuq.field.scout.drafts import write_draft
from tests import tiny
from tests.datasets import exports

ITEMS = exports.scenes({"": 5})
_, NAME, IMAGE, LABELS = ITEMS[0]
HALF_LABELLED = [(*item[:3], item[3] * (number < 2)) for number, item in enumerate(ITEMS)]


def init(root, *assignments):
    """The config that `init` writes, and all that it says."""
    text, dataset = draft_config(root, [f"data.{assignment}" for assignment in assignments])
    return DataConfig(**parse_yaml(text, "init")["data"]), "\n".join(dataset.notes)


def labels_of(config):
    return [sample.load().labels for sample in open_dataset(config).splits["all"]]


def edit_json(file, change):
    content = json.loads(file.read_text())
    change(content)
    exports.write_json(file, content)


@pytest.mark.parametrize(
    "write", [exports.roboflow, exports.labelme, exports.yolo, exports.voc, exports.folders]
)
def test_photos_without_shapes_are_counted_and_can_be_left_out(write, tmp_path):
    write(tmp_path, HALF_LABELLED)
    config, notes = init(tmp_path)
    assert "3 of 5 photos have no" in notes and "data.unlabelled to skip" in notes
    assert len(labels_of(config)) == 5
    config, notes = init(tmp_path, "unlabelled=skip")
    np.testing.assert_array_equal(labels_of(config), [item[3] for item in ITEMS[:2]])
    assert not notes and not init(tmp_path, "unlabelled=background")[1]


@pytest.mark.parametrize(("tag", "turns"), [(6, 1), (8, 3), (3, 2)])
@pytest.mark.parametrize("sign", ["info", "key"])
def test_label_studio_s_points_are_shares_of_the_upright_photo(tag, turns, sign, tmp_path):
    (exif := Image.Exif())[274] = tag
    stored = np.rot90(IMAGE, turns)
    tiny.save(tmp_path / "a.jpg", stored, exif=exif)
    content = exports.coco_content(ITEMS[:1], lambda _: "a.jpg")
    content["images"][0] |= {"height": len(stored), "width": stored.shape[1]}
    stretch = np.divide(stored.shape[1::-1], IMAGE.shape[1::-1])
    for entry in content["annotations"]:
        parts = [np.reshape(part, (-1, 2)) * stretch for part in entry["segmentation"]]
        entry["segmentation"] = [part.ravel().tolist() for part in parts]
    info = {"info": {"contributor": "Label Studio"}} if sign == "info" else {}
    exports.write_json(tmp_path / "result.json", content | info)
    config, notes = init(tmp_path, *([] if info else ["mask_orientation=label_studio"]))
    np.testing.assert_array_equal(labels_of(config), [LABELS])
    assert not notes


def test_points_on_the_stored_photo_are_turned_with_it_and_noted(tmp_path):
    (exif := Image.Exif())[274] = 6
    tiny.save(tmp_path / "a.jpg", np.rot90(IMAGE), exif=exif)
    stored = [("", "a", None, np.ascontiguousarray(np.rot90(LABELS)))]
    exports.write_json(tmp_path / "a.json", exports.coco_content(stored, lambda _: "a.jpg"))
    config, notes = init(tmp_path)
    np.testing.assert_array_equal(labels_of(config), [LABELS])
    assert "data.mask_orientation" in notes and not init(tmp_path, "mask_orientation=stored")[1]


def box(left, top, right, bottom):
    return Polygon.box(np.array([(left, top), (right, bottom)], float))


@pytest.mark.parametrize("seed", range(6))
def test_nested_shapes_are_all_kept_in_any_order(seed):
    nested = [(box(n, n, 20 - n, 20 - n), label) for n, label in ((0, 1), (4, 0), (8, 2))]
    expected = np.ones((20, 20))
    expected[4:16, 4:16], expected[8:12, 8:12] = 0, 2
    shuffled = [nested[n] for n in np.random.default_rng(seed).permutation(3)]
    np.testing.assert_array_equal(paint_nested(shuffled, 20, 20, 0), expected)


def test_a_later_shape_still_covers_an_overlap_a_redrawn_shape_and_what_it_ignores():
    weed = box(2, 2, 8, 8), 2
    for later, at_corner in (
        ((box(5, 0, 20, 20), 1), 2),
        ((weed[0], 1), 1),
        ((box(0, 0, 9, 9), 255), 255),
    ):
        labels = paint_nested([weed, later], 20, 20, 0)
        assert (labels[2, 2], labels[7, 7]) == (at_corner, later[1])


def test_a_weed_listed_before_its_crop_row_is_kept(tmp_path):
    tiny.save(tmp_path / "a.png", IMAGE)
    shapes = [("weed", [[9, 9], [14, 9], [9, 14]]), ("crop", [[0, 0], [50, 0], [0, 40]])]
    entries = [{"label": label, "points": points} for label, points in shapes]
    exports.write_json(tmp_path / "a.json", {"shapes": entries})
    (labels,) = labels_of(init(tmp_path)[0])
    assert labels[[10, 2, 39], [10, 2, 55]].tolist() == [2, 1, 0]


def write_yolo_lines(root, line):
    exports.yolo(root, ITEMS)
    for file in root.glob("labels/*.txt"):
        file.write_text(line)


def test_oriented_boxes_are_noted_and_outlines_are_not(tmp_path):
    write_yolo_lines(tmp_path, "0 0.3 0.1 0.7 0.5 0.6 0.7 0.2 0.3")
    assert "crop are rectangles. If those are boxes" in init(tmp_path)[1]
    write_yolo_lines(tmp_path, "0 0.3 0.1 0.7 0.5 0.6 0.9 0.2 0.3")
    assert not init(tmp_path)[1]


def test_yolo_s_confidences_and_keypoints_are_named_in_a_short_message(tmp_path):
    write_yolo_lines(tmp_path, "0 0.3 0.1 0.7 0.5 0.6 0.7 0.87")
    with pytest.raises(UserError, match="line 1, has one number too many") as error:
        init(tmp_path)
    assert str(error.value).count("\n") == 2 and "2 more" in str(error.value)
    (tmp_path / "data.yaml").write_text("kpt_shape: [1, 2]\nnames: [crop]")
    with pytest.raises(UserError, match="keypoints and no outlines"):
        init(tmp_path)


@pytest.mark.parametrize("card", ["train: train/images\nval: val/images\n", ""])
def test_yolo_s_charts_are_no_photos(card, tmp_path):
    exports.yolo(tmp_path, exports.scenes({"train": 2, "val": 1, "test": 1}), "{split}/{kind}")
    (tmp_path / "data.yaml").write_text(f"{card}names: [crop, weed]")
    for chart in ("runs/segment/results.png", "runs/segment/train/labels.jpg"):
        tiny.save(tmp_path / chart, IMAGE)
    dataset = open_dataset(init(tmp_path)[0])
    assert {s: len(part) for s, part in dataset.splits.items()} == {"train": 2, "val": 1, "test": 1}
    assert "results.png" in dataset.notes[0]


@pytest.mark.parametrize(
    "text",
    [
        "# label:color_rgb:parts:actions\nweed, grass:0,0,0::\nweed (broad, tall):1,2,3::",
        'name,r,g,b\n"weed, grass",0,0,0\n"weed (broad, tall)",1,2,3',
        "0;weed, grass\n1;weed (broad, tall)",
    ],
)
def test_names_in_a_label_map_may_hold_commas(text, tmp_path):
    (file := tmp_path / "labelmap.txt").write_text(text)
    assert [entry.name for entry in read_label_map(file)] == ["weed, grass", "weed (broad, tall)"]


def test_unquoted_names_that_start_alike_stay_apart(tmp_path):
    (file := tmp_path / "_classes.csv").write_text("Value, Class\n0, weed, grass\n1, weed, dock")
    assert [entry.name for entry in read_label_map(file)] == ["weed, grass", "weed, dock"]


def test_a_config_with_a_name_cut_at_its_comma_serves_unless_two_classes_would_merge(tmp_path):
    exports.voc(tmp_path, ITEMS[:1])
    config = DataConfig(format="voc", root=str(tmp_path), classes=exports.NAMES)
    file = tmp_path / "labelmap.txt"
    file.write_text(file.read_text().replace("weed", "weed, grass"))
    np.testing.assert_array_equal(labels_of(config), [LABELS])
    file.write_text(file.read_text().replace("crop", "weed, dock"))
    assert "has the label weed, dock, weed, grass" in scan_dataset(config).problems[0]
    assert list(init(tmp_path)[0].classes) == ["background", "weed, dock", "weed, grass"]


@pytest.mark.parametrize(
    ("names", "values", "classes"),
    [
        ("crop weed", (0, 1, 2), {"background": 0, "crop": 1, "weed": 2}),
        ("soil crop weed", (1, 2, 3), {"soil": 1, "crop": 2, "weed": 3}),
        ("sand crop weed", (0, 1, 2), {"sand": 0, "crop": 1, "weed": 2}),
        ("plant", (0, 255, 255), {"background": 0, "plant": 255}),
        ("soil crop", (0, 1, 2), None),
        ("crop weed", (0, 128, 255), None),
    ],
)
def test_a_list_of_names_is_fitted_to_the_mask_values(names, values, classes, tmp_path):
    exports.folders(tmp_path, [("", NAME, IMAGE, np.uint8(values)[LABELS])])
    (tmp_path / "classes.txt").write_text(names.replace(" ", "\n"))
    if classes:
        assert init(tmp_path)[0].classes == classes
    else:
        with pytest.raises(UserError, match="the masks hold a value more"):
            init(tmp_path)


def test_a_plant_s_name_on_the_value_0_is_noted(tmp_path):
    exports.folders(tmp_path, [("", NAME, IMAGE, np.uint8(LABELS > 0))])
    (tmp_path / "classes.txt").write_text("crop\nweed")
    assert "the value 0 is taken for crop" in init(tmp_path)[1]


def test_a_spreadsheet_s_error_is_no_comment(tmp_path):
    (file := tmp_path / "classes.csv").write_text("value,name\n#N/A,soil\n1,crop")
    assert [entry.name for entry in read_label_map(file)] == ["soil", "crop"]


def test_two_folders_of_masks_are_asked_about_and_black_plants_are_noted(tmp_path):
    exports.folders(tmp_path, ITEMS, mask="annotations/{name}.png")
    exports.folders(tmp_path, [(*item[:3], item[3] != 2) for item in ITEMS])
    with pytest.raises(UserError, match=r"data.labels=masks or --set data.labels=annotations"):
        init(tmp_path)
    assert "0 is taken for the background, but covers only" in init(tmp_path, "labels=masks")[1]
    config, notes = init(tmp_path, "labels=annotations")
    assert len(config.classes) == 3 and not notes
    unnamed = open_dataset(DataConfig(root=str(tmp_path), classes=["plant", "soil"]))
    assert "annotations holds masks too" in unnamed.notes[0]


def test_the_only_folder_with_a_usual_name_wins(tmp_path):
    items = exports.scenes({"train": 2, "val": 1})
    for folder in ("semantics", "plant_instances"):
        exports.folders(
            tmp_path, items, "{split}/images/{name}.png", f"{{split}}/{folder}/{{name}}.png"
        )
    config, notes = init(tmp_path)
    assert (config.format, config.labels, len(config.classes), notes) == (
        "folder",
        "semantics",
        3,
        "",
    )


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{split}/images/{name}.png", "{split}/drawn/{name}.png"),
        ("raw/{split}/{name}.png", "drawn/{split}/{name}.png"),
        ("raw/{name}.png", "drawn/{name}_classes.png"),
        ("{split} day/raw/{name}.png", "{split} day/drawn/{name}.png"),
    ],
)
def test_masks_in_a_folder_of_any_name_are_never_a_class(image, mask, tmp_path):
    exports.folders(tmp_path, exports.scenes({"train": 2, "val": 2}), image, mask)
    with pytest.raises(UserError, match=r"--set data.images=(raw|images) --set data.labels=drawn"):
        init(tmp_path)
    assert len(init(tmp_path, "labels=drawn")[0].classes) == 3


def test_labels_of_an_unknown_kind_do_not_make_their_days_classes(tmp_path):
    items = exports.scenes({"May": 2, "June": 2})
    exports.folders(tmp_path, items, "{split}/{name}.png", "{split}/{name}_drawn.png")
    with pytest.raises(UserError, match=r"drawn.png could be the mask of"):
        init(tmp_path)
    for split, name, _, _ in items:
        (tmp_path / f"{split}/{name}_drawn.png").unlink()
        exports.write_json(tmp_path / f"{split}/objects/{name}.json", {"objects": []})
    with pytest.raises(UserError, match="could be the images' labels"):
        init(tmp_path)


@pytest.mark.parametrize(
    ("name", "classes"),
    [
        ("potato/west", ["background", "potato", "weed"]),
        ("soy", ["background", "caruru_weed", "grassy_weed", "soy_plant"]),
        ("rust", ["background", "class_255"]),
        pytest.param("coffee", ["background", "green", "red"], marks=pytest.mark.slow),
    ],
)
def test_init_finds_the_classes_of_real_datasets(name, classes):
    assert list(init(tiny.real_data(name))[0].classes) == classes


def test_classes_whose_photos_have_the_same_names_stay_classes(tmp_path):
    for label, number in np.ndindex(2, 3):
        tiny.save(tmp_path / f"class {label}/{number}.png", tiny.draw_photo(label, number))
    assert init(tmp_path)[0].format == "class_folders"


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_masks_with_a_few_greys_from_jpeg_are_refused(suffix, tmp_path):
    mask = np.zeros(LABELS.shape, np.uint8)
    mask[5:30, 5:30], mask[0, :3], mask[6, 6:9] = 255, (1, 2, 3), (252, 253, 254)
    tiny.save(tmp_path / "images/a.png", IMAGE)
    tiny.save(tmp_path / f"masks/a{suffix}", mask, quality=100)
    with pytest.raises(UserError, match="export masks as PNG"):
        init(tmp_path)


@pytest.mark.parametrize("ignore", ["0", "[0, 9]"])
def test_init_keeps_what_the_user_ignores_beside_255(ignore, tmp_path):
    mask = LABELS.copy()
    mask[-1] = 255
    exports.folders(tmp_path, [("", NAME, IMAGE, mask)])
    (labels,) = labels_of(init(tmp_path, f"ignore={ignore}")[0])
    np.testing.assert_array_equal(labels, np.where(np.isin(mask, (1, 2)), mask - 1, 255))


def test_init_takes_a_name_to_ignore(tmp_path):
    exports.roboflow(tmp_path, ITEMS)
    assert list(init(tmp_path, "ignore=weed")[0].classes) == ["background", "crop"]


@pytest.mark.parametrize("label_map", [True, False])
def test_a_voc_folder_without_masks_is_named(label_map, tmp_path):
    exports.voc(tmp_path, ITEMS[:1])
    next(tmp_path.glob("SegmentationClass/*")).unlink()
    if not label_map:
        (tmp_path / "labelmap.txt").unlink()
    with pytest.raises(UserError, match="SegmentationClass holds no masks"):
        init(tmp_path)


def test_a_fault_that_hundreds_of_files_share_hides_no_other():
    shared = [f"my masks/{n}.png holds the value {n}, which no class has." for n in range(300)]
    lines = join_messages([*shared, "images/7.png is missing."]).splitlines()
    assert lines == [
        shared[0],
        shared[1],
        f"{shared[2]} The same goes for 297 more.",
        "images/7.png is missing.",
    ]


def move_a_point(content):
    content["shapes"][0]["points"][0][0] += 3


def save_again(content):
    for shape in content["shapes"]:
        shape["points"] = (np.array(shape["points"]) + 1e-9).tolist()


def without_digest(content):
    del content["draftDigest"]


def add_a_shape(content):
    content["shapes"].append({"label": "weed", "points": [[0, 0], [9, 0], [0, 9]]})


@pytest.mark.parametrize(
    ("changes", "kind"),
    [
        ([], "draft"),
        ([save_again], "draft"),
        ([move_a_point], None),
        ([lambda content: content["shapes"].pop()], None),
        ([lambda content: content["shapes"][0].update(label="dock")], None),
        ([lambda content: content["flags"].update({"model-labelled": False})], None),
        ([without_digest], "draft"),
        ([without_digest, add_a_shape], None),
    ],
)
def test_a_draft_is_one_until_it_is_corrected_or_vouched_for(changes, kind, tmp_path):
    tiny.save(tmp_path / "a.png", IMAGE)
    write_draft(tmp_path / "a.json", "a.png", LABELS, exports.NAMES)
    for change in changes:
        edit_json(tmp_path / "a.json", change)
    (sample,) = open_dataset(DataConfig(format="labelme", root=str(tmp_path))).splits["all"]
    assert sample.kind == kind
    assert ("untick the flag model-labelled" in init(tmp_path)[1]) == (kind == "draft")
