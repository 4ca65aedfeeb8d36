"""How many checked windows the usual error bars and the usual spray map need."""

from collections.abc import Mapping

from agriuq.calibration.conformal import images_needed
from agriuq.calibration.outlook import LEVEL, MISS, more_windows_for_spray

FOR_ERROR_BARS = images_needed(1 - LEVEL)
"""The checked windows that `plots` needs."""
_FOR_SPRAYING = images_needed(MISS)
"""The checked windows with a class that `spray` needs."""


def spray_needs(checked: int, showing: Mapping[str, int]) -> list[str]:
    """Return a sentence on each class to spray that too few of the `checked` windows show."""
    needs = []
    for name, count in showing.items():
        need = f"A spray map of {name} needs {_FOR_SPRAYING} checked windows that have some"
        need += f", to promise that at most {MISS:.0%} is missed."
        if not count:
            needs.append(need)
        elif count < _FOR_SPRAYING:
            more = more_windows_for_spray(checked, count)
            needs.append(f"{need} You have {count}, so check about {more} more.")
    return needs
