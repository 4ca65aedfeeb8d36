import shutil

import numpy as np
import pytest
from claims import measuring
from claims.cells import SETTINGS, STAND_IN
from claims.ranking import SHOWN, method_lines
from claims.statements import CLAIMS, Claim
from claims.table import TABLE, Figure, read_table
from claims.verdicts import judge, lines
from results import parse_tables, read_measurements
from scipy import stats

from agriuq.config.parsing import assign, read_config
from agriuq.methods.defaults import resolve
from tests import tiny

SOME_SHIFTS = "blur", "noise", "jpeg", "shadows"


@pytest.fixture
def project(tmp_path, monkeypatch):
    shutil.copytree(tiny.ROOT / "configs", tmp_path / "configs")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def mean_of(values):
    return Figure(values.mean(), (values.sum() - values) / (len(values) - 1))


def test_every_setting_resolves_and_every_claim_has_its_settings():
    for setting in SETTINGS:
        base = read_config(tiny.ROOT / f"configs/{setting.dataset}.yaml")
        resolve(assign(base, [text for text in setting.assignments if text != STAND_IN]))
    named = {name.removesuffix("_steady") for c in CLAIMS for name in (c.first, c.second)}
    assert named <= {setting.name for setting in SETTINGS}


@pytest.mark.parametrize(
    ("score", "lead", "matches", "verdict"),
    [
        ("miou", 0.02, False, "*holds*"),
        ("miou", 0, False, "*unclear*"),
        ("miou", 0, True, "*holds*"),
        ("miou", -0.02, True, "*fails*"),
        ("shifted_ece", 0.02, False, "*fails*"),
    ],
)
def test_an_interval_is_that_of_a_paired_t_test(score, lead, matches, verdict):
    random = np.random.default_rng(0)
    a = lead + (b := random.random(12)) + random.normal(0, 0.008, 12)
    table = {("d/a", 0, score): mean_of(a), ("d/b", 0, score): mean_of(b)}
    low, high = stats.ttest_rel(a, b).confidence_interval()
    _, *found = judge(table, Claim("", "d/a", "d/b", [], "", matches), score)
    assert found == [f"{(low + high) / 2:+.3f} ± {(high - low) / 2:.3f}", verdict]


def test_seeds_widen_it_as_in_a_two_sample_t_test():
    runs = {"d/a": [0.8, 0.83, 0.81], "d/b": [0.78, 0.8, 0.77]}
    table = {(n, s, "miou"): Figure(v, [v] * 3) for n in runs for s, v in enumerate(runs[n])}
    low, high = stats.ttest_ind(*runs.values()).confidence_interval()
    found = judge(table, Claim("", "d/a", "d/b", [], "", False), "miou")
    assert found[1] == f"+0.030 ± {(high - low) / 2:.3f}"


def test_a_method_has_the_mean_of_its_seeds_and_an_ablation_has_no_row():
    runs = {("peanut/sve", 0): 0.7, ("peanut/sve", 1): 0.8, ("peanut/rank_2", 0): 0.1}
    scores = SHOWN["peanut"].split()
    table = {(*run, score): Figure(value) for run, value in runs.items() for score in scores}
    assert list(method_lines(table, "peanut"))[2:] == ["| `sve` | 2 |" + " 0.750 |" * len(scores)]


def test_the_manual_shows_what_the_table_says():
    table, recorded = read_table(tiny.ROOT / TABLE), read_measurements()
    assert recorded["claims"].tables == parse_tables("\n".join(lines(table)))
    methods = "\n\n".join("\n".join(method_lines(table, dataset)) for dataset in SHOWN)
    assert recorded["methods"].tables == parse_tables(methods)


@pytest.mark.slow
def test_a_cell_is_measured_once(project, photos, foreign, models, monkeypatch):
    monkeypatch.setattr(measuring, "_FOREIGN", foreign)
    monkeypatch.setattr(
        measuring.ShiftSuite, "cells", [("clean", 0), *((s, 1) for s in SOME_SHIFTS)]
    )
    small = [f"data.root={photos}", f"model.weights={models['vit']['weights']}", "train.steps=3"]
    measuring.run(["beans/singular_bnn/0"], assignments=small)
    table = read_table(TABLE)
    (scores,) = project.glob("out/study/beans/*/0/evaluations/*/metrics.json")
    assert table["beans/singular_bnn", 0, "nll"].value == pytest.approx(
        tiny.read_json(scores)["nll"], rel=1e-4
    )
    assert {"image_auroc", "unseen_accuracy"} < {score for *_, score in table}
    shutil.rmtree("out")
    measuring.run(["beans/singular_bnn/0"], assignments=small)
    assert not (project / "out").exists()
