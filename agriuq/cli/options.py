"""Arguments that several commands take."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agriuq.errors import UserError

if TYPE_CHECKING:
    from agriuq.field.orthomosaic import MapCache

RunArgument = Annotated[Path, typer.Argument(metavar="RUN", help="The folder that train wrote.")]
OutOption = Annotated[
    Path, typer.Option(file_okay=False, help="The folder to write to. Other files in it stay.")
]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a config key. Can be repeated."),
]
ConfigArgument = Annotated[
    Path, typer.Argument(metavar="CONFIG", help="A YAML file; see configs/.")
]
SplitOption = Annotated[str, typer.Option(help="train, val or test.")]
DeviceOption = Annotated[str, typer.Option(help="auto, cpu, mps, cuda or cuda:N.")]
PrecisionOption = Annotated[str, typer.Option(help="auto, fp32 or bf16.")]
ImagesOption = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Use at most so many, always the same ones.")
]
SeedOption = Annotated[int, typer.Option(min=0, help="Of the changes that are made to the images.")]
ResumeOption = Annotated[
    bool, typer.Option("--resume", help="Go on with an interrupted run in --out.")
]
WeightsOption = Annotated[
    str | None, typer.Option(metavar="FOLDER", help="Where the run's backbone is, if it moved.")
]
BandsOption = Annotated[
    str | None,
    typer.Option(
        metavar="R,G,B",
        help="The red, green and blue bands, from 1; for a multispectral run, each of its own.",
    ),
]
DeterministicOption = Annotated[
    bool | None,
    typer.Option("--deterministic/--stochastic", help="Hold random layers at their means."),
]
CalibratedOption = Annotated[
    bool | None,
    typer.Option("--calibrated/--uncalibrated", help="Use what calibrate stored in the run."),
]
TileOption = Annotated[int | None, typer.Option(help="A tile's side in pixels.")]
OverlapOption = Annotated[int | None, typer.Option(help="Pixels that neighbouring tiles share.")]
SchedulerOption = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Share the blocks out on a Dask cluster.")
]
MosaicArgument = Annotated[Path, typer.Argument(metavar="MOSAIC", help="A georeferenced raster.")]


def require_positive(option: str, value: float) -> None:
    if not 1e-6 <= value <= 1e6:
        raise UserError(f"{option} {value:g} is out of range. Give a number above 0.")


def parse_bands(bands: str | None) -> list[int] | None:
    """Read the band numbers that follow `--bands`."""
    if bands is None:
        return None
    if not re.fullmatch(r"[1-9]\d{0,3}(, ?[1-9]\d{0,3})*", bands):
        raise UserError(f"--bands {bands} is not band numbers from 1. Write --bands 3,2,1.")
    return [int(band) for band in bands.split(",")]


def open_map_cache(
    run: Path,
    out: Path,
    bands: str | None,
    precision: str,
    device: str,
    weights: str | None,
    scheduler: str | None,
) -> "MapCache":
    from agriuq.field.orthomosaic import MapCache
    from agriuq.inference.loading import LoadOptions
    from agriuq.run.saved_run import Run

    order = Run.open(run).manifest.input_spec.check_band_numbers(parse_bands(bands))
    options = LoadOptions(device, precision, weights=weights)
    return MapCache.open(run, out, order, scheduler, options)
