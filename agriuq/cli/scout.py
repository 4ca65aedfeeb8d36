"""The `agriuq scout` command."""

from pathlib import Path
from typing import Annotated

import typer

from agriuq.cli.options import (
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
    require_positive,
)
from agriuq.errors import UserError


def scout(
    run: RunArgument,
    source: Annotated[
        Path,
        typer.Argument(
            metavar="MOSAIC", help="The georeferenced orthomosaic, or a folder of photos."
        ),
    ],
    out: OutOption,
    points: Annotated[
        int, typer.Option(min=1, max=500, help="Choose this many locations or photos.")
    ] = 20,
    size: Annotated[
        float | None,
        typer.Option(
            metavar="METRES",
            help="Cut the orthomosaic into square locations with this side.  [default: 64 pixels]",
        ),
    ] = None,
    compact: CompactOption = False,
    bands: BandsOption = None,
    nodata: NodataOption = None,
    precision: PrecisionOption = "auto",
    device: DeviceOption = "auto",
    weights: WeightsOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Choose the locations to inspect in a field, or the photos to label next (active learning).

    It prefers what is uncertain or out of distribution. For an orthomosaic it writes a walking
    route as GPX and GeoJSON, and for a folder of photos it writes a ranking, scout.csv.
    """
    if size is not None:
        require_positive("--size", size)
        if source.is_dir():
            raise UserError(f"{source} is a folder, whose photos are ranked whole. Drop --size.")
    map_cache = open_map_cache(
        run, out, bands, nodata, precision, device, weights, scheduler, compact, any_settings=True
    )

    from agriuq.field.orthomosaic import Orthomosaic
    from agriuq.field.scout.scouting import scout_orthomosaic, scout_photos

    if source.is_dir():
        print(*scout_photos(map_cache, source, points).findings, sep="\n")
        print(f"The ranking is {out / 'scout.csv'}, beside an .html report.")
        return
    orthomosaic = Orthomosaic(map_cache, source)
    print(*scout_orthomosaic(orthomosaic, points, size).findings, sep="\n")
    print(
        f"The route is {out / orthomosaic.stem}_scout.gpx, beside a .geojson and an .html report."
    )
