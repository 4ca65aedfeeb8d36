from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np
import pytest
from scipy.ndimage import zoom
from scipy.special import softmax

from agriuq.calibration.conformal import (
    PROBABILITY_OF_BYTE,
    ConformalCalibration,
    as_evidence,
    centre_and_scale,
    cover_interval,
    cover_sums,
    exceeds_cover,
    exceeds_uncertainty,
)
from agriuq.calibration.validation import outlier_notes
from agriuq.errors import UserError
from agriuq.field.spray.threshold import measured_miss, spray_threshold

SIDE = 36


def draw(random):
    """Patchy labels, and the evidence of a model that is biased, and worse on some images."""
    truth = zoom(random.normal(size=(3, 6, 6)), (1, 6, 6), order=1) + np.c_[[1.0, 0, -0.3]][:, None]
    noise = random.uniform(0.1, 0.8) * zoom(random.normal(size=(3, 6, 6)), (1, 6, 6), order=1)
    p = softmax(5 * (truth + noise + np.c_[[0, 0, -0.1]][:, None]), axis=0)
    return as_evidence(p.astype(np.float32)), truth.argmax(0).astype(np.uint8)


@pytest.fixture(scope="module")
def images():
    random = np.random.default_rng(0)
    return [
        (*image, ConformalCalibration.of(*image)) for image in (draw(random) for _ in range(60))
    ]


def record_of(images):
    return ConformalCalibration(**reduce(add, (record for *_, record in images)).arrays())


