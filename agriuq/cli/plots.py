"""The `agriuq plots` command."""

import re
from pathlib import Path
from typing import Annotated

import typer

from agriuq.cli.options import (
    BandNamesOption,
    BandsOption,
    CompactOption,
    DeviceOption,
    NodataOption,
    OutOption,
    PrecisionOption,
    RunArgument,
    SchedulerOption,
    WeightsOption,
    open_map_cache,
    parse_band_names,
    require_positive,
)
from agriuq.errors import UserError, require_fraction


def plots(
    run: RunArgument,
    mosaic: Annotated[
        Path,
        typer.Argument(
            metavar="MOSAIC",
            help="The georeferenced orthomosaic, or a folder with one for each flight, which has "
            "the date in its name or its folder's.",
        ),
    ],
    out: OutOption,
    file: Annotated[
        Path | None,
        typer.Argument(
            metavar="PLOTS", help="The plot polygons, as a GeoPackage, GeoJSON or Shapefile."
        ),
    ] = None,
    level: Annotated[
        float,
        typer.Option(help="Set how often an interval should contain the true value, from 0 to 1."),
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
    count: Annotated[
        list[str] | None,
        typer.Option(metavar="CLASS", help="Count the plants of this class. Can be repeated."),
    ] = None,
    mean: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="RASTER",
            help="Average each band of this raster, such as canopy height, over each class. A "
            "folder holds one for each flight's date. Can be repeated.",
        ),
    ] = None,
    index: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Average this vegetation index over each class: exg, exgr, gli, vari, ngrdi, "
            "ndvi, gndvi or ndre. Can be repeated.",
        ),
    ] = None,
    band_names: BandNamesOption = None,
) -> None:
    """Measure each plot's canopy cover, stand count and indices, with conformal intervals.

    It predicts the orthomosaic unless --out already holds its maps, and writes a CSV table, a
    GeoPackage and an HTML report. The intervals need a run that agriuq calibrate has calibrated.
    """
    require_fraction("--level", level)
    if buffer:
        require_positive("--buffer", buffer)
    if (file is None) == (grid is None):
        raise UserError("Give either a file of plots after the orthomosaic, or --grid METRES.")
    width, height = _parse_grid(grid) if grid is not None else (0, 0)
    names = parse_band_names(band_names)
    map_cache = open_map_cache(
        run, out, bands, nodata, precision, device, weights, scheduler, compact, band_names=names
    )

    from agriuq.field.plots.flights import Season
    from agriuq.field.plots.measuring import PlotOptions
    from agriuq.field.plots.outlines import grid_plots
    from agriuq.field.plots.table import plots_from_file, write_plot_table

    options = PlotOptions(level, count or (), mean or (), index or (), names)
    season = Season.open(map_cache, mosaic, options.rasters)
    if file:
        outlines = plots_from_file(season, file, layer)
    else:
        outlines = grid_plots(
            width, height, season.flights[0].orthomosaic.require_grid("--grid", or_local=True)
        )
    print(*write_plot_table(season, outlines, options, buffer).findings, sep="\n")
    print(f"The table is {out / season.stem}_plots.csv, beside a .gpkg and an .html report.")


def _parse_grid(grid: str) -> tuple[float, float]:
    """Parse the value of `--grid` into a plot's width and height in metres."""
    match = re.fullmatch(r"(\d*\.?\d+) *(?:[x×] *(\d*\.?\d+))?", grid.strip().lower())
    if not match:
        raise UserError(f"--grid {grid} is no size. Write metres as 2.5, or width by height: 2x10.")
    size = float(match[1]), float(match[2] or match[1])
    for side in size:
        require_positive("--grid", side)
    return size
