"""The body of `agriuq ood`: running the experiments, and writing `ood.json` and its report."""

import json
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from agriuq.config.schema import Config
from agriuq.datasets.base import Sample
from agriuq.datasets.splits import SplitSelection, seeded_subset
from agriuq.digests import digest
from agriuq.errors import UserError
from agriuq.evaluation.ood.experiments import (
    OodExperiment,
    detect_foreign_pixels,
    detect_ood_images,
    detect_ood_pixels,
)
from agriuq.evaluation.ood.foreign import OodImages, read_ood_images
from agriuq.evaluation.ood.images import OodScene, foreign_scenes, held_out_scene, pasted_scene
from agriuq.evaluation.ood.page import write_report
from agriuq.evaluation.options import EvaluationOptions
from agriuq.evaluation.saved import Provenance
from agriuq.files import write_json
from agriuq.geo.images import list_images, open_image
from agriuq.geo.source import MemorySource
from agriuq.inference.predictor import Predictor
from agriuq.progress import say, track
from agriuq.run.data import choose_images, open_data
from agriuq.run.networks import load_novelty
from agriuq.run.saved_run import Run

OOD = "ood.json"
EXPERIMENTS = ("image", "foreign_pixel", "pixel", "held_out")
_TUNING_IMAGES = 16
SceneMaker = Callable[[Sample], OodScene]


def study_ood(
    run: Run,
    folder: Path | None,
    out: Path,
    options: EvaluationOptions,
    images: int | None,
    seed: int,
) -> dict[str, Any]:
    """Score a run's out-of-distribution (OOD) detection, and return the content of `ood.json`.

    Up to four experiments run: `image` on the whole images in `folder`, `foreign_pixel` on their
    plants against their background, `pixel` on those plants pasted into the run's own images, and
    `held_out` on the classes that training left out. `images` limits the size of each set of
    images, and `seed` drives the pasting. `ood.json` and `report.html` are written to `out`, unless
    they are there already and nothing that they depend on has changed.
    """
    run, config, selection = options.choose(run)
    if folder is None and not config.data.held_out:
        raise UserError(
            f"{run.path} holds no class out, so it has no out-of-distribution data. "
            "Give --foreign FOLDER, with images of another crop or place."
        )
    foreign = OodImages([], [])
    if folder:
        foreign = read_ood_images(folder, config.data, run.manifest.input_spec).at_most(images)
    is_segmentation = config.task == "segmentation"
    selection = selection.at_most(images)
    tuning = _tuning_samples(run, config, selection)[: images or None] if is_segmentation else []
    held_out = [] if is_segmentation else seeded_subset(open_data(run, config).held_out, images)
    inputs = digest(
        scores=Provenance.of(run, config, options.precision, selection).digest,
        split=selection.split,
        seed=seed,
        foreign=[path.resolve() for path in foreign.images],
        foreign_files=_stamps(list_images(folder) if folder else []),
        tuning=[(sample.name, _stamps([sample.image, sample.label_file])) for sample in tuning],
        held_out=_stamps([sample.image for sample in held_out]),
    )
    earlier = _finished(out, inputs)
    if earlier:
        say(f"{out / OOD} is up to date.")
        return earlier
    masked = foreign.masked if is_segmentation else []
    for sample in masked:  # Fail on a bad mask now, and not after minutes of work.
        sample.load()
    predictor = options.predictor(run, config, "torch")  # It gains a density below.
    out.mkdir(parents=True, exist_ok=True)
    notes = [*selection.notes, *predictor.notes, *_add_density(predictor)]
    study = _Study(predictor, selection.samples, tuning)
    real = study.foreign_pixels(masked) if masked else None
    means = real.means if real else study.mean_uncertainties("OOD images", foreign.images)
    experiments, warned = study.whole_images(means if folder else None, held_out)
    if real:
        experiments["foreign_pixel"] = real
        if any(metrics["threshold"] is None for metrics in real.detected.values()):
            notes.append(
                "sIoU, PPV and mean F1 need plants in the foreign images that are set aside for "
                "their thresholds. Score more images."
            )
        experiments["pixel"] = study.pasted(masked, seed)
    elif is_segmentation and folder:
        notes.append(f"{folder} has no images/ beside masks/, so no plants were pasted.")
    if is_segmentation and config.data.held_out:
        experiments["held_out"] = study.pixels("Held-out class", held_out_scene, held_out_scene)
    if is_segmentation and not tuning and experiments.keys() & {"pixel", "held_out"}:
        notes.append("Component F1 needs a val split beside the scored one, for its thresholds.")
    detected = {name: experiment.detected for name, experiment in experiments.items()}
    notes += [_EMPTY_NOTES[name] for name, metrics in detected.items() if not metrics]
    results = {
        **{name: detected.get(name, {}) for name in EXPERIMENTS},
        "warned": warned,
        "counts": {
            name: {"known": experiment.counts[0], "unknown": experiment.counts[1]}
            for name, experiment in experiments.items()
        },
        "split": selection.split,
        "foreign": str(folder) if folder else None,
        "seed": seed,
        "notes": notes,
    }
    write_json(out / OOD, results)
    write_report(out / "report.html", run, config, experiments, results)
    results["digest"] = inputs  # Only now, so that an interrupted report is not taken as finished.
    write_json(out / OOD, results)
    return results


def _stamps(files: Sequence[Path]) -> list[tuple[str, int, int]]:
    """Return each file's name, size and modification time."""
    return [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]


