"""The page of a synthetic trial of touching plots in three flights, made without any model."""

from collections.abc import Sequence
from datetime import date
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import shapely
from PIL import Image

from agriuq.field.page import FieldPage
from agriuq.field.viewer.scene import BaseMap, Quantity, Scene
from agriuq.geo.vector_writing import as_column
from agriuq.reporting.html import embed_within
from agriuq.run.saved_run import Run

DAYS = date(2026, 5, 1), date(2026, 5, 11), date(2026, 5, 31)
VARIETIES = "Agria", "Belana", "Gala"
SIDE, PIXEL = 40, 0.01
"""A plot's side in the pixels of the first and last flight, and their size in metres."""
FLAGGED = 22, 24, 150
"""The plots in other light in the last flight. Plot 23 lies between two of them."""
WITH_GAP, WITHOUT_DATA, WITHOUT_INTERVAL = 7, 8, 9
"""The plots that lack the second flight, all flights, and the second flight's interval."""


def cover(plot: Any, flight: int) -> Any:
    """Return the made-up cover of a plot, or of an array of them, in a flight."""
    return 0.1 + 0.2 * flight + (plot * 37 % 301) / 3010


def write_trial_page(
    path: Path, across: int = 20, down: int = 15, days: Sequence[date] = DAYS, side: int = SIDE
) -> Path:
    """Write the page of a trial with so many plots across and down, and return its path.

    The second flight has pixels of half the size, and starts a metre farther west and north.
    """
    ids = np.arange(1, across * down + 1)
    scenes = []
    for flight, day in enumerate(days):
        scale, shift = (2, 1 / PIXEL) if flight == 1 else (1, 0)
        top, left = scale * (side * np.array(np.divmod(ids - 1, across)) + shift)
        height, width = (int(scale * (side * count + shift)) for count in (down, across))
        grain = np.random.default_rng(flight).integers(80, 110, (height, width, 1), np.uint8)
        photo = embed_within(Image.fromarray(grain.repeat(3, 2)), 3e6)
        is_absent = np.isin(ids, [WITHOUT_DATA, *([WITH_GAP] if flight == 1 else [])])
        values = np.ma.masked_where(is_absent, cover(ids, flight))
        kept = np.ma.masked_where((ids == WITHOUT_INTERVAL) & (flight == 1), values)
        flags = [["nodata"] if absent else [] for absent in is_absent]
        for plot in FLAGGED if flight == 2 else ():
            flags[plot - 1] = ["light"]
        varieties = as_column(np.take(VARIETIES, ids % 3), object)
        quantities = [
            Quantity("plot", as_column(ids), is_attribute=True),
            Quantity("variety", varieties, is_attribute=True),
            Quantity("crop cover", values, (kept - 0.02, kept + 0.02), True, is_mapped=True),
            Quantity("area, m²", as_column(np.full(len(ids), 0.1612))),
            *(Quantity(f"score {n}", as_column(ids + 0.12), is_attribute=True) for n in range(11)),
        ]
        boxes = shapely.box(left, top, left + scale * side, top + scale * side)
        base_map = BaseMap(photo, None, (height, width), [PIXEL / scale] * 2)
        scenes.append(Scene(base_map, boxes, quantities, flags, title=str(day), day=day))
    model = SimpleNamespace(family="none", weights=None)
    data = SimpleNamespace(is_judged_by_windows=False)
    config = SimpleNamespace(method=SimpleNamespace(name="none"), model=model, data=data)
    manifest: Any = SimpleNamespace(classes=[], config=config)
    run = Run(Path("run"), manifest)
    unused: dict[str, Any] = dict.fromkeys(
        ("day_unit", "shifts", "has_pictures", "counted", "has_gaps")
    )
    page = FieldPage(path, "a synthetic trial", run, [], ["Its figures are made up."])
    page.write("plots", scenes, level=0.9, flagged=len(FLAGGED) + 2, is_season=True, **unused)
    return path
