from itertools import combinations

import numpy as np
import pytest
import shapely

from agriuq import UserError
from agriuq.config.parsing import parse_yaml, read_config
from agriuq.config.schema import DataConfig
from agriuq.datasets.formats.geo import BLOCK_SIDES
from agriuq.datasets.index import DatasetIndex
from agriuq.datasets.init.draft_config import draft_config
from agriuq.datasets.loading import open_dataset
from agriuq.datasets.selection import select
from agriuq.datasets.splits import training_splits
from agriuq.demo.field import draw_field
from agriuq.geo.windows import Window
from tests import tiny
from tests.datasets import exports

IMAGE, LABELS = draw_field(230, 310, 0)


def read(root, **more):
    return open_dataset(DataConfig(format="geo", root=str(root), **more))


def assembled(dataset):
    """254 where no block lies."""
    labels = np.full(LABELS.shape, 254)
    for sample in dataset.splits["all"]:
        example = sample.load()
        np.testing.assert_array_equal(example.pixels, IMAGE[sample.window.slices])
        labels[sample.window.slices] = example.labels
    return labels


@pytest.mark.filterwarnings("ignore:'crs' was not provided")
@pytest.mark.parametrize(
    ("file", "crs"),
    [
        ("labels.gpkg", "EPSG:4326"),
        ("Pflanzen ü.shp", "EPSG:3857"),
        ("a.geojson", "EPSG:4326"),
        ("a.geojson", None),
        ("a.shp", None),
    ],
)
def test_polygons_in_any_crs_give_the_masks_they_were_traced_from(file, crs, tmp_path):
    exports.geo(tmp_path, IMAGE, LABELS, file, crs)
    found = assembled(dataset := read(tmp_path))
    assert [entry.name for entry in dataset.classes] == exports.NAMES
    assert (found != 254).mean() > 0.7
    np.testing.assert_array_equal(found[found != 254], LABELS[found != 254])


@pytest.mark.parametrize("block", [None, 16, 50, 97])
def test_blocks_of_different_splits_never_touch(block, tmp_path):
    exports.geo(tmp_path, IMAGE, LABELS)
    splits = training_splits(read(tmp_path, block=block), seed=0)
    areas = [
        shapely.union_all([shapely.box(*vars(sample.window).values()) for sample in samples])
        for samples in splits.values()
    ]
    assert min(a.distance(b) for a, b in combinations(areas, 2)) >= 1


def test_only_the_outlined_area_counts(tmp_path):
    exports.geo(tmp_path, IMAGE, LABELS)
    exports.write_polygons(tmp_path / "labels.gpkg", [shapely.box(20, 30, 200, 150)], layer="AOI")
    found, inside = assembled(read(tmp_path)), np.zeros(LABELS.shape, bool)
    inside[30:150, 20:200] = True
    assert set(found[~inside]) == {254, 255}
    inside &= found != 254
    np.testing.assert_array_equal(found[inside], LABELS[inside])


def test_sample_polygons_with_soil_among_them_leave_the_rest_unlabelled(tmp_path):
    tiny.write_raster(tmp_path / "m.tif", IMAGE)
    boxes = [shapely.box(4, 4, 8, 8), shapely.box(0, 0, 20, 20), shapely.box(22, 0, 26, 9)]
    exports.write_polygons(tmp_path / "a.gpkg", boxes, Art=["weed", "crop", "Soil"], id=[1, 2, 3])
    dataset = read(tmp_path)
    assert [entry.name for entry in dataset.classes] == ["Soil", "crop", "weed"]
    assert assembled(dataset)[5, [5, 10, 21, 23]].tolist() == [2, 1, 255, 0]


def test_numbers_in_the_column_are_named_by_the_config(tmp_path):
    exports.geo(tmp_path, IMAGE, LABELS, names=[0, 20, 10])
    found = assembled(read(tmp_path, classes={"soil": 0, "crop": 20, "weed": 10}))
    np.testing.assert_array_equal(found[found != 254], LABELS[found != 254])


@pytest.mark.parametrize(
    ("file", "box", "columns", "message"),
    [
        ("plots.shp", (0, 0, 9, 9), {}, "several layers .* Set data.labels"),
        ("labels.gpkg", (9e4, 0, 9.1e4, 9), {}, "No polygon of .* lies on"),
        ("labels.gpkg", (0, 0, 9, 9), {"a": ["x"], "b": ["y"]}, "Set data.column"),
        ("labels.gpkg", (0, 0, 9, 9), {"label": [""]}, "1 polygons have nothing in the column"),
    ],
)
def test_what_cannot_be_told_is_asked(file, box, columns, message, tmp_path):
    exports.geo(tmp_path, IMAGE, LABELS)
    (tmp_path / file).unlink(missing_ok=True)
    exports.write_polygons(tmp_path / file, [shapely.box(*box)], **columns)
    with pytest.raises(UserError, match=message):
        read(tmp_path)


