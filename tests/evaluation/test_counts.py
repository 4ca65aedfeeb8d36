"""The scores of counts, in `evaluate`, `robustness` and `compare`."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import agriuq
from agriuq.counting.matching import count_matches
from agriuq.datasets.base import Sample
from agriuq.datasets.instances import CROWD
from agriuq.evaluation.evaluate import evaluate
from agriuq.evaluation.options import EvaluationOptions
from agriuq.evaluation.page import summary_lines, write_report
from agriuq.metrics.counts import ImageCount, count_scores
from agriuq.run.saved_run import Run
from tests import clicks, tiny
from tests.mapping.test_points import read_points


def assigned_pairs(found, labelled, radius):
    is_far = cdist(found, labelled) > radius
    return int((~is_far[linear_sum_assignment(is_far)]).sum())


@pytest.mark.parametrize("seed", range(5))
def test_the_matching_finds_as_many_pairs_as_an_optimal_assignment(seed):
    random = np.random.default_rng(seed)
    found, labelled = random.uniform(0, 40, (50, 2)), random.uniform(0, 40, (40 + 5 * seed, 2))
    assert count_matches(found, labelled, 4) == assigned_pairs(found, labelled, 4) < 40


def test_the_scores_of_three_counts():
    counts = ImageCount(10, 13, 9, 11, 15), ImageCount(20, 19, 18, 18, 20), ImageCount(0, 0, 0)
    assert count_scores(sum(count.tally for count in counts)) == pytest.approx(
        {"mae": 4 / 3, "rmse": (10 / 3) ** 0.5, "bias": 2 / 3}
        | {"precision": 27 / 32, "recall": 27 / 30, "f1": 54 / 62}
        | {"interval_fraction": 2 / 3, "interval_coverage": 1 / 2, "interval_width": 3}
    )


@pytest.fixture(scope="module")
def careless(tmp_path_factory):
    """Photos whose clicks miss some plants, and mark some bare soil."""
    root = tmp_path_factory.mktemp("careless")
    for seed in range(4):
        image, points = clicks.draw_stand(96, 144, 100 + seed)
        tiny.save(root / f"images/test/{seed}.png", image)
        clicks.write_points(root / f"points/test/{seed}.csv", np.vstack([points[seed:], (70, 44)]))
    return root


@pytest.fixture(scope="module")
def calibrated(counting_run, tmp_path_factory):
    run = shutil.copytree(counting_run, tmp_path_factory.mktemp("counts") / "calibrated")
    agriuq.calibrate(run)
    return run


def test_the_scores_follow_from_what_predict_writes(calibrated, careless, tmp_path, real_figures):
    other = "--set", f"data.root={careless}", "--set", "data.ground_resolution=0.01"
    said = tiny.cli("evaluate", calibrated, "--out", tmp_path, *other).out
    summaries = agriuq.predict(calibrated, careless / "images", tmp_path / "maps")
    radius = 4 * Run.open(calibrated).manifest.centres[0].sigma
    rows = []
    for seed, summary in enumerate(summaries):
        labelled = np.loadtxt(careless / f"points/test/{seed}.csv", delimiter=",", skiprows=1)
        found = read_points(tmp_path / f"maps/{seed}_points.gpkg")[1] * (1, -1)
        ends = (summary[key]["plant"] for key in ("count_low", "count_high"))
        rows.append([len(labelled), len(found), assigned_pairs(found, labelled, radius), *ends])
    labelled, found, matched, low, high = np.transpose(rows)
    metrics = tiny.read_json(tmp_path / "metrics.json")
    assert metrics["count"]["by_class"]["plant"] == pytest.approx(
        {
            "images": 4,
            "labelled": labelled.sum(),
            "found": found.sum(),
            "mae": abs(found - labelled).mean(),
            "rmse": np.sqrt(np.square(found - labelled).mean()),
            "bias": (found - labelled).mean(),
            "precision": matched.sum() / found.sum(),
            "recall": matched.sum() / labelled.sum(),
            "f1": 2 * matched.sum() / (found + labelled).sum(),
            "interval_fraction": 1,
            "interval_coverage": ((low <= labelled) & (labelled <= high)).mean(),
            "interval_width": (high - low).mean(),
            "match_radius_px": radius,
            "match_radius_m": radius / 100,
        }
    )
    assert 0 < metrics["count"]["mae"] < 2 and 0.7 < metrics["count"]["f1"] < 1
    keys = "labelled", "found", "matched", "low", "high"
    table = tiny.read_csv(tmp_path / "image_counts.csv")
    assert [[int(row[key]) for key in keys] for row in table] == rows

    assert metrics["miou"] is metrics["ece"] is None and metrics["markers"]["miou"] > 0.5
    assert f"mean absolute error {metrics['count']['mae']:.2f}" in said and "IoU" not in said
    page = (tmp_path / "report.html").read_text()
    assert page.count("mIoU") == page.count("marker mIoU") == 1 and "share of labels" not in page


def score_altered(run, alter, has_cover=False):
    options = EvaluationOptions("test")
    saved, config, selection = options.choose(Run.open(run))
    predictor = options.predictor(saved.updated(has_cover=has_cover), config)
    return evaluate(predictor, selection, lambda sample: alter(Sample.load(sample)))


@pytest.mark.parametrize("has_cover", [False, True])
def test_count_windows_are_scored_without_any_class_label(has_cover, calibrated, tmp_path):
    whole = score_altered(calibrated, lambda example: example, has_cover)
    windows = score_altered(calibrated, lambda e: replace(e, labels=e.labels | 255), has_cover)
    assert windows.metrics["count"] == whole.metrics["count"] and windows.metrics["miou"] is None
    assert (whole.metrics["miou"] is not None) == has_cover
    for evaluation in (whole, windows):
        write_report(tmp_path / "report.html", evaluation)
        assert 'id="counts"' in (tmp_path / "report.html").read_text()
        assert summary_lines(evaluation.metrics)[1].startswith("Count of plant")


def test_markers_do_not_judge_the_cover_of_a_run(counting_run):
    run, options = Run.open(counting_run).updated(has_cover=True), EvaluationOptions("test")
    metrics = options.metrics(run)
    assert metrics["miou"] is None and metrics["count"]["f1"] > 0.9


def test_a_run_without_centres_says_why_points_cannot_score_it(run, clicked):
    points = {"data.root": str(clicked), "data.points": "points", "data.point_class": "crop"}
    with pytest.raises(agriuq.UserError, match=r"points alone.*has learnt no centres"):
        agriuq.evaluate(run, overrides=points)


def test_plants_are_scored_only_where_all_are_marked(counting_run):
    def left_half(example):
        mask = np.where(np.arange(144) < 72, example.instances.mask, CROWD)
        return replace(example, instances=replace(example.instances, mask=mask))

    expected = sum((clicks.draw_stand(96, 144, seed)[1][:, 0] < 72).sum() for seed in (16, 17, 18))
    counts = score_altered(counting_run, left_half).metrics["count"]
    assert counts["labelled"] == counts["found"] == expected
    assert counts["level"] is counts["interval_fraction"] is None
    with pytest.raises(agriuq.UserError, match="no image of test has its single plants marked"):
        score_altered(counting_run, lambda example: replace(example, instances=None))


def test_robustness_and_compare_go_by_the_counts(counting_run, calibrated, careless, tmp_path):
    options = {"overrides": {"data.root": str(careless)}, "shifts": {"blur": [0.3, 12]}}
    for name, run in ("a", counting_run), ("b", calibrated):
        clean, slight, strong = agriuq.robustness(run, out=tmp_path / name, **options)
    assert clean["miou"] is None and strong["count_f1"] < 0.9 * slight["count_f1"]
    assert "It breaks under blur (σ 12 px)" in (tmp_path / "b/report.html").read_text()

    said = tiny.cli("compare", tmp_path / "a", tmp_path / "b", "--out", tmp_path / "c").out
    assert said.index("count MAE") < said.index("Cost") and "mIoU" not in said
    first, second = tiny.read_csv(tmp_path / "c/comparison.csv")
    mae, low, high = (float(second[f"count_mae{end}"]) for end in ("", "_low", "_high"))
    assert low < mae == clean["count_mae"] < high
    assert float(second["count_mae_diff"]) == mae - float(first["count_mae"])
    assert float(second["shifted_count_mae"]) == (slight["count_mae"] + strong["count_mae"]) / 2
    figures = {
        (row["condition"], row["severity"], row["metric"]): float(row["value"])
        for row in tiny.read_csv(tmp_path / "c/results.csv")
        if row["setting"] == "b"
    }
    assert figures["clean", "0", "count.by_class.plant.mae"] == mae
    assert figures["blur", "2", "count.mae"] == strong["count_mae"]
    assert ("clean", "0", "markers.miou") in figures and ("clean", "0", "miou") not in figures


@pytest.mark.slow
def test_a_sweep_of_runs_from_clicks_is_tested_by_the_count_error(clicked, models, tmp_path):
    settings = clicks.settings(clicked, models["lite"], "train.steps=2", "method.members=1")
    rows = agriuq.sweep(settings, vary={"predict.views": [1, 2], "seed": [0, 1]}, out=tmp_path)
    assert len(rows) == 4 and all(row["count_mae"] >= 0 and row["miou"] is None for row in rows)
    assert tiny.read_csv(tmp_path / "summary.csv")[0]["metric"] == "count.mae"
