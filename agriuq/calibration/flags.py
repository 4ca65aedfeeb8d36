"""The flags that say why an area's intervals are widened or empty, and what to do about each."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

_CHECK_WINDOWS = (
    "Correct some check windows of this flight, or label some of these photos, and calibrate on "
    "them. If the map is poor there, train on this flight too."
)


@dataclass(frozen=True)
class Flag:
    """One value of `flags`, in words."""

    meaning: str
    advice: str = ""
    """What brings the intervals back."""


WIDENED = "widened"
FLAGS = {
    "no_geometry": Flag("with no shape in the orthomosaic's CRS, or none inside the buffer"),
    "outside": Flag("not on the orthomosaic, and left empty"),
    "nodata": Flag("on pixels without data, and left empty"),
    "partial": Flag(
        "with data on less than 90% of the area, so the figures are of that part alone"
    ),
    "repaired": Flag("with an outline that crosses itself, so the figures are of what it encloses"),
    "light": Flag(
        "darker, brighter or of other contrast than the validation images", _CHECK_WINDOWS
    ),
    "colour": Flag(
        "of another white balance or saturation than the validation images", _CHECK_WINDOWS
    ),
    "blur": Flag("less sharp than the validation images", _CHECK_WINDOWS),
    "noise": Flag("noisier or more compressed than the validation images", _CHECK_WINDOWS),
    "resolution": Flag("with pixels of a size that the calibration does not cover", _CHECK_WINDOWS),
    "novel": Flag("out-of-distribution (unlike the training data)", _CHECK_WINDOWS),
    "cover": Flag("with more of a class than the validation images had", _CHECK_WINDOWS),
    "uncertain": Flag(
        "on which the model is less sure than on any validation image", _CHECK_WINDOWS
    ),
    "flight": Flag("in a flight that the calibration mostly does not cover", _CHECK_WINDOWS),
    "size": Flag(
        "unlike the validation images in size",
        "Give larger plots, or calibrate again on check windows of about their size.",
    ),
    "settings": Flag(
        "mapped with other settings than the calibration",
        "Predict with the calibration's tile, overlap and precision.",
    ),
    WIDENED: Flag("with intervals that are wider by what such a change cost on validation images"),
    "merged": Flag("with plants that have grown together, so the count has no interval"),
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
