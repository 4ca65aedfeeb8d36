"""Drafts and strokes, from the files to the labels of a block."""

import json

import numpy as np
import pytest
import rasterio
import shapely
import yaml
from rasterio.crs import CRS

from agriuq import UserError
from agriuq.config.parsing import validate
from agriuq.config.schema import DataConfig
from agriuq.datasets.index import SampleContent
from agriuq.datasets.init.draft_config import draft_config
from agriuq.datasets.loading import open_dataset
from agriuq.datasets.weak.draft import Draft
from agriuq.geo.grid import reproject
from tests import tiny
from tests.labelling.fields import (
    IMAGE,
    TRUTH,
    on_ground,
    write_mosaic,
    write_strokes,
    write_vectors,
)

LINE, DOT = shapely.LineString([(40, 50.5), (200, 50.5)]), shapely.Point(300.5, 200.5)


def init(source, *options):
    config = (source if source.is_dir() else source.parent).with_suffix(".yaml")
    result = tiny.cli("init", source, "--out", config, "--force", *options)
    settings = yaml.safe_load(config.read_text())
    return settings, open_dataset(validate(settings, config).data), result


def whole_labels(dataset):
    labels = np.full(TRUTH.shape, 255)
    for sample in dataset.samples:
        labels[sample.window.slices] = sample.load().labels
    return labels


def near(shape, radius):
    """The pixels whose centres lie within `radius` of a shape."""
    rows, columns = np.indices(TRUTH.shape)
    return shapely.dwithin(shape, shapely.points(columns + 0.5, rows + 0.5), radius)


@pytest.fixture
def field(tmp_path):
    return write_mosaic(tmp_path / "field").parent


def test_a_draft_needs_no_labels_and_takes_none_that_lie_beside_it(field):
    write_vectors(field / "labels.gpkg", on_ground([shapely.box(0, 0, 99, 99)]), name=["potato"])
    write_vectors(field / "flight_lines.gpkg", on_ground([LINE]), speed=[3])
    settings, dataset, _ = init(field / "field.tif", "--draft")
    assert settings["model"] == {"family": "lite"} and settings["data"]["draft"] == "exg"
    assert [entry.name for entry in dataset.classes] == ["soil", "plant"]
    labels = whole_labels(dataset)
    sure = labels != 255
    assert sure.mean() > 0.4 and (labels == (TRUTH > 0))[sure].mean() > 0.98


@pytest.mark.parametrize("described", [True, False])
def test_near_infrared_gives_ndvi(tmp_path, described):
    """Without descriptions, the first band is tagged as red, but is blue."""
    spectra = np.float32([[0.17, 0.13, 0.07, 0.22], [0.05, 0.09, 0.04, 0.5]])
    bands = spectra[np.sign(TRUTH)]
    order = [3, 2, 0, 1] if described else [2, 1, 0, 3]
    noise = np.random.default_rng(0).normal(0, 0.004, bands.shape).astype(np.float32)
    mosaic = tiny.write_raster(tmp_path / "field/bands.tif", (bands + noise)[..., order])
    if described:
        with rasterio.open(mosaic, "r+") as raster:
            raster.descriptions = "NIR (842 nm)", "Blue", "Red", "Green"
    settings, dataset, _ = init(mosaic, "--draft")
    assert settings["data"]["draft"] == "ndvi"
    assert settings["data"]["draft_bands"] == ([3, 1] if described else [3, 4])
    drafted = [(s.read_labels(), TRUTH[s.window.slices] > 0) for s in dataset.samples]
    assert np.mean([(labels == truth)[labels != 255].mean() for labels, truth in drafted]) > 0.98


