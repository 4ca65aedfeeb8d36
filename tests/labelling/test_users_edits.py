"""That the edits of a project keep all that a user has added in QGIS or labelme."""

import json
from dataclasses import replace

import numpy as np
import pyogrio.raw
import pytest
import shapely
import yaml
from rasterio.crs import CRS
from scipy import ndimage

from agriuq.datasets.weak.strokes import Stroke
from agriuq.datasets.weak.windows import is_untouched, read_windows
from agriuq.errors import BusyError
from agriuq.geo.grid import reproject
from agriuq.labelling.edits import edited_config
from tests import gis, tiny
from tests.labelling.fields import IMAGE, TRUTH, on_ground, write_mosaic, write_vectors
from tests.labelling.projects import classes, open_project, painted, state, stroke

LINE = [(5, 100.3), (650, 100.3)]


@pytest.fixture
def project(tmp_path):
    return open_project(write_mosaic(tmp_path), tmp_path / "project")


@pytest.fixture
def on_photos(tmp_path):
    return open_project(tiny.save(tmp_path / "photos/a.png", IMAGE).parent, tmp_path / "project")


def in_window(project, left, top, right, bottom, number=1):
    window = project.window(number).window
    return shapely.box(
        window.left + left, window.top + top, window.left + right, window.top + bottom
    )


def draw_plant(project, box, name="plant", **values):
    (shape,) = on_ground([shapely.MultiPolygon([in_window(project, *box)])])
    file = project.folder / "windows.gpkg"
    return gis.add_feature(file, "window_labels", shape, **{"class": name}, **values)


def plants_in(project):
    sample = read_windows(project.folder, project.config.data, [project.window(1)]).samples[0]
    found = sample.read_all_labels()
    return len(np.unique(found.instances.mask[found.labels > 0]))


def test_strokes_keep_ids_columns_layers_and_styles(project):
    file = project.folder / "strokes.gpkg"
    for row in (100.3, 200.3, 300.3):
        project.paint(stroke(project, [(5, row), (650, row)]))
    gis.sql(file, "DELETE FROM strokes WHERE fid = 1")
    gis.sql(file, "ALTER TABLE strokes ADD visits MEDIUMINT")
    gis.sql(file, "ALTER TABLE strokes ADD seen DATE")
    gis.sql(file, "UPDATE strokes SET visits = 7, seen = '2026-06-01' WHERE fid = 2")
    write_vectors(file, on_ground([shapely.Point(9, 9)]), layer="notes", text=["wet"])
    gis.add_style(file)
    before = gis.schema(file)

    project = open_project(project.field.images[0].path, project.folder)
    project.paint(stroke(project, LINE))
    project.erase(stroke(project, [(300, 150), (300, 250)], width=20))
    classes(project).name(1, "crop")
    rows = "SELECT fid, class, visits, seen FROM strokes"
    expected = [(2, "crop", 7, "2026-06-01"), (3, "crop", None, None), (4, "crop", None, None)]
    assert gis.sql(file, rows) == expected and painted(project)[200, 300] == -1
    project.erase(stroke(project, [(0, 200), (700, 200)], width=20))
    assert gis.sql(file, rows) == expected[1:]
    project.history.undo()
    assert gis.sql(file, rows) == expected and gis.schema(file) == before
    assert gis.sql(file, "SELECT text FROM notes") == [("wet",)]
    assert gis.sql(file, "SELECT styleQML FROM layer_styles") == [("<qgis/>",)]

    # GDAL finds the new feature by its count, its extent and the spatial index.
    info = pyogrio.read_info(file, "strokes")
    lines = shapely.from_wkb(pyogrio.raw.read(file, "strokes")[2])
    assert info["features"] == 3
    assert shapely.box(*info["total_bounds"]).buffer(1e-6).covers(shapely.union_all(lines))
    (near,) = on_ground([shapely.box(50, 90, 60, 110)])
    assert pyogrio.raw.read(file, "strokes", bbox=near.bounds, return_fids=True)[1].tolist() == [4]


def test_a_layer_that_was_saved_in_another_crs_and_type_stays_so(project):
    file, crs = project.folder / "strokes.gpkg", CRS.from_epsg(4326)
    lines = reproject(
        on_ground([shapely.LineString(LINE)]), CRS.from_user_input(tiny.PLACE["crs"]), crs
    )
    file.unlink()
    columns = [np.array(["plant"], object), np.array([0.05]), np.array([3])]
    names = ["Class", "Width", "n"]
    pyogrio.raw.write(
        file, shapely.to_wkb(lines), columns, names, crs="EPSG:4326", geometry_type="LineString"
    )
    project.refresh()
    project.erase(stroke(project, [(300, 0), (300, 200)], width=20))
    project.paint(stroke(project, [(5, 200.3), (650, 200.3)]))
    meta, _, wkb, values = pyogrio.raw.read(file)
    assert (meta["crs"], list(meta["fields"])) == ("EPSG:4326", names)
    assert [shape.geom_type for shape in shapely.from_wkb(wkb)] == ["LineString"] * 3
    assert values[2][:2].tolist() == [3, 3]
    assert painted(project)[[100, 100, 100, 200], [50, 300, 600, 300]].tolist() == [1, -1, 1, 1]


