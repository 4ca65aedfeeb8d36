"""A project's dots, counted areas and count windows, on a synthetic stand."""

import json
import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pyogrio.raw
import pytest
import shapely
import yaml

from agriuq import UserError
from agriuq.calibration.uncorrected_windows import require_corrected, uncorrected_count_cause
from agriuq.config.parsing import assign, read_config
from agriuq.config.projects import CONFIG
from agriuq.config.schema import IGNORE
from agriuq.datasets.check.checks import divide_dataset, read_dataset
from agriuq.datasets.loading import open_checked_windows, open_dataset
from agriuq.datasets.selection import CHECK_WINDOWS
from agriuq.datasets.splits import SplitSelection
from agriuq.datasets.weak import reading
from agriuq.datasets.weak.blocks import parts_outside
from agriuq.datasets.weak.clicks import Dot, positions
from agriuq.datasets.weak.windows import CheckWindow, dots_digest
from agriuq.geo.grid import window_box
from agriuq.geo.windows import Window
from agriuq.labelling.edits import InvalidEditError
from agriuq.labelling.finishing import FinishPlan
from agriuq.methods.defaults import resolve
from agriuq.run.saved_run import Run
from tests import tiny
from tests.clicks import draw_stand
from tests.labelling.fields import on_ground
from tests.labelling.projects import classes, clicks, open_project, stroke

pytestmark = pytest.mark.usefixtures("few_sampled_blocks")
IMAGE, PLANTS = draw_stand(1200, 1296, 0)


@pytest.fixture(scope="module", params=["field.tif", "photos"])
def opened(request, tmp_path_factory):
    trial = tmp_path_factory.mktemp("trial")
    if request.param == "photos":
        tiny.save(trial / "photos" / "a.tif", IMAGE)
        tiny.save(trial / "photos" / "b.tif", IMAGE[:200, :200])
    else:
        tiny.write_raster(trial / "field.tif", IMAGE)
    open_project(trial / request.param, trial / "project", "data.block=58")
    return trial / request.param


def open_copy(source, folder):
    trial = shutil.copytree(source.parent, folder / "trial")
    return open_project(trial / source.name, trial / "project")


@pytest.fixture
def project(opened, tmp_path):
    return open_copy(opened, tmp_path)


@pytest.fixture(scope="module")
def confirmed(opened, tmp_path_factory):
    """The images of a project with one confirmed square, and so with count windows."""
    project = open_copy(opened, tmp_path_factory.mktemp("confirmed"))
    count_square(project)
    return project.folder.parent / opened.name


@pytest.fixture
def counted(confirmed, tmp_path):
    project = open_copy(confirmed, tmp_path)
    return project, project.counted_areas[0].window


def reopened(project):
    images = project.field.images[0]
    return open_project(images.path if images.is_mosaic else images.path.parent, project.folder)


def name(project):
    return project.field.images[0].name


def plants_in(window):
    low, high = (window.left, window.top), (window.right, window.bottom)
    return PLANTS[((low <= PLANTS) & (high > PLANTS)).all(1)]


def same_points(one, other):
    return sorted(np.round(one, 2).tolist()) == sorted(np.round(other, 2).tolist())


def free_square(project, side=150):
    """The first square of the large image that is clear of all windows and areas."""
    taken = [each.window for each in (*project.all_windows, *project.counted_areas)]
    squares = (
        Window(y, x, y + side, x + side) for y in range(3, 900, 40) for x in range(3, 900, 40)
    )
    return next(square for square in squares if not any(map(square.intersects, taken)))


def count_square(project, side=150):
    square = free_square(project, side)
    clicks(project).confirm_area(name(project), square, {1: PLANTS})
    return square


def check_count_window(project, number, missed=1):
    window = project.count_window(number)
    truth = plants_in(window.window)
    clicks(project).draft_count_window(number, {1: truth[missed:]})
    for x, y in truth[:missed]:
        clicks(project).add_plant(window.image, x, y, 1, number)
    clicks(project).confirm_count_window(number)
    return truth


def stored(project):
    windows = {w.number: (w.checked, project.window_dots(w.number)) for w in project.count_windows}
    return Counter(project.dots), project.counted_areas, project.config.data.points, windows


def learnt_points(dataset):
    found = ((s.window, s.read_all_labels().instances) for s in dataset.samples)
    return np.vstack([np.add(own.points, (w.left, w.top)) for w, own in found if own])


