"""A labelling project, and the model that follows it, without a browser."""

from dataclasses import replace

import numpy as np
import pytest
import shapely

from agriuq import UserError
from agriuq.config.parsing import read_config, validate
from agriuq.datasets.loading import open_dataset
from agriuq.datasets.weak.strokes import Stroke
from agriuq.geo.grid import window_box
from agriuq.hardware import CPU
from agriuq.labelling.finishing import FinishPlan
from agriuq.labelling.live_model import LiveModel
from tests import tiny
from tests.labelling.fields import IMAGE, TRUTH, on_ground, places, write_mosaic, write_vectors
from tests.labelling.projects import classes, open_project, painted, state, stroke


@pytest.fixture(params=["mosaic", "photos"])
def source(request, tmp_path):
    if request.param == "mosaic":
        return write_mosaic(tmp_path / "field")
    return tiny.save(tmp_path / "photos/a.png", IMAGE).parent


def test_a_linked_orthomosaic_is_mapped_under_the_links_name(tmp_path):
    (link := tmp_path / "june.tif").symlink_to(write_mosaic(tmp_path / "field"))
    project = open_project(link, tmp_path / "project")
    assert str(link) in FinishPlan.of(project, None).lines[-1]
    assert len(open_project(link.resolve(), tmp_path / "project").windows) == 30


def test_every_change_is_on_disk_and_can_be_undone(source, tmp_path):
    project, random = open_project(source, tmp_path / "project"), np.random.default_rng(0)
    first = project.windows[0]
    assert len(project.windows) == 30
    project.draft_window(1, TRUTH[first.window.slices].clip(0, 1))
    centre = shapely.get_coordinates(window_box(first.window).centroid)
    ring = shapely.box(20, 20, 160, 160) - shapely.box(60, 60, 90, 90)

    def line():
        return random.uniform(0, 200, (3, 2)).round(1) + 0.03

    changes = [
        lambda: project.paint(stroke(project, line())),
        lambda: classes(project).name(2, "<b>Weed</b>"),
        lambda: project.paint(Stroke(first.image, ring, 0, "<b>Weed</b>")),
        lambda: project.paint(stroke(project, line(), "soil", 12)),
        lambda: project.erase(stroke(project, [(0, 30.3), (200, 170.3)], width=9)),
        lambda: project.paint_window(1, stroke(project, centre, "<b>Weed</b>", 20)),
        lambda: project.paint_window(1, stroke(project, centre, "plant", 8)),
        lambda: classes(project).name(1, "crop"),
    ]
    states = [state(project)]
    for change in changes:
        change()
        states.append(state(project))
        assert states[-1] != states[-2]
        assert state(open_project(source, project.folder)) == states[-1]
    config = validate(read_config(project.folder / "config.yaml"), "").data
    for sample in open_dataset(config).samples:
        strokes = painted(project)[sample.window.slices]
        assert (sample.read_labels() == strokes)[strokes >= 0].all()
    for before in reversed(states[:-1]):
        project.history.undo()
        assert state(project) == before
    assert (
        state(open_project(source, project.folder)) == states[0] and not project.history.next_undo
    )
    for after in states[1:]:
        project.history.redo()
        assert state(project) == after


def test_the_eraser_leaves_nothing_under_it_and_the_rest_as_it_was(tmp_path):
    project = open_project(write_mosaic(tmp_path), tmp_path / "project")
    project.paint(stroke(project, [(10, 100), (300, 100)], width=10))
    before = painted(project)
    project.erase(stroke(project, [(150, 0), (150, 200)], width=20))
    after = painted(project)
    assert (after[:, 140:160] == -1).all()
    assert (after[:, :134] == before[:, :134]).all() and (after[:, 166:] == before[:, 166:]).all()


def test_what_would_spoil_a_check_is_prevented(tmp_path):
    project = open_project(write_mosaic(tmp_path), tmp_path / "project")
    window = project.windows[0]
    centre = shapely.get_coordinates(window_box(window.window).centroid)
    with pytest.raises(UserError, match="check window 1"):
        project.paint(stroke(project, centre))
    project.change_window(replace(window, checked=True), np.ones(window.window.shape, np.uint8))
    classes(project).name(2, "weed")
    assert not project.window(1).checked and project.window_labels(1).all()
    with pytest.raises(UserError, match="name of its own"):
        classes(project).name(3, " WEED ")


def test_changes_from_a_gis_are_taken_up_and_not_overwritten(tmp_path):
    project = open_project(write_mosaic(tmp_path), tmp_path / "project")
    line = on_ground([shapely.LineString([(10, 100), (300, 100)])])
    write_vectors(project.folder / "strokes.gpkg", line, name=["thistle"], width=[0.1])
    project.refresh()
    assert (
        project.names == ["soil", "plant", "thistle"] and (painted(project)[96:104, 99] == 2).all()
    )


def test_the_live_model_starts_from_the_draft_and_follows_strokes(tmp_path):
    project = open_project(write_mosaic(tmp_path), tmp_path / "project")
    model = LiveModel(project, CPU)

    def ious():
        windows = [w.window for w in project.windows]
        classes = np.concatenate([model.predict("field.tif", w).classes.ravel() for w in windows])
        truth = np.concatenate([TRUTH[w.slices].ravel() for w in windows])
        pairs = [(classes > 0, truth > 0), (classes == 2, truth == 2)]
        return [(a & b).sum() / (a | b).sum() for a, b in pairs]

    model.update()
    assert ious()[0] > 0.85
    classes(project).name(2, "weed")
    held = shapely.union_all([window_box(w.window) for w in project.windows])
    for label in (1, 2):
        for point in places(label, 16):
            if not held.intersects(shapely.Point(point)):
                project.paint(stroke(project, point, project.names[label], 3))
    model.update(lambda: True)
    plants, weeds = ious()
    assert plants > 0.85 and weeds > 0.45
    offered = [model.suggest() for _ in range(10)]
    assert len(set(offered)) == 10
    assert not any(held.contains(window_box(block.window).centroid) for block in offered)
    weedy = [
        np.mean([(TRUTH[b.window.slices] == 2).mean() for b in some])
        for some in (offered[:4], project.field.sampled)
    ]
    assert weedy[0] > weedy[1]
