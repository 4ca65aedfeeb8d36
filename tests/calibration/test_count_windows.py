"""`calibrate` on images that have a point on each plant, and no class labels."""

import shutil

import numpy as np
import pytest
import shapely

import agriuq
from agriuq.calibration.guarantee import load_errors
from agriuq.run.saved_run import Run
from tests import clicks, tiny
from tests.field.test_plots import on_ground
from tests.labelling.fields import write_vectors

IMAGE, POINTS = clicks.draw_stand(288, 432, 500)
SIDE = 72


def write_windows(file, places, side, shapes):
    """Checked windows in the cells of a grid with those numbers, and their labels."""
    corners = side * np.array(np.divmod(places, IMAGE.shape[0] // side)) + [[8], [0]]
    boxes = shapely.box(*corners, *corners + side)
    write_vectors(file, on_ground(boxes), layer="check_windows", checked=[True] * len(boxes))
    write_vectors(file, on_ground(shapes), layer="labels", name=["plant"] * len(shapes))
    return shapely.contains_xy(boxes[:, None], *POINTS.T).sum(1)


def calibrated(run, folder, **changes):
    """A copy of the run, calibrated on the windows in a folder, and what `calibrate` said."""
    tiny.write_raster(folder / "field/f.tif", IMAGE)
    copy = shutil.copytree(run, folder / "run")
    Run.open(copy).updated(**changes).save()
    keys = f"data.root={folder}/field", f"data.windows={folder}/windows.gpkg", "data.format=geo"
    return copy, tiny.cli("calibrate", copy, *(f"--set={key}" for key in keys))


def plots(run, folder):
    tiny.cli("plots", run, folder / "field/f.tif", "--grid=1.44", "--count=plant", "--out", folder)
    return tiny.read_csv(folder / "f_plots.csv")


def test_count_windows_correct_a_biased_count_and_give_it_intervals(counting_run, tmp_path):
    true = write_windows(tmp_path / "windows.counts.gpkg", range(12), SIDE, shapely.points(POINTS))
    (centres,) = Run.open(counting_run).manifest.centres
    blind = centres.model_copy(update={"threshold": 1.5})
    run, said = calibrated(counting_run, tmp_path, centres=[blind])
    errors = load_errors(agriuq.load(run))
    assert errors.conformal is None and errors.windows is None
    assert (errors.counts[1].counts + errors.counts[1].errors).tolist() == true.tolist()
    assert errors.tolerance.count_drifts[:, 1].max() > 0.1 and not errors.tolerance.losses.any()
    assert f"{true.sum()} are labelled" in said.out and "temperature" not in said.out
    column, row = (POINTS // 144).astype(int).T
    for plot, count in zip(plots(run, tmp_path), np.bincount(3 * row + column), strict=True):
        low, found, high = (int(plot[f"plant_count{end}"]) for end in ("_low", "", "_high"))
        assert low <= count <= high <= low + 4 and abs(found - count) <= 1


@pytest.mark.parametrize("cover_windows", [0, 9])
def test_cover_has_intervals_only_from_windows_of_its_own(cover_windows, counting_run, tmp_path):
    write_windows(tmp_path / "windows.counts.gpkg", range(10), SIDE, shapely.points(POINTS))
    if cover_windows:
        discs = shapely.buffer(shapely.points(POINTS), 5)
        write_windows(tmp_path / "windows.gpkg", range(30, 30 + cover_windows), 48, discs)
    run, said = calibrated(counting_run, tmp_path, has_cover=True)
    errors, rows = load_errors(agriuq.load(run)), plots(run, tmp_path)
    assert len(errors.counts[1].errors) == 10  # A drafted outline may hold several plants.
    assert all(row["plant_count_high"] and row["plant_cover"] for row in rows)
    assert {bool(row["plant_cover_high"]) for row in rows} == {bool(cover_windows)}
    if cover_windows:
        assert len(errors.conformal.errors) == len(errors.windows.places) == cover_windows
    else:
        assert "Cover gets no intervals" in said.err and "fit no temperature" in said.out
        assert "calibrat" in tiny.cli("info", run).out.lower()
        spray = "spray", run, tmp_path / "field/f.tif", "--class=plant", "--cell=0.2", "--out"
        assert "points alone" in tiny.cli(*spray, tmp_path / "spray", expect=2).err
