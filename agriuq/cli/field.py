"""The commands from an orthomosaic to decisions: `layout`, `plots`, `spray` and `scout`."""

from pathlib import Path
from typing import Any

from agriuq import api
from agriuq.cli.options import argument, command, option


@command(
    api.layout,
    corners=option(str, metavar="X1,Y1,X2,Y2,X3,Y3,X4,Y4"),
    out=option(Path, dir_okay=False, metavar="PLOTS"),
    alley=option(str, metavar="ROW,RANGE"),
    border=option(float, metavar="METRES"),
    fieldbook=option(Path, metavar="CSV"),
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
    plots=argument(Path, "PLOTS"),
    buffer=option(float, metavar="METRES"),
    grid=option(str, metavar="METRES"),
    count=option(list[str], metavar="CLASS"),
    mean=option(list[Path], metavar="RASTER"),
    index=option(list[str], metavar="NAME"),
    reference=option(Path, metavar="FILE"),
    align=option(bool, "--align/--no-align"),
    height=option(Path, metavar="DSM"),
    ground=option(Path, metavar="DTM"),
    sowing_date=option(str, metavar="DATE"),
)
def plots(**options: Any) -> None:
    """Measure each plot's canopy cover, stand count and indices, with conformal intervals.

    It predicts the orthomosaic unless --out already holds its maps, and writes a CSV table, a
    GeoPackage and an HTML report. A folder of flights also gets a table of traits. The intervals
    need a run that agriuq calibrate has calibrated.
    """
    rows = api.plots(**options)
    print(*rows.findings, sep="\n")
    print(f"The table is {rows.file}, beside a .gpkg and an .html report.")


@command(
    api.spray,
    classes=option(list[str], "--class", metavar="NAME"),
    cell=option(float, metavar="METRES"),
    spray_novel=option(bool, "--spray-novel/--ignore-novel"),
)
def spray(mosaic: Path, out: Path, **options: Any) -> None:
    """Write a prescription map for spot spraying, with a controlled miss rate.

    It writes a Shapefile, a GeoTIFF, a GeoPackage and an HTML report. The run must be calibrated
    with agriuq calibrate, because the miss rate is a conformal guarantee from validation images.
    """
    results = api.spray(mosaic=mosaic, out=out, **options)

    from agriuq.field.spray.findings import spray_findings, spray_warnings
    from agriuq.mapping.inputs import choose_stems

    print(*spray_warnings(results), *spray_findings(results, options["spray_novel"]), sep="\n")
    (stem,) = choose_stems([mosaic], out)
    print(
        f"The map is {out / stem}_spray.shp, "
        "beside a .tif, a .gpkg, an .html report and a GeoTIFF of the rates."
    )


@command(api.scout, size=option(float, metavar="METRES"))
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
