"""The threshold, the intervals and the flags of counts, on simulated candidates."""

from dataclasses import replace

import numpy as np
import pytest

from agriuq.calibration.appearance import MEASURES
from agriuq.calibration.count_guarantee import CountGuarantee, FoundCount
from agriuq.calibration.count_spread import CountSpread, count_interval, is_biased
from agriuq.calibration.guarantee import ConformalGuarantee, MappedArea
from agriuq.calibration.stored import StoredErrors
from agriuq.calibration.tolerance import ChangeCost, ChangeMap
from agriuq.calibration.tolerance_trials import count_change
from agriuq.counting.centres import USUAL_THRESHOLD, Candidates
from agriuq.counting.fitting import CountCalibration, CountedImage, fit_threshold
from agriuq.counting.splitting import Splitting

PIXELS_PER_PLANT = 1000


def draw(random, plants, doubtful=0.35, gain=1.0):
    """An image whose candidates are plants as often as their scores say, before the `gain`."""
    count = random.poisson(plants)
    shares = np.where(random.random(count) < doubtful, random.random(count), 1)
    points = np.column_stack([50.0 * np.arange(count), np.zeros(count)])
    candidates = Candidates(points, gain * shares, (gain * shares).clip(0, 1), 0 * shares)
    return CountedImage(
        candidates, points[random.random(count) < shares], plants * PIXELS_PER_PLANT, 3
    )


def tried(fitted, plots):
    """Each plot's error and the ends of its interval, all from its found count."""
    spread, rows = CountSpread.of(fitted, 0.9), []
    for plot in plots:
        found = len(plot.candidates.plants(fitted.threshold))
        error = spread.error(found, plot.candidates.variances.sum(), plot.pixels)
        rows.append(np.subtract([len(plot.points), *count_interval(found, *error)], found))
    return np.transpose(rows)


def outcome(errors, low, high):
    """The share that holds, and the mean width over that of the errors' own middle 90%."""
    least = 2 * 1.645 * errors.std()
    return np.mean((low <= errors) & (errors <= high)), np.mean(high - low) / least


def test_a_threshold_takes_the_bias_out_if_enough_plants_show_it():
    random = np.random.default_rng(0)
    faint = [draw(random, 80, 0.8, gain=0.4) for _ in range(17)]
    found, true = [each.candidates for each in faint], [len(each.points) for each in faint]
    assert sum(len(each.plants(USUAL_THRESHOLD)) for each in found) < 0.7 * sum(true)
    assert fit_threshold(found, true) == pytest.approx(0.2, abs=0.03)
    assert fit_threshold(found, [0] * 17) <= 0.9 and fit_threshold(found, [999] * 17) == 0.15
    one = Candidates(np.zeros((1, 2)), *np.full((3, 1), 0.22))
    assert fit_threshold([one], [1]) == fit_threshold([], []) == USUAL_THRESHOLD
    assert fit_threshold([one] * 30, [1] * 30) < 0.22


def test_an_images_error_comes_from_a_threshold_of_the_others():
    def image(score, true):
        points = np.column_stack([50.0 * np.arange(40), np.zeros(40)])
        return CountedImage(Candidates(points, *np.full((3, 40), score)), points[:true], 1, 3)

    fitted = CountCalibration.of_centres([image(0.22, 40), image(0.9, 40), image(0.9, 38)])
    assert fitted.threshold < 0.22
    assert fitted.errors.tolist() == [40, 0, -2] and fitted.mistakes.tolist() == [40, 0, 2]


@pytest.mark.parametrize(
    ("known", "plot", "most", "widest"),
    [(90, 90, 0.96, 1.25), (90, 20, 0.97, 1.2), (20, 90, 0.99, 1.5), (4, 7, 0.99, 1.3)],
)
def test_intervals_hold_and_are_tight_for_plots_of_any_size(known, plot, most, widest):
    """A large plot allows for errors that persist over it, of which these have none."""
    random, results = np.random.default_rng(known + plot), []
    plots = [draw(random, plot) for _ in range(1200)]
    for start in range(0, 1200, 30):
        fitted = CountCalibration.of_centres([draw(random, known) for _ in range(17)])
        results.append(tried(fitted, plots[start : start + 30]))
    held, width = outcome(*np.hstack(results))
    assert 0.89 <= held <= most and 0.8 <= width <= widest


def test_the_width_follows_a_plots_own_doubt():
    random, results = np.random.default_rng(0), {0.1: [], 0.7: []}
    for _ in range(25):
        images = [draw(random, 60, random.uniform(0.1, 0.7)) for _ in range(20)]
        fitted = CountCalibration.of_centres(images)
        for doubtful, own in results.items():
            own.append(tried(fitted, [draw(random, 60, doubtful) for _ in range(30)]))
    clear, unclear = (np.hstack(own) for own in results.values())
    assert np.mean(clear[2] - clear[1]) < 0.7 * np.mean(unclear[2] - unclear[1])
    assert outcome(*clear)[0] >= 0.9 and outcome(*unclear)[0] >= 0.87