@pytest.mark.parametrize(("label", "missing"), [(0, "no plants"), (1, "no soil")])
def test_a_field_of_one_kind_gets_a_message_and_no_config(tmp_path, label, missing):
    pixels = np.random.default_rng(0).choice(IMAGE[label == TRUTH], (200, 200))
    mosaic = tiny.write_raster(tmp_path / "field.tif", pixels)
    result = tiny.cli("init", mosaic, "--draft", "--out", tmp_path / "a.yaml", expect=2)
    assert missing in result.err and str(mosaic) in result.err
    assert not (tmp_path / "a.yaml").exists()


@pytest.mark.parametrize(
    ("file", "column", "widths", "crs"),
    [
        ("a.gpkg", "width", [0.08, 0.15], "EPSG:32632"),
        ("a.shp", "WIDTH", ["0,08", " 0.15"], "EPSG:32632"),
        ("a.geojson", "Width", [0.08, 0.15], "EPSG:4326"),
    ],
)
def test_a_stroke_covers_its_width_in_metres_and_nothing_else(field, file, column, widths, crs):
    second = shapely.LineString([(300.5, 200.5), (300.5, 201)]) if file == "a.shp" else DOT
    shapes = reproject(
        on_ground([LINE, second]), *map(CRS.from_user_input, (tiny.PLACE["crs"], crs))
    )
    write_vectors(field / file, shapes, crs, name=["soil", "weed"], **{column: widths})
    settings, dataset, _ = init(field)
    assert settings["data"]["strokes"] is True and "draft" not in settings["data"]
    labels = whole_labels(dataset)
    for label, (shape, radius) in enumerate([(LINE, 4), (second, 7.5)]):
        assert (labels[near(shape, radius - 0.1)] == label).all()
        assert not (labels[~near(shape, radius + 0.1)] == label).any()


def test_lines_without_a_width_are_strokes_only_if_there_is_no_polygon(field):
    write_vectors(field / "a.gpkg", on_ground([LINE, DOT]), name=["soil", "weed"])
    assert ((whole_labels(init(field)[1]) == 1) == near(DOT, 2.5)).all()
    shapes = on_ground([LINE, shapely.box(0, 0, 600, 600)])
    write_vectors(field / "a.gpkg", shapes, name=["weed", "crop"])
    settings, _, result = init(field)
    assert "strokes" not in settings["data"] and "1 points or lines" in result.err


@pytest.mark.parametrize("width", ["8", "-1", "5 cm"])
def test_a_width_that_cannot_be_metres_is_refused(field, width):
    write_vectors(field / "a.gpkg", on_ground([LINE, DOT]), name=["a", "b"], width=[width, ""])
    error = tiny.cli("init", field, "--out", field / "a.yaml", expect=2).err
    assert f"a.gpkg has a stroke with the width {width}" in error and "metres" in error


def test_strokes_override_the_draft_and_divide_its_plants(field):
    write_strokes(field / "strokes.gpkg")
    _, dataset, _ = init(field / "field.tif", "--draft")
    assert [entry.name for entry in dataset.classes] == ["soil", "crop", "weed"]
    labels = whole_labels(dataset)
    assert (labels == 0).mean() > 0.4
    for label in (1, 2):
        assert 12 * 5 < (labels == label).sum() < 12 * 20, "an unpainted plant has no class"
        assert (TRUTH[labels == label] == label).mean() > 0.9

    write_vectors(field / "strokes.gpkg", on_ground([LINE]), name=["Weed"], width=[0.08])
    _, dataset, _ = init(field / "field.tif", "--draft")
    assert [entry.name for entry in dataset.classes] == ["soil", "plant", "Weed"]
    labels = whole_labels(dataset)
    assert (labels[near(LINE, 3.9)] == 2).all() and (labels == 1).mean() > 0.04


