"""The date of a flight, which `agriuq.dates` reads."""

from agriuq.dates import date_in_name, date_of

__all__ = ["date_in_name", "date_of"]
