from pathlib import Path

import numpy as np
import pytest
import shapely
from scipy import ndimage
from skimage.measure import regionprops

from agriuq.counting.fitting import CountCalibration, CountFitter, count_mistakes, scraps
from agriuq.counting.splitting import Splitting
from agriuq.datasets.base import Example, Sample, SampleLabels
from agriuq.datasets.instances import CROWD, Instances
from agriuq.demo.field import draw_field
from agriuq.field import map_reader
from agriuq.field.plots.stand_counts import StandCount, find_plants, guess_radius
from tests.counting.discs import ArrayMaps, draw_stand


def plants_in(mask, splitting=None, confidence=0.8):
    maps = ArrayMaps.of(mask, confidence)
    whole = np.array([shapely.box(0, 0, *mask.shape[::-1])])
    return find_plants(maps, 1, splitting or Splitting(guess_radius(maps, 1)), whole)


def sample_of(mask):
    instances = Instances.outlined(mask, np.ones(mask.max() + 1, np.uint8))
    return Sample("", Path(), lambda: SampleLabels(np.uint8(mask > 0), instances), Path())


def example_of(sample):
    found = sample.read_all_labels()
    valid = np.ones(found.labels.shape, bool)
    return Example(None, found.labels, valid, None, instances=found.instances)


def fit(stands, spoil=lambda mask: mask):
    samples = [sample_of(stand) for stand in stands]
    fitter = CountFitter(samples, [1])
    for sample, stand in zip(samples, stands, strict=True):
        fitter.add(example_of(sample), np.uint8(spoil(stand > 0)))
    return fitter.fit()[1]


def test_plants_that_stand_alone_have_the_centroid_and_area_of_their_region():
    stand = draw_stand(220, 300, 0, touching=0)
    confidence = np.random.default_rng(0).random(stand.shape)
    plants = plants_in(stand > 0, confidence=confidence)
    regions = sorted(regionprops(stand, confidence), key=lambda region: region.centroid[1])
    plants = plants.take(
        np.argsort(
            [
                np.argmin(np.hypot(*(np.array([r.centroid[::-1] for r in regions]) - c).T))
                for c in plants.centroids
            ]
        )
    )
    np.testing.assert_allclose(
        plants.centroids - 0.5, [r.centroid[::-1] for r in regions], atol=0.15
    )
    np.testing.assert_allclose(plants.confidence, [r.intensity_mean for r in regions], rtol=1e-5)
    assert plants.pixels.tolist() == [region.area for region in regions]
    assert not plants.merged.any()


@pytest.mark.parametrize("radius", [5, 12, 30])
def test_touching_plants_are_split_without_any_labels(radius):
    stand = draw_stand(24 * radius, 30 * radius, radius, radius)
    assert ndimage.label(stand)[1] < 0.85 * stand.max()
    assert len(plants_in(stand > 0).pixels) == stand.max()


def test_a_fit_joins_leaves_and_drops_specks_where_the_default_does_not():
    def spoil(mask):
        mask = mask & (np.arange(mask.shape[1]) % 16 > 4)
        for row in range(0, len(mask), 72):
            mask[row : row + 6, :12] = True
        return mask

    calibration = fit([draw_stand(144, 216, seed, touching=0) for seed in range(6)], spoil)
    assert calibration.splitting.radius == pytest.approx(12, abs=1)
    assert np.abs(calibration.errors).sum() <= 1
    new = draw_stand(288, 288, 99, touching=0)
    assert len(plants_in(spoil(new > 0), calibration.splitting).pixels) == new.max()
    assert len(plants_in(spoil(new > 0), Splitting(12, 0.12, 0.02)).pixels) > 1.5 * new.max()


def test_clicks_alone_fit_a_splitting_too():
    stands = [draw_stand(144, 216, seed) for seed in range(5)]
    samples = []
    for stand in stands:
        points = np.array([region.centroid[::-1] for region in regionprops(stand)])
        clicks = Instances.of(0 * stand, points, np.ones(len(points)), are_clicked=True)
        found = SampleLabels(np.full(stand.shape, 255, np.uint8), clicks)
        samples.append(Sample("", Path(), lambda found=found: found, Path()))
    fitter = CountFitter(samples, [1])
    for sample, stand in zip(samples, stands, strict=True):
        fitter.add(example_of(sample), np.uint8(stand > 0))
    fitted, new = fitter.fit()[1], draw_stand(288, 288, 99)
    assert len(fitted.errors) == 5 and not fitted.errors.any()
    assert fitted.splitting.count(new > 0) == new.max() > ndimage.label(new)[1]


