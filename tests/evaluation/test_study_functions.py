"""`agriuq.robustness`, `ood`, `compare` and `sweep` write what their commands do, and return it."""

import numpy as np
import pytest

import agriuq
from agriuq import UserError
from tests import tiny
from tests.results import require_rows_of, require_same_files


@pytest.fixture(autouse=True)
def nothing_is_printed(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    yield
    assert capsys.readouterr().out == ""


def untimed(table):
    rows = tiny.read_csv(table)
    return [{key: row[key] for key in row if not key.endswith("_seconds")} for row in rows]


def test_robustness_returns_the_rows_of_its_table(run, tmp_path):
    tiny.cli("robustness", run, "--quick", "--shifts=noise", "--images=1", "--seed=3", "--out=cli")
    events = []
    options = {"quick": True, "shifts": "noise", "images": 1, "seed": np.int64(3)}
    rows = agriuq.robustness(str(run), out="python", **options, progress=events.append)
    require_same_files(tmp_path / "python", tmp_path / "cli")
    require_rows_of(tmp_path / "cli/robustness.csv", rows)
    assert [event.share for event in events if event.text == "Shifting"] == [0.25, 0.5, 0.75, 1]


def test_ood_returns_ood_json(classifier, foreign, tmp_path):
    tiny.cli("ood", classifier, "--foreign", foreign, "--images=3", "--out=cli")
    results = agriuq.ood(classifier, out="python", foreign=str(foreign), images=3)
    require_same_files(tmp_path / "python", tmp_path / "cli")
    assert results == tiny.read_json(tmp_path / "cli/ood.json") and results["image"]


def test_compare_returns_the_rows_of_its_table(classifier, tmp_path):
    tiny.cli("compare", classifier, "--split=val", "--out=cli")
    rows = agriuq.compare(str(classifier), out="python", split="val")
    require_rows_of(tmp_path / "python/comparison.csv", rows)
    assert untimed(tmp_path / "python/comparison.csv") == untimed(tmp_path / "cli/comparison.csv")


def test_sweep_takes_values_and_finishes_what_it_can(photos, models, tmp_path):
    small = *tiny.CLASSIFY, "train.steps=4"
    config = tiny.write_config(tmp_path / "c.yaml", photos, models["vit"], *small)
    tiny.cli("sweep", config, "--vary=train.lr=0.001", "--out=cli")
    with pytest.raises(UserError, match="1 of 2 runs failed"):
        agriuq.sweep(config, vary={"train.lr": (-1, 1e-3)}, out="python")
    events = []
    rows = agriuq.sweep(config, vary={"train.lr": 1e-3}, out="python", progress=events.append)
    assert any("already finished" in event.text for event in events)
    require_rows_of(tmp_path / "python/comparison.csv", rows)
    require_same_files(*(tmp_path / out / "runs/lr=0.001/members" for out in ("python", "cli")))
    assert untimed(tmp_path / "python/comparison.csv") == untimed(tmp_path / "cli/comparison.csv")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: agriuq.robustness("run", out="o", images=0), "--images 0 is out of range"),
        (lambda: agriuq.ood("run", out="o", seed=-1), "--seed -1 is out of range"),
        (lambda: agriuq.ood("run", out="o"), "is no run"),
        (lambda: agriuq.compare([], out="o"), "no runs to compare"),
        (lambda: agriuq.sweep({}, vary={}, out="o"), "nothing to vary"),
        (lambda: agriuq.sweep({}, vary={"seed": []}, out="o"), "--vary seed lacks a value"),
    ],
)
def test_a_mistake_raises_user_error_and_writes_nothing(call, message, tmp_path):
    with pytest.raises(UserError, match=message):
        call()
    assert not list(tmp_path.iterdir())
