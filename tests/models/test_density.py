import numpy as np
import torch
from scipy import special, stats

from agriuq.models.novelty import GaussianStatistics


def fit_gaussians(parts):
    gaussians = GaussianStatistics()
    for features, labels in parts:
        gaussians.update(features, labels)
    return gaussians.compute()


def test_the_score_is_a_gaussian_mixtures_negative_log_density():
    random = np.random.default_rng(0)
    labels = random.choice([0, 2, 255], 200_000, p=[0.6, 0.3, 0.1])
    mixing = random.normal(size=(256, 3, 3)) + 2 * np.eye(3)
    z = (
        np.einsum("nij,nj->ni", mixing[labels], random.normal(size=(len(labels), 3)))
        + labels[:, None]
    )
    parts = zip(torch.tensor(z).chunk(7), torch.tensor(labels).chunk(7), strict=True)
    density, points = fit_gaussians(parts), random.normal(size=(50, 3))
    terms = [
        np.log((labels == c).sum() / (labels < 255).sum())
        + stats.multivariate_normal(z[labels == c].mean(0), np.cov(z[labels == c].T)).logpdf(points)
        for c in (0, 2)
    ]
    found = density.score(torch.tensor(points))[:, 0]
    np.testing.assert_allclose(found, -special.logsumexp(terms, axis=0), rtol=2e-3)


def test_fewer_examples_than_features_still_give_a_density():
    torch.manual_seed(0)
    density = fit_gaussians([(torch.randn(5, 64), torch.tensor([0, 0, 0, 0, 1]))])
    near, far = density.score(torch.randn(20, 64)), density.score(3 + torch.randn(20, 64))
    assert near.isfinite().all() and near.max() < far.min()
