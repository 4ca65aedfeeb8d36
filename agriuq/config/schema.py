"""The keys of a config, their types and their limits.

A model family and a method each lay their own defaults over these; `methods.recipe` does that.
"""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

IGNORE = 255
"""The label of a pixel that counts for nothing, and the nodata value of a class map."""

MAX_BANDS = 512
NAMING_FORMATS = ("coco", "labelme", "yolo", "voc", "geo")
"""Their files call classes by name, so a config need not list them."""

Colour = tuple[int, int, int]


def _mask_code(value: Any) -> int | Colour:
    """A mask value such as 1, or a colour such as [0, 255, 0], (0, 255, 0) or "#00ff00"."""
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
    is_label = isinstance(value, str) and not re.fullmatch(r"#\w*|[\d\W]*", value)
    return value if is_label else _mask_code(value)


def _numbers(value: Any) -> Any:
    if isinstance(value, str):
        return re.split(r"[\s,;]+", value.strip())
    return [value] if isinstance(value, int) else value


def _name(value: Any) -> Any:
    return value.strip().lower().replace("-", "_") if isinstance(value, str) else value


def _names(value: Any) -> Any:
    items = value.split(",") if isinstance(value, str) else value
    return [_name(item) for item in items] if isinstance(items, list | tuple) else items


MaskCode = Annotated[int | Colour, BeforeValidator(_mask_code)]
BandNumbers = Annotated[
    list[Annotated[int, Field(ge=1)]],
    Field(min_length=1, max_length=MAX_BANDS),
    BeforeValidator(_numbers),
]
Name = Annotated[str, BeforeValidator(_name)]
Role = Literal["mlp", "attention", "attention_out", "decoder"]
Task = Literal["segmentation", "classification"]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @model_validator(mode="before")
    @classmethod
    def _empty_is_default(cls, value: Any) -> Any:
        return {} if value is None else value


class DataConfig(Section):
    format: Name = "folder"
    root: str
    images: str | None = None
    labels: str | None = None
    outline: str | None = None
    column: str | None = None
    classes: dict[str, MaskCode] | None = Field(default=None, min_length=2, max_length=IGNORE)
    ignore: list[Annotated[int | Colour | str, BeforeValidator(_code_or_label)]] = []
    undrawn: Annotated[Literal["auto", "background", "ignore"], BeforeValidator(_name)] = "auto"
    bands: BandNumbers | None = None
    held_out: list[str] = []
    mask_orientation: Annotated[Literal["auto", "upright", "stored"], BeforeValidator(_name)] = (
        "auto"
    )
    ground_resolution: float | None = Field(default=None, gt=0)
    split_seed: int | None = Field(default=None, ge=0, lt=2**32)
    group: str | None = Field(default=None, min_length=1, max_length=200)
    block: int | None = Field(default=None, ge=16, le=4096)
    train_images: int | None = Field(default=None, ge=1)

    @property
    def task(self) -> Task:
        """The task that this format holds labels for."""
        return "classification" if self.format == "class_folders" else "segmentation"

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
        several = isinstance(value, list) and [type(item) for item in value] != [int] * 3
        return value if several else [value]

    @field_validator("held_out", mode="before")
    @classmethod
    def _one_name_or_several(cls, value: Any) -> Any:
        return [] if value is None else value if isinstance(value, list) else [value]

    @model_validator(mode="after")
    def _codes_are_distinct(self) -> Self:
        if self.format not in NAMING_FORMATS:
            for code in self.ignore:
                _mask_code(code)
        owners: dict[int | Colour | str, str] = {}
        ignored = [("data.ignore", code) for code in self.ignore]
        for name, code in [*(self.classes or {}).items(), *ignored]:
            if owners.setdefault(code, name) != name:
                raise ValueError(f"{owners[code]} and {name} both have {code}. Give each its own")
        return self


class ModelConfig(Section):
    family: Name = "vit"
    weights: str | None = None
    architecture: Name | None = None
    options: dict[str, Any] = {}
    shrink: float = Field(default=1, ge=0.5, le=4)


class MethodConfig(Section):
    name: Name = "st_lora"
    members: int = Field(default=4, ge=1, le=128)
    rank: int = Field(default=8, ge=1)
    alpha: float | None = Field(default=None, gt=0)
    dropout: float = Field(default=0.1, ge=0, lt=1)
    targets: Annotated[list[Role], BeforeValidator(_names)] = ["mlp", "decoder"]
    blocks: int | None = Field(default=None, ge=1)
    dropped_cycles: int = Field(default=1, ge=0, le=64)
    policies: Annotated[list[str], BeforeValidator(_names), Field(min_length=1)] = ["basic"]
    gain: float = Field(default=10.0, gt=0)
    sigma: float = Field(default=0.1, ge=0, le=10)
    adapters: int = Field(default=1, ge=1, le=64)
    euler_steps: int = Field(default=2, ge=1, le=64)
    kl_weight: float = Field(default=0.01, ge=0)
    kl_warmup: float = Field(default=0.5, ge=0, le=1)
    from_scratch: bool = False
    spectral_bound: float = Field(default=3.0, gt=0)


def _class_weights(value: Any) -> Any:
    if value is None or _name(value) in ("none", "balanced"):
        return None if _name(value) == "none" else _name(value)
    if isinstance(value, dict) and all(type(w) in (int, float) and w > 0 for w in value.values()):
        return value
    raise ValueError("write balanced, or lines `class: weight` with weights above 0")


class TrainConfig(Section):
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
    precision: Annotated[Literal["auto", "fp32", "bf16"], BeforeValidator(_name)] = "auto"


def widest_overlap(tile: int) -> int:
    return tile * 3 // 4


class PredictConfig(Section):
    tile: int = Field(default=512, ge=32, le=4096)
    overlap: int | None = Field(default=None, ge=0)
    deterministic: bool = False
    calibrated: bool = True

    @model_validator(mode="after")
    def _overlap_fits(self) -> Self:
        if self.overlap is not None and self.overlap > widest_overlap(self.tile):
            raise ValueError(
                f"an overlap of {self.overlap} is too much for tiles of {self.tile}. "
                f"Keep it to {widest_overlap(self.tile)} or less"
            )
        return self


class Config(Section):
    task: Annotated[Task, BeforeValidator(_name)] = "segmentation"
    seed: int = Field(default=0, ge=0, lt=2**32)
    data: DataConfig
    model: ModelConfig = ModelConfig()
    method: MethodConfig = MethodConfig()
    train: TrainConfig = TrainConfig()
    predict: PredictConfig = PredictConfig()