@pytest.mark.parametrize(
    ("size", "shared", "widest"), [(1, 0, 1.15), (4, 0, 1.3), (30, 0, 2.4), (30, 0.8, 1.5)]
)
def test_a_watersheds_intervals_hold_in_plots_of_many_images(size, shared, widest):
    """A few plants are missed and a few invented, at rates that may differ from plot to plot."""
    random, results = np.random.default_rng(size), []

    def mistakes(count, images):
        rate = 0.3 * random.lognormal(0, shared, count)
        return random.poisson(images * rate), random.poisson(images * 0.2, count)

    for _ in range(200):
        missed, false = mistakes(30, 1)
        sizes = np.full(30, 6), np.full(30, 99), np.zeros(30)
        fitted = CountCalibration(Splitting(9), missed - false, missed + false, *sizes)
        error = CountSpread.of(fitted, 0.9).error(6 * size, 0, 99 * size)
        ends = np.subtract(count_interval(6 * size, *error), 6 * size)
        results.append([np.subtract(*mistakes(50, size)), *np.outer(ends, np.ones(50))])
    held, width = outcome(*np.hstack(results))
    assert 0.88 <= held <= 0.98 and 0.85 <= width <= widest


def test_only_a_bias_that_the_threshold_cannot_mend_is_one():
    random = np.random.default_rng(0)
    unbiased = [[draw(random, 20, gain=0.7) for _ in range(12)] for _ in range(30)]
    assert not any(is_biased(CountCalibration.of_centres(images)) for images in unbiased)
    sure = [draw(random, 20, 0) for _ in range(12)]
    blind = [
        replace(s, candidates=s.candidates.take(random.random(len(s.points)) > 0.16)) for s in sure
    ]
    assert judge([counted()], CountCalibration.of_centres(blind)) == [(["biased"], None, None)]


FITTED = CountCalibration.of_centres([draw(np.random.default_rng(n), 90) for n in range(17)])
USUAL = np.array([[0.95, 0.05], [0.01, 0.01]])


def counted(plants=74, variance=5, estimate=USUAL, novel=0, merged=False, **costs):
    change, pixels = ChangeCost.none(2), 90 * PIXELS_PER_PLANT
    for name, cost in costs.items():
        getattr(change, name)[MEASURES.index("sharpness")] = cost
    area = MappedArea(pixels, pixels * estimate, estimate[0], novel, change)
    return FoundCount(area, plants, variance, merged)


def judge(counts, fitted=FITTED):
    stored = StoredErrors(None, {1: fitted}, highest_counted=USUAL).to_bytes()
    guarantee = ConformalGuarantee(StoredErrors.from_bytes(stored), 2, 1, True, 0.1, None)
    verdicts = CountGuarantee(1, "maize", True, guarantee, 0.9).judge(counts)
    return [(verdict.flags, verdict.low, verdict.high) for verdict in verdicts]


@pytest.mark.parametrize(
    ("count", "flag"),
    [
        (counted(plants=18, variance=9), "uncertain"),
        (counted(estimate=np.array([[0.95, 0.05], [0.03, 0.03]])), "uncertain"),
        (counted(estimate=np.array([[0.8, 0.2], [0.01, 0.01]])), "cover"),
        (counted(novel=0.3), "novel"),
        (counted(count_drifts=0.12), "blur"),
        (counted(losses=1), "blur"),
        (counted(merged=True), "merged"),
    ],
)
def test_a_count_on_other_ground_has_no_interval(count, flag):
    usual, other = judge([counted(), count])
    assert usual[0] == [] and usual[1] < 74 < usual[2] and other == ([flag], None, None)
    flight = judge([counted(), count, count])[0]
    assert flight == (usual if flag == "merged" else (["flight"], None, None))


def test_a_mild_change_widens_a_count_by_what_it_did_to_the_crops():
    before = np.full((10, 2), 20.0)
    drifts, scatters = count_change(before, before + np.c_[np.full(10, -1), np.tile([2, -2], 5)])
    assert drifts.tolist() == pytest.approx([0.05, 0]) and scatters.tolist() == [0, 0.2]
    (_, low, high), drifted, scattered = judge(
        [counted(80), counted(80, count_drifts=0.05), counted(80, count_scatters=0.2)]
    )
    assert drifted == (["blur", "widened"], low - 4, high + 4)
    expected = np.hypot(high - low, 2 * 1.645 * (0.2 * 80) ** 0.5)
    assert scattered[2] - scattered[1] == pytest.approx(expected, abs=1.5)


def test_a_change_widens_the_interval_of_a_plot_in_which_nothing_was_found():
    plain, changed = judge([counted(0, 0), counted(0, 0, count_drifts=0.09)])
    assert changed[2] > plain[2] > 0


def test_a_count_without_a_calibration_is_flagged_if_it_has_never_seen_a_plant():
    for has_centres, flags in ((True, []), (False, ["unfitted"])):
        (verdict,) = CountGuarantee(1, "maize", has_centres, None, 0.9).judge([counted()])
        assert (verdict.flags, verdict.low) == (flags, None)


@pytest.mark.parametrize(("changed", "drift"), [(2, 0), (3, 0.03), (10, 0.1)])
def test_a_count_is_widened_only_for_a_change_that_much_of_its_area_shows(changed, drift):
    usual, unusual = ChangeCost.none(2), ChangeCost.none(2)
    unusual.count_drifts[0, 1] = 0.1
    places = ChangeMap(2, np.zeros((10, 2)), changed * [unusual] + (10 - changed) * [usual])
    assert places.within().count_drifts.sum() == pytest.approx(drift)
