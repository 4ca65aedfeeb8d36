"""The training plan: the settings that short rules derive from a dataset's fingerprint.

`docs/topics/training.md` states the rules. None of them touches a key that the user has set.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from agriuq.classes import Class
from agriuq.config.parsing import apply_overrides, flatten
from agriuq.config.schema import MAX_SIDE, Config
from agriuq.datasets.base import Dataset, Example, Sample
from agriuq.datasets.check.checks import (
    DatasetReport,
    DividedDataset,
    Keep,
    divide_dataset,
    read_dataset,
)
from agriuq.datasets.fingerprint import ClassColours, ColourPair, Fingerprint, Stand
from agriuq.errors import UserError
from agriuq.methods.defaults import with_affordable_tile
from agriuq.models.table import FAMILIES
from agriuq.progress import duration
from agriuq.shifts.variation import cast_strength
from agriuq.training.building import seconds_per_step, training_hardware
from agriuq.training.centres import centre_sigmas

_SCALES = 1 / 16, 0.09, 0.125, 0.18, 0.25, 0.35, 0.5, 0.7
"""The working scales below 1 that are chosen from. Each has about half the pixels of the next."""
_NARROWEST_OBJECT, _SHORTEST_SIDE = 20, 224
"""What shrinking must leave of the narrowest class's objects and of an image, in pixels."""
_CROP_SHARES = 1 / 2, 3 / 4
_SMALLEST_TILE = 32
_PIXELS_FOR_DEFAULT_STEPS, _MOST_STEPS = 35e6, 2
"""The labelled pixels that the default steps suit, and the largest factor on those steps."""
_DRAFT_STEPS = 1 / 4
"""The share of the usual steps that a draft without strokes gets."""
_RARE_SHARE, _RARE_SAMPLING = 0.01, 0.25
_FEWEST_RARE_IMAGES = 3
_COUNTING_SCALES = *_SCALES, 1.0, 1.4, 2.0
_LEAST_SPACING = 28
"""What the working scale must leave of the distance between clicked plants, in pixels."""
_SIGMA_OF_SPACING, _SIGMA_OF_RADIUS, _SIGMA_OF_CROP, _LEAST_SIGMA = 1 / 7, 1 / 2, 1 / 8, 2
"""σ is the smallest of those three shares, but no less than a decoder can draw."""
_FEWEST_OUTLINES, _TOUCHING_SHARE = 100, 1 / 4
"""The outlined plants that a class needs for centres, and the share of them that must touch.

A watershed counts plants that stand apart better, and takes nothing from the learning of cover.
"""
_BRIEF_STEPS, _BRIEF_CROP, _BRIEF_BATCH, _BRIEF_RARE_SAMPLING = 400, 96, 16, 0.6
"""The training of `lite` on strokes."""
_COUNTING_CROP, _COUNTING_BATCH = 96, 12
_CLICKS_FOR_DEFAULT_STEPS, _MOST_COUNTING_STEPS = 400, 4
"""The clicks that the default steps suit, and the largest factor on those steps."""


@dataclass(frozen=True)
class Choice:
    """The value that a rule gives to one config key, with its reason."""

    key: str
    value: Any
    reason: str


@dataclass(frozen=True)
class Plan:
    """A config that is ready to train, with the choices that completed it."""

    config: Config
    choices: Sequence[Choice] = ()

    def choosing(self, *choices: Choice) -> "Plan":
        """Return the plan with those choices added."""
        settings = self.config.model_dump(mode="json")
        config = Config(**apply_overrides(settings, [(c.key, c.value) for c in choices]))
        return Plan(config, [*self.choices, *choices])

    @property
    def reasons(self) -> dict[str, str]:
        """The reason for each key that a rule has set."""
        return {choice.key: choice.reason for choice in self.choices}

    def describe(self) -> str:
        """Return the lines that tell a user what was chosen and why, which may be none."""
        values = flatten(self.config.model_dump(mode="json"))
        lines = [f"  {key}={_typed(values[key])}: {why}" for key, why in self.reasons.items()]
        return "\n".join(["The plan, in which any key that you set wins:", *lines]) if lines else ""


