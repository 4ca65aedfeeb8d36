"""The manifest of a run, `agriuq.json`, whose keys `docs/runs.md` describes."""

import json
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from agriuq.classes import Class
from agriuq.config.schema import Config
from agriuq.errors import UserError, first_line
from agriuq.files import write_json
from agriuq.geo.input_spec import RGB_INPUT, BandSpec, InputSpec
from agriuq.geo.white_balance import WhiteBalance
from agriuq.registry import Plugin
from agriuq.run.migration import FORMAT_VERSION, migrate_manifest


class Weights(BaseModel, frozen=True):
    """A file of a run, with its path within the run and the digest of its content."""

    file: str
    sha256: str


class Member(Weights, frozen=True):
    """One ensemble member: its weight file, and the step and augmentation policy it ended on."""

    step: int
    policy: str
    place: int = 0
    """The index of this member's set of tensors, in a file that holds several."""
    seed: int = 0
    """The seed of this member's noise, for a method that samples its members."""


class NoveltyFit(Weights, frozen=True):
    """The fitted out-of-distribution (OOD) score: its file and its thresholds.

    The file holds DDU's Gaussians, and then those of each of the model's descriptors.
    """

    tile: int
    """The side of the tiles that it was fitted on, in pixels."""
    threshold: float = Field(gt=0)
    """The distance that 1% of the validation pixels exceed."""
    warning_fraction: float
    """The share of OOD pixels above which a whole input counts as out-of-distribution."""
    blur: float
    """The σ in pixels of the blur that counts as in-distribution, since the run bears it."""


class CountedClass(BaseModel, frozen=True):
    """A class whose plants' centres a run has learnt."""

    label: int = Field(ge=1)
    """The class's index."""
    sigma: float = Field(gt=0)
    """The σ of a plant's Gaussian in its centre map, in pixels at the working scale."""
    threshold: float = 0.5
    """The score from which a candidate counts as a plant, as it was fitted after training."""


class FlightIdentity(BaseModel, frozen=True):
    """The name and the date of a flight, and the `content_digest` by which to recognise it."""

    name: str | None
    day: date | None
    digest: str
    photos: list[str] = []
    """A short digest of each file, if the flight is one day's photos and no orthomosaic."""


class FitScores(BaseModel, frozen=True):
    """The main scores of the validation pixels. They are None where there is no such pixel."""

    nll: float | None = None
    ece: float | None = None
    foreground_ece: float | None = None


class Calibration(BaseModel, frozen=True):
    """What `calibrate` fitted, with the flights and the settings that it was measured on."""

    temperature: float = Field(gt=0)
    review_threshold: float
    """The total uncertainty, in nats, above which a pixel is marked for review."""
    review_fraction: float
    accuracy_of_rest: float | None
    """The accuracy of the unmarked pixels. It is None if none had a class, so none is marked."""
    target_accuracy: float
    images: int
    deterministic: bool
    """Whether random layers were held at their means during the fit."""
    conformal: Weights | None
    """In segmentation, the file of its `StoredErrors`, with the places of its check windows."""
    tile: int
    """The side of the sliding window that it was measured with."""
    overlap: int | None
    """That window's overlap. None stands for the default, as in a config."""
    precision: str
    ground_resolution: float | None
    """The calibration images' ground sampling distance (GSD). None stands for the run's own."""
    plant_accuracy_of_rest: float | None
    """The accuracy of the unmarked pixels that are labelled or predicted as plants."""
    target_plant_accuracy: float
    overrides: dict[str, Any] | None
    """The values of `--set` that it was made with, unless they are `NOT_MEASURED`."""
    run_folder: str | None
    """Where the run lay then, so that paths among those values can follow it when it moves."""
    flights: list[FlightIdentity]
    """The orthomosaic that its images were cut from, or the day of its photos, if it has either."""
    views: int = 1
    """The value of `predict.views` that it was fitted with, and holds for."""
    centre_thresholds: dict[int, float] = {}
    """By class index, the thresholds that replace those of the run's `centres`."""
    origin: str | None = None
    """A digest of the run, the settings and the labelled images that it follows from."""
    before: FitScores = FitScores()
    after: FitScores = FitScores()
    """The scores of its images without the temperature, and with it."""

    @property
    def day(self) -> date | None:
        """The date of its flight, if that is known."""
        return self.flights[0].day if self.flights else None

    @property
    def photos(self) -> list[str]:
        """The `photos` of its flight, if that is one day's photos."""
        return self.flights[0].photos if self.flights else []

    @property
    def subject(self) -> str:
        """What it was measured on, in words."""
        names = [flight.name or "an orthomosaic" for flight in self.flights]
        return ", ".join(names) or f"{self.images} images"


class Agreement(BaseModel, frozen=True):
    """What a faster way to predict changed on validation images, against torch in float32."""

    score_change: float
    """The change in mIoU or, in classification, in accuracy."""
    ece_change: float
    rank_correlation: float
    """Spearman's correlation of the epistemic uncertainty or, with one member, of the total."""
    count_change: float = 0
    """The sum of the changes in each crop's counts, over the number of plants in all of them."""

    @property
    def passed(self) -> bool:
        """Whether the changes are small enough for `auto` to choose that way."""
        changes = abs(self.score_change), abs(self.ece_change)
        return max(changes) <= 0.003 and self.rank_correlation > 0.95 and self.count_change <= 0.01


class PathCheck(Agreement, frozen=True):
    """The agreement and the speed of one back end in one precision, on a CPU."""

    backend: str
    precision: str
    seconds_per_megapixel: float
    """The time for a megapixel of tiles, on the machine that made the check."""