def test_clicks_correct_the_models_dots_and_a_confirmation_saves_what_shows(project):
    image, square = name(project), free_square(project, 100)
    truth = plants_in(square)
    wrong = np.array([square.left + 30.0, truth[0, 1] + 24])
    model = {1: np.vstack([[wrong], np.array([p for p in PLANTS if (p != truth[0]).any()])])}
    clicks(project).add_plant(image, *truth[0], 1)
    clicks(project).remove_plant(image, *wrong, 1)
    # The model learns the clicked plant a little beside the click, and keeps its mistake.
    model[1] = np.vstack([model[1], truth[0] + 2])
    shown = clicks(project).shown_dots(image, square, model, reach=30)
    assert same_points(positions(shown), truth)

    clicks(project).confirm_area(
        image, square, {1: positions(d for d in shown if d.source == "proposed")}
    )
    sources = Counter(dot.source for dot in reopened(project).dots)
    assert sources == {"clicked": 1, "removed": 1, "model-labelled": len(truth) - 1}
    assert same_points(
        positions(clicks(project).shown_dots(image, square, {1: PLANTS + 9}, 1)), truth
    )
    clicks(project).remove_plant(image, *truth[1], 1)
    assert same_points(learnt_points(open_dataset(project.config.data)), np.delete(truth, 1, 0))


def test_each_click_and_confirmation_is_undone_and_redone(project):
    image, square = name(project), free_square(project, 70)
    project.paint(stroke(project, [(square.left, square.top)]))
    truth, config = plants_in(square), (project.folder / CONFIG).read_text()
    states = [stored(project)]
    for edit in (
        lambda: clicks(project).add_plant(image, *truth[0], 1),
        lambda: clicks(project).confirm_area(image, square, {1: truth}),
        lambda: clicks(project).remove_plant(image, *truth[1], 1),
        lambda: clicks(project).add_plant(image, *truth[1], 1),
        lambda: clicks(project).unconfirm_area(project.counted_areas[0]),
    ):
        edit()
        states.append(stored(project))
        assert states[-1] != states[-2]
    assert {dot.source for dot in project.dots} == {"clicked"}
    assert (project.folder / CONFIG).read_text() == config
    for state in states[-2::-1]:
        project.refresh()
        project.history.undo()
        assert stored(project) == state
    assert project.history.next_undo, "The first click's new file has cost the stroke its undo."
    for state in states[1:]:
        project.history.redo()
        assert stored(project) == state
    assert stored(reopened(project)) == states[-1]


def test_nothing_that_teaches_lies_in_a_check_window(counted, monkeypatch):
    project, _ = counted
    monkeypatch.setattr(reading, "_SAMPLED_BLOCKS", 48)  # Some now lie under count windows.
    for window in (project.windows[0], project.count_windows[0]):
        box = window.window
        advice = "it, or open it under Check" if window.is_count else "it"
        wording = rf"{window.kind} 1, which the model must not learn from. Click beside {advice}\."
        with pytest.raises(InvalidEditError, match=wording):
            clicks(project).add_plant(window.image, box.left, box.top, 1)
        with pytest.raises(InvalidEditError, match="reaches into"):
            clicks(project).confirm_area(window.image, replace(box, bottom=box.top + 1), {})
        assert not clicks(project).shown_dots(window.image, box, {1: PLANTS}, 5)
    # Squares right beside count windows share blocks with them, and lose only slivers by that.
    squares, windows = [project.counted_areas[0].window], project.all_windows
    for window in project.count_windows[:5]:
        x, y = window.window.left - 1, window.window.top + 30
        is_free = not any(Dot(name(project), x, y, "").is_in(w.image, w.window) for w in windows)
        if is_free and x > 0 and window.image == name(project):
            squares.append(clicks(project).area_around(window.image, x, y))
            clicks(project).confirm_area(window.image, squares[-1], {1: PLANTS})
    dataset = open_dataset(project.config.data)
    assert len(squares) > 2 and dataset.has_cover and dataset.clicked == [1]
    truth = np.unique(np.vstack([plants_in(square) for square in squares]), axis=0)
    learnt = np.round(learnt_points(dataset), 2).tolist()
    assert len(learnt) == len(np.unique(learnt, axis=0)) and all(
        p in truth.tolist() for p in learnt
    )
    for lost in (shapely.Point(point) for point in truth.tolist() if point not in learnt):
        assert min(window_box(w.window).distance(lost) for w in project.count_windows) < 8
    for sample in dataset.samples:
        image, block = project.field.place_of(sample)
        assert not any(w.image == image and w.window.intersects(block) for w in project.all_windows)


def test_parts_outside_holes_cover_the_rest_once():
    random, whole = np.random.default_rng(0), Window(5, 5, 45, 55)
    for _ in range(50):
        corners = random.integers(0, 55, (3, 2)).tolist()
        holes = [Window(y, x, y + 17, x + 21) for y, x in corners]
        wanted, covered = np.zeros((2, 80, 80), int)
        wanted[whole.slices] = 1
        for hole in holes:
            wanted[hole.slices] = 0
        for part in parts_outside(whole, holes):
            covered[part.slices] += 1
        assert np.array_equal(covered, wanted)


