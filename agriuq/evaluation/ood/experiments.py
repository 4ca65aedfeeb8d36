"""How well each score finds what a run has never seen: whole images, and single pixels."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agriuq.config.schema import IGNORE
from agriuq.datasets.base import Example
from agriuq.evaluation.ood.components import ComponentF1
from agriuq.evaluation.ood.detection import DetectionHistogram, DetectionMetrics, detect
from agriuq.evaluation.ood.pasting import DECOY, OUT_OF_DISTRIBUTION
from agriuq.geo.thumbnails import Thumbnails
from agriuq.inference.predictor import Predictor

SCORES = ("novelty", "ddu", "epistemic", "variance", "total", "aleatoric", "confidence")
_EXAMPLES, _THUMBNAIL_SIDE = 3, 480
Histogram = tuple[NDArray[Any], NDArray[Any]]
"""Values, and how often each is among the known and among the unknown: `(2, values)`."""


@dataclass(frozen=True)
class OodExperiment:
    """Each mapping is by score, and is empty unless there were both known and unknown."""

    detected: Mapping[str, DetectionMetrics]
    histograms: Mapping[str, Histogram]
    counts: tuple[int, int]
    extras: Mapping[str, Mapping[str, float | None]]
    examples: Sequence[Thumbnails] = ()

    def records(self) -> dict[str, dict[str, float | None]]:
        return {n: vars(found) | dict(self.extras[n]) for n, found in self.detected.items()}


def oriented(bands: Mapping[str, Any]) -> dict[str, Any]:
    """So that higher is less known in all."""
    return {n: 1 - bands[n] if n == "confidence" else bands[n] for n in SCORES if n in bands}


def detect_ood_images(
    known: Sequence[Mapping[str, float]], unknown: Sequence[Mapping[str, float]]
) -> OodExperiment:
    """From each image's `Levels`."""
    rows = [oriented(levels) for levels in (*known, *unknown)]
    new = np.arange(len(rows)) >= len(known)
    detected, histograms = {}, {}
    for name in rows[0] if rows else ():
        values = np.array([row[name] for row in rows])
        if found := detect(values[~new], values[new]):
            detected[name], histograms[name] = found, (values, np.stack([~new, new]))
    return OodExperiment(detected, histograms, (len(known), len(unknown)), defaultdict(dict))


def detect_ood_pixels(
    predictor: Predictor, scenes: Iterable[Example], tuning: Iterable[Example]
) -> OodExperiment:
    """Their labels are kinds of pixel. `tuning` sets the thresholds at which regions are cut."""
    tuned = _Pixels({})
    for scene in tuning:
        tuned.update(predictor, scene)
    best = {name: detection.best_threshold() for name, detection in tuned.everything.items()}
    pixels = _Pixels({name: value for name, value in best.items() if value is not None})
    for scene in scenes:
        pixels.update(predictor, scene)
    detected = {n: found for n, one in pixels.everything.items() if (found := one.compute())}
    histograms = {name: pixels.everything[name].histograms() for name in detected}
    extras = {}
    for name in detected:
        decoys = pixels.decoys[name].compute()
        extras[name] = {
            "component_f1": pixels.components[name].compute(),
            "threshold": best.get(name),
            "decoy_auroc": decoys.auroc if decoys else None,
        }
    known, unknown = next(iter(histograms.values()))[1].sum(1).tolist() if detected else (0, 0)
    return OodExperiment(detected, histograms, (known, unknown), extras, pixels.examples)


class _Pixels:
    def __init__(self, thresholds: Mapping[str, float]) -> None:
        self.thresholds = thresholds
        self.everything: dict[str, DetectionHistogram] = defaultdict(DetectionHistogram)
        self.decoys: dict[str, DetectionHistogram] = defaultdict(DetectionHistogram)
        self.components: dict[str, ComponentF1] = defaultdict(ComponentF1)
        self.examples: list[Thumbnails] = []

    def update(self, predictor: Predictor, scene: Example) -> None:
        source, unknown = scene.source, scene.labels == OUT_OF_DISTRIBUTION
        flagged = {name: np.zeros_like(unknown) for name in self.thresholds}
        maps = Thumbnails(source, _THUMBNAIL_SIDE)
        for strip in predictor.stream(source):
            kinds, new = strip.cut(scene.labels), strip.cut(unknown)
            counted, pasted = kinds != IGNORE, new | (kinds == DECOY)
            scores = oriented(strip.prediction.bands())
            for name, values in scores.items():
                self.everything[name].update(values[counted], new[counted])
                self.decoys[name].update(values[pasted], new[pasted])
                if name in flagged:
                    flagged[name][strip.window.slices] = values >= self.thresholds[name]
            maps.add(strip.window, image=source.picture(strip.window), kinds=kinds, **scores)
        for name, marks in flagged.items():
            self.components[name].update(marks, unknown, scene.labels != IGNORE)
        if unknown.any() and len(self.examples) < _EXAMPLES:
            self.examples.append(maps)
