"""The `agriuq label` command."""

from pathlib import Path

from agriuq.cli.options import argument, command, data_assignments, option
from agriuq.errors import require_extra


@command(
    source=argument(Path, "MOSAIC", "The orthomosaic, or a folder of photos."),
    out=option(
        Path,
        "Keep the labels in this folder, or go on with those that it has.",
        file_okay=False,
        metavar="PROJECT",
    ),
    run=option(Path, "Show this run's maps, and check it on these images.", "--run", metavar="RUN"),
    port=option(
        int, "Serve on this port.  [default: 8765, or a free one]", min=0, max=65535, metavar="N"
    ),
    no_browser=option(bool, "Print the page's address without opening it.", "--no-browser"),
)
def label(
    source: Path,
    out: Path,
    run: Path | None = None,
    port: int | None = None,
    no_browser: bool = False,
    assignments: list[str] | None = None,
    band_names: str | None = None,
    device: str = "auto",
    nodata: float | None = None,
) -> None:
    """Paint over a model's mistakes in the browser, and get a calibrated map of the whole field.

    It needs no labels to start. The page is served to this computer alone.
    """
    require_extra("label", "agriuq label", "fastapi", "uvicorn")

    from agriuq.labelling.app.server import serve

    assignments = data_assignments(assignments, nodata, band_names)
    serve(source, out, run, port, not no_browser, assignments, device)
