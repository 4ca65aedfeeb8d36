"""The keys of a config, their types and their limits.

The manual's reference is made from the keys' docstrings. A model family and a method each override
these defaults with their own, in `agriuq.methods.defaults`.
"""

import re
from contextlib import suppress
from fractions import Fraction
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

IGNORE = 255
"""The ignore index, which losses and metrics skip. It is also a class map's nodata value."""

NO_AUGMENTATION = "none"
"""The value of `train.augmentation` under which training sees the images as they are."""
MAX_SIDE = 4096
"""The largest side, in pixels, of what a network sees at once."""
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


def as_number_list(value: Any) -> Any:
    """Turn `"3,2,1"` or a single integer into a list, for pydantic to validate."""
    if isinstance(value, str):
        return re.split(r"[\s,;]+", value.strip())
    return [value] if isinstance(value, int) else value


def as_list_of_values(value: Any) -> Any:
    """Turn a single value into a list of one, and nothing into an empty list."""
    if value is None:
        return []
    return value if isinstance(value, list | tuple) else [value]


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


_NAME = BeforeValidator(_normalise_name)
_NAMES = BeforeValidator(_normalise_names)
MaskCode = Annotated[int | Colour, BeforeValidator(_mask_code)]
BandNumbers = Annotated[
    list[Annotated[int, Field(ge=1)]],
    Field(min_length=1, max_length=MAX_BANDS),
    BeforeValidator(as_number_list),
]
Name = Annotated[str, _NAME]
Role = Literal[
    "mlp", "attention", "attention_out", "decoder", "decoder_attention", "decoder_mlp", "head"
]
Patterns = Annotated[list[Annotated[str, Field(min_length=1)]], BeforeValidator(as_list_of_values)]
SplitName = Literal["train", "val", "test"]
Task = Literal["segmentation", "classification"]
VegetationIndex = Literal["exg", "ndvi"]


