"""One sweep of two methods, two numbers of views and two seeds, scored in every way."""

import os
import shutil

import pandas as pd
import pytest

import agriuq
from agriuq.calibration import novelty
from agriuq.evaluation.compare import cost, sweep
from agriuq.evaluation.compare.sweep import SweepExtras
from agriuq.evaluation.compare.sweep_grid import SweepCell
from agriuq.evaluation.options import EvaluationOptions
from agriuq.evaluation.robustness.findings import RobustnessResults
from agriuq.evaluation.robustness.suite import ShiftSuite
from agriuq.inference.predictor import Predictor
from agriuq.training import loop
from tests import tiny

KEYS = ["setting", "seed", "condition", "severity", "metric"]
SETTINGS = {
    "lora": {"method.name": "lora"},
    "=<b>turned": {"method.name": "lora", "predict.views": "2"},
}
CELLS = [
    SweepCell(values | {"seed": seed}, name) for seed in "01" for name, values in SETTINGS.items()
]


@pytest.fixture(scope="module")
def study(data, models, foreign, tmp_path_factory):
    """A function that runs the sweep, and the folder into which it has done so."""
    out = tmp_path_factory.mktemp("study")
    settings = tiny.settings(data, models["vit"], "train.steps=4")
    extras = SweepExtras(
        ShiftSuite(["darker"], (1, 5), images=1),
        [foreign],
        images=2,
        caveat="A stand-in.",
        remarks=["A long story."],
        published={"lora": {"miou": "0.9 ± 0.1", "energy": "3 kWh"}},
        title="Turns & flips",
    )

    def run():
        options = EvaluationOptions("test", calibrators=["temperature"])
        return sweep.sweep(settings, "the config", CELLS, out, options, extras)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cost, "_TIMINGS", 1)
        patch.setattr(cost, "SIDE", 64)
        patch.setattr(novelty, "_MIN_VIEWS", 1)
        patch.setattr(novelty, "_bears_blur", lambda *_: False)
        patch.setattr(os, "fsync", lambda _: None)
        assert run()[1] == []
    return run, out


def test_results_are_tidy_and_hold_the_figures_of_each_file(study, foreign):
    _, out = study
    table = pd.read_csv(out / "results.csv")
    assert list(table) == [*KEYS, "value"] and not table.duplicated(KEYS).any()
    assert table.notna().all(axis=None) and table.value.dtype == float
    assert list(table.setting.unique()) == [
        f"{name}{end}" for name in ("lora", "'=<b>turned") for end in ("", " + temperature")
    ]
    assert set(zip(table.condition, table.severity, strict=True)) == {
        *(("clean", 0), ("darker", 1), ("darker", 5), (foreign.name, 0))
    }

    clean = tiny.read_json(out / "evaluations/lora_seed1/metrics.json")
    unshifted, _, darkest = RobustnessResults.read(out / "robustness/lora_seed1").rows
    ood = tiny.read_json(out / "ood/lora_seed1" / foreign.name / "ood.json")
    manifest = tiny.read_json(out / "runs/lora_seed1/agriuq.json")
    expected = {
        ("lora", "clean", 0, "miou"): clean["miou"],
        ("lora", "clean", 0, "iou.soil"): clean["iou"]["soil"],
        ("lora", "clean", 0, "unshifted.nll"): unshifted["nll"],
        ("lora", "clean", 0, "trained_parameters"): manifest["trained_parameters"],
        ("lora", "clean", 0, "training_seconds"): manifest["training_seconds"],
        ("lora", "darker", 5, "nll"): darkest["nll"],
        ("lora", "darker", 5, "uncertainty.total"): darkest["total"],
        ("lora", foreign.name, 0, "image.total.auroc"): ood["image"]["total"]["auroc"],
        ("lora + temperature", "clean", 0, "nll"): clean["calibrators"]["temperature"]["nll"],
    }
    values = table[table.seed == 1].drop(columns="seed").set_index([*KEYS[:1], *KEYS[2:]]).value
    assert {key: values[key] for key in expected} == pytest.approx(expected)
    assert values["lora + temperature", "darker", 5, "nll"] != pytest.approx(darkest["nll"])


def test_settings_that_differ_only_in_prediction_share_their_runs(study):
    _, out = study
    assert sorted(path.name for path in (out / "runs").iterdir()) == ["lora_seed0", "lora_seed1"]
    rows = tiny.read_csv(out / "comparison.csv")
    assert [row["members"] for row in rows] == ["1", "2", "1", "2"]
    assert len({row["nll"] for row in rows}) == 4
    # One member has no epistemic uncertainty, and its two views have.
    summary = pd.read_csv(out / "summary.csv")
    assert list(summary[summary.metric == "image.epistemic.auroc"].setting) == ["'=<b>turned"]


