"""Measuring how well each score detects out-of-distribution (OOD) images and pixels."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agriuq.config.schema import IGNORE
from agriuq.evaluation.ood.detection import (
    ComponentF1,
    DetectionHistogram,
    SegmentScorer,
    detect,
)
from agriuq.evaluation.ood.images import DECOY, OUT_OF_DISTRIBUTION, OodScene
from agriuq.geo.thumbnails import Thumbnails
from agriuq.inference.predictor import Predictor
from agriuq.metrics.mean_uncertainty import MeanUncertainty

SCORES = ("novelty", "ddu", "epistemic", "variance", "total", "aleatoric", "confidence")
_EXAMPLES, _THUMBNAIL_SIDE = 3, 480
Histogram = tuple[NDArray[Any], NDArray[Any]]
"""A score's values `(values,)`, and their in-distribution and OOD counts `(2, values)`."""


@dataclass(frozen=True)
class OodExperiment:
    """The results of one OOD detection experiment.

    Each mapping is by score name, and is empty unless there were both in-distribution and OOD
    samples.
    """

    unit: str
    """What a sample is: `images` or `pixels`."""
    counts: tuple[int, int]
    """The numbers of in-distribution and of OOD samples."""
    detected: Mapping[str, Mapping[str, float | None]]
    """The metrics, as `ood.json` holds them."""
    histograms: Mapping[str, Histogram]
    examples: Sequence[Thumbnails] = ()
    means: Sequence[dict[str, float]] = ()
    """The mean uncertainty of each scene that was predicted, which spares a second pass."""


def oriented(bands: Mapping[str, Any]) -> dict[str, Any]:
    """Return the OOD scores among `bands`, with confidence flipped so that higher means OOD."""
    scores = {name: bands[name] for name in SCORES if name in bands}
    if "confidence" in scores:
        scores["confidence"] = 1 - scores["confidence"]
    return scores


def detect_ood_images(
    known: Sequence[Mapping[str, float]], unknown: Sequence[Mapping[str, float]]
) -> OodExperiment:
    """Score image-level detection, from each image's mean uncertainty by band name.

    `known` holds the in-distribution images, and `unknown` the OOD ones.
    """
    rows = [oriented(levels) for levels in (*known, *unknown)]
    is_ood = np.arange(len(rows)) >= len(known)
    detected, histograms = {}, {}
    names = rows[0] if rows else {}
    for name in names:
        values = np.array([row[name] for row in rows])
        if metrics := detect(values[~is_ood], values[is_ood]):
            detected[name] = vars(metrics)
            histograms[name] = (values, np.stack([~is_ood, is_ood]))
    return OodExperiment("images", (len(known), len(unknown)), detected, histograms)


def detect_ood_pixels(
    predictor: Predictor, scenes: Iterable[OodScene], tuning: Iterable[OodScene]
) -> OodExperiment:
    """Score pixel-level detection on `scenes`, with the component F1 and the AUROC against decoys.

    The `tuning` scenes set the thresholds at which pixels are flagged for the component F1.
    """
    components: dict[str, ComponentF1] = defaultdict(ComponentF1)
    pixels = _PixelScorer(predictor, components)
    pixels.score(scenes, tuning)

    def further_metrics(name: str) -> dict[str, float | None]:
        decoys = pixels.decoys[name].compute()
        return {
            "component_f1": components[name].compute(),
            "threshold": pixels.thresholds.get(name),
            "decoy_auroc": decoys.auroc if decoys else None,
        }

    return pixels.experiment(further_metrics)


def detect_foreign_pixels(
    predictor: Predictor, scenes: Iterable[OodScene], tuning: Iterable[OodScene]
) -> OodExperiment:
    """Score pixel-level detection on foreign photos, with sIoU, PPV and mean F1.

    The `tuning` scenes set the thresholds at which pixels are flagged for those three.
    """
    segments: dict[str, SegmentScorer] = defaultdict(SegmentScorer)
    pixels = _PixelScorer(predictor, segments)
    pixels.score(scenes, tuning)
    return pixels.experiment(
        lambda name: vars(segments[name].compute()) | {"threshold": pixels.thresholds.get(name)}
    )


class _PixelScorer:
    """The running pixel-level detection statistics of every score, and a few example images.

    `everything` sets OOD pixels against all other scored pixels, and `decoys` against the decoys
    alone. `components` gives each score's scorer of the flagged regions.
    """

    def __init__(
        self, predictor: Predictor, components: Mapping[str, ComponentF1 | SegmentScorer]
    ) -> None:
        self.predictor = predictor
        self.components = components
        self.thresholds: dict[str, float] = {}
        self.everything: dict[str, DetectionHistogram] = defaultdict(DetectionHistogram)
        self.decoys: dict[str, DetectionHistogram] = defaultdict(DetectionHistogram)
        self.examples: list[Thumbnails] = []
        self.means: list[dict[str, float]] = []

    def score(self, scenes: Iterable[OodScene], tuning: Iterable[OodScene]) -> None:
        """Take the thresholds of the highest pixel F1 on `tuning`, and add the `scenes`."""
        tuned = _PixelScorer(self.predictor, {})
        for scene in tuning:
            tuned.update(scene)
        best = {name: histogram.best_threshold() for name, histogram in tuned.everything.items()}
        self.thresholds = {name: value for name, value in best.items() if value is not None}
        self.means += tuned.means
        for scene in scenes:
            self.update(scene)

    def update(self, scene: OodScene) -> None:
        """Predict one scene, and add its pixels to the statistics."""
        source = scene.source
        ood_mask = scene.kinds == OUT_OF_DISTRIBUTION
        flagged = {name: np.zeros_like(ood_mask) for name in self.thresholds}
        maps = Thumbnails(source, _THUMBNAIL_SIDE)
        means = MeanUncertainty()
        for strip in self.predictor.stream(source):
            means.update(strip.prediction)
            kinds = strip.cut(scene.kinds)
            is_ood = strip.cut(ood_mask)
            counted = kinds != IGNORE
            pasted = is_ood | (kinds == DECOY)
            scores = oriented(strip.prediction.bands())
            for name, values in scores.items():
                self.everything[name].update(values[counted], is_ood[counted])
                self.decoys[name].update(values[pasted], is_ood[pasted])
                if name in flagged:
                    flagged[name][strip.window.slices] = values >= self.thresholds[name]
            maps.add(strip.window, image=source.picture(strip.window), kinds=kinds, **scores)
        for name, marks in flagged.items():
            self.components[name].update(marks, ood_mask, scene.kinds != IGNORE)
        if ood_mask.any() and len(self.examples) < _EXAMPLES:
            self.examples.append(maps)
        if means.pixels:
            self.means.append(means.compute())

    def experiment(
        self, further_metrics: Callable[[str], Mapping[str, float | None]]
    ) -> OodExperiment:
        """Return the results, with the `further_metrics` of each score by its name."""
        detected, histograms = {}, {}
        for name, histogram in self.everything.items():
            if metrics := histogram.compute():
                histograms[name] = histogram.histograms()
                detected[name] = {**vars(metrics), **further_metrics(name)}
        known = unknown = 0
        if detected:
            _, counts = next(iter(histograms.values()))  # Every score saw the same pixels.
            known, unknown = counts.sum(1).tolist()
        return OodExperiment(
            "pixels", (known, unknown), detected, histograms, self.examples, self.means
        )
