"""The keys of a config, their types and their limits.

`docs/config.md` explains each key. A model family and a method each override these defaults with
their own, in `agriuq.methods.defaults`.
"""

import re
from contextlib import suppress
from fractions import Fraction
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

IGNORE = 255
"""The ignore index, which losses and metrics skip. It is also a class map's nodata value."""

MAX_BANDS = 512
MIN_SCALE, MAX_SCALE = 1 / 16, 4
"""The least and the greatest factor by which an image is resampled for the model."""
NAMING_FORMATS = ("coco", "labelme", "yolo", "voc", "geo")
"""The label formats whose files name their classes, so that a config need not list them."""

Colour = tuple[int, int, int]


def _mask_code(value: Any) -> int | Colour:
    """Parse a mask value such as 1, or a colour such as [0, 255, 0], (0, 255, 0) or "#00ff00"."""
    if isinstance(value, str) and re.fullmatch(r"#[0-9a-fA-F]{6}", value):
        value = list(bytes.fromhex(value[1:]))
    elif isinstance(value, str) and re.fullmatch(r"\(?\d+([ ,;]+\d+){2}\)?", value):
        value = [int(part) for part in re.findall(r"\d+", value)]
    match value:
        case int() if not isinstance(value, bool) and 0 <= value < 2**16:
            return value
        case [int(red), int(green), int(blue)] if all(0 <= part < 256 for part in value):
            return red, green, blue
    raise ValueError(
        f"{'nothing' if value is None else value} is no mask value or colour. Write a number, "
        '[red, green, blue] from 0 to 255, or "#00ff00" with its quotes'
    )


def _code_or_label(value: Any) -> int | Colour | str:
    """Parse an entry of `data.ignore`: a label's name, a mask value or a colour."""
    is_label = isinstance(value, str) and not re.fullmatch(r"#\w*|[\d\W]*", value)
    return value if is_label else _mask_code(value)


def _as_number_list(value: Any) -> Any:
    """Turn `"3,2,1"` or a single integer into a list, for pydantic to validate."""
    if isinstance(value, str):
        return re.split(r"[\s,;]+", value.strip())
    return [value] if isinstance(value, int) else value


def _normalise_name(value: Any) -> Any:
    return value.strip().lower().replace("-", "_") if isinstance(value, str) else value


def _normalise_names(value: Any) -> Any:
    """Normalise a list of names, which may also be given as comma-separated text."""
    items = value.split(",") if isinstance(value, str) else value
    return [_normalise_name(item) for item in items] if isinstance(items, list | tuple) else items


def _scale(value: Any) -> Any:
    """Parse `data.scale`: `auto`, none, or a factor such as 0.25 or 1/4."""
    if value is None or _normalise_name(value) == "auto":
        return _normalise_name(value)
    with suppress(ValueError, ZeroDivisionError):
        is_fraction = isinstance(value, str) and "/" in value
        factor = float(Fraction(value.replace(" ", "")) if is_fraction else str(value))
        if MIN_SCALE <= factor <= MAX_SCALE:
            return factor
    raise ValueError(
        f"{value} is no working scale. Write auto, or a factor on the images' size from 1/16 to "
        f"{MAX_SCALE}, such as 0.5"
    )


MaskCode = Annotated[int | Colour, BeforeValidator(_mask_code)]
BandNumbers = Annotated[
    list[Annotated[int, Field(ge=1)]],
    Field(min_length=1, max_length=MAX_BANDS),
    BeforeValidator(_as_number_list),
]
Name = Annotated[str, BeforeValidator(_normalise_name)]
Role = Literal["mlp", "attention", "attention_out", "decoder"]
Task = Literal["segmentation", "classification"]
VegetationIndex = Literal["exg", "ndvi"]


