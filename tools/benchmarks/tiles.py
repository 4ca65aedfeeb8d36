"""Benchmarks of optimised inference, bf16, ONNX and a distilled student, on images in memory.

The baseline is the plain path, which runs each member in turn with its adapters unmerged.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from photo_mosaic import lay_mosaic
from scipy.stats import spearmanr

from agriuq.datasets.base import Example
from agriuq.inference.ensemble import Ensemble
from agriuq.inference.loading import load
from agriuq.inference.predictor import Predictor
from agriuq.metrics.scores import Scorer
from agriuq.progress import track
from agriuq.run.data import choose_images, reconfigure
from agriuq.run.networks import load_members
from benchmarks.timing import in_turns, precisions, print_speeds, print_table


def members(run: Path, photos: Path, side: int = 504, repeats: int = 5) -> None:
    """Time the ensemble on one image, against the plain path, one member and ONNX Runtime."""
    image = lay_mosaic(photos, side)
    fast = {
        precision: load(run, precision=precision, backend="torch") for precision in precisions()
    }
    plain = _plain_predictor(fast["fp32"])
    jobs: dict[str, Callable[[], object]] = {"the plain path": partial(plain.predict, image)}
    for precision, predictor in fast.items():
        jobs[f"the ensemble, {precision}"] = partial(predictor.predict, image)
        alone = load(run, precision=precision, backend="torch")
        alone.backend = Ensemble(
            alone.ensemble.members[-1:], alone.ensemble.hardware, novelty=alone.ensemble.novelty
        )
        jobs[f"one member, {precision}"] = partial(alone.predict, image)
    compiled = load(run, backend="onnx", precision="fp32")
    jobs["ONNX Runtime, fp32"] = partial(compiled.predict, image)
    seconds = in_turns(jobs, repeats)
    print_speeds(seconds)
    for precision in fast:
        ratio = seconds[f"the ensemble, {precision}"] / seconds[f"one member, {precision}"]
        print(f"In {precision}, the ensemble costs {ratio:.2f} members.")
    exact = plain.predict(image)
    for name, predictor in (("torch", fast["fp32"]), ("ONNX Runtime", compiled)):
        found = predictor.predict(image)
        bands = "probabilities", "total", "epistemic"
        error = max(np.abs(getattr(found, band) - getattr(exact, band)).max() for band in bands)
        print(f"{name} is within {error:.1e} of the plain path.")


def student(teacher: Path, student: Path, root: Path | None = None) -> None:
    """Compare a distilled student with its teacher, on their test split or on all of --root."""
    predictors = {"teacher": load(teacher), "student": load(student)}
    run = predictors["teacher"].run
    config = reconfigure(run, [("data.root", str(root))] if root else [])
    examples = [sample.load() for sample in choose_images(run, config, "test").samples]
    rows = _quality_rows(predictors, examples, len(run.class_names))
    header = "| mIoU | foreground ECE | error AUROC | rank correlation of epistemic"
    print_table(header, rows)


def _quality_rows(
    predictors: Mapping[str, Predictor], examples: Sequence[Example], classes: int
) -> list[str]:
    """Return a table row of each predictor's scores and its agreement with the teacher."""
    scorers = {name: Scorer(classes) for name in predictors}
    epistemic: Mapping[str, list[np.ndarray]] = {name: [] for name in predictors}
    for example in track("Scoring", examples):
        for name, predictor in predictors.items():
            prediction = predictor.whole(example.source)
            scorers[name].update(prediction.probabilities, example.labels)
            # Every 11th pixel is enough for the rank correlation.
            epistemic[name].append(prediction.epistemic[prediction.valid][::11])
    reference = np.concatenate(epistemic["teacher"])
    rows = []
    for name, scorer in scorers.items():
        scores = scorer.compute()
        assert scores and scores.foreground
        correlation = spearmanr(np.concatenate(epistemic[name]), reference).statistic
        ece = scores.foreground.calibration.ece
        figures = scores.segmentation.miou, ece, scores.everything.error_auroc, correlation
        rows.append(" | ".join([name, *(f"{figure:.4f}" for figure in figures)]))
    return rows


def _plain_predictor(fast: Predictor) -> Predictor:
    """Return the plain path: a predictor that runs each member in full, with adapters unmerged."""
    assert fast.task == "segmentation", "give a segmentation run"
    unmerged = load_members(fast.run, merge=False)
    plain = Ensemble(unmerged, fast.ensemble.hardware, temperature=fast.ensemble.temperature)
    plain.shared_stages = 0
    return Predictor(fast.run, plain, fast.settings, fast.calibration)
