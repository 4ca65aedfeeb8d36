"""The manual's reference of commands, config keys and functions, as Markdown made from the code."""

import html
import inspect
import json
import re
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo
from results import markdown_table

import agriuq
from agriuq.cli import app
from agriuq.config.parsing import flatten
from agriuq.config.schema import Config
from agriuq.inference.predictor import Predictor
from agriuq.methods.adapting.ensemble import AdaptedEnsemble
from agriuq.methods.defaults import resolve
from agriuq.methods.table import METHODS
from agriuq.models.table import FAMILIES
from agriuq.shifts.table import SEVERITIES, SHIFTS

_BOUNDS = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}
_TABLE_SECTIONS = "Args", "Attributes", "Raises"
"""The sections of a docstring whose entries are `name: description`."""


def commands() -> dict[str, Any]:
    """Return each command of the command line by its name."""
    group: Any = typer.main.get_command(app)
    return dict(group.commands)


def config_fields(model: type[BaseModel] = Config, prefix: str = "") -> dict[str, FieldInfo]:
    """Return each config key's field by its dotted name."""
    fields: dict[str, FieldInfo] = {}
    for name, field in model.model_fields.items():
        if inspect.isclass(field.annotation) and issubclass(field.annotation, BaseModel):
            fields |= config_fields(field.annotation, f"{prefix}{name}.")
        else:
            fields[prefix + name] = field
    return fields


def public_objects() -> dict[str, Any]:
    """Return the public functions and classes, and the methods of what they return."""
    names = (name for name in agriuq.__all__ if name != "__version__")
    objects = {f"agriuq.{name}": getattr(agriuq, name) for name in names}
    objects["predictor.predict"] = Predictor.predict
    for name in ("forward", "extra_loss", "snapshot", "save", "load"):
        objects[f"ensemble.{name}"] = getattr(AdaptedEnsemble, name)
    return objects


def docstring_sections(docstring: str) -> dict[str, str]:
    """Split a docstring at headings such as `Args:`. The text before them has the key ""."""
    parts = re.split(r"^([A-Z]\w+):\n(?=    )", docstring, flags=re.MULTILINE)
    texts = (textwrap.dedent(text).strip() for text in parts[::2])
    return dict(zip(["", *parts[1::2]], texts, strict=True))


def section_entries(section: str) -> dict[str, str]:
    """Return the descriptions in a docstring's section of `name: description` by their names."""
    return dict(re.findall(r"^(\S[^:\n]*): (.*(?:\n .*)*)", section, re.MULTILINE))


def commands_reference() -> str:
    """Return a section for each command, and the table of the shifts that `robustness` applies."""
    sections = [_command_section(name, command) for name, command in commands().items()]
    shifts = [["shift", "what changes", *(f"severity {severity}" for severity in SEVERITIES)]]
    for name, shift in SHIFTS.items():
        shifts.append([f"`{name}`", shift.title, *map(shift.describe, SEVERITIES)])
    return "\n\n".join([*sections, "## The shifts of `robustness`", markdown_table(shifts)])


def _command_section(name: str, command: Any) -> str:
    """Return a command's usage, its help and a table of its arguments and options."""
    context = command.context_class(command, info_name=name)
    usage, rows = [f"agriuq {name}"], [["argument or option", "meaning"]]
    shown = [parameter for parameter in command.params if not parameter.hidden]
    for parameter in sorted(shown, key=lambda p: p.param_type_name != "argument"):
        spelling, meaning = parameter.get_help_record(context)
        if parameter.param_type_name == "argument":
            spelling = parameter.metavar + ("..." if parameter.nargs == -1 else "")
            usage.append(spelling if parameter.required else f"[{spelling}]")
        elif parameter.required:
            usage.append(spelling)
        rows.append([f"`{spelling}`", _cell(meaning)])
    help_text = _escaped(inspect.cleandoc(command.help))
    usage_block = f"```\n{' '.join(usage)} [OPTIONS]\n```"
    return "\n\n".join([f"## {name}", usage_block, help_text, markdown_table(rows)])


