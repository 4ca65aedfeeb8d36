"""Grouping by seed, on made-up scores, against pandas, SciPy, statsmodels and scikit-learn."""

import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.weightstats import DescrStatsW

from agriuq import UserError
from agriuq.evaluation.compare.compared_run import ComparedRun, ShiftStudy
from agriuq.evaluation.compare.comparison import compare
from agriuq.evaluation.compare.folders import with_settings, write_comparison
from agriuq.evaluation.compare.plots import ComparisonPlots
from agriuq.evaluation.compare.seed_tables import SeedTables
from agriuq.evaluation.compare.significance import PairedTest, holm, paired_test
from agriuq.evaluation.compare.summary import Summary
from agriuq.evaluation.ood.study import EXPERIMENTS
from agriuq.evaluation.robustness.findings import RobustnessResults
from agriuq.evaluation.saved import SavedEvaluation

STORED = SavedEvaluation.read(Path(__file__).parents[1] / "stored/format_1/scores")
SHIFTS = [(shift, severity) for shift in ("blur", "noise") for severity in (1, 2, 3)]


def scored(seed, images=None, **metrics):
    config = STORED.provenance.config.model_copy(update={"seed": seed})
    changes = {"config": config, "images": images or STORED.provenance.images}
    return replace(
        STORED,
        provenance=STORED.provenance.model_copy(update=changes),
        metrics=STORED.metrics | metrics,
    )


def clean_run(setting, seed, miou, images=None):
    return ComparedRun(f"{setting}_{seed}", scored(seed, images, miou=miou), setting=setting)


def full_run(setting, seed, random, level=0.0, epistemic=0.01, shifts=SHIFTS):
    """A run under shift and on foreign images, whose mIoU lies around 0.6 + `level`."""

    def evaluation(severity):
        bands = {name: random.uniform(0, 1 + severity) for name in ("total", "novelty")}
        return scored(
            seed,
            miou=0.6 + level - 0.04 * severity + random.normal(0, 0.01),
            nll=random.uniform(0.2, 0.3),
            ece=random.uniform(0.02, 0.04) * (1 + severity),
            uncertainty=bands | {"epistemic": epistemic * random.uniform(0, 1 + severity)},
        )

    unshifted, cells = evaluation(0), {cell: evaluation(cell[1]).metrics for cell in shifts}
    rows = [
        {"shift": shift, "severity": severity, "level": f"σ {severity}"}
        | {"miou": metrics["miou"], "ece": metrics["ece"], **metrics["uncertainty"]}
        for (shift, severity), metrics in ({("clean", 0): unshifted.metrics} | cells).items()
    ]
    results = RobustnessResults(task="segmentation", cells="", seed=0, side=None, rows=rows)
    detected = {
        score: {metric: random.uniform(0.5, 1) for metric in ("auroc", "aupr", "fpr95")}
        for score in ("novelty", "epistemic", "total")
    }
    ood = dict.fromkeys([*EXPERIMENTS, "warned", "counts", "notes"], {}) | {"image": detected}  # noqa: RUF024
    study = ShiftStudy(results, unshifted, cells)
    return ComparedRun(
        f"{setting}_{seed}", evaluation(0), setting=setting, shifted=study, ood={"wheat": ood}
    )


@pytest.fixture(scope="module")
def runs():
    random = np.random.default_rng(0)
    levels = {"a": 0, "b": 0.1, "c": 0.005, "d": -0.1}
    return [
        full_run(setting, seed, random, level, epistemic=0.01 * (setting != "d"))
        for seed in (42, 1, 7, 3, 5)
        for setting, level in levels.items()
        if (setting, seed) != ("c", 1)
    ]


@pytest.fixture(scope="module")
def out(runs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("seeds")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ComparisonPlots, "_dots", lambda *_: [])
        patch.setattr(ComparisonPlots, "under_shift", lambda *_: [])
        write_comparison(replace(compare(runs), folder=folder))
    return folder


