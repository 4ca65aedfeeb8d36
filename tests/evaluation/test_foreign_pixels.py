"""Pixel-level OOD detection on real foreign images: its metrics, its layouts and its reuse."""

import shlex
import shutil
import subprocess
import sys
from pickle import dumps

import cv2
import numpy as np
import pytest
from PIL import Image
from sklearn import metrics

import agriuq
from agriuq.config.schema import DataConfig
from agriuq.errors import UserError
from agriuq.evaluation.ood import study
from agriuq.evaluation.ood.detection import SegmentScorer
from agriuq.evaluation.ood.foreign import ForeignCounts, check_foreign, read_ood_images
from agriuq.inference.predictor import Predictor
from tests import tiny
from tests.datasets.layouts import write_growliflower

DATA = DataConfig(root=".")


def scored(*images):
    scorer = SegmentScorer()
    for flagged, unknown, counted in images:
        scorer.update(flagged, unknown, counted)
    return list(vars(scorer.compute()).values())


def regions(mask):
    count, ids = cv2.connectedComponents(mask.astype(np.uint8), connectivity=8)
    return [set(np.flatnonzero(ids == number).tolist()) for number in range(1, count)]


def by_sets(*images):
    """The definitions of Chan et al., on sets of pixels."""
    sious, ppvs = [], []
    for flagged, unknown, counted in images:
        true = regions(unknown & counted)
        void = set().union(*(k for k in true if len(k) < 10))
        true = [k for k in true if len(k) >= 10]
        found = [p - void for p in regions(flagged & counted) if len(p) >= 50]
        plants = set().union(*true)
        for k in true:
            touching = set().union(*(p for p in found if p & k))
            sious.append(len(k & touching) / len((k | touching) - (plants - k)))
        ppvs += [len(p & plants) / len(p) for p in found]
    f1 = []
    for level in (percent / 100 for percent in range(25, 76, 5)):
        hits = sum(siou >= level for siou in sious)
        misses, false_alarms = len(sious) - hits, sum(ppv < level for ppv in ppvs)
        f1.append(2 * hits / (2 * hits + misses + false_alarms))
    return [np.mean(values) if values else None for values in (sious, ppvs, f1)]


def blobs(seed):
    random = np.random.default_rng(seed)
    a, b, c = (cv2.GaussianBlur(random.standard_normal((60, 80)), (0, 0), 2) for _ in range(3))
    return a + random.uniform(0.2, 1.5) * b > 0.08, a > 0.1, c < 0.2


def test_component_metrics_of_a_case_worked_by_hand():
    flagged, unknown = np.zeros((2, 40, 60), bool)
    unknown[:10, :10] = unknown[:10, 20:30] = unknown[25:35, :10] = True
    flagged[:10, :30] = True  # Both plants and the gap: each has 100 / 200, and it has 200 / 300.
    flagged[25:35, 40:50] = True  # A false alarm.
    flagged[25:29, :10] = True  # Too small, so the third plant is missed.
    unknown[15:18, 50:53] = True  # Too small to count.
    f1 = [4 / 6] * 6 + [0] * 5
    assert scored((flagged, unknown, np.ones_like(unknown))) == pytest.approx(
        [1 / 3, 1 / 3, np.mean(f1)]
    )


@pytest.mark.parametrize("seed", range(12))
def test_component_metrics_equal_their_definitions_on_sets(seed):
    images = [blobs([seed, number]) for number in range(2)]
    found = scored(*images)
    assert found == pytest.approx(by_sets(*images))
    assert scored(*([np.rot90(m) for m in masks] for masks in images[::-1])) == pytest.approx(found)
    assert scored(*((f ^ ~c, u ^ ~c, c) for f, u, c in images)) == pytest.approx(found)


def test_component_metrics_of_all_and_of_nothing():
    plant, everywhere = np.tri(20, dtype=bool), np.ones((20, 20), bool)
    assert scored((plant, plant, everywhere)) == [1, 1, 1]
    assert scored((~everywhere, plant, everywhere)) == [0, None, 0]
    assert scored((plant, ~everywhere, everywhere)) == [None, 0, None]
    assert scored((plant, plant, ~everywhere)) == scored() == [None] * 3


def test_foreign_pixels_are_scored_once_and_apart_from_their_thresholds(
    run, foreign, tmp_path, monkeypatch
):
    sizes, stream = [], Predictor.stream
    with monkeypatch.context() as patch:
        patch.setattr(Predictor, "stream", lambda p, s: sizes.append(s.width) or stream(p, s))
        said = tiny.cli("ood", run, "--out", tmp_path, "--foreign", foreign).out
    assert sizes.count(70) == 5 and "Plants in the OOD images, sIoU: novelty 0." in said
    results, predictor = tiny.read_json(tmp_path / "ood.json"), agriuq.load(run)
    plants = np.array([Image.open(foreign / f"masks/{n}.png") for n in range(5)]) > 0
    predictions = [predictor.predict(Image.open(foreign / f"images/{n}.png")) for n in range(5)]
    assert results["counts"]["foreign_pixel"]["unknown"] == plants[1:4].sum()
    for name in ("total", "epistemic", "novelty"):
        found = results["foreign_pixel"][name]
        maps = np.array([getattr(prediction, name) for prediction in predictions])
        truth, scores = plants[1:4].ravel(), maps[1:4].ravel()
        fpr, tpr, _ = metrics.roc_curve(truth, scores, drop_intermediate=False)
        areas = metrics.roc_auc_score(truth, scores), metrics.average_precision_score(truth, scores)
        assert [found[key] for key in ("auroc", "aupr", "fpr95")] == pytest.approx(
            [*areas, fpr[np.searchsorted(tpr, 0.95)]], abs=0.01
        )
        truth, scores = plants[::4].ravel(), maps[::4].ravel()
        precision, recall, _ = metrics.precision_recall_curve(truth, scores)
        best = np.max(2 * precision * recall / (precision + recall + 1e-12))
        assert metrics.f1_score(truth, scores >= found["threshold"]) > best - 0.01
        everywhere = np.ones((70, 70), bool)
        images = [(maps[n] >= found["threshold"], plants[n], everywhere) for n in (1, 2, 3)]
        assert [found[key] for key in ("siou", "ppv", "mean_f1")] == pytest.approx(by_sets(*images))


