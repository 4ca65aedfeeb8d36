"""The conformal guarantee of a calibrated run on one input, and the flags for where it fails."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from agriuq.calibration.appearance import MEASURES, Patches
from agriuq.calibration.conformal import (
    CONDITION,
    ConformalCalibration,
    Doubles,
    centre_and_scale,
    cover_interval,
    exceeds_cover,
    exceeds_uncertainty,
    highest_level,
    images_needed,
)
from agriuq.calibration.flights import lenders
from agriuq.calibration.plot_size import cover_quantiles
from agriuq.calibration.stored import StoredErrors
from agriuq.calibration.tolerance import CAUSES, ChangeCost, ChangeMap
from agriuq.errors import UserError
from agriuq.geo.source import ImageSource
from agriuq.inference.predictor import Predictor
from agriuq.run.manifest import Calibration, NoveltyFit
from agriuq.run.saved_run import Run
from agriuq.shell import command_line

MAX_GSD_RATIO = 1.5
"""The factor within which a ground sampling distance (GSD) is like another."""
NOTABLE_WIDENING = 0.1
"""The share of its width that an interval must gain, to be flagged."""
_NOVELTY_ALLOWANCE = 2
"""How many times the novel share that a change gave on the validation crops is put down to it."""
_UNTRIED_LIGHT = (
    "This calibration has not tried other light, and may not notice it. Calibrate again."
)
BORROWED = (
    "On a flight with too few labelled images of its own, the promise is an average over the "
    "calibrated flights."
)
_CHECK_WINDOWS = (
    "Correct some check windows of this flight, or label some of these photos, and calibrate on "
    "them. If the map is poor there, train on this flight too."
)


@dataclass(frozen=True, eq=False)
class MappedArea:
    """What is known of a plot or a whole input without its labels."""

    pixels: float
    """Its valid pixels."""
    evidence: Doubles
    """Its `cover_sums`."""
    cover: Doubles
    """Each class's share of its predicted pixels."""
    novel_fraction: float | None
    change: ChangeCost


@dataclass(frozen=True, eq=False)
class Verdict:
    """Whether the calibration covers an area, with the area's cover intervals if it does."""

    flags: list[str]
    """Why its intervals are widened or empty, out of `FLAGS`."""
    ends: Doubles | None = None
    """The low and the high ends, `(2, classes)`, or None where they might not hold."""
    widening: Doubles | None = None
    """The factor by which each class's intervals are wider than on the validation images."""


