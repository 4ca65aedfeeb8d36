"""A run's fast path, its precisions, its ONNX file and its student, against the plain path."""

import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from photo_mosaic import lay_mosaic
from scipy.stats import spearmanr

from agriuq.inference.ensemble import Ensemble
from agriuq.inference.export import INPUT, export
from agriuq.inference.loading import load
from agriuq.inference.predictor import Predictor
from agriuq.metrics.scores import Scorer
from agriuq.progress import track
from agriuq.run.data import choose_images, reconfigure
from benchmarks.timing import in_turns, precisions, print_speeds, print_table


def members(run: Path, photos: Path, side: int = 504, repeats: int = 5) -> None:
    """The ensemble against the plain path and against one of its members, on one image."""
    image, fast = lay_mosaic(photos, side), {p: load(run, precision=p) for p in precisions()}
    plain = _plain(fast["fp32"])
    jobs: dict[str, Callable[[], object]] = {"the plain path": partial(plain.predict, image)}
    for precision, predictor in fast.items():
        jobs[f"the ensemble, {precision}"] = partial(predictor.predict, image)
        alone = load(run, precision=precision)
        alone.backend = Ensemble(
            alone.ensemble.members[-1:], alone.ensemble.hardware, novelty=alone.ensemble.novelty
        )
        jobs[f"one member, {precision}"] = partial(alone.predict, image)
    with tempfile.TemporaryDirectory() as folder:
        export(
            load(run, device="cpu", precision="fp32"), file := Path(folder, "a.onnx"), (side, side)
        )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        session = onnxruntime.InferenceSession(file, options)
    names = ["probabilities", "total", "epistemic"]
    jobs["ONNX Runtime, fp32"] = in_onnx = partial(session.run, names, {INPUT: image[None]})
    print_speeds(seconds := in_turns(jobs, repeats))
    for precision in fast:
        ratio = seconds[f"the ensemble, {precision}"] / seconds[f"one member, {precision}"]
        print(f"In {precision}, the ensemble costs {ratio:.2f} members.")
    exact, ours = ([getattr(p.predict(image), n) for n in names] for p in (plain, fast["fp32"]))
    for name, maps in (("The fast path", ours), ("ONNX", in_onnx())):
        error = max(np.abs(a - b).max() for a, b in zip(maps, exact, strict=True))
        print(f"{name} is within {error:.1e} of the plain path.")


def student(teacher: Path, student: Path, split: str = "test", repeats: int = 2) -> None:
    """Quality on a split against the teacher in float32, and speed on a photo and a mosaic."""
    predictors = {
        f"{name}, {precision}": load(run, precision=precision)
        for name, run in (("teacher", teacher), ("student", student))
        for precision in precisions()
    }
    run = predictors["teacher, fp32"].run
    samples = choose_images(run, reconfigure(run), split).samples
    examples = [sample.load() for sample in samples]
    scorers = {name: Scorer(len(run.class_names)) for name in predictors}
    maps: Mapping[str, list[np.ndarray]] = {name: [] for name in predictors}
    for example in track("Scoring", examples):
        for name, predictor in predictors.items():
            found = predictor.whole(example.source)
            scorers[name].update(found.probabilities, example.labels)
            maps[name].append(found.epistemic[found.valid][::11])
    rows = []
    for name, scorer in scorers.items():
        scores = scorer.compute()
        assert scores
        pixels = scores.everything
        rank = spearmanr(*(np.concatenate(maps[n]) for n in (name, "teacher, fp32"))).statistic
        figures = scores.segmentation.miou, pixels.calibration.ece, pixels.error_auroc, rank
        rows.append(" | ".join([name, *(f"{figure:.4f}" for figure in figures)]))
    print_table("| mIoU | ECE | error AUROC | rank correlation of epistemic", rows)
    timed = {"teacher, plain": _plain(predictors["teacher, fp32"]), **predictors}
    for image in (examples[0].pixels, lay_mosaic(samples[0].image.parent, 1000)):
        print(f"\nOn {image.shape[1]} × {image.shape[0]} pixels:")
        print_speeds(in_turns({n: partial(p.predict, image) for n, p in timed.items()}, repeats))


def _plain(fast: Predictor) -> Predictor:
    """Each member in full and in turn, with its adapters unmerged."""
    assert fast.task == "segmentation", "give a segmentation run"
    members, like = fast.run.load_members(merge=False), fast.ensemble
    plain = Ensemble(members, like.hardware, temperature=like.temperature)
    plain.shared_stages = 0
    return Predictor(fast.run, plain, fast.settings, fast.calibration)
