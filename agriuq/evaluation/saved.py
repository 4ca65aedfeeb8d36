"""Saving an evaluation to a folder, and reading it back for `compare` or for reuse."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from pydantic import BaseModel

from agriuq.config.schema import Config
from agriuq.datasets.splits import SplitSelection
from agriuq.digests import digest
from agriuq.errors import UserError, first_line
from agriuq.files import publishing_path, write_csv, write_json
from agriuq.metrics.tallies import Tallies, label_counts
from agriuq.run.manifest import Calibration, CountedClass, NoveltyFit
from agriuq.run.migration import FORMAT_VERSION, migrate_provenance
from agriuq.run.saved_run import MANIFEST, Run

METRICS, TALLIES, COUNTS = "metrics.json", "tallies.npz", "image_counts.csv"


class Provenance(BaseModel):
    """A record of the run, settings and images that an evaluation depends on."""

    format_version: int = FORMAT_VERSION
    run: Path
    weights: list[str]
    """The SHA-256 of each of the run's files."""
    config: Config
    """The run's config, with `--set` applied."""
    precision: str
    classes: list[str]
    images: list[str]
    stamp: str
    """A digest of the sizes and modification times of the image and label files."""
    calibration: Calibration | None = None
    other_calibrations: str | None = None
    """A digest of those of the run's other flights, which some images may get or borrow from."""
    novelty: NoveltyFit | None = None
    notes: list[str] = []
    """The notes on the choice of images, such as which were left out."""
    calibrators: list[str] = []
    """The names of the calibrators that are compared."""
    fitted_on: str | None = None
    """A digest of the predictions and labels that those were fitted on."""
    centres: list[CountedClass] = []

    @classmethod
    def of(
        cls, run: Run, config: Config, precision: str, selection: SplitSelection
    ) -> "Provenance":
        """Return the provenance of scoring `run` on `selection` with these settings."""
        files = [
            path
            for s in selection.samples
            for path in (s.image, s.label_file, s.points_file)
            if path
        ]
        times = [(stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, files)]
        others = [
            (each.temperature, each.review_threshold, each.conformal and each.conformal.sha256)
            for each in run.manifest.earlier_calibrations
            if config.predict.calibrated
        ]
        return cls(
            run=run.path.resolve(),
            weights=[file.sha256 for file in run.files],
            config=config,
            precision=precision,
            classes=run.class_names,
            images=[sample.name for sample in selection.samples],
            stamp=digest(sizes_and_times=times),
            calibration=run.manifest.calibration if config.predict.calibrated else None,
            other_calibrations=digest(others=others) if others else None,
            novelty=run.manifest.novelty,
            notes=list(selection.notes),
            centres=run.manifest.centres,
        )

    @property
    def digest(self) -> str:
        """A digest of all that the scores follow from. A key at its default does not count."""
        settings = self.config.model_dump(mode="json", exclude_defaults=True)
        calibration = self.calibration
        return digest(
            run=self.run,
            weights=self.weights,
            data=settings["data"],
            class_order=list(self.config.data.classes or ()),
            predict=settings.get("predict"),
            precision=self.precision,
            images=self.images,
            stamp=self.stamp,
            temperature=calibration and calibration.temperature,
            review_threshold=calibration and calibration.review_threshold,
            centres=[(each.label, each.sigma, each.threshold) for each in self.centres] or None,
            other_calibrations=self.other_calibrations,
            count_fits=self._count_fits,
            novelty=self.novelty and self.novelty.sha256,
            calibrators=self.calibrators or None,
            fitted_on=self.fitted_on,
        )

    @property
    def _count_fits(self) -> object:
        """What a calibration adds to the scores of counts: their thresholds and intervals."""
        calibration = self.calibration
        if not (self.centres and calibration and calibration.conformal):
            return None
        return calibration.centre_thresholds, calibration.conformal.sha256

    def find_run(self) -> Run | None:
        """Return the run that was scored, or None if it has moved or its weights have changed."""
        if not (self.run / MANIFEST).is_file():
            return None
        run = Run.open(self.run)
        return run if [file.sha256 for file in run.files] == self.weights else None


@dataclass(frozen=True, eq=False)
class SavedEvaluation:
    """An evaluation as it is stored: its provenance, its metrics and each image's tally."""

    provenance: Provenance
    metrics: dict[str, Any]
    tallies: Tallies

    @classmethod
    def read(cls, folder: Path) -> "SavedEvaluation":
        """Read an evaluation from its folder, or raise a `UserError` if that is impossible."""
        try:
            with np.load(folder / TALLIES, allow_pickle=False) as content:
                saved = json.loads(content["provenance"].item())
                provenance = Provenance(**migrate_provenance(saved, folder / TALLIES))
                return cls(provenance, json.loads(content["metrics"].item()), content["tallies"])
        except (OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile) as error:
            cause = first_line(error) if (folder / TALLIES).exists() else "it is missing"
            raise UserError(
                f"{folder / TALLIES} cannot be read ({cause}). Evaluate again, or give the run."
            ) from error

    def write(self, folder: Path) -> None:
        """Write `metrics.json`, `tallies.npz` and any `image_counts.csv` to a folder.

        `tallies.npz` holds the provenance and the metrics too, so that its tallies can never be
        paired with another evaluation's metrics.
        """
        with suppress(UserError):  # An earlier evaluation's table must not outlast it.
            if "count" in self.read(folder).metrics:
                (folder / COUNTS).unlink(missing_ok=True)
        write_json(folder / METRICS, self.metrics)
        if "count" in self.metrics:
            write_csv(folder / COUNTS, self.metrics["count"]["per_image"])
        provenance = self.provenance.model_dump_json()
        metrics = json.dumps(self.metrics)
        with publishing_path(folder / TALLIES) as draft, draft.open("wb") as file:
            np.savez_compressed(file, provenance=provenance, metrics=metrics, tallies=self.tallies)

    def has_same_images(self, other: "SavedEvaluation") -> bool:
        """Return whether both evaluations scored the same images.

        The label counts are compared as well as the names, since two datasets can both have a
        `001.png`.
        """
        return self.provenance.images == other.provenance.images and np.array_equal(
            label_counts(self.tallies), label_counts(other.tallies)
        )
