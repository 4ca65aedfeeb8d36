"""That a project belongs to its flight and to its folder, wherever those are."""

import json
import shutil

import numpy as np
import pytest
import rasterio
import shapely

from agriuq import UserError
from agriuq.config.parsing import read_config, validate
from agriuq.datasets.loading import open_checked_windows, open_dataset
from agriuq.demo.field import draw_field
from tests import tiny
from tests.labelling.fields import IMAGE, TRUTH, on_ground, write_mosaic, write_vectors
from tests.labelling.projects import classes, open_project, painted, stroke


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def data_of(folder):
    return validate(read_config(folder / "config.yaml"), "").data


@pytest.fixture
def released(tmp_path):
    """The released projects, with absolute paths as they were written."""
    folder = shutil.copytree(tiny.ROOT / "tests/projects", tmp_path / "trial")
    for config in folder.glob("*/config.yaml"):
        text = config.read_text().replace("root: .", f"root: {config.parent}")
        config.write_text(text.replace("images: ..", f"images: {folder}"))
    return folder


@pytest.mark.parametrize("place", ["in place", "moved", "copied", "copied alone"])
@pytest.mark.parametrize(
    ("name", "images", "checked", "pixels"),
    [
        ("on_mosaic", "field.tif", 9, [18915, 3341, 1255]),
        ("on_photos", "photos", 1, [5776, 1534, 0]),
    ],
)
def test_a_released_project_opens_whole(released, place, name, images, checked, pixels, tmp_path):
    source, folder, before = released / images, released / name, contents(released)
    if place == "copied alone":
        folder = shutil.copytree(folder, tmp_path / "desk/mine")
    elif place != "in place":
        trial = (shutil.move if place == "moved" else shutil.copytree)(released, tmp_path / "new")
        source, folder = trial / images, trial / name
    data = data_of(folder)
    assert (data.root, data.images) == (str(folder), str(source))
    assert len(open_checked_windows(data).samples) == checked

    project = open_project(source, folder)
    assert project.names == ["soil", "crop", "weed"]
    assert [(painted(project) == label).sum() for label in (1, 2)] == [7000, 1441]
    labels = [project.window_labels(w.number).ravel() for w in project.windows if w.checked]
    assert len(labels) == checked
    assert np.bincount(np.concatenate(labels), minlength=3).tolist() == pixels
    classes(project).name(1, "maize")
    project.paint(stroke(project, [(0, 0.3), (190, 190.3)], "maize"))
    assert [entry.name for entry in open_dataset(data_of(folder)).classes][1] == "maize"
    assert "copied" not in place or contents(released) == before


@pytest.mark.parametrize(("name", "images"), [("on_mosaic", "field.tif"), ("on_photos", "photos")])
def test_a_released_project_adopts_its_flight_and_refuses_the_next(released, name, images):
    open_project(released / images, released / name)
    for file in (released / "field.tif", released / "photos/a.jpg"):
        with rasterio.open(file) as raster:
            other, place = draw_field(*raster.shape, 99)[0], raster.transform
        if file.suffix == ".tif":
            tiny.write_raster(file, other, transform=place)
        else:
            tiny.save(file, other)
    before = contents(released)
    with pytest.raises(UserError, match="is not the image that"):
        open_project(released / images, released / name)
    assert contents(released) == before
    config = released / name / "config.yaml"
    assert (
        "is not the image that" in tiny.cli("train", config, "--out", released / "r", expect=2).err
    )


@pytest.mark.parametrize(("name", "images"), [("on_mosaic", "field.tif"), ("on_photos", "photos")])
def test_a_saved_record_still_knows_its_flight(released, name, images):
    record = tiny.read_json(released / f"{name}.flight.json")
    for entry in record.values():
        entry["digest"] = None  # So that the pixels are compared.
    (released / name / "windows.flight.json").write_text(json.dumps(record))
    assert open_project(released / images, released / name).windows


def test_a_users_own_config_is_not_taken_for_a_projects(tmp_path):
    folder = write_mosaic(tmp_path / "field").parent
    line = on_ground([shapely.LineString([(10, 100), (300, 100)])])
    write_vectors(folder / "mine.gpkg", line, layer="strokes", name=["plant"], width=[0.1])
    (tmp_path / "strokes").mkdir()
    data = {"format": "geo", "root": str(folder), "images": "field.tif", "labels": "strokes"}
    data |= {"strokes": True, "draft": "exg", "windows": "windows.gpkg"}
    (tmp_path / "config.yaml").write_text(json.dumps({"data": data}))
    assert open_dataset(data_of(tmp_path)).strokes == 1


def test_photos_that_were_replaced_before_there_was_a_record_are_refused(released):
    photo = released / "photos/a.jpg"
    tiny.save(photo, np.asarray(tiny.Image.open(photo))[::-1])
    with pytest.raises(UserError, match="labels of another flight"):
        open_project(photo.parent, released / "on_photos")


def test_a_flight_is_known_by_its_pixels_and_their_place(tmp_path):
    mosaic, folder = write_mosaic(tmp_path / "may"), tmp_path / "project"
    project = open_project(mosaic, folder)
    project.draft_window(1, np.zeros(project.window(1).window.shape, np.uint8))
    project.confirm_window(1)

    with rasterio.open(mosaic, "r+") as raster:
        raster.build_overviews([2, 4])
    project.refresh()
    smaller = write_mosaic(tmp_path / "small", compress="jpeg", jpeg_quality=85)
    assert open_project(smaller.rename(smaller.with_name("b.tif")), folder).window(1).checked

    project = open_project(mosaic, folder)
    weeded = np.where((TRUTH == 1)[..., None], np.median(IMAGE[TRUTH == 0], 0), IMAGE)
    shifted = tiny.PLACE["transform"] @ rasterio.Affine.translation(3, 0)
    for pixels, place in ((weeded.astype(np.uint8), {}), (IMAGE, {"transform": shifted})):
        tiny.write_raster(mosaic, pixels, **place)
        for use in (project.refresh, lambda: open_checked_windows(data_of(folder))):
            with pytest.raises(UserError, match=r"delete \S+windows.flight.json"):
                use()
