"""One project for the flights of a season."""

import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import shapely
from rasterio import Affine

import agriuq
from agriuq import UserError
from agriuq.config.parsing import read_config, validate
from agriuq.datasets.loading import open_checked_windows, open_dataset
from agriuq.files import write_json
from agriuq.geo.grid import window_box
from agriuq.geo.windows import Window
from agriuq.hardware import choose_hardware
from agriuq.labelling.app import layout_routes
from agriuq.labelling.app.project_maps import ProjectMaps, SharedModels
from agriuq.labelling.app.project_plants import ProjectPlants
from agriuq.labelling.app.season_session import SeasonSession
from agriuq.labelling.finishing import FinishPlan
from agriuq.labelling.live_model import LiveModel
from agriuq.labelling.project_config import project_settings
from agriuq.labelling.project_layout import ClickedLayout, ProjectLayout
from agriuq.labelling.season_folder import list_flights
from agriuq.mapping.inputs import choose_stems
from agriuq.run.data import choose_images, reconfigure
from agriuq.run.saved_run import Run
from tests import tiny
from tests.clicks import draw_stand
from tests.labelling.fields import IMAGE, TRUTH, places
from tests.labelling.projects import classes, clicks, open_project, state, stroke
from tests.labelling.seasons import (
    FLIGHTS,
    TINY,
    SyntheticFlight,
    check_windows,
    open_season,
    write_flights,
)
from tests.labelling.test_finishing import finish

FIRST, SECOND, THIRD = FLIGHTS
STORED = Path(__file__).parents[1] / "season_projects"


@pytest.fixture(scope="module")
def begun(tmp_path_factory):
    trial = tmp_path_factory.mktemp("trial")
    open_season(write_flights(trial / "flights"), trial / "project")
    return trial


@pytest.fixture
def trial(begun, tmp_path):
    return shutil.copytree(begun, tmp_path / "trial")


def reopen(trial):
    return open_season(trial / "flights", trial / "project")


def data_of(trial):
    return validate(read_config(trial / "project/config.yaml"), "").data


def ground(name, path, window):
    return FLIGHTS[name].in_field(path, window_box(window))


def paint_dots(project, flight, label, name, count):
    """Paint on some pixels of a class that lie in no window, and return how many those are."""
    held = shapely.union_all([window_box(w.window) for w in project.all_windows]).buffer(4)
    inner = window_box(project.field.images[0].whole).buffer(-4)
    points = [
        p
        for p in map(flight.pixel, places(label, 4 * count))
        if (inner - held).contains(shapely.Point(p))
    ]
    for point in points[:count]:
        project.paint(stroke(project, [point], name, 3))
    return points[:count]


def test_only_orthomosaics_of_the_same_ground_are_a_season(tmp_path):
    def kind(**rasters):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        for name, east in rasters.items():
            transform = Affine.translation(east, 0) @ tiny.PLACE["transform"]
            tiny.write_raster(folder / f"{name}.tif", IMAGE[:100, :100], transform=transform)
        data = project_settings(folder, tmp_path / "project", [])["data"]
        return "season" if data.get("flights") else data["format"]

    assert kind(f20260501=0, f20260508=0.3) == kind(das7=0, das14=0.1) == "season"
    assert kind(west=0, east=0.9) == kind(f20260501=0, f20260508=1) == "labelme"
    assert kind(a20260501=0, b20260501=1, a20260508=0, b20260508=1) == "labelme"
    assert kind(f20260501=0) == "geo"


def test_flights_of_one_file_name_keep_their_names_and_order_once_they_are_mapped(tmp_path):
    flights, maps, days = tmp_path / "flights", tmp_path / "maps", ["DAS14", "DAS7"]
    paths = [FLIGHTS[FIRST].write(flights / day / "odm/odm.tif") for day in days]
    stems = choose_stems(paths, maps)  # As `predict` chooses them, which knows of no season.
    maps.mkdir()
    for path, stem in zip(paths, stems, strict=True):
        write_json(maps / f"{stem}_summary.json", {"source": str(path)})
    assert stems == choose_stems(paths, maps, flights) == ["DAS14_odm", "DAS7_odm"]
    assert [flight.path for flight in list_flights(flights, maps)] == paths[::-1]


def test_a_project_of_overlapping_photos_stays_one(tmp_path):
    folder = tmp_path / "images"
    tiny.write_raster(folder / "a.tif", IMAGE[:200, :200])
    tiny.write_raster(folder / "b.tif", IMAGE[200:400, :200], crs=None)
    project = open_project(folder, tmp_path / "project")
    (folder / "b.tif").unlink()
    tiny.write_raster(folder / "c.tif", IMAGE[400:600, :200])
    assert project_settings(folder, tmp_path / "new", [])["data"]["flights"]
    assert "flights" not in project_settings(folder, project.folder, [])["data"]


