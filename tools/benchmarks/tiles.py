"""Benchmarks of optimised inference, bf16, ONNX and a distilled student, on images in memory.

The baseline is the plain path, which runs each member in turn with its adapters unmerged.
"""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from photo_mosaic import lay_mosaic
from scipy.stats import spearmanr

from agriuq.datasets.base import Example
from agriuq.inference.ensemble import Ensemble
from agriuq.inference.export import INPUT, export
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
    fast = {precision: load(run, precision=precision) for precision in precisions()}
    plain = _plain_predictor(fast["fp32"])
    jobs: dict[str, Callable[[], object]] = {"the plain path": partial(plain.predict, image)}
    for precision, predictor in fast.items():
        jobs[f"the ensemble, {precision}"] = partial(predictor.predict, image)
        alone = load(run, precision=precision)
        alone.backend = Ensemble(
            alone.ensemble.members[-1:], alone.ensemble.hardware, novelty=alone.ensemble.novelty
        )
        jobs[f"one member, {precision}"] = partial(alone.predict, image)
    session = _onnx_session(run, side)
    names = ["probabilities", "total", "epistemic"]
    run_onnx = partial(session.run, names, {INPUT: image[None]})
    jobs["ONNX Runtime, fp32"] = run_onnx
    seconds = in_turns(jobs, repeats)
    print_speeds(seconds)
    for precision in fast:
        ratio = seconds[f"the ensemble, {precision}"] / seconds[f"one member, {precision}"]
        print(f"In {precision}, the ensemble costs {ratio:.2f} members.")
    exact = [getattr(plain.predict(image), name) for name in names]
    optimised = [getattr(fast["fp32"].predict(image), name) for name in names]
    for name, maps in (("The fast path", optimised), ("ONNX", run_onnx())):
        error = max(np.abs(a - b).max() for a, b in zip(maps, exact, strict=True))
        print(f"{name} is within {error:.1e} of the plain path.")


def student(teacher: Path, student: Path, split: str = "test", repeats: int = 2) -> None:
    """Compare a distilled student with its teacher, in quality on a split and in speed.

    The speed is measured on one photo and on a mosaic of photos.
    """
    predictors = {
        f"{name}, {precision}": load(run, precision=precision)
        for name, run in (("teacher", teacher), ("student", student))
        for precision in precisions()
    }
    run = predictors["teacher, fp32"].run
    samples = choose_images(run, reconfigure(run), split).samples
    examples = [sample.load() for sample in samples]
    rows = _quality_rows(predictors, examples, len(run.class_names))
    print_table("| mIoU | ECE | error AUROC | rank correlation of epistemic", rows)
    timed = {"teacher, plain": _plain_predictor(predictors["teacher, fp32"]), **predictors}
    for image in (examples[0].pixels, lay_mosaic(samples[0].image.parent, 1000)):
        print(f"\nOn {image.shape[1]} × {image.shape[0]} pixels:")
        jobs = {name: partial(predictor.predict, image) for name, predictor in timed.items()}
        print_speeds(in_turns(jobs, repeats))


def _quality_rows(
    predictors: Mapping[str, Predictor], examples: Sequence[Example], classes: int
) -> list[str]:
    """Return a table row of each predictor's scores and its agreement with the fp32 teacher."""
    scorers = {name: Scorer(classes) for name in predictors}
    epistemic: Mapping[str, list[np.ndarray]] = {name: [] for name in predictors}
    for example in track("Scoring", examples):
        for name, predictor in predictors.items():
            prediction = predictor.whole(example.source)
            scorers[name].update(prediction.probabilities, example.labels)
            # Every 11th pixel is enough for the rank correlation.
            epistemic[name].append(prediction.epistemic[prediction.valid][::11])
    reference = np.concatenate(epistemic["teacher, fp32"])
    rows = []
    for name, scorer in scorers.items():
        scores = scorer.compute()
        assert scores
        pixels = scores.everything
        correlation = spearmanr(np.concatenate(epistemic[name]), reference).statistic
        figures = scores.segmentation.miou, pixels.calibration.ece, pixels.error_auroc, correlation
        rows.append(" | ".join([name, *(f"{figure:.4f}" for figure in figures)]))
    return rows


def _onnx_session(run: Path, side: int) -> Any:
    """Export the run for square images, and open it in ONNX Runtime with torch's thread count."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "a.onnx")
        export(load(run, device="cpu", precision="fp32"), file, (side, side))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        return onnxruntime.InferenceSession(file, options)


def _plain_predictor(fast: Predictor) -> Predictor:
    """Return the plain path: a predictor that runs each member in full, with adapters unmerged."""
    assert fast.task == "segmentation", "give a segmentation run"
    unmerged = load_members(fast.run, merge=False)
    plain = Ensemble(unmerged, fast.ensemble.hardware, temperature=fast.ensemble.temperature)
    plain.shared_stages = 0
    return Predictor(fast.run, plain, fast.settings, fast.calibration)
