"""The plots that the page draws, each with its figures and flags from the plot table."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely
import shapely.geometry
from rasterio import Affine

from agriuq.calibration.guarantee import FLAGS
from agriuq.errors import printable
from agriuq.geo.grid import Shapes, apply_affine, reproject
from agriuq.geo.vector_reading import list_layers, read_layer
from agriuq.labelling.jobs.site import JobSite
from agriuq.labelling.project_layout import MOST_SHOWN, places_digest

_FIGURES = {
    "cover": ("cover", True),
    "count": ("count", False),
    "per_m2": ("per m²", False),
    "gaps": ("gaps", False),
    "doubles": ("doubles", False),
}
"""The title of each column that a class may have, and whether it holds a share."""


@dataclass(frozen=True, eq=False)
class _FlightRows:
    """The plot table's rows of one flight."""

    shapes: Shapes
    outlines: Shapes
    """In the pixels of the orthomosaic that the layout lies on."""
    columns: dict[str, list[Any]]

    def quantities(self) -> dict[str, dict[str, Any]]:
        """Return the title of each column that is a figure of a plant class."""
        covered, counted = (
            [key.removesuffix(ending) for key in self.columns if key.endswith(ending)]
            for ending in ("_cover_se", "_count_se")
        )
        return {
            f"{name}_{key}": {"title": f"{name} {title}", "isShare": is_share}
            for name in dict.fromkeys([*covered[1:], *counted])
            for key, (title, is_share) in _FIGURES.items()
            if f"{name}_{key}" in self.columns
        }

    def figure(self, key: str, row: int) -> dict[str, float | None] | None:
        """Return one value with its interval, or None if it is empty."""
        names = {"value": key, "low": f"{key}_low", "high": f"{key}_high"}
        cells = {
            end: self.columns[n][row] if n in self.columns else None for end, n in names.items()
        }
        figure = {end: None if c is None or math.isnan(c) else c for end, c in cells.items()}
        return None if figure["value"] is None else figure


def table_file(site: JobSite) -> Path:
    """Return the GeoPackage of the plot table, which may not exist."""
    return site.maps / f"{site.stem('plots')}_plots.gpkg"


def plots_with_figures(site: JobSite, to_shown: Affine) -> dict[str, Any]:
    """Return the layout's plots, or else the table's. One that has moved since has no figures."""
    table, plots = _read_table(site), site.layout.plots if site.layout else None
    if plots:
        shapes, outlines, labels = plots.shapes, plots.outlines, plots.ids.tolist()
        own = {name: values.tolist() for name, values in plots.columns.items()}
    elif table and "plot" in table.columns:
        shapes, outlines, labels = table.shapes, table.outlines, table.columns["plot"]
        own = {key: table.columns[key] for key in ("plot", "row", "column") if key in table.columns}
    else:
        return {"quantities": [], "plots": []}
    by_place = {
        places_digest(shape): row for row, shape in enumerate(table.shapes if table else ())
    }
    rows = [by_place.get(places_digest(shape)) for shape in shapes[:MOST_SHOWN]]
    quantities = table.quantities() if table and set(rows) != {None} else {}
    outlines, in_words, described = apply_affine(to_shown, outlines[:MOST_SHOWN]), site.in_words, []
    sentences = {name: in_words(_flag_sentence(name)) for name in FLAGS}
    for plot in np.flatnonzero(~shapely.is_empty(outlines)).tolist():
        row, flags = rows[plot], []
        figures: list[dict[str, float | None] | None] = [None] * len(quantities)
        if table and row is not None:
            figures = [table.figure(key, row) for key in quantities]
            flags = [sentences.get(f, f) for f in (table.columns["flags"][row] or "").split()]
        described.append(
            {
                "label": str(labels[plot]),
                "area": shapely.geometry.mapping(outlines[plot]),
                "attributes": {k: "" if v[plot] is None else str(v[plot]) for k, v in own.items()},
                "figures": figures,
                "flags": flags,
            }
        )
    return {"quantities": list(quantities.values()), "plots": described}


def _flag_sentence(name: str) -> str:
    return f"{FLAGS[name].title}: a plot {FLAGS[name].meaning}."


def _read_table(site: JobSite) -> _FlightRows | None:
    file, layout = table_file(site), site.layout
    if not (layout and file.exists()):
        return None
    table = read_layer(list_layers(file)[0])
    kept = np.ones(len(table.shapes), bool)
    if site.season:
        kept = table.columns["flight"] == printable(site.finished.stems.get(site.mosaic, ""))
    shapes = table.shapes[kept]
    outlines = apply_affine(~layout.transform, reproject(shapes, table.crs, layout.crs))
    return _FlightRows(
        shapes, outlines, {k: own[kept].tolist() for k, own in table.columns.items()}
    )