def test_saves_in_a_gis_show_while_it_edits_and_painting_goes_on(project):
    file = project.folder / "strokes.gpkg"
    project.paint(stroke(project, LINE))
    with gis.held_open(file) as qgis:
        project.refresh()
        qgis.run("UPDATE strokes SET class = 'soil'")
        project.refresh()
        assert painted(project)[100, 50] == 0
        project.paint(stroke(project, [(5, 200.3), (650, 200.3)]))
        qgis.run("BEGIN IMMEDIATE")
        qgis.run("UPDATE strokes SET class = 'weed' WHERE fid = 2")
        with pytest.raises(BusyError, match="is writing to"):
            project.paint(stroke(project, [(5, 300.3), (650, 300.3)]))
        qgis.run("COMMIT")
        qgis.kill()
    project.refresh()
    assert [s.name for s in project.strokes] == ["soil", "weed"] and "weed" in project.names


def test_a_rename_that_is_refused_changes_nothing(project):
    project.paint(stroke(project, LINE))
    project.draft_window(1, np.eye(*project.window(1).window.shape, dtype=np.uint8))
    before = state(project)
    with gis.held_open(project.folder / "windows.gpkg") as qgis:
        qgis.run("BEGIN IMMEDIATE")
        project.refresh()
        with pytest.raises(BusyError):
            classes(project).name(1, "crop")
    assert state(open_project(project.field.images[0].path, project.folder)) == before


def test_windows_keep_ids_columns_and_plants_that_touch(project):
    file = project.folder / "windows.gpkg"
    for layer in ("check_windows", "window_labels"):
        gis.sql(file, f"ALTER TABLE {layer} ADD note TEXT")
    gis.sql(file, "UPDATE check_windows SET note = 'w' || window")
    gis.sql(file, "DELETE FROM check_windows WHERE window = 3")
    write_vectors(file, on_ground([shapely.Point(9, 9)]), layer="notes", text=["wet"])
    draw_plant(project, (2, 2, 12, 12), note="left")
    draw_plant(project, (12, 2, 22, 12), note="right")
    project.refresh()
    frames = gis.sql(file, "SELECT fid, geom, window, note FROM check_windows")
    plants = gis.sql(file, "SELECT fid, geom, note FROM window_labels")

    project.draft_window(1, np.ones(project.window(1).window.shape, np.uint8))
    project.confirm_window(1)
    classes(project).name(1, "crop")
    classes(project).name(2, "weed")
    project.confirm_window(1)
    assert gis.sql(file, "SELECT fid, geom, note FROM window_labels") == plants
    assert gis.sql(file, "SELECT fid, geom, window, note FROM check_windows") == frames

    project.paint_window(1, Stroke("field.tif", in_window(project, 2, 2, 22, 12), 0, "weed"))
    assert gis.sql(file, "SELECT fid, geom, note FROM window_labels") == plants
    project.paint_window(1, Stroke("field.tif", in_window(project, 8, 12, 20, 15), 0, "weed"))
    assert plants_in(project) == 2
    project.paint_window(1, Stroke("field.tif", in_window(project, 4, 0, 5, 14), 0, "soil"))
    rows = gis.sql(file, "SELECT fid, class, note FROM window_labels")
    assert rows == [(1, "weed", "left"), (2, "weed", "right"), (3, "weed", "left")]
    assert plants_in(project) == 3


def test_a_rename_keeps_the_crop_if_the_soil_is_not_first(project):
    draw_plant(project, (2, 2, 12, 12))
    config = project.folder / "config.yaml"
    settings = yaml.safe_load(config.read_text())
    settings["data"]["classes"] = dict(reversed(settings["data"]["classes"].items()))
    config.write_text(yaml.safe_dump(settings, sort_keys=False))
    project.refresh()
    classes(project).name(0, "crop")
    project.paint_window(1, Stroke("field.tif", in_window(project, 20, 20, 25, 25), 0, "crop"))
    assert gis.sql(project.folder / "windows.gpkg", "SELECT class FROM window_labels") == [
        ("crop",),
        ("crop",),
    ]
    assert (project.window_labels(1) == project.names.index("crop")).sum() == 125


