import shutil

import pytest
from PIL import Image

from agriuq.evaluation.robustness import study
from agriuq.evaluation.robustness.findings import RobustnessResults
from agriuq.shifts.table import default_shifts
from tests import tiny

TWO = "--shifts", "Darker, motion-blur"


@pytest.fixture(autouse=True)
def counted(monkeypatch):
    """The cells that are scored. The fourth is interrupted if the list starts with None."""
    calls, evaluate = [], study.evaluate

    def counting(*arguments):
        if calls[:1] == [None] and len(calls) == 4:
            raise KeyboardInterrupt
        calls.append(1)
        return evaluate(*arguments)

    monkeypatch.setattr(study, "evaluate", counting)
    return calls


@pytest.fixture(scope="module")
def out(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shifted")
    tiny.cli("robustness", run, "--out", folder, *TWO)
    return folder


def test_rows_are_what_evaluate_gives_on_images_shifted_by_hand(out, run, data, tmp_path):
    rows = tiny.read_csv(out / "robustness.csv")
    cells = [("clean", 0), *((name, s) for name in ("darker", "motion_blur") for s in range(1, 6))]
    assert [(row["shift"], int(row["severity"])) for row in rows] == cells
    assert list(rows[0])[:4] == ["shift", "severity", "miou", "ece"]
    dark = shutil.copytree(data, tmp_path / "dark")
    for path in dark.glob("images/test/*"):
        tiny.save(path, Image.open(path).point(lambda value: round(0.4 * value)))
    for row, root in ((rows[0], data), (rows[2], dark)):
        tiny.cli("evaluate", run, "--out", tmp_path, "--set", f"data.root={root}")
        metrics = tiny.read_json(tmp_path / "metrics.json")
        expected = [metrics["miou"], metrics["ece"], metrics["uncertainty"]["total"]]
        assert [float(row[key]) for key in ("miou", "ece", "total")] == pytest.approx(expected)


def test_it_picks_up_where_it_stopped_but_reuses_nothing_wrongly(out, run, tmp_path, counted):
    counted.append(None)
    tiny.cli("robustness", run, "--out", tmp_path, *TWO, expect=130)
    counted.clear()
    assert "3 of 11 cells" in tiny.cli("robustness", run, "--out", tmp_path, *TWO).err
    assert len(counted) == 8
    assert (tmp_path / "robustness.csv").read_bytes() == (out / "robustness.csv").read_bytes()

    counted.clear()
    tiny.cli("robustness", run, "--out", tmp_path, "--shifts", "motion_blur", "--seed", 1)
    again, first = (tiny.read_csv(folder / "robustness.csv") for folder in (tmp_path, out))
    assert len(counted) == 6 and again[0] == first[0] and again[-1] != first[-1]


def test_quick_has_every_shift_and_serves_a_classifier(classifier, tmp_path, open_page):
    tiny.cli("robustness", classifier, "--out", tmp_path, "--quick")
    rows = tiny.read_csv(tmp_path / "robustness.csv")
    assert list(dict.fromkeys(row["shift"] for row in rows)) == ["clean", *default_shifts()]
    assert "accuracy" in rows[0] and "miou" not in rows[0]
    page = open_page(tmp_path / "report.html")
    assert page.count("<img") == 16 * (1 + 3 + 1)


@pytest.mark.usefixtures("real_figures")
def test_compare_overlays_studies_on_the_cells_that_they_share(out, run, tmp_path, open_page):
    tiny.cli("robustness", run, "--out", tmp_path / "b", "--shifts", "darker", "--quick")
    tiny.cli("compare", out, tmp_path / "b", "--out", tmp_path)
    rows, compared = (
        tiny.read_csv(out / "robustness.csv"),
        tiny.read_csv(tmp_path / "comparison.csv"),
    )
    assert compared[0]["miou"] == rows[0]["miou"]
    shared = sum(float(rows[severity]["miou"]) for severity in (1, 3, 5)) / 3
    assert float(compared[0]["shifted_miou"]) == pytest.approx(shared)
    page = open_page(tmp_path / "report.html")
    assert "Under shift: mIoU" in page and "--quick differs" in page
    assert "would be lost" in tiny.cli("compare", out, "--out", out, expect=2).err


def test_an_unknown_shift_is_refused_with_the_nearest(run, tmp_path):
    said = tiny.cli("robustness", run, "--out", tmp_path, "--shifts", "shadow", expect=2).err
    assert "Did you mean shadows?" in said


def test_the_sentences_follow_from_the_figures():
    keys = "shift", "severity", "level", "miou", "accuracy", "confidence", "warned_fraction"
    table = [
        ("clean", 0, "", 0.8, 0.95, 0.95, 0),
        ("blur", 1, "a", 0.73, 0.9, 0.95, 0),
        ("noise", 1, "b", 0.75, 0.9, 0.9, 0),
        ("noise", 2, "c", 0.3, 0.5, 0.6, 1),
        ("darker", 1, "d", 0.6, 0.8, 0.94, 0.2),
        ("darker", 2, "e", 0.4, 0.6, 0.9, 1),
    ]

    def findings(rows):
        rows = [dict(zip(keys, row, strict=True)) for row in rows]
        return RobustnessResults(
            task="segmentation", cells="", seed=0, side=None, rows=rows
        ).findings()[1:]

    assert findings(table) == [
        "It survives blur at every severity tried.",
        "It breaks under less light (from d) and noise (c). "
        "The worst is noise (c), where mIoU is 0.300.",
        "It breaks while staying confident under less light (from d). "
        "Under less light (e) it is 90% sure and 60% right.",
        "Most images get no novelty warning either under less light (d).",
    ]
    assert findings(table[:4])[-1] == "Wherever it breaks, its confidence falls too."
    assert findings(table[:3])[-1] == "Nothing that was tried breaks it."