@dataclass(frozen=True)
class ConformalGuarantee:
    """A run's conformal calibration, with what decides whether it applies to one input."""

    errors: StoredErrors
    classes: int
    gsd_ratio: float
    """The input's ground sampling distance (GSD) over the calibration images', or else 1."""
    suits_resolution: bool
    max_novel_fraction: float | None
    """The share of an area that may be out-of-distribution, if the run has a novelty score."""
    other_settings: str | None
    """A sentence on how the maps' settings differ from the calibration's, if they do."""

    @classmethod
    def of(
        cls, errors: StoredErrors, predictor: Predictor, ground_resolution: float | None
    ) -> "ConformalGuarantee":
        """Return the guarantee for an input with a GSD of that many metres, if it is known."""
        known_gsd = predictor.ground_resolution
        gsd_ratio = ground_resolution / known_gsd if ground_resolution and known_gsd else 1
        scale, known_scale = (predictor.scale_at(gsd) for gsd in (ground_resolution, known_gsd))
        plant_size = scale / known_scale / gsd_ratio
        is_bridged = 1 / MAX_GSD_RATIO <= plant_size <= MAX_GSD_RATIO
        # An enlarged image is blurred, and only the trials know what that costs.
        is_enlarged = scale > MAX_GSD_RATIO * max(known_scale, 1)
        fit = predictor.novelty_fit
        return cls(
            errors=errors,
            classes=len(predictor.class_names),
            gsd_ratio=gsd_ratio,
            suits_resolution=is_bridged and not (is_enlarged and errors.tolerance is None),
            max_novel_fraction=allowed_novelty(fit, errors),
            other_settings=other_settings(predictor),
        )

    @property
    def conformal(self) -> ConformalCalibration:
        """The errors in cover. It raises `UserError` if the calibration has none."""
        if self.errors.conformal is None:
            raise UserError(
                "The run was calibrated on points alone, which say nothing of cover. Calibrate it "
                "on images or check windows whose plants are outlined."
            )
        return self.errors.conformal

    @property
    def condition(self) -> str:
        """The sentences that must follow any statement of the guarantee."""
        return CONDITION if self.errors.tolerance else f"{CONDITION} {_UNTRIED_LIGHT}"

    def in_image_pixels(self, pixels: float) -> float:
        """Convert an area in the input's pixels to one in those of the calibration images."""
        return pixels * self.gsd_ratio**2

    def changes(self, predictor: Predictor, source: ImageSource) -> ChangeMap:
        """Return what the input's light, colour, blur and noise will cost, from place to place."""
        if self.errors.tolerance is None:
            return ChangeMap(self.classes, np.zeros((0, 2)), [])
        patches = Patches.of(source, predictor.scale_for(source), predictor.gains(source))
        return ChangeMap.of(self.errors.tolerance, patches)

    def judge(self, area: MappedArea, level: float) -> Verdict:
        """Decide whether an area's cover intervals are kept, widened or left empty.

        Where too few images had their cover labelled for that level, it has neither ends nor flags.
        """
        if not self.errors.has_cover_intervals(level):
            return Verdict([])
        size = self.in_image_pixels(area.pixels)
        measured, usual = self._quantiles(level, size)
        added = area.change.added_quantiles(usual)
        shares = added / np.maximum(usual, np.finfo(np.float32).tiny)
        estimate = np.array(centre_and_scale(area.evidence))
        flags = self.doubts(area, estimate, measured.highest, measured.suits_size(size))
        if area.change.breaks_model:
            return Verdict([*main_causes(area.change.losses), *flags])
        if flags:
            return Verdict(flags)
        if shares.sum(0).max() > NOTABLE_WIDENING:
            flags = [*main_causes(shares.max(1)), WIDENED]
        ends = cover_interval(area.evidence, usual + added.sum(0), area.cover)
        return Verdict(flags, np.array(ends), 1 + shares.sum(0))

    def _quantiles(self, level: float, size: float) -> tuple[ConformalCalibration, Doubles]:
        """Return the images that judge an area's cover, and their quantiles for one of that size.

        Pooled errors may only widen what the flight's own give, at the level that those reach.
        """
        own, pooled = self.errors.conformal, self.errors.pooled
        if not (pooled and self.errors.borrows(level)):
            return self.conformal, cover_quantiles(self.conformal, level)(size)
        quantiles = cover_quantiles(pooled, level)(size)
        if own:
            reached = min(level, highest_level(len(own.errors)))
            quantiles = np.maximum(quantiles, cover_quantiles(own, reached)(size))
        return pooled, quantiles

    def for_spraying(self, labels: Iterable[int], miss_rate: float) -> "ConformalGuarantee":
        """Return this guarantee, or all flights' if too few of its own images show the classes."""
        own, pooled = self.errors.conformal, self.errors.pooled
        showing = own.showing[list(labels)].min() if own and self.errors.is_own else 0
        if pooled is own or showing >= images_needed(miss_rate):
            return self
        return replace(self, errors=replace(self.errors, conformal=pooled, others={}))

    def doubts(
        self, area: MappedArea, estimate: Doubles, highest: Doubles | None, suits_size: bool = True
    ) -> list[str]:
        """Return the flags that leave an area without intervals, besides those of a change.

        `estimate` is its `centre_and_scale`, and `highest` the calibration images', if known.
        """
        limit = self.max_novel_fraction
        # Light that was tried, and did little harm, accounts for the novelty that it gave then.
        expected = 0 if area.change.breaks_model else area.change.novel.sum()
        novel = (area.novel_fraction or 0) - _NOVELTY_ALLOWANCE * expected
        doubts = {
            "resolution": not self.suits_resolution,
            "novel": limit is not None and novel > limit,
            "size": not suits_size,
            "cover": highest is not None and exceeds_cover(estimate[0], highest[0]),
            "uncertain": highest is not None and exceeds_uncertainty(estimate[1], highest[1]),
            "settings": self.other_settings is not None,
        }
        return [flag for flag, applies in doubts.items() if applies]