def test_a_sliver_and_a_speck_in_a_check_window_are_scraps():
    stand = draw_stand(144, 144, 1, touching=0)
    stand[:3, 60:80] = 9
    stand[70:72, 70:72] = 10
    left_out = scraps(example_of(sample_of(stand)), 1, 12)
    assert np.unique(stand[left_out]).tolist() == [0, 9, 10] and left_out[stand > 8].all()


def test_an_images_error_comes_from_a_fit_on_the_others():
    mistakes = np.full((3, 70, 3), 5)
    mistakes[0, 10], mistakes[1:, 10] = (0, 0, 7), (1, 0, 8)
    mistakes[0, 50], mistakes[1:, 50] = (0, 4, 3), (0, 0, 7)
    calibration = CountCalibration.of_splitting(9, list(mistakes), [1, 1, 1])
    assert calibration.errors.tolist() == [4, -1, -1] and calibration.counts.tolist() == [3, 8, 8]


def test_slivers_at_the_edge_count_on_neither_side_and_a_crowd_on_none():
    stand = draw_stand(144, 144, 1, touching=0)
    stand[:3, 60:80] = 9
    labels = np.uint8(stand > 0)
    for predicted in (stand > 0, (stand > 0) & (stand != 9)):
        assert count_mistakes(predicted, labels, stand, 1, 12)[30].tolist() == [0, 0, 4]
    assert count_mistakes(stand == 1, labels, stand, 1, 12)[30].tolist() == [0, 3, 1]
    assert count_mistakes(stand > 0, labels, np.where(stand == 1, CROWD, stand), 1, 12) is None


@pytest.mark.parametrize("kind", ["leafy", "noise", "rows", "closed"])
def test_the_plants_do_not_change_with_the_block_size(kind, monkeypatch):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(310, 420)), 4)
    mask = {
        "leafy": draw_field(310, 420, 3)[1] > 0,
        "noise": noise > 0,
        "rows": np.indices(noise.shape)[0] % 40 < 14,
        "closed": np.ones(noise.shape, bool),
    }[kind]
    expected = plants_in(mask, Splitting(9))
    assert len(expected.pixels) > 20
    for side in (31, 64):
        monkeypatch.setattr(map_reader, "SIDE", side)
        found = plants_in(mask, Splitting(9))
        np.testing.assert_allclose(found.centroids, expected.centroids)
        assert (found.pixels == expected.pixels).all() and (found.merged == expected.merged).all()


def test_a_plant_has_one_plot_and_a_closed_row_is_flagged():
    mask = draw_stand(216, 432, 2, touching=0) > 0
    mask[:, 216:] = np.indices((216, 216))[0] % 72 // 24 == 1
    plants = plants_in(mask)
    line = plants.centroids[~plants.merged][0, 0]
    plots = shapely.box([0, line, 216], 0, [line, 216, 432], 216)
    stand = StandCount.of(plants, plots, np.array([0.1, 0.1, 0.3]))
    assert stand.counts[:2].sum() == 9 and stand.counts[2] > 0
    assert stand.merged.tolist() == [False, False, True]


def test_specks_and_fragments_in_a_corrected_draft_are_no_plants():
    instances = np.zeros((100, 100), np.int32)
    instances[10:40, 10:40], instances[60:70, 60:70] = 1, 2  # A plant and a seedling.
    predicted = instances > 0
    instances[41:51, 10:20], instances[80, 20], instances[20:24, 80:84] = 3, 4, 5
    sample = sample_of(instances)
    for from_drafts, missed in ((True, 0), (False, 3)):
        fitter = CountFitter([sample], [1], from_drafts)
        fitter.add(example_of(sample), predicted)
        assert fitter.fit()[1].counts.tolist() == [2] and fitter.fit()[1].errors.tolist() == [
            missed
        ]
