"""The table of cover by plot, and its page."""

from collections import Counter
from pathlib import Path

import shapely

from agriuq.calibration.conformal import CONDITION
from agriuq.errors import UserError
from agriuq.field.orthomosaic import Orthomosaic
from agriuq.field.outputs import publishing_outputs
from agriuq.field.plots.canopy_cover import FLAGS, join, tabulate
from agriuq.field.plots.outlines import Plots, grid_plots, read_plots
from agriuq.field.plots.page import write_plots_page
from agriuq.files import write_csv
from agriuq.geo.images import open_raster
from agriuq.geo.vector_writing import as_rows, with_all_digits, write_layer

_ENDS = ".csv", ".gpkg"


def plots_from_file(orthomosaic: Orthomosaic, file: Path, layer: str | None) -> Plots:
    if file.resolve() == (orthomosaic.out / f"{orthomosaic.stem}_plots.gpkg").resolve():
        raise UserError(f"The result would be written over {file}. Give another --out.")
    with open_raster(orthomosaic.path) as mosaic:
        return read_plots(file, layer, mosaic.dataset, orthomosaic.grid)


def plots_from_grid(orthomosaic: Orthomosaic, width: float, height: float) -> Plots:
    return grid_plots(width, height, orthomosaic.require_grid("--grid"))


def write_plot_table(
    orthomosaic: Orthomosaic, plots: Plots, level: float, buffer: float
) -> list[str]:
    """Returns the findings in words."""
    guarantee, name = orthomosaic.guarantee(), f"{orthomosaic.stem}_plots"
    guarantee.conformal.quantiles(level)  # A refusal comes before the long work.
    if buffer:
        plots = plots.shrunk(buffer, orthomosaic.require_grid("--buffer"))
    orthomosaic.note(*plots.notes)
    with (
        publishing_outputs(orthomosaic.out, name, _ENDS) as folder,
        orthomosaic.maps() as (maps, _),
    ):
        ours = tabulate(plots, maps, orthomosaic.predictor.class_names, guarantee, level)
        columns, renamed = join(plots.columns, ours)
        orthomosaic.note(*renamed)
        own = {key: with_all_digits(column) for key, column in columns.items() if key not in ours}
        write_csv(folder / f"{name}.csv", as_rows({**own, **ours}))
        write_layer(folder / f"{name}.gpkg", plots.shapes, plots.crs, columns, _kind(plots))
        counts = Counter(flag for flags in ours["flags"].tolist() for flag in flags.split())
        findings = [
            f"{len(plots.shapes)} plots. On average, {100 * level:g}% of a class's "
            f"intervals hold the true cover. {CONDITION}",
            *(f"{counts[f]} flagged {f}: {why}." for f, why in FLAGS.items() if counts[f]),
        ]
        page = orthomosaic.page(folder / f"{name}.html", findings)
        write_plots_page(page, maps, plots.outlines, own, ours)
    return findings


def _kind(plots: Plots) -> str:
    kinds = {shape.geom_type for shape in plots.shapes[~shapely.is_missing(plots.shapes)]}
    if kinds - {"Polygon", "MultiPolygon"}:
        return "Unknown"
    return "MultiPolygon" if "MultiPolygon" in kinds else "Polygon"
