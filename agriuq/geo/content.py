"""This has moved to `geo/flight.py`."""

from agriuq.geo.flight import content_digest as content_digest