def _typed(value: float | dict[str, float]) -> str:
    """Return a value as a user would type it."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name}: {number:g}" for name, number in value.items()) + "}"
    return f"{value:g}"


def make_plan(
    config: Config,
    data: DividedDataset,
    user_keys: Collection[str] | None,
    keep: Keep | None = None,
) -> tuple[Plan, DatasetReport]:
    """Read and check a dataset, and return the plan for it with its report.

    `user_keys` are the dotted keys that the user set, and None stands for all. `keep` is that of
    `read_dataset`. The working scale is chosen first, so that each image is decoded only once.
    """
    is_free = partial(are_unset, user_keys)
    dataset, classes = data.dataset, data.dataset.classes
    plan, fingerprint = Plan(config), None
    fits_crop = config.task == "segmentation" and is_free("train.crop")
    needs_labels = config.data.scale == "auto" or config.train.centres is not None
    if needs_labels or fits_crop or config.train.whole_images or dataset.clicked:
        fingerprint = Fingerprint.of(data.splits.get("train", []), len(classes), dataset.clicked)
    stands = fingerprint.stands if fingerprint else {}
    clicked = {label: stand for label, stand in stands.items() if label in dataset.clicked}
    if config.data.scale == "auto":
        plan = plan.choosing(choose_working_scale(config, fingerprint, dataset, clicked))
    scale = plan.config.data.scale or 1
    assert isinstance(scale, float | int)
    report, colour_choices = read_colours(plan.config, data, user_keys, keep)
    if config.task == "segmentation" and not report.errors:
        counts = report.counts["train"]
        is_brief = (
            bool(dataset.strokes and not clicked and config.model.family == "lite")
            and not config.train.whole_images
            and is_free("train.steps", "train.epochs", "train.crop", "train.batch_size")
        )
        if fingerprint and config.train.whole_images:
            if is_free("predict.tile", "predict.overlap"):
                plan = plan.choosing(choose_whole_tile(scale * fingerprint.shape[1]))
        elif clicked and config.model.family == "lite" and not _has_drawn_cover(dataset):
            if is_free("train.crop", "train.batch_size"):
                plan = plan.choosing(*choose_counting_crop())
        elif is_brief:
            plan = plan.choosing(*choose_brief_training())
        elif fingerprint and is_free("train.crop", "predict.tile", "predict.overlap"):
            plan = plan.choosing(*choose_crop(config, scale * fingerprint.shape[1]))
        if config.train.steps and not is_brief and is_free("train.steps", "train.epochs"):
            pixels = counts.sum() * scale**2
            options = [choose_counting_steps(config.train.steps, clicked)] if clicked else []
            if dataset.has_cover:
                options.append(choose_steps(config.train.steps, pixels, dataset))
            plan = plan.choosing(*sorted(options, key=attrgetter("value"))[-1:])
        if is_free("train.rare_sampling") and dataset.has_cover:
            rare = choose_rare_sampling(counts, dataset)
            plan = plan.choosing(replace(rare, value=_BRIEF_RARE_SAMPLING) if is_brief else rare)
    if config.train.centres == "auto":
        plan = with_centres(plan, stands, dataset, scale)
    if not report.errors:
        require_learnable_centres(plan.config, stands if fingerprint else None, dataset)
    plan = plan.choosing(*colour_choices)
    if is_free("predict.tile") and not config.train.whole_images:
        plan = replace(plan, config=with_affordable_tile(plan.config, len(classes)))
    return plan, report


def read_colours(
    config: Config, data: DividedDataset, user_keys: Collection[str] | None, keep: Keep | None
) -> tuple[DatasetReport, list[Choice]]:
    """Read a dataset as `read_dataset` does, and lower `train.colour_cast` if it calls for that."""
    if not (config.train.colour_cast and are_unset(user_keys, "train.colour_cast")):
        return read_dataset(config, data, keep), []
    colours = ClassColours([sample.name for sample in data.splits.get("train", [])])

    def keep_colours(sample: Sample, example: Example) -> None:
        colours.add(sample, example)
        if keep:
            keep(sample, example)

    report = read_dataset(config, data, keep_colours)
    pair = colours.closest_pair()
    return report, list(choose_colour_cast(config.train.colour_cast, pair, report)) if pair else []


def are_unset(user_keys: Collection[str] | None, *keys: str) -> bool:
    """Tell whether the user has set none of these keys. `user_keys` of None stands for all."""
    return user_keys is not None and not any(key in user_keys for key in keys)


def count_steps(config: Config, report: DatasetReport) -> int:
    """Return the steps of a training: `train.steps`, or else as many as its epochs take.

    Under `train.restart_epochs` an epoch is a whole number of steps, as the rate follows epochs.
    """
    train, images = config.train, len(report.splits["train"])
    if train.restart_epochs:
        return train.steps or train.epochs * math.ceil(images / train.batch_size)
    return train.steps or math.ceil(train.epochs * images / train.batch_size)


def _has_drawn_cover(dataset: Dataset) -> bool:
    """Tell whether a dataset's classes were drawn, and are not just markers or a draft."""
    return dataset.has_cover and dataset.strokes != 0


