"""What users have stored with a release opens, after a move, and gives the results that it gave.

`stored/format_1` is a trial on a synthetic field as that release wrote it, without its pictures.
`stored/format_2` adds runs to that trial. Its `season` was calibrated on a second flight last.
`stored/counting` is a calibrated run of format 2 from clicks on synthetic seedlings, with a photo.
`stored/dates` turns `counted` into a run that was calibrated on the photos of two days.
`stored/classes.json` is the record of `format_1/project` after its classes were renamed.
`stored/expected` has the results. None may be written again to make a test pass.
"""

import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from agriuq.labelling.app.project_maps import ProjectMaps
from agriuq.labelling.finishing import FinishPlan
from agriuq.labelling.project import Project
from agriuq.labelling.project_config import project_settings
from agriuq.run.saved_run import Run
from tests import tiny

STORED = tiny.ROOT / "tests/stored"
EXPECTED = STORED / "expected"
PLOTS = "data/field.tif", "--grid=1.28", "--count=crop", "--precision=fp32", "--out"


@pytest.fixture(autouse=True)
def trial(tmp_path, monkeypatch):
    for stored in STORED.glob("format_*"):
        shutil.copytree(stored, tmp_path / "trial", dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path / "trial")


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def require_same_table(found, expected):
    """Compare the expected columns. On another CPU, a few pixels may get another class."""
    for row, wanted in zip(tiny.read_csv(Path(found)), tiny.read_csv(expected), strict=True):
        for column, text in wanted.items():
            try:
                number = float(text)
            except ValueError:
                assert row[column] == text, column
            else:
                assert float(row[column]) == pytest.approx(number, abs=1e-3), column


@pytest.mark.parametrize("run", ["counted", "student", "project/run", "season", "season_student"])
def test_a_run_gives_its_maps_and_its_table_and_is_not_rewritten(run):
    name, before = run.partition("/")[0], contents(run)
    tiny.cli("plots", run, *PLOTS, "out", "--full-maps")
    require_same_table("out/field_plots.csv", EXPECTED / f"{name}_plots.csv")
    require_same_table("out/field_plots_field.csv", EXPECTED / f"{name}_plots_field.csv")
    expected = np.load(EXPECTED / f"{name}_maps.npz")
    assert (tiny.read_raster("out/field_classes.tif") != expected["classes"]).mean() < 1e-3
    uncertainty = tiny.read_raster("out/field_uncertainty.tif")[:, ::8, ::8]
    np.testing.assert_allclose(uncertainty, expected["uncertainty"], atol=1e-3, rtol=1e-3)
    assert contents(run) == before


def test_a_run_from_clicks_gives_its_counts_and_their_intervals():
    photo = STORED / "counting/stand.png"
    tiny.cli("predict", STORED / "counting/run", photo, "--precision=fp32", "--out", "out")
    found = tiny.read_json(Path("out/stand_summary.json"))
    expected = tiny.read_json(EXPECTED / "counting_summary.json")
    assert {key: found[key] for key in expected} == expected


def test_a_run_with_dated_calibrations_gives_each_day_its_intervals():
    shutil.copytree(STORED / "dates", "counted", dirs_exist_ok=True)
    for day, expected in tiny.read_json(EXPECTED / "dates_summaries.json").items():
        mosaic = shutil.copy("data/field.tif", f"{day}.tif")
        tiny.cli("predict", "counted", mosaic, "--precision=fp32", "--out", "out")
        found = tiny.read_json(Path(f"out/{day}_summary.json"))
        for key, value in expected.items():
            assert found[key] == pytest.approx(value, abs=1e-3), key


def test_a_folder_of_maps_is_predicted_at_most_once_more_and_loses_no_table():
    table = Path("maps/field_plots.csv").read_bytes()
    tiny.cli("plots", "counted", *PLOTS, "maps")
    assert "Reusing the maps" in tiny.cli("plots", "counted", *PLOTS, "maps").err
    assert table in [file.read_bytes() for file in Path("maps").rglob("field_plots.csv")]


def test_an_unfinished_run_resumes_to_the_weights_of_an_uninterrupted_one():
    short = "--set=train.steps=8", "--set=train.head_lr=0.001"
    said = tiny.cli("train", "field.yaml", *short, "--out", "unfinished", "--resume")
    assert "Resuming after step 5" in said.err
    found = load_file(Path("unfinished", Run.open(Path("unfinished")).manifest.members[1].file))
    expected = load_file(EXPECTED / "uninterrupted.safetensors")
    assert found.keys() == expected.keys()
    differences = np.concatenate([np.abs(found[key] - expected[key]).ravel() for key in found])
    assert np.quantile(differences, 0.95) < 1e-5


@pytest.mark.parametrize(("run", "scores"), [("counted", "scores"), ("season", "season_scores")])
def test_an_evaluation_is_compared_without_its_run(run, scores):
    shutil.rmtree(run)
    tiny.cli("compare", scores, "--out", "out")
    (row,) = tiny.read_csv(Path("out/comparison.csv"))
    assert float(row["miou"]) == pytest.approx(tiny.read_json(Path(scores, "metrics.json"))["miou"])


def test_a_project_has_its_labels_and_maps_and_does_not_train_again():
    folder = Path("project")
    project = Project(folder, project_settings(Path("data/field.tif"), folder, []))
    assert (len(project.strokes), sum(w.checked for w in project.windows)) == (14, 10)
    assert "finished" in ProjectMaps(project, None).versions
    steps = FinishPlan.of(project, None).steps
    assert [step.name for step in steps] == ["train", "calibrate", "predict"]
    assert "already finished" in tiny.cli(*shlex.split(steps[0].line)[1:]).err
