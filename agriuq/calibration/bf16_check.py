"""Trying a run in bf16, so that prediction takes it only where it changes nothing that counts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.stats import spearmanr

from agriuq.datasets.base import Example, Sample
from agriuq.datasets.splits import seeded_subset
from agriuq.hardware import Hardware, has_bf16
from agriuq.inference.predictor import open_predictor
from agriuq.metrics.scores import Scorer
from agriuq.progress import track
from agriuq.run.manifest import Bf16Check
from agriuq.run.saved_run import Run

MIN_PARAMETERS = 1_000_000
"""A smaller model would spend more on converting than it saves."""
_PIXELS, _MIN_VIEWS, _MAX_PHOTOS = 24 * 224**2, 4, 128


def check_bf16(
    run: Run, val: Sequence[Sample], hardware: Hardware, weights: str | None = None
) -> None:
    """Where the device has it, enters the trial in the manifest, which the caller saves."""
    manifest, results = run.manifest, []
    if not (val and has_bf16(hardware.device) and manifest.total_parameters >= MIN_PARAMETERS):
        return
    settings = manifest.config.predict.model_copy(update={"calibrated": False})
    maps = manifest.config.task == "segmentation"
    for precision in ("fp32", "bf16"):
        predictor = open_predictor(run, settings, replace(hardware, precision=precision), weights)
        count = max(_MIN_VIEWS, _PIXELS // predictor.side**2) if maps else _MAX_PHOTOS
        scorer, doubts = Scorer(len(manifest.classes)), []
        for view in _views(track(f"Trying {precision}", seeded_subset(val, count)), predictor.side):
            found = predictor.whole(view.source)
            scorer.update(found.probabilities, view.labels)
            doubt = found.epistemic if predictor.ensemble.has_epistemic else found.total
            doubts.append(np.asarray(doubt)[found.valid][::7])
        if (scores := scorer.compute()) is None:
            return
        score = scores.segmentation.miou if maps else scores.everything.accuracy
        results.append((score, scores.everything.calibration.ece, np.concatenate(doubts)))
    exact, rough = results
    varies = all(np.ptp(result[2]) > 0 for result in results)
    manifest.bf16 = Bf16Check(
        score_change=rough[0] - exact[0],
        ece_change=rough[1] - exact[1],
        rank_correlation=spearmanr(exact[2], rough[2]).statistic if varies else 0,
    )


def _views(samples: Iterator[Sample], side: int) -> Iterator[Example]:
    random = np.random.default_rng(0)
    for example in (sample.load() for sample in samples):
        maps = example.labels.ndim
        yield example.crop_around(example.random_label(random), side) if maps else example
