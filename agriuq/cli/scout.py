"""The `agriuq scout` command."""

from pathlib import Path
from typing import Any

from agriuq import api
from agriuq.api.field import MAX_SCOUT_POINTS
from agriuq.cli.options import argument, command, option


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