def test_the_project_of_a_first_flight_becomes_the_seasons_with_the_second(tmp_path):
    flights, folder = tmp_path / "flights", tmp_path / "project"
    FLIGHTS[SECOND].write(flights / f"{SECOND}.tif")
    alone = open_project(flights, folder)
    alone.paint(stroke(alone, [(0, 0), (300, 300)]))
    alone.change_window(
        replace(alone.windows[0], checked=True),
        np.eye(*alone.windows[0].window.shape, dtype=np.uint8),
    )
    layout = ClickedLayout(corners=[(9, 9), (99, 9), (99, 99), (9, 99)], rows=1, ranges=1)
    ProjectLayout(folder, alone.field.images[0].path).lay(layout, save=True)
    before = state(alone)
    FLIGHTS[FIRST].write(flights / f"{FIRST}.tif")
    season = open_season(flights, folder)
    assert state(season.projects[SECOND]) == before and not season.projects[FIRST].strokes
    assert season.reference == SECOND and not (folder / "strokes.gpkg").exists()
    assert season.projects[SECOND].config.data.draft_range == alone.config.data.draft_range
    assert season.projects[FIRST].config.data.draft_range != alone.config.data.draft_range


def test_a_stored_season_opens_whole(tmp_path):
    trial = shutil.copytree(STORED, tmp_path / "trial")
    season = open_season(trial / "flights", trial / "project")
    found = {
        name: (len(each.strokes), len(each.windows), sum(w.checked for w in each.windows))
        for name, each in season.projects.items()
    }
    assert (
        found == {FIRST: (1, 11, 2), SECOND: (1, 9, 2)}
        and season.reference == FIRST
        and not season.notes
    )
    for name, project in season.projects.items():
        window = project.windows[0].window
        assert (
            project.window_labels(1) == FLIGHTS[name].truth(project.flight.mosaic, window)
        ).all()
        line = FLIGHTS[name].in_field(project.flight.mosaic, project.strokes[0].shape).centroid
        assert TRUTH[int(line.y), int(line.x)] == 1
    assert len(open_dataset(data_of(trial)).samples) == 24


def test_windows_lie_on_the_same_ground_and_no_flight_teaches_it(trial):
    season = reopen(trial)
    windows = {
        name: [ground(name, project.flight.mosaic, w.window) for w in project.windows]
        for name, project in season.projects.items()
    }
    for name in (SECOND, THIRD):
        apart = [
            min(w.centroid.distance(f.centroid) for f in windows[FIRST]) for w in windows[name]
        ]
        assert len(apart) == 30 and np.sort(apart)[20] < 1.5
    second = season.projects[SECOND]
    second.paint(stroke(second, [(0, 0), (500, 480)]))
    season.projects[FIRST].add_windows(10)
    held = shapely.union_all(
        [
            ground(n, p.flight.mosaic, w.window)
            for n, p in season.projects.items()
            for w in p.windows
        ]
    )
    samples = open_dataset(data_of(trial)).samples
    assert {sample.name.split("/")[0] for sample in samples} == FLIGHTS.keys()
    assert any((sample.read_strokes() == 1).any() for sample in samples)
    for sample in samples:
        taught = ground(sample.name.split("/")[0], sample.image, sample.window)
        assert not taught.buffer(-2.5).intersects(held), sample.name
    assert len({project.config.data.draft_range for project in season.projects.values()}) == 3

    borrowed = next(
        w for w in second.all_windows if not w.number and min(w.window.left, w.window.top) > 0
    )
    with pytest.raises(UserError, match="a check window of another flight"):
        second.paint(stroke(second, [window_box(borrowed.window).centroid.coords[0]]))


