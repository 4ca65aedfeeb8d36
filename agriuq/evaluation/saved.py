"""The folder that `evaluate` writes, as `compare` reads it back."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from pydantic import BaseModel

from agriuq.config.schema import Config
from agriuq.datasets.splits import SplitSelection
from agriuq.errors import UserError, first_line
from agriuq.files import publishing_path, write_json
from agriuq.metrics.tallies import Tallies, label_counts
from agriuq.run.manifest import Calibration, NoveltyFit
from agriuq.run.saved_run import MANIFEST, Run

METRICS, TALLIES = "metrics.json", "tallies.npz"


class Provenance(BaseModel):
    """What was scored."""

    run: Path
    weights: list[str]
    """The SHA-256 of each of the run's files."""
    config: Config
    """With `--set` applied."""
    precision: str
    classes: list[str]
    images: list[str]
    stamp: str
    """Changes when an image or a label file does."""
    calibration: Calibration | None = None
    novelty: NoveltyFit | None = None

    @classmethod
    def of(
        cls, run: Run, config: Config, precision: str, selection: SplitSelection
    ) -> "Provenance":
        files = [path for s in selection.samples for path in (s.image, s.label_file)]
        times = [(stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, files)]
        return cls(
            run=run.path.resolve(),
            weights=[file.sha256 for file in run.files],
            config=config,
            precision=precision,
            classes=run.class_names,
            images=[sample.name for sample in selection.samples],
            stamp=hashlib.sha256(str(times).encode()).hexdigest(),
            calibration=run.manifest.calibration if config.predict.calibrated else None,
            novelty=run.manifest.novelty,
        )

    def find_run(self) -> Run | None:
        """The run, if it is still where it was."""
        run = Run.open(self.run) if (self.run / MANIFEST).is_file() else None
        return run if run and [file.sha256 for file in run.files] == self.weights else None


@dataclass(frozen=True, eq=False)
class SavedEvaluation:
    provenance: Provenance
    metrics: dict[str, Any]
    tallies: Tallies

    @classmethod
    def read(cls, folder: Path) -> "SavedEvaluation":
        try:
            with np.load(folder / TALLIES, allow_pickle=False) as content:
                provenance = Provenance.model_validate_json(content["provenance"].item())
                return cls(provenance, json.loads(content["metrics"].item()), content["tallies"])
        except (OSError, ValueError, KeyError, EOFError, BadZipFile) as error:
            cause = first_line(error) if (folder / TALLIES).exists() else "it is missing"
            raise UserError(
                f"{folder / TALLIES} cannot be read ({cause}). Evaluate again, or give the run."
            ) from error

    def write(self, folder: Path) -> None:
        """The tallies' file is whole in itself, so it cannot be paired with another's metrics."""
        write_json(folder / METRICS, self.metrics)
        texts = self.provenance.model_dump_json(), json.dumps(self.metrics)
        with publishing_path(folder / TALLIES) as draft, draft.open("wb") as file:
            np.savez_compressed(file, provenance=texts[0], metrics=texts[1], tallies=self.tallies)

    def has_same_images(self, other: "SavedEvaluation") -> bool:
        """By their labels too, since two datasets can both have a 001.png."""
        return self.provenance.images == other.provenance.images and np.array_equal(
            label_counts(self.tallies), label_counts(other.tallies)
        )
