"""Declaring a command's arguments and options, and those that several commands share."""

import inspect
import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from agriuq.api.arguments import as_band_names
from agriuq.errors import UserError

CommandBody = Callable[..., None]


def command(
    function: Callable[..., object] | None = None, /, **own: object
) -> Callable[[CommandBody], CommandBody]:
    """Make a command of the decorated body, with the parameters of the `function` that it calls.

    So their names, order and defaults are declared once. Those that the body names itself take
    precedence. Each has its `option` or `argument` among the `own`, or else in `SHARED`.
    """

    def declare(body: CommandBody) -> CommandBody:
        parameters = dict(inspect.signature(function or body).parameters)
        parameters |= inspect.signature(body).parameters
        declared = [
            parameter.replace(kind=parameter.KEYWORD_ONLY, annotation=(SHARED | own)[name])
            for name, parameter in parameters.items()
            if name != "progress" and parameter.kind != parameter.VAR_KEYWORD
        ]
        # Typer reads a command's parameters from these two.
        body.__signature__ = inspect.Signature(declared)  # type: ignore[attr-defined]
        body.__annotations__ = {}
        return body

    return declare


def argument(kind: object, metavar: str, text: str, **settings: Any) -> object:
    """Return the declaration of a positional argument, with `text` as its help."""
    return Annotated[kind, typer.Argument(metavar=metavar, help=text, **settings)]


def option(kind: object, text: str, *flags: str, **settings: Any) -> object:
    """Return the declaration of an option, with `text` as its help. Its name gives its flag."""
    return Annotated[kind, typer.Option(*flags, help=text, **settings)]


def data_assignments(
    assignments: list[str] | None, nodata: float | None, band_names: str | None
) -> list[str]:
    """Return the texts of `--set`, followed by `--nodata` and `--band-names` as config keys."""
    keys = {"data.nodata": nodata, "data.band_names": as_band_names(band_names)}
    added = [f"{key}={json.dumps(value)}" for key, value in keys.items() if value is not None]
    return [*(assignments or []), *added]


def _parse_assignments(assignments: list[str] | None) -> Sequence[tuple[str, Any]]:
    from agriuq.config.parsing import parse_assignments

    return parse_assignments(assignments)


def _parse_bands(bands: str | None) -> list[int] | None:
    """Parse the value of `--bands`, such as `3,2,1`, into band numbers counted from 1."""
    if bands is None:
        return None
    if not re.fullmatch(r"[1-9]\d{0,3}(, ?[1-9]\d{0,3})*", bands):
        raise UserError(f"--bands {bands} is not band numbers from 1. Write --bands 3,2,1.")
    return [int(band) for band in bands.split(",")]


def _set_option(**settings: Any) -> object:
    text = "Override a config key, given by its dotted name. Can be repeated."
    return option(list[str], text, "--set", metavar="KEY=VALUE", **settings)


OutOption = Annotated[
    Path,
    typer.Option(
        file_okay=False, help="Write the output to this folder. Other files in it are kept."
    ),
]
SHARED: dict[str, object] = {
    "run": argument(Path, "RUN", "The run's folder, as written by agriuq train."),
    "mosaic": argument(Path, "MOSAIC", "The georeferenced orthomosaic, such as a GeoTIFF."),
    "config": argument(Path, "CONFIG", "The YAML config file, as written by agriuq init."),
    "out": OutOption,
    "overrides": _set_option(callback=_parse_assignments),
    "assignments": _set_option(),
    "split": option(str, "Evaluate on this split of the data: train, val or test."),
    "device": option(str, "Run on this device: auto, cpu, mps, cuda or cuda:N."),
    "precision": option(str, "Compute in this precision: auto, fp32, bf16 or int8."),
    "compact": option(
        bool,
        "Write the uncertainty in 8-bit bands with a scale and an offset, which makes the "
        "maps about a tenth of the size.",
        "--compact",
    ),
    "images": option(
        int, "Use at most N images. The subset is the same every time.", min=1, metavar="N"
    ),
    "seed": option(int, "Seed the random alterations of the images with this number.", min=0),
    "resume": option(bool, "Continue the interrupted training run in --out.", "--resume"),
    "weights": option(
        str,
        "Load the pretrained backbone from this folder, if it has moved since training.",
        metavar="FOLDER",
    ),
    "bands": option(
        str,
        "Read these bands of the input, counted from 1, as red, green and blue. For a "
        "multispectral run, give a number for each band that it was trained on.",
        metavar="R,G,B",
        callback=_parse_bands,
    ),
    "band_names": option(
        str,
        "Give each band's role, in the file's order, such as blue,green,red,nir,red_edge. "
        "More roles are thermal, pan, swir, coastal, alpha and other.",
        metavar="ROLES",
    ),
    "nodata": option(
        float,
        "Treat pixels that hold this value in all bands as empty. An orthomosaic's flat "
        "border, such as a black one, is empty without it, and counts as field with -1.",
        metavar="VALUE",
    ),
    "deterministic": option(
        bool,
        "Use the mean weights of stochastic layers, or sample them. By default, the run's "
        "config decides.",
        "--deterministic/--stochastic",
    ),
    "calibrated": option(
        bool,
        "Apply or ignore the calibration that agriuq calibrate stored in the run.",
        "--calibrated/--uncalibrated",
    ),
    "tile": option(
        int, "Use a sliding window with this side in pixels, in place of the run's own."
    ),
    "overlap": option(int, "Overlap neighbouring tiles of the sliding window by this many pixels."),
    "scheduler": option(
        str,
        "Distribute the prediction over the Dask cluster whose scheduler has this address.",
        metavar="ADDRESS",
    ),
}
"""The declarations of the shared parameters, by their names."""
