"""Each calibrator against an independent oracle or a planted distortion, on synthetic data."""

import numpy as np
import pytest
from scipy.ndimage import correlate, gaussian_filter
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, softmax
from sklearn.linear_model import LogisticRegression

from agriuq.calibration.calibrators import local_temperature
from agriuq.calibration.calibrators.inputs import CalibratorInput, FittingPixels, MapInputs
from agriuq.calibration.calibrators.local_temperature import LocalTemperatureScaling
from agriuq.calibration.calibrators.scaling import TemperatureScaling, fit_dirichlet, fit_vector
from agriuq.calibration.calibrators.table import CALIBRATORS
from agriuq.datasets.base import Example
from agriuq.geo.windows import Window
from agriuq.inference.predictor import WindowPrediction
from agriuq.uncertainty import Prediction

MIXING = np.array([[0.6, 0.2, 0], [0, 1.4, -0.3], [0.1, 0, 0.9]])
BIASES = np.array([0.5, 0, -0.5])


def draw_labels(p, random):
    return np.uint8((p.cumsum(0)[:-1] < random.random(p.shape[1:])).sum(0))


def planted(weights, biases, count=20_000):
    """Predictions whose labels are drawn from softmax(weights log p + biases)."""
    random = np.random.default_rng(0)
    log_p = log_softmax(2 * random.standard_normal((3, count), np.float32), axis=0)
    truth = softmax(weights @ log_p + np.reshape(biases, (-1, 1)), axis=0)
    return CalibratorInput(log_p, draw_labels(truth, random))


def labelled(given):
    return given.pixels(given.labels != 255)


def nll(p, labels):
    return -np.log(np.take_along_axis(p, labels[None], 0)).mean()


def test_temperature_scaling_recovers_a_planted_temperature():
    given = planted(np.eye(3) / 2.5, 0)
    fitted = TemperatureScaling.fit(labelled(given))
    assert fitted.temperature == pytest.approx(2.5, rel=0.03)
    powers = np.exp(given.log_p) ** (1 / fitted.temperature)
    np.testing.assert_allclose(fitted(given), powers / powers.sum(0), atol=1e-6)


def test_vector_scaling_recovers_planted_factors_and_biases():
    fitted = fit_vector(labelled(planted(np.diag([0.5, 1.5, 1]), BIASES)))
    np.testing.assert_allclose(fitted.weights, np.diag([0.5, 1.5, 1]), rtol=0.06)
    np.testing.assert_allclose(fitted.biases - fitted.biases.mean(), BIASES, atol=0.07)


def test_dirichlet_without_odir_is_logistic_regression_on_log_probabilities():
    given = planted(MIXING, BIASES, 3000)
    features = given.log_p.T.astype(float)
    oracle = LogisticRegression(C=np.inf, tol=1e-8, max_iter=1000).fit(features, given.labels)
    found = fit_dirichlet(labelled(given), odir=0)(given)
    np.testing.assert_allclose(found, oracle.predict_proba(features).T, atol=1e-3)


def test_dirichlet_minimises_the_odir_loss_of_kull_et_al():
    given = planted(MIXING, BIASES, 2000)

    def loss(values):
        w, b = values[:9].reshape(3, 3), values[9:]
        off_diagonal = sum(w[i, j] ** 2 for i in range(3) for j in range(3) if i != j)
        p = softmax(w @ given.log_p + b[:, None], axis=0)
        return nll(p, given.labels) + 0.1 * off_diagonal / (3 * 2) + 0.1 * (b**2).sum() / 3

    oracle = minimize(loss, np.zeros(12), method="BFGS").x
    fitted = fit_dirichlet(labelled(given), odir=0.1)
    np.testing.assert_allclose([*fitted.weights.flat, *fitted.biases], oracle, atol=3e-3)


@pytest.mark.parametrize("fit", [fit_vector, fit_dirichlet])
@pytest.mark.parametrize("absent", [[1], [0, 2]])
def test_a_class_without_labels_keeps_its_probability(fit, absent):
    given = planted(MIXING, BIASES, 2000)
    p = fit(given.pixels(~np.isin(given.labels, absent)))(given)
    np.testing.assert_allclose(p[absent], np.exp(given.log_p[absent]), atol=1e-6)
    np.testing.assert_allclose(p.sum(0), 1, atol=1e-6)
    assert np.allclose(p, np.exp(given.log_p), atol=0.01) == (len(absent) == 2)


def inputs_of(p, pixels, labels, panel_width=10**6):
    """The inputs that a map gives when it arrives in chunks, panel by panel."""
    example = Example(pixels, labels, ~np.isnan(p[0]), None)
    inputs = MapInputs(example)
    for panel in Window(0, 0, *labels.shape).split(len(labels), panel_width):
        for chunk in panel.chunks():
            part = np.float32(p[:, *chunk.slices])
            yield inputs.advance(WindowPrediction(chunk, Prediction(part, part[0], part[0]), {}))


