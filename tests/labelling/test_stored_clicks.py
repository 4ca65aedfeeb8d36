"""That stored projects with clicks open whole. They show a synthetic stand, and are frozen."""

import shutil
from collections import Counter

import numpy as np
import pytest

from agriuq.config.parsing import read_config
from agriuq.datasets.check.checks import divide_dataset, read_dataset
from agriuq.datasets.loading import open_checked_windows, open_dataset
from agriuq.datasets.selection import select_windows
from agriuq.datasets.weak.clicks import positions
from agriuq.datasets.weak.windows import dots_digest
from agriuq.geo.windows import Window
from agriuq.methods.defaults import resolve
from tests import tiny
from tests.labelling.projects import open_project
from tests.labelling.test_clicks import learnt_points

STORED = {
    "on_mosaic": ("field.tif", Window(170, 48, 240, 118), [3, 2, 0], (252.29, 637.16)),
    "on_photos": ("photos", Window(159, 0, 229, 70), [5, 2, 0], (180.47, 972.86)),
}
"""The images, the first count window, each one's dots, and the sum of the first one's places."""
MAIZE_SUM, WEED, MARK = (870.62, 529.82), (30.25, 44.5), (70.5, 44.75)


@pytest.fixture(scope="module", params=STORED)
def project(request, tmp_path_factory):
    trial = tmp_path_factory.mktemp("stored") / "trial"
    shutil.copytree(tiny.ROOT / "tests/counting_projects", trial)
    config = trial / request.param / "config.yaml"
    text = config.read_text().replace("root: .", f"root: {config.parent}")
    config.write_text(text.replace("images: ..", f"images: {trial}"))
    return open_project(trial / STORED[request.param][0], config.parent)


def test_a_stored_project_with_clicks_opens_whole(project):
    _, first, dots, total = STORED[project.folder.name]
    assert project.names == ["soil", "maize", "weed"] and len(project.windows) == 1
    assert Counter((dot.name, dot.source) for dot in project.dots) == {
        ("maize", "model-labelled"): 11,
        ("maize", "clicked"): 1,
        ("maize", "removed"): 1,
        ("weed", "clicked"): 1,
    }
    assert [(dot.x, dot.y) for dot in project.dots if not dot.is_plant] == [MARK]
    assert [area.window for area in project.counted_areas] == [Window(0, 0, 96, 144)]
    dataset = open_dataset(project.config.data)
    assert dataset.clicked == [1, 2]
    assert learnt_points(dataset).sum(0) == pytest.approx(np.add(MAIZE_SUM, WEED))

    windows = project.count_windows
    assert [(w.drafted, w.checked) for w in windows] == [(1, 1), (1, 0), (0, 0)]
    assert [len(project.window_dots(w.number)) for w in windows] == dots
    assert windows[0].window == first
    assert positions(project.window_dots(1)).sum(0) == pytest.approx(total)
    assert windows[1].draft_digest == dots_digest(project.window_dots(2))


def test_its_count_window_may_judge_the_run_that_it_trains(project):
    config = resolve(read_config(project.folder / "config.yaml"))
    report = read_dataset(config, divide_dataset(config))
    selected = select_windows(open_checked_windows(config.data), report.index)
    assert not report.errors and [each.name for each in selected.samples] == ["count window 1"]
