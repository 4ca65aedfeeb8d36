import numpy as np
import pytest
from PIL import Image

from agriuq.config.parsing import read_config
from agriuq.demo.field import draw_field
from tests import tiny
from tests.datasets import exports
from tests.datasets.layouts import palette_image

ITEMS = exports.scenes({"": 5})
RGB = np.uint8([[0, 0, 0], [0, 255, 0], [255, 0, 0]])


def init(root, *more, expect=0):
    result = tiny.cli("init", root, "--out", root / "c.yaml", *more, expect=expect)
    return result.err if expect else read_config(root / "c.yaml")["data"]


@pytest.mark.parametrize(
    ("encode", "classes", "ignore"),
    [
        (
            RGB.__getitem__,
            {"background": [0, 0, 0], "green": [0, 255, 0], "red": [255, 0, 0]},
            None,
        ),
        (np.uint8([0, 255, 255]).take, {"background": 0, "class_255": 255}, None),
        (np.uint8([0, 1, 255]).take, {"background": 0, "class_1": 1}, [255]),
        (np.uint8([0, 128, 255]).take, {"background": 0, "class_128": 128, "class_255": 255}, None),
        (lambda x: palette_image(x, RGB), {"background": 0, "class_1": 1, "class_2": 2}, None),
    ],
)
def test_init_lists_the_classes_in_the_masks(encode, classes, ignore, tmp_path):
    exports.folders(tmp_path, [(*item[:3], encode(item[3])) for item in ITEMS])
    data = init(tmp_path)
    assert (data["classes"], data.get("ignore")) == (classes, ignore)
    tiny.cli("check", tmp_path / "c.yaml")


@pytest.mark.parametrize(("values", "model"), [([0, 1, 1], {"family": "lite"}), ([0, 1, 2], None)])
def test_init_offers_lite_for_two_classes_in_a_comment(values, model, tmp_path):
    exports.folders(tmp_path, [(*item[:3], np.uint8(values).take(item[3])) for item in ITEMS])
    init(tmp_path)
    config = tmp_path / "c.yaml"
    assert "model" not in read_config(config)
    config.write_text(config.read_text().replace("# model:", "model:"))
    assert read_config(config).get("model") == model


def test_names_from_a_label_map_stay_text(tmp_path, open_page):
    exports.folders(tmp_path, ITEMS, "{name}.png", "{name}_mask.png")
    (tmp_path / "_classes.csv").write_text("Pixel Value, Class\n0, no\n1, *a #b\n2, <b>Mohn</b>")
    assert init(tmp_path)["classes"] == {"no": 0, "*a #b": 1, "<b>Mohn</b>": 2}
    tiny.cli("check", tmp_path / "c.yaml")
    assert "&lt;b&gt;Mohn" in open_page(tmp_path / "c_check.html")


def test_init_keeps_an_edited_config(tmp_path):
    exports.folders(tmp_path, ITEMS)
    (tmp_path / "c.yaml").write_text("mine")
    assert "--force" in init(tmp_path, expect=2)
    assert (tmp_path / "c.yaml").read_text() == "mine"
    assert init(tmp_path, "--force")["format"] == "folder"


def test_init_says_what_it_found_and_which_key_to_set(tmp_path):
    tiny.save(tmp_path / "images/a.png", ITEMS[0][2])
    assert "images/  a.png" in init(tmp_path, expect=2)
    exports.folders(root := tmp_path / "b", ITEMS, "raw/{name}.tif", "drawn/{name}.png")
    assert "Set data.images and data.labels" in init(root, expect=2)
    assert len(init(root, "--set", "data.images=raw", "--set", "data.labels=drawn")["classes"]) == 3
    exports.folders(
        root := tmp_path / "c", [(*i[:3], i[3] * 100) for i in ITEMS], mask="gt/{name}.jpg"
    )
    assert "export masks as PNG" in init(root, expect=2)


@pytest.mark.parametrize("kind", ["flat", "classes", "coco"])
def test_init_check_train_and_evaluate(kind, tmp_path, models):
    root, more = tmp_path / "données 麦", []
    if kind == "classes":
        tiny.write_class_folders(root, {"train": 2, "test": 1})
    elif kind == "coco":
        exports.cvat(root, ITEMS)
    else:
        exports.folders(root, ITEMS, "images/{name}.jpg", "labels/{name}.png")
    init(root)
    assert "No problems" in tiny.cli("check", root / "c.yaml", "--out", tmp_path).out
    assert "<img" in (tmp_path / "report.html").read_text()
    for key in ("train.steps=5", "train.crop=32", f"model.weights={models['vit']['weights']}"):
        more += ["--set", key]
    tiny.cli("train", root / "c.yaml", "--out", run := tmp_path / "Läufe 1", *more)
    tiny.cli("evaluate", run, "--out", tmp_path / "scores")
    assert tiny.read_json(tmp_path / "scores/metrics.json")["split"] == "test"


def test_check_lists_every_problem_at_once_and_train_stops_on_them(tmp_path, models):
    root = tiny.write_dataset(tmp_path / "data", {"train": 6, "val": 1, "test": 1})
    (root / "masks/train/001.png").unlink()
    (root / "images/train/002.png").unlink()
    tiny.save(root / "masks/train/003.png", np.zeros((8, 8), np.uint8))
    tiny.save(root / "masks/train/004.png", np.full((80, 96), 9, np.uint8))
    (root / "images/train/005.png").write_bytes(b"")
    tiny.save(root / "masks/val/007.png", np.zeros((80, 96), np.uint8))
    image, labels = (Image.fromarray(x).resize((192, 160), 0) for x in draw_field(80, 96, 6))
    tiny.save(root / "images/test/copy.jpg", image)
    tiny.save(root / "masks/test/copy.png", labels)
    config = tiny.write_config(tmp_path / "c.yaml", root, models["vit"])
    errors = ["No mask for", "No image for", "are 8×8", "the value 9", "005.png cannot be read"]
    warnings = ["No val label has the class crop, weed", "copy.jpg in test are the same photo"]
    listed = tiny.cli("check", config, expect=2).err
    page = (tmp_path / "c_check.html").read_text()
    assert "7 problems" in listed and all(p in listed and p in page for p in errors + warnings)
    stopped = tiny.cli("train", config, "--out", tmp_path / "run", expect=2).err
    assert all(fault in stopped for fault in errors) and not (tmp_path / "run").exists()


def test_copies_that_a_drawn_split_separates_are_noted_and_no_problem(models, tmp_path):
    root = tiny.write_dataset(tmp_path / "data", {"": 12})
    for path in list(root.glob("*/*.png")):
        path.with_stem(f"again_{path.stem}").write_bytes(path.read_bytes())
    result = tiny.cli("check", tiny.write_config(tmp_path / "c.yaml", root, models["vit"]))
    assert "are the same photo (data leakage). Scoring leaves out copies" in result.err