def scene(cause, seed, side=160):
    """A map that is overconfident by 3 in some places and underconfident by 2 in the others."""
    random = np.random.default_rng(seed)
    logits = gaussian_filter(random.standard_normal((3, side, side)), (0, 1, 1))
    logits *= 3 / logits.std()
    pixels = random.integers(100, 140, (side, side, 3), np.uint8)
    if cause == "shade":
        is_hot = gaussian_filter(random.standard_normal((side, side)), 8) > 0
        pixels[is_hot] -= 80
    else:  # The logits of the pixel four columns to the right.
        is_hot = np.roll(logits[0] > logits[1], -4, axis=1)
    temperatures = np.where(is_hot, 3, 0.5)
    labels = draw_labels(softmax(logits / temperatures, axis=0), random)
    (given,) = inputs_of(softmax(logits, axis=0), pixels, labels)
    return given, temperatures


@pytest.mark.parametrize("cause", ["shade", "neighbour"])
def test_local_temperature_recovers_what_one_temperature_cannot(cause, monkeypatch):
    monkeypatch.setattr(local_temperature, "_BATCH_SIZE", 512)
    pixels = labelled(scene(cause, 0)[0])
    local, single = LocalTemperatureScaling.fit(pixels), TemperatureScaling.fit(pixels)
    unseen, truth = scene(cause, 1)
    found = local.temperatures(unseen)
    medians = [np.median(found[truth == value]) for value in (0.5, 3)]
    assert medians == pytest.approx([0.5, 3], rel=0.25)
    best = nll(softmax(unseen.log_p / truth, axis=0), unseen.labels)
    excess = [nll(fitted(unseen), unseen.labels) - best for fitted in (local, single)]
    assert excess[0] < excess[1] / 3
    assert (local(unseen).argmax(0) == unseen.log_p.argmax(0)).all()


def whole_map_temperatures(fitted, channels):
    """The tree of Ding et al., with SciPy's convolutions over the whole map at once."""
    dilated = np.zeros((9, len(channels), 9, 9))
    dilated[..., ::2, ::2] = fitted.kernels
    v = [
        bias + sum(correlate(c, k, mode="constant") for c, k in zip(channels, kernel, strict=True))
        for kernel, bias in zip(dilated, fitted.biases.numpy(), strict=True)
    ]

    def mix(gate, first, second):
        return (1 - expit(gate)) * first + expit(gate) * second

    logits_part = mix(v[7], mix(v[5], v[0] + 1, v[1] + 1), mix(v[6], v[2] + 1, v[3] + 1))
    return 0.05 + np.logaddexp(0, 3 * mix(v[8], logits_part, v[4] + 1)) / 3


@pytest.mark.parametrize(
    ("shape", "panel_width"), [((259, 270), 256), ((257, 258), 512), ((3, 600), 512), ((513, 2), 2)]
)
def test_chunks_leave_no_seam_and_cover_each_pixel_once(shape, panel_width, monkeypatch):
    random = np.random.default_rng(0)
    p = softmax(2 * random.standard_normal((2, *shape)), axis=0)
    pixels = random.integers(0, 256, (*shape, 1), np.uint8)
    valid = random.random(shape) > 0.1
    p[:, ~valid] = np.nan
    # In place of labels, each pixel carries its position.
    positions = np.arange(valid.size).reshape(shape)
    inputs = list(inputs_of(p, pixels, positions, panel_width))
    assert sorted(np.concatenate([np.ravel(i.labels) for i in inputs])) == list(range(valid.size))

    monkeypatch.setattr(local_temperature, "_STEPS", 5)
    some = FittingPixels.joined([i.pixels(i.labels % 7 == 0) for i in inputs])
    labels = draw_labels(softmax(some.log_p, axis=0), random)
    fitted = LocalTemperatureScaling.fit(FittingPixels(some.log_p, labels, some.neighbours))
    channels = np.where(valid, [*np.log(p), pixels[..., 0] / 255 - 0.5], 0)
    temperatures = whole_map_temperatures(fitted, channels)
    assert temperatures.std() > 0.01
    expected = softmax(channels[:2] / temperatures, axis=0).reshape(2, -1)
    for given in inputs:
        np.testing.assert_allclose(fitted(given), expected[:, given.labels], atol=1e-4)

    padded = np.pad(channels, ((0, 0), (4, 4), (4, 4)))
    corners = zip(*np.unravel_index(some.labels, shape), strict=True)
    neighbours = [padded[:, y : y + 9 : 2, x : x + 9 : 2] for y, x in corners]
    np.testing.assert_allclose(some.neighbours, neighbours, atol=1e-5)


@pytest.mark.parametrize("name", CALIBRATORS)
def test_without_a_mistake_to_learn_from_nothing_changes(name):
    given, _ = scene("shade", 0, side=20)
    right = CalibratorInput(given.log_p, np.uint8(given.log_p.argmax(0)), given.surroundings)
    fitted = CALIBRATORS[name].fit(labelled(right))
    np.testing.assert_allclose(fitted(given), np.exp(given.log_p), atol=1e-6)
