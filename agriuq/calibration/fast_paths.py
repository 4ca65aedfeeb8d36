"""Checking each fast way to predict on `val`, so that `auto` takes it only where it is harmless."""

import copy
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import cycle, islice

import numpy as np
from numpy.typing import NDArray
from scipy.stats import spearmanr

from agriuq.datasets.base import Example, Sample
from agriuq.datasets.splits import seeded_subset
from agriuq.errors import CompileError, first_line
from agriuq.hardware import CPU, Hardware, has_bf16
from agriuq.inference.backend import Backend, InferenceSettings
from agriuq.inference.compiled.cache import load_graph
from agriuq.inference.compiled.runtime import CompiledBackend, GraphMemoryError
from agriuq.inference.loading import resolve_settings
from agriuq.inference.optimize import load_ensemble
from agriuq.inference.paths import is_worth_compiling
from agriuq.inference.predictor import Predictor
from agriuq.metrics.scores import Scorer
from agriuq.progress import track, warn
from agriuq.run.manifest import Agreement, PathCheck
from agriuq.run.saved_run import Run
from agriuq.threads import map_ahead
from agriuq.uncertainty import Floats

MIN_BF16_PARAMETERS = 1_000_000
"""The smallest model worth checking in bf16: a smaller one spends too much on converting."""
_PIXELS, _MIN_VIEWS, _MAX_PHOTOS = 24 * 224**2, 4, 128
_TIMED_SECONDS = 0.5
_TRANSFORMERS = "segformer", "vit"
"""The families whose time goes into linear layers. Convolutions gain little from int8."""


def check_fast_paths(
    run: Run, val: Sequence[Sample], hardware: Hardware, weights: str | None = None
) -> Run:
    """Return the run with the checks that it lacks in its manifest. Nothing is written.

    bf16 is checked on `hardware`. The compiled graphs are checked on the CPU, even after training
    on a GPU, since a laptop may predict later.
    """
    manifest = run.manifest
    checks_bf16 = (
        manifest.bf16 is None
        and manifest.total_parameters >= MIN_BF16_PARAMETERS
        and has_bf16(hardware.device)
    )
    checks_graphs = not manifest.fast_paths and is_worth_compiling(run)
    if not (val and (checks_bf16 or checks_graphs)):
        return run
    trial = _Trial(run, val, weights)
    if checks_bf16:
        run = run.updated(bf16=trial.agreement(replace(hardware, precision="bf16")))
    if checks_graphs:
        run = run.updated(fast_paths=_check_on_cpu(trial, bool(run.bf16_validated)))
    return run


def _check_on_cpu(trial: "_Trial", bf16_validated: bool) -> list[PathCheck]:
    """Return a check of torch, and of each compiled graph that is worth trying."""
    checks = [trial.check(CPU)]
    if bf16_validated and has_bf16(CPU.device):
        checks.append(trial.check(replace(CPU, precision="bf16")))
    try:
        checks.append(trial.check("fp32"))
        if trial.run.manifest.config.model.family in _TRANSFORMERS:
            checks.append(trial.check("int8"))
    except (CompileError, GraphMemoryError) as error:
        warn(f"The model could not be compiled ({first_line(error)}), so it will predict in torch.")
    return [check for check in checks if check]


def _seconds_per_megapixel(predictor: Predictor, views: Sequence[Example]) -> float:
    """Time a back end as a sliding window uses it, with a tile for each of its workers.

    A single pass of a small model is too short to trust, so the fastest of several counts.
    """
    job = predictor.sliding_window(views[0].source)
    workers = min(job.workers, job.tiles_at_once)
    sources = [view.source for view in islice(cycle(views), 2 * workers)]
    passes: list[float] = []
    while sum(passes) < _TIMED_SECONDS:
        began = time.perf_counter()
        for _ in map_ahead(predictor.whole, sources, workers if workers > 1 else 0):
            pass
        passes.append(time.perf_counter() - began)
    return 1e6 * min(passes) / sum(source.whole.area for source in sources)


