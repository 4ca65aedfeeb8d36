"""The sentences that sum up a prescription map, which are printed and stand on its page."""

from collections.abc import Mapping
from typing import Any

import numpy as np

_HECTARE = 1e4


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
            f"In the {miss['images']} labelled images that this was set on (the validation "
            f"images), it misses {miss['pooled']:.1%} of all {target}, and {miss['mean']:.1%} of "
            "an image's on average."
            for target, miss in results["measured_miss"].items()
        ]
    if novel := results["novel_fraction"]:
        fate = "all sprayed" if sprays_novel else "outside the guarantee"
        findings.append(
            f"Cells that look unfamiliar to the model (out-of-distribution) make up {novel:.1%} of "
            f"the area, and are {fate}."
        )
    return findings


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
            "takes that for a dose, make the map again with your --rate."
        )
    return (
        f"The rate is {rate:g} in the sprayed cells and 0 in the others, in the unit of the "
        f"sprayer's terminal. At {rate:g} litres a hectare, that takes "
        f"{_amount(rate * square_metres / _HECTARE)} litres."
    )
