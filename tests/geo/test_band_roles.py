"""Which band has which role: in descriptions, for a model, for the draft and in separate files."""

import pytest
import yaml

from agriuq import UserError
from agriuq.datasets.init.draft_config import draft_config
from agriuq.geo.bands import band_role
from tests import tiny
from tests.geo.stacks import write_stack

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