@dataclass(frozen=True, eq=False)
class _Measurement:
    """A run's results on validation images, from one back end in one precision."""

    settings: InferenceSettings
    scores: tuple[float, float] | None
    """The mIoU or, in classification, the accuracy, and the ECE. They need class labels."""
    classes: NDArray[np.uint8]
    """Every seventh valid pixel's predicted class."""
    confidence: float
    """Those pixels' mean confidence."""
    uncertainty: Floats
    """Every seventh valid pixel's epistemic uncertainty or, without that, its total."""
    counts: NDArray[np.int64]
    """The number of plants `(views, counted classes)`."""
    seconds_per_megapixel: float

    def against(self, reference: "_Measurement") -> Agreement:
        """Return what has changed since the reference.

        Without class labels, the share of pixels that change their class stands for the loss in
        score, and the change in confidence for that in ECE.
        """
        pair = reference.uncertainty, self.uncertainty
        if np.array_equal(*pair):
            correlation = 1.0
        else:
            correlation = spearmanr(*pair).statistic if all(map(np.ptp, pair)) else 0
        if self.scores and reference.scores:
            score_change, ece_change = np.subtract(self.scores, reference.scores)
        else:
            score_change = -np.mean(self.classes != reference.classes)
            ece_change = self.confidence - reference.confidence
        moved = np.abs(self.counts - reference.counts).sum()
        return Agreement(
            score_change=score_change,
            ece_change=ece_change,
            rank_correlation=correlation,
            count_change=moved / max(reference.counts.sum(), 1),
        )


class _Trial:
    """The uncalibrated run on the same seeded validation crops, in several ways.

    A way is the hardware for torch, or else the precision of a compiled graph.
    """

    def __init__(self, run: Run, val: Sequence[Sample], weights: str | None) -> None:
        self.run, self.val, self.weights = run, val, weights
        self.measure = cache(self._measure)

    def agreement(self, hardware: Hardware) -> Agreement | None:
        """Compare torch with itself in float32 on one device, or return None without labels."""
        found, reference = self.measure(hardware), self.measure(replace(hardware, precision="fp32"))
        return found.against(reference) if found and reference else None

    def check(self, way: Hardware | str) -> PathCheck | None:
        """Compare a way with torch in float32 on the CPU, or return None without labels."""
        found, reference = self.measure(way), self.measure(CPU)
        if not (found and reference):
            return None
        return PathCheck(
            **found.against(reference).model_dump(),
            backend=found.settings.backend,
            precision=found.settings.precision,
            seconds_per_megapixel=round(found.seconds_per_megapixel, 3),
        )

    def _measure(self, way: Hardware | str) -> _Measurement | None:
        run, config = self.run, self.run.manifest.config.predict
        backend: Backend
        if isinstance(way, Hardware):
            backend = load_ensemble(run, config.deterministic, way, self.weights, temperature=None)
        else:
            graph = load_graph(run, config.deterministic, way, self.weights)
            backend = CompiledBackend(graph, config.tile)
        backend.views = config.views
        predictor = Predictor(run, backend, resolve_settings(run, config, backend))
        views = list(self._views(predictor))
        scorer = Scorer(len(run.class_names))
        sampled, counts = [], []
        for view in track(f"Checking {backend.name} in {backend.precision}", views):
            prediction = predictor.whole(view.source)
            scorer.update(prediction.probabilities, view.labels)
            band = prediction.epistemic if backend.has_epistemic else prediction.total
            maps = prediction.classes, prediction.confidence, band
            sampled.append([np.asarray(values)[prediction.valid][::7] for values in maps])
            counts.append(list((prediction.counts or {}).values()))
        classes, confidence, uncertainty = map(np.concatenate, zip(*sampled, strict=True))
        is_segmentation = run.task == "segmentation"
        found, scores = scorer.compute(), None
        if found:
            score = found.segmentation.miou if is_segmentation else found.everything.accuracy
            scores = score, found.everything.calibration.ece
        elif not (run.manifest.centres and len(classes)):
            return None
        return _Measurement(
            settings=predictor.settings,
            scores=scores,
            classes=classes,
            confidence=float(confidence.mean()),
            uncertainty=uncertainty,
            counts=np.array(counts, np.int64),
            seconds_per_megapixel=_seconds_per_megapixel(predictor, views)
            if is_segmentation
            else 0,
        )

    def _views(self, predictor: Predictor) -> Iterator[Example]:
        """Yield crops of one tile, or a classifier's photos at the size that it takes."""
        tile = predictor.settings.tile
        is_segmentation = predictor.task == "segmentation"
        count = max(_MIN_VIEWS, _PIXELS // tile**2) if is_segmentation else _MAX_PHOTOS
        random = np.random.default_rng(0)
        for sample in seeded_subset(self.val, count):
            whole = sample.load_resampled()
            if is_segmentation:
                view = whole.crop_around(self._middle(whole, random), tile)
            else:
                square = predictor.square(whole.source)
                view = replace(whole, pixels=square, valid=np.ones((tile, tile), bool))
            yield copy.deepcopy(view)  # A crop would keep its whole photo in memory.

    def _middle(self, whole: Example, random: np.random.Generator) -> tuple[int, int]:
        """Return the row and column of a labelled pixel, which is a plant's if the run counts."""
        if self.run.manifest.centres and whole.instances and len(whole.instances.points):
            x, y = random.choice(whole.instances.points)
            return int(y), int(x)
        return whole.random_labelled_pixel(random)