class Section(BaseModel):
    """The base of the config and its sections, which are immutable and refuse unknown keys."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _empty_is_default(cls, value: Any) -> Any:
        return {} if value is None else value


class DataConfig(Section):
    """The `data` section: where the labelled images are, and how to read and split them."""

    format: Name = "folder"
    """The labels' format: `folder`, `coco`, `labelme`, `yolo`, `voc`, `geo`, `growliflower`,
    `bup20`, or `class_folders` for classification."""
    root: str
    """The dataset's folder."""
    images: str | None = None
    """The images' folder, or the orthomosaic in `geo`. By default it is found in the root."""
    labels: str | list[str] | None = None
    """The labels' folder or file, found likewise. `geo` takes a layer or a list of layers too.
    Beside `points`, `[]` says that there are no others."""
    points: str | None = None
    """A point on each plant: a layer in `geo`, or else a folder with a CSV, GeoJSON or labelme file
    for each photo. They are complete inside `outline`, or else in the whole image."""
    point_class: str | None = None
    """The class of the points that name none. By default it is `plant`, or the only one."""
    outline: str | None = None
    """In `geo`, the file or layer of the labelled area. By default it is detected."""
    column: str | None = None
    """In `geo` and for `points`, the column that holds the class. By default it is detected."""
    classes: dict[str, MaskCode] | None = Field(default=None, min_length=2, max_length=IGNORE)
    """Lines `name: mask value or colour`, the background first, or a list of names for the values
    0, 1, 2 and so on. Only `folder` needs it, since the other formats name their classes."""
    ignore: list[Annotated[int | Colour | str, BeforeValidator(_code_or_label)]] = []
    """The mask values, colours or labels to leave out. Three numbers are one colour."""
    undrawn: Annotated[Literal["auto", "background", "ignore"], _NAME] = "auto"
    """Whether a pixel that no shape covers is `background`, or is left out with `ignore`."""
    unlabelled: Annotated[Literal["auto", "background", "skip"], _NAME] = "auto"
    """Whether a photo on which nothing is drawn is `background`, or is left out with `skip`."""
    bands: BandNumbers | None = None
    """The bands to learn from, from 1, red, green and blue first. By default, all but alpha."""
    nodata: float | None = None
    """The value of all bands in an empty pixel. With -1, a flat border counts as field."""
    held_out: Annotated[list[str], BeforeValidator(as_list_of_values)] = []
    """The classes that training never sees, for `ood` to treat as out of distribution."""
    mask_orientation: Annotated[Literal["auto", "upright", "stored", "label_studio"], _NAME] = (
        "auto"
    )
    """Whether masks were drawn after a photo's EXIF rotation (`upright`) or before it (`stored`).
    `label_studio` reads a COCO file's points as shares of the upright photo."""
    ground_resolution: float | None = Field(default=None, gt=0)
    """The ground sampling distance in metres per pixel. It wins over the images' georeference."""
    scale: Annotated[float | Literal["auto"] | None, BeforeValidator(_scale)] = None
    """The factor, from 1/16 to 4, by which images are resampled for the model. With `auto` the
    plan chooses it, and with null nothing is ever resampled."""
    splits: dict[SplitName, Patterns] | None = None
    """A fixed split, in place of any other: for `train`, `val` and `test`, a list of image names,
    wildcards, or COCO image ids such as `283-344`. Other images are left out."""
    split_seed: int | None = Field(default=None, ge=0, lt=2**32)
    """The seed of a random split. By default it is `seed`."""
    group: str | None = Field(default=None, min_length=1, max_length=200)
    """Which images stay in one split: `date`, `folder`, or a regular expression for the path."""
    block: int | None = Field(default=None, ge=16, le=4096)
    """The side of an orthomosaic's blocks in pixels: by default 512, or less if too few fit."""
    train_images: int | None = Field(default=None, ge=1)
    """Train on only this many images. A larger subset contains every smaller one."""
    strokes: bool = False
    """Whether lines and points are labels too, and what is not drawn is unlabelled."""
    draft: Annotated[VegetationIndex | None, _NAME] = None
    """The vegetation index that drafts soil and plant: `exg` or `ndvi`."""
    draft_bands: BandNumbers | None = None
    """The draft's bands, from 1: red, green and blue, or red and near infrared."""
    draft_range: Annotated[tuple[float, float] | None, BeforeValidator(as_number_list)] = None
    """The two values of the index between which the draft is doubtful. `init` measures them."""
    draft_gain: float | None = Field(default=None, gt=0, le=10)
    """For `exg`, the gain on green that takes a colour cast out of the soil. `init` measures it."""
    band_names: Annotated[list[str] | None, _NAMES] = Field(
        default=None, min_length=1, max_length=MAX_BANDS
    )
    """Each band's role in the files' order. By default the bands' descriptions give them."""
    windows: str | None = None
    """The GeoPackage or folder of check windows, which then alone calibrate and score the run."""
    flights: str | None = None
    """In a season's project, the folder with the labels of each orthomosaic in `images`."""

    @property
    def is_weak(self) -> bool:
        """Whether the labels are strokes or a draft, which can teach a model but not judge it."""
        return self.strokes or self.draft is not None

    @property
    def has_only_points(self) -> bool:
        """Whether the config says that no masks or polygons are to be read beside the points."""
        return self.points is not None and self.labels == []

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

    @field_validator("splits")
    @classmethod
    def _train_and_another(cls, value: dict[str, list[str]] | None) -> Any:
        if value is not None and not (
            value.get("train") and (value.get("val") or value.get("test"))
        ):
            raise ValueError("list the images of train, and those of val, test or both")
        return value

    @model_validator(mode="after")
    def _one_way_to_split(self) -> Self:
        if self.splits and self.group:
            raise ValueError("splits fixes the split and group draws one. Remove one of the two")
        if self.splits and self.is_judged_by_windows:
            raise ValueError("check windows judge a run on these labels. Remove splits")
        return self

    @model_validator(mode="after")
    def _codes_are_distinct(self) -> Self:
        if self.format not in NAMING_FORMATS and not self.points:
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
    """`vit`, `lite`, `segformer`, `mask2former`, `eomt` or `smp`; in classification also `hf` or
    `timm`."""
    weights: str | None = None
    """A name on the hub, a folder, an encoder of `smp`, or null for random weights."""
    architecture: Name | None = None
    """The architecture for `smp`, and with random weights also for `lite`, `hf` and `timm`."""
    options: dict[str, Any] = {}
    """Keys of the transformers config, such as `hidden_size`, or arguments for smp or timm."""
    shrink: float = Field(default=1, ge=0.5, le=4)
    """For `vit`, how many times smaller the encoder sees the image. 1.5 halves the cost, and under
    1 enlarges the image, which helps with small plants."""


