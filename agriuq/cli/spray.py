"""The `agriuq spray` command."""

from pathlib import Path
from typing import Any

from agriuq import api
from agriuq.cli.options import command, option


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
