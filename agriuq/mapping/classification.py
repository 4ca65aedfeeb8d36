"""This has moved to `mapping/batch.py`."""

import sys

from agriuq.mapping import batch

TABLE = batch.TABLE
sys.modules[__name__] = batch
