from xml.etree import ElementTree

import numpy as np
import pytest
import rasterio
from rasterio.control import GroundControlPoint
from rio_cogeo import cog_validate

import agriuq
from agriuq.demo.field import draw_field
from agriuq.inference import sliding_window
from agriuq.mapping import mapper
from agriuq.mapping.inputs import choose_stems
from tests import tiny

BANDS = "confidence", "total", "aleatoric", "epistemic", "variance", "novelty"
SMALL = draw_field(40, 50, 1)[0]
ROTATED = rasterio.Affine(0.01, 0.002, 500_000, 0.002, -0.01, 5_600_000)


@pytest.fixture(scope="module")
def field(run, tmp_path_factory):
    """A mosaic large enough for overviews and for several panels, and the folder with its maps."""
    folder = tmp_path_factory.mktemp("field")
    rgba = np.dstack([draw_field(530, 600, 0)[0], np.tri(530, 600, 200, np.uint8) * 255])
    tiny.write_raster(folder / "field.tif", rgba, transform=ROTATED)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sliding_window, "PANEL_WIDTHS", (256, 256))
        tiny.cli("predict", run, folder / "field.tif", "--out", folder, "--probabilities")
    return rgba, folder


@pytest.mark.parametrize(
    ("kind", "dtype", "bands"),
    [
        ("classes", "uint8", ("class",)),
        ("uncertainty", "float32", BANDS),
        ("probabilities", "float32", ("soil", "crop", "weed")),
    ],
)
def test_each_raster_is_a_cog_on_the_inputs_grid_with_its_nodata(field, kind, dtype, bands):
    rgba, folder = field
    assert cog_validate(folder / f"field_{kind}.tif", strict=True) == (True, [], [])
    with rasterio.open(folder / f"field_{kind}.tif") as raster:
        assert (raster.shape, raster.crs, raster.transform) == ((530, 600), "EPSG:32632", ROTATED)
        assert (raster.dtypes[0], raster.descriptions) == (dtype, bands)
        assert raster.overviews(1)
        assert ((raster.read_masks() > 0) == (rgba[..., 3] > 0)).all()


def test_the_files_hold_what_the_python_interface_gives_and_agree_with_each_other(field, run):
    rgba, folder = field
    expected, valid = agriuq.load(run).predict(rgba), rgba[..., 3] > 0
    p = tiny.read_raster(folder / "field_probabilities.tif")
    (classes,) = tiny.read_raster(folder / "field_classes.tif")
    bands = tiny.read_raster(folder / "field_uncertainty.tif")
    confidence, total, aleatoric, epistemic, _, novelty = bands
    np.testing.assert_allclose(novelty, expected.novelty, atol=1e-4)
    np.testing.assert_allclose(p, expected.probabilities, atol=1e-5)
    np.testing.assert_allclose(epistemic, expected.epistemic, atol=1e-5)
    np.testing.assert_allclose(total, aleatoric + epistemic, atol=1e-6)
    np.testing.assert_allclose(total, -(p * np.log(p)).sum(0), atol=1e-5)
    np.testing.assert_array_equal(confidence, p.max(0))
    np.testing.assert_array_equal(classes[valid], p.argmax(0)[valid])
    summary = tiny.read_json(folder / "field_summary.json")
    assert (summary["valid_pixels"], summary["warnings"]) == (valid.sum(), [])
    assert summary["novel_fraction"] == pytest.approx((novelty[valid] > 1).mean())
    assert list(summary["cover"].values()) == pytest.approx(
        np.bincount(classes[valid], minlength=3) / valid.sum()
    )


def test_the_style_and_the_colour_table_match(field):
    _, folder = field
    with rasterio.open(folder / "field_classes.tif") as raster:
        table = raster.colormap(1)
    entries = ElementTree.parse(folder / "field_classes.qml").findall(".//paletteEntry")
    assert [(e.get("label"), e.get("color")) for e in entries] == [
        (name, f"#{bytes(table[i][:3]).hex()}") for i, name in enumerate(["soil", "crop", "weed"])
    ]
    assert (
        ElementTree.parse(folder / "field_uncertainty.qml").find(".//rasterrenderer").get("band")
        == "2"
    )


