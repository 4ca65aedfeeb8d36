import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import entropy
from sklearn import metrics as sk
from torchmetrics.functional.classification import multiclass_calibration_error

from agriuq.metrics.calibration_error import _EDGES, ConfidenceHistogram
from agriuq.metrics.ranking import RankingHistogram
from agriuq.metrics.scores import Scorer, most_probable


def draw(seed, pixels=60_000, sharpness=3.0, overconfidence=1.4):
    """Probabilities (classes, pixels), and labels drawn from less confident ones."""
    random = np.random.default_rng(seed)
    logits = sharpness * random.normal([[0.7], [0], [-0.3]], size=(3, pixels))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(0)
    return softmax(overconfidence * logits, axis=0).astype(np.float32), labels


def score(p, labels):
    scorer = Scorer(len(p))
    scorer.update(p, labels)
    return scorer.compute()


@pytest.mark.parametrize(("seed", "sharpness"), [(0, 0.5), (1, 1.5), (2, 3)])
def test_scores_agree_with_scikit_learn_torchmetrics_and_sorting(seed, sharpness):
    p, labels = draw(seed, sharpness=sharpness)
    scores, predicted = score(p, labels), p.argmax(0)
    assert scores.segmentation.iou == pytest.approx(
        sk.jaccard_score(labels, predicted, average=None)
    )
    assert scores.segmentation.matrix == sk.confusion_matrix(labels, predicted).tolist()
    subsets = [(scores.everything, predicted >= 0), (scores.foreground, predicted > 0)]
    for trust, chosen in subsets:
        q, y = p[:, chosen].T.astype(np.float64), labels[chosen]
        right, errors = q.argmax(1) == y, trust.calibration
        assert (trust.pixels, trust.accuracy) == (len(y), pytest.approx(right.mean()))
        q /= q.sum(1, keepdims=True)
        assert trust.nll == pytest.approx(sk.log_loss(y, q), abs=1e-5)
        assert trust.brier == pytest.approx(sk.brier_score_loss(y, q), abs=1e-5)
        assert trust.error_auroc == pytest.approx(sk.roc_auc_score(~right, entropy(q.T)), abs=2e-4)
        for norm, ours in (("l1", errors.ece), ("max", errors.mce)):
            oracle = multiclass_calibration_error(torch.tensor(q), torch.tensor(y), 3, 10, norm)
            assert ours == pytest.approx(oracle.item(), abs=1e-4)
        tenths = np.array_split(np.argsort(q.max(1)), 10)
        gaps = [abs(right[part].mean() - q[part].max(1).mean()) for part in tenths]
        assert (errors.ace, errors.mace) == pytest.approx((np.mean(gaps), max(gaps)), abs=1e-3)


def test_a_calibrated_model_looks_calibrated_on_every_subset():
    scores = score(*draw(0, pixels=400_000, overconfidence=1))
    assert all(t.calibration.ece < 0.006 for t in [scores.foreground, *scores.by_class])


def test_a_true_ece_of_a_tenth_survives_a_billion_pixels():
    million, total = ConfidenceHistogram(), ConfidenceHistogram()
    million.update(np.full(10**6, 0.95, np.float32), np.arange(10**6) < 850_000)
    for _ in range(1000):
        total.merge(million)
    assert (total.compute().ece, total.compute().ace) == pytest.approx((0.1, 0.1), abs=1e-6)


def test_merging_parts_equals_scoring_the_whole_and_ignored_pixels_do_not_count():
    p, labels = draw(0)
    first, second = Scorer(3), Scorer(3)
    first.update(p[:, :1000], labels[:1000])
    first.update(np.full((3, 4, 4), np.nan, np.float32), np.full((4, 4), 255))
    second.update(p[:, 1000:].reshape(3, 59, 1000), labels[1000:].reshape(59, 1000))
    first.merge(second)
    parts, whole = first.compute(), score(p, labels)
    assert parts.segmentation == whole.segmentation
    assert parts.foreground.nll == pytest.approx(whole.foreground.nll)
    assert parts.everything.calibration.ace == pytest.approx(whole.everything.calibration.ace)


def test_what_cannot_be_measured_is_none():
    scores = score(np.array([[1, 1], [0, 0], [0, 0]], np.float32), np.array([0, 0]))
    assert (scores.segmentation.iou, scores.segmentation.miou) == ([1, None, None], 1)
    assert scores.foreground is None and scores.everything.error_auroc is None
    assert Scorer(3).compute() is None


def test_auroc_holds_for_scores_that_span_many_decades():
    random = np.random.default_rng(0)
    positive = random.random(50_000) < 0.1
    scores = 10 ** random.normal(positive - 7.0)
    ranking = RankingHistogram()
    ranking.update(scores, positive)
    assert ranking.compute() == pytest.approx(sk.roc_auc_score(positive, scores), abs=1e-4)


def test_the_fast_argmax_breaks_ties_as_numpy_does():
    p = np.float32(np.random.default_rng(0).integers(0, 3, (4, 20, 30)))
    assert np.array_equal(most_probable(p), p.argmax(0))
    assert most_probable(np.float32([0.2, 0.4, 0.4])) == 1


def test_the_histogram_equals_binning_each_pixel():
    random = np.random.default_rng(0)
    confidence = np.float32([*_EDGES[1000::7], 0.5, 0.5, 1, *random.uniform(0.3, 1, 2000)])
    right = random.random(len(confidence)) < confidence
    found = ConfidenceHistogram()
    found.update(confidence, right)
    found.update(confidence[:0], right[:0])
    bins = np.digitize(confidence, _EDGES) - 1
    for sums, weights in (
        (found.counts, None),
        (found.right, right),
        (found.confidence, confidence),
    ):
        assert np.array_equal(sums, np.bincount(bins, weights))
