"""This has moved to `mapping/staging.py`."""

from agriuq.mapping.staging import OUTDATED as OUTDATED
from agriuq.mapping.staging import warn_of_outdated as warn_of_outdated
