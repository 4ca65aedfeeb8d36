"""The run and the maps that lie in a project's folder, read without loading a model."""

import json
import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from agriuq.calibration.flights import choose_calibration
from agriuq.calibration.guarantee import ConformalGuarantee, allowed_novelty, read_errors
from agriuq.calibration.stored import StoredErrors
from agriuq.config.projects import LATEST, MAPS
from agriuq.digests import digest
from agriuq.errors import UserError
from agriuq.mapping.inputs import SUMMARY, source_name
from agriuq.run.manifest import Calibration
from agriuq.run.saved_run import KEPT_STUDENT, Run


class FinishedMaps:
    """The latest run, and the summaries of its maps, as they were when this was made."""

    def __init__(self, project: Path, images: list[Path]) -> None:
        self.folder, self.images = project / MAPS, images
        self.run: Run | None = None
        with suppress(UserError):
            self.run = Run.open(project / LATEST)
        self.summaries: dict[Path, dict[str, Any]] = {}
        """By the images that have maps, as `stems` is."""
        self.stems: dict[Path, str] = {}
        self.files: dict[str, int] = {}
        """The size of each file in the maps' folder, by its name."""
        for file in self.folder.glob("*"):
            with suppress(OSError):
                self.files[file.name] = file.stat().st_size
        by_source = {source_name(image): image for image in images}
        for file in sorted(self.folder.glob(f"*_{SUMMARY}")):
            with suppress(OSError, ValueError, LookupError, TypeError):  # It is not one of ours.
                summary = json.loads(file.read_bytes())
                image = by_source[summary["source"]]
                self.summaries[image] = summary
                self.stems[image] = file.name.removesuffix(f"_{SUMMARY}")
        self.novel_ground: dict[tuple[Path, float], float] = {}
        """The share of a flight that lies in novel cells, for each size of cell that was tried."""
        self._calibrations: dict[Path, tuple[Calibration | None, StoredErrors | None]] = {}

    @cached_property
    def image_names(self) -> dict[Path, str]:
        """Each image's path below the folder that holds them all, by how a message spells it."""
        root = os.path.commonpath([image.parent for image in self.images])
        names = {image: image.relative_to(root).as_posix() for image in self.images}
        return names | {Path(source_name(image)): name for image, name in names.items()}

    @cached_property
    def digest(self) -> str | None:
        """A digest of what the maps were predicted from, or None if there are none."""
        origins = sorted(summary.get("origin", "") for summary in self.summaries.values())
        return digest(origins=origins) if origins else None

    @cached_property
    def run_digest(self) -> str:
        """A digest of the run's weights and calibrations."""
        calibrations = self.run.calibrations if self.run else []
        files = [*(self.run.files if self.run else ()), *(c.conformal for c in calibrations)]
        temperatures = [calibration.temperature for calibration in calibrations]
        return digest(files=[file.sha256 for file in files if file], temperatures=temperatures)

    def errors(self, mosaic: Path) -> StoredErrors | None:
        """Return the errors that `plots` and `spray` would use on a flight, if the run has any."""
        return self._calibration(mosaic)[1]

    def guarantee(self, mosaic: Path, ground_resolution: float) -> ConformalGuarantee | None:
        """Return as much of a flight's guarantee as decides whether a spray map is refused."""
        calibration, errors = self._calibration(mosaic)
        run = self._mapping_run
        if not (run and calibration and errors):
            return None
        known = calibration.ground_resolution or run.manifest.input_spec.ground_resolution
        return ConformalGuarantee(
            errors=errors,
            classes=len(run.class_names),
            gsd_ratio=ground_resolution / known if known else 1,
            suits_resolution=True,
            max_novel_fraction=allowed_novelty(run.novelty(calibration.deterministic), errors),
            other_settings=None,
        )

    @cached_property
    def _mapping_run(self) -> Run | None:
        """The run, or its student if that has made the maps."""
        if self.run and any(summary.get("by_student") for summary in self.summaries.values()):
            with suppress(UserError):
                return Run.open(self.run.path / KEPT_STUDENT)
        return self.run

    def _calibration(self, mosaic: Path) -> tuple[Calibration | None, StoredErrors | None]:
        run = self._mapping_run
        if not (run and run.calibrations):
            return None, None
        if mosaic not in self._calibrations:
            choice = choose_calibration(run, mosaic) if len(run.calibrations) > 1 else None
            calibration = run.calibrations[choice.index if choice else -1]
            errors = read_errors(run, calibration)
            if errors and choice and not choice.is_own:
                errors = errors.for_other_flight()
            self._calibrations[mosaic] = calibration, errors
        return self._calibrations[mosaic]
