"""The saved run: a folder that can be moved. `docs/runs.md` describes its files."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load
from torch import Tensor

from agriuq.config.schema import Task
from agriuq.errors import UserError, abbreviate
from agriuq.hardware import keeping_random_state
from agriuq.locks import locked
from agriuq.methods.members import restore, select
from agriuq.models.base import Model
from agriuq.models.density import Density
from agriuq.models.families import build_model
from agriuq.models.novelty import Novelty, unpack_densities
from agriuq.run.manifest import (
    Calibration,
    Manifest,
    Member,
    NoveltyFit,
    Weights,
    read_manifest,
    write_manifest,
)
from agriuq.run.weights import fingerprint, new_tensors

MANIFEST = "agriuq.json"
SHARED = "shared.safetensors"
DENSITY = "density.safetensors"
INDEX = "dataset_index.json"
BACKBONE = "bundled_backbone"
UNFINISHED = ".unfinished"


@dataclass(frozen=True)
class Run:
    """A trained run: its folder and its manifest, from which its models are loaded."""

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
    def task(self) -> Task:
        """Whether the run does segmentation or classification."""
        return self.manifest.config.task

    @property
    def bf16_validated(self) -> bool | None:
        """Whether the run predicts well enough in bf16, or None if that was never checked."""
        return self.manifest.bf16.passed if self.manifest.bf16 else None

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
        conformal = manifest.calibration.conformal if manifest.calibration else None
        fits = [manifest.novelty, manifest.deterministic_novelty, conformal]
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

    def calibration(self, deterministic: bool) -> Calibration | None:
        """Return the calibration, if the run has one that holds for that mode of prediction.

        One that was fitted on sampled members does not hold for their mean, nor the reverse.
        """
        calibration = self.manifest.calibration
        samples_members = self.members(deterministic=True) != self.members()
        if calibration and samples_members and calibration.deterministic != deterministic:
            return None
        return calibration

    @keeping_random_state()
    def load_backbone(self, weights: str | None = None) -> Model:
        """Build the model without the run's own tensors, and check its pretrained weights.

        `weights` is the backbone's folder, if it has moved since training.
        """
        manifest = self.manifest
        config = manifest.config
        weights = weights or self.backbone_weights
        model = config.model.model_copy(update={"weights": weights})
        classes, bands = len(manifest.classes), len(manifest.bands)
        backbone = build_model(model, classes, config.task, bands, manifest.teacher is not None)
        if fingerprint(backbone) != manifest.backbone.fingerprint:
            raise UserError(
                f"{weights} holds other weights than {self.path} was trained on. "
                f"Give the original {manifest.backbone.name} with --weights FOLDER."
            )
        # The run's own scaling holds, even if the checkpoint's folder has lost its preprocessor.
        backbone.mean.copy_(backbone.mean.new_tensor(manifest.scaling.mean).view(-1, 1, 1))
        backbone.std.copy_(backbone.std.new_tensor(manifest.scaling.std).view(-1, 1, 1))
        return backbone

    def load_members(
        self, weights: str | None = None, merge: bool = True, deterministic: bool = False
    ) -> list[Model]:
        """Load the members as models, with their adapters merged unless `merge` is false.

        A tensor that the members share is one object in all of them.
        """
        members = self.members(deterministic)
        return self._load(
            members, [None if deterministic else m.seed for m in members], weights, merge
        )

    def load_first_member(self, weights: str | None = None) -> tuple[Model, Model]:
        """Load the first member twice: as it is drawn, and with random layers at their means."""
        first = self.manifest.members[0]
        drawn, mean = self._load([first, first], [first.seed, None], weights, merge=True)
        return drawn, mean

    @keeping_random_state()
    def _load(
        self,
        members: Sequence[Member],
        seeds: Sequence[int | None],
        weights: str | None,
        merge: bool,
    ) -> list[Model]:
        """Load members on one backbone, each with the draw of its seed."""
        method = self.manifest.config.method
        shared = self.tensors(self.manifest.shared)
        one_per_file = {member.file: member for member in members}
        files = {file: self.tensors(member) for file, member in one_per_file.items()}
        backbone = self.load_backbone(weights)
        stored = {key.rpartition(".")[0] for key in [*shared, *files[members[0].file]]}
        try:
            missing = [key for key in new_tensors(backbone) if key.rpartition(".")[0] not in stored]
            if missing:
                raise KeyError(abbreviate(missing, 3))
            if shared:
                backbone = restore(backbone, method, shared)
            models = {file: restore(backbone, method, tensors) for file, tensors in files.items()}
            return [
                select(models[m.file], m.place, seed, merge)
                for m, seed in zip(members, seeds, strict=True)
            ]
        except (KeyError, AttributeError, IndexError) as error:
            raise UserError(
                f"{self.path} does not fit the model that its config builds ({error}). Undo any "
                f"edit to {MANIFEST}, or install the library versions that it lists."
            ) from error

    def load_density(self, device: torch.device) -> Density | None:
        """Load a DDU run's feature density onto a device, or return None for any other run."""
        tensors = self.tensors(self.manifest.density)
        return Density(**tensors).to(device) if tensors else None

    def load_novelty(self, fit: NoveltyFit, device: torch.device) -> tuple[Novelty, Density]:
        """Load the novelty score onto a device, with the DDU density that was fitted with it."""
        densities = [density.to(device) for density in unpack_densities(self.tensors(fit))]
        return Novelty(densities[1:], fit.threshold), densities[0]

    def tensors(self, weights: Weights | None) -> dict[str, Tensor]:
        """Read the tensors of one of the run's files, or return none if `weights` is None."""
        return load(self.read(weights)) if weights else {}

    def read(self, weights: Weights) -> bytes:
        """Return the bytes of one of the run's files, after checking its digest."""
        path = self.path / weights.file
        content = path.read_bytes() if path.is_file() else None
        if content is None or hashlib.sha256(content).hexdigest() != weights.sha256:
            state = "missing" if content is None else "damaged"
            raise UserError(f"{path} is {state}. Copy the whole run again, or train it anew.")
        return content
