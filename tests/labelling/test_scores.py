"""The score of each class and of each map, as the page of `agriuq label` shows it."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import rasterio
from sklearn.metrics import precision_score, recall_score

from agriuq.config.schema import IGNORE
from agriuq.labelling.app.class_scores import score_classes
from agriuq.labelling.app.project_maps import ProjectMaps
from agriuq.labelling.app.window_scores import score_windows
from tests.labelling.projects import open_project

NAMES = ["soil", "crop", "weed"]


def test_found_and_false_are_scikit_learns():
    random = np.random.default_rng(0)
    truth = random.choice(np.uint8([0, 1, 2, IGNORE]), (8, 20, 20), p=[0.6, 0.2, 0.1, 0.1])
    mistaken = random.choice(np.uint8([0, 1, 2, IGNORE]), truth.shape)
    mapped = np.where(random.random(truth.shape) < 0.3, mistaken, truth)
    known = (truth != IGNORE) & (mapped != IGNORE)
    scores = score_classes(list(zip(mapped, truth, strict=True)), NAMES)
    recall, precision = (
        score(truth[known], mapped[known], average=None)[1:]
        for score in (recall_score, precision_score)
    )
    assert [score.found for score in scores] == pytest.approx(recall)
    assert [score.false for score in scores] == pytest.approx(1 - precision)


def test_a_weed_that_is_called_crop_is_said_to_be():
    truth = np.uint8([[0] * 890 + [1] * 100 + [2] * 10])
    mapped = np.uint8([[0] * 890 + [1] * 109 + [2]])
    crop, weed = score_classes([(mapped, truth)] * 2, NAMES)
    assert weed.is_poor and not crop.is_poor
    assert weed.text == (
        "Finds 10% of the weed, and takes the rest mostly for crop. Of what it calls weed, 0% is "
        "something else. Its cover is 0.10% where yours is 1.0%, so it shows too little. Only 2 "
        "windows have weed, so this may be far off."
    )
    assert "Of what it calls crop, 8% is something else, mostly weed." in crop.text
    (absent,) = score_classes([(mapped.clip(0, 1), 0 * truth)], NAMES[:2])
    assert (absent.found, absent.false) == (None, 1) and "11.0% of their ground" in absent.text


def test_windows_that_disagree_give_a_wide_range():
    plants = np.ones((1, 10), np.uint8)
    (score,) = score_classes([(plants, plants)] * 10 + [(0 * plants, plants)] * 10, NAMES[:2])
    # The middle 95% of a binomial distribution with 20 trials and even chances.
    assert score.text.endswith("probably finds 30 to 70%.")


def test_the_finished_map_is_scored_from_its_file(tmp_path):
    trial = shutil.copytree(Path(__file__).parents[1] / "stored/format_1", tmp_path / "trial")
    project = open_project(trial / "data/field.tif", trial / "project")
    with rasterio.open(trial / "project/maps/field_classes.tif") as raster:
        mapped = raster.read(1)
    for window in project.windows[:6]:
        project.change_window(
            replace(window, checked=True), np.roll(mapped, 2)[window.window.slices]
        )
    checked = [window for window in project.windows if window.checked]
    truth = np.concatenate([project.window_labels(w.number).ravel() for w in checked])
    found = np.concatenate([mapped[w.window.slices].ravel() for w in checked])
    (score,) = score_windows(ProjectMaps(project, None))["scores"]
    assert score["title"] == f"The finished map, on your {len(checked)} checked windows"
    assert score["classes"][0]["found"] == pytest.approx(recall_score(truth == 1, found == 1))
    assert 0 < score["classes"][0]["found"] < 1
