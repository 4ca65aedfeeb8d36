"""The saved run: a folder that can be moved. `docs/runs.md` describes its files."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError
from safetensors.torch import load, save
from torch import Tensor

from agriuq.classes import Class
from agriuq.config import Config
from agriuq.errors import UserError, first_line, some
from agriuq.files import replacing, write_json
from agriuq.methods.members import restore
from agriuq.models import build_model
from agriuq.models.base import Model

FORMAT_VERSION = 1
MANIFEST = "agriuq.json"
SHARED = "shared.safetensors"
UNFINISHED = ".unfinished"


class Weights(BaseModel):
    file: str
    sha256: str


class Member(Weights):
    step: int
    policy: str
    place: int = 0
    """Among the members that share its file."""
    seed: int = 0
    """For a method that draws its members."""


class Backbone(BaseModel):
    name: str | None
    fingerprint: str


class Scaling(BaseModel):
    """A model sees `(value / white - mean) / std`."""

    white: float = 255
    mean: list[float]
    std: list[float]


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    config: Config
    started_in: str
    """The folder at which the config's relative paths started."""
    classes: list[Class]
    bands: list[str] = ["red", "green", "blue"]
    scaling: Scaling
    ground_resolution: float | None
    calibration: None = None
    backbone: Backbone
    members: list[Member] = []
    shared: Weights | None = None
    trained_parameters: int
    total_parameters: int
    training_seconds: float = 0
    hardware: str
    versions: dict[str, str]
    splits: dict[str, list[str]]


@dataclass(frozen=True)
class Run:
    path: Path
    manifest: Manifest

    @classmethod
    def open(cls, path: Path) -> "Run":
        if (path / MANIFEST).is_file():
            return cls(path, read_manifest(path / MANIFEST))
        if (path / UNFINISHED).is_dir():
            raise UserError(f"{path} is not finished. Repeat its train command with --resume.")
        raise UserError(f"{path} is no run: it has no {MANIFEST}. Give the --out folder of train.")

    @property
    def class_names(self) -> list[str]:
        return [entry.name for entry in self.manifest.classes]

    def locate(self, name: str) -> str:
        """A path from the config: where it was at training or, if that is gone, from here."""
        then = Path(self.manifest.started_in) / Path(name).expanduser()
        return str(then) if then.exists() else name

    def load_members(self, weights: str | None = None, merge: bool = True) -> list[Model]:
        """The members as models. A tensor in which they agree is one object in all of them."""
        manifest = self.manifest
        config = manifest.config
        shared = load(self.read(manifest.shared)) if manifest.shared else {}
        members = [load(self.read(member)) for member in manifest.members]
        if config.model.weights is not None:
            weights = weights or self.locate(config.model.weights)
        backbone = build_model(
            config.model.model_copy(update={"weights": weights}), len(manifest.classes)
        )
        if fingerprint(backbone) != manifest.backbone.fingerprint:
            raise UserError(
                f"{weights} holds other weights than {self.path} was trained on. "
                f"Give the original {manifest.backbone.name} with --weights FOLDER."
            )
        # The run's own scaling holds, even if the checkpoint's folder has lost its preprocessor.
        backbone.mean.copy_(backbone.mean.new_tensor(manifest.scaling.mean).view(-1, 1, 1))
        backbone.std.copy_(backbone.std.new_tensor(manifest.scaling.std).view(-1, 1, 1))
        try:
            if lost := sorted(new_tensors(backbone).keys() - shared.keys() - members[0].keys()):
                raise KeyError(some(lost, 3))
            backbone = restore(backbone, config.method, shared)
            return [
                restore(backbone, config.method, tensors, member.place, member.seed, merge)
                for member, tensors in zip(manifest.members, members, strict=True)
            ]
        except (KeyError, AttributeError) as error:
            raise UserError(
                f"{self.path} does not fit the model that its config builds ({error}). Undo any "
                f"edit to {MANIFEST}, or install the library versions that it lists."
            ) from error

    def read(self, weights: Weights) -> bytes:
        path = self.path / weights.file
        content = path.read_bytes() if path.is_file() else None
        if content is None or hashlib.sha256(content).hexdigest() != weights.sha256:
            state = "missing" if content is None else "damaged"
            raise UserError(f"{path} is {state}. Copy the whole run again, or train it anew.")
        return content


def read_manifest(path: Path) -> Manifest:
    try:
        content = json.loads(path.read_bytes())
        if (version := content["format_version"]) > FORMAT_VERSION:
            raise UserError(
                f"{path} has format {version}, from a newer agriuq; this one reads up to "
                f"{FORMAT_VERSION}. Upgrade agriuq."
            )
        return Manifest.model_validate(content)
    except (ValidationError, ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"{path} is damaged ({first_line(error)}). Copy the whole run again, or train it anew."
        ) from error


def write_manifest(path: Path, manifest: Manifest) -> None:
    write_json(path, manifest.model_dump(mode="json"))


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    plain = {key: tensor.detach().cpu().contiguous() for key, tensor in tensors.items()}
    with replacing(path) as partial:
        partial.write_bytes(save(plain))


def describe_weights(run: Path, file: str) -> Weights:
    with (run / file).open("rb") as content:
        return Weights(file=file, sha256=hashlib.file_digest(content, "sha256").hexdigest())


def new_tensors(model: Model) -> dict[str, Tensor]:
    """Those that no checkpoint brings, and that a run must therefore hold."""
    tensors = model.tensors()
    return {k: t for k, t in tensors.items() if k.partition(".")[0] not in model.pretrained}


def fingerprint(model: Model) -> str:
    """Of the pretrained tensors under their keys, which catches a change of order too."""
    digest = hashlib.sha256()
    for key, tensor in model.tensors().items():
        if key.partition(".")[0] in model.pretrained:
            digest.update(key.rpartition(".")[0].encode())
            digest.update(tensor.detach().cpu().contiguous().numpy().data)
    return digest.hexdigest()