def test_a_run_is_scored_on_its_own_test_blocks_after_more_is_labelled(tmp_path, models):
    corner = np.zeros_like(LABELS)
    corner[2:22, 2:80], corner[24:40, 2:80] = 1, 2
    exports.geo(root := tmp_path / "field", IMAGE, corner)
    more = "data.format=geo", "data.classes=null"
    config = tiny.write_config(tmp_path / "c.yaml", root, models["vit"], *more)
    tiny.cli("train", config, "--out", run := tmp_path / "run")
    (root / "labels.gpkg").unlink()
    exports.geo(root, IMAGE, np.maximum(LABELS, corner))
    manifest = tiny.read_json(run / "agriuq.json")
    assert read(root).block != manifest["block"]
    assert manifest["ground_resolution"] == pytest.approx(0.01, rel=0.01)
    tiny.cli("evaluate", run, "--out", tmp_path / "scores")
    metrics = tiny.read_json(tmp_path / "scores/metrics.json")
    saved = manifest["splits"]
    grown = training_splits(read(root, block=manifest["block"]), seed=0)
    assert {*saved["train"], *saved["test"]} < {s.name for part in grown.values() for s in part}
    # Blocks that were labelled since join the run's own test blocks, but no others do.
    added = {sample.name for sample in grown["test"]}.difference(*saved.values())
    assert metrics["split"] == "test"
    assert metrics["images"] - len(saved["test"]) == len(added) > 0


def test_training_blocks_are_recognised_in_a_mosaic_on_another_grid(tmp_path):
    exports.geo(tmp_path / "part", IMAGE[:, :150], LABELS[:, :150])
    more = "data.format=geo", "data.classes=null", "data.block=50"
    index = tiny.check_dataset(tiny.config(tmp_path / "part", {"family": "vit"}, *more)).index
    seen = np.zeros(LABELS.shape, bool)
    for sample in training_splits(read(tmp_path / "part", block=50), seed=0)["train"]:
        seen[sample.window.slices] = True
    exports.geo(tmp_path / "whole", IMAGE, LABELS)
    exports.geo(tmp_path / "other flight", draw_field(230, 310, 1)[0], LABELS)
    whole, other = (read(tmp_path / name, block=43) for name in ("whole", "other flight"))
    unseen = [sample for sample in whole.samples if not seen[sample.window.slices].any()]
    selection = select(whole, "val", DatasetIndex.from_json(index.to_json()))
    assert selection.samples == unseen and "data leakage" in selection.notes[-1]
    assert len(select(other, "val", index).samples) == len(other.samples) > len(unseen)


def test_init_names_the_files_so_that_later_ones_change_nothing(tmp_path):
    exports.geo(tmp_path, IMAGE, LABELS, "weed area.gpkg", names=[0, 20, 10])
    tiny.cli("init", tmp_path, "--out", file := tmp_path / "c.yaml")
    exports.write_polygons(tmp_path / "plots.gpkg", [shapely.box(0, 0, 9, 9)])
    tiny.save(tmp_path / "preview.png", IMAGE)
    file.write_text(file.read_text().replace('"10":', "weed:").replace('"20":', "crop:"))
    dataset = open_dataset(DataConfig(**read_config(file)["data"]))
    assert [entry.name for entry in dataset.classes] == ["background", "weed", "crop"]
    found = assembled(dataset)
    np.testing.assert_array_equal(found[found != 254], (-LABELS.astype(int) % 3)[found != 254])


def init(root, *assignments):
    text, dataset = draft_config(root, [f"data.{assignment}" for assignment in assignments])
    return DataConfig(**parse_yaml(text, "init")["data"]), dataset


def names_of(dataset):
    return [entry.name for entry in dataset.classes]


def squares(top, count=6):
    return [shapely.box(50 * n + 5, top, 50 * n + 25, top + 20) for n in range(count)]


def test_ids_that_repeat_are_asked_about(tmp_path):
    tiny.write_raster(tmp_path / "m.tif", IMAGE)
    exports.write_polygons(tmp_path / "drawn.shp", squares(5), id=[1, 2] * 3)
    with pytest.raises(UserError, match=r"data.column to id. .* to \[background, drawn\]"):
        init(tmp_path)
    assert names_of(read(tmp_path, column="id")) == ["background", "1", "2"]
    assert "now count as the one class" in read(tmp_path, classes=["soil", "drawn"]).notes[0]


def test_a_column_of_measurements_is_not_taken_for_the_class(tmp_path):
    tiny.write_raster(tmp_path / "m.tif", IMAGE)
    exports.write_polygons(tmp_path / "a.shp", squares(5) + squares(50), size=np.arange(12) / 7)
    with pytest.raises(UserError, match="size has 12 values for 12 polygons"):
        read(tmp_path)


def test_a_layer_for_each_class(tmp_path):
    tiny.write_raster(tmp_path / "m.tif", IMAGE)
    exports.write_polygons(tmp_path / "crop.shp", squares(5), id=range(6))
    exports.write_polygons(tmp_path / "weed.shp", squares(30), id=range(6))
    config, dataset = init(tmp_path, "block=100")
    assert config.labels == ["crop.shp", "weed.shp"] and names_of(dataset) == exports.NAMES
    assert assembled(open_dataset(config))[[10, 27, 35], 10].tolist() == [1, 0, 2]
    assert "weed.shp is not read, so any plants" in read(tmp_path, labels="crop").notes[-1]
    exports.write_polygons(tmp_path / "crop copy.shp", squares(5), id=range(6))
    with pytest.raises(UserError, match="several layers"):
        read(tmp_path)


