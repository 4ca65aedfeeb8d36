"""The arguments and options that several commands share, and their parsing."""

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agriuq.errors import UserError, check_nodata

if TYPE_CHECKING:
    from agriuq.field.orthomosaic import MapCache

RunArgument = Annotated[
    Path, typer.Argument(metavar="RUN", help="The run's folder, as written by agriuq train.")
]
OutOption = Annotated[
    Path,
    typer.Option(
        file_okay=False, help="Write the output to this folder. Other files in it are kept."
    ),
]
SetOption = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Override a config key, given by its dotted name. Can be repeated.",
    ),
]
ConfigArgument = Annotated[
    Path,
    typer.Argument(metavar="CONFIG", help="The YAML config file, as written by agriuq init."),
]
SplitOption = Annotated[
    str, typer.Option(help="Evaluate on this split of the data: train, val or test.")
]
DeviceOption = Annotated[
    str, typer.Option(help="Run on this device: auto, cpu, mps, cuda or cuda:N.")
]
PrecisionOption = Annotated[
    str, typer.Option(help="Compute in this precision: auto, fp32, bf16 or int8.")
]
CompactOption = Annotated[
    bool,
    typer.Option(
        "--compact",
        help="Write the uncertainty in 8-bit bands with a scale and an offset, which makes the "
        "maps about a tenth of the size.",
    ),
]
ImagesOption = Annotated[
    int | None,
    typer.Option(
        min=1, metavar="N", help="Use at most N images. The subset is the same every time."
    ),
]
SeedOption = Annotated[
    int, typer.Option(min=0, help="Seed the random alterations of the images with this number.")
]
ResumeOption = Annotated[
    bool, typer.Option("--resume", help="Continue the interrupted training run in --out.")
]
WeightsOption = Annotated[
    str | None,
    typer.Option(
        metavar="FOLDER",
        help="Load the pretrained backbone from this folder, if it has moved since training.",
    ),
]
BandsOption = Annotated[
    str | None,
    typer.Option(
        metavar="R,G,B",
        help="Read these bands of the input, counted from 1, as red, green and blue. For a "
        "multispectral run, give a number for each band that it was trained on.",
    ),
]
BandNamesOption = Annotated[
    str | None,
    typer.Option(
        metavar="ROLES",
        help="Give each band's role, in the file's order, such as blue,green,red,nir,red_edge. "
        "More roles are thermal, pan, swir, coastal, alpha and other.",
    ),
]
NodataOption = Annotated[
    float | None,
    typer.Option(
        metavar="VALUE",
        help="Treat pixels that hold this value in all bands as empty. An orthomosaic's flat "
        "border, such as a black one, is empty without it, and counts as field with -1.",
    ),
]
DeterministicOption = Annotated[
    bool | None,
    typer.Option(
        "--deterministic/--stochastic",
        help="Use the mean weights of stochastic layers, or sample them. By default, the run's "
        "config decides.",
    ),
]
CalibratedOption = Annotated[
    bool | None,
    typer.Option(
        "--calibrated/--uncalibrated",
        help="Apply or ignore the calibration that agriuq calibrate stored in the run.",
    ),
]
TileOption = Annotated[
    int | None,
    typer.Option(help="Use a sliding window with this side in pixels, in place of the run's own."),
]
OverlapOption = Annotated[
    int | None,
    typer.Option(help="Overlap neighbouring tiles of the sliding window by this many pixels."),
]
SchedulerOption = Annotated[
    str | None,
    typer.Option(
        metavar="ADDRESS",
        help="Distribute the prediction over the Dask cluster whose scheduler has this address.",
    ),
]
MosaicArgument = Annotated[
    Path, typer.Argument(metavar="MOSAIC", help="The georeferenced orthomosaic, such as a GeoTIFF.")
]


def require_positive(option: str, value: float) -> None:
    """Raise `UserError` unless the option's value lies between 1e-6 and 1e6."""
    if not 1e-6 <= value <= 1e6:
        wanted = "from 0.000001 to 1000000" if value > 0 else "above 0"
        raise UserError(f"{option} {value:g} is out of range. Give a number {wanted}.")


def parse_bands(bands: str | None) -> list[int] | None:
    """Parse the value of `--bands`, such as `3,2,1`, into band numbers counted from 1."""
    if bands is None:
        return None
    if not re.fullmatch(r"[1-9]\d{0,3}(, ?[1-9]\d{0,3})*", bands):
        raise UserError(f"--bands {bands} is not band numbers from 1. Write --bands 3,2,1.")
    return [int(band) for band in bands.split(",")]


def parse_band_names(band_names: str | None) -> list[str] | None:
    """Parse the value of `--band-names`, such as `blue,green,red,nir`, into names of roles."""
    if band_names is None:
        return None

    from agriuq.geo.bands import check_band_names

    names = [name.strip().lower() for name in band_names.split(",")]
    check_band_names(names, "--band-names")
    return names


def open_map_cache(
    run: Path,
    out: Path,
    bands: str | None,
    nodata: float | None,
    precision: str,
    device: str,
    weights: str | None,
    scheduler: str | None,
    compact: bool,
    any_settings: bool = False,
    band_names: list[str] | None = None,
) -> "MapCache":
    """Load a run for `plots`, `spray` or `scout`, which predict only the maps that `out` lacks.

    `any_settings` accepts maps of another tile, overlap or precision than the calibration's.
    Without `bands`, the model's bands are found among any `band_names`.
    """
    from agriuq.field.orthomosaic import MapCache
    from agriuq.inference.loading import LoadOptions
    from agriuq.run.saved_run import Run

    saved = Run.open(run)
    input_spec = saved.manifest.input_spec
    numbers = input_spec.check_band_numbers(parse_bands(bands))
    if band_names and not numbers:
        numbers = input_spec.numbers_among(band_names)
    return MapCache.open(
        run,
        out,
        LoadOptions(device, precision, weights=weights).as_calibrated(saved),
        bands=numbers,
        nodata=check_nodata(nodata),
        scheduler=scheduler,
        compact=compact,
        any_settings=any_settings,
    )


def with_nodata(assignments: list[str] | None, nodata: float | None) -> list[str]:
    """Return the texts of `--set`, followed by `--nodata` as the config key that it stands for."""
    return [*(assignments or []), *([] if nodata is None else [f"data.nodata={nodata!r}"])]


def with_band_names(assignments: list[str] | None, band_names: str | None) -> list[str]:
    """Return the texts of `--set`, followed by `--band-names` as the config key of that name."""
    names = parse_band_names(band_names)
    return [*(assignments or []), *([f"data.band_names={json.dumps(names)}"] if names else [])]
