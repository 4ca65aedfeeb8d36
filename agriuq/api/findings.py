"""The results of `calibrate` and `predict` in words, for the command line and `label`'s page."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from agriuq.calibration.conformal import images_needed
from agriuq.calibration.guarantee import BORROWED, count_flags, explain
from agriuq.calibration.review import MAX_REVIEWED
from agriuq.run.saved_run import Run


def calibration_findings(run: Path, result: Mapping[str, Any]) -> list[str]:
    """Return lines on what `calibrate` fitted, and on how good the classes and the counts are."""
    flights = result["by_flight"]
    if len(flights) == 1:
        unchanged = ["The run already has this calibration."] if result["unchanged"] else []
        return [*unchanged, *_flight_findings(run, result)]
    lines = []
    for flight in flights:
        name = flight["flights"][0]["name"] if flight["flights"] else "the photos"
        if flight["unchanged"]:
            lines.append(f"The calibration on {name} is unchanged.")
        else:
            lines += [f"On {name}:", *(f"  {line}" for line in _flight_findings(run, flight))]
    needed = images_needed(0.1)
    few = sum(flight["images"] < needed for flight in flights)
    if few:
        lines.append(
            f"{few} of the {len(flights)} flights have under {needed} images, so their 90% "
            "intervals rest on the other flights' errors too."
        )
    return lines


def _flight_findings(run: Path, result: Mapping[str, Any]) -> list[str]:
    """Return the lines on one flight's calibration."""
    counts = [count_finding(name, scores) for name, scores in result["counts"].items()]
    if not Run.open(run).manifest.has_cover:
        return counts
    if result["after"]["nll"] is None:
        return ["These labels are points, so they fit no temperature or review threshold.", *counts]
    return [*_class_findings(run, result), *counts]


def count_finding(name: str, scores: Mapping[str, Any]) -> str:
    """Describe the errors of one class's counts, and say why they get no interval if so."""
    line = (
        f"The count of {name} is off by {scores['mae']:.1f} plants on average, when each image is "
        f"left out of the fit. In all {scores['images']} images, {scores['found']:,} are found "
        f"and {scores['labelled']:,} are labelled."
    )
    if scores["biased"]:
        return f"{line} That bias remains after the fit, so it gets no interval."
    if scores["images"] < images_needed(0.1):
        return f"{line} A 90% interval needs {images_needed(0.1)} images."
    return line


def _class_findings(run: Path, result: Mapping[str, Any]) -> list[str]:
    """Return lines on the temperature, the scores before and after it, and the share to review."""
    titles = {"nll": "NLL", "ece": "ECE"}
    unit = "photos"
    if Run.open(run).task == "segmentation":
        titles["foreground_ece"] = "foreground ECE"
        unit = "pixels"
    temperature, images = result["temperature"], result["images"]
    lines = [f"The temperature is {temperature:.2f}, from {images} images. On those:"]
    for key, title in titles.items():
        before, after = result["before"][key], result["after"][key]
        if before is not None and after is not None:
            lines.append(f"  {title} {before:.4f} becomes {after:.4f}")
    on_plants = result["plant_accuracy_of_rest"]
    lines.append(
        f"Check the {result['review_fraction']:.1%} of {unit} that predict now marks for review, "
        f"and the rest is {result['accuracy_of_rest']:.2%} correct"
        + ("." if on_plants is None else f", or {on_plants:.2%} on plants alone.")
    )
    for key, option, subject in (
        ("accuracy", "--accuracy", ""),
        ("plant_accuracy", "--plant-accuracy", " of the plants"),
    ):
        reached, target = result[f"{key}_of_rest"], result[f"target_{key}"]
        if reached is not None and reached < target:
            lines.append(
                f"Reviewing {MAX_REVIEWED:.0%}{subject} does not reach an accuracy of "
                f"{target:.2%}. Lower {option}, or train on more labels."
            )
    return lines


def map_findings(names: Sequence[str], summaries: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return a line on each named image's cover and counts, and then how often intervals hold."""
    lines = [f"{name}: {describe_map(own)}" for name, own in zip(names, summaries, strict=True)]
    calibrated = [summary for summary in summaries if summary["level"]]
    written = [summary for summary in calibrated if _with_intervals(summary)]
    empty = [summary for summary in calibrated if not _with_intervals(summary)]
    if written:
        first = written[0]
        truth = " or ".join(_with_intervals(first))
        lines.append(
            f"{first['level']:.0%} of such intervals contain the true {truth}. {first['condition']}"
        )
        if BORROWED not in lines[-1] and any(BORROWED in own["condition"] for own in written):
            lines.append(BORROWED)
    flagged = [summary["flags"] for summary in empty if summary["flags"]]
    if flagged:
        which = (
            f" for {len(flagged)} of the {len(calibrated)} inputs" if len(calibrated) > 1 else ""
        )
        lines.append(f"There is no interval{which}. {explain(count_flags(flagged))}")
    return lines + list(dict.fromkeys(own["condition"] for own in empty if not own["flags"]))


def _with_intervals(summary: Mapping[str, Any]) -> list[str]:
    """Return those of an image's figures that have intervals."""
    return [figure for figure in ("cover", "count") if summary.get(f"{figure}_low")]


def describe_map(summary: Mapping[str, Any]) -> str:
    """Describe an image's canopy cover and counts, their intervals and its flags in one line."""
    cover, counts = _by_class(summary, "cover", ".1%"), _by_class(summary, "count", ",")
    figures = "; ".join(filter(None, [cover, counts and f"counted: {counts}"]))
    flagged = f"; flagged: {', '.join(summary['flags'])}" if summary["flags"] else ""
    return (figures or "no data") + flagged


def _by_class(summary: Mapping[str, Any], figure: str, spec: str) -> str:
    """List each class's `cover` or `count` with its interval, in the format `spec`."""
    values, low, high = (summary.get(figure + end) or {} for end in ("", "_low", "_high"))
    parts = []
    for name, value in values.items():
        if value is not None:
            ends = "" if low.get(name) is None else f" ({low[name]:{spec}} to {high[name]:{spec}})"
            parts.append(f"{name} {value:{spec}}{ends}")
    return ", ".join(parts)
