"""What programs may rely on. `released.txt` only ever gains lines."""

import inspect

import typer
from pydantic import BaseModel

import agriuq
from agriuq import api
from agriuq.cli import app
from agriuq.config.schema import Config
from agriuq.datasets.formats.table import FORMATS
from agriuq.inference.predictor import Predictor
from agriuq.methods.adapting.ensemble import AdaptedEnsemble
from agriuq.methods.table import METHODS
from agriuq.models.table import FAMILIES
from agriuq.shifts.table import SHIFTS
from agriuq.training.augmentation import POLICIES
from tests import tiny


def commands():
    for name, command in typer.main.get_command(app).commands.items():
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        for parameter in command.params:
            required = " (required)" * parameter.required
            if parameter in arguments:
                yield f"command {name} argument {arguments.index(parameter) + 1}{required}"
            else:
                flags = [*parameter.opts, *parameter.secondary_opts]
                yield from (f"command {name} {flag}{required}" for flag in flags)


def keys(model, prefix=""):
    for name, field in model.model_fields.items():
        if inspect.isclass(field.annotation) and issubclass(field.annotation, BaseModel):
            yield from keys(field.annotation, f"{name}.")
        else:
            yield f"config {prefix}{name}"


def python():
    yield from (f"python {name}" for name in agriuq.__all__)
    attributes = {*dir(agriuq.Prediction), *agriuq.Prediction.__annotations__}
    yield from (f"python Prediction.{name}" for name in sorted(attributes) if name[0] != "_")
    yield from (
        f"python .{name}" for name in ("class_names", "predict") if hasattr(Predictor, name)
    )
    methods = [
        getattr(AdaptedEnsemble, name) for name in ("extra_loss", "snapshot", "save", "load")
    ]
    names = [*api.__all__, *(name for name in agriuq.__all__ if name.startswith("register_"))]
    commands = [getattr(agriuq, name) for name in agriuq.__all__ if name in names]
    for function in (agriuq.load, agriuq.adapt, Predictor.predict, *methods, *commands):
        for place, p in enumerate(inspect.signature(function).parameters.values(), start=1):
            where = f"{place}: " * (p.kind == p.POSITIONAL_OR_KEYWORD)
            default = (
                "" if p.default is p.empty else "=…" if callable(p.default) else f"={p.default!r}"
            )
            if p.name != "self":
                yield f"python {function.__name__}({where}{p.name}{default})"


def surface():
    tables = {"method": METHODS, "family": FAMILIES, "format": FORMATS}
    tables |= {"shift": SHIFTS, "policy": POLICIES}
    names = [f"{kind} {name}" for kind, table in tables.items() for name in table]
    return [*commands(), *keys(Config), *names, *python()]


def test_the_public_surface_is_the_released_one():
    released = set((tiny.ROOT / "tests/released.txt").read_text().splitlines())
    assert not released - set(surface()), "a released name has gone or changed"
    assert not set(surface()) - released, "add the new names to tests/released.txt"


def test_the_shell_completes_commands_and_options(monkeypatch):
    monkeypatch.setenv("_AGRIUQ_COMPLETE", "complete_bash")
    for typed, offered in (("agriuq cal", "calibrate"), ("agriuq train --res", "--resume")):
        monkeypatch.setenv("COMP_WORDS", typed)
        monkeypatch.setenv("COMP_CWORD", str(typed.count(" ")))
        assert tiny.cli().out.split() == [offered]