def test_labels_follow_a_renamed_flight_and_never_reach_its_replacement(trial):
    season, flights = reopen(trial), trial / "flights"
    for name in (FIRST, SECOND):
        paint_dots(season.projects[name], FLIGHTS[name], 1, "plant", 2)
        check_windows(season.projects[name], FLIGHTS[name], 1)
    before = [sample.name for sample in open_dataset(data_of(trial)).samples]
    (flights / f"{FIRST}.tif").rename(flights / "renamed 2026-05-02.tif")
    assert [sample.name for sample in open_dataset(data_of(trial)).samples] == before
    checked = {s.name: s.image.name for s in open_checked_windows(data_of(trial)).samples}
    assert checked == {
        f"{FIRST}/window 1": "renamed 2026-05-02.tif",
        f"{SECOND}/window 1": f"{SECOND}.tif",
    }

    (flights / f"{SECOND}.tif").rename(trial / "aside.tif")
    SyntheticFlight((37, 21), (0.1, 0.1), 1.25).write(flights / f"{SECOND}.tif")
    assert "are kept, but not used" in open_dataset(data_of(trial)).notes[0]
    season = reopen(trial)
    strokes = {name: len(project.strokes) for name, project in season.projects.items()}
    assert strokes == {FIRST: 2, f"{SECOND}_2": 0, THIRD: 0} and SECOND in season.notes[0]

    classes(season.projects[THIRD]).name(1, "beet")
    (trial / "aside.tif").replace(flights / f"{SECOND}.tif")
    season = reopen(trial)
    for name in (FIRST, SECOND):
        project = season.projects[name]
        assert [each.name for each in project.strokes] == ["beet", "beet"]
        assert project.names == ["soil", "beet"] and project.window_labels(1).any()


def test_a_new_class_is_the_seasons(trial):
    first, second, _ = reopen(trial).projects.values()
    check_windows(second, FLIGHTS[SECOND], 1)
    classes(first).name(2, "weed")
    second.refresh()
    assert second.names[2] == "weed" and not second.windows[0].checked
    first.history.undo()
    second.refresh()
    assert len(second.names) == 2 and second.windows[0].checked
    first.history.redo()
    second.refresh()
    paint_dots(second, FLIGHTS[SECOND], 2, "weed", 1)
    assert second.history.next_undo and not first.history.next_undo


def test_one_probe_learns_from_all_flights_and_doubts_the_odd_one(trial):
    odd = SyntheticFlight(light=(0.5, 0.9, 2.2))
    odd.write(trial / "flights/2026-05-22.tif", IMAGE[..., [1, 0, 2]])
    first, second, _, fourth = reopen(trial).projects.values()
    classes(first).name(2, "weed")
    second.refresh()
    shown = LiveModel(second, choose_hardware("cpu"))

    def found_weeds():
        window = Window(0, 0, 400, 400)
        rows, columns = (np.mgrid[window.slices] + 0.5) * 1.25
        is_weed = TRUTH[(rows + 21).astype(int), (columns + 37).astype(int)] == 2
        return (shown.predict(f"{SECOND}.tif", window).classes[is_weed] == 2).mean()

    shown.update()
    assert found_weeds() == 0
    for label, name in ((1, "plant"), (2, "weed")):
        paint_dots(first, FLIGHTS[FIRST], label, name, 8)
    LiveModel(first, choose_hardware("cpu"), other=shown).update()
    assert found_weeds() > 0.3 and not second.strokes
    fourth.refresh()
    LiveModel(fourth, choose_hardware("cpu"), other=shown).update()
    assert max(shown.doubts, key=shown.doubts.get) is fourth


def test_the_counter_learns_from_another_flights_clicks(tmp_path):
    image, plants = draw_stand(600, 720, seed=1)
    later = SyntheticFlight(shrink=1.25, light=(0.9, 0.9, 0.8))
    SyntheticFlight().write(tmp_path / "flights/2026-05-01.tif", image)
    later.write(tmp_path / "flights/2026-05-08.tif", image)
    first, second = open_season(tmp_path / "flights", tmp_path / "project").projects.values()
    classes(first).name(2, "maize")
    for window in (block.window for block in first.field.sampled[:12]):
        if not any(window.intersects(other.window) for other in first.count_windows):
            inside = plants[shapely.contains_xy(window_box(window), *plants.T)]
            clicks(first).confirm_area(f"{FIRST}.tif", window, {2: inside})
    second.refresh()
    whole = second.field.images[0].whole
    found = ProjectPlants(ProjectMaps(second, None, SharedModels(None))).find(
        "live", 2, f"{SECOND}.tif", whole
    )
    distances = np.linalg.norm(later.pixel(plants)[:, None] - found, axis=2)
    assert (distances.min(1) < 4).mean() > 0.8 and len(found) < 1.2 * len(plants)
    clicks(second).add_count_windows(5)
    for own, theirs in zip(second.count_windows, first.count_windows[:5], strict=True):
        on_field = later.in_field(second.flight.mosaic, window_box(own.window))
        assert on_field.hausdorff_distance(window_box(theirs.window)) < 2.5
    dataset = open_dataset(data_of(tmp_path))
    assert dataset.clicked == [2] and {name.split("/")[0] for name in dataset.optional} == {SECOND}
    for area in list(first.counted_areas):
        clicks(first).unconfirm_area(area)
    assert data_of(tmp_path).points is None


