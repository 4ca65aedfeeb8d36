"""What a run's `agriuq.json` holds. `docs/runs.md` describes its keys."""

import json
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from agriuq.classes import Class
from agriuq.config.schema import Config
from agriuq.errors import UserError, first_line
from agriuq.files import write_json
from agriuq.geo.input_spec import RGB_INPUT, BandSpec, InputSpec

FORMAT_VERSION = 1


class Weights(BaseModel, frozen=True):
    file: str
    sha256: str


class Member(Weights, frozen=True):
    step: int
    policy: str
    place: int = 0
    """Which of the sets of tensors in its file it is."""
    seed: int = 0
    """For a method that draws its members."""


class NoveltyFit(Weights, frozen=True):
    """Its file holds DDU's Gaussians, and then one for each of the model's descriptors."""

    tile: int
    longest_side: int | None = None
    """Of the validation images, where that is less than the tile."""
    threshold: float = Field(gt=0)
    """The distance that 1% of the validation pixels exceed."""
    warning_fraction: float
    """An input is unlike the training data if more than this share of it is novel."""


class Calibration(BaseModel, frozen=True):
    """What `calibrate` found on the validation images."""

    temperature: float = Field(gt=0)
    review_threshold: float
    """Of the total uncertainty."""
    review_fraction: float
    accuracy_of_rest: float
    target_accuracy: float
    images: int
    deterministic: bool
    """The mode of prediction that it was fitted in."""
    conformal: Weights | None = None
    """In segmentation, the arrays of a `ConformalCalibration`."""


class Bf16Check(BaseModel, frozen=True):
    """What predicting in bf16 changed on validation images, against float32."""

    score_change: float
    """Of mIoU or, in classification, accuracy."""
    ece_change: float
    rank_correlation: float
    """Of the epistemic maps or, with one member, the total."""

    @property
    def passed(self) -> bool:
        changes = abs(self.score_change), abs(self.ece_change)
        return max(changes) <= 0.003 and self.rank_correlation > 0.95


class Teacher(BaseModel, frozen=True):
    """The ensemble that a student imitates."""

    method: str
    members: int
    digest: str
    """Of its weights, its calibration and the images that it was shown."""


class BackboneIdentity(BaseModel, frozen=True):
    name: str | None
    fingerprint: str


class Scaling(BaseModel, frozen=True):
    """A model sees `(value / white - mean) / std`."""

    white: float = 255
    mean: list[float]
    std: list[float]


class Manifest(BaseModel, frozen=True):
    format_version: int = FORMAT_VERSION
    config: Config
    started_in: str
    """The folder at which the config's relative paths started."""
    classes: list[Class]
    bands: list[str] = ["red", "green", "blue"]
    spectrum: BandSpec | None = None
    """Where the training images were not 8-bit RGB."""
    scaling: Scaling
    ground_resolution: float | None
    calibration: Calibration | None = None
    backbone: BackboneIdentity
    members: list[Member] = []
    shared: Weights | None = None
    density: Weights | None = None
    novelty: NoveltyFit | None = None
    deterministic_novelty: NoveltyFit | None = None
    """Where the features differ with the random layers at their means."""
    bf16: Bf16Check | None = None
    teacher: Teacher | None = None
    trained_parameters: int
    total_parameters: int
    training_seconds: float = 0
    hardware: str
    versions: dict[str, str]
    splits: dict[str, list[str]]
    block: int | None = None
    """The side of the blocks that `splits` names in a mosaic."""

    @property
    def input_spec(self) -> InputSpec:
        """How the run reads its inputs."""
        spec = InputSpec.measured(self.spectrum) if self.spectrum else RGB_INPUT
        return replace(spec, ground_resolution=self.ground_resolution)


def read_manifest(path: Path) -> Manifest:
    try:
        content = json.loads(path.read_bytes())
        if (version := content["format_version"]) > FORMAT_VERSION:
            raise UserError(
                f"{path} has format {version}, from a newer agriuq; this one reads up to "
                f"{FORMAT_VERSION}. Upgrade agriuq."
            )
        return Manifest.model_validate(content)
    except (ValidationError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise UserError(
            f"{path} is damaged ({first_line(error)}). Copy the whole run again, or train it anew."
        ) from error


def write_manifest(path: Path, manifest: Manifest) -> None:
    write_json(path, manifest.model_dump(mode="json"))
