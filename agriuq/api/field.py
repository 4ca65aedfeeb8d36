"""From an orthomosaic to decisions: `layout`, `plots`, `spray` and `scout`."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agriuq.api.arguments import (
    StrPath,
    as_numbers,
    public_call,
    require_positive,
    require_whole,
)
from agriuq.errors import UserError
from agriuq.progress import ProgressCallback, warn

if TYPE_CHECKING:
    from agriuq.field.layout.trial import TrialPlots


@public_call
def layout(
    mosaic: StrPath,
    *,
    corners: str | Iterable[Any],
    rows: int,
    ranges: int,
    out: StrPath | None = None,
    alley: str | Iterable[float] = (0, 0),
    border: float = 0,
    serpentine: bool = False,
    fieldbook: StrPath | None = None,
    force: bool = False,
    progress: ProgressCallback | None = None,
) -> "TrialPlots":
    """Lay out the plots of a trial from its four corners, and join its field book.

    Args:
        mosaic: The georeferenced orthomosaic.
        corners: Four pairs of x and y in the orthomosaic's CRS: the first plot's outer corner, the
            end of the first range, the opposite corner, and the start of the last range.
        rows: The number of plots in each range.
        ranges: The number of ranges.
        out: The GeoPackage or GeoJSON file for the plots. Without it, nothing is written.
        alley: The metres between two rows, and between two ranges.
        border: The metres to leave out on each side of every plot.
        serpentine: Whether to number every other range backwards.
        fieldbook: A CSV table, whose columns are joined by position, or else by plot.
        force: Whether to replace the plots in an existing file.
        progress: A function that gets each `ProgressEvent`, in place of stderr.

    Returns:
        The plots. Their `rows` are a dict of columns for each, and their `shapes` are Shapely
        polygons in their `crs`. `size` is a plot's sides in metres, and `warnings` are those that
        were logged.

    Raises:
        UserError: If the layout is impossible or off the orthomosaic, the field book does not fit
            it, or `out` exists.

    Example:
        >>> corners = [(500_000, 5_600_000), (500_012, 5_600_000), (500_012, 5_599_990),
        ...            (500_000, 5_599_990)]
        >>> agriuq.layout("field.tif", corners=corners, rows=6, ranges=2, out="plots.gpkg").size
    """
    points = as_numbers("--corners", corners, 8, "X1,Y1,X2,Y2,X3,Y3,X4,Y4")
    row_alley, range_alley = as_numbers("--alley", alley, 2, "0.3,1")
    for option, metres in (("--alley", row_alley), ("--alley", range_alley), ("--border", border)):
        if metres:
            require_positive(option, metres)
    rows, ranges = require_whole("--rows", rows, 1), require_whole("--ranges", ranges, 1)
    file = None if out is None else Path(out)
    if file and file.suffix.lower() not in (".gpkg", ".geojson"):
        raise UserError(f"--out {file} is no GeoPackage or GeoJSON. End it in .gpkg or .geojson.")
    if file and file.exists() and not force:
        raise UserError(f"{file} exists. Change --out, or add --force to replace its plots.")

    import numpy as np

    from agriuq.field.layout.saving import save_plots
    from agriuq.field.layout.trial import TrialLayout
    from agriuq.geo.projections import is_local

    alleys = row_alley, range_alley
    trial = TrialLayout(np.reshape(points, (4, 2)), rows, ranges, alleys, border, serpentine)
    laid = trial.lay_on(Path(mosaic))
    if file and file.suffix.lower() == ".geojson" and is_local(laid.crs):
        raise UserError(
            f"{mosaic} is in a local CRS, and GeoJSON needs a CRS on the globe. End --out in .gpkg."
        )
    if fieldbook:
        laid = laid.joined_with(Path(fieldbook))
    for warning in laid.warnings:
        warn(warning)
    if file:
        save_plots(laid, file, force)
    return laid
