"""Cover intervals for plots that are larger than the images, and for the whole field."""

from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np
import pytest
from scipy import stats

from agriuq.calibration.conformal import ConformalCalibration, as_evidence
from agriuq.calibration.field_cover import corrected_cover, unchecked_cover
from agriuq.calibration.plot_size import cover_correlations, cover_quantiles
from tests.margins import normal_margin

EVIDENCE = as_evidence(np.full((2, 20, 20), 0.5, np.float32))


def quarter_errors(random, count, quarters, shared, bias=0.0):
    """Errors in cover, of which the part `shared` is the same throughout each of `count` areas."""
    own = random.normal(0, 0.06, (count, quarters))
    return bias + own + random.normal(0, shared, (count, 1))


def image(errors):
    quarters = [(np.arange(100) < 100 * (0.5 + e) - 0.5).reshape(10, 10) for e in errors]
    return ConformalCalibration.of(EVIDENCE, np.uint8(np.block([quarters[:2], quarters[2:]])))


def calibration(errors):
    """Without the spray cells' histograms, which take long."""
    one = image(errors[0])
    covers = np.repeat(one.covers, len(errors), 0)
    covers[:, 0] += errors.mean(1)[:, None] * [-1, 1] - (one.covers[0, 0] - one.covers[0, 1])
    noise = np.repeat(errors.var(1, ddof=1)[:, None] / 4, 2, 1)
    scores = np.abs(covers[:, 0] - covers[:, 1]) / covers[:, 2]
    return replace(
        one, errors=scores, covers=covers, noise=noise, shapes=one.shapes.repeat(len(errors), 0)
    )


def test_the_quarters_tell_how_much_of_the_error_is_shared():
    errors = quarter_errors(np.random.default_rng(0), 8, 4, 0.05).round(2)
    measured = reduce(add, map(image, errors))
    np.testing.assert_allclose(measured.noise, calibration(errors).noise, atol=1e-9)
    many = calibration(quarter_errors(np.random.default_rng(0), 5000, 4, 0.05))
    assert cover_correlations(many)[1] == pytest.approx(0.05**2 / (0.05**2 + 0.03**2), abs=0.02)


@pytest.mark.parametrize(
    ("shared", "bias", "widest"), [(0, 0, 0.7), (0.06, 0, 1.1), (0, 0.08, 0.95)]
)
def test_a_large_plots_interval_narrows_only_as_far_as_its_errors_cancel(shared, bias, widest):
    random, held, margins, ratios = np.random.default_rng(1), [], [], []
    for _ in range(40):
        conformal = calibration(quarter_errors(random, 30, 4, shared, bias))
        quantiles_for = cover_quantiles(conformal, 0.9)
        assert quantiles_for(300) == pytest.approx(conformal.quantiles(0.9))
        margin = quantiles_for(400 * 25)[1] * conformal.covers[0, 2, 1]
        held.append(np.abs(quarter_errors(random, 200, 100, shared, bias).mean(1)) <= margin)
        margins.append(margin)
        ratios.append(quantiles_for(400 * 25)[1] / quantiles_for(400)[1])
    assert np.mean(held) >= 0.9 and np.mean(ratios) < widest
    # A quarter of the variance is taken to persist over a plot even if none does.
    variance = shared**2 + 0.06**2 / 4
    expected = normal_margin(bias, variance, max(shared**2 / variance, 0.25), 25, 30)
    assert np.mean(margins) == pytest.approx(expected, rel=0.1)


def test_a_calibration_without_the_quarters_keeps_its_width_and_its_flag():
    conformal = calibration(quarter_errors(np.random.default_rng(0), 30, 4, 0))
    older = replace(conformal, noise=None)
    assert (cover_quantiles(older, 0.9)(40_000) == older.quantiles(0.9)).all()
    assert conformal.suits_size(40_000) and not older.suits_size(40_000)


def test_the_fields_cover_is_that_of_ppi_python():
    ppi = pytest.importorskip("ppi_py")
    random = np.random.default_rng(0)
    field = random.beta(5, 10, 400_000)
    predicted = field[:600]
    errors = random.normal(0, 0.04, 300)
    labelled = predicted - 0.05 + np.r_[errors, -errors]
    found = corrected_cover(
        field.mean(keepdims=True), labelled[:, None], predicted[:, None], np.ones(600), 0.9
    )
    point = ppi.ppi_mean_pointestimate(labelled, predicted, field, lam=1)
    low, high = ppi.ppi_mean_ci(labelled, predicted, field, alpha=0.1, lam=1)
    np.testing.assert_allclose(found[0], point, rtol=1e-9)
    np.testing.assert_allclose(found[1:], [low, high], atol=0.01 * (high - low).item())


@pytest.mark.parametrize(
    ("gain", "widest"), [(0.93, 0.5), (0.3, 1.1), (2.5, 2)], ids=["good", "blind", "greedy"]
)
def test_the_fields_interval_holds_however_biased_the_model_is(gain, widest):
    random = np.random.default_rng(0)
    true, pixels = 0.3 * random.beta(0.7, 3, (5000, 1)), random.uniform(0.5, 1, 5000)
    predicted = gain * true * random.lognormal(0, 0.1, true.shape)
    field, wanted = (np.average(covers, 0, pixels) for covers in (predicted, true))
    draws = random.integers(5000, size=(1000, 30))
    estimate, low, high = np.hstack(
        [corrected_cover(field, true[d], predicted[d], pixels[d], 0.9) for d in draws]
    )
    alone = 2 * stats.t.ppf(0.95, 29) * stats.sem(true[draws], axis=1).mean()
    assert 0.87 <= np.mean((low <= wanted) & (wanted <= high)) <= 0.95
    assert np.mean(high - low) < widest * alone
    assert np.mean(high - low) / 2 < 1.25 * np.quantile(np.abs(estimate - wanted), 0.9)


@pytest.mark.parametrize("windows", [9, 30])
@pytest.mark.parametrize(("found", "elsewhere"), [(0, 0), (0.5, 0), (0.9, 0), (0.5, 0.005)])
def test_the_fields_interval_holds_for_a_patchy_weed_or_is_empty(windows, found, elsewhere):
    random = np.random.default_rng(0)
    patches = (random.random(3000) < 0.03) * random.uniform(0.05, 0.6, 3000)
    thin = elsewhere * random.exponential(size=3000)
    weeds = patches + thin, found * patches + thin * random.lognormal(0, 0.3, 3000)
    true, mapped = (np.column_stack([1 - weed, weed]) for weed in weeds)
    written = []
    for d in random.integers(3000, size=(300, windows)):
        unchecked = unchecked_cover(mapped, mapped[d])
        cover = corrected_cover(
            mapped.mean(0), true[d], mapped[d], np.ones(windows), 0.9, unchecked
        )
        assert np.isnan(cover[1]).tolist() == [not true[d, 1].any()] * 2
        if true[d, 1].any():
            written.append(cover)
    estimate, low, high = np.swapaxes(written, 0, 1)
    holds = (low <= true.mean(0)) & (true.mean(0) <= high)
    assert len(holds) > 50 and holds.mean(0).min() >= 0.85
    # Beyond the errors that occur, it may allow for patches that escape all windows, in which half
    # of the usual cover of 0.33 is wrong, and for all that the map shows.
    needed = np.quantile(np.abs(estimate - true.mean(0))[:, 1], 0.9)
    escaping = (1 - 0.1 ** (1 / windows)) * 0.33 / 2
    allowed = max(2 * needed, escaping) + mapped[:, 1].mean()
    assert needed < np.mean(high - estimate, 0)[1] < allowed