class Teacher(BaseModel, frozen=True):
    """The ensemble that a student was distilled from."""

    method: str
    members: int
    digest: str | None
    """A digest of its weights, its calibration and the image parts chosen for soft labels."""


class Parent(BaseModel, frozen=True):
    """The run that `train --from` continued."""

    name: str
    """The name that its folder had."""
    digest: str
    """A digest of its weights."""
    steps: int | None = None
    """The steps of the first run of this line, which trained afresh, if they were recorded."""


class BackboneIdentity(BaseModel, frozen=True):
    """The name of a run's pretrained weights, and a digest by which to recognise them."""

    name: str | None
    fingerprint: str


class Scaling(BaseModel, frozen=True):
    """The normalisation of the input: a model sees `(value / white - mean) / std`."""

    white: float = 255
    mean: list[float]
    std: list[float]


class Manifest(BaseModel, frozen=True):
    """The content of `agriuq.json`: a run's config, classes, files, fits and provenance."""

    format_version: int = FORMAT_VERSION
    config: Config
    started_in: str
    """The working directory at training, against which the config's relative paths resolve."""
    classes: list[Class]
    heads: list[str] = []
    """The names of the model's heads besides the classes, out of `HEADS`."""
    centres: list[CountedClass] = []
    """The classes that have a centre map, in the order of those maps."""
    has_cover: bool = True
    """Whether its classes show cover. In a run from points alone, they are markers of plants."""
    bands: list[str] = ["red", "green", "blue"]
    spectrum: BandSpec | None = None
    """The bands and their scaling, if the training images were not 8-bit RGB."""
    colours_by_description: bool = True
    """Whether an RGB raster's bands are told by their descriptions, and not by their tags."""
    scaling: Scaling
    ground_resolution: float | None
    """The ground sampling distance (GSD) of the training images in metres, if it is known."""
    white_balance: WhiteBalance | None = None
    """The training images' ground, in an RGB segmentation run that was trained with casts."""
    calibration: Calibration | None = None
    """The latest calibration, which serves every image that has no date."""
    earlier_calibrations: list[Calibration] = []
    """The calibrations of other flights, the oldest first."""
    backbone: BackboneIdentity
    members: list[Member] = []
    shared: Weights | None = None
    """The file of frozen tensors that all members share and no pretrained checkpoint holds."""
    density: Weights | None = None
    novelty: NoveltyFit | None = None
    deterministic_novelty: NoveltyFit | None = None
    """A second fit for deterministic prediction, if the features differ in that mode."""
    bf16: Agreement | None = None
    fast_paths: list[PathCheck] = []
    """Each way to predict on a CPU that was tried. It is empty if the run was never checked."""
    teacher: Teacher | None = None
    parent: Parent | None = None
    plan: dict[str, str] = {}
    """The reason for each config key that was derived from the data."""
    user_keys: list[str] | None = None
    """The dotted config keys that the user set, unless they are `NOT_MEASURED`."""
    plugins: list[Plugin] = []
    """The users' own entries that it was trained with. A run never imports them."""
    probe: list[float] | None = None
    """With a plugin's network or method, some outputs by which a change in its code is noticed."""
    trained_parameters: int
    total_parameters: int
    training_seconds: float = 0
    hardware: str
    versions: dict[str, str]
    splits: dict[str, list[str]]
    block: int | None = None
    """The side in pixels of the orthomosaic blocks that `splits` names."""
    index: Weights | None = None
    """The file of the run's `DatasetIndex`. If `NOT_MEASURED`, its images are known by name."""

    @property
    def input_spec(self) -> InputSpec:
        """How the run reads its inputs."""
        spec = InputSpec.measured(self.spectrum) if self.spectrum else RGB_INPUT
        scale = self.config.data.scale
        return replace(
            spec,
            ground_resolution=self.ground_resolution,
            colours_by_description=self.colours_by_description,
            scale=scale if isinstance(scale, float) else None,
        )


def read_manifest(path: Path, finished: bool = True) -> Manifest:
    """Read a manifest of any format, and raise `UserError` if it is damaged or too new.

    The manifest of a run that is not `finished` has no members yet.
    """
    try:
        manifest = Manifest.model_validate(migrate_manifest(json.loads(path.read_bytes()), path))
        _require_consistent(manifest, finished)
        return manifest
    except (ValidationError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise UserError(
            f"{path} is damaged ({first_line(error)}). Copy the whole run again, or train it anew."
        ) from error


def _require_consistent(manifest: Manifest, finished: bool) -> None:
    """Raise `ValueError` if a manifest lacks what every run has, or if its keys disagree."""
    names = {entry.name for entry in manifest.classes}
    scaling, bands = manifest.scaling, len(manifest.bands)
    if finished and not manifest.members:
        raise ValueError("it lists no members")
    if len(names) < max(2, len(manifest.classes)):
        raise ValueError("it lists fewer than two classes, or one twice")
    if not len(scaling.mean) == len(scaling.std) == bands == manifest.input_spec.channels:
        raise ValueError("its bands, spectrum and scaling do not fit each other")
    if not all(deviation > 0 for deviation in scaling.std):
        raise ValueError("its scaling has a std that is not positive")
    if "train" not in manifest.splits:
        raise ValueError("its splits lack train")


def write_manifest(path: Path, manifest: Manifest) -> None:
    """Write a manifest as JSON."""
    write_json(path, manifest.model_dump(mode="json"))
