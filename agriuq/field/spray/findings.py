"""The sentences that sum up a prescription map, which are printed and stand on its page."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from agriuq.calibration.conformal import images_needed

_HECTARE = 1e4
_LEAST_SAVING = 0.1
"""The share of the area that a map must save, to be worth more than spraying it all."""


def spray_findings(results: Mapping[str, Any], sprays_novel: bool) -> list[str]:
    """Return sentences on what a map sprays, saves and misses, from its JSON summary."""
    findings = [
        f"Spray {_area(results['sprayed_m2'])}, or {results['sprayed_fraction']:.1%} of the "
        f"{_area(results['area_m2'])} that the cells of {results['cell']:g} m cover. "
        f"That saves {_area(results['saved_m2'])}, or {results['saved_fraction']:.1%}.",
        _rate_finding(results["rate"], results["sprayed_m2"]),
    ]
    if results["guaranteed"]:
        findings.append(
            f"On average, the sprayed cells hold at least {100 - 100 * results['miss']:g}% of the "
            f"{', and of the '.join(results['classes'])}, so at most {100 * results['miss']:g}% is "
            "missed. That goes by leaf area seen from above, so a seedling counts for little, and "
            "one field can do worse. It allows for no error of the GPS or the sprayer. "
            f"{results['condition']}"
        )
        findings += [
            f"In the {miss['images']} validation images with {target}, it misses "
            f"{miss['pooled']:.1%} of it in all, and {miss['mean']:.1%} in each on average."
            for target, miss in results["measured_miss"].items()
        ]
    if novel := results["novel_fraction"]:
        fate = "all sprayed" if sprays_novel else "outside the guarantee"
        findings.append(
            f"Cells that look unfamiliar to the model (out-of-distribution) make up {novel:.1%} of "
            f"the area, and are {fate}."
        )
    return findings


def _saving_warning(results: Mapping[str, Any]) -> str | None:
    """Say that a map saves next to nothing, if that is so, and what would help."""
    if results["saved_fraction"] >= _LEAST_SAVING:
        return None
    sentences = [
        f"This map saves next to nothing: it sprays {results['sprayed_fraction']:.1%} of the field."
    ]
    better = next((s for s in results["savings"] if s["saved_fraction"] >= _LEAST_SAVING), None)
    if better:
        sentences.append(
            f"Allowing a miss of {math.ceil(round(100 * better['miss'], 6))}% would save at least "
            f"{math.floor(100 * better['saved_fraction'])}%."
        )
    # The bound counts one more image as missed, so affording a real one takes twice as many.
    enough = images_needed(results["miss"] / 2)
    sentences += [
        f"With only {miss['images']} validation images that have {target}, a single one in which "
        f"the model overlooks it makes the map this cautious. From {enough} on, one may be missed."
        for target, miss in results["measured_miss"].items()
        if miss["images"] < enough
    ]
    sentences.append(
        f"Smaller cells may save more, and so may a model that is taught more of the "
        f"{' and '.join(results['classes'])}. Where that grows all over the field, no map can."
    )
    return " ".join(sentences)


def spray_warnings(results: Mapping[str, Any]) -> list[str]:
    """Return what must be read before a map is used: that it promises or saves nothing."""
    warnings = [None if results["guaranteed"] else results["condition"], _saving_warning(results)]
    return [warning for warning in warnings if warning]


def hectares(square_metres: float) -> str:
    """Return an area in hectares, with enough digits for a small one."""
    return f"{_amount(square_metres / _HECTARE)} ha"


def _area(square_metres: float) -> str:
    """Return an area in hectares and, below one of those, in square metres too."""
    if square_metres >= _HECTARE:
        return hectares(square_metres)
    return f"{hectares(square_metres)} ({square_metres:.4g} m²)"


def _amount(value: float) -> str:
    """Return a number with two decimals or, below 1, with three significant digits."""
    if value >= 1:
        return f"{value:,.2f}"
    return np.format_float_positional(value, 3, fractional=False, trim="-")


def _rate_finding(rate: float, square_metres: float) -> str:
    """Return a sentence on the rate, whose unit only the sprayer's terminal knows."""
    if rate == 1:
        return (
            "The rate is 1 in the sprayed cells and 0 in the others. If the sprayer's terminal "
            "takes that for a dose, make the map again with your dose as the rate."
        )
    return (
        f"The rate is {rate:g} in the sprayed cells and 0 in the others, in the unit of the "
        f"sprayer's terminal. At {rate:g} litres a hectare, that takes "
        f"{_amount(rate * square_metres / _HECTARE)} litres."
    )
