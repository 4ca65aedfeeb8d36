"""Shifts at a user's own levels, and those of the ST-LoRA paper against Pillow and torchvision."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageEnhance
from torchvision.transforms.v2.functional import gaussian_blur

import agriuq
from agriuq.datasets.base import Example
from agriuq.demo.field import draw_field
from agriuq.digests import digest
from agriuq.errors import UserError
from agriuq.evaluation.robustness.findings import RobustnessResults
from agriuq.evaluation.robustness.suite import ShiftSuite
from agriuq.evaluation.saved import SavedEvaluation
from agriuq.shifts.table import SHIFTS, Shift
from tests import tiny

IMAGE, LABELS = draw_field(80, 120, 0)
PHOTO = Image.fromarray(IMAGE)


def at(name, level, pixels=IMAGE):
    example = Example(pixels, LABELS, np.ones_like(LABELS, bool), None)
    sample = SimpleNamespace(name="a", load=lambda: example)
    return ShiftSuite.at_levels({name: [level]}).load(sample, name, 1)


@pytest.mark.parametrize(
    ("name", "level", "expected"),
    [
        ("darker", 0.65, ImageEnhance.Brightness(PHOTO).enhance(0.65)),
        ("brighter", 1.9474, ImageEnhance.Brightness(PHOTO).enhance(1.9474)),
        ("contrast", 0.5, ImageEnhance.Contrast(PHOTO).enhance(0.5)),
        ("higher_contrast", 2, ImageEnhance.Contrast(PHOTO).enhance(2)),
        ("truncated_blur", 1.5, gaussian_blur(PHOTO, 7, 1.5)),
        ("truncated_blur", 10, gaussian_blur(PHOTO, 41, 10.0)),
        ("unaligned_translation", 0.3, PHOTO.crop((36, 0, 156, 80))),
        ("unaligned_turns", "top to bottom", IMAGE[::-1]),
        ("unaligned_turns", "90°", Image.fromarray(np.rot90(IMAGE)).resize((120, 80), 2)),
        ("unaligned_turns", "180°", IMAGE[::-1, ::-1]),
        ("unaligned_turns", "270°", Image.fromarray(np.rot90(IMAGE, 3)).resize((120, 80), 2)),
        (
            "unaligned_turns",
            "one diagonal",
            Image.fromarray(np.rot90(IMAGE)[::-1]).resize((120, 80), 2),
        ),
    ],
)
def test_the_papers_changes_of_the_image_alone(name, level, expected):
    found = at(name, level)
    assert np.abs(found.pixels.astype(int) - np.asarray(expected)).max() <= 1
    assert (found.labels == LABELS).all() and found.valid.all()


def test_the_papers_movements_take_the_labels_along():
    right = at("translation_right", 0.15)
    np.testing.assert_array_equal(right.pixels, PHOTO.crop((-18, 0, 102, 80)))
    assert (right.labels[:, :18] == 255).all() and (right.labels[:, 18:] == LABELS[:, :-18]).all()
    flipped = at("flips", "left to right")
    assert (flipped.pixels == IMAGE[:, ::-1]).all() and (flipped.labels == LABELS[:, ::-1]).all()
    zoomed, middle = at("zoom", 1.5), (30, 20, 150, 100)
    expected = PHOTO.resize((180, 120), Image.Resampling.BILINEAR).crop(middle)
    assert np.abs(zoomed.pixels.astype(int) - np.asarray(expected)).mean() < 0.5
    labels = Image.fromarray(LABELS).resize((180, 120), Image.Resampling.NEAREST).crop(middle)
    assert (zoomed.labels == np.asarray(labels)).mean() > 0.95


def test_noise_has_its_sigma_and_the_first_of_twenty_levels_changes_nothing():
    grey = np.full_like(IMAGE, 128)
    assert at("noise", 0.1, grey).pixels.std() == pytest.approx(25.5, rel=0.02)
    for name, level in {"noise": 0, "brighter": 1, "higher_contrast": 1.0, "zoom": 1}.items():
        assert (at(name, level).pixels == IMAGE).all()


@pytest.mark.parametrize("name", [name for name in SHIFTS if np.isfinite(SHIFTS[name].limits[0])])
def test_every_shift_works_at_its_limits(name):
    for level in SHIFTS[name].limits:
        found = at(name, level)
        assert found.pixels.shape == IMAGE.shape and found.valid.any()


@pytest.mark.parametrize(
    ("shifts", "said"),
    [
        ({"blurr": [1]}, "Did you mean blur?"),
        ({"blur": []}, "blur has no levels"),
        ({"blur": [1, 1.0]}, "twice"),
        ({"blur": [0]}, "from 0.1 to 100"),
        ({"blur": [True]}, "give numbers"),
        ({"noise": [np.nan]}, "the level nan"),
        ({"contrast": [1.5]}, "For lower contrast, give numbers from 0 to 1"),
        ({"jpeg": [10.5]}, "whole numbers"),
        ({"flips": ["left to rigth"]}, "Did you mean left to right?"),
        (["blur=1,two"], "the level 'two'"),
        (["blur="], "no levels"),
        (["blur=1,noise=0.1"], "Repeat the option"),
        (["blur=1", "blur=2"], "names blur twice"),
    ],
)
def test_a_bad_level_is_refused_before_the_run_is_opened(shifts, said, tmp_path):
    with pytest.raises(UserError) as refusal:
        agriuq.robustness(tmp_path / "no run", out=tmp_path, shifts=shifts)
    assert said in str(refusal.value)


def test_each_shift_has_as_many_severities_as_levels():
    levels = {"zoom": np.linspace(1, 1.475, 20), "noise": None, "translation": 0.125}
    suite = ShiftSuite.at_levels(levels)
    assert [name for name, _ in suite.cells] == [
        "clean",
        *["zoom"] * 20,
        *["noise"] * 5,
        "translation",
    ]
    assert [suite.describe("zoom", severity) for severity in (1, 4, 20)] == [
        "× 1",
        "× 1.075",
        "× 1.475",
    ]
    assert suite.describe("translation", 1) == "12.5% of the side"
    quick = ShiftSuite.from_options(["noise, Blur=1,2.5"], None, 0, quick=True)
    assert quick.cells[1:] == [("blur", 1), ("blur", 2), ("noise", 1), ("noise", 3), ("noise", 5)]


def test_own_levels_are_scored_and_never_taken_for_others(run, tmp_path):
    def study(shifts):
        rows = agriuq.robustness(run, out=tmp_path, shifts=shifts, images=1)
        return [row | {"severity": 0} for row in rows], RobustnessResults.read(tmp_path).cells

    usual, cells = study({"darker": None})
    scores = SavedEvaluation.read(tmp_path / cells / "clean_0").provenance.digest
    assert cells == f"cells/{digest(scores=scores, seed=0)[:12]}"
    assert study({"darker": [0.05, 0.6]})[0] == [usual[0], usual[5], usual[1]]
    assert study("darker=0.25")[0] == [usual[0], usual[3]]


@pytest.mark.usefixtures("real_figures")
def test_a_study_is_read_without_the_plugin_of_its_shift(run, tmp_path, monkeypatch, open_page):
    fog = Shift("<b>fog</b> $_$", lambda image, veil, _: image + veil, [0.1, 0.9], "veil {}")
    with monkeypatch.context() as patch:
        patch.setitem(SHIFTS._entries, "fog", replace(fog, levels=[0.5]))
        agriuq.robustness(run, out=tmp_path, shifts="fog", images=1)
        before = RobustnessResults.read(tmp_path)
        patch.setitem(SHIFTS._entries, "fog", fog)
        tiny.cli("robustness", run, "--out", tmp_path, "--shifts", "fog", "--images", 1)
        agriuq.robustness(run, out=tmp_path / "own", shifts={"fog": [0.2, 0.3]}, images=1)
    results = RobustnessResults.read(tmp_path)
    assert results.cells != before.cells
    assert [row["level"] for row in results.rows] == ["", "veil 0.1", "veil 0.9"]
    assert fog.title in " ".join(results.findings())
    assert "<small>veil 0.3</small>" in open_page(tmp_path / "own/report.html")
    assert "&lt;b&gt;fog" in open_page(tmp_path / "report.html")


def test_findings_give_many_levels_as_ranges():
    def row(shift, severity, miou):
        scores = {"miou": miou, "accuracy": miou, "confidence": miou}
        return {"shift": shift, "severity": severity, "level": f"L{severity}", **scores}

    broken = {2, *range(8, 21)}
    rows = [row("clean", 0, 1), *(row("noise", n, 0.5 if n in broken else 1) for n in range(1, 21))]
    results = RobustnessResults(
        task="segmentation", cells="", seed=0, side=None, rows=rows, levels={"noise": [*range(20)]}
    )
    assert results.findings()[2].startswith("It breaks under noise (L2, L8 to L20).")


def test_calibrators_are_scored_under_shift_as_by_evaluate(run, tmp_path):
    options = "--calibrators", "temperature"
    tiny.cli("robustness", run, "--out", tmp_path / "a", "--shifts", "darker=0.1", *options)
    assert "temperature" in tiny.cli("evaluate", run, "--out", tmp_path / "b", *options).out
    clean, dark = RobustnessResults.read(tmp_path / "a").rows
    expected = tiny.read_json(tmp_path / "b/metrics.json")["calibrators"]["temperature"]["nll"]
    assert clean["temperature_nll"] == pytest.approx(expected) != dark["temperature_nll"]
