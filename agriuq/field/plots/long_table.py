"""The flights of a season in time: their days as numbers, and their tables one below the other."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np

from agriuq.calibration.conformal import Doubles
from agriuq.errors import UserError, abbreviate, printable
from agriuq.field.plots.flights import Season
from agriuq.geo.vector_writing import Column, Columns, as_column, stack_columns


@dataclass(frozen=True, eq=False)
class DayCount:
    """How the days of a season are counted: after sowing, or else as days of the year."""

    zero: date
    """The date of day 0."""
    unit: str
    """What a day's number is, in words."""
    flights: Doubles
    """Each flight's day, or NaN if it has no date."""

    @classmethod
    def of(cls, season: Season, sown: date | None) -> "DayCount | None":
        """Return the count, if it is a folder with dates. No flight may come before the sowing."""
        days = [flight.flight.day for flight in season.flights]
        first = min(filter(None, days), default=None)
        if not (first and season.is_folder):
            if sown:
                raise UserError(
                    f"--sowing-date is for the traits of a season, and {season.source} is no "
                    "folder of flights with dates in their names. Give one, or drop the option."
                )
            return None
        if sown and first < sown:
            early = [f.path for f in season.flights if f.flight.day and f.flight.day < sown]
            raise UserError(
                f"--sowing-date {sown} is after the flight of {abbreviate(early)}. Correct the "
                "date, or move flights from before the sowing out of the folder."
            )
        zero = sown or date(first.year - 1, 12, 31)
        unit = f"days after the sowing on {sown}" if sown else f"days of the year {first.year}"
        return cls(zero, unit, np.array([(day - zero).days if day else np.nan for day in days]))

    def dates(self, days: Doubles) -> Column:
        """Return the nearest dates to some days, as in ISO 8601. They are empty for NaN."""
        texts = [str(self.zero + timedelta(round(day))) for day in np.nan_to_num(days).tolist()]
        return as_column(texts, object, np.isnan(days))


def whole_numbers(values: Doubles) -> Column:
    """Return a column of integers, which is empty for NaN."""
    return as_column(np.nan_to_num(values), np.int64, np.isnan(values))


def long_table(season: Season, tables: Sequence[Columns]) -> Columns:
    """Stack a table of each flight. Those of a folder get the columns `date` and `flight` first."""
    if not season.is_folder:
        return tables[0]
    dated = []
    for flight, table in zip(season.flights, tables, strict=True):
        rows = len(next(iter(table.values())))
        texts = {"date": flight.label, "flight": printable(flight.stem)}
        first = {key: as_column([text] * rows, object) for key, text in texts.items()}
        dated.append({**first, **table})
    return stack_columns(dated)