def test_labelme_files_keep_their_flags_groups_and_keys(on_photos):
    project = on_photos
    project.paint(stroke(project, LINE))
    project.draft_window(1, np.zeros(project.window(1).window.shape, np.uint8))
    files = project.folder / "strokes/a.png.json", project.folder / "windows/window_001.json"
    own = {"group_id": 4, "flags": {"sick": True}, "description": "mine", "label": "plant"}
    boxes = [own | {"shape_type": "rectangle", "points": [[x, 2], [x + 10, 12]]} for x in (2, 12)]
    for file in files:
        content = json.loads(file.read_text())
        shapes = [entry | own for entry in content["shapes"]] + boxes
        flags = content["flags"] | {"rainy": True}
        file.write_text(json.dumps(content | {"shapes": shapes, "flags": flags, "by": "me"}))
    project.refresh()

    project.paint(stroke(project, [(5, 200.3), (650, 200.3)]))
    project.erase(stroke(project, [(20, 0), (20, 150)], width=2))
    project.confirm_window(1)
    project.paint_window(1, Stroke("a.png", in_window(project, 20, 2, 22, 12), 0, "soil"))
    classes(project).name(1, "crop")
    for file, count in zip(files, (4, 2), strict=True):
        content = json.loads(file.read_text())
        assert content["flags"]["rainy"] and content["by"] == "me"
        kept = [e for e in content["shapes"] if e.items() >= (own | {"label": "crop"}).items()]
        assert len(kept) == count and boxes[0] | {"label": "crop"} in kept
    assert (painted(project)[[5, 100], 20] == -1).all() and project.window_labels(1).sum() == 180


@pytest.mark.parametrize("kind", ["project", "on_photos"])
def test_a_window_gets_exactly_what_is_painted_and_its_patches_stay_plants(kind, request):
    project, random = request.getfixturevalue(kind), np.random.default_rng(0)
    classes(project).name(2, "weed")
    window = project.window(1)
    project.draft_window(1, TRUTH[window.window.slices])
    expected = project.window_labels(1).copy()
    assert is_untouched(project.window(1), expected)
    for _ in range(15):
        (left, top), (width, height) = random.integers(0, 45, 2), random.integers(1, 30, 2)
        label = int(random.integers(3))
        box = in_window(project, left, top, left + width, top + height)
        project.paint_window(1, Stroke(window.image, box, 0, project.names[label]))
        expected[top : top + height, left : left + width] = label
        assert (project.window_labels(1) == expected).all()
        patches = sum(ndimage.label(expected == label)[1] for label in (1, 2))
        assert plants_in(project) >= patches
    assert not is_untouched(project.window(1), expected)


def test_undoing_a_rename_or_a_class_reaches_later_drafts(project):
    classes(project).name(2, "weed")
    classes(project).name(1, "crop")
    draft = np.resize(np.uint8([0, 1, 0, 2]), project.window(1).window.shape[1])
    project.draft_window(1, np.tile(draft, (project.window(1).window.shape[0], 1)))
    project.history.undo()
    assert (project.window_labels(1)[0] == draft).all()
    project.history.undo()
    assert project.names == ["soil", "plant"]
    assert (project.window_labels(1)[0] == draft.clip(0, 1)).all()
    project.history.redo()
    project.history.redo()
    assert (
        project.names == ["soil", "crop", "weed"] and (project.window_labels(1)[0] == draft).all()
    )


def test_a_window_that_a_user_draws_renumbers_no_other(project):
    file = project.folder / "windows.gpkg"
    gis.sql(file, "DELETE FROM check_windows WHERE window = 1")
    (shape,) = on_ground([shapely.MultiPolygon([shapely.box(0, 0, 9, 9)])])
    gis.add_feature(file, "check_windows", shape)
    before = project.windows[1:]
    project.refresh()
    assert project.windows[:-1] == before
    project.change_window(replace(project.window(31), checked=True))
    assert gis.sql(file, "SELECT fid, window FROM check_windows WHERE checked") == [(31, 31)]


@pytest.mark.parametrize(
    "text",
    [
        "# Trial 7\ndata:\n  root: a  # here\n  classes:\n    x: 0\n    y: 1  # last\n# end\n",
        "# Trial 7\r\ndata: {root: a, classes: {x: 0, y: 1}}  # here # last # end\r\n",
    ],
)
def test_a_config_keeps_its_comments(text):
    data = {"root": "ö: #", "classes": {"y": 0, "no": "#00ff00"}, "nodata": 0}
    wanted = {"data": data, "train": {"steps": 5}}
    edited = edited_config(text, wanted)
    assert yaml.safe_load(edited) == wanted
    assert list(yaml.safe_load(edited)["data"]["classes"]) == ["y", "no"]
    assert all(comment in edited for comment in ("# Trial 7", "# here", "# last", "# end"))
    assert edited.count("\r") == (edited.count("\n") if "\r" in text else 0)


def test_a_config_changes_only_in_the_lines_of_its_changed_keys():
    text = """# Trial 7
---
task: segmentation # as ever
data:
  block: 064
  classes:
    1: 0 # bare
    maize: 1 # sown in May

# Short, for a first look.
train: {lr: 1e-3, crop: ~}
"""
    data = {"block": 64, "classes": {"1": 0, "crop!": 1, "weed": 2}, "windows": "a.gpkg"}
    wanted = {"task": "classification", "data": data, "train": {"lr": 0.001, "crop": None}}
    expected = text.replace("segmentation", '"classification"').replace("maize", "crop!")
    expected = expected.replace("May\n", 'May\n    weed: 2\n  windows: "a.gpkg"\n')
    assert edited_config(text, wanted) == expected