@pytest.mark.parametrize(
    ("condition", "metric", "covers"),
    [
        ("clean", "miou", ["clean"]),
        ("shifted", "ece", ["blur", "noise"]),
        ("noise", "miou", ["noise"]),
        ("wheat", "image.total.fpr95", ["wheat"]),
    ],
)
def test_the_summary_follows_from_the_tidy_results(condition, metric, covers, out):
    tidy = pd.read_csv(out / "results.csv").query("metric == @metric and condition in @covers")
    wide = tidy.pivot_table("value", "seed", "setting")
    summary = pd.read_csv(out / "summary.csv", index_col="setting")
    found = summary.query("metric == @metric and condition == @condition")
    assert list(found.seeds) == [5, 5, 4, 5] and found.loc["a", "pairs":].isna().all()
    assert list(found["mean"]) == pytest.approx(list(wide.mean()))
    assert list(found.sd) == pytest.approx(list(wide.std()), rel=1e-5)
    for setting in "bcd":
        gaps, row = (wide[setting] - wide["a"]).dropna(), found.loc[setting]
        oracle = DescrStatsW(gaps)
        assert list(row["pairs":"t_p"]) == pytest.approx(
            [len(gaps), oracle.mean, *oracle.tconfint_mean(), oracle.ttest_mean()[1]], rel=1e-4
        )
        assert row.wilcoxon_p == pytest.approx(stats.wilcoxon(gaps).pvalue)
    for test in ("t_p", "wilcoxon_p"):
        corrected = multipletests(found[test][1:], method="holm")[1]
        assert list(found[f"{test}_holm"][1:]) == pytest.approx(corrected)


def test_tables_mark_what_the_corrected_test_shows_and_notes_say_what_it_cannot(runs):
    comparison = compare(runs)
    quality, _ = SeedTables(comparison).clean()
    cells = {row.name: row.cells[0] for row in quality.rows}
    assert [cell.verdict for cell in cells.values()] == ["", "better", "", "worse"]
    mious = [run.score("miou") for run in runs if run.setting == "c"]
    assert cells["c"].text == f"{np.mean(mious):.3f} ± {np.std(mious, ddof=1):.3f}"
    assert cells["c"].detail == "4 of 5 seeds"
    notes = " ".join(comparison.summary.notes)
    assert "c lacks 1" in notes and "multiple comparison of 3 settings with a" in notes
    assert f"smallest p is {stats.wilcoxon([1, 2, 3, 4, 5]).pvalue}, or 0.188 after" in notes


def test_harmful_flights_are_those_that_break_the_run(runs):
    summary = Summary(runs)
    for band in ("epistemic", "total", "novelty"):
        expected = {}
        for run in runs:
            study = run.shifted.results
            broken = [study.is_broken(row) for row in study.rows[1:]]
            if (run.setting, band) != ("d", "epistemic"):
                auroc = roc_auc_score(broken, [row[band] for row in study.rows[1:]])
                expected.setdefault(run.setting, {})[run.seed] = pytest.approx(auroc)
        groups = summary.groups("shifted", f"harm_auroc.{band}")
        assert {setting: group.by_seed for setting, group in groups.items()} == expected

    unharmed = Summary([full_run("a", 0, np.random.default_rng(0), 0.3, shifts=SHIFTS[:1])])
    assert unharmed.groups("shifted", "harmful")["a"].mean == 0
    assert not unharmed.groups("shifted", "harm_auroc.total")


def test_curves_start_at_the_studys_own_unshifted_images(runs):
    curve = Summary(runs).curves("noise", "miou")["a"]
    rows = runs[0].shifted.results.rows
    assert [(severity, group.by_seed[42]) for severity, group in curve.items()] == [
        (row["severity"], row["miou"]) for row in rows if row["shift"] != "blur"
    ]


def test_what_does_not_vary_gets_no_t_test():
    assert paired_test([0.5], [0.25]) == PairedTest(1, 0.25)
    assert paired_test([0.1, 0.2], [0.1, 0.2]) == PairedTest(2, 0)
    steady = paired_test([0.2, 0.3, 0.8], [0.1, 0.2, 0.7])  # They differ by rounding alone.
    assert (steady.t_p, steady.difference_low, steady.wilcoxon_p) == (None, None, 0.25)
    assert holm({"a": 0.03, "b": None, "c": 0.02}) == {"a": 0.04, "c": 0.04}