def choose_working_scale(
    config: Config, fingerprint: Fingerprint | None, dataset: Dataset, clicked: Mapping[int, Stand]
) -> Choice:
    """Return the largest of the scales that the clicks and the drawn classes call for."""
    spaced = [(s.spacing, dataset.classes[label].name) for label, s in clicked.items() if s.spacing]
    options = [choose_counting_scale(*min(spaced))] if spaced else []
    if dataset.has_cover and not config.data.is_weak:
        options.append(choose_scale(fingerprint, dataset.classes, config.train.crop))
    elif _has_drawn_cover(dataset) or not options:
        options.append(Choice("data.scale", 1.0, "these labels show no outlines to measure."))
    return max(options, key=attrgetter("value"))


def choose_counting_scale(spacing: float, name: str) -> Choice:
    """Shrink or enlarge the images until the closest plants stand just far enough apart."""
    suited = (scale for scale in _COUNTING_SCALES if scale * spacing >= _LEAST_SPACING)
    reason = (
        f"the points of {name} lie about {spacing:.0f} pixels apart, and {_LEAST_SPACING} or a "
        "little more suit the model."
    )
    return Choice("data.scale", next(suited, _COUNTING_SCALES[-1]), reason)


def choose_counting_crop() -> Iterator[Choice]:
    """Take many small crops, since a plant is recognised by what lies close to it."""
    yield Choice("train.crop", _COUNTING_CROP, "it holds a plant with its neighbours.")
    yield Choice("train.batch_size", _COUNTING_BATCH, "the crops are small.")


def choose_brief_training() -> Iterator[Choice]:
    """Take few steps on small crops, since more bring a run from strokes no gain."""
    yield Choice("train.steps", _BRIEF_STEPS, "what the strokes show is quickly learnt.")
    yield Choice("train.crop", _BRIEF_CROP, "small crops waste less on bare soil.")
    yield Choice("train.batch_size", _BRIEF_BATCH, "the crops are small.")


def _more_steps(usual: int, factor: float) -> int:
    """Return the usual steps times a factor, rounded up to tens unless that is 1."""
    return usual if factor == 1 else 10 * math.ceil(factor * usual / 10)


def choose_counting_steps(usual: int, clicked: Mapping[int, Stand]) -> Choice:
    """Raise the steps with the square root of the number of clicks, up to a limit."""
    clicks = sum(stand.plants for stand in clicked.values())
    factor = min(max(math.sqrt(clicks / _CLICKS_FOR_DEFAULT_STEPS), 1), _MOST_COUNTING_STEPS)
    steps = _more_steps(usual, factor)
    return Choice("train.steps", steps, f"{clicks} plants with a point were measured.")


def with_centres(plan: Plan, stands: Mapping[int, Stand], dataset: Dataset, scale: float) -> Plan:
    """Choose the classes whose centres are learnt, and each one's σ at the working scale.

    They are those with clicks or, if none has, those whose outlines touch. A user's own
    network gets further outputs only for clicks, since its function may take their number for that
    of the classes.
    """
    config = plan.config
    takes_outlines = not (dataset.clicked or FAMILIES[config.model.family].is_plain)
    sigmas = {}
    for label, stand in stands.items():
        is_closed = stand.plants >= _FEWEST_OUTLINES and (
            stand.touching >= _TOUCHING_SHARE * stand.plants
        )
        if label in dataset.clicked or (takes_outlines and is_closed):
            limits = (
                _SIGMA_OF_CROP * config.train.crop,
                _SIGMA_OF_SPACING * scale * (stand.spacing or math.inf),
                _SIGMA_OF_RADIUS * scale * (stand.radius or math.inf),
            )
            sigmas[dataset.classes[label].name] = round(max(min(limits), _LEAST_SIGMA), 1)
    if not sigmas:
        return replace(plan, config=plan.choosing(Choice("train.centres", None, "")).config)
    reason = "the labels show single plants, and σ follows from their spacing and size."
    return plan.choosing(Choice("train.centres", sigmas, reason))


def require_learnable_centres(
    config: Config, stands: Mapping[int, Stand] | None, dataset: Dataset
) -> None:
    """Raise `UserError` if a class would be counted that the measured `stands` do not show."""
    sigmas = centre_sigmas(config.train, dataset.classes)
    for label in sigmas:
        if stands is not None and label not in stands:
            raise UserError(
                f"train.centres: the training labels show no single plant of "
                f"{dataset.classes[label].name}. Give data.points, or take it out of that key."
            )
    if not (sigmas or dataset.has_cover):
        raise UserError(
            f"{config.data.points} is all that this run could learn from, but it would learn no "
            "centres. Put points on the training images, and remove any train.centres."
        )