def test_count_windows_are_sized_by_the_density_and_judged_by_their_dots(counted):
    project, square = counted
    windows = [w for w in project.count_windows if w.image == name(project)]
    assert len(windows) >= 10
    assert 18 <= np.mean([len(plants_in(window.window)) for window in windows]) <= 30
    boxes = [square, *(w.window for w in project.all_windows if w.image == name(project))]
    assert not any(a.intersects(b) for i, a in enumerate(boxes) for b in boxes[:i])

    dots = Counter(project.dots)
    truths = [check_count_window(project, window.number) for window in windows[:2]]
    with pytest.raises(InvalidEditError, match="outside the open count window"):
        clicks(project).add_plant(name(project), square.left, square.top, 1, windows[0].number)
    clicks(project).remove_plant(name(project), *truths[1][-1], 1, windows[1].number)
    project.history.undo()
    assert Counter(project.dots) == dots
    samples = open_checked_windows(reopened(project).config.data).samples
    for sample, window, truth in zip(samples, windows[:2], truths, strict=True):
        example = sample.load()
        assert (example.labels == IGNORE).all() and example.counted_area.all()
        assert np.array_equal(example.pixels, IMAGE[window.window.slices])
        assert same_points(
            example.instances.points, truth - (window.window.left, window.window.top)
        )


def test_count_windows_that_were_only_ticked_are_refused(counted):
    project, _ = counted
    numbers = [w.number for w in project.count_windows if w.image == name(project)][:9]
    for number in numbers:
        check_count_window(project, number, missed=0)

    def require():
        data = project.config.data
        samples = open_checked_windows(data).samples
        require_corrected(data, SplitSelection(CHECK_WINDOWS, samples, []), pytest.fail)

    with pytest.raises(UserError, match="9 are still the model's draft"):
        require()
    dot = project.window_dots(numbers[0])[0]
    clicks(project).add_plant(dot.image, dot.x, dot.y, 1, numbers[0])
    require()


@pytest.mark.parametrize(
    ("states", "cause"),
    [
        ({"untouched": 8}, None),
        ({"untouched": 18, "corrected": 2}, None),
        ({"untouched": 19, "corrected": 1}, "19 are still"),
        ({"bare": 15, "untouched": 3}, None),
        ({"bare": 10}, "10 have no dot"),
        ({"empty": 3, "corrected": 7}, None),
        ({"empty": 8, "corrected": 2}, "8 have no dot"),
    ],
)
def test_right_drafts_and_bare_ground_are_not_taken_for_neglect(states, cause):
    draft = [Dot("a", 1, 1, "plant", "model-labelled")]
    kinds = {
        "untouched": (dots_digest(draft), draft),
        "corrected": (dots_digest(draft), []),
        "bare": (dots_digest([]), []),
        "empty": (None, []),
    }
    dots = {
        CheckWindow(number, "a", Window(0, 0, 9, 9), draft_digest=kinds[state][0]): kinds[state][1]
        for number, state in enumerate(Counter(states).elements())
    }
    found = uncorrected_count_cause(dots)
    assert cause in found if cause else found is None


def add_points(project, window, points, file):
    """Put points into a cover window or a project's clicks, as QGIS or labelme would."""
    if project.field.images[0].is_mosaic:
        path, layer = file
        wkb = shapely.to_wkb(on_ground(shapely.points(points)))
        pyogrio.raw.write(
            project.folder / path, wkb, [np.array(["plant"] * len(wkb), object)], ["class"],
            layer=layer, crs=tiny.PLACE["crs"], geometry_type="Point",
            append=True, promote_to_multi=False,
        )  # fmt: skip
    else:
        content = json.loads(window.file.read_text())
        places = points - (window.window.left, window.window.top)
        content["shapes"] += [
            {"label": "plant", "shape_type": "point", "points": [place]}
            for place in places.tolist()
        ]
        window.file.write_text(json.dumps(content))


