"""Declaring a command's arguments and options, and those that several commands share."""

import copy
import inspect
import json
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from agriuq.api.arguments import as_band_names
from agriuq.errors import UserError

CommandBody = Callable[..., None]


def command(
    function: Callable[..., object] | None = None, /, **own: object
) -> Callable[[CommandBody], CommandBody]:
    """Make a command of the decorated body, with the parameters of the `function` that it calls.

    So their names, order, defaults and descriptions are written once, in that function. Parameters
    that the body names itself take precedence. One that is no plain number, text or switch has its
    `option` or `argument` among the `own`, or else in `SHARED`.
    """

    def declare(body: CommandBody) -> CommandBody:
        parameters = dict(inspect.signature(function or body).parameters)
        parameters |= inspect.signature(body).parameters
        declarations = {
            name: (SHARED | own).get(name) or _plain_option(parameter)
            for name, parameter in parameters.items()
            if name != "progress" and parameter.kind != parameter.VAR_KEYWORD
        }
        declared = [
            parameters[name].replace(kind=inspect.Parameter.KEYWORD_ONLY, annotation=declaration)
            for name, declaration in _described_by(function, declarations).items()
        ]
        # Typer reads a command's parameters from these two.
        body.__signature__ = inspect.Signature(declared)  # type: ignore[attr-defined]
        body.__annotations__ = {}
        return body

    return declare


def argument(kind: object, metavar: str, **settings: Any) -> object:
    """Return the declaration of a positional argument."""
    return Annotated[kind, typer.Argument(metavar=metavar, **settings)]


def option(kind: object, *flags: str, **settings: Any) -> object:
    """Return the declaration of an option. Without `flags`, its name gives its flag."""
    return Annotated[kind, typer.Option(*flags, **settings)]


def _plain_option(parameter: inspect.Parameter) -> object:
    flag = f"--{parameter.name.replace('_', '-')}"
    flags = [flag] if parameter.annotation is bool else []  # Without --no-NAME.
    return option(parameter.annotation, *flags)


def _described_by(function: object, declarations: Mapping[str, object]) -> dict[str, object]:
    """Return the declarations, with the help that a function's docstring gives under `Args`."""
    entries = re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", inspect.getdoc(function) or "", re.M)
    described = dict(declarations)
    for name, text in entries:
        if name in declarations:
            kind, info = map(copy.copy, get_args(declarations[name]))
            info.help = " ".join(text.replace("`", "").split())
            if kind in (list[str], list[Path]) and isinstance(info, typer.models.OptionInfo):
                info.help += " Can be repeated."
            described[name] = Annotated[kind, info]
    return described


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
    text = "Values for dotted config keys. Can be repeated."
    return option(list[str], "--set", help=text, metavar="KEY=VALUE", **settings)


SHARED: dict[str, object] = {
    "run": argument(Path, "RUN", help="The folder that train wrote."),
    "mosaic": argument(Path, "MOSAIC"),
    "config": argument(Path, "CONFIG", help="The YAML config file, as init writes it."),
    "out": option(Path, file_okay=False, help="The folder for the output. Other files in it stay."),
    "overrides": _set_option(callback=_parse_assignments),
    "assignments": _set_option(),
    "device": option(str, help="Where to compute: auto, cpu, mps, cuda or cuda:N."),
    "weights": option(
        str, help="The backbone's folder, if it has moved since training.", metavar="FOLDER"
    ),
    "bands": option(str, metavar="R,G,B", callback=_parse_bands),
    "band_names": option(
        str,
        help="Each band's role, in the file's order, such as blue,green,red,nir,red_edge. "
        "More roles are thermal, pan, swir, coastal, alpha and other.",
        metavar="ROLES",
    ),
    "nodata": option(
        float,
        help="The value of all bands in an empty pixel. An orthomosaic's flat border is empty "
        "without it, and counts as field with -1.",
        metavar="VALUE",
    ),
    "deterministic": option(bool, "--deterministic/--stochastic"),
    "calibrated": option(bool, "--calibrated/--uncalibrated"),
    "calibrators": option(list[str], metavar="A,B"),
    "student": option(str, metavar="WHEN"),
    "scheduler": option(str, metavar="ADDRESS"),
}
"""The declarations of the shared parameters. Their help serves where no docstring gives any."""
