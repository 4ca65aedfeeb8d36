"""Which band has which role: in descriptions, for a model, for the draft and in separate files."""

import shlex
from dataclasses import replace

import numpy as np
import pytest
import rasterio
import yaml
from click.testing import CliRunner
from rasterio.rio.main import main_group

from agriuq import UserError
from agriuq.config.schema import DataConfig
from agriuq.datasets.band_statistics import measure_bands
from agriuq.datasets.base import Sample
from agriuq.datasets.check.checks import check_dataset
from agriuq.datasets.init.draft_config import draft_config
from agriuq.geo.bands import band_role
from agriuq.geo.images import open_image
from agriuq.geo.input_spec import RGB_INPUT
from tests import tiny
from tests.geo.stacks import PLANTS, write_stack

FIVE = "blue,green,red,red_edge,nir"
FALSE_COLOUR = "NIR", "Red", "Green"


@pytest.mark.parametrize(
    ("role", "names"),
    [
        ("red_edge", ["RE", "REG", "RedEdge", "Red edge-705", "red_edge", "Band 4 (717 nm)"]),
        ("nir", ["NIR", "near-infrared", "Near infra red", "nir1", "842nm"]),
        ("thermal", ["LWIR", "Thermal infrared", "long-wave IR"]),
        ("red", ["R", "band_red", "Red-650", "668 nm"]),
        ("", ["", "Band 5", "b4", "reflectance", "red and green", "1550 nm"]),
    ],
)
def test_the_usual_spellings_give_their_role(role, names):
    assert [band_role(name) for name in names] == [role] * len(names)


def drafted(mosaic, *keys):
    data = yaml.safe_load(draft_config(mosaic, [f"data.{key}" for key in keys], True)[0])["data"]
    return data["draft"], data.get("draft_bands")


@pytest.mark.parametrize("bands", [f"{FIVE},thermal", f"{FIVE},pan", "blue,green,red,nir,red_edge"])
def test_a_draft_asks_which_band_is_near_infrared(bands, tmp_path):
    mosaic, config = write_stack(tmp_path / "f.tif", bands), tmp_path / "c.yaml"
    assert "--band-names" in tiny.cli("init", mosaic, "--draft", "--out", config, expect=2).err
    with pytest.raises(UserError, match=r"data\.band_names"):
        drafted(mosaic, "draft=ndvi")
    tiny.cli("init", mosaic, "--draft", "--band-names", bands, "--out", config)
    data = yaml.safe_load(config.read_text())["data"]
    assert data["draft_bands"] == [3, bands.split(",").index("nir") + 1]
    assert data["band_names"] == bands.split(",")


def test_a_config_that_asks_for_ndvi_keeps_its_last_band_where_that_is_near_infrared(tmp_path):
    assert drafted(write_stack(tmp_path / "f.tif", FIVE), "draft=ndvi") == ("ndvi", [3, 5])


def test_a_fourth_band_of_heat_leaves_excess_green(tmp_path):
    mosaic = write_stack(tmp_path / "f.tif", "blue,green,red,thermal")
    assert drafted(mosaic, "bands=3,2,1") == ("exg", [3, 2, 1])
    assert drafted(mosaic, "band_names=blue,green,red,thermal") == ("exg", [3, 2, 1])


def test_band_names_do_not_change_how_a_project_s_run_is_found():
    assert repr(DataConfig(root="a", band_names="red,nir")) == repr(DataConfig(root="a"))
    assert "band_names" not in repr(DataConfig(root="a"))


def spec_of(path, *more):
    return measure_bands([Sample("a", path, None, path)], None, *more)


def read(path, input_spec, bands=None):
    with open_image(path, bands, input_spec) as source:
        return source.read(source.whole)[0]


def test_a_run_finds_its_named_bands_under_other_spellings(tmp_path):
    plain = write_stack(tmp_path / "a.tif", FIVE)
    input_spec = spec_of(plain, FIVE.split(","))
    assert input_spec.bands.order == [2, 1, 0, 3, 4]
    names = "B", "G", "R", "Near infrared", "RE"
    other = write_stack(tmp_path / "b.tif", "blue,green,red,nir,red_edge", names)
    np.testing.assert_array_equal(read(other, input_spec), read(plain, input_spec))


@pytest.mark.parametrize(
    ("learnt", "given"),
    [(FIVE.split(","), ("B", "G", "R", "RE", "LWIR")), (("", "", ""), FALSE_COLOUR)],
)
def test_a_band_of_another_role_is_refused_unless_it_is_chosen(learnt, given, tmp_path):
    bands = ",".join(FIVE.split(",")[: len(given)])
    input_spec = spec_of(write_stack(tmp_path / "a.tif", bands, learnt))
    other = write_stack(tmp_path / "b.tif", bands, given)
    with pytest.raises(UserError, match=r"b\.tif: band . is (lwir|nir), .* --bands"):
        read(other, input_spec)
    assert read(other, input_spec, range(1, len(given) + 1)).shape[2] == len(given)


def test_false_colour_is_learnt_as_such_and_never_among_rgb(tmp_path):
    def write(number, names):
        path = tiny.write_raster(tmp_path / f"images/{number}.tif", tiny.draw_photo(0, number))
        tiny.save(tmp_path / f"masks/{number}.png", np.uint8(PLANTS[:40, :48]))
        with rasterio.open(path, "r+") as raster:
            raster.descriptions = names

    for number in range(10):
        write(number, FALSE_COLOUR)
    report = check_dataset(tiny.config(tmp_path, {}))
    assert report.input_spec.bands.names == ["nir", "red", "green"] and not report.errors
    first, *others = report.splits["train"]
    assert replace(first, input_spec=RGB_INPUT).load().valid.all()
    for sample in others:
        write(int(sample.image.stem), ("R", "G", "B"))
    (error,) = check_dataset(tiny.config(tmp_path, {})).errors
    assert f"{first.image} has the bands nir, red, green" in error


@pytest.mark.parametrize(
    "pattern", ["trial_reflectance_{}.tif", "{}.tif", "{0}/red clover_{0}.tif"]
)
def test_a_file_for_each_band_gets_a_command_that_stacks_them(pattern, tmp_path):
    spelt = {"green": "Green", "red": "Red", "red_edge": "red edge", "nir": "NIR"}
    for role, name in spelt.items():
        write_stack(tmp_path / "bands" / pattern.format(name), role)
    out = "--out", tmp_path / "c.yaml"
    said = tiny.cli("init", tmp_path / "bands", "--draft", *out, expect=2).err
    _, command, advice = said.splitlines()
    words = shlex.split(command)
    assert words[0] == "rio" and CliRunner().invoke(main_group, words[1:]).exit_code == 0
    tiny.cli("init", words[-1], "--draft", *advice.rstrip(".").split()[-2:], *out)
    assert yaml.safe_load(out[1].read_text())["data"]["draft_bands"] == [2, 4]
