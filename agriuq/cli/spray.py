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
from agriuq.errors import require_share


def spray(
    run: RunArgument,
    mosaic: MosaicArgument,
    out: OutOption,
    classes: Annotated[
        list[str], typer.Option("--class", metavar="NAME", help="The target. Can be repeated.")
    ],
    cell: Annotated[float, typer.Option(metavar="METRES", help="The side of a cell.")],
    miss: Annotated[float, typer.Option(help="The share of the target that may be missed.")] = 0.05,
    rate: Annotated[float, typer.Option(help="Of a sprayed cell, in the terminal's unit.")] = 1,
    novel: Annotated[
        bool, typer.Option("--spray-novel/--ignore-novel", help="Spray what is unlike training.")
    ] = True,
    merge: Annotated[
        bool, typer.Option("--merge", help="Join equal cells along rows, for fewer polygons.")
    ] = False,
    bands: BandsOption = None,
    precision: PrecisionOption = "auto",
    device: DeviceOption = "auto",
    weights: WeightsOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Write a prescription map that misses a known share of the target."""
    require_share("--miss", miss)
    require_positive("--cell", cell)
    require_positive("--rate", rate)
    map_cache = open_map_cache(run, out, bands, precision, device, weights, scheduler)

    from agriuq.field.orthomosaic import Orthomosaic
    from agriuq.field.spray.spray_map import write_spray_map

    orthomosaic = Orthomosaic(map_cache, mosaic)
    print(*write_spray_map(orthomosaic, classes, miss, cell, rate, novel, merge), sep="\n")
    print(
        f"The map is {out / orthomosaic.stem}_spray.shp, beside a .tif, a .gpkg and a page, .html"
    )
