"""The `agriuq plots` command."""

from pathlib import Path
from typing import Any

from agriuq import api
from agriuq.cli.options import argument, command, option


@command(
    api.plots,
    mosaic=argument(
        Path,
        "MOSAIC",
        "The georeferenced orthomosaic, or a folder with one for each flight, which has "
        "the date in its name or its folder's.",
    ),
    plots=argument(Path, "PLOTS", "The plot polygons, as a GeoPackage, GeoJSON or Shapefile."),
    level=option(float, "Set how often an interval should contain the true value, from 0 to 1."),
    buffer=option(float, "Leave out a border of this width in each plot.", metavar="METRES"),
    grid=option(
        str,
        "Instead of PLOTS, use a grid of plots of this size in metres, such as 5, or 2x10 "
        "for width by height.",
        metavar="METRES",
    ),
    layer=option(str, "Read the layer with this name, if PLOTS has several."),
    count=option(list[str], "Count the plants of this class. Can be repeated.", metavar="CLASS"),
    mean=option(
        list[Path],
        "Average each band of this raster, such as canopy height, over each class. A "
        "folder holds one for each flight's date. Can be repeated.",
        metavar="RASTER",
    ),
    index=option(
        list[str],
        "Average this vegetation index over each class: exg, exgr, gli, vari, ngrdi, "
        "ndvi, gndvi or ndre. Can be repeated.",
        metavar="NAME",
    ),
)
def plots(**options: Any) -> None:
    """Measure each plot's canopy cover, stand count and indices, with conformal intervals.

    It predicts the orthomosaic unless --out already holds its maps, and writes a CSV table, a
    GeoPackage and an HTML report. The intervals need a run that agriuq calibrate has calibrated.
    """
    rows = api.plots(**options)
    print(*rows.findings, sep="\n")
    print(f"The table is {rows.file}, beside a .gpkg and an .html report.")