def allowed_novelty(fit: NoveltyFit | None, errors: StoredErrors) -> float | None:
    """Return the share of an area that may be out-of-distribution, if there is a novelty score."""
    covered = errors.tolerance.covered_novelty if errors.tolerance else 0
    return max(fit.warning_fraction, covered) if fit else None


def main_causes(costs: Doubles) -> list[str]:
    """Return the flags of the measures that cost at least half as much as the costliest."""
    names = (MEASURES[measure] for measure in np.flatnonzero(costs >= costs.max() / 2))
    return list(dict.fromkeys(CAUSES[name] for name in names))


def other_settings(predictor: Predictor) -> str | None:
    """Say how a predictor's settings differ from those of its calibration, if they do."""
    measured = predictor.calibrated_settings
    names = predictor.differences(measured) if measured else []
    if not names:
        return None
    then, now = (
        " ".join(f"--{name} {getattr(settings, name)}" for name in names)
        for settings in (measured, predictor.settings)
    )
    return f"The run was calibrated with {then}, so its guarantee may not hold with {now}."


def load_errors(predictor: Predictor) -> StoredErrors | None:
    """Read the errors that `calibrate` measured on a segmentation run, if they are in use."""
    return read_errors(predictor.run, predictor.calibration)


def read_errors(run: Run, calibration: Calibration | None) -> StoredErrors | None:
    """Read the errors of one of a run's calibrations, if it has any.

    They come with those of the other flights whose pixels are of a similar size.
    """
    if not (calibration and calibration.conformal):
        return None
    trained_gsd = run.manifest.input_spec.ground_resolution
    gsd, others = calibration.ground_resolution or trained_gsd, {}
    for other in lenders(run, calibration):
        other_gsd = other.ground_resolution or trained_gsd
        factor = other_gsd / gsd if other_gsd and gsd else 1
        if other.conformal and 1 / MAX_GSD_RATIO <= factor <= MAX_GSD_RATIO:
            others[StoredErrors.from_bytes(run.read(other.conformal))] = factor
    return replace(StoredErrors.from_bytes(run.read(calibration.conformal)), others=others)


def require_errors(predictor: Predictor) -> StoredErrors:
    """Return `load_errors`, or raise a `UserError` that says why the run has none."""
    run = predictor.run
    if run.task == "classification":
        raise UserError(
            f"{run.path} classifies whole photos, so it has no cover. Give another run."
        )
    errors = load_errors(predictor)
    if errors is None:
        raise UserError(
            f"A guarantee needs the errors on validation images, and {run.path} has none in use. "
            f"First run: {command_line('agriuq', 'calibrate', run.path)}"
        )
    return errors


@dataclass(frozen=True)
class Flag:
    """One value of `flags`, in words."""

    title: str
    """A few plain words that stand for it in a table."""
    meaning: str
    """What follows "a plot" or "ground", to say what is the matter with that."""
    advice: str = ""
    """What brings the intervals back."""


