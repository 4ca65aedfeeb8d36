"""`plots --index` takes the bands that it is told of, and guesses none."""

from pathlib import Path

import numpy as np
import pytest
import shapely

from tests import tiny
from tests.field.test_plots import write_plots
from tests.geo.stacks import PLANTS, write_stack

FIVE, EDGE_LAST = "blue,green,red,red_edge,nir", "blue,green,red,nir,red_edge"
SAVED = Path(__file__).parents[1] / "runs/format_1"
MULTISPECTRAL = SAVED / "multispectral", "--weights", SAVED / "segformer/backbone"
ROW, COLUMN = np.argwhere(PLANTS[10:, 10:])[0] + 12
ON_A_PLANT = shapely.box(COLUMN, ROW, COLUMN + 4, ROW + 4)


@pytest.fixture
def plots(run, tmp_path):
    """Run `plots` on one plant, and return its NDVI and NDRE, or else the refusal."""

    def measure(bands, *options, names=None, model=(run,), expect=0):
        mosaic = write_stack(tmp_path / "f.tif", bands, names)
        file = write_plots(tmp_path / "a.gpkg", [ON_A_PLANT])
        words = model[0], mosaic, file, *model[1:], "--index", "ndvi", *options
        said = tiny.cli("plots", *words, "--out", tmp_path / "out", expect=expect)
        if expect:
            return said.err
        (row,) = tiny.read_csv(tmp_path / "out/f_plots.csv")
        means = {key.split("_")[1]: value for key, value in row.items() if "_mean" in key and value}
        return {index: round(float(value), 2) for index, value in means.items()}

    return measure


@pytest.mark.parametrize("bands", [f"{FIVE},thermal", f"{FIVE},pan"])
def test_unnamed_bands_are_asked_about_and_then_give_the_right_index(bands, plots):
    assert "--band-names" in plots(bands, "--bands", "3,2,1", expect=2)
    assert plots(bands, "--band-names", bands) == {"ndvi": 0.8}


@pytest.mark.parametrize("bands", [FIVE, EDGE_LAST])
def test_near_infrared_is_told_from_the_red_edge_in_either_order(bands, plots):
    assert plots(bands, "--bands", "3,2,1") == {"ndvi": 0.8}
    assert "--band-names" in plots(bands, "--bands", "3,2,1", "--index", "ndre", expect=2)
    assert plots(bands, "--band-names", bands, "--index", "ndre") == {"ndvi": 0.8, "ndre": 0.2}


def test_the_only_band_beside_the_colours_is_near_infrared_if_it_behaves_so(plots):
    assert "--band-names" in plots("blue,green,red,thermal", "--bands", "3,2,1", expect=2)
    assert plots("blue,green,red,nir", "--bands", "3,2,1") == {"ndvi": 0.8}


@pytest.mark.parametrize(
    ("bands", "options"),
    [(EDGE_LAST, ("--bands", "1,2,3,5,4")), (EDGE_LAST, ("--band-names", EDGE_LAST)), (FIVE, ())],
)
def test_a_run_s_own_bands_give_their_roles(bands, options, plots, tmp_path, monkeypatch):
    monkeypatch.setattr("agriuq.geo.input_spec._SCALE_TOLERANCE", np.inf)
    found = plots(bands, *options, "--index", "ndre", model=MULTISPECTRAL)
    assert found == {"ndvi": 0.8, "ndre": 0.2}
    used = tiny.read_json(tmp_path / "out/f_summary.json")["bands"]
    assert used == ([1, 2, 3, 5, 4] if options else None)


def test_a_run_s_order_is_not_assumed_against_the_pixels(plots):
    assert "--band-names" in plots(EDGE_LAST, model=MULTISPECTRAL, expect=2)


@pytest.mark.parametrize("edges", [("Red edge", "Red edge-705"), ("RE", "705 nm")])
def test_the_plain_name_is_the_usual_red_edge(edges, plots):
    names = "B", "G", "R", *edges, "NIR"
    found = plots("blue,green,red,red_edge,low_edge,nir", "--index", "ndre", names=names)
    assert found == {"ndvi": 0.8, "ndre": 0.2}


def test_two_bands_of_one_role_are_asked_about(plots):
    bands = "blue,green,red,red_edge,low_edge,nir"
    names = "B", "G", "R", "Red edge-717", "Red edge-705", "NIR"
    said = plots(bands, "--index", "ndre", names=names, expect=2)
    assert "4 (red edge-717), 5 (red edge-705) could each" in said and "--band-names" in said
    chosen = "--band-names", bands.replace("low_edge", "other")
    assert plots(bands, "--index", "ndre", *chosen, names=names)["ndre"] == 0.2


def test_bands_that_only_stand_in_for_colours_keep_their_roles(plots):
    names = "NIR", "Red", "Green"
    assert plots("nir,red,green", "--bands", "1,2,3", names=names) == {"ndvi": 0.8}


def test_bands_that_contradict_the_descriptions_settle_nothing(plots):
    names = "Blue", "Green", "Red", "NIR"
    assert "needs red" in plots("blue,green,red,nir", "--bands", "1,2,3", names=names, expect=2)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("blue,green,red,nir", "has 5 bands, and --band-names"),
        ("blue,green,red,rededeg,nir", "Did you mean red_edge"),
        ("pan,green,red,red_edge,nir", "The model takes red, green, blue"),
    ],
)
def test_names_that_do_not_fit_are_refused(names, message, plots):
    assert message in plots(FIVE, "--band-names", names, expect=2)


def test_a_folder_with_a_file_for_each_band_is_no_season(run, tmp_path):
    for band in ("red", "green", "blue"):
        write_stack(tmp_path / f"bands/2026-06-01_{band}.tif", band)
    said = tiny.cli("plots", run, tmp_path / "bands", "--grid", 1, "--out", tmp_path, expect=2)
    assert "rio stack" in said.err and "--band-names blue,green,red" in said.err
