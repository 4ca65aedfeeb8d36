"""The live counter, on synthetic stands of discs."""

import cv2
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from shapely import Point

from agriuq.counting.matching import count_matches
from agriuq.datasets.weak.clicks import positions
from agriuq.geo.grid import window_box
from agriuq.geo.windows import Window
from agriuq.labelling import live_centres, live_features
from agriuq.labelling.live_counter import LiveCounter
from tests import tiny
from tests.labelling.projects import classes, clicks, open_project

pytestmark = pytest.mark.usefixtures("few_sampled_blocks")
IMAGE, WHOLE, SPACING = "field.tif", Window(0, 0, 448, 448), 28
CROP, WEED, PALE, RED = (60, 150, 60), (130, 190, 30), (118, 110, 72), (190, 50, 60)
_RANDOM = np.random.default_rng(0)
PLACES = (np.mgrid[:16, :16].reshape(2, -1).T + 0.5) * SPACING + _RANDOM.uniform(-3, 3, (256, 2))
PLANTS, OTHERS, _ = np.split(_RANDOM.permutation(PLACES), [150, 200])


def draw(*kinds, zoom=1):
    """Soil with discs, from pairs of points and their colour."""
    noise = np.random.default_rng(1).standard_normal((*WHOLE.shape, 1))
    image = np.uint8(np.array([128, 102, 76]) * (1 + 0.04 * noise))
    for points, colour in kinds:
        for centre in np.rint(16 * (points - 0.5)).astype(int).tolist():
            cv2.circle(image, centre, 16 * 6, colour, -1, cv2.LINE_AA, shift=4)
    method = cv2.INTER_AREA if zoom < 1 else cv2.INTER_LINEAR
    return cv2.resize(image, None, fx=zoom, fy=zoom, interpolation=method)


def start(folder, image, *assignments, **profile):
    project = open_project(
        tiny.write_raster(folder / IMAGE, image, **profile), folder / "project", *assignments
    )
    counter = LiveCounter(project)
    counter.update()
    return project, counter


def clickable(project, points):
    """Those points that lie well outside the check windows."""
    boxes = [live_features.grown(each.window, 8) for each in project.all_windows]
    return [
        (x, y)
        for x, y in points
        if not any(b.left <= x < b.right and b.top <= y < b.bottom for b in boxes)
    ]


def dotted(counter, points, label=1):
    """The share of the points that have a dot."""
    return count_matches(counter.dots(label, IMAGE, WHOLE), points, 6) / len(points)


@pytest.fixture(scope="module")
def unclicked(tmp_path_factory):
    return start(tmp_path_factory.mktemp("stand"), draw((PLANTS, CROP)))


@pytest.mark.parametrize("zoom", [0.5, 2])
def test_plants_of_any_size_have_dots_before_any_click(tmp_path, zoom, monkeypatch):
    monkeypatch.setattr(live_features, "_LARGEST_READ", 400)
    project, counter = start(tmp_path, draw((PLANTS, CROP), zoom=zoom))
    dots = counter.dots(1, IMAGE, project.images[IMAGE].whole) / zoom
    assert count_matches(dots, PLANTS, 2) == len(dots) == len(PLANTS)
    assert counter.spacing(1) == pytest.approx(SPACING * zoom, rel=0.3)


def test_a_dot_on_a_border_appears_once_whichever_windows_are_asked_for(unclicked):
    _, counter = unclicked
    whole = counter.dots(1, IMAGE, WHOLE)
    assert count_matches(whole, PLANTS, 2) == len(whole) == len(PLANTS)
    seam = live_features._TILE * counter._models[1].cell
    assert seam < WHOLE.right and (abs(PLANTS - seam) < 6).any()
    # These windows' borders run through the middle of the rows.
    parts = np.vstack([counter.dots(1, IMAGE, part) for part in WHOLE.split(42, 70)])
    assert sorted(parts.tolist()) == sorted(whole.tolist())
    assert not len(counter.dots(1, IMAGE, Window(500, 500, 600, 600)))
    assert not len(counter.dots(2, IMAGE, WHOLE))


def test_suggested_squares_are_new_and_free(unclicked):
    project, counter = unclicked
    squares = [counter.suggest(1, 40)[1] for _ in range(4)]
    assert len(set(squares)) == 4 and {square.shape for square in squares} == {(40, 40)}
    assert not any(s.intersects(w.window) for s in squares for w in project.all_windows)


def test_clicks_on_missed_plants_give_dots_to_their_like_and_are_not_doubled(tmp_path):
    project, counter = start(tmp_path, draw((PLANTS, CROP), (OTHERS, PALE)))
    assert dotted(counter, OTHERS) < 0.1
    clicked = clickable(project, OTHERS)[:4]
    for x, y in clicked:
        clicks(project).add_plant(IMAGE, x, y, 1)
    counter.update()
    assert dotted(counter, OTHERS) > 0.9 and dotted(counter, PLANTS) == 1
    assert len(counter.dots(1, IMAGE, WHOLE)) <= len(PLANTS) + len(OTHERS)
    shown = clicks(project).shown_dots(
        IMAGE, WHOLE, {1: counter.dots(1, IMAGE, WHOLE)}, counter.reach
    )
    assert (cdist(clicked, positions(shown)) < SPACING / 2).sum(1).tolist() == [1] * 4


