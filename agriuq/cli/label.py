"""The `agriuq label` command."""

from pathlib import Path
from typing import Annotated

import typer

from agriuq.cli.options import (
    BandNamesOption,
    DeviceOption,
    NodataOption,
    SetOption,
    with_band_names,
    with_nodata,
)
from agriuq.errors import require_extra


def label(
    source: Annotated[
        Path, typer.Argument(metavar="MOSAIC", help="The orthomosaic, or a folder of photos.")
    ],
    out: Annotated[
        Path,
        typer.Option(
            file_okay=False,
            metavar="PROJECT",
            help="Keep the labels in this folder, or go on with those that it has.",
        ),
    ],
    run: Annotated[
        Path | None,
        typer.Option(
            "--run", metavar="RUN", help="Show this run's maps, and check it on these images."
        ),
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=65535,
            metavar="N",
            help="Serve on this port.  [default: 8765, or a free one]",
        ),
    ] = None,
    no_browser: Annotated[
        bool, typer.Option("--no-browser", help="Print the page's address without opening it.")
    ] = False,
    assignments: SetOption = None,
    band_names: BandNamesOption = None,
    device: DeviceOption = "auto",
    nodata: NodataOption = None,
) -> None:
    """Paint over a model's mistakes in the browser, and get a calibrated map of the whole field.

    It needs no labels to start. The page is served to this computer alone.
    """
    require_extra("label", "agriuq label", "fastapi", "nicegui", "uvicorn")

    from agriuq.labelling.app.server import serve

    assignments = with_band_names(with_nodata(assignments, nodata), band_names)
    serve(source, out, run, port, not no_browser, assignments, device)