def test_seeds_on_other_images_are_not_paired():
    runs = [clean_run("a", seed, 0.5) for seed in range(3)]
    runs += [clean_run("b", 0, 0.9, ["other.png"]), clean_run("b", 1, 0.6), clean_run("b", 2, 0.7)]
    summary = Summary(runs)
    test = summary.groups("clean", "miou")["b"].test
    assert (test.pairs, test.difference) == (2, pytest.approx(0.15))
    notes = " ".join(summary.notes)
    assert "leave out b (seed 0)" in notes and "seeds of b were scored on different" in notes
    assert "multiple comparison" not in notes


def test_six_seeds_are_enough_for_one_wilcoxon_test():
    summary = Summary(
        [clean_run(n, s, s * 0.1 * (n == "b") + len(n)) for n in "ab" for s in range(1, 7)]
    )
    assert summary.groups("clean", "miou")["b"].test.wilcoxon_p_holm < 0.05 and not summary.notes


@pytest.mark.parametrize(
    ("seeds", "settings"),
    [
        ({"r8_seed42": 42, "r8_seed456": 456}, ["r8", "r8"]),
        ({"seed=1,rank=1x": 1, "seed=2,rank=1x": 2}, ["rank=1x", "rank=1x"]),
        ({"old_0": 0, "new_0": 0, "old_1": 1, "new_1": 1}, ["old", "new", "old", "new"]),
        ({"monday": 0, "tuesday": 1}, ["monday", "monday"]),
        ({"a_0": 0, "a_1": 1, "a": 0}, ["a_0", "a_0", "a"]),
    ],
)
def test_compare_names_a_setting_after_its_runs(seeds, settings):
    runs = with_settings([ComparedRun(name, scored(seed)) for name, seed in seeds.items()])
    assert [run.setting for run in runs] == settings


def test_a_run_that_is_named_like_a_calibrators_row_is_refused():
    calibrated = ComparedRun("a", scored(0, calibrators={"vector": {"nll": 1}}), setting="a")
    with pytest.raises(UserError, match=r"both be listed as a \+ vector"):
        Summary([calibrated, clean_run("a + vector", 0, 0.5)])


@pytest.mark.usefixtures("real_figures")
def test_figures_are_pdfs_that_replace_the_earlier_ones(runs, tmp_path):
    (tmp_path / "figures").mkdir()
    for name in ("shifted_ece.pdf", "shifted_mine.pdf"):
        (tmp_path / "figures" / name).write_bytes(b"%PDF")
    clean = [replace(run, shifted=None, ood={}) for run in runs[:6]]
    write_comparison(replace(compare(clean), folder=tmp_path))
    figures = {path.name: path.read_bytes() for path in (tmp_path / "figures").iterdir()}
    assert sorted(figures) == ["clean.pdf", "shifted_mine.pdf"]
    assert figures["clean.pdf"].startswith(b"%PDF") and b"/Type3" not in figures["clean.pdf"]


HOSTILE = [
    r"\input{/gone} 100% & $x_1^2$ #~",
    "[1cm] a",
    '*}{ <"|`> a--b',
    "Größe α=16, Ø é ñ Δλ",
    "田🌱\x00\n\nвес",
    "w" * 90,
]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on the PATH")
def test_the_latex_compiles_and_fits_the_page_whatever_the_names(tmp_path, monkeypatch):
    monkeypatch.setattr(ComparisonPlots, "_dots", lambda *_: [])
    monkeypatch.setattr(ComparisonPlots, "under_shift", lambda *_: [])
    random = np.random.default_rng(0)
    names = [*HOSTILE, *(f"rank={rank}" for rank in range(14))]
    runs = [full_run(name, seed, random, len(name) / 300) for name in names for seed in (0, 1)]
    published = {names[1]: {"miou": "78% " * 12, HOSTILE[0]: HOSTILE[2]}}
    texts = {"title": HOSTILE[0], "remarks": [" ".join(HOSTILE)], "published": published}
    write_comparison(replace(compare(runs), folder=tmp_path, **texts))
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "tables.tex"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False).stdout
    assert "Output written" in log, log[-2000:]
    assert not re.findall("Overfull.*|Float too large.*", log)
    assert "Missing character" not in (tmp_path / "tables.log").read_text(errors="replace")
    if shutil.which("pdftotext"):
        text = subprocess.check_output(["pdftotext", tmp_path / "tables.pdf", "-"], text=True)
        for printed in (
            r"\input{/gone} 100% & $x",
            "[1cm] a",
            "a--b",
            "[U+7530]",
            "α=16",
            "(continued)",
        ):
            assert printed in text
