"""The order of the flights in a folder, and what tells them from the tiles of one flight."""

import re
from datetime import date

from agriuq.geo.flight import Flight

LEAST_OVERLAP = 2 / 3
"""Two rasters of one date are tiles if they share less than this of the smaller one's extent."""


def date_order(flight: Flight, stem: str) -> tuple[date, list[str | int]]:
    """Return a key that sorts flights by date, and then by their stems, so DAS7 before DAS14."""
    parts = re.split(r"(\d+)", stem.casefold())
    by_value = [int(part) if place % 2 else part for place, part in enumerate(parts)]
    return flight.day or date.max, by_value