def test_a_finished_sweep_predicts_nothing_and_writes_the_same(study, monkeypatch, open_page):
    run, out = study
    files = [out / name for name in ("results.csv", "summary.csv", "comparison.csv", "tables.tex")]
    before = [file.read_bytes() for file in files]
    monkeypatch.setattr(Predictor, "__init__", lambda *_, **__: pytest.fail("a run was loaded"))
    assert run()[1] == []
    assert [file.read_bytes() for file in files] == before

    page, latex = open_page(out / "report.html"), (out / "tables.tex").read_text()
    for text in ("A long story.", "lora (published)", "3 kWh", "OOD images: ", "mIoU by shift"):
        assert text in page and text in latex
    assert "<h1>Turns &amp; flips" in page and latex.count("A long story.") == 1
    assert latex.count("A stand-in.") == 1 + latex.count(r"\caption")


@pytest.fixture
def command(photos, models, tmp_path):
    config = tiny.write_config(tmp_path / "c.yaml", photos, models["vit"], *tiny.CLASSIFY)
    return "sweep", config, "--out", tmp_path / "out"


def test_the_command_scores_shifts_and_foreign_sets_of_one_name(command, foreign, tmp_path):
    folders = [shutil.copytree(foreign, tmp_path / name / "clean") for name in "ab"]
    options = [f"--foreign={folder}" for folder in (*folders, folders[0])]
    said = tiny.cli(*command, "--vary=seed=3", "--robustness=quick", "--images=2", *options).out
    table = pd.read_csv(tmp_path / "out/results.csv")
    assert {"clean", "blur", "a_clean", "b_clean"} < set(table.condition)
    assert set(table[table.condition == "blur"].severity) == {1, 3, 5}
    assert set(zip(table.setting, table.seed, strict=True)) == {("st_lora", 3)}
    assert "accuracy by shift" in said and "With one seed" in said and "±" not in said


def test_a_run_of_its_own_is_kept_where_a_new_sweep_would_share_one(command, tmp_path):
    for views in "12":
        tiny.cli(*command, f"--vary=predict.views={views}")
    said = tiny.cli(*command, "--vary=predict.views=4,1,2").err
    assert said.count("already finished") == 2
    assert sorted(path.name for path in (tmp_path / "out/runs").iterdir()) == ["views=1", "views=2"]
    members = [int(row["members"]) for row in tiny.read_csv(tmp_path / "out/comparison.csv")]
    assert members == [views * members[1] for views in (4, 1, 2)]


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--robustness=fast", "Give quick or full"),
        ("--foreign=gone", "there is no folder gone"),
        ("--foreign=cut", "cut.png"),
        ("--images=3", "--images limits"),
        ("--split=tset", "there is no split tset"),
        ("--device=tpu", "no device tpu"),
        ("--calibrators=vectr", "Did you mean vector"),
        ("--calibrators=local_temperature", "local_temperature"),
        ("--vary=seed=00", "2 runs with the seed 0"),
    ],
)
def test_a_mistake_shows_before_any_training(option, message, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(loop.TrainingLoop, "_step", lambda *_: pytest.fail("it trains"))
    photo = tmp_path / "cut/cut.png"
    tiny.save(photo, tiny.draw_photo(0, 0))
    photo.write_bytes(photo.read_bytes()[:200])
    assert message in tiny.cli(*command, "--vary=seed=0", option, expect=2).err
    assert not (tmp_path / "out").exists()


def test_compare_groups_runs_that_differ_only_in_their_seed(study, tmp_path):
    _, out = study
    turned = [out / "evaluations" / cell.folder for cell in CELLS[1::2]]
    plain = [out / "evaluations" / cell.folder for cell in CELLS[::2]]
    agriuq.compare([plain[0], *turned[::-1], plain[1]], out=tmp_path)
    tables = [pd.read_csv(folder / "summary.csv") for folder in (tmp_path, out)]
    compared, swept = (t[(t.metric == "nll") & (t.condition == "clean")] for t in tables)
    assert list(compared.setting)[:2] == ["lora", "lora + temperature"]
    columns = ["seeds", "mean", "sd", "pairs", "difference", "t_p_holm"]
    pd.testing.assert_frame_equal(*(t[columns].reset_index(drop=True) for t in (compared, swept)))


def test_compare_lists_calibrators_beside_a_study_that_had_none(classifier, tmp_path):
    run = shutil.copytree(classifier, tmp_path / "run")
    agriuq.robustness(run, out=run, quick=True, shifts="blur", images=2)
    tiny.cli("compare", run, "--calibrators=vector", "--out", tmp_path)
    nll = pd.read_csv(tmp_path / "results.csv").query("metric == 'nll'")
    assert set(zip(nll.setting, nll.condition, strict=True)) == {
        *(("run", "clean"), ("run", "blur"), ("run + vector", "clean"))
    }


def test_the_first_setting_stays_the_reference_if_its_first_seed_fails(photos, models, tmp_path):
    settings = tiny.settings(photos, models["vit"], *tiny.CLASSIFY)
    cells = [
        SweepCell({"seed": "0", "train.head_lr": "1e38"}, "A b"),
        SweepCell({"seed": "0"}, "c"),
        SweepCell({"seed": "1"}, "A b"),
    ]
    options = EvaluationOptions("val")
    comparison, failures = sweep.sweep(settings, "it", cells, tmp_path, options, SweepExtras())
    assert len(failures) == 1 and comparison.summary.seeds == {"A b": [1], "c": [0]}
    assert comparison.summary.reference == "A b"
