from itertools import combinations

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as sk

from agriuq.metrics.scores import Scorer
from agriuq.metrics.tallies import bootstrap, bootstrap_interval, tally, tally_scores


def tally_of(p, members, labels):
    scorer = Scorer(len(p))
    scorer.update(p, labels)
    return tally(scorer, members, labels)


@pytest.mark.parametrize("seed", range(3))
def test_summed_tallies_give_the_scores_of_all_pixels(seed):
    random = np.random.default_rng(seed)
    members = np.float32(random.dirichlet([0.3, 0.2, 0.2, 1e-9], (3, 8, 500))).transpose(0, 3, 1, 2)
    p = members.mean(0)
    labels = np.where(
        random.random((8, 500)) < 0.6, p.argmax(0), random.choice([0, 1, 2, 255], (8, 500))
    )
    found = tally_scores(sum(tally_of(p[:, i], members[:, :, i], labels[i]) for i in range(8)))
    scorer, counted = Scorer(4), labels != 255
    scorer.update(p, labels)
    exact, y, guess = scorer.compute(), labels[counted], p.argmax(0)[counted]
    votes = members.argmax(1)[:, counted]
    assert found.pop("error_auroc") == pytest.approx(exact.everything.error_auroc, abs=3e-3)
    assert found == pytest.approx(
        {
            "miou": sk.jaccard_score(y, guess, average="macro"),
            "macro_f1": sk.f1_score(y, guess, average="macro"),
            "accuracy": sk.accuracy_score(y, guess),
            "nll": exact.everything.nll,
            "brier": exact.everything.brier,
            "ece": exact.everything.calibration.ece,
            "foreground_ece": exact.foreground.calibration.ece,
            "disagreement": np.mean([a != b for a, b in combinations(votes, 2)]),
        }
    )


def test_the_interval_is_scipys_bootstrap_over_images_not_pixels():
    accuracies = np.random.default_rng(0).integers(40, 100, 50)
    p = np.float32([[0.9], [0.1]]).repeat(100, 1)
    tallies = np.stack([tally_of(p, p[None], np.uint8(np.arange(100) >= n)) for n in accuracies])
    found = bootstrap_interval(accuracies.mean() / 100, bootstrap(tallies)["accuracy"])
    theirs = stats.bootstrap([accuracies / 100], np.mean, method="percentile", random_state=0)
    assert found == pytest.approx(theirs.confidence_interval, abs=0.004)


def test_an_interval_holds_its_estimate_and_loses_no_end_of_the_plain_one():
    assert bootstrap_interval(0.01, np.linspace(0.02, 0.04, 1001)) == pytest.approx(
        (0.0005, 0.0395)
    )
    # One image makes the whole difference, and a third of the resamples leave it out.
    assert bootstrap_interval(-0.0081, -0.008 * np.random.default_rng(0).poisson(1, 2000))[1] == 0
