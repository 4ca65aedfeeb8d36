"""The commands from an orthomosaic to decisions: `layout`, `plots`, `spray` and `scout`."""

from pathlib import Path
from typing import Any

from agriuq import api
from agriuq.api.field import MAX_SCOUT_POINTS
from agriuq.cli.options import argument, command, option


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
    trial = api.layout(out=out, alley=alley, **options)
    if trial.placement:
        print(f"{options['fieldbook']} is joined with {trial.placement}.")
    size = " of {:.3g} by {:.3g} m".format(*trial.size) if trial.size else ""
    print(f"{out} has {len(trial.shapes)} plots{size}. Look at them over the orthomosaic in QGIS.")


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


@command(
    api.spray,
    classes=option(
        list[str],
        "Spray this target class, such as weed. Can be repeated.",
        "--class",
        metavar="NAME",
    ),
    cell=option(float, "Divide the field into square cells with this side.", metavar="METRES"),
    miss=option(
        float,
        "Allow this fraction of the target's pixels to stay unsprayed (1 - recall). It "
        "bounds both the share of all of them and the mean share in an image.",
    ),
    rate=option(
        float, "Give sprayed cells this application rate, in the unit of the sprayer's terminal."
    ),
    spray_novel=option(
        bool,
        "Spray every out-of-distribution cell, or treat such cells like the others.",
        "--spray-novel/--ignore-novel",
    ),
    merge=option(bool, "Dissolve equal cells into zones, to write fewer polygons.", "--merge"),
)
def spray(mosaic: Path, out: Path, **options: Any) -> None:
    """Write a prescription map for spot spraying, with a controlled miss rate.

    It writes a Shapefile, a GeoTIFF, a GeoPackage and an HTML report. The run must be calibrated
    with agriuq calibrate, because the miss rate is a conformal guarantee from validation images.
    """
    results = api.spray(mosaic=mosaic, out=out, **options)

    from agriuq.field.spray.spray_map import spray_findings
    from agriuq.mapping.inputs import choose_stems

    if not results["guaranteed"]:
        print(results["condition"])
    print(*spray_findings(results, options["spray_novel"]), sep="\n")
    (stem,) = choose_stems([mosaic], out)
    print(
        f"The map is {out / stem}_spray.shp, "
        "beside a .tif, a .gpkg, an .html report and a GeoTIFF of the rates."
    )


@command(
    api.scout,
    mosaic=argument(Path, "MOSAIC", "The georeferenced orthomosaic, or a folder of photos."),
    points=option(int, "Choose this many locations or photos.", min=1, max=MAX_SCOUT_POINTS),
    size=option(
        float,
        "Cut the orthomosaic into square locations with this side.  [default: 64 pixels]",
        metavar="METRES",
    ),
)
def scout(mosaic: Path, **options: Any) -> None:
    """Choose the locations to inspect in a field, or the photos to label next (active learning).

    It prefers what is uncertain or out of distribution. For an orthomosaic it writes a walking
    route as GPX and GeoJSON, and for a folder of photos it writes a ranking, scout.csv.
    """
    rows = api.scout(mosaic=mosaic, **options)
    print(*rows.findings, sep="\n")
    if mosaic.is_dir():
        print(f"The ranking is {rows.file}, beside an .html report.")
    else:
        print(f"The route is {rows.file}, beside a .geojson and an .html report.")
