"""The one migration of what earlier releases stored, and what a new key may not invalidate."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import agriuq
from agriuq import UserError
from agriuq.evaluation.saved import SavedEvaluation
from agriuq.run.migration import FORMAT_VERSION, NOT_MEASURED
from agriuq.run.saved_run import Run
from agriuq.training.resuming import require_same_inputs
from tests import tiny

RUNS = tiny.ROOT / "tests/runs/format_1"
STORED = tiny.ROOT / "tests/stored/format_1"


@pytest.mark.parametrize(
    "file", sorted([*RUNS.glob("*/agriuq.json"), *STORED.glob("*/agriuq.json")]), ids=str
)
def test_a_migrated_run_is_saved_whole(file, tmp_path):
    def require_kept(old, new):
        for key, value in old.items():
            if isinstance(value, dict):
                require_kept(value, new[key])
            elif isinstance(value, list) and value and isinstance(value[0], dict):
                for pair in zip(value, new[key], strict=True):
                    require_kept(*pair)
            elif key not in ("format_version", "digest", "longest_side"):
                assert new[key] == value, key

    manifest = Run.open(file.parent).manifest
    Run(tmp_path, manifest).save()
    saved = tiny.read_json(tmp_path / "agriuq.json")
    assert saved["format_version"] == FORMAT_VERSION and Run.open(tmp_path).manifest == manifest
    require_kept(tiny.read_json(file), saved)


def test_what_can_be_rebuilt_is_and_the_rest_is_not_measured():
    manifest = Run.open(RUNS / "calibrated").manifest
    calibration, predict = manifest.calibration, manifest.config.predict
    assert (calibration.tile, calibration.precision) == (predict.tile, "fp32")
    assert {manifest.index, calibration.conformal, calibration.overrides} == {NOT_MEASURED}


def test_a_calibration_whose_file_is_damaged_still_opens_to_be_replaced(tmp_path):
    run = shutil.copytree(STORED / "counted", tmp_path / "run")
    assert len(Run.open(run).manifest.calibration.flights) == 1
    next(run.glob("conformal_*")).write_bytes(b"cut")
    assert Run.open(run).manifest.calibration.flights == []


def test_an_interrupted_student_goes_on_unless_its_teacher_is_of_another_kind():
    began = Run.open(STORED / "student").manifest

    def with_teacher(**changes):
        return began.model_copy(update={"teacher": began.teacher.model_copy(update=changes)})

    require_same_inputs(began, with_teacher(digest="new"), Path("out"))
    for then, now in (
        (began, with_teacher(digest="new", members=7)),
        (with_teacher(digest="old"), with_teacher(digest="new")),
    ):
        with pytest.raises(UserError, match="another teacher"):
            require_same_inputs(then, now, Path("out"))


def test_tallies_are_migrated_and_those_of_a_later_format_are_refused(tmp_path):
    scored = SavedEvaluation.read(STORED / "scores")
    assert scored.provenance.calibration.temperature == scored.metrics["calibration"]["temperature"]
    scored.write(tmp_path)
    assert SavedEvaluation.read(tmp_path).provenance == scored.provenance
    with np.load(tmp_path / "tallies.npz") as file:
        content = dict(file)
    provenance = json.loads(content["provenance"].item()) | {"format_version": FORMAT_VERSION + 1}
    np.savez(tmp_path / "tallies.npz", **content | {"provenance": json.dumps(provenance)})
    with pytest.raises(UserError, match="Upgrade agriuq"):
        SavedEvaluation.read(tmp_path)


def test_moved_maps_keep_their_names_and_another_image_does_not_take_them(run, tmp_path):
    image = tiny.draw_field(40, 40, 0)[0]
    tiny.write_raster(tmp_path / "first/field.tif", image)
    agriuq.predict(run, tmp_path / "first/field.tif", tmp_path / "first/maps")
    moved = (tmp_path / "first").rename(tmp_path / "moved")
    said = tiny.cli("predict", run, moved / "field.tif", "--out", moved / "maps").err
    assert "Reusing the maps" in said and len(list(moved.glob("maps/*_summary.json"))) == 1
    tiny.write_raster(moved / "field.tif", image[::-1])
    agriuq.predict(run, moved / "field.tif", moved / "maps")
    assert len(list(moved.glob("maps/*_summary.json"))) == 2


def test_nothing_outside_run_speaks_of_an_older_format():
    words = re.compile(r"\bolder\b|earlier (release|version)|\bformat 1\b|released", re.IGNORECASE)
    files = [p for p in (tiny.ROOT / "agriuq").rglob("*.py") if p.parent.name != "run"]
    assert len(files) > 100
    assert not [p.name for p in files if words.search(p.read_text("utf-8"))]
