"""The `agriuq layout` command."""

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from agriuq.cli.options import MosaicArgument, require_positive
from agriuq.errors import UserError
from agriuq.progress import warn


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
    points = _parse_numbers("--corners", corners, 8, "X1,Y1,X2,Y2,X3,Y3,X4,Y4")
    row_alley, range_alley = _parse_numbers("--alley", alley, 2, "0.3,1")
    for option, metres in (("--alley", row_alley), ("--alley", range_alley), ("--border", border)):
        if metres:
            require_positive(option, metres)
    if out.suffix.lower() not in (".gpkg", ".geojson"):
        raise UserError(f"--out {out} is no GeoPackage or GeoJSON. End it in .gpkg or .geojson.")
    if out.exists() and not force:
        raise UserError(f"{out} exists. Change --out, or add --force to replace its plots.")

    import numpy as np

    from agriuq.field.layout.fieldbook import FieldBook
    from agriuq.field.layout.saving import save_plots
    from agriuq.field.layout.trial import TrialLayout
    from agriuq.geo.projections import is_local

    alleys = row_alley, range_alley
    trial = TrialLayout(np.reshape(points, (4, 2)), rows, ranges, alleys, border, serpentine)
    plots = trial.lay_on(mosaic)
    if out.suffix.lower() == ".geojson" and is_local(plots.crs):
        raise UserError(
            f"{mosaic} is in a local CRS, and GeoJSON needs a CRS on the globe. End --out in .gpkg."
        )
    if plots.off_mosaic:
        warn(f"{plots.off_mosaic} plots are not on {mosaic}. Check the corners.")
    if fieldbook:
        joined = FieldBook.read(fieldbook).join(plots.columns)
        plots = replace(plots, columns=joined.columns)
        print(f"{fieldbook} is joined with {joined.placement}.")
        for note in joined.notes:
            warn(note)
    save_plots(plots, out, force)
    size = " of {:.3g} by {:.3g} m".format(*plots.size) if plots.size else ""
    print(f"{out} has {rows * ranges} plots{size}. Look at them over the orthomosaic in QGIS.")


def _parse_numbers(option: str, text: str, count: int, example: str) -> list[float]:
    """Parse a list of `count` numbers, which may have spaces and brackets as a GIS copies them."""
    try:
        numbers = [float(word) for word in re.findall(r"[^\s,;()\[\]]+", text)]
    except ValueError:
        numbers = []
    if len(numbers) != count or not all(map(math.isfinite, numbers)):
        raise UserError(
            f"{option} {text} is not {count} numbers. Write {example}, with decimal points."
        )
    return numbers