class MethodConfig(Section):
    """The `method` section: the uncertainty method and its hyperparameters.

    A method ignores the keys that it has no use for.
    """

    name: Name = "st_lora"
    """The method, which decides what differs between members and how they arise."""
    members: int = Field(default=4, ge=1, le=128)
    """The number of predictions that are averaged."""
    rank: int = Field(default=8, ge=1)
    """The rank r of the low-rank factors, which is clipped to a layer's size."""
    alpha: float | None = Field(default=None, gt=0)
    """LoRA's α, in `st_lora` and `lora`. By default it is the rank."""
    dropout: float = Field(default=0.1, ge=0, lt=1)
    """The dropout on the adapters of `st_lora` and `lora`, and the p of `mc_dropout`."""
    targets: Annotated[list[Role], _NAMES] = ["mlp", "decoder"]
    """The kinds of layer to adapt: any of `mlp`, `attention`, `attention_out`, `decoder`, its
    halves `decoder_attention` and `decoder_mlp`, and `head`, which is the class layer."""
    target_modules: Patterns = []
    """Further layers to adapt, by the names of their modules, such as `decoder.*.q_proj` or `*`."""
    full_modules: Patterns = []
    """The modules, such as `decoder`, that train in full at `train.head_lr`, as the class layer."""
    eval_mode: bool = False
    """Whether the pretrained network trains in evaluation mode: without its own dropout and
    stochastic depth, and with BatchNorm's statistics fixed. Adapters keep their dropout."""
    blocks: int | None = Field(default=None, ge=1)
    """Adapt only this many last blocks of the encoder, or all with null."""
    dropped_cycles: int = Field(default=1, ge=0, le=64)
    """The number of initial cycles that give no snapshot."""
    first_cycle: float | None = Field(default=None, gt=0, lt=1)
    """The share of the steps for one long dropped cycle. Null gives cycles of equal length."""
    policies: Annotated[list[str], _NAMES, Field(min_length=1)] = ["basic"]
    """The members' augmentation policies. Further members get their pairs, then triples."""
    gain: float = Field(default=10.0, gt=0)
    """The gain of A's Xavier initialisation, in `lora_ensemble` and `euler_lora`."""
    sigma: float = Field(default=0.1, ge=0, le=10)
    """The σ of `sve`, `euler_lora`, `singular_bnn`, `batch_ensemble` and `mean_field`."""
    adapters: int = Field(default=1, ge=1, le=64)
    """For `euler_lora`, the number of adapters that the draws are divided among."""
    euler_steps: int = Field(default=2, ge=1, le=64)
    """For `euler_lora`, the number T of steps in the output projection."""
    kl_weight: float = Field(default=0.01, ge=0)
    """The weight β of the KL term."""
    kl_warmup: float = Field(default=0.5, ge=0, le=1)
    """The share of the steps over which β rises from 0."""
    from_scratch: bool = False
    """Whether `singular_bnn` and `mean_field` train without W₀, as they do with null weights."""
    spectral_bound: float | None = Field(default=3.0, gt=0)
    """The bound on a layer's spectral norm in `ddu`. Null scales every layer to a norm of 1."""


def _class_weights(value: Any) -> Any:
    """Parse `train.class_weights`: none, `balanced`, or a positive weight for each class."""
    if value is None or _normalise_name(value) == "none":
        return None
    if _normalise_name(value) == "balanced":
        return "balanced"
    if isinstance(value, dict) and all(type(w) in (int, float) and w > 0 for w in value.values()):
        return value
    raise ValueError("write balanced, or lines `class: weight` with weights above 0")


def _centres(value: Any) -> Any:
    """Parse `train.centres`: none, `auto`, or a σ for each class."""
    if isinstance(value, dict):
        return value or None
    if value is None or value is False or _normalise_name(value) == "none":
        return None
    if _normalise_name(value) == "auto":
        return "auto"
    raise ValueError("write auto, none, or lines `class: σ in pixels`")


def _pipeline(value: Any) -> Any:
    """Parse `train.augmentation`: `none`, or policies in a list or joined by commas or by `+`."""
    if isinstance(value, bool):
        raise ValueError("write none, or a list of policies")
    names = _normalise_names(value.replace("+", ",") if isinstance(value, str) else value)
    if isinstance(names, list) and NO_AUGMENTATION in names and len(names) > 1:
        raise ValueError("write none alone, or a list of policies without it")
    return names


