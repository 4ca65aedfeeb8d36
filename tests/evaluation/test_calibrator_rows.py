import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy.optimize import minimize_scalar
from scipy.special import softmax
from sklearn.metrics import log_loss

import agriuq
from agriuq.calibration.calibrators import fitting, local_temperature
from agriuq.errors import UserError
from agriuq.evaluation.options import EvaluationOptions
from agriuq.evaluation.page import print_calibrators
from agriuq.evaluation.saved import Provenance
from agriuq.run.saved_run import Run
from tests import tiny

NAMES = ["temperature", "vector", "dirichlet", "local_temperature"]


@pytest.fixture(autouse=True)
def short_fits(monkeypatch):
    monkeypatch.setattr(local_temperature, "_STEPS", 10)


def predicted(run, images):
    """The probabilities (pixels, classes) and labels of each image, through the public API."""
    predictor = agriuq.load(run, calibrated=False)
    for path in images:
        p = predictor.predict(np.asarray(Image.open(path))).probabilities
        mask = path.parents[2] / "masks" / path.parent.name / path.name
        yield p.reshape(3, -1).T.astype(float), np.ravel(Image.open(mask))


def joined(images):
    return tuple(map(np.concatenate, zip(*images, strict=True)))


def nll_at(temperature, p, labels):
    return log_loss(labels, softmax(np.log(p) / temperature, axis=1), labels=range(3))


def best_temperature(p, labels):
    return minimize_scalar(nll_at, bounds=(0.1, 10), args=(p, labels)).x


def test_calibrators_are_fitted_on_val_and_shown_as_one_table(run, data, tmp_path, capsys):
    opened = Run.open(run)
    found = EvaluationOptions("test", calibrators=["all"]).score(opened, tmp_path).metrics
    rows = found["calibrators"]
    assert list(rows) == NAMES and {row["pixels"] for row in rows.values()} == {found["pixels"]}
    temperature = best_temperature(*joined(predicted(run, data.glob("images/val/*"))))
    expected = nll_at(temperature, *joined(predicted(run, data.glob("images/test/*"))))
    assert rows["temperature"]["nll"] == pytest.approx(expected, rel=1e-3)
    assert rows["temperature"]["miou"] == rows["local_temperature"]["miou"] == found["miou"]
    assert len({found["nll"], *(row["nll"] for row in rows.values())}) == 5
    assert "fitted on val (images: 2)" in found["notes"][0]

    plain = EvaluationOptions("test").metrics(opened)
    assert plain == {k: v for k, v in found.items() if k != "calibrators"} | {"notes": []}

    capsys.readouterr()
    print_calibrators(plain)
    print_calibrators(found)
    header, _, *lines = (line.split() for line in capsys.readouterr().out.splitlines())
    assert header == ["calibrator", "mIoU", "ECE", "ACE", "MCE", "MACE", "Brier", "NLL"]
    assert [line[0] for line in lines] == ["none", "temperature", "vector", "Dirichlet", "local"]
    page = (tmp_path / "report.html").read_text("utf-8")
    for line, row in zip(lines, [found, *rows.values()], strict=True):
        assert line[-7:] == [f"{row[title.lower()]:.4f}" for title in header[1:]]
        assert "".join(f"<td>{text}</td>" for text in line[-7:]) in page


def test_val_is_scored_with_the_calibrators_of_its_other_half(run, data):
    found = EvaluationOptions("val", calibrators=["temperature"]).metrics(Run.open(run))
    first, second = predicted(run, data.glob("images/val/*"))
    crossed = nll_at(best_temperature(*first), *second) + nll_at(best_temperature(*second), *first)
    own = nll_at(best_temperature(*first), *first) + nll_at(best_temperature(*second), *second)
    nll = found["calibrators"]["temperature"]["nll"]
    assert nll == pytest.approx(crossed / 2, abs=abs(crossed - own) / 10)
    assert "cross-fitted" in found["notes"][0]


def test_a_group_stays_in_one_half_and_one_group_is_refused(run):
    _, _, selection = EvaluationOptions("train").choose(Run.open(run))
    samples = [replace(s, group=f"day {n % 3}") for n, s in enumerate(selection.samples)]
    grouped = replace(selection, samples=samples)
    first, second = fitting.CalibratorPlan.of(NAMES, grouped, grouped.at_most(1)).folds
    assert {s.group for s in first}.isdisjoint(s.group for s in second)
    assert first and {*first, *second} == set(samples)
    one_day = replace(selection, samples=samples[::3])
    with pytest.raises(UserError, match=r"one image or group \(day 0\)"):
        fitting.CalibratorPlan.of(NAMES, one_day, one_day)