def test_a_folder_of_photos_gives_plain_tiffs_and_its_own_maps_are_no_input(run, tmp_path):
    tiny.save(tmp_path / "a [1].JPG", SMALL)
    tiny.cli("predict", run, tmp_path, "--out", tmp_path, "--probabilities")
    tiny.cli("predict", run, tmp_path, "--out", tmp_path)
    kinds = "classes.qml classes.tif preview.png summary.json uncertainty.qml uncertainty.tif"
    assert sorted(p.name for p in tmp_path.iterdir())[1:] == [f"a [1]_{k}" for k in kinds.split()]
    with rasterio.open(tmp_path / "a [1]_classes.tif") as raster:
        assert raster.crs is None and raster.shape == (40, 50)


def test_ground_control_points_are_kept(run, tmp_path):
    points = [GroundControlPoint(r, c, 500_000 + c, 5e6 - r) for r, c in [(0, 0), (0, 50), (40, 0)]]
    path = tiny.write_raster(tmp_path / "a.tif", SMALL, transform=None, gcps=points)
    tiny.cli("predict", run, path, "--out", tmp_path)
    with rasterio.open(tmp_path / "a_classes.tif") as raster:
        assert [(p.x, p.y) for p in raster.gcps[0]] == [(p.x, p.y) for p in points]


def test_a_raster_without_data_has_no_cover(run, tmp_path):
    tiny.cli(
        "predict",
        run,
        tiny.write_raster(tmp_path / "a.tif", SMALL * 0, nodata=0),
        "--out",
        tmp_path,
    )
    summary = tiny.read_json(tmp_path / "a_summary.json")
    assert (summary["valid_pixels"], summary["cover"]["soil"]) == (0, None)
    assert (tiny.read_raster(tmp_path / "a_classes.tif") == 255).all()


@pytest.mark.parametrize(
    ("inputs", "stems"),
    [
        ("may/f.tif june/f.tif may/g.tif", "may_f june_f g"),
        ("may/f.tif may/F.jpg", "f_tif F_jpg"),
        ("a/x/f.tif b/x/f.tif c/f_1.tif", "a_x_f b_x_f f_1"),
        ("a/x/f.tif b/x/f.tif c/a_x_f.tif c/f_1.tif", "f_2 b_x_f c_a_x_f f_1"),
        ("may/f.tif f_classes.tif", "may_f f_classes"),
        ("may/f.tif june/f.tif x/may_f.tif", "f_1 june_f x_may_f"),
    ],
)
def test_inputs_with_one_stem_get_names_of_their_own(inputs, stems, tmp_path):
    assert choose_stems([tmp_path / name for name in inputs.split()], tmp_path) == stems.split()


def test_a_later_command_does_not_overwrite_another_inputs_maps(run, tmp_path):
    for folder, image in (("may", SMALL), ("june", SMALL[:20]), ("june", SMALL[:30])):
        tiny.cli(
            "predict", run, tiny.save(tmp_path / folder / "f.png", image), "--out", tmp_path / "o"
        )
    heights = {p.name: tiny.read_raster(p).shape[1] for p in tmp_path.glob("o/*_classes.tif")}
    assert heights == {"f_classes.tif": 40, "june_f_classes.tif": 30}


def test_a_bad_file_is_named_and_the_others_are_done(run, tmp_path):
    (tmp_path / "a.tif").write_bytes(b"no raster")
    tiny.save(tmp_path / "b.png", SMALL)
    assert (
        "a.tif cannot be read"
        in tiny.cli("predict", run, tmp_path, "--out", tmp_path / "o", expect=2).err
    )
    assert {path.name[0] for path in (tmp_path / "o").iterdir()} == {"b"}


@pytest.mark.parametrize(
    ("fault", "code"), [(KeyboardInterrupt(), 130), (OSError(28, "No space left on device"), 2)]
)
def test_a_fault_while_writing_leaves_the_earlier_maps(fault, code, run, tmp_path, monkeypatch):
    command = "predict", run, tiny.save(tmp_path / "a.png", SMALL), "--out", tmp_path / "o"
    tiny.cli(*command)
    before = {path.name: path.read_bytes() for path in (tmp_path / "o").iterdir()}

    def fail(*_):
        raise fault

    monkeypatch.setattr(mapper, "draw_preview", fail)
    tiny.cli(*command, "--tile", 32, expect=code)
    assert {path.name: path.read_bytes() for path in (tmp_path / "o").iterdir()} == before
