"""This has moved to `geo/band_roles.py`."""

from agriuq.geo.band_roles import require_stacked as require_stacked
