"""How many checked windows the usual error bars and the usual spray map need."""

from collections.abc import Mapping

from agriuq.calibration.conformal import images_needed
from agriuq.calibration.outlook import LEVEL, MISS, more_windows_for_spray
from agriuq.labelling.wording import plural

FOR_ERROR_BARS = images_needed(1 - LEVEL)
"""The checked windows that `plots` needs."""
_FOR_SPRAYING = images_needed(MISS)
"""The checked windows with a class that `spray` needs."""


def how_many_to_check(checked: int, showing: Mapping[str, int]) -> str:
    """Say in one sentence how many windows to check, given how many show each class to spray."""
    parts = ["You have checked enough windows for error bars"]
    if checked < FOR_ERROR_BARS:
        parts = [f"For error bars, check {plural(FOR_ERROR_BARS - checked, 'more window')}"]
    rare = [f"{name} ({count} so far)" for name, count in showing.items() if count < _FOR_SPRAYING]
    if rare:
        parts.append(f"for a spray map, go on until {_FOR_SPRAYING} have {' or '.join(rare)}")
    return "; ".join([*parts, "the rest are optional, and make the error bars narrower."])


def untouched_warning(count: int) -> list[str]:
    """Return a warning of so many windows that were confirmed as they were drafted, if any were."""
    warning = (
        f"You have confirmed {plural(count, 'window')} without changing anything. Any mistake that "
        "is left there makes the score and the error bars look better than they are."
    )
    return [warning] if count else []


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