def test_labelme_lines_and_points_are_strokes(tmp_path):
    tiny.save(tmp_path / "photos/a.png", IMAGE)
    shapes = [
        {"label": "soil", "shape_type": "linestrip", "points": list(LINE.coords), "width": 8},
        {"label": "weed", "shape_type": "point", "points": list(DOT.coords)},
        {"label": "weed", "shape_type": "rectangle", "points": [[100, 40], [120, 70]]},
    ]
    (tmp_path / "photos/a.json").write_text(json.dumps({"imagePath": "a.png", "shapes": shapes}))
    settings, dataset, _ = init(tmp_path / "photos")
    assert settings["data"]["strokes"] is True
    expected = np.where(near(DOT, 2.5), 1, 255)
    expected[40:70, 100:120] = 1
    labels, line = whole_labels(dataset), near(LINE, 4.1)
    assert (labels[near(LINE, 3.9)] == 0).all() and (labels == expected)[~line].all()


def test_a_draft_on_photos_leaves_out_masks_val_and_test(tmp_path):
    root = tiny.write_dataset(tmp_path / "data", {"train": 6, "val": 1, "test": 1})
    _, dataset, result = init(root, "--draft")
    assert {sample.image.parent for sample in dataset.samples} == {root / "images/train"}
    assert "val, test are left out" in result.err


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"draft": "ndvi"}, "no band of near infrared"),
        ({"draft": "exg", "draft_bands": [1, 2]}, "has 2 bands"),
        ({"draft": "exg", "draft_range": [0.2, 0.1]}, "lower threshold first"),
        ({"draft": "exg", "labels": "a.gpkg"}, "Set data.strokes"),
        ({"draft": "exg", "held_out": "plant"}, "means nothing for strokes or a draft"),
        ({"strokes": True, "format": "coco"}, "means nothing in the format coco"),
    ],
)
def test_keys_that_do_not_fit_are_named(field, keys, cause):
    with pytest.raises(UserError, match=cause):
        open_dataset(validate({"data": {"format": "geo", "root": str(field)} | keys}, "").data)


@pytest.mark.parametrize("key", ["draft=ndvi", "band_names=blue,green,red,red_edge,nir"])
def test_a_real_multispectral_mosaic_with_wrong_tags_gets_its_red_band(key):
    mosaic = tiny.real_data("rasters/plantcv/615.tif")
    text, dataset = draft_config(mosaic, [f"data.{key}"], draft=True)
    assert yaml.safe_load(text)["data"]["draft_bands"] == [3, 5]
    assert {0, 1} <= {*np.concatenate([s.read_labels().ravel() for s in dataset.samples])}


@pytest.mark.parametrize("gains", [(0.85, 1.15, 0.85), (1.15, 0.85, 1.15)])
def test_a_colour_cast_gives_the_draft_of_the_clean_flight(field, tmp_path, gains):
    cast = tiny.write_raster(tmp_path / "cast/f.tif", np.uint8((IMAGE * gains).clip(0, 255)))
    (plain, clean, _), (settings, found, _) = (
        init(mosaic, "--draft", "--set", "data.block=128") for mosaic in (field / "field.tif", cast)
    )
    assert "draft_gain" not in plain["data"]
    assert settings["data"]["draft_gain"] == pytest.approx(gains[0] / gains[1], rel=0.03)
    assert np.mean(whole_labels(found) == whole_labels(clean)) > 0.98


def test_describing_a_block_computes_its_draft_once_and_notices_its_strokes(tmp_path, monkeypatch):
    def content(stroke):
        write_vectors(tmp_path / "a.gpkg", on_ground([stroke]), name=["soil"])
        keys = {"strokes": True, "draft": "exg", "draft_range": (0.1, 0.2), "draft_gain": 1}
        config = DataConfig(root=str(tmp_path), format="geo", block=512, **keys)
        return SampleContent.read(open_dataset(config).samples[0])

    tiny.write_raster(tmp_path / "field.tif", np.full((80, 80, 3), 99, np.uint8))
    blocks, read = [], Draft.read
    monkeypatch.setattr(Draft, "read", lambda self, b: blocks.append(b) or read(self, b))
    one, other = content(shapely.Point(20, 20)), content(shapely.Point(40, 20))
    assert one.labels == other.labels and one.strokes != other.strokes and len(blocks) == 2
