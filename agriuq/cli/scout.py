from pathlib import Path
from typing import Annotated

import typer

from agriuq.cli.options import (
    Bands,
    Device,
    OutFolder,
    Precision,
    RunFolder,
    Scheduler,
    Weights,
    open_surveyor,
    require_positive,
)
from agriuq.errors import UserError


def scout(
    run: RunFolder,
    source: Annotated[
        Path,
        typer.Argument(metavar="MOSAIC", help="A georeferenced raster, or a folder of photos."),
    ],
    out: OutFolder,
    points: Annotated[int, typer.Option(min=1, max=500, help="How many places or photos.")] = 20,
    size: Annotated[
        float | None, typer.Option(metavar="METRES", help="A place's side.  [default: 64 pixels]")
    ] = None,
    bands: Bands = None,
    precision: Precision = "auto",
    device: Device = "auto",
    weights: Weights = None,
    scheduler: Scheduler = None,
) -> None:
    """Plan a walk to the most telling places, or choose the photos to label next."""
    if size is not None:
        require_positive("--size", size)
        if source.is_dir():
            raise UserError(f"{source} is a folder, whose photos are ranked whole. Drop --size.")
    surveyor = open_surveyor(run, out, bands, precision, device, weights, scheduler)

    from agriuq.field.orthomosaic import Field
    from agriuq.field.scout.scouting import scout_mosaic, scout_photos

    if source.is_dir():
        print(*scout_photos(surveyor, source, points), sep="\n")
        print(f"The ranking is {out / 'scout.csv'}, beside a page, .html")
        return
    field = Field(surveyor, source)
    print(*scout_mosaic(field, points, size), sep="\n")
    print(f"The walk is {out / field.stem}_scout.gpx, beside a .geojson and a page, .html")
