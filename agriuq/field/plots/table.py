"""The body of `agriuq plots`: writing the table of canopy cover by plot, and its page."""

from collections import Counter
from pathlib import Path

import shapely

from agriuq.errors import UserError
from agriuq.field.orthomosaic import Orthomosaic
from agriuq.field.outputs import publishing_outputs
from agriuq.field.plots.canopy_cover import FLAGS, join, tabulate
from agriuq.field.plots.outlines import Plots, grid_plots, read_plots
from agriuq.field.plots.page import write_plots_page
from agriuq.files import write_csv
from agriuq.geo.images import open_raster
from agriuq.geo.vector_writing import as_rows, field_names, with_all_digits, write_layer

_ENDINGS = ".csv", ".gpkg"


def plots_from_file(orthomosaic: Orthomosaic, file: Path, layer: str | None) -> Plots:
    """Read the plots from a vector file, unless the result would overwrite that file."""
    if file.resolve() == (orthomosaic.out / f"{orthomosaic.stem}_plots.gpkg").resolve():
        raise UserError(f"The result would be written over {file}. Give another --out.")
    with open_raster(orthomosaic.path) as source:
        return read_plots(file, layer, source.dataset, orthomosaic.grid)


def plots_from_grid(orthomosaic: Orthomosaic, width: float, height: float) -> Plots:
    """Lay a regular grid of plots of `width` × `height` metres over the orthomosaic."""
    return grid_plots(width, height, orthomosaic.require_grid("--grid"))


def write_plot_table(
    orthomosaic: Orthomosaic, plots: Plots, level: float, buffer: float
) -> list[str]:
    """Write `<stem>_plots` as CSV, GeoPackage and HTML, and return the findings as sentences.

    `level` is the coverage of the conformal intervals. Each plot is first shrunk by `buffer`
    metres.
    """
    guarantee = orthomosaic.guarantee()
    name = f"{orthomosaic.stem}_plots"
    guarantee.conformal.quantiles(level)  # Reject an unreachable level before predicting.
    if buffer:
        plots = plots.shrunk(buffer, orthomosaic.require_grid("--buffer"))
    orthomosaic.note(*plots.notes)
    with (
        publishing_outputs(orthomosaic.out, name, _ENDINGS) as folder,
        orthomosaic.maps() as (maps, _),
    ):
        computed = tabulate(plots, maps, orthomosaic.predictor.class_names, guarantee, level)
        columns, renamed = join(plots.columns, computed)
        orthomosaic.note(*renamed)
        for column, field in zip(columns, field_names(columns), strict=True):
            if field != column:
                orthomosaic.note(f"A GeoPackage ignores letter case, so {column} is {field} there.")
        own = {
            key: with_all_digits(column) for key, column in columns.items() if key not in computed
        }
        write_csv(folder / f"{name}.csv", as_rows({**own, **computed}))
        write_layer(
            folder / f"{name}.gpkg", plots.shapes, plots.crs, columns, _geometry_type(plots)
        )
        counts = Counter(flag for flags in computed["flags"].tolist() for flag in flags.split())
        findings = [
            f"{len(plots.shapes)} plots. On average, {100 * level:g}% of a class's "
            f"intervals hold the true cover. {guarantee.condition}",
            *(
                f"{counts[flag]} flagged {flag}: {why}."
                for flag, why in FLAGS.items()
                if counts[flag]
            ),
        ]
        page = orthomosaic.page(folder / f"{name}.html", findings)
        write_plots_page(page, maps, plots.outlines, own, computed)
    return findings


def _geometry_type(plots: Plots) -> str:
    """Return the OGR geometry type of a layer that can hold all of the plots."""
    kinds = {shape.geom_type for shape in plots.shapes[~shapely.is_missing(plots.shapes)]}
    if kinds - {"Polygon", "MultiPolygon"}:
        return "Unknown"
    return "MultiPolygon" if "MultiPolygon" in kinds else "Polygon"
