import re
from pathlib import Path
from typing import Annotated

import typer

from agriuq.cli.options import (
    BandsOption,
    DeviceOption,
    MosaicArgument,
    OutOption,
    PrecisionOption,
    RunArgument,
    SchedulerOption,
    WeightsOption,
    open_map_cache,
    require_positive,
)
from agriuq.errors import UserError, require_share


def plots(
    run: RunArgument,
    mosaic: MosaicArgument,
    out: OutOption,
    file: Annotated[
        Path | None,
        typer.Argument(metavar="[PLOTS]", help="Polygons, as GeoPackage, GeoJSON or Shapefile."),
    ] = None,
    level: Annotated[float, typer.Option(help="How often an interval holds the truth.")] = 0.9,
    buffer: Annotated[
        float, typer.Option(metavar="METRES", help="Leave out so much of each plot's border.")
    ] = 0,
    grid: Annotated[
        str | None, typer.Option(metavar="METRES", help="Instead of PLOTS, such as 5 or 2x10.")
    ] = None,
    layer: Annotated[str | None, typer.Option(help="Of a file with several.")] = None,
    bands: BandsOption = None,
    precision: PrecisionOption = "auto",
    device: DeviceOption = "auto",
    weights: WeightsOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Give each plot's cover by class, with an interval."""
    require_share("--level", level)
    if buffer:
        require_positive("--buffer", buffer)
    if (file is None) == (grid is None):
        raise UserError("Give either a file of plots after the mosaic, or --grid METRES.")
    size = _size(grid) if grid is not None else (0, 0)
    map_cache = open_map_cache(run, out, bands, precision, device, weights, scheduler)

    from agriuq.field.orthomosaic import Orthomosaic
    from agriuq.field.plots.table import plots_from_file, plots_from_grid, write_plot_table

    orthomosaic = Orthomosaic(map_cache, mosaic)
    found = (
        plots_from_file(orthomosaic, file, layer) if file else plots_from_grid(orthomosaic, *size)
    )
    print(*write_plot_table(orthomosaic, found, level, buffer), sep="\n")
    print(f"The table is {out / orthomosaic.stem}_plots.csv, beside a .gpkg and a page, .html")


def _size(grid: str) -> tuple[float, float]:
    if not (match := re.fullmatch(r"(\d*\.?\d+) *(?:[x×] *(\d*\.?\d+))?", grid.strip().lower())):
        raise UserError(f"--grid {grid} is no size. Write metres as 2.5, or width by height: 2x10.")
    size = float(match[1]), float(match[2] or match[1])
    for side in size:
        require_positive("--grid", side)
    return size
