import re
import shutil

import numpy as np
import pytest

import agriuq
from agriuq.evaluation import options
from agriuq.training.train import train
from tests import tiny


@pytest.fixture(scope="module")
def other(data, models, tmp_path_factory):
    config = tiny.config(data, models["vit"], "method.name=single", "train.steps=2")
    return train(config, tmp_path_factory.mktemp("other") / "=<b>weak").path


def numbers(row, name):
    return [float(row[f"{name}{end}"]) for end in ("_low", "", "_high")]


def test_runs_and_evaluations_are_compared_image_by_image(run, other, data, tmp_path, open_page):
    tiny.cli("evaluate", run, "--out", tmp_path / "scores")
    result = tiny.cli("compare", run, other, tmp_path / "scores", "--out", tmp_path)
    first, weak, same = tiny.read_csv(tmp_path / "comparison.csv")
    metrics = tiny.read_json(tmp_path / "scores/metrics.json")
    for name in ("miou", "nll", "ece", "error_auroc", "disagreement"):
        low, value, high = numbers(first, name)
        assert low < value < high and value == pytest.approx(metrics[name])
        assert numbers(same, f"{name}_diff") == [0, 0, 0] and not first[f"{name}_diff"]
    # One resample in 27 holds a single image three times, which is more than a tail of 2.5%.
    predictor, nlls = agriuq.load(run), []
    for mask in sorted(data.glob("masks/test/*")):
        p = predictor.predict(
            np.dstack(tiny.read_raster(data / "images/test" / mask.name))
        ).probabilities
        nlls.append(-np.log(np.take_along_axis(p, tiny.read_raster(mask), 0)).mean())
    assert numbers(first, "nll")[::2] == pytest.approx([min(nlls), max(nlls)], rel=1e-3)
    assert float(weak["miou_diff"]) == pytest.approx(float(weak["miou"]) - metrics["miou"])
    assert float(weak["miou_diff_high"]) < 0 and "worse -0." in result.out
    assert (weak["run"], weak["method"], weak["members"]) == ("'=<b>weak", "single", "1")
    assert first["intruder_dimensions"] and not weak["intruder_dimensions"]
    assert float(same["flops"]) == float(first["flops"]) > 0 and float(weak["latency_seconds"]) > 0

    page = open_page(tmp_path / "report.html")
    assert "&lt;b&gt;weak" in page and "<b>" not in page and "<b>weak" in result.out
    assert re.findall("<h2>(.*)</h2>", page) == [
        "Clean images",
        "Cost and diversity",
        "Single runs",
    ]
    # The run's evaluation repeats its seed, so it is a setting of its own.
    tidy = [row for row in tiny.read_csv(tmp_path / "results.csv") if row["metric"] == "miou"]
    assert [(row["setting"], row["value"]) for row in tidy] == [
        (row["run"], row["miou"]) for row in (first, weak, same)
    ]
    assert re.findall(r'(?:src|href)="(.{5})', page) == ["data:"] * 2


def test_scores_are_reused_until_the_labels_change(other, data, tmp_path, monkeypatch):
    root, calls, evaluate = shutil.copytree(data, tmp_path / "data"), [], options.evaluate
    monkeypatch.setattr(options, "evaluate", lambda *a, **k: calls.append(1) or evaluate(*a, **k))
    command = "compare", other, "--out", tmp_path, "--split", "val", "--set", f"data.root={root}"
    for expected in (1, 1, 2):
        if expected == 2:
            shutil.copy(root / "masks/val/009.png", root / "masks/val/010.png")
        tiny.cli(*command)
        assert len(calls) == expected


def test_other_images_are_not_paired_and_a_run_that_is_gone_has_no_costs(other, tmp_path):
    moved = shutil.copytree(other, tmp_path / "run")
    tiny.cli("evaluate", moved, "--out", tmp_path / "val", "--split", "val")
    shutil.rmtree(moved)
    result = tiny.cli("compare", other, tmp_path / "val", "--out", tmp_path)
    _, row = tiny.read_csv(tmp_path / "comparison.csv")
    assert row["miou"] and not row["miou_diff"] and not row["flops"]
    assert "scored on other images" in result.out and "has no costs" in result.out


def test_what_cannot_be_compared_is_refused(other, photos, models, tmp_path):
    train(tiny.config(photos, models["vit"], *tiny.CLASSIFY), tmp_path / "classifier")
    (tmp_path / "old").mkdir()
    (tmp_path / "old/metrics.json").write_text("{}")
    for folder, message in {
        "classifier": "Compare runs of one task",
        "old": "tallies.npz cannot be read (it is missing)",
        "gone": "is no run",
    }.items():
        result = tiny.cli("compare", other, tmp_path / folder, "--out", tmp_path / "out", expect=2)
        assert message in result.err and not (tmp_path / "out").exists()
