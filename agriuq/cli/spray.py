"""The `agriuq spray` command."""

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
from agriuq.errors import require_fraction


def spray(
    run: RunArgument,
    mosaic: MosaicArgument,
    out: OutOption,
    classes: Annotated[
        list[str],
        typer.Option(
            "--class",
            metavar="NAME",
            help="Spray this target class, such as weed. Can be repeated.",
        ),
    ],
    cell: Annotated[
        float,
        typer.Option(metavar="METRES", help="Divide the field into square cells with this side."),
    ],
    miss: Annotated[
        float,
        typer.Option(
            help="Allow this fraction of the target's pixels to stay unsprayed (1 - recall). It "
            "bounds both the share of all of them and the mean share in an image."
        ),
    ] = 0.05,
    rate: Annotated[
        float,
        typer.Option(
            help="Give sprayed cells this application rate, in the unit of the sprayer's terminal."
        ),
    ] = 1,
    novel: Annotated[
        bool,
        typer.Option(
            "--spray-novel/--ignore-novel",
            help="Spray every out-of-distribution cell, or treat such cells like the others.",
        ),
    ] = True,
    merge: Annotated[
        bool,
        typer.Option("--merge", help="Dissolve equal cells into zones, to write fewer polygons."),
    ] = False,
    compact: CompactOption = False,
    bands: BandsOption = None,
    nodata: NodataOption = None,
    precision: PrecisionOption = "auto",
    device: DeviceOption = "auto",
    weights: WeightsOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Write a prescription map for spot spraying, with a controlled miss rate.

    It writes a Shapefile, a GeoTIFF, a GeoPackage and an HTML report. The run must be calibrated
    with agriuq calibrate, because the miss rate is a conformal guarantee from validation images.
    """
    require_fraction("--miss", miss)
    require_positive("--cell", cell)
    require_positive("--rate", rate)
    map_cache = open_map_cache(
        run, out, bands, nodata, precision, device, weights, scheduler, compact
    )

    from agriuq.field.orthomosaic import Orthomosaic
    from agriuq.field.spray.spray_map import spray_findings, write_spray_map

    orthomosaic = Orthomosaic(map_cache, mosaic)
    results = write_spray_map(orthomosaic, classes, miss, cell, rate, novel, merge)
    if not results["guaranteed"]:
        print(results["condition"])
    print(*spray_findings(results, novel), sep="\n")
    print(
        f"The map is {out / orthomosaic.stem}_spray.shp, "
        "beside a .tif, a .gpkg, an .html report and a GeoTIFF of the rates."
    )