def _finished(out: Path, inputs: str) -> dict[str, Any] | None:
    """Return the results in `out` if they are whole, and have the digest `inputs`."""
    with suppress(OSError, ValueError, LookupError, TypeError):  # Else they are scored again.
        results: dict[str, Any] = json.loads((out / OOD).read_bytes())
        if results["digest"] == inputs and (out / "report.html").is_file():
            return results
    return None


_EMPTY_NOTES = {
    "image": "The foreign images hold no data.",
    "foreign_pixel": "The scored foreign masks do not show both plants and a background.",
    "pixel": "The foreign masks show no plants: those are whatever is neither 0 nor black.",
    "held_out": "The scored images do not show both a held-out class and a known one.",
}
"""The note for each experiment that ran but gave no metrics."""


@dataclass(frozen=True)
class _Study:
    """The OOD experiments on one predictor."""

    predictor: Predictor
    samples: Sequence[Sample]
    """The in-distribution images that are scored."""
    tuning: Sequence[Sample]
    """The validation images that set the thresholds of the component F1."""

    def whole_images(
        self, foreign: Sequence[dict[str, float]] | None, held_out: Sequence[Sample]
    ) -> tuple[dict[str, OodExperiment], dict[str, float | None]]:
        """Run the image-level experiments on OOD images and on photos of held-out classes.

        `foreign` has each OOD image's mean uncertainty, and is None without such a folder. The
        result also holds the shares of both kinds of images that get the novelty warning.
        """
        if foreign is None and not held_out:
            return {}, {}
        experiments, warned = {}, {}
        in_distribution = self.mean_uncertainties("In-distribution images", self.samples)
        if foreign is not None:
            experiments["image"] = detect_ood_images(in_distribution, foreign)
        if foreign is not None and self.predictor.novelty_fit:
            warned = {"known": self.warned(in_distribution), "foreign": self.warned(foreign)}
        if held_out:
            held = self.mean_uncertainties("Held-out images", held_out)
            experiments["held_out"] = detect_ood_images(in_distribution, held)
        return experiments, warned

    def mean_uncertainties(
        self, title: str, images: Sequence[Path | Sample]
    ) -> list[dict[str, float]]:
        """Return each image's mean uncertainty by band name, leaving out those without data."""
        uncertainties = []
        for image in track(title, images):
            if isinstance(image, Sample):
                uncertainties.append(self.predictor.mean_uncertainty(image.load().source))
                continue
            with open_image(image, input_spec=self.predictor.input_spec) as source:
                if self.predictor.task == "classification":
                    square = self.predictor.square(source, image)
                    source = MemorySource(square, np.ones(square.shape[:2], bool))
                uncertainties.append(self.predictor.mean_uncertainty(source))
        return [means for means in uncertainties if means]

    def warned(self, images: Sequence[dict[str, float]]) -> float | None:
        """Return the share of the images that get the novelty warning, or None without images."""
        if not images:
            return None
        return sum(map(self.predictor.is_out_of_distribution, images)) / len(images)

    def foreign_pixels(self, foreign: Sequence[Sample]) -> OodExperiment:
        """Run the pixel-level experiment on the foreign photos as they are.

        A quarter of the photos, at most 16, set the thresholds and are not scored. A single photo
        is scored without thresholds.
        """
        step = max(4, math.ceil(len(foreign) / _TUNING_IMAGES))
        tuning = foreign[::step] if len(foreign) > 1 else []
        scored = [sample for sample in foreign if sample not in tuning]
        return detect_foreign_pixels(
            self.predictor,
            foreign_scenes(track("OOD images", scored)),
            foreign_scenes(track("OOD images, thresholds", tuning)),
        )

    def pasted(self, foreign: Sequence[Sample], seed: int) -> OodExperiment:
        """Run the pixel-level experiment on pasted plants.

        Every fourth OOD photo sets the thresholds, and the others are scored. A single photo has to
        serve for both.
        """
        scored = [sample for number, sample in enumerate(foreign) if number % 4] or foreign
        return self.pixels(
            "Pasted plants",
            partial(pasted_scene, foreign=scored, known=self.samples, seed=seed),
            partial(pasted_scene, foreign=foreign[::4], known=self.tuning, seed=seed),
        )

    def pixels(self, title: str, scene: SceneMaker, tuning_scene: SceneMaker) -> OodExperiment:
        """Run a pixel-level experiment on the scenes that the two functions make of the samples."""
        tuning = map(tuning_scene, track(f"{title}, thresholds", self.tuning))
        return detect_ood_pixels(self.predictor, map(scene, track(title, self.samples)), tuning)


def _tuning_samples(run: Run, config: Config, scored: SplitSelection) -> Sequence[Sample]:
    """Return validation images for setting thresholds, or none if they are missing or scored."""
    try:
        val = choose_images(run, config, "val")
    except UserError:
        return []
    return val.at_most(_TUNING_IMAGES).samples if val.split != scored.split else []


def _add_density(predictor: Predictor) -> list[str]:
    """Give the predictor DDU's density score if it can have one, and return notes on the scores."""
    ensemble = predictor.ensemble
    notes = []
    if predictor.novelty_fit is None:
        notes.append("The run has no novelty score. agriuq calibrate adds it.")
    elif ensemble.density is None:
        _, density = load_novelty(predictor.run, predictor.novelty_fit, ensemble.hardware.device)
        ensemble.density = density
        notes.append(
            "ddu is DDU's density on this run's last features, which were trained without its "
            "spectral norm. For the whole method, train with method.name: ddu."
        )
    if not ensemble.has_epistemic:
        notes.append("There is one member, so epistemic and variance are 0, and find nothing.")
    return notes
