"""From a run and some foreign images to `ood.json` and its report."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from agriuq.config.schema import Config
from agriuq.datasets.base import Example, Sample
from agriuq.datasets.splits import SplitSelection, seeded_subset
from agriuq.errors import UserError
from agriuq.evaluation.ood.experiments import OodExperiment, detect_ood_images, detect_ood_pixels
from agriuq.evaluation.ood.images import OodImages, read_ood_images
from agriuq.evaluation.ood.page import write_report
from agriuq.evaluation.ood.scenes import held_out_scene, pasted_scene
from agriuq.evaluation.options import EvaluationOptions
from agriuq.files import write_json
from agriuq.geo.images import open_image
from agriuq.geo.source import MemorySource
from agriuq.inference.predictor import Predictor
from agriuq.progress import track
from agriuq.run.data import choose_images, open_data
from agriuq.run.saved_run import Run

EXPERIMENTS = ("image", "pixel", "held_out")
_TUNING_IMAGES = 16
Scene = Callable[[Sample], Example]


def study_ood(
    run: Run,
    folder: Path | None,
    out: Path,
    options: EvaluationOptions,
    images: int | None,
    seed: int,
) -> dict[str, Any]:
    config, selection = options.choose(run)
    if folder is None and not config.data.held_out:
        raise UserError(
            f"{run.path} holds no class out, so nothing is unknown to it. "
            "Give --foreign FOLDER, with images of another crop or place."
        )
    foreign = (
        read_ood_images(folder, config.data, run.manifest.input_spec)
        if folder
        else OodImages([], [])
    )
    paths, masked = seeded_subset(foreign.images, images), seeded_subset(foreign.masked, images)
    maps = config.task == "segmentation"
    for sample in masked if maps else []:  # Now, and not after minutes of work.
        sample.load()
    selection, predictor = selection.at_most(images), options.predictor(run, config)
    out.mkdir(parents=True, exist_ok=True)
    notes = [*selection.notes, *predictor.notes, *_add_density(predictor)]
    tuning = _tuning(run, config, selection)[: images or None] if maps else []
    study = _Study(predictor, selection.samples, tuning)
    aside = [] if maps else seeded_subset(open_data(run, config).held_out, images)
    experiments, warned = study.whole_images(paths, aside) if paths or aside else ({}, {})
    if maps and masked:
        experiments["pixel"] = study.pasted(masked, seed)
    elif maps and paths:
        notes.append(f"{folder} has no images/ beside masks/, so no plants were pasted.")
    if maps and config.data.held_out:
        experiments["held_out"] = study.pixels("Held-out class", held_out_scene, held_out_scene)
    if maps and not tuning and experiments.keys() - {"image"}:
        notes.append("Component F1 needs a val split beside the scored one, for its thresholds.")
    notes += [_EMPTY[name] for name, experiment in experiments.items() if not experiment.detected]
    results = {
        name: experiments[name].records() if name in experiments else {} for name in EXPERIMENTS
    } | {
        "warned": warned,
        "counts": {
            name: dict(zip(("known", "unknown"), t.counts, strict=True))
            for name, t in experiments.items()
        },
        "split": selection.split,
        "foreign": folder and str(folder),
        "seed": seed,
        "notes": notes,
    }
    write_json(out / "ood.json", results)
    write_report(out / "report.html", run, config, experiments, results)
    return results


_EMPTY = {
    "image": "The foreign images hold no data.",
    "pixel": "The foreign masks show no plants: those are whatever is neither 0 nor black.",
    "held_out": "The scored images do not show both a held-out class and a known one.",
}


@dataclass(frozen=True)
class _Study:
    predictor: Predictor
    samples: Sequence[Sample]
    tuning: Sequence[Sample]

    def whole_images(
        self, foreign: Sequence[Path], held_out: Sequence[Sample]
    ) -> tuple[dict[str, OodExperiment], dict[str, float | None]]:
        """Also returns the shares of the known and of the foreign that get the warning."""
        experiments, warned, new = {}, {}, self.levels("Foreign images", foreign)
        known = self.levels("Known images", self.samples)
        if foreign:
            experiments["image"] = detect_ood_images(known, new)
        if foreign and self.predictor.novelty_fit:
            warned = {"known": self.warned(known), "foreign": self.warned(new)}
        if held_out:
            held = self.levels("Held-out images", held_out)
            experiments["held_out"] = detect_ood_images(known, held)
        return experiments, warned

    def levels(self, title: str, images: Sequence[Path | Sample]) -> list[dict[str, float]]:
        """Of the images that hold data."""
        found = []
        for image in track(title, images):
            if isinstance(image, Sample):
                found.append(self.predictor.mean_uncertainty(image.load().source))
                continue
            with open_image(image, input_spec=self.predictor.input_spec) as source:
                if self.predictor.task == "classification":
                    square = self.predictor.square(source, image)
                    source = MemorySource(square, np.ones(square.shape[:2], bool))
                found.append(self.predictor.mean_uncertainty(source))
        return list(filter(None, found))

    def warned(self, images: Sequence[dict[str, float]]) -> float | None:
        return (
            sum(map(self.predictor.is_out_of_distribution, images)) / len(images)
            if images
            else None
        )

    def pasted(self, foreign: Sequence[Sample], seed: int) -> OodExperiment:
        """Thresholds are set with other foreign plants than are scored."""
        scored = [sample for number, sample in enumerate(foreign) if number % 4] or foreign
        return self.pixels(
            "Pasted plants",
            partial(pasted_scene, foreign=scored, known=self.samples, seed=seed),
            partial(pasted_scene, foreign=foreign[::4], known=self.tuning, seed=seed),
        )

    def pixels(self, title: str, scene: Scene, tuning_scene: Scene) -> OodExperiment:
        tuning = map(tuning_scene, track(f"{title}, thresholds", self.tuning))
        return detect_ood_pixels(self.predictor, map(scene, track(title, self.samples)), tuning)


def _tuning(run: Run, config: Config, scored: SplitSelection) -> Sequence[Sample]:
    try:
        val = choose_images(run, config, "val")
    except UserError:
        return []
    return val.at_most(_TUNING_IMAGES).samples if val.split != scored.split else []


def _add_density(predictor: Predictor) -> list[str]:
    """Gives every run DDU's score. Returns what the reader should know about the scores."""
    ensemble, notes = predictor.ensemble, []
    if predictor.novelty_fit is None:
        notes.append("The run has no novelty score. agriuq calibrate adds it.")
    elif ensemble.density is None:
        ensemble.density = predictor.run.load_novelty(
            predictor.novelty_fit, ensemble.hardware.device
        )[1]
        notes.append(
            "ddu is DDU's density on this run's last features, which were trained without its "
            "spectral norm. For the whole method, train with method.name: ddu."
        )
    if not ensemble.has_epistemic:
        notes.append("There is one member, so epistemic and variance are 0, and find nothing.")
    return notes