def test_a_removed_kind_of_dot_goes_elsewhere_too_and_undoing_brings_it_back(tmp_path):
    project, counter = start(tmp_path, draw((PLANTS, CROP), (OTHERS, WEED)))
    before, version = counter.dots(1, IMAGE, WHOLE), counter.version
    assert dotted(counter, OTHERS) == 1
    counter.update()
    assert counter.version == version
    for x, y in clickable(project, OTHERS)[:4]:
        clicks(project).remove_plant(IMAGE, x, y, 1)
    counter.update()
    assert dotted(counter, OTHERS) < 0.1 and dotted(counter, PLANTS) == 1
    assert counter.version > version
    for _ in range(4):
        project.history.undo()
    counter.update()
    assert np.array_equal(counter.dots(1, IMAGE, WHOLE), before)


def test_a_second_class_takes_its_plants_from_the_first(tmp_path):
    project, counter = start(tmp_path, draw((PLANTS, CROP), (OTHERS, WEED)))
    classes(project).name(2, "weed")
    for x, y in clickable(project, OTHERS)[:5]:
        clicks(project).add_plant(IMAGE, x, y, 2)
    counter.update()
    assert counter.labels == [1, 2]
    assert dotted(counter, OTHERS, 2) > 0.9 and dotted(counter, PLANTS, 2) < 0.1
    assert dotted(counter, OTHERS, 1) < 0.1 and dotted(counter, PLANTS, 1) > 0.9


def test_without_a_draft_three_clicks_find_plants_that_are_not_green(tmp_path):
    project, counter = start(tmp_path, draw((PLANTS, RED)), "data.draft=null")
    assert counter.version and not counter.labels and counter.spacing(1) is None
    for x, y in clickable(project, PLANTS)[:3]:
        clicks(project).add_plant(IMAGE, x, y, 1)
    counter.update()
    assert dotted(counter, PLANTS) > 0.9 and len(counter.dots(1, IMAGE, WHOLE)) <= len(PLANTS)


def test_a_counted_area_teaches_and_a_count_window_does_not(tmp_path):
    project, counter = start(tmp_path, draw((PLANTS, CROP), (OTHERS, WEED)), "data.block=58")
    clicks(project).add_count_windows(2, density=0.004)
    counter.update()
    before = counter.dots(1, IMAGE, WHOLE)
    assert project.count_windows
    for window in project.count_windows:
        clicks(project).draft_count_window(window.number, {1: PLANTS})
        clicks(project).confirm_count_window(window.number)
    anew = LiveCounter(project)
    anew.update()
    assert anew.dots(1, IMAGE, WHOLE) == pytest.approx(before, abs=1e-3)

    for x, y in clickable(project, OTHERS)[:6]:
        if not any(area.outline.intersects(Point(x, y)) for area in project.counted_areas):
            clicks(project).confirm_area(
                IMAGE, clicks(project).area_around(IMAGE, x, y), {1: PLANTS}
            )
    counter.update()
    assert dotted(counter, OTHERS) < 0.1 and dotted(counter, PLANTS) == 1


def test_no_cell_in_a_check_window_has_weight(unclicked):
    project, counter = unclicked
    window = project.windows[0].window
    # QGIS lets a user draw an area over a window, and put a click in it.
    known = live_centres.KnownPlants(
        plants=((window.left + 2, window.top + 2),),
        counted=(window_box(WHOLE),),
        hidden=(window_box(window),),
    )
    for ground in counter._models[1].ground:
        clicked = live_centres.TileLesson.of_clicks(ground.tile, ground.features, known)
        x, y = ground.tile.centres.T
        inside = (window.left <= x) & (x <= window.right) & (window.top <= y) & (y <= window.bottom)
        assert not ground.weights[inside].any() and not clicked.weights[inside].any()
        assert clicked.weights[~inside & (x < WHOLE.right) & (y < WHOLE.bottom)].all()


def test_nodata_has_no_dots(tmp_path):
    image = draw((PLANTS, CROP))
    image[:, 280:] = 0
    _, counter = start(tmp_path, image, nodata=0)
    dots, left = counter.dots(1, IMAGE, WHOLE), PLANTS[PLANTS[:, 0] < 280]
    assert count_matches(dots, left, 3) == len(dots) == len(left)


def test_the_regression_finds_the_minimum_that_a_general_optimiser_finds():
    random = np.random.default_rng(0)
    design = np.column_stack([5 * random.standard_normal((300, 3)), np.ones(300)])
    targets, weights = (design[:, 0] > 2) * random.random(300), 5 * random.random(300)
    prior = np.array([-3.0, 2, 0, -4])

    def loss(solution):
        logits, moved = design @ solution, (solution - prior) ** 2
        entropy = targets * np.logaddexp(0, -logits) + (1 - targets) * np.logaddexp(0, logits)
        return weights @ entropy + (live_centres._RIDGE * moved[:3].sum() + moved[3]) / 2

    found = live_centres.logistic_regression(np.float32(design), targets, weights, prior)
    assert found == pytest.approx(minimize(loss, prior).x, abs=0.02)
