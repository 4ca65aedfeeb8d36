"""Trying a run in bf16, so that prediction takes it only where it changes nothing that counts."""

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
"""A smaller model would spend more on converting than it saves."""
_PIXELS, _MIN_VIEWS, _MAX_PHOTOS = 24 * 224**2, 4, 128


def check_bf16(
    run: Run, val: Sequence[Sample], hardware: Hardware, weights: str | None = None
) -> Bf16Check | None:
    """Measure what bf16 changes on validation images, or return None where it is of no use."""
    large_enough = run.manifest.total_parameters >= MIN_PARAMETERS
    if not (val and has_bf16(hardware.device) and large_enough):
        return None
    exact = _measure(run, val, replace(hardware, precision="fp32"), weights)
    rough = exact and _measure(run, val, replace(hardware, precision="bf16"), weights)
    if not (exact and rough):
        return None
    varies = np.ptp(exact.uncertainty) > 0 and np.ptp(rough.uncertainty) > 0
    return Bf16Check(
        score_change=rough.score - exact.score,
        ece_change=rough.ece - exact.ece,
        rank_correlation=spearmanr(exact.uncertainty, rough.uncertainty).statistic if varies else 0,
    )


@dataclass(frozen=True, eq=False)
class _Measurement:
    score: float
    ece: float
    uncertainty: Floats


def _measure(
    run: Run, val: Sequence[Sample], hardware: Hardware, weights: str | None
) -> _Measurement | None:
    config = run.manifest.config.predict.model_copy(update={"calibrated": False})
    predictor = open_predictor(run, config, hardware, weights)
    tile, segments = predictor.settings.tile, run.task == "segmentation"
    count = max(_MIN_VIEWS, _PIXELS // tile**2) if segments else _MAX_PHOTOS
    scorer, uncertainties, random = Scorer(len(run.class_names)), [], np.random.default_rng(0)
    for sample in track(f"Checking {hardware.precision}", seeded_subset(val, count)):
        view = sample.load()
        if segments:
            view = view.crop_around(view.random_label(random), tile)
        prediction = predictor.whole(view.source)
        scorer.update(prediction.probabilities, view.labels)
        band = prediction.epistemic if predictor.backend.has_epistemic else prediction.total
        uncertainties.append(np.asarray(band)[prediction.valid][::7])
    scores = scorer.compute()
    if scores is None:
        return None
    score = scores.segmentation.miou if segments else scores.everything.accuracy
    return _Measurement(score, scores.everything.calibration.ece, np.concatenate(uncertainties))