@pytest.mark.filterwarnings("ignore:A geometry of type POINT")
def test_a_drafted_outline_is_no_single_plant_beside_clicks_but_its_points_are(project):
    window = project.windows[0]
    row = np.zeros(window.window.shape, np.uint8)
    row[10:20, 5:45] = row[40:45, 40:45] = 1
    project.draft_window(1, row)
    project.confirm_window(1)
    corner = np.array([window.window.left, window.window.top])

    def read():
        dataset = open_checked_windows(project.config.data)
        found = dataset.samples[0].read_all_labels()
        assert np.array_equal(found.labels, row)
        return found.instances and found.instances.points, " ".join(dataset.notes)

    assert same_points(read()[0], [(25, 15), (42.5, 42.5)])
    count_square(project, 60)
    assert read()[0] is None and "judge cover and no counts" in read()[1]
    added = np.array([(10.0, 15), (25, 15), (40, 15)])
    add_points(project, window, corner + added, ("windows.gpkg", "window_labels"))
    assert same_points(read()[0], added)
    project.refresh()
    clicks(project).unconfirm_area(project.counted_areas[0])
    assert same_points(read()[0], [*added, (42.5, 42.5)])


def test_another_programs_points_and_areas_are_followed(project):
    square = count_square(project, 60)
    extra = np.array([[square.left + 1.0, square.top + 1.0]])
    area = project.counted_areas[0]
    whole = replace(project.windows[0], file=area.file, window=project.field.images[0].whole)
    add_points(project, whole, extra, ("points.gpkg", "points"))
    project.refresh()
    assert same_points(positions(project.dots), [*plants_in(square), *extra])
    if project.field.images[0].is_mosaic:
        pyogrio.raw.write(
            area.file, np.array([], object), [], [], layer="counted_areas",
            crs=tiny.PLACE["crs"], geometry_type="MultiPolygon",
        )  # fmt: skip
    else:
        content = json.loads(area.file.read_text())
        shapes = [shape for shape in content["shapes"] if shape["label"] != "counted"]
        area.file.write_text(json.dumps(content | {"shapes": shapes}))
    # Without its areas, a file of dots must not pass for complete.
    with pytest.raises(UserError, match="no point to learn from"):
        open_dataset(project.config.data)
    project.refresh()
    assert "points" not in yaml.safe_load((project.folder / CONFIG).read_text())["data"]


def test_renaming_a_class_reaches_all_dots(counted):
    project, square = counted
    clicks(project).remove_plant(name(project), *plants_in(square)[0], 1)
    check_count_window(project, 1)

    def names(project):
        return {dot.name for dot in (*project.dots, *project.window_dots(1))}

    classes(project).name(1, "maize")
    assert names(reopened(project)) == {"maize"}
    project.history.undo()
    assert names(project) == {"plant"}
    classes(project).name(2, "weed")
    assert not project.count_window(1).checked


def test_clicks_alone_give_markers_and_no_cover(counted):
    project, square = counted
    dataset = open_dataset(project.config.data.model_copy(update={"draft": None}))
    assert not dataset.has_cover and same_points(learnt_points(dataset), plants_in(square))
    # A class that was added since, and has no dot yet, does not stop the training.
    classes(project).name(2, "weed")
    config = resolve(assign(read_config(project.folder / CONFIG), ["data.draft=null"]))
    assert not read_dataset(config, divide_dataset(config)).errors
    labelled = sum((sample.read_labels() != IGNORE).sum() for sample in dataset.samples)
    assert labelled == square.area


def given_run(project, folder):
    """A stored run, under the names of a project's classes."""
    run = Run.open(shutil.copytree(tiny.ROOT / "tests/stored/counting/run", folder))
    run.updated(classes=project.classes).save()
    return folder


def test_finishing_says_which_clicks_teach_nothing(project, tmp_path):
    square = free_square(project)
    clicks(project).add_plant(name(project), square.left - 1, square.top - 1, 1)
    with pytest.raises(InvalidEditError, match="density"):
        clicks(project).add_count_windows(5)
    with pytest.raises(UserError, match="1 of the 1 clicked plants lie in no confirmed square"):
        FinishPlan.of(project, None)
    clicks(project).add_count_windows(3, density=1e-3)
    check_count_window(project, 1)
    run = given_run(project, tmp_path / "given")
    copy, *commands = FinishPlan.of(project, run).steps
    assert copy.is_copy and [command.name for command in commands] == ["calibrate", "predict"]
    clicks(project).confirm_area(name(project), replace(square, right=square.left + 5), {})
    plan = FinishPlan.of(project, run)
    assert [step.name for step in plan.steps] == ["train", "calibrate", "predict"]
    assert "no confirmed square" in plan.notes[0]


def test_clicks_on_another_flight_are_refused(project):
    clicks(project).add_plant(name(project), *plants_in(free_square(project))[0], 1)
    image = project.field.images[0]
    (tiny.write_raster if image.is_mosaic else tiny.save)(
        image.path, draw_stand(1200, 1296, 1)[0][::-1]
    )
    with pytest.raises(UserError, match="is not the image"):
        reopened(project)
