"""The `agriuq layout` command."""

from pathlib import Path
from typing import Annotated

import typer

from agriuq import api
from agriuq.cli.options import MosaicArgument


def layout(
    mosaic: MosaicArgument,
    corners: Annotated[
        str,
        typer.Option(
            metavar="X1,Y1,X2,Y2,X3,Y3,X4,Y4",
            help="Give the trial's outer corners in the orthomosaic's CRS: that of the first plot, "
            "the end of the first range, the opposite corner, and the start of the last range.",
        ),
    ],
    rows: Annotated[int, typer.Option(min=1, help="Put this many plots into each range.")],
    ranges: Annotated[int, typer.Option(min=1, help="Divide the trial into this many ranges.")],
    out: Annotated[
        Path,
        typer.Option(dir_okay=False, metavar="PLOTS", help="Write the plots to this GeoPackage."),
    ],
    alley: Annotated[
        str,
        typer.Option(
            metavar="ROW,RANGE", help="Leave this many metres between rows, and between ranges."
        ),
    ] = "0,0",
    border: Annotated[
        float,
        typer.Option(metavar="METRES", help="Leave out this width on each side of every plot."),
    ] = 0,
    serpentine: Annotated[
        bool, typer.Option("--serpentine", help="Number every other range backwards.")
    ] = False,
    fieldbook: Annotated[
        Path | None,
        typer.Option(metavar="CSV", help="Join this table's columns by position, or else by plot."),
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace the plots in an existing file.")
    ] = False,
) -> None:
    """Lay out the plots of a trial from its four corners, and join its field book.

    The trial may be rotated or skewed. The result is a layer for agriuq plots and for QGIS.
    """
    plots = api.layout(
        mosaic,
        corners=corners,
        rows=rows,
        ranges=ranges,
        out=out,
        alley=alley,
        border=border,
        serpentine=serpentine,
        fieldbook=fieldbook,
        force=force,
    )
    if fieldbook:
        print(f"{fieldbook} is joined with {plots.placement}.")
    size = " of {:.3g} by {:.3g} m".format(*plots.size) if plots.size else ""
    print(f"{out} has {rows * ranges} plots{size}. Look at them over the orthomosaic in QGIS.")
