"""The table of cover by plot, and its page."""

from collections import Counter
from pathlib import Path

import shapely

from agriuq.calibration.conformal import CONDITION
from agriuq.errors import UserError
from agriuq.field.orthomosaic import Field
from agriuq.field.outputs import publishing
from agriuq.field.plots.canopy_cover import FLAGS, join, tabulate
from agriuq.field.plots.outlines import Plots, grid_plots, read_plots
from agriuq.field.plots.page import write_plots_page
from agriuq.files import write_csv
from agriuq.geo.images import open_mosaic
from agriuq.geo.vector_writing import as_rows, with_all_digits, write_layer

_ENDS = ".csv", ".gpkg"


def plots_from_file(field: Field, file: Path, layer: str | None) -> Plots:
    if file.resolve() == (field.out / f"{field.stem}_plots.gpkg").resolve():
        raise UserError(f"The result would be written over {file}. Give another --out.")
    with open_mosaic(field.path) as mosaic:
        return read_plots(file, layer, mosaic.dataset, field.ground)


def plots_from_grid(field: Field, width: float, height: float) -> Plots:
    return grid_plots(width, height, field.require_ground("--grid"))


def study_plots(field: Field, plots: Plots, level: float, buffer: float) -> list[str]:
    """Returns the findings in words."""
    promise, name = field.promise(), f"{field.stem}_plots"
    promise.record.quantiles(level)  # A refusal comes before the long work.
    if buffer:
        plots = plots.shrunk(buffer, field.require_ground("--buffer"))
    field.note(*plots.notes)
    with publishing(field.out, name, _ENDS) as folder, field.maps() as (maps, _):
        ours = tabulate(plots, maps, field.predictor.class_names, promise, level)
        columns, renamed = join(plots.columns, ours)
        field.note(*renamed)
        own = {key: with_all_digits(column) for key, column in columns.items() if key not in ours}
        write_csv(folder / f"{name}.csv", as_rows({**own, **ours}))
        write_layer(folder / f"{name}.gpkg", plots.shapes, plots.crs, columns, _kind(plots))
        counts = Counter(flag for flags in ours["flags"].tolist() for flag in flags.split())
        findings = [
            f"{len(plots.shapes)} plots. On average, {100 * level:g}% of a class's "
            f"intervals hold the true cover. {CONDITION}",
            *(f"{counts[f]} flagged {f}: {why}." for f, why in FLAGS.items() if counts[f]),
        ]
        page = field.page(folder / f"{name}.html", findings)
        write_plots_page(page, maps, plots.outlines, own, ours)
    return findings


def _kind(plots: Plots) -> str:
    kinds = {shape.geom_type for shape in plots.shapes[~shapely.is_missing(plots.shapes)]}
    if kinds - {"Polygon", "MultiPolygon"}:
        return "Unknown"
    return "MultiPolygon" if "MultiPolygon" in kinds else "Polygon"