def serving(trial):
    settings = project_settings(trial / "flights", trial / "project", [])
    return closing(SeasonSession(trial / "project", settings, None, "cpu"))


def shown_aligned(served, name):
    session = served.shown(name)
    session.opened.wait()
    served.project.align([name])
    return session


def test_the_layout_lies_right_on_every_flight_even_after_an_earlier_one_is_added(
    trial, monkeypatch
):
    monkeypatch.setattr(ProjectMaps, "load_models", lambda *_: 1 / 0)
    corners = [(100, 120), (500, 120), (500, 420), (100, 420)]
    layout = ClickedLayout(
        corners=FLIGHTS[SECOND].pixel(corners).tolist(),
        rows=2,
        ranges=1,
        nudges=[{"row": 2, "range": 1, "shift": (0, 20)}],
    )
    with serving(trial) as served:
        layout_routes.save(shown_aligned(served, SECOND), layout)
        (nudge,) = layout_routes.saved(served.shown(SECOND))["nudges"]
        assert nudge["shift"] == pytest.approx((0, 20), abs=0.01)
    earlier = {"2026-04-24": SyntheticFlight((5, 5), (0.25, 0.25))}
    earlier["2026-04-24"].write(trial / "flights/2026-04-24.tif")
    with serving(trial) as served:
        for name, flight in (earlier | FLIGHTS).items():
            session = shown_aligned(served, name)
            plot = shapely.geometry.shape(layout_routes.plots(session)["plots"][0]["area"])
            on_field = flight.in_field(trial / f"flights/{name}.tif", plot)
            assert on_field.hausdorff_distance(shapely.box(100, 120, 300, 420)) < 2, name
            clicked = shapely.Polygon(layout_routes.saved(session)["corners"])
            on_field = flight.in_field(trial / f"flights/{name}.tif", clicked)
            assert on_field.hausdorff_distance(shapely.box(100, 120, 500, 420)) < 2, name


def test_a_flight_that_cannot_be_opened_is_named_and_left_out(trial, monkeypatch):
    monkeypatch.setattr(ProjectMaps, "load_models", lambda *_: 1 / 0)
    (trial / "flights/2026-05-22.tif").write_bytes(b"II*\0 half copied")
    tiny.write_raster(trial / "flights/2026-05-29.tif", IMAGE.astype(np.uint16))
    tiny.write_raster(trial / f"flights/{FIRST}_dsm.tif", IMAGE[..., :1].astype(np.float32))
    with serving(trial) as served:
        session = shown_aligned(served, FIRST)
        session.wait_for_flights()
        predict = session.jobs.plan("map", {})[0].steps[-1]
        broken, other = served.flights()["notes"]
    assert "2026-05-22.tif" in broken and "2026-05-29.tif has 3 bands of uint16" in other
    assert [path.stem for path in predict.arguments[1]] == list(FLIGHTS)


@pytest.mark.slow
def test_a_flight_that_is_added_costs_only_its_own_labels_and_maps(tmp_path):
    flights, folder = write_flights(tmp_path / "flights", 2), tmp_path / "project"
    season = open_season(flights, folder, *TINY.split(), "predict.tile=128")
    for name, project in season.projects.items():
        paint_dots(project, FLIGHTS[name], 1, "plant", 2)
        check_windows(project, FLIGHTS[name], 10)
    assert finish(season.projects[FIRST]) == ["train", "calibrate", "predict"]
    run = Run.open(folder / "run")
    assert len(choose_images(run, reconfigure(run), "val").samples) == 20

    def maps():
        return {file.name: file.stat().st_mtime_ns for file in folder.glob("maps/*_classes.tif")}

    before, between = maps(), SyntheticFlight((20, 0), (0.1, 0.2), light=(1.1, 1, 1))
    between.write(flights / "2026-05-04.tif")
    added = reopen(tmp_path).projects["2026-05-04"]
    check_windows(added, between, 10)
    assert finish(added) == ["calibrate", "predict"]
    assert Run.open(folder / "run").files == run.files
    assert len(maps()) == 3 and before.items() <= maps().items()
    before = maps()
    agriuq.plots(folder / "run", flights, out=folder / "maps", grid=2)
    assert maps() == before

    paint_dots(added, between, 1, "plant", 2)
    assert f"--from {folder / 'run'}" in FinishPlan.of(added, None).lines[0]
    assert finish(added, as_typed=True)[:4] == [
        "train",
        "calibrate",
        "run to run_1",
        "run_next to run",
    ]
    assert Run.open(folder / "run").manifest.parent
    assert [step.name for step in FinishPlan.of(added, None).steps] == ["calibrate", "predict"]
    added.history.undo()
    assert "--from" not in FinishPlan.of(added, None).lines[0]
