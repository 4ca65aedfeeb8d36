"""Comparing a run in bf16 and fp32, so that prediction chooses bf16 only where it is harmless."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import spearmanr

from agriuq.datasets.base import Sample
from agriuq.datasets.splits import seeded_subset
from agriuq.hardware import Hardware, has_bf16
from agriuq.inference.loading import open_predictor
from agriuq.metrics.scores import Scorer
from agriuq.progress import track
from agriuq.run.manifest import Bf16Check
from agriuq.run.saved_run import Run
from agriuq.uncertainty import Floats

MIN_PARAMETERS = 1_000_000
"""The smallest model worth checking: a smaller one spends more on converting than bf16 saves."""
_PIXELS, _MIN_VIEWS, _MAX_PHOTOS = 24 * 224**2, 4, 128


def check_bf16(
    run: Run, val: Sequence[Sample], hardware: Hardware, weights: str | None = None
) -> Bf16Check | None:
    """Measure what bf16 changes on validation images, or return None where it is of no use."""
    large_enough = run.manifest.total_parameters >= MIN_PARAMETERS
    if not (val and has_bf16(hardware.device) and large_enough):
        return None
    fp32 = _measure(run, val, replace(hardware, precision="fp32"), weights)
    if fp32 is None:
        return None
    bf16 = _measure(run, val, replace(hardware, precision="bf16"), weights)
    if bf16 is None:
        return None
    varies = np.ptp(fp32.uncertainty) > 0 and np.ptp(bf16.uncertainty) > 0
    return Bf16Check(
        score_change=bf16.score - fp32.score,
        ece_change=bf16.ece - fp32.ece,
        rank_correlation=spearmanr(fp32.uncertainty, bf16.uncertainty).statistic if varies else 0,
    )


@dataclass(frozen=True, eq=False)
class _Measurement:
    """A run's results on validation images in one precision."""

    score: float
    """The mIoU or, in classification, the accuracy."""
    ece: float
    uncertainty: Floats
    """Every seventh valid pixel's epistemic uncertainty or, without that, its total."""


def _measure(
    run: Run, val: Sequence[Sample], hardware: Hardware, weights: str | None
) -> _Measurement | None:
    """Score the uncalibrated run on seeded validation crops, or return None without labels."""
    config = run.manifest.config.predict.model_copy(update={"calibrated": False})
    predictor = open_predictor(run, config, hardware, weights)
    tile = predictor.settings.tile
    is_segmentation = run.task == "segmentation"
    count = max(_MIN_VIEWS, _PIXELS // tile**2) if is_segmentation else _MAX_PHOTOS
    scorer = Scorer(len(run.class_names))
    uncertainties = []
    random = np.random.default_rng(0)
    for sample in track(f"Checking {hardware.precision}", seeded_subset(val, count)):
        view = sample.load()
        if is_segmentation:
            view = view.crop_around(view.random_labelled_pixel(random), tile)
        prediction = predictor.whole(view.source)
        scorer.update(prediction.probabilities, view.labels)
        band = prediction.epistemic if predictor.backend.has_epistemic else prediction.total
        uncertainties.append(np.asarray(band)[prediction.valid][::7])
    scores = scorer.compute()
    if scores is None:
        return None
    score = scores.segmentation.miou if is_segmentation else scores.everything.accuracy
    return _Measurement(score, scores.everything.calibration.ece, np.concatenate(uncertainties))