def test_long_class_codes_in_a_column_of_floats_stay_apart(tmp_path):
    exports.geo(tmp_path, IMAGE, LABELS, names=[0, 1000001.0, 1000002.0])
    assert names_of(read(tmp_path)) == ["background", "1000001", "1000002"]


def test_blocks_keep_their_names_as_more_is_labelled(tmp_path):
    tiny.write_raster(tmp_path / "m.tif", IMAGE)
    seen = []
    for count in (1, 4, 12, 24):
        shapes = [shape for top in (5, 70, 130, 190) for shape in squares(top)][:count]
        (tmp_path / "crop.gpkg").unlink(missing_ok=True)
        exports.write_polygons(tmp_path / "crop.gpkg", shapes)
        dataset = read(tmp_path)
        assert any("Set data.block" in note for note in dataset.notes) == (count == 1)
        seen.append({(sample.name, sample.window) for sample in dataset.splits["all"]})
    assert seen[1] < seen[2] < seen[3]


def test_the_grid_of_a_saved_block_stays_as_it_is(tmp_path):
    exports.geo(tmp_path, IMAGE, np.ones_like(LABELS))
    windows = {sample.window for sample in read(tmp_path, block=97).splits["all"]}
    rows, columns = [(0, 111), (118, 230)], [(0, 98), (105, 204), (211, 310)]
    assert windows == {Window(a, c, b, d) for a, b in rows for c, d in columns}


@pytest.mark.parametrize(("extent", "needed"), [(2000, 19), (250, 9), (100, 0)])
def test_init_writes_the_largest_block_that_leaves_enough_to_calibrate(extent, needed, tmp_path):
    tiny.write_raster(tmp_path / "m.tif", np.zeros((extent, extent, 3), np.uint8), compress="lzw")
    exports.write_polygons(tmp_path / "crop.gpkg", [shapely.box(0, 0, extent, extent)])

    def val_blocks(side):
        return len(training_splits(read(tmp_path, block=side), seed=0)["val"])

    side = init(tmp_path)[0].block
    if needed:
        assert val_blocks(side) >= needed > val_blocks(BLOCK_SIDES[BLOCK_SIDES.index(side) - 1])
    else:
        assert side == 32


def test_init_shrinks_the_block_until_val_has_a_rare_class(tmp_path):
    tiny.write_raster(tmp_path / "m.tif", np.zeros((900, 900, 3), np.uint8), compress="lzw")
    weeds = [shapely.box(n, n, n + 20, n + 20) for n in range(30, 900, 200)]
    shapes = [shapely.box(0, 0, 900, 900), *weeds]
    exports.write_polygons(tmp_path / "a.gpkg", shapes, label=["crop"] + ["weed"] * len(weeds))
    for seed in range(4):
        val = training_splits(init(tmp_path, f"split_seed={seed}")[1], seed)["val"]
        assert len(val) >= 19 and any((sample.read_labels() == 2).any() for sample in val)


def test_init_shrinks_the_block_until_spray_has_enough_of_each_class(tmp_path):
    tiny.write_raster(tmp_path / "m.tif", np.zeros((900, 900, 3), np.uint8), compress="lzw")
    shapes = [shapely.box(0, 0, 900, 900), shapely.box(0, 0, 900, 400)]
    exports.write_polygons(tmp_path / "a.gpkg", shapes, label=["crop", "weed"])
    val = training_splits(init(tmp_path)[1], seed=0)["val"]
    assert sum((sample.read_labels() == 2).any() for sample in val) >= 19


def test_blocks_are_dense_where_what_is_not_drawn_is_background(tmp_path):
    exports.geo(tmp_path, IMAGE, LABELS)
    exports.write_polygons(tmp_path / "outline.gpkg", [shapely.box(20, 30, 200, 150)])
    assert {sample.kind for sample in read(tmp_path).splits["all"]} == {"dense"}
    assert {sample.kind for sample in read(tmp_path, undrawn="ignore").splits["all"]} == {None}


def test_a_black_border_is_not_learnt_as_soil_with_nodata(tmp_path):
    image, labels = tiny.draw_field(48, 64, 0)
    image[:, 40:] = 0
    for number in range(3):
        tiny.write_raster(tmp_path / f"data/images/{number}.tif", image)
        tiny.save(tmp_path / f"data/masks/{number}.png", labels)
    tiny.cli("init", tmp_path / "data", "--out", tmp_path / "c.yaml", "--nodata", 0)
    (sample, *_) = open_dataset(DataConfig(**read_config(tmp_path / "c.yaml")["data"])).samples
    assert (sample.load().labels == np.where(np.arange(64) < 40, labels, 255)).all()
