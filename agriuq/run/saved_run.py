"""The saved run: a folder that can be moved. `docs/runs.md` describes its files."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agriuq.config.schema import Task
from agriuq.digests import bytes_digest
from agriuq.errors import UserError
from agriuq.locks import locked
from agriuq.run.manifest import (
    Calibration,
    Manifest,
    Member,
    NoveltyFit,
    Weights,
    read_manifest,
    write_manifest,
)

MANIFEST = "agriuq.json"
SHARED = "shared.safetensors"
DENSITY = "density.safetensors"
INDEX = "dataset_index.json"
BACKBONE = "bundled_backbone"
UNFINISHED = ".unfinished"
KEPT_STUDENT = "kept_student"


@dataclass(frozen=True)
class Run:
    """A trained run: its folder and its manifest. `run.networks` loads its models."""

    path: Path
    manifest: Manifest

    @classmethod
    def open(cls, path: Path) -> "Run":
        """Read the finished run in a folder, or raise a `UserError` that says why there is none."""
        if (path / MANIFEST).is_file():
            return cls(path, read_manifest(path / MANIFEST))
        if (path / UNFINISHED).is_dir():
            raise UserError(f"{path} is not finished. Repeat its train command with --resume.")
        raise UserError(f"{path} is no run: it has no {MANIFEST}. Give the --out folder of train.")

    @contextmanager
    def changing(self) -> Iterator["Run"]:
        """Lock the run against other commands that write to it, and yield it as it then is."""
        with locked(self.path, advice="Wait for it to end, or work on a copy of the run."):
            yield Run.open(self.path)

    def updated(self, **changes: Any) -> "Run":
        """Return the run with those keys of its manifest changed. Nothing is written."""
        return Run(self.path, self.manifest.model_copy(update=changes))

    def save(self) -> None:
        """Write the manifest, which is what makes the folder a finished run."""
        write_manifest(self.path / MANIFEST, self.manifest)

    @property
    def is_kept_student(self) -> bool:
        """Whether it is the student that lies in its teacher's folder."""
        return self.path.name == KEPT_STUDENT

    @property
    def given_path(self) -> Path:
        """The folder that a user knows it by, which for a kept student is its teacher's."""
        return self.path.parent if self.is_kept_student else self.path

    @property
    def task(self) -> Task:
        """Whether the run does segmentation or classification."""
        return self.manifest.config.task

    @property
    def bf16_validated(self) -> bool | None:
        """Whether the run predicts well enough in bf16, or None if that was never checked."""
        return self.manifest.bf16.passed if self.manifest.bf16 else None

    def is_validated(self, precision: str) -> bool:
        """Tell whether a precision is float32, or was found to predict as float32 does."""
        if precision == "bf16":
            return bool(self.bf16_validated)
        checks = self.manifest.fast_paths
        return precision == "fp32" or any(c.passed for c in checks if c.precision == precision)

    @property
    def cpu_paths(self) -> list[tuple[str, str]]:
        """The back ends and precisions that may predict on a CPU, the fastest first.

        Where none was measured, they are bf16 if that was validated, and a graph in float32.
        """
        checks = sorted(self.manifest.fast_paths, key=lambda check: check.seconds_per_megapixel)
        if checks:
            return [(check.backend, check.precision) for check in checks if check.passed]
        return [("torch", "bf16"), ("onnx", "fp32")] if self.bf16_validated else [("onnx", "fp32")]

    @property
    def class_names(self) -> list[str]:
        """The names of the classes, in the order of their indices."""
        return [entry.name for entry in self.manifest.classes]

    def locate(self, name: str) -> str:
        """Return a config's path as it resolved at training or, if that is gone, unchanged."""
        at_training = Path(self.manifest.started_in) / Path(name).expanduser()
        return str(at_training) if at_training.exists() else name

    @property
    def backbone_weights(self) -> str | None:
        """The pretrained weights, if any: the run's bundled copy, or else those of its config."""
        name = self.manifest.config.model.weights
        if not name:
            return name
        bundled = self.path.resolve() / BACKBONE
        return str(bundled) if bundled.is_dir() else self.locate(name)

    @property
    def files(self) -> list[Weights]:
        """The files of the members, the shared tensors and the density, each listed once."""
        manifest = self.manifest
        listed = [*manifest.members, manifest.shared, manifest.density]
        return list({entry.file: entry for entry in listed if entry}.values())

    def verify(self) -> None:
        """Raise `UserError` if any file that the manifest names is missing or damaged."""
        manifest = self.manifest
        conformal = [calibration.conformal for calibration in self.calibrations]
        fits = [manifest.novelty, manifest.deterministic_novelty, *conformal]
        for entry in [*self.files, *fits, manifest.index]:
            if entry:
                self.read(entry)

    def members(self, deterministic: bool = False) -> list[Member]:
        """Return the manifest's entries for the members to predict with.

        In deterministic mode, all samples from one set of tensors are the same member, so only one
        is listed.
        """
        distinct = {(member.file, member.place): member for member in self.manifest.members}
        return list(distinct.values()) if deterministic else self.manifest.members

    def novelty(self, deterministic: bool) -> NoveltyFit | None:
        """Return the out-of-distribution fit for that mode of prediction, if the run has one."""
        manifest = self.manifest
        if deterministic and manifest.deterministic_novelty:
            return manifest.deterministic_novelty
        return manifest.novelty

    @property
    def calibrations(self) -> list[Calibration]:
        """Its calibrations, the latest last."""
        latest = self.manifest.calibration
        return [*self.manifest.earlier_calibrations, latest] if latest else []

    def calibration(self, deterministic: bool, index: int = -1) -> Calibration | None:
        """Return one of the `calibrations`, if there are any and it holds for that mode.

        One that was fitted on sampled members does not hold for their mean, nor the reverse.
        """
        calibration = self.calibrations[index] if self.calibrations else None
        samples_members = self.members(deterministic=True) != self.members()
        if calibration and samples_members and calibration.deterministic != deterministic:
            return None
        return calibration

    def read(self, weights: Weights) -> bytes:
        """Return the bytes of one of the run's files, after checking its digest."""
        path = self.path / weights.file
        content = path.read_bytes() if path.is_file() else None
        if content is None or bytes_digest(content) != weights.sha256:
            state = "missing" if content is None else "damaged"
            raise UserError(f"{path} is {state}. Copy the whole run again, or train it anew.")
        return content
