import json
import re
import shutil

import numpy as np
import pyogrio.raw
import pytest
import rasterio
import rasterio.features
import shapely
from rasterio.warp import transform_geom

import agriuq
from agriuq.calibration.conformal import PROBABILITY_OF_BYTE
from agriuq.calibration.guarantee import load_errors
from agriuq.demo.field import draw_field
from agriuq.field.cells import CellGrid
from agriuq.field.spray import prescription, spray_map
from agriuq.field.spray.threshold import spray_threshold
from agriuq.geo.windows import Window
from tests import tiny


def spray(run, mosaic, out, *more, cell=0.16):
    tiny.cli("spray", run, mosaic, "--class", "Weed", "--cell", cell, "--out", out, *more)
    return tiny.read_raster(out / "f_spray.tif")[0]


def by_cell(values, side=16):
    padded = np.pad(values, [(0, -length % side) for length in values.shape])
    return padded.reshape(len(padded) // side, side, -1, side).sum((1, 3))


@pytest.mark.parametrize("seed", range(8))
def test_cells_sum_each_pixel_once_in_any_blocks(seed):
    random = np.random.default_rng(seed)
    values = random.random(shape := tuple(random.integers(2, 60, 2).tolist()))
    cells = CellGrid.of(shape, random.uniform(1, 25, 2))
    owners = np.floor((np.indices(shape).T + 0.5) / cells.size).astype(int).T
    np.add.at(expected := cells.zeros(), tuple(owners), values)
    sums, (y, x) = cells.zeros(), random.integers(1, shape)
    for rows in ((0, y), (y, shape[0])):
        for columns in ((0, x), (x, shape[1])):
            window = Window(rows[0], columns[0], rows[1], columns[1])
            cells.add(sums, window, values[window.slices])
    np.testing.assert_allclose(sums, expected, rtol=1e-5)
    assert (cells.with_slivers(sums) > 0).all()


@pytest.mark.usefixtures("real_figures")
def test_a_cell_is_sprayed_from_the_threshold_or_if_it_is_novel(
    assured, mosaic, out, tmp_path, open_page
):
    predictor, weed = agriuq.load(assured), tiny.read_raster(out / "f_evidence.tif")[2]
    pixels, novelty = by_cell(weed != 255), tiny.read_raster(out / "f_uncertainty.tif")[-1]
    targeted = by_cell(PROBABILITY_OF_BYTE[weed]) >= spray_threshold(
        load_errors(predictor).conformal, 2, "weed", 16, 0.2
    )
    novel = by_cell(novelty > 1) > predictor.novelty_fit.warning_fraction * pixels
    assert (novel & ~targeted).any() and 0.02 < targeted.mean() < 0.9
    found = spray(assured, mosaic, out, "--miss", 0.2, "--ignore-novel")
    assert (found == np.where(pixels, targeted, 255)).all()
    found = spray(assured, mosaic, out, "--miss", 0.2)
    assert (found == np.where(pixels, targeted | novel, 255)).all()
    figures = tiny.read_json(out / "f_spray.json")
    assert figures["saved_m2"] == pytest.approx((found == 0).sum() * 0.16**2)
    curve = {point["miss"]: point["saved_fraction"] for point in figures["savings"]}
    assert curve[0.2] == figures["saved_fraction"] and list(curve.values()) == sorted(
        curve.values()
    )
    page = open_page(out / "f_spray.html")
    assert "at least 80% of the weed" in page and "assumed to be the mosaic's" in page
    both = spray(assured, mosaic, out, "--miss", 0.2, "--class", "crop")
    assert (both >= found).all() and (both > found).any()


@pytest.mark.parametrize("more", [(), ("--merge",)])
def test_the_four_files_hold_one_grid(assured, mosaic, out, more, monkeypatch):
    monkeypatch.setattr(prescription, "_CELLS_AT_ONCE", 100)
    monkeypatch.setattr(spray_map, "MANY_POLYGONS", 200)
    found = spray(assured, mosaic, out, "--rate", 150, *more)
    with rasterio.open(out / "f_spray.tif") as raster:
        grid = raster.transform
        assert grid.almost_equals(tiny.PLACE["transform"] @ rasterio.Affine.scale(16))
        assert raster.shape == (15, 19) and raster.crs == tiny.PLACE["crs"]
    for end, crs in (("gpkg", "EPSG:32632"), ("shp", "EPSG:4326")):
        meta, _, binary, (rates, *_) = pyogrio.raw.read(out / f"f_spray.{end}")
        assert (meta["crs"], meta["fields"][0]) == (crs, "rate")
        shapes = transform_geom(crs, "EPSG:32632", list(shapely.from_wkb(binary)))
        burnt = rasterio.features.rasterize(
            zip(shapes, rates, strict=True), found.shape, -1, transform=grid
        )
        assert (burnt == np.select([found == 0, found == 1], [0, 150], -1)).all()
        assert (len(shapes) < (found != 255).sum() / 4) == bool(more)
    with rasterio.open(out / "f_rates.tif") as raster:
        assert raster.transform == grid and (raster.read(1, masked=True).filled(-1) == burnt).all()
    figures = tiny.read_json(out / "f_spray.json")
    assert figures["polygons"] == len(shapes)
    assert any("a terminal may refuse" in note for note in figures["notes"]) != bool(more)


@pytest.mark.parametrize(
    ("cell", "more"), [(0.16, ()), (0.7, ("--merge",)), (0.2998, ()), (0.1, ("--merge",))]
)
def test_the_areas_are_those_of_the_polygons(assured, mosaic, out, cell, more):
    """The cells reach beyond the mosaic's edge and over its nodata, and 0.2998 leaves a sliver."""
    options = "--class", "weed", "--cell", cell, "--miss", 0.3, "--out", out, *more
    said = tiny.cli("spray", assured, mosaic, *options).out
    _, _, binary, (rates, *_) = pyogrio.raw.read(out / "f_spray.gpkg")
    areas, figures = shapely.area(shapely.from_wkb(binary)), tiny.read_json(out / "f_spray.json")
    assert figures["area_m2"] == pytest.approx(areas.sum())
    assert figures["sprayed_m2"] == pytest.approx(areas[rates > 0].sum())
    assert figures["saved_m2"] == pytest.approx(areas[rates == 0].sum())
    assert figures["sprayed_fraction"] == pytest.approx(areas[rates > 0].sum() / areas.sum())
    assert f" ha ({figures['sprayed_m2']:.4g} m²), or" in said


@pytest.mark.parametrize("more", [(), ("--ignore-novel",)])
def test_a_foreign_field_gets_no_prescription(assured, tmp_path, more):
    image, out = draw_field(96, 96, 3)[0], tmp_path / "o"
    options = "--class", "weed", "--cell", 0.16, "--out", out, *more

    def refusal():
        mosaic = tiny.write_raster(tmp_path / "f.tif", 255 - image)
        return tiny.cli("spray", assured, mosaic, *options, expect=2).err

    said = refusal()
    assert "so no prescription is written" in said and "earlier map" not in said
    assert not [*out.glob("f_spray*"), *out.glob("f_rates*")]
    spray(assured, tiny.write_raster(tmp_path / "f.tif", image), out)
    earlier = (out / "f_spray.dbf").read_bytes()
    assert "f_spray.shp is an earlier map" in refusal()
    assert (out / "f_spray.dbf").read_bytes() == earlier and (out / "f_spray_outdated.txt").exists()


def test_dense_patches_that_the_model_overlooks_are_not_left_unsprayed(run, tmp_path):
    """Of 60 photos, two show a weed that looks like soil. The field is those photos."""
    photos = [draw_field(64, 64, 3000 + seed) for seed in range(60)]
    for pixels, labels in photos[:2]:
        pixels[:], labels[:32] = np.median(pixels[labels == 0], axis=0), 2
    for number, (pixels, labels) in enumerate(photos):
        tiny.save(tmp_path / f"data/images/val/new_{number}.png", pixels + number % 2)
        tiny.save(tmp_path / f"data/masks/val/new_{number}.png", labels)
    run = shutil.copytree(run, tmp_path / "run")
    agriuq.calibrate(run, overrides={"data.root": tmp_path / "data", "predict.overlap": 0})
    image = np.hstack([pixels + number % 2 for number, (pixels, _) in enumerate(photos)])
    mosaic = tiny.write_raster(tmp_path / "f.tif", image)
    options = "--class", "weed", "--cell", 0.16, "--out", tmp_path, "--ignore-novel"
    said = tiny.cli("spray", run, mosaic, *options, expect=2).err
    assert "overlooks dense patches" in said and not list(tmp_path.glob("f_spray*"))
    lowest = float(re.search(r"give --miss ([\d.]+) or more", said)[1])
    left = spray(run, mosaic, tmp_path, "--ignore-novel", "--miss", lowest) == 0
    weed = by_cell(np.hstack([labels == 2 for _, labels in photos]))
    assert weed[left].sum() / weed.sum() <= lowest


def test_a_known_resolution_scales_the_cells(assured, tmp_path):
    """Trained on pixels of 0.5 cm, a cell of 0.16 m is 32 of those, and four make one of 1 cm."""
    run = shutil.copytree(assured, tmp_path / "run")
    manifest = tiny.read_json(run / "agriuq.json") | {"ground_resolution": 0.005}
    (run / "agriuq.json").write_text(json.dumps(manifest))
    mosaic = tiny.write_raster(tmp_path / "f.tif", draw_field(128, 128, 3)[0])
    found = spray(run, mosaic, tmp_path, "--ignore-novel", "--miss", 0.2, cell=0.17)
    sums = by_cell(PROBABILITY_OF_BYTE[tiny.read_raster(tmp_path / "f_evidence.tif")[2]], 17)
    assert (
        found
        == (
            4 * sums >= spray_threshold(load_errors(agriuq.load(run)).conformal, 2, "weed", 34, 0.2)
        )
    ).all()
    assert "assumed" not in (tmp_path / "f_spray.json").read_text()


def test_cells_larger_than_the_validation_images_are_flagged(assured, mosaic, out):
    assert spray(assured, mosaic, out, cell=1.5).shape == (2, 2)
    assert "size" in tiny.read_json(out / "f_spray.json")["flags"]


def test_mistakes_are_refused(assured, run, classifier, mosaic, tmp_path):
    def refusal(*more, model=assured, raster=mosaic, target="weed"):
        options = "--class", target, "--cell", 0.2, "--out", tmp_path / "o", *more
        said = tiny.cli("spray", model, raster, *options, expect=2).err
        assert not list(tmp_path.glob("o/*"))
        return said

    assert "Did you mean weed" in refusal(target="weeds")
    assert "needs 99 validation images with weed" in refusal("--miss", 0.01)
    assert "For 5%, write 0.05" in refusal("--miss", 5)
    assert "less than a pixel" in refusal("--cell", 0.001)
    assert "--cell nan" in refusal("--cell", "nan")
    assert "agriuq calibrate" in refusal(model=run)
    assert "segmentation run" in refusal(model=classifier)
    assert "no CRS" in refusal(raster=tiny.save(tmp_path / "a.png", draw_field(40, 40, 0)[0]))