def config_reference() -> str:
    """Return the table of keys, and the defaults that each family and each method changes."""
    defaults = _defaults({})
    rows = [["key", "default", "meaning"]]
    for key, field in config_fields().items():
        default = "required" if field.is_required() else _value(defaults.get(key, field.default))
        rows.append([f"`{key}`", default, _cell(f"{field.description} {_bounds(field)}")])
    segmenters, classifiers = {}, {}
    for name, family in FAMILIES.items():
        classifiers[name] = _defaults({"task": "classification", "model": {"family": name}})
        if family.segmentation is not None:
            segmenters[name] = _defaults({"model": {"family": name}})
    methods = {name: _defaults({"method": {"name": name}}) for name in METHODS}
    return "\n\n".join(
        [
            "The defaults are those of `st_lora` on `vit` in segmentation, before the plan.",
            markdown_table(rows),
            "## Defaults by family",
            _changes("family", segmenters, defaults),
            "## Defaults in classification",
            _changes("family", classifiers, defaults),
            "## Defaults by method",
            "These are on `vit`. A method scales each family's steps and learning rate.",
            _changes("method", methods, defaults),
        ]
    )


def _defaults(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the value that each dotted key gets in a config with only those settings."""
    return flatten(resolve({"data": {"root": "."}, **settings}).model_dump(mode="json"))


def _changes(
    title: str, choices: Mapping[str, Mapping[str, Any]], defaults: Mapping[str, Any]
) -> str:
    """Return a table of the keys in which each choice differs from the defaults."""
    rows = [[title, "defaults that differ from the table of keys"]]
    for name, values in choices.items():
        changed = [
            f"`{key}`: {_value(value)}"
            for key, value in values.items()
            if value != defaults.get(key) and key not in ("task", "model.family", "method.name")
        ]
        rows.append([f"`{name}`", "; ".join(changed) or "none"])
    return markdown_table(rows)


def _bounds(field: FieldInfo) -> str:
    """Return a sentence with the least and the greatest value of a number, if it has any."""
    bounds = [
        f"{words} {getattr(constraint, name):,}"
        for constraint in field.metadata
        for name, words in _BOUNDS.items()
        if getattr(constraint, name, None) is not None
    ]
    return f"It is {' and '.join(bounds)}." if bounds else ""


def _value(value: object) -> str:
    """Return a config value as it is written in YAML."""
    return "`" + json.dumps(value).replace('"', "") + "`"


def python_reference() -> str:
    """Return a section for each public function and class, from its signature and docstring."""
    parts = []
    for name, value in public_objects().items():
        parts.append(f"## {name}")
        if inspect.isfunction(value):
            parts.append(f"```python\n{_signature(name, value)}\n```")
        parts += _docstring_parts(inspect.getdoc(value) or "")
    return "\n\n".join(parts)


def _signature(name: str, function: Any) -> str:
    """Return a function's name and parameters, without their types."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    signature = re.sub(r"<function (\w+) at \w+>", r"\1", str(inspect.Signature(parameters)))
    return textwrap.fill(name + signature, 80, subsequent_indent="    ")


def _docstring_parts(docstring: str) -> Iterator[str]:
    """Yield a docstring's sections as Markdown."""
    for title, text in docstring_sections(docstring).items():
        if title in _TABLE_SECTIONS:
            entries = section_entries(text).items()
            rows = [[f"`{name}`", _cell(meaning)] for name, meaning in entries]
            yield markdown_table([[title, "meaning"], *rows])
        elif title.startswith("Example"):
            yield f"```python\n{text}\n```"
        else:
            yield f"**{title}:** {_escaped(text)}" if title else _escaped(text)


def _escaped(text: str) -> str:
    """Return the text with its angle brackets made visible, except inside code, where they are."""
    return re.sub(r"(`[^`]*`)|[<>]", lambda found: found[1] or html.escape(found[0]), text)


def _cell(text: str) -> str:
    """Return the text on one line, as a table's cell."""
    return _escaped(" ".join(text.split())).replace("|", r"\|")