def choose_scale(fingerprint: Fingerprint | None, classes: Sequence[Class], crop: int) -> Choice:
    """Shrink the images for as long as the narrowest class stays visible and they hold a crop."""
    widths = fingerprint.widths if fingerprint else [None] * len(classes)
    named = [(width, entry.name) for width, entry in zip(widths, classes, strict=True) if width]
    if not (fingerprint and named):
        return Choice("data.scale", 1.0, "the labels show no border between classes to measure.")
    width, name = min(named)
    short, long = fingerprint.shape
    for_objects, for_images = _NARROWEST_OBJECT / width, max(crop, _SHORTEST_SIDE) / short
    scale = next((s for s in _SCALES if s >= max(for_objects, for_images)), 1.0)
    reason = f"the narrowest class, {name}, is about {width:.0f} pixels wide"
    if for_images > for_objects:
        reason += f", and images of {long} × {short} must still hold a crop."
    else:
        reason += f", and is not shrunk below {_NARROWEST_OBJECT}."
    return Choice("data.scale", scale, reason)


def choose_crop(config: Config, longer_side: float) -> Iterator[Choice]:
    """Take a smaller crop where that holds a whole image, and a tile that stays equal to it."""
    usual = config.train.crop
    crop = next((round(s * usual) for s in _CROP_SHARES if s * usual >= longer_side), usual)
    if crop == usual:
        yield Choice("train.crop", crop, f"the usual crop of {config.model.family}.")
        return
    yield Choice("train.crop", crop, f"the images are only about {longer_side:.0f} pixels long.")
    if config.predict.tile == usual:
        yield Choice("predict.tile", crop, "the model predicts on views like those it learnt from.")


def choose_whole_tile(longer_side: float) -> Choice:
    """Take a tile that holds a whole image, for a model that learns from whole images."""
    tile = min(max(math.ceil(longer_side), _SMALLEST_TILE), MAX_SIDE)
    return Choice("predict.tile", tile, "the model predicts on whole images, as it learns.")


def choose_steps(usual: int, labelled_pixels: float, dataset: Dataset) -> Choice:
    """Raise the steps in proportion to the labelled pixels at the working scale, up to a limit."""
    if dataset.strokes == 0:
        return Choice("train.steps", math.ceil(_DRAFT_STEPS * usual), "a draft is quickly learnt.")
    if dataset.strokes:
        return Choice("train.steps", usual, "the strokes are spread over their blocks first.")
    factor = min(max(labelled_pixels / _PIXELS_FOR_DEFAULT_STEPS, 1), _MOST_STEPS)
    steps = _more_steps(usual, factor)
    reason = f"{labelled_pixels / 1e6:.3g} megapixels are labelled at the working scale."
    if factor == _MOST_STEPS:
        reason += " That is enough for more steps, if you have the time."
    return Choice("train.steps", steps, reason)


def choose_colour_cast(usual: float, pair: ColourPair, report: DatasetReport) -> Iterator[Choice]:
    """Keep the casts from taking a class over halfway to another that colour tells it from."""
    limit = cast_strength(pair.distance / 2, report.input_spec.channels)
    if limit < usual:
        one, other = (report.dataset.classes[label].name for label in pair.labels)
        reason = f"colour tells {one} from {other}, so the model must not be indifferent to it."
        yield Choice("train.colour_cast", round(limit, 2), reason)


def choose_rare_sampling(counts: np.ndarray, dataset: Dataset) -> Choice:
    """Oversample the classes if one is rare, given the pixel counts `(images, classes)`.

    It is not done for a class in only one or two images. A model that is shown those over and over
    goes on to see the class in other plants.
    """
    if dataset.strokes:
        return Choice("train.rare_sampling", _RARE_SAMPLING, "strokes do not show what is rare.")
    classes, totals = dataset.classes, counts.sum(0)
    rarest = int(min(np.flatnonzero(totals), key=totals.__getitem__))
    share = totals[rarest] / totals.sum()
    image_count = np.count_nonzero(counts[:, rarest])
    reason = f"the rarest class, {classes[rarest].name}, has {100 * share:.2g}% of the labels"
    if share >= _RARE_SHARE:
        return Choice("train.rare_sampling", 0.0, f"{reason}.")
    if image_count < _FEWEST_RARE_IMAGES:
        reason += f", but is in only {image_count} of the images. Label more of it."
        return Choice("train.rare_sampling", 0.0, reason)
    reason += ", so some crops are aimed at each class."
    return Choice("train.rare_sampling", _RARE_SAMPLING, reason)


def preflight(config: Config, user_keys: Collection[str]) -> tuple[DatasetReport, list[str]]:
    """Check a dataset, and return its report with the lines that describe its training."""
    plan, report = make_plan(config, divide_dataset(config), user_keys)
    if report.errors:
        return report, []
    lines = plan.describe().splitlines()
    # A model that cannot be loaded or run here, as without a network, is no fault of the data.
    with suppress(UserError, RuntimeError):
        hardware = training_hardware(plan.config, "auto")
        steps = count_steps(plan.config, report)
        seconds = steps * seconds_per_step(plan.config, report, hardware)
        lines.append(f"The {steps} steps will take about {duration(seconds)} on {hardware}.")
    return report, lines