class Section(BaseModel):
    """The base of the config and its sections, which are immutable and refuse unknown keys."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @model_validator(mode="before")
    @classmethod
    def _empty_is_default(cls, value: Any) -> Any:
        return {} if value is None else value


class DataConfig(Section):
    """The `data` section: where the labelled images are, and how to read and split them."""

    format: Name = "folder"
    root: str
    images: str | None = None
    labels: str | list[str] | None = None
    outline: str | None = None
    column: str | None = None
    classes: dict[str, MaskCode] | None = Field(default=None, min_length=2, max_length=IGNORE)
    ignore: list[Annotated[int | Colour | str, BeforeValidator(_code_or_label)]] = []
    undrawn: Annotated[
        Literal["auto", "background", "ignore"], BeforeValidator(_normalise_name)
    ] = "auto"
    unlabelled: Annotated[
        Literal["auto", "background", "skip"], BeforeValidator(_normalise_name)
    ] = "auto"
    bands: BandNumbers | None = None
    nodata: float | None = None
    held_out: list[str] = []
    mask_orientation: Annotated[
        Literal["auto", "upright", "stored", "label_studio"], BeforeValidator(_normalise_name)
    ] = "auto"
    ground_resolution: float | None = Field(default=None, gt=0)
    scale: Annotated[float | Literal["auto"] | None, BeforeValidator(_scale)] = None
    split_seed: int | None = Field(default=None, ge=0, lt=2**32)
    group: str | None = Field(default=None, min_length=1, max_length=200)
    block: int | None = Field(default=None, ge=16, le=4096)
    train_images: int | None = Field(default=None, ge=1)
    strokes: bool = False
    draft: Annotated[VegetationIndex | None, BeforeValidator(_normalise_name)] = None
    draft_bands: BandNumbers | None = None
    draft_range: Annotated[tuple[float, float] | None, BeforeValidator(_as_number_list)] = None
    draft_gain: float | None = Field(default=None, gt=0, le=10)
    band_names: Annotated[list[str] | None, BeforeValidator(_normalise_names)] = Field(
        default=None, min_length=1, max_length=MAX_BANDS
    )
    windows: str | None = None

    @property
    def is_weak(self) -> bool:
        """Whether the labels are strokes or a draft, which can teach a model but not judge it."""
        return self.strokes or self.draft is not None

    @property
    def is_judged_by_windows(self) -> bool:
        """Whether check windows alone calibrate and score a run on this data."""
        return self.is_weak or self.windows is not None

    @property
    def task(self) -> Task:
        """The task that this format holds labels for."""
        return "classification" if self.format == "class_folders" else "segmentation"

    @property
    def label_places(self) -> list[str]:
        """The files, folders or layers that `labels` names. Only `geo` takes several."""
        if not self.labels:
            return []
        return [self.labels] if isinstance(self.labels, str) else self.labels

    @property
    def label_place(self) -> str | None:
        """The one file or folder that `labels` names, or None."""
        return next(iter(self.label_places), None)

    @field_validator("labels", mode="before")
    @classmethod
    def _one_place_or_several(cls, value: Any) -> Any:
        places = value if isinstance(value, list) else [value]
        if value is not None and not all(type(place) in (str, int, float) for place in places):
            raise ValueError("write the name of a file, a folder or a layer")
        return value

    @field_validator("classes", mode="before")
    @classmethod
    def _number_a_list_of_names(cls, value: Any) -> Any:
        if not isinstance(value, list):
            return value
        if not all(isinstance(name, str) for name in value) or len(set(value)) < len(value):
            raise ValueError("write each class once, as a line `name: mask value or colour`")
        return {name: index for index, name in enumerate(value)}

    @field_validator("ignore", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        if value is None:
            return []
        # A list of three integers is one colour, not three mask values.
        several = isinstance(value, list) and [type(item) for item in value] != [int] * 3
        return value if several else [value]

    @field_validator("draft_range")
    @classmethod
    def _ascends(cls, value: tuple[float, float] | None) -> tuple[float, float] | None:
        if value and value[0] > value[1]:
            raise ValueError("write the lower threshold first")
        return value

    @field_validator("held_out", mode="before")
    @classmethod
    def _one_name_or_several(cls, value: Any) -> Any:
        if value is None:
            return []
        return value if isinstance(value, list) else [value]

    @model_validator(mode="after")
    def _codes_are_distinct(self) -> Self:
        if self.format not in NAMING_FORMATS:
            for code in self.ignore:
                _mask_code(code)  # Raises for a label name, which these formats do not have.
        owners: dict[int | Colour | str, str] = {}
        ignored = [("data.ignore", code) for code in self.ignore]
        for name, code in [*(self.classes or {}).items(), *ignored]:
            if owners.setdefault(code, name) != name:
                raise ValueError(f"{owners[code]} and {name} both have {code}. Give each its own")
        return self


class ModelConfig(Section):
    """The `model` section: the model family, its architecture and its pretrained weights."""

    family: Name = "vit"
    weights: str | None = None
    architecture: Name | None = None
    options: dict[str, Any] = {}
    shrink: float = Field(default=1, ge=0.5, le=4)


class MethodConfig(Section):
    """The `method` section: the uncertainty method and its hyperparameters.

    A method ignores the keys that it has no use for.
    """

    name: Name = "st_lora"
    members: int = Field(default=4, ge=1, le=128)
    rank: int = Field(default=8, ge=1)
    alpha: float | None = Field(default=None, gt=0)
    dropout: float = Field(default=0.1, ge=0, lt=1)
    targets: Annotated[list[Role], BeforeValidator(_normalise_names)] = ["mlp", "decoder"]
    blocks: int | None = Field(default=None, ge=1)
    dropped_cycles: int = Field(default=1, ge=0, le=64)
    first_cycle: float | None = Field(default=None, gt=0, lt=1)
    policies: Annotated[list[str], BeforeValidator(_normalise_names), Field(min_length=1)] = [
        "basic"
    ]
    gain: float = Field(default=10.0, gt=0)
    sigma: float = Field(default=0.1, ge=0, le=10)
    adapters: int = Field(default=1, ge=1, le=64)
    euler_steps: int = Field(default=2, ge=1, le=64)
    kl_weight: float = Field(default=0.01, ge=0)
    kl_warmup: float = Field(default=0.5, ge=0, le=1)
    from_scratch: bool = False
    spectral_bound: float = Field(default=3.0, gt=0)


def _class_weights(value: Any) -> Any:
    """Parse `train.class_weights`: none, `balanced`, or a positive weight for each class."""
    if value is None or _normalise_name(value) == "none":
        return None
    if _normalise_name(value) == "balanced":
        return "balanced"
    if isinstance(value, dict) and all(type(w) in (int, float) and w > 0 for w in value.values()):
        return value
    raise ValueError("write balanced, or lines `class: weight` with weights above 0")


class TrainConfig(Section):
    """The `train` section: the training length, batches, optimiser and loss."""

    steps: int | None = Field(default=None, ge=1, le=10_000_000)
    epochs: int = Field(default=100, ge=1, le=100_000)
    batch_size: int = Field(default=4, ge=1, le=1024)
    crop: int = Field(default=224, ge=32, le=4096)
    lr: float = Field(default=2e-4, gt=0)
    head_lr: float = Field(default=3e-3, gt=0)
    weight_decay: float = Field(default=0.0, ge=0)
    clip: float = Field(default=1.0, gt=0)
    class_weights: Annotated[
        Literal["balanced"] | dict[str, float] | None, BeforeValidator(_class_weights)
    ] = None
    rare_sampling: float = Field(default=0.0, ge=0, le=1)
    dice: float = Field(default=0.0, ge=0)
    exposure: float = Field(default=0.0, ge=0, le=8)
    colour_cast: float = Field(default=0.0, ge=0, le=3)
    distortion: float = Field(default=0.0, ge=0, le=1)
    reproducible: bool = False
    workers: int | None = Field(default=None, ge=0, le=256)
    precision: Annotated[Literal["auto", "fp32", "bf16"], BeforeValidator(_normalise_name)] = "auto"


def widest_overlap(tile: int) -> int:
    """Return the largest overlap, in pixels, allowed between sliding-window tiles of this side."""
    return tile * 3 // 4


class PredictConfig(Section):
    """The `predict` section: the sliding window, sampling, and whether calibration is used."""

    tile: int = Field(default=512, ge=32, le=4096)
    overlap: int | None = Field(default=None, ge=0)
    overlap_share: float = Field(default=3 / 8, ge=0, le=3 / 4)
    deterministic: bool = False
    calibrated: bool = True
    resample: bool = True

    @model_validator(mode="after")
    def _overlap_fits(self) -> Self:
        if self.overlap is not None and self.overlap > widest_overlap(self.tile):
            raise ValueError(
                f"an overlap of {self.overlap} is too much for tiles of {self.tile}. "
                f"Keep it to {widest_overlap(self.tile)} or less"
            )
        return self


class Config(Section):
    """A whole validated config: the task, the seed and the five sections."""

    task: Annotated[Task, BeforeValidator(_normalise_name)] = "segmentation"
    seed: int = Field(default=0, ge=0, lt=2**32)
    data: DataConfig
    model: ModelConfig = ModelConfig()
    method: MethodConfig = MethodConfig()
    train: TrainConfig = TrainConfig()
    predict: PredictConfig = PredictConfig()