WIDENED = "widened"
FLAGS = {
    "no_geometry": Flag(
        "No outline", "with no shape in the orthomosaic's CRS, or none inside the buffer"
    ),
    "outside": Flag("Off the map", "not on the orthomosaic, and left empty"),
    "nodata": Flag("No data", "on pixels without data, and left empty"),
    "partial": Flag(
        "Partly without data",
        "with data on less than 90% of the area, so the figures are of that part alone",
    ),
    "repaired": Flag(
        "Twisted outline",
        "with an outline that crosses itself, so the figures are of what it encloses",
    ),
    "unaligned": Flag(
        "Flight not aligned",
        "in a flight that could not be matched with the reference, so the plots may lie beside "
        "their plants",
    ),
    "off_rows": Flag("Beside its rows", "in a flight whose rows lie visibly beside the plots"),
    "light": Flag(
        "Different light",
        "darker, brighter or of other contrast than the validation images",
        _CHECK_WINDOWS,
    ),
    "colour": Flag(
        "Different colours",
        "of another white balance or saturation than the validation images",
        _CHECK_WINDOWS,
    ),
    "blur": Flag("Blurred", "less sharp than the validation images", _CHECK_WINDOWS),
    "noise": Flag(
        "Noisy picture", "noisier or more compressed than the validation images", _CHECK_WINDOWS
    ),
    "resolution": Flag(
        "Different pixel size",
        "with pixels of a size that the calibration does not cover",
        _CHECK_WINDOWS,
    ),
    "novel": Flag(
        "Unfamiliar ground", "out-of-distribution (unlike the training data)", _CHECK_WINDOWS
    ),
    "cover": Flag(
        "Unusually dense", "with more of a class than the validation images had", _CHECK_WINDOWS
    ),
    "uncertain": Flag(
        "Model unsure",
        "on which the model is less sure than on any validation image",
        _CHECK_WINDOWS,
    ),
    "flight": Flag(
        "Flight not checked",
        "in a flight that the calibration mostly does not cover",
        _CHECK_WINDOWS,
    ),
    "size": Flag(
        "Plot size not checked",
        "unlike the validation images in size",
        "Give larger plots, or calibrate again on check windows of about their size.",
    ),
    "settings": Flag(
        "Different settings",
        "mapped with other settings than the calibration",
        "Predict with the calibration's tile, overlap and precision.",
    ),
    WIDENED: Flag(
        "Wider interval",
        "with intervals that are wider by what such a change cost on validation images",
    ),
    "unfitted": Flag(
        "Count is a guess",
        "with a count that is a guess, since the run has never been shown single plants",
        "Click on the plants in some places, and train again.",
    ),
    "biased": Flag(
        "Count is off",
        "with a count that is too high or too low on the validation images, whatever is fitted",
        "Click on more plants of this flight, and train again.",
    ),
    "merged": Flag(
        "Plants grown together",
        "with plants that have grown together, so the count has no interval",
    ),
    "no_rows": Flag(
        "No rows found",
        "whose plants show no rows, or are too few to tell, so the spacing is empty",
    ),
    "no_ground": Flag(
        "Soil not visible",
        "with too little visible soil to find the ground, so the height is empty",
    ),
    "no_surface": Flag(
        "Heights missing",
        "with a surface model on less than 90% of the plants, so the volume is empty and any "
        "height is of that part alone",
    ),
}


def count_flags(flags: Iterable[Sequence[str]]) -> dict[str, int]:
    """Return how many areas have each flag, in the order of `FLAGS`."""
    counts = Counter(flag for own in flags for flag in own)
    return {flag: counts[flag] for flag in FLAGS if counts[flag]}


def explain(flags: Iterable[str]) -> str:
    """Return sentences on why areas with those flags have no guarantee, and what to do."""
    causes = {flag: FLAGS[flag] for flag in flags if FLAGS[flag].advice}
    meanings = "; ".join(f"{flag.meaning} ({name})" for name, flag in causes.items())
    advice = " ".join(dict.fromkeys(flag.advice for flag in causes.values()))
    return f"The cause is ground {meanings}. {advice}"
