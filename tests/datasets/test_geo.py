from itertools import combinations

import numpy as np
import pytest
import shapely

from agriuq import UserError
from agriuq.config.parsing import read_config
from agriuq.config.schema import DataConfig
from agriuq.datasets.loading import open_dataset
from agriuq.datasets.splits import training_splits
from agriuq.demo.field import draw_field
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
    exports.geo(root := tmp_path / "field", IMAGE, LABELS * (np.arange(310) < 150).astype("uint8"))
    more = "data.format=geo", "data.classes=null"
    config = tiny.write_config(tmp_path / "c.yaml", root, models["vit"], *more)
    tiny.cli("train", config, "--out", run := tmp_path / "run")
    (root / "labels.gpkg").unlink()
    exports.geo(root, IMAGE, LABELS)
    manifest = tiny.read_json(run / "agriuq.json")
    assert read(root).block != manifest["block"]
    assert manifest["ground_resolution"] == pytest.approx(0.01, rel=0.01)
    tiny.cli("evaluate", run, "--out", tmp_path / "scores")
    metrics = tiny.read_json(tmp_path / "scores/metrics.json")
    assert (metrics["split"], metrics["images"]) == ("test", len(manifest["splits"]["test"]))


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