def test_a_finished_study_is_reused_until_something_changes(run, foreign, tmp_path, monkeypatch):
    foreign, out = shutil.copytree(foreign, tmp_path / "foreign"), tmp_path / "out"
    options = {"out": out, "foreign": foreign, "images": 1}
    first = agriuq.ood(run, **options)
    assert first["foreign_pixel"]["total"]["siou"] is None
    assert any("Score more images" in note for note in first["notes"])
    monkeypatch.setattr(study, "_add_density", lambda _: 1 / 0)

    def is_reused(**changes):
        try:
            return agriuq.ood(run, **options | changes) == first
        except ZeroDivisionError:
            return False

    assert is_reused()
    assert not is_reused(seed=1) and not is_reused(images=2) and not is_reused(split="val")
    assert not is_reused(overrides={"predict.overlap": 2})
    assert not is_reused(foreign=foreign / "images")
    (out / "report.html").rename(out / "away")
    assert not is_reused()
    (out / "away").rename(out / "report.html")
    assert is_reused()
    for path in foreign.glob("masks/*"):
        tiny.save(path, np.tri(70, dtype=np.uint8))
    assert not is_reused()


def test_growliflower_gives_its_images_with_plants_and_ignores_void(run, tmp_path):
    labels = write_growliflower(root := tmp_path / "growli")
    assert check_foreign(root, DATA) == ForeignCounts(3, 3)
    found = [sample.load().labels for sample in read_ood_images(root, DATA).masked]
    np.testing.assert_array_equal(found, [labels] * 3)
    counts = agriuq.ood(run, out=tmp_path / "out", foreign=root, images=2)["counts"]
    assert counts["foreign_pixel"] == {"known": (labels == 0).sum(), "unknown": (labels == 1).sum()}


def test_butom21_is_read_once_its_pickles_are_converted_as_advised(tmp_path):
    root = tmp_path / "Ann's $tomatoes"
    fruit = np.zeros((2, 30, 20), bool)
    fruit[0, :5, :5] = fruit[1, 10:, 10:] = True
    instances = {n: {"semantic_label": "red", "instance_mask": m} for n, m in enumerate(fruit)}
    frames = {"7/100": instances, "7/101": {}, "7/102": None, "8/100": instances}
    for frame, labels in frames.items():
        tiny.save(root / f"rgb/{frame}.png", np.full((30, 20, 3), 90, np.uint8))
        if labels is not None:
            (path := root / f"annotations/{frame}.pkl").parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(dumps(labels))
    (root / "train_val_eval_splits.yaml").write_text("train: ['8']\nval: ['7']\neval: ['9']")
    with pytest.raises(UserError, match="a pickle") as refusal:
        check_foreign(root, DATA)
    command = shlex.split(str(refusal.value).splitlines()[-1])
    subprocess.run([sys.executable, *command[1:]], check=True)
    assert check_foreign(root, DATA) == ForeignCounts(2, 2)
    found = [sample.load().labels for sample in read_ood_images(root, DATA).masked]
    np.testing.assert_array_equal(found, [fruit.any(0), np.zeros((30, 20))])
    (root / "train_val_eval_splits.yaml").write_text("val: [9]")
    with pytest.raises(UserError, match="the sequence 9 has no annotations"):
        check_foreign(root, DATA)


def test_a_foreign_folder_is_checked_without_a_run(foreign, tmp_path):
    assert check_foreign(foreign, DATA, images=2) == ForeignCounts(5, 5)
    assert check_foreign(foreign / "images", DATA) == ForeignCounts(5, 0)
    copy = shutil.copytree(foreign, tmp_path / "foreign")
    for path in copy.glob("masks/*"):
        tiny.save(path, np.zeros((70, 70), np.uint8))
    with pytest.raises(UserError, match="show no plants"):
        check_foreign(copy, DATA)
    tiny.save(copy / "masks/3.png", np.ones((5, 6), np.uint8))
    with pytest.raises(UserError, match=r"3\.png is 6×5"):
        check_foreign(copy, DATA)
    (copy / "images/1.png").write_bytes((foreign / "images/1.png").read_bytes()[:2000])
    with pytest.raises(UserError, match=r"1\.png"):
        check_foreign(copy, DATA)
