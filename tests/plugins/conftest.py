import pytest

from agriuq.datasets.formats.table import FORMATS
from agriuq.methods.table import METHODS
from agriuq.models.heads import LOSSES
from agriuq.models.table import FAMILIES
from agriuq.registry import PLUGINS
from agriuq.shifts.table import SHIFTS
from agriuq.training.augmentation import POLICIES


def forget_plugins():
    tables = {table.kind: table for table in (FORMATS, METHODS, LOSSES, FAMILIES, SHIFTS, POLICIES)}
    for kind, name in PLUGINS:
        del tables[kind]._entries[name]
    PLUGINS.clear()


@pytest.fixture(autouse=True)
def forget():
    """Each test leaves the tables as they were. It may also call this, to be as a new process."""
    yield forget_plugins
    forget_plugins()
