from typing import Annotated

import typer

from agriuq.cli.options import (
    Bands,
    Device,
    MosaicFile,
    OutFolder,
    Precision,
    RunFolder,
    Scheduler,
    Weights,
    open_surveyor,
    require_positive,
    require_share,
)


def spray(
    run: RunFolder,
    mosaic: MosaicFile,
    out: OutFolder,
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
    bands: Bands = None,
    precision: Precision = "auto",
    device: Device = "auto",
    weights: Weights = None,
    scheduler: Scheduler = None,
) -> None:
    """Write a prescription map that misses a known share of the target."""
    require_share("--miss", miss)
    require_positive("--cell", cell)
    require_positive("--rate", rate)
    surveyor = open_surveyor(run, out, bands, precision, device, weights, scheduler)

    from agriuq.field.orthomosaic import Field
    from agriuq.field.spray.spray_map import study_spray

    field = Field(surveyor, mosaic)
    print(*study_spray(field, classes, miss, cell, rate, novel, merge), sep="\n")
    print(f"The map is {out / field.stem}_spray.shp, beside a .tif, a .gpkg and a page, .html")
