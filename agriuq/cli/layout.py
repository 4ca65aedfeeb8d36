"""The `agriuq layout` command."""

from pathlib import Path
from typing import Any

from agriuq import api
from agriuq.cli.options import command, option


@command(
    api.layout,
    corners=option(
        str,
        "Give the trial's outer corners in the orthomosaic's CRS: that of the first plot, "
        "the end of the first range, the opposite corner, and the start of the last range.",
        metavar="X1,Y1,X2,Y2,X3,Y3,X4,Y4",
    ),
    rows=option(int, "Put this many plots into each range.", min=1),
    ranges=option(int, "Divide the trial into this many ranges.", min=1),
    out=option(Path, "Write the plots to this GeoPackage.", dir_okay=False, metavar="PLOTS"),
    alley=option(
        str, "Leave this many metres between rows, and between ranges.", metavar="ROW,RANGE"
    ),
    border=option(float, "Leave out this width on each side of every plot.", metavar="METRES"),
    serpentine=option(bool, "Number every other range backwards.", "--serpentine"),
    fieldbook=option(
        Path, "Join this table's columns by position, or else by plot.", metavar="CSV"
    ),
    force=option(bool, "Replace the plots in an existing file.", "--force"),
)
def layout(out: Path, alley: str = "0,0", **options: Any) -> None:
    """Lay out the plots of a trial from its four corners, and join its field book.

    The trial may be rotated or skewed. The result is a layer for agriuq plots and for QGIS.
    """
    plots = api.layout(out=out, alley=alley, **options)
    if plots.placement:
        print(f"{options['fieldbook']} is joined with {plots.placement}.")
    size = " of {:.3g} by {:.3g} m".format(*plots.size) if plots.size else ""
    print(f"{out} has {len(plots.shapes)} plots{size}. Look at them over the orthomosaic in QGIS.")
