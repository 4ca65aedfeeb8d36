from pathlib import Path
from typing import Annotated

import typer

from agriuq.cli.options import (
    BandsOption,
    DeviceOption,
    OutOption,
    PrecisionOption,
    RunArgument,
    SchedulerOption,
    WeightsOption,
    open_map_cache,
    require_positive,
)
from agriuq.errors import UserError


def scout(
    run: RunArgument,
    source: Annotated[
        Path,
        typer.Argument(metavar="MOSAIC", help="A georeferenced raster, or a folder of photos."),
    ],
    out: OutOption,
    points: Annotated[int, typer.Option(min=1, max=500, help="How many places or photos.")] = 20,
    size: Annotated[
        float | None, typer.Option(metavar="METRES", help="A place's side.  [default: 64 pixels]")
    ] = None,
    bands: BandsOption = None,
    precision: PrecisionOption = "auto",
    device: DeviceOption = "auto",
    weights: WeightsOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Plan a walk to the most telling places, or choose the photos to label next."""
    if size is not None:
        require_positive("--size", size)
        if source.is_dir():
            raise UserError(f"{source} is a folder, whose photos are ranked whole. Drop --size.")
    map_cache = open_map_cache(run, out, bands, precision, device, weights, scheduler)

    from agriuq.field.orthomosaic import Orthomosaic
    from agriuq.field.scout.scouting import scout_mosaic, scout_photos

    if source.is_dir():
        print(*scout_photos(map_cache, source, points), sep="\n")
        print(f"The ranking is {out / 'scout.csv'}, beside a page, .html")
        return
    orthomosaic = Orthomosaic(map_cache, source)
    print(*scout_mosaic(orthomosaic, points, size), sep="\n")
    print(f"The walk is {out / orthomosaic.stem}_scout.gpx, beside a .geojson and a page, .html")