def missed(evidence, labels, side, threshold):
    """By a loop over the cells."""
    left = 0
    for top, start in np.ndindex(*2 * [-(-SIDE // side)]):
        cell = np.s_[top * side : (top + 1) * side, start * side : (start + 1) * side]
        if PROBABILITY_OF_BYTE[evidence[2][cell]].sum() < threshold:
            left += (labels[cell] == 2).sum()
    return left / (labels == 2).sum()


def test_evidence_keeps_the_odds_and_nodata():
    p = np.float32([1e-5, 0.02, 0.5, 0.9, 1 - 1e-5])
    back = PROBABILITY_OF_BYTE[as_evidence(p)]
    np.testing.assert_allclose(back / (1 - back), p / (1 - p), rtol=0.06)
    assert as_evidence(np.float32([0, 1, np.nan])).tolist() == [0, 254, 255]


@pytest.mark.parametrize(("level", "count", "rank"), [(0.9, 20, 18), (0.9, 21, 19), (0.8, 13, 11)])
def test_leaving_each_image_out_covers_exactly_the_conformal_rank(images, level, count, rank):
    """Of n + 1 images, those with the ⌈(n + 1) × level⌉ smallest errors are covered."""
    held = 0
    for out, (evidence, labels, _) in enumerate(images[:count]):
        quantiles = record_of(images[:out] + images[out + 1 : count]).quantiles(level)
        cover = PROBABILITY_OF_BYTE[evidence].sum((1, 2)) / PROBABILITY_OF_BYTE[evidence].sum()
        low, high = cover_interval(cover_sums(evidence.reshape(3, -1)), quantiles, cover)
        held += low[0] <= np.mean(labels == 0) <= high[0]
    assert held == rank


def test_a_sure_image_gets_a_narrow_interval_that_holds_the_count(images):
    quantiles, widths = record_of(images).quantiles(0.9), []
    for sure in (0.7, 0.999):
        p = np.repeat((np.eye(3) * (3 * sure - 1) + 1 - sure) / 2, 10, axis=1)
        sums = cover_sums(as_evidence(np.float32(p)))
        widths.append(np.subtract(*cover_interval(sums, quantiles, np.full(3, 1 / 3))[::-1]))
    assert (widths[1] < widths[0] / 20).all()
    low, high = cover_interval(sums, quantiles, np.array([0.2, 0.5, 0.3]))
    assert (low[0], high[1]) == (0.2, 0.5)


@pytest.mark.parametrize("side", [2, 5, 9])
def test_the_threshold_is_the_highest_that_controls_the_risk(images, side):
    shown = [image for image in images if (image[1] == 2).any()]
    threshold = spray_threshold(record_of(images), 2, "weed", side, 0.1)

    def bound(at):
        return (sum(missed(e, labels, side, at) for e, labels, _ in shown) + 1) / (len(shown) + 1)

    assert bound(threshold) <= 0.1 < bound(threshold * 1.06)


@pytest.mark.parametrize("side", [4, 12, 15])
def test_new_images_miss_no_more_than_was_asked(images, side):
    shown, losses = [image for image in images if (image[1] == 2).any()], []
    for out, (evidence, labels, _) in enumerate(shown):
        threshold = spray_threshold(record_of(shown[:out] + shown[out + 1 :]), 2, "weed", side, 0.1)
        losses.append(missed(evidence, labels, side, threshold))
    # Risk control is tight to within two images (Angelopoulos et al., Theorem 2). A side that was
    # not tried is held to the sum of a smaller one, which gives a little more away.
    slack = 2 / len(shown) + (0 if side in record_of(shown[:1]).sides else 0.025)
    assert 0.1 - slack < np.mean(losses) <= 0.1


def test_ignored_pixels_count_for_neither_side(images):
    evidence, labels, _ = images[0]
    part = ConformalCalibration.of(evidence, np.where(np.arange(SIDE) < 18, labels, np.uint8(255)))
    np.testing.assert_allclose(
        part.errors, ConformalCalibration.of(evidence[..., :18], labels[:, :18]).errors
    )


def test_too_few_images_are_refused_with_the_number_that_is_needed(images):
    shown = [image for image in images if (image[1] == 2).any()]
    assert (record_of(shown[:9]).quantiles(0.9) == record_of(shown[:9]).errors.max(0)).all()
    assert spray_threshold(record_of(shown[:19]), 2, "weed", 4, 0.05) > 0
    with pytest.raises(UserError, match=r"needs 9 validation images.* on 8\..*--level 0\.88 "):
        record_of(shown[:8]).quantiles(0.9)
    with pytest.raises(UserError, match=r"needs 19 validation images with weed.*--miss 0\.06 "):
        spray_threshold(record_of(shown[:18]), 2, "weed", 4, 0.05)


def test_rare_dense_patches_lower_the_threshold_or_are_refused(images):
    """Two images are all weed, which the model takes for soil."""
    blind = as_evidence(np.full((3, SIDE, SIDE), np.c_[[1, 0, 0]][:, None], np.float32))
    weed = np.full((SIDE, SIDE), 2, np.uint8)
    shown = [image for image in images if (image[1] == 2).any()]
    dense = shown + 2 * [(blind, weed, ConformalCalibration.of(blind, weed))]
    for chosen, miss in ((shown, 0.1), (dense, 0.2), (dense, 0.35)):
        record = record_of(chosen)
        threshold = spray_threshold(record, 2, "weed", 6, miss)
        losses = [missed(evidence, labels, 6, threshold) for evidence, labels, _ in chosen]
        pixels = [(labels == 2).sum() for _, labels, _ in chosen]
        found = measured_miss(record, 2, 6, miss)
        assert found.mean == pytest.approx(np.mean(losses), rel=1e-5) and found.mean < miss
        assert found.pooled == pytest.approx(np.average(losses, weights=pixels))
        assert found.pooled < miss
    with pytest.raises(UserError, match=r"share of all weed.*dense patches.*--miss 0\.1\d or"):
        spray_threshold(record, 2, "weed", 6, 0.05)
    older = ConformalCalibration(**replace(record, counts=None).arrays())
    assert spray_threshold(older, 2, "weed", 6, 0.05) > 0
    assert measured_miss(older, 2, 6, 0.1).pooled is None


def test_the_saved_covers_give_the_scores(images):
    record = record_of(images)
    labelled, estimated, scale = record.covers.swapaxes(0, 1)
    np.testing.assert_allclose(labelled[:, 2], [np.mean(labels == 2) for _, labels, _ in images])
    np.testing.assert_allclose(abs(labelled - estimated) / scale, record.errors)


def test_an_image_with_a_stray_polygon_is_named_and_a_weak_model_is_not_blamed_on_labels():
    def photo(predicted_rows, labelled_rows):
        rows = np.indices((100, 10))[0]
        plant = np.where(rows < predicted_rows, np.float32(0.99), np.float32(0.01))
        labels = (rows < labelled_rows).astype(np.uint8)
        return ConformalCalibration.of(as_evidence(np.stack([1 - plant, plant])), labels)

    def notes(*photos):
        names = [f"{number}.jpg" for number in range(len(photos))]
        return outlier_notes(reduce(add, photos), names, ["soil", "soy"])

    good = [photo(rows, rows) for rows in range(2, 9)]
    assert notes(*good) == notes(*good, photo(2, 9)) == []
    (note,) = notes(*good, photo(2, 91))
    assert note.startswith("7.jpg is labelled as 91.0% soy, where the model sees 3.0%. Even one")
    assert notes(*(photo(rows, rows + 20) for rows in range(2, 9))) == []


@pytest.mark.parametrize(
    ("seen", "here", "expected"),
    [
        ((0.02, 0.1), 0.19, False),
        ((0.02, 0.1), 0.21, True),
        ((0.001, 0.01), 0.05, False),
        ((0.001, 0.01), 0.07, True),
        ((0.7, 0.9), 0.45, False),
        ((0.7, 0.9), 0.35, True),  # The background has more than doubled.
    ],
)
def test_a_cover_far_beyond_the_calibrations_is_noticed(seen, here, expected):
    def field(cover):
        labels = (np.arange(1000) < 1000 * cover).astype(np.uint8).reshape(20, 50)
        return as_evidence(np.float32([labels == 0, labels == 1])), labels

    record = reduce(add, (ConformalCalibration.of(*field(cover)) for cover in seen))
    sums = cover_sums(field(here)[0].reshape(2, -1))
    assert exceeds_cover(centre_and_scale(sums)[0], record.highest[0]) is expected
    assert replace(record, covers=None).highest is None


@pytest.mark.parametrize(("doubtful", "expected"), [(100, False), (150, False), (170, True)])
def test_far_more_doubt_than_in_any_image_is_noticed(doubtful, expected):
    def field(pixels):
        plant = np.where(np.arange(1000) < pixels, 0.5, 0).astype(np.float32).reshape(20, 50)
        return as_evidence(np.stack([1 - plant, plant]))

    labels = np.zeros((20, 50), np.uint8)
    record = reduce(add, (ConformalCalibration.of(field(n), labels) for n in (20, 100)))
    sums = cover_sums(field(doubtful).reshape(2, -1))
    assert exceeds_uncertainty(centre_and_scale(sums)[1], record.highest[1]) is expected
