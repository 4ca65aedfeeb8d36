import numpy as np
import pytest
from sklearn import metrics

from agriuq.calibration.review import choose_threshold
from agriuq.evaluation.ood.detection import ComponentF1, DetectionHistogram, detect
from agriuq.metrics.ranking import RankingHistogram

SHAPES = {
    "many decades near 0": lambda x: np.exp(3 * x - 20),
    "either sign": lambda x: 40 * x - 10,
    "near 1": lambda x: 1 + x / 20,
    "far from 0": lambda x: 20 * x - 700,
    "ties": lambda x: np.round(x).clip(min=0),
}


def oracle(scores, unknown):
    fpr, tpr, _ = metrics.roc_curve(unknown, scores, drop_intermediate=False)
    areas = metrics.roc_auc_score, metrics.average_precision_score
    return [*(area(unknown, scores) for area in areas), fpr[np.searchsorted(tpr, 0.95)]]


@pytest.mark.parametrize("share", [0.01, 0.5])
@pytest.mark.parametrize("shape", SHAPES)
def test_streamed_figures_are_scikit_learns_in_fixed_memory(shape, share):
    random = np.random.default_rng(0)
    unknown = random.random(100_000) < share
    scores = SHAPES[shape](random.normal(2 * unknown)).astype(np.float32)
    whole = DetectionHistogram()
    size = whole.counts.nbytes
    for part in np.array_split(np.arange(len(scores)), 5):
        whole.update(scores[part], unknown[part])
    found, expected = whole.compute(), oracle(scores, unknown)
    assert [found.auroc, found.aupr] == pytest.approx(expected[:2], abs=0.002)
    assert found.fpr95 == pytest.approx(expected[2], abs=0.01)
    assert whole.counts.nbytes == size


@pytest.mark.parametrize("seed", range(5))
def test_figures_over_images_are_exact(seed):
    random = np.random.default_rng(seed)
    known, unknown = random.normal(0, 1, 30).round(1), random.normal(1, 1, 17).round(1)
    expected = oracle(np.r_[known, unknown], np.arange(47) >= 30)
    assert list(vars(detect(known, unknown)).values()) == pytest.approx(expected)
    assert detect(known, []) is None


def test_the_best_threshold_has_the_highest_f1():
    random = np.random.default_rng(0)
    unknown = random.random(5000) < 0.2
    scores, detection = random.normal(2 * unknown - 3).astype(np.float32), DetectionHistogram()
    detection.update(scores, unknown)
    precision, recall, _ = metrics.precision_recall_curve(unknown, scores)
    best = (2 * precision * recall / (precision + recall)).max()
    found = metrics.f1_score(unknown, scores >= detection.best_threshold())
    assert found == pytest.approx(best, abs=0.002)


@pytest.mark.parametrize(
    ("boxes", "expected"),
    [
        ([(0, 0, 10, 10), (20, 20, 30, 30)], 1),
        ([(0, 6, 10, 16)], 2 / 3),  # An IoU of 40 / 160.
        ([(0, 7, 10, 17)], 0),
        ([(0, 0, 10, 4), (0, 6, 10, 10)], 2 / 4),  # Two halves match only once.
        ([(0, 0, 10, 10), (35, 0, 38, 3)], 2 / 3),  # A speck is no region.
    ],
)
def test_component_f1_by_hand(boxes, expected):
    flagged, unknown = np.zeros((2, 40, 40), bool)
    unknown[:10, :10] = unknown[20:30, 20:30] = True
    for top, left, bottom, right in boxes:
        flagged[top:bottom, left:right] = True
    components = ComponentF1()
    components.update(flagged, unknown, np.ones_like(unknown))
    assert components.compute() == pytest.approx(expected)


def test_risks_and_the_review_threshold_follow_from_sorting():
    random = np.random.default_rng(0)
    uncertainty = np.sort(random.random(20_000) ** 4).astype(np.float32)
    right, ranking = random.random(20_000) > uncertainty / 2, RankingHistogram()
    accuracies = right.cumsum() / np.arange(1, 20_001)
    ranking.update(uncertainty, ~right)
    assert ranking.risks() == pytest.approx(1 - accuracies[199::200], abs=1e-3)

    kept = uncertainty <= choose_threshold(uncertainty, right, 0.95)
    assert right[kept].mean() >= 0.95 > accuracies[kept.sum() :].max()
    assert choose_threshold(uncertainty, right, 1) == pytest.approx(np.median(uncertainty), 1e-3)
    assert choose_threshold(uncertainty, right, 0.5) == uncertainty.max()