def test_the_runs_own_temperature_changes_no_row(run, tmp_path, capsys):
    calibrated = shutil.copytree(run, tmp_path / "run")
    agriuq.calibrate(calibrated)
    options = EvaluationOptions("test", calibrators=["vector,local-temperature"])
    before, after = (options.metrics(Run.open(path)) for path in (run, calibrated))
    assert after["nll"] != pytest.approx(before["nll"], rel=0.01)
    for name in ("vector", "local_temperature"):
        expected = before["calibrators"][name]["nll"]
        assert after["calibrators"][name]["nll"] == pytest.approx(expected, rel=1e-3)
    capsys.readouterr()
    print_calibrators(after)
    assert capsys.readouterr().out.splitlines()[2].split()[-1] == f"{before['nll']:.4f}"


def test_the_digest_follows_the_calibrators_and_their_images(run, data, tmp_path):
    root = shutil.copytree(data, tmp_path / "data")
    plain = EvaluationOptions("test", [("data.root", str(root))])
    chosen = plain.choose(Run.open(run))

    def digests():
        names = [], ["vector"], ["all"], NAMES[::-1]
        return [replace(plain, calibrators=n).provenance(*chosen).digest for n in names]

    before = digests()
    assert len(set(before)) == 3 and before[2] == before[3]
    stored = json.loads(plain.provenance(*chosen).model_dump_json())
    del stored["calibrators"], stored["fitted_on"]
    assert Provenance(**stored).digest == before[0]
    os.utime(next(root.glob("masks/val/*")), ns=(0, 0))
    assert [a == b for a, b in zip(before, digests(), strict=True)] == [True, False, False, False]


def test_one_fit_serves_all_evaluations_of_a_run(run, monkeypatch):
    sampled = []
    sample_pixels = fitting.sample_pixels
    monkeypatch.setattr(fitting, "_MAX_VALUES", 150 * 2000)
    monkeypatch.setattr(
        fitting,
        "sample_pixels",
        lambda *given: sampled.append(sample_pixels(*given)) or sampled[-1],
    )
    options = EvaluationOptions("test", calibrators=["all"])
    first = options.metrics(Run.open(run))
    assert options.metrics(Run.open(run)) == first and len(sampled) == 1
    assert sampled[0].neighbours.size == pytest.approx(150 * 2000, rel=0.1)
    assert replace(options).metrics(Run.open(run)) == first and len(sampled) == 2


def test_a_classifier_gets_all_but_local_temperature(classifier, tmp_path):
    opened = Run.open(classifier)
    found = EvaluationOptions("test", calibrators=["all"]).score(opened, tmp_path).metrics
    assert list(found["calibrators"]) == NAMES[:3]
    assert found["calibrators"]["temperature"]["accuracy"] == found["accuracy"]
    assert found["calibrators"]["dirichlet"]["images"] == 18
    assert "<th>calibrator</th><th>accuracy</th>" in (tmp_path / "report.html").read_text("utf-8")
    with pytest.raises(UserError, match=r"local_temperature .* does not suit classification"):
        EvaluationOptions("test", calibrators=NAMES).metrics(opened)


def test_a_typo_and_data_without_val_are_refused(run, tmp_path):
    with pytest.raises(UserError, match=r"no calibrator dirichelt\. Did you mean dirichlet"):
        EvaluationOptions("test", calibrators=["dirichelt"])
    other = tiny.write_dataset(tmp_path, {"test": 1}, (40, 40))
    options = EvaluationOptions("test", [("data.root", str(other))], calibrators=["all"])
    with pytest.raises(UserError, match=r"fitted on val, .* no val split"):
        options.metrics(Run.open(run))


def test_large_images_with_nodata_ignored_pixels_and_an_absent_class(run, tmp_path):
    root = tiny.write_dataset(tmp_path / "data", {"val": 1, "test": 1}, (60, 300))
    for path in root.glob("images/*/*"):
        pixels = np.array(Image.open(path).convert("RGBA"))
        pixels[:10, 240:280] = 0
        tiny.save(path, pixels)
    for path in root.glob("masks/*/*"):
        labels = np.array(Image.open(path))
        labels[50:] = 255
        if path.parent.name == "val":
            labels[labels == 2] = 0
        tiny.save(path, labels)
    overrides = {"data.root": root, "data.ignore": [255]}
    found = agriuq.evaluate(run, overrides=overrides, calibrators="all")
    assert "without any label of weed" in " ".join(found["notes"])
    for row in found["calibrators"].values():
        assert row["pixels"] == 50 * 300 - 10 * 40 and np.isfinite(row["nll"])
    assert found["calibrators"]["local_temperature"]["iou"] == found["iou"]