class TrainConfig(Section):
    """The `train` section: the training length, batches, optimiser and loss."""

    steps: int | None = Field(default=None, ge=1, le=10_000_000)
    """The total number of steps over all cycles or runs. It wins over `epochs`."""
    epochs: int = Field(default=100, ge=1, le=100_000)
    """The length of training where `steps` is not set. An epoch takes one crop of each image."""
    restart_epochs: int | None = Field(default=None, ge=1)
    """The epochs between warm restarts, for any method. The rate then changes once in an epoch, and
    snapshots lie this far apart, counted back from the end of training."""
    batch_size: int = Field(default=4, ge=1, le=1024)
    """The number of crops in a step."""
    crop: int = Field(default=224, ge=32, le=MAX_SIDE)
    """The side of a training crop at the working scale. A classifier resizes each photo to it."""
    whole_images: bool = False
    """Whether to train on whole images of any shape, in place of crops."""
    lr: float = Field(default=2e-4, gt=0)
    """The peak learning rate of adapters, and of pretrained layers that train in full."""
    head_lr: float = Field(default=3e-3, gt=0)
    """The peak learning rate of the class layer and a new decoder."""
    min_lr: float | None = Field(default=None, ge=0)
    """The rate to which both are annealed, by default 1% of each. At their peak, it is constant."""
    weight_decay: float = Field(default=0.0, ge=0)
    """The decoupled weight decay, as in AdamW."""
    clip: float | None = Field(default=1.0, gt=0)
    """The largest norm of the gradient, or null for no clipping."""
    class_weights: Annotated[
        Literal["balanced"] | dict[str, float] | None, BeforeValidator(_class_weights)
    ] = None
    """The classes' weights in the loss, such as `{weed: 3}`. `balanced` takes the inverse of each
    class's share, up to 50 times the commonest class's weight."""
    rare_sampling: float = Field(default=0.0, ge=0, le=1)
    """The share of the crops that are centred near a class which is drawn evenly from all."""
    loss: Name = "cross_entropy"
    """The loss on the classes: `cross_entropy`, `dice`, or one from `agriuq.register_loss`."""
    dice: float = Field(default=0.0, ge=0)
    """The weight of a Dice loss beside cross-entropy. Classifiers, Mask2Former and EoMT ignore
    it."""
    augmentation: Annotated[list[str] | None, BeforeValidator(_pipeline)] = Field(
        default=None, min_length=1
    )
    """One pipeline for the whole run: a list of policies in their order, or `none`. It replaces
    `method.policies`, the flips and quarter turns, and the defaults of the next three keys."""
    exposure: float = Field(default=0.0, ge=0, le=8)
    """Half of the crops are darkened by up to this many stops, or brightened by half as many."""
    colour_cast: float = Field(default=0.0, ge=0, le=3)
    """A quarter of the crops get a cast, which changes a band by up to this share."""
    distortion: float = Field(default=0.0, ge=0, le=1)
    """The chance of each of a cloud's shadow, haze, another gamma, softness and JPEG."""
    centres: Annotated[
        Literal["auto"] | dict[str, Annotated[float, Field(ge=0.5, le=256)]] | None,
        BeforeValidator(_centres),
    ] = None
    """The classes whose plants' centres are learnt, each with the σ of its Gaussian at the working
    scale, such as `{maize: 3}`, or `none`. With `auto`, the plan follows the labels."""
    cutmix: float = Field(default=0.0, ge=0, le=1)
    """The chance that a crop gets a box of another one, with its labels (CutMix)."""
    reproducible: bool = False
    """Whether to use only deterministic kernels, and refuse a model that needs another."""
    workers: int | None = Field(default=None, ge=0, le=256)
    """The number of processes that prepare batches: by default up to 8 on CUDA, and else 0."""
    precision: Annotated[Literal["auto", "fp32", "bf16"], _NAME] = "auto"
    """`fp32` or `bf16`. `auto` is bf16 where the device has it, except for `lite` on a CPU."""
    tensorboard: bool = False
    """Whether to log the training curves for TensorBoard, which needs the extra `tensorboard`."""

    @property
    def has_basic_augmentation(self) -> bool:
        """Whether crops are flipped and turned, and a classifier's photos are zoomed."""
        return self.augmentation is None or "basic" in self.augmentation


def widest_overlap(tile: int) -> int:
    """Return the largest overlap, in pixels, allowed between sliding-window tiles of this side."""
    return tile * 3 // 4


class PredictConfig(Section):
    """The `predict` section: the sliding window, sampling, and whether calibration is used."""

    tile: int = Field(default=512, ge=32, le=MAX_SIDE)
    """The side of a tile at the working scale. With many classes, a default of 512 becomes 256."""
    overlap: int | None = Field(default=None, ge=0)
    """The pixels that neighbouring tiles share, up to ¾ of a tile. Less is faster."""
    overlap_share: float = Field(default=3 / 8, ge=0, le=3 / 4)
    """The overlap as a share of the tile, up to 128 pixels, where `overlap` is not set."""
    deterministic: bool = False
    """Whether to use the mean weights of stochastic layers."""
    views: Literal[1, 2, 4, 8] = 1
    """Test-time augmentation: 2 adds a mirror image, 4 is the quarter turns, and 8 is both."""
    calibrated: bool = True
    """Whether to use what `calibrate` stored in the run."""
    resample: bool = True
    """Whether to bring an input with a known ground sampling distance to the training images'."""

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

    task: Annotated[Task, _NAME] = "segmentation"
    """`segmentation`, or `classification`, which the format `class_folders` implies."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """The seed of the split, new weights, crops, augmentation and dropout."""
    data: DataConfig
    model: ModelConfig = ModelConfig()
    method: MethodConfig = MethodConfig()
    train: TrainConfig = TrainConfig()
    predict: PredictConfig = PredictConfig()
