"""The `agriuq plots` command."""

import re
from pathlib import Path
from typing import Annotated

import typer

from agriuq.cli.options import (
    BandsOption,
    CompactOption,
    DeviceOption,
    MosaicArgument,
    NodataOption,
    OutOption,
    PrecisionOption,
    RunArgument,
    SchedulerOption,
    WeightsOption,
    open_map_cache,
    require_positive,
)
from agriuq.errors import UserError, require_fraction


def plots(
    run: RunArgument,
    mosaic: MosaicArgument,
    out: OutOption,
    file: Annotated[
        Path | None,
        typer.Argument(
            metavar="PLOTS", help="The plot polygons, as a GeoPackage, GeoJSON or Shapefile."
        ),
    ] = None,
    level: Annotated[
        float,
        typer.Option(help="Set how often an interval should contain the true cover, from 0 to 1."),
    ] = 0.9,
    buffer: Annotated[
        float, typer.Option(metavar="METRES", help="Leave out a border of this width in each plot.")
    ] = 0,
    grid: Annotated[
        str | None,
        typer.Option(
            metavar="METRES",
            help="Instead of PLOTS, use a grid of plots of this size in metres, such as 5, or 2x10 "
            "for width by height.",
        ),
    ] = None,
    layer: Annotated[
        str | None, typer.Option(help="Read the layer with this name, if PLOTS has several.")
    ] = None,
    compact: CompactOption = False,
    bands: BandsOption = None,
    nodata: NodataOption = None,
    precision: PrecisionOption = "auto",
    device: DeviceOption = "auto",
    weights: WeightsOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Measure each plot's canopy cover by class (zonal statistics), with conformal intervals.

    It predicts the orthomosaic unless --out already holds its maps, and writes a CSV table, a
    GeoPackage and an HTML report. The run must be calibrated with agriuq calibrate.
    """
    require_fraction("--level", level)
    if buffer:
        require_positive("--buffer", buffer)
    if (file is None) == (grid is None):
        raise UserError("Give either a file of plots after the orthomosaic, or --grid METRES.")
    plot_size = _parse_grid(grid) if grid is not None else (0, 0)
    map_cache = open_map_cache(
        run, out, bands, nodata, precision, device, weights, scheduler, compact
    )

    from agriuq.field.orthomosaic import Orthomosaic
    from agriuq.field.plots.table import plots_from_file, plots_from_grid, write_plot_table

    orthomosaic = Orthomosaic(map_cache, mosaic)
    if file:
        outlines = plots_from_file(orthomosaic, file, layer)
    else:
        outlines = plots_from_grid(orthomosaic, *plot_size)
    print(*write_plot_table(orthomosaic, outlines, level, buffer), sep="\n")
    print(f"The table is {out / orthomosaic.stem}_plots.csv, beside a .gpkg and an .html report.")


def _parse_grid(grid: str) -> tuple[float, float]:
    """Parse the value of `--grid` into a plot's width and height in metres."""
    match = re.fullmatch(r"(\d*\.?\d+) *(?:[x×] *(\d*\.?\d+))?", grid.strip().lower())
    if not match:
        raise UserError(f"--grid {grid} is no size. Write metres as 2.5, or width by height: 2x10.")
    size = float(match[1]), float(match[2] or match[1])
    for side in size:
        require_positive("--grid", side)
    return size
