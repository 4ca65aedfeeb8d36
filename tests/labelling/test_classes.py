"""Removing, merging and recolouring a project's classes, and choosing its crop."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import shapely
import yaml

from agriuq.classes import default_colour
from agriuq.datasets.loading import open_dataset
from agriuq.datasets.weak.strokes import Stroke
from agriuq.datasets.weak.windows import is_untouched, read_windows
from agriuq.geo.windows import Window
from agriuq.hardware import choose_hardware
from agriuq.labelling.app.project_state import project_state
from agriuq.labelling.class_record import likely_crop
from agriuq.labelling.edits import InvalidEditError
from agriuq.labelling.live_model import LiveModel
from tests import gis, tiny
from tests.labelling.fields import IMAGE, TRUTH, places
from tests.labelling.projects import classes, clicks, open_project, painted, reopened, state, stroke
from tests.labelling.seasons import open_season, write_flights

pytestmark = pytest.mark.usefixtures("few_sampled_blocks")
NAMES = ["soil", "plant", "crop", "weed"]


def stripes(window, *labels):
    """Labels with a stripe of each class. The stripes touch."""
    drawn = np.zeros(window.window.shape, np.uint8)
    for place, label in enumerate(labels):
        drawn[4:12, 4 + 6 * place : 10 + 6 * place] = label
    return drawn


def free_block(project):
    return next(
        block.window
        for block in project.field.sampled
        if not any(block.window.intersects(w.window) for w in project.all_windows)
    )


def fill(project):
    """Give a project a stroke of each class, two checked windows and a drafted one."""
    block = free_block(project)
    for row, name in enumerate(NAMES, 1):
        y = block.top + 8 * row
        project.paint(stroke(project, [(block.left + 5, y), (block.left + 30, y)], name, 3))
    for number, labels in ((1, (1, 2, 3)), (2, (2,))):
        window = project.window(number)
        project.change_window(replace(window, checked=True), stripes(window, *labels))
    project.draft_window(3, stripes(project.window(3), 1, 3))


def count(project, labels):
    """Confirm a square and a count window, each with twelve dots of each of those classes."""
    image, block = project.field.images[0].name, free_block(project)

    def dots(window):
        corner = np.array([window.left + 2.5, window.top + 2.5])
        return {n: corner + [(2 * x, 2 * n) for x in range(12)] for n in labels}

    clicks(project).confirm_area(image, block, dots(block))
    clicks(project).draft_count_window(1, dots(project.count_window(1).window))
    clicks(project).confirm_count_window(1)


@pytest.fixture(scope="module", params=["field.tif", "photos"])
def filled(request, tmp_path_factory):
    trial = tmp_path_factory.mktemp("trial")
    if request.param == "photos":
        tiny.save(trial / "photos/a.png", IMAGE)
    else:
        tiny.write_raster(trial / "field.tif", IMAGE)
    project = open_project(trial / request.param, trial / "project")
    for index in (2, 3):
        classes(project).name(index, NAMES[index])
    fill(project)
    text = project.config_file.read_text().replace("  classes:", "  # mine\n  classes:")
    project.config_file.write_text(text)
    return trial / request.param


@pytest.fixture
def project(filled, tmp_path):
    trial = shutil.copytree(filled.parent, tmp_path / "trial")
    return open_project(trial / filled.name, trial / "project")


def everything(project):
    counts = [(w.checked, set(project.window_dots(w.number))) for w in project.count_windows]
    clicked = set(project.dots), project.counted_areas, project.config.data.points
    return state(project), project.classes, project.crop, counts, clicked


def require_undoable(project, before):
    after = everything(project)
    assert everything(reopened(project)) == after != before
    assert not open_dataset(project.config.data).problems
    assert "# mine" in project.config_file.read_text()
    project.history.undo()
    assert everything(project) == before
    project.history.redo()
    assert everything(project) == after


def checked(windows):
    return [window.number for window in windows if window.checked]


def test_a_merge_relabels_all_and_keeps_touching_plants_apart(project):
    count(project, [1, 3])
    before, strokes, labels = everything(project), painted(project), project.window_labels(1)
    assert classes(project).merge(1, 3) == []
    # The draft's plants follow the merge, so its target becomes the second class.
    assert project.names == ["soil", "weed", "crop"] and project.crop == 2
    new = np.array([0, 1, 2, 1, -1])
    assert (painted(project) == new[strokes]).all()
    assert (project.window_labels(1) == new[labels]).all()
    assert checked(project.windows) == [1, 2] and checked(project.count_windows) == [1]
    assert [dot.name for dot in (*project.dots, *project.window_dots(1))] == ["weed"] * 48
    assert is_untouched(project.window(3), project.window_labels(3))
    sample = read_windows(project.folder, project.config.data, [project.window(3)]).samples[0]
    assert len(np.unique(sample.read_all_labels().labels)) == 2
    require_undoable(project, before)


def test_merged_outlines_stay_two_with_the_users_columns(project):
    if project.field.images[0].is_mosaic:
        file = project.folder / "windows.gpkg"
        gis.sql(file, "ALTER TABLE window_labels ADD note TEXT DEFAULT 'mine'")

        def shapes():
            return gis.sql(file, "SELECT fid, geom, note FROM window_labels")
    else:

        def shapes():
            content = json.loads((project.folder / "windows/window_001.json").read_text())
            return [entry | {"label": ""} for entry in content["shapes"]]

    project.refresh()
    before = shapes()
    classes(project).merge(3, 2)
    assert shapes() == before and set(project.window_labels(1).flat) == {0, 1, 2}


def test_a_merge_with_a_class_that_has_no_dots_unconfirms_the_counts(project):
    count(project, [2])
    before = everything(project)
    assert len(classes(project).merge(3, 2)) == 2
    assert not (checked(project.count_windows) or project.counted_areas)
    assert len(project.dots) == 12 and not project.config.data.points
    assert checked(project.windows) == [1, 2]
    require_undoable(project, before)


@pytest.mark.parametrize("counted", [[3], [2, 3]])
def test_a_removal_unticks_the_windows_that_had_the_class(project, counted):
    count(project, counted)
    before, strokes = everything(project), painted(project)
    notes = classes(project).remove(3)
    assert notes[0] == "2 windows need checking again, where there was weed."
    assert (painted(project) == np.where(strokes == 3, -1, strokes)).all()
    assert checked(project.windows) == [2] and not checked(project.count_windows)
    assert (project.window_labels(1) == stripes(project.window(1), 1, 2, 1)).all()
    stays_counted = counted != [3]
    assert {dot.name for dot in (*project.dots, *project.window_dots(1))} <= {"crop"}
    assert len(project.counted_areas) == bool(project.config.data.points) == stays_counted
    require_undoable(project, before)


def test_merging_into_the_background_leaves_no_dot_on_it(project):
    count(project, [2, 3])
    before = everything(project)
    classes(project).merge(3, 0)
    assert {dot.name for dot in (*project.dots, *project.window_dots(1))} == {"crop"}
    assert (project.window_labels(1) == stripes(project.window(1), 1, 2, 0)).all()
    require_undoable(project, before)


def test_a_new_class_gets_a_free_colour_and_a_renamed_one_keeps_its_own(project):
    colours = [entry.colour for entry in project.classes]
    classes(project).name(0, "earth")
    assert [entry.colour for entry in project.classes] == colours
    classes(project).remove(1)
    classes(project).recolour(0, default_colour(1))
    for name in ("grass", "stone"):
        classes(project).name(len(project.names), name)
    assert project.names == ["earth", "crop", "weed", "grass", "stone"]
    assert [entry.colour for entry in project.classes] == [*map(default_colour, range(1, 6))]


def test_a_renamed_soil_stays_the_soil_when_the_first_command_is_repeated(tmp_path, caplog):
    mosaic = tiny.write_raster(tmp_path / "field.tif", IMAGE)
    command = mosaic, tmp_path / "project", "data.classes=[soil,crop]"
    project = open_project(*command)
    project.paint(stroke(project, [(1, 1), (90, 90)], "soil"))
    classes(project).name(0, "earth")
    project = open_project(*command)
    assert project.labels_of(project.strokes) == {"earth": 0} and "is ignored" in caplog.text
    classes(project).name(2, "weed")
    assert project.names == ["earth", "crop", "weed"]
    assert [entry.colour for entry in project.classes] == [*map(default_colour, range(3))]


def test_the_crop_lasts_and_follows_its_class(project):
    assert project.crop == 2
    classes(project).choose_crop(3)
    classes(project).name(3, "beet")
    assert reopened(project).crop == 3
    classes(project).remove(1)
    assert project.names == ["soil", "beet", "crop"] and project.crop == 1
    for _ in range(3):
        project.history.undo()
    assert project.crop == 2


@pytest.mark.parametrize(
    ("names", "taught", "crop"),
    [
        ("soil plant", [], "plant"),
        ("soil weed crop", [], "crop"),
        ("soil weed maize", [], "maize"),
        ("soil plant potato weed", [2, 3], "potato"),
        ("soil plant thistle grass", [2, 3], "plant"),
        ("soil plant weed", [2], "plant"),
        ("soil weeds", [], "weeds"),
    ],
)
def test_a_project_without_a_choice_has_a_likely_crop(names, taught, crop):
    assert names.split()[likely_crop(names.split(), taught)] == crop


def test_what_would_break_a_project_is_refused(project):
    edits, before = classes(project), everything(project)
    for edit, arguments, message in [
        (edits.remove, [0], "background"),
        (edits.remove, [4], "is gone"),
        (edits.merge, [0, 1], "background"),
        (edits.merge, [2, 2], "another class"),
        (edits.choose_crop, [0], "background"),
        (edits.recolour, [1, project.classes[2].colour], "crop has that colour"),
        (edits.name, [4, "ignore"], "another name"),
        (edits.name, [2, "Ground"], "another name"),
    ]:
        with pytest.raises(InvalidEditError, match=message):
            edit(*arguments)
    assert everything(project) == before and not project.history.next_undo
    edits.remove(3)
    edits.remove(2)
    with pytest.raises(InvalidEditError, match="only class"):
        edits.remove(1)


def test_the_history_says_what_was_undone_and_where(project):
    window = project.window(2).window
    box = shapely.box(window.left + 20, window.top + 20, window.left + 24.5, window.top + 22.5)
    project.paint_window(2, Stroke(project.window(2).image, box, 0, "weed"))
    classes(project).name(3, "grass")
    project.history.undo()
    project.history.undo()
    place = {"top": window.top + 20, "left": window.left + 20}
    place |= {"image": 0, "bottom": window.top + 23, "right": window.left + 25}
    title = "the click on weed in check window 2"
    last = {"serial": 2, "text": f"Undone: {title}.", "place": place, "window": 2, "isCount": False}
    assert project_state(project)["history"] == {"undo": None, "redo": title, "last": last}
    project.history.redo()
    history = project_state(project)["history"]
    assert (history["undo"], history["redo"]) == (title, "the renaming of weed to grass")
    assert history["last"] == last | {"serial": 3, "text": f"Redone: {title}."}


def test_the_eraser_takes_a_clicked_plant_whole(project):
    image, block, before = project.field.images[0].name, free_block(project), painted(project)
    x, y = block.left, block.top + 40
    project.paint(Stroke(image, shapely.box(x + 30, y, x + 40, y + 10), 0, "crop"))
    kept = painted(project)
    project.paint(Stroke(image, shapely.box(x + 2, y, x + 28, y + 10), 0, "weed"))
    project.erase(stroke(project, [(x + 5, y + 5)], width=2))
    assert (painted(project) == kept).all() and (kept != before).sum() == 100


def test_the_live_model_shows_no_class_under_anothers_name(tmp_path):
    project = open_project(tiny.write_raster(tmp_path / "field.tif", IMAGE), tmp_path / "project")
    for index in (2, 3):
        classes(project).name(index, NAMES[index])
    for label in (1, 2):
        for x, y in places(label, 20):
            if not any(
                w.window.intersects(Window(y - 2, x - 2, y + 2, x + 2)) for w in project.windows
            ):
                project.paint(stroke(project, [(x, y)], NAMES[label + 1], 3))
    assert project.is_second_class_left_over and not project.is_used(1)
    model = LiveModel(project, choose_hardware("cpu"))
    model.update()
    classes(project).remove(1)
    assert model.probe is None
    model.update()
    window = Window(0, 0, 300, 300)
    found, truth = model.predict("field.tif", window).classes, TRUTH[window.slices]
    assert (found[truth == 1] == 1).mean() > 0.7 and (found[truth == 2] == 2).mean() > 0.4


def test_a_removal_reaches_all_flights_and_one_that_is_gone(tmp_path):
    flights = write_flights(tmp_path / "flights")
    first, *others = open_season(flights, tmp_path / "project").projects.values()
    for index in (2, 3):
        classes(first).name(index, NAMES[index])
    for flight in others:
        flight.refresh()
        fill(flight)
    gone = others[1].flight.mosaic
    aside = gone.rename(tmp_path / "aside.tif")
    first, second = open_season(flights, tmp_path / "project").projects.values()
    classes(first).remove(3)
    classes(first).choose_crop(1)
    second.refresh()
    assert second.crop == 1
    aside.rename(gone)
    _, second, third = open_season(flights, tmp_path / "project").projects.values()
    assert (checked(second.windows), checked(third.windows)) == ([2], [])
    for flight in (second, third):
        assert flight.names == [each.name for each in flight.strokes] == NAMES[:3]


def test_classes_that_are_listed_without_colours_keep_theirs_after_a_removal(project):
    settings = yaml.safe_load(project.config_file.read_text())
    settings["data"]["classes"] = NAMES
    project.config_file.write_text(yaml.safe_dump(settings))
    project = reopened(project)
    classes(project).remove(1)
    assert [entry.colour for entry in project.classes] == [*map(default_colour, (0, 2, 3))]
