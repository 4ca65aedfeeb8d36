"""What a draft, strokes and check windows are worth, measured against complete labels."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import islice
from operator import add
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import agriuq
from agriuq.calibration.conformal import (
    ConformalCalibration,
    as_evidence,
    cover_interval,
    cover_sums,
)
from agriuq.config.projects import CONFIG, LINES, PLANTS
from agriuq.config.schema import IGNORE
from agriuq.datasets.base import Sample
from agriuq.datasets.fingerprint import count_labels
from agriuq.datasets.init.draft_config import draft_config
from agriuq.datasets.weak.blocks import with_data
from agriuq.datasets.weak.reading import WeakField
from agriuq.files import write_text
from agriuq.geo.images import open_image
from agriuq.hardware import choose_hardware
from agriuq.labelling.edits import make_edit
from agriuq.labelling.finishing import FinishPlan
from agriuq.labelling.jobs.execution import Job
from agriuq.labelling.live_model import LiveModel
from agriuq.labelling.project import Project
from agriuq.labelling.project_config import complete_settings, project_settings
from agriuq.labelling.stroke_files import StrokeLayers
from agriuq.metrics.confusion import ConfusionMatrix
from agriuq.run.saved_run import Run
from agriuq.training.propagation.probe import FeatureExtractor
from benchmarks.commands import AGRIUQ, measure
from benchmarks.simulated_user import Truth, thickest_errors
from benchmarks.timing import print_table

Out = Annotated[Path, typer.Option()]
_PER_VIEW, _PER_ROUND = 5, 25
"""The strokes that the simulated user paints before pressing next, and between two scores."""
_WINDOWS, _DRAWS, _LEVEL = 30, 1000, 0.9


def draft(mosaic: Path, test: Path, out: Out) -> None:
    """Train on MOSAIC's draft, and score plant IoU on the labelled orthomosaic in TEST.

    The baseline is excess green at the threshold that is best on TEST itself.
    """
    config, run = out.absolute() / "draft.yaml", out.absolute() / "run"
    seconds = measure(*AGRIUQ, "init", mosaic.absolute(), "--draft", "--out", config).seconds
    seconds += measure(*AGRIUQ, "train", config, "--out", run).seconds
    truth = Truth.open(test)
    with open_image(truth.dataset.samples[0].image) as source:
        pixels, valid = source.read(source.whole)
        labels = truth.read(test, source.whole)
        predicted = agriuq.load(run).whole(source).classes
    scored = valid & (labels != IGNORE)
    plant = labels[scored] > 0
    red, green, blue = pixels[scored].T.astype(np.float32)
    excess = 2 * green - red - blue
    indices = {"2G − R − B": excess, "2g − r − b": excess / (red + green + blue).clip(1)}
    rows = [f"the run on the draft | {_best_iou(predicted[scored], plant):.3f} | {seconds:.0f}"]
    rows += [f"{name} | {_best_iou(values, plant):.3f} |" for name, values in indices.items()]
    print_table("method | plant IoU | seconds of init and train", rows)


def _best_iou(values: np.ndarray, plant: np.ndarray) -> float:
    """Return the highest IoU that any threshold on the values reaches."""
    order = np.argsort(-values.astype(np.float32))
    hits, taken = np.cumsum(plant[order]), np.arange(1, len(order) + 1)
    ends_level = np.flatnonzero(np.diff(values[order]))
    return float((hits / (taken + plant.sum() - hits))[ends_level].max())


def strokes(train: Path, test: Path, out: Out, count: int = 120, seed: int = 0) -> None:
    """Train on random simulated strokes in TRAIN, as many of each class, and score on TEST."""
    truth, random = Truth.open(train), np.random.default_rng(seed)
    field = WeakField.open(train, truth.config)
    (mosaic,), classes = field.images, len(truth.names)
    counts = np.array([count_labels(truth.labels(block), classes) for block in field.blocks])
    painted = []
    for label in np.arange(count) % classes:
        block = field.blocks[
            random.choice(len(counts), p=counts[:, label] / counts[:, label].sum())
        ]
        row, column = random.choice(np.argwhere(truth.labels(block) == label))
        painted.append(truth.stroke(mosaic.name, block, row, column, random))
    data = out / "data"
    data.mkdir(parents=True)
    (data / mosaic.name).symlink_to(mosaic.path.absolute())
    layers = StrokeLayers(data, field.config.model_copy(update={"labels": [LINES]}), mosaic)
    layers.create()
    for stroke in painted:
        make_edit(data, layers.painting([], stroke, None))
    (data / PLANTS).unlink()
    assert (data / LINES).exists()
    write_text(out / CONFIG, draft_config(data, [], out=out / CONFIG)[0])
    _print_run(agriuq.train(out / CONFIG, out / "run"), test, truth)


def _evaluate(run: Path, test: Path, truth: Truth) -> dict[str, Any]:
    keys = {"root": str(test), "format": truth.config.format, "classes": truth.config.classes}
    return agriuq.evaluate(run, overrides={f"data.{k}": value for k, value in keys.items()})


def _print_run(run: Path, test: Path, truth: Truth) -> None:
    metrics = _evaluate(run, test, truth)
    scores = [metrics["miou"], *metrics["iou"].values()]
    minutes = Run.open(run).manifest.training_seconds / 60
    row = " | ".join([*(f"{score:.3f}" for score in scores), f"{minutes:.1f}"])
    print_table(" | ".join(["mIoU", *metrics["iou"], "minutes of steps"]), [row])


def corrections(
    train: Path,
    out: Out,
    test: Path | None = None,
    split: str = "test",
    count: int = 150,
    seeds: int = 3,
    finish: int = 0,
) -> None:
    """Let a simulated user correct the live model on TRAIN, and score it on --test or on --split.

    Each seed is run with the views that next offers, and with random ones. With --finish N, a run
    is also trained on the first N projects of the views that next offers.
    """
    truth = Truth.open(train)
    held_out = Truth.open(test).dataset.samples if test else truth.dataset.splits[split]
    is_mosaic = truth.config.format == "geo"
    source = truth.dataset.samples[0].image if is_mosaic else train
    scorer, rows = None, []
    for seed in range(seeds):
        for views in ("next", "random"):
            folder = out / f"{views}_{seed}"
            project = _new_project(source, folder, truth, seed)
            model = LiveModel(project, choose_hardware())
            scorer = scorer or _ProbeScorer(held_out, model.extractor, len(truth.names))
            curve, waits = [], []
            for seconds in _paint(project, model, truth, count, seed, at_random=views == "random"):
                curve.append(scorer.miou(model))
                waits += seconds
            cells = [*(f"{miou:.3f}" for miou in curve), f"{np.diff(curve).min():+.3f}"]
            rows.append(" | ".join([views, str(seed), *cells, f"{np.median(waits):.1f}"]))
            print(rows[-1], flush=True)
    rounds = map(str, [*range(0, count, _PER_ROUND), count])
    print_table(" | ".join(["views | seed", *rounds, "worst round | seconds a fit"]), sorted(rows))
    for seed in range(finish):
        run = agriuq.train(out / f"next_{seed}" / CONFIG, out / f"run_{seed}")
        _print_run(run, test or train, truth)


def walk(train: Path, out: Out, count: int = 150) -> None:
    """Take the README's path on the orthomosaic in TRAIN, to a calibrated run in --out/run.

    The strokes are simulated, and the project's check windows, with 30 more, get the true labels.
    """
    job = Job(FinishPlan.of(_labelled_project(Truth.open(train), out, count, _WINDOWS), None))
    job.run()
    print(*job.record.log, sep="\n")


def finishing(train: Path, test: Path, before: Path, out: Out, count: int = 150) -> None:
    """Time the way from simulated strokes on TRAIN to the table, and score the run on TEST.

    The baseline is the agriuq in the checkout BEFORE.
    """
    truth, rows = Truth.open(train), []
    project = _labelled_project(truth, out.absolute(), count, more_windows=0)
    mosaic, home = truth.dataset.samples[0].image.absolute(), project.home.absolute()
    for title, prefix in (("before", ["env", f"PYTHONPATH={before.absolute()}"]), ("now", [])):
        run, maps = home / f"run_{title}", ("--out", home / f"maps_{title}")
        commands = [
            ("train", home / CONFIG, "--out", run),
            ("calibrate", run),
            ("predict", run, mosaic, "--compact", *maps),
            ("plots", run, mosaic, "--grid", 2, "--count", truth.names[1], *maps),
        ]
        seconds = [measure(*prefix, *AGRIUQ, *command).seconds for command in commands]
        times = (f"{each:.0f}" for each in (*seconds, sum(seconds)))
        rows.append(" | ".join([title, *times, f"{_evaluate(run, test, truth)['miou']:.3f}"]))
    print_table("seconds | train | calibrate | predict | plots | in all | mIoU", rows)


def _labelled_project(truth: Truth, out: Path, count: int, more_windows: int) -> Project:
    mosaic = truth.dataset.samples[0].image
    project = _new_project(mosaic, out, truth, seed=0)
    if more_windows:
        project.add_windows(more_windows)
    for window in list(project.windows):
        project.change_window(replace(window, checked=True), truth.read(mosaic, window.window))
    list(_paint(project, LiveModel(project, choose_hardware()), truth, count, seed=0))
    return project


def _new_project(source: Path, folder: Path, truth: Truth, seed: int) -> Project:
    folder.mkdir(parents=True)
    settings = project_settings(source, folder, [f"data.split_seed={seed}"])
    return Project(folder, complete_settings(settings, truth.dataset.classes))


def _paint(
    project: Project, model: LiveModel, truth: Truth, count: int, seed: int, at_random: bool = False
) -> Iterator[list[float]]:
    """Paint `count` strokes. Yield at the start, and the seconds of the fits after each round."""
    random = np.random.default_rng(seed)
    while model.progress < 1:
        model.update(lambda: True)
    yield []
    while len(project.strokes) < count:
        goal, waits = min(len(project.strokes) + _PER_ROUND, count), []
        while len(project.strokes) < goal:
            block = model.suggest(random if at_random else None)
            assert block
            _correct(project, model, truth, block, goal - len(project.strokes), random)
            began = time.perf_counter()
            model.update()
            waits.append(time.perf_counter() - began)
        yield waits


def _correct(
    project: Project,
    model: LiveModel,
    truth: Truth,
    block: Sample,
    most: int,
    random: np.random.Generator,
) -> None:
    """Paint on the thickest errors in one view."""
    assert block.window
    image = project.field.image_names[block.image]
    prediction = model.predict(image, block.window)
    assert prediction
    errors = thickest_errors(truth.labels(block), prediction.classes)
    for row, column in islice(errors, min(_PER_VIEW, most)):
        project.paint(truth.stroke(image, block, row, column, random))


class _ProbeScorer:
    """The features and labels of some held-out images, on which any probe is quickly scored."""

    def __init__(
        self, samples: Sequence[Sample], extractor: FeatureExtractor, classes: int
    ) -> None:
        examples = (sample.load() for sample in samples)
        self.pairs = [(extractor.extract(each), each.labels) for each in examples]
        self.classes = classes

    def miou(self, model: LiveModel) -> float:
        """Return the mIoU of a live model as it is now."""
        assert model.probe
        confusion = ConfusionMatrix(self.classes)
        for features, labels in self.pairs:
            labelled = labels != IGNORE
            confusion.update(model.probe.predict(features)[:, labelled].argmax(0), labels[labelled])
        return confusion.compute().miou


def windows(run: Path, field: Path) -> None:
    """Calibrate RUN on 30 random windows of the labelled orthomosaic in FIELD, again and again.

    It prints how often the 90% intervals hold in the other windows. RUN must not have seen FIELD.
    """
    truth, predictor = Truth.open(field), agriuq.load(run, calibrated=False)
    config = truth.config.model_copy(update={"block": None})
    errors, sums, covers, predicted = [], [], [], []
    for block in with_data(WeakField.open(field, config).blocks):
        example = replace(block, read=truth.labels(block).copy).load()
        labels = example.labels.clip(0, len(predictor.class_names) - 1)
        labelled = example.labels != IGNORE
        labels[~labelled] = IGNORE
        prediction = predictor.whole(example.source)
        evidence = as_evidence(prediction.probabilities)
        errors.append(ConformalCalibration.of(evidence, labels))
        sums.append(cover_sums(codes[labelled] for codes in evidence))
        covers.append(count_labels(labels, len(evidence)) / labelled.sum())
        predicted.append(count_labels(prediction.classes[labelled], len(evidence)) / labelled.sum())
    random, holds, widths = np.random.default_rng(0), [], []
    for _ in range(_DRAWS):
        order = random.permutation(len(errors))
        quantiles = reduce(add, (errors[place] for place in order[:_WINDOWS])).quantiles(_LEVEL)
        for place in order[_WINDOWS:]:
            low, high = cover_interval(sums[place], quantiles, predicted[place])
            holds.append((low <= covers[place]) & (covers[place] <= high))
            widths.append(high - low)
    figures = zip(predictor.class_names, np.mean(holds, 0), np.mean(widths, 0), strict=True)
    print_table(
        f"class | % of {len(errors) - _WINDOWS} unseen windows that hold | mean width, in points",
        (f"{name} | {100 * share:.1f} | {100 * width:.2f}" for name, share, width in figures),
    )
