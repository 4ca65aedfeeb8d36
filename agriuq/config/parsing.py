"""Parsing and validation of a config, from a YAML file or from `--set` overrides."""

import json
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from agriuq.config.projects import CONFIG, project_places
from agriuq.config.schema import Config, Section
from agriuq.errors import UserError, first_line, suggest
from agriuq.shell import command_line
from agriuq.text_files import read_text

RawConfig = dict[str, Any]
"""A config as nested mappings, before it is validated."""
Overrides = Sequence[tuple[str, Any]]
"""Dotted keys with their new values, in the order in which they are applied."""
MAX_MEGABYTES = 1
"""The size of the largest config file that is read."""
DEEPEST_CONFIG = 20
"""The deepest nesting that a YAML file may have."""
S = TypeVar("S", bound=Section)


class _Loader(yaml.SafeLoader):
    """A YAML loader without the implicit conversions that misread a config.

    Keys are text, so a class can be called `no`. A key given twice is an error, not a silent
    replacement. `064` is 64, not octal. Aliases are refused, because they let a small file expand
    to a huge value.
    """

    depth = 0

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value in mapping:
                if key.id == "scalar":
                    problem = f"{key.value} is given twice"
                else:
                    problem = "a key is no name"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            mapping[key.value] = self.construct_object(value, deep=True)
        return mapping

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            problem = "a config takes no aliases (*name); write the value out"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=self.get_mark())
        if self.depth > DEEPEST_CONFIG:
            problem = f"it is nested over {DEEPEST_CONFIG} levels deep"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=self.get_mark())
        self.depth += 1
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


# Only these four types are inferred from unquoted text. Everything else stays a string.
_Loader.yaml_implicit_resolvers = {}
for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?\d+",
    "float": r"[-+]?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$"), None)
_Loader.add_constructor("tag:yaml.org,2002:int", lambda _, node: int(node.value))


def parse_yaml(text: str, source: object) -> Any:
    """Parse YAML with the strict loader, or raise a `UserError` that names `source`."""
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(
            f"{source}{line}: {error.problem}. Write each key once as `key: value`, "
            "and indent with spaces."
        ) from error
    except yaml.YAMLError as error:
        raise UserError(f"{source} is not text ({first_line(error)}). Save it as UTF-8.") from error
    except ValueError as error:
        raise UserError(f"{source} holds a bad value ({first_line(error)}). Mend it.") from error


def read_config(path: Path) -> RawConfig:
    """Read a YAML config file into nested dictionaries, without validating its keys.

    The config of a labelling project means the project that it lies in, even after a move.
    """
    settings = _read_as_written(path)
    places = project_places(settings.get("data"), path.parent) if path.name == CONFIG else {}
    return overlay(settings, {"data": places}) if places else settings


def stated_images(project: Path) -> str | None:
    """Return `data.images` as a labelling project's config has it, or None for another folder."""
    with suppress(UserError):
        data = _read_as_written(project / CONFIG).get("data")
        if data and project_places(data, project):
            return str(data["images"])
    return None


def _read_as_written(path: Path) -> RawConfig:
    if not path.is_file():
        raise UserError(
            f"There is no config file {path}. Check the path, or write one with agriuq init."
        )
    settings = parse_yaml(read_text(path, MAX_MEGABYTES), path)
    if not isinstance(settings, dict):
        raise UserError(f"{path} holds no keys. A config needs at least `data:` with its `root:`.")
    return settings


def parse_assignments(assignments: Iterable[str] | None) -> Overrides:
    """Read the `KEY=VALUE` texts that follow `--set`."""
    overrides = []
    for assignment in assignments or []:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise UserError(f"--set {assignment} has no value. Write --set train.steps=500.")
        overrides.append((key.strip(), parse_yaml(text, f"--set {assignment}")))
    return overrides


def assignment(key: str, value: object) -> str:
    """Return the text for `--set` that gives a key a value, quoted only where YAML needs that."""
    with suppress(UserError):
        if isinstance(value, str) and parse_yaml(value, key) == value:
            return f"{key}={value}"
    return f"{key}={json.dumps(value, ensure_ascii=False)}"


def set_options(values: Mapping[str, Any]) -> str:
    """Return values by their dotted keys as the `--set` options that a user would type."""
    pairs = (("--set", assignment(key, value)) for key, value in values.items())
    return command_line(*(word for pair in pairs for word in pair))


def apply_overrides(settings: Mapping[str, Any], overrides: Overrides) -> RawConfig:
    """Return the settings with each dotted key set to its value, in turn."""
    result = dict(settings)
    for key, value in overrides:
        section, *inner = key.split(".")
        for part in reversed(inner):
            value = {part: value}
        result = overlay(result, {section: value}, depth=max(len(inner), 1))
    return result


def assign(settings: Mapping[str, Any], assignments: Iterable[str] | None) -> RawConfig:
    """Return the settings with the `KEY=VALUE` texts of `--set` applied in turn."""
    return apply_overrides(settings, parse_assignments(assignments))


def is_within(key: str, sections: Iterable[str]) -> bool:
    """Tell whether a dotted key is one of the `sections`, or lies below one."""
    return any(f"{key}.".startswith(f"{section}.") for section in sections)


def flatten(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return a config's values by their dotted keys, such as `train.steps`."""
    flat: dict[str, Any] = {}
    for name, section in settings.items():
        if isinstance(section, Mapping):
            flat |= {f"{name}.{key}": value for key, value in section.items()}
        else:
            flat[name] = section
    return flat


def overlay(below: Mapping[str, Any], above: Mapping[str, Any], depth: int = 1) -> RawConfig:
    """Return a copy of `below` in which the values of `above` take precedence.

    Nested mappings are merged down to `depth` levels, and deeper ones are replaced whole.
    """
    result = dict(below)
    for key, value in above.items():
        if depth and isinstance(result.get(key), Mapping) and isinstance(value, Mapping):
            result[key] = overlay(result[key], value, depth - 1)
        else:
            result[key] = value
    return result


def validate(settings: Mapping[str, Any], source: object) -> Config:
    """Return the settings as a `Config`, or raise a `UserError` with up to ten problems.

    `source` says where the settings came from, and starts each line of the error.
    """
    return validate_as(Config, settings, source)


def validate_as(schema: type[S], settings: Mapping[str, Any], source: object) -> S:
    """Validate settings as `validate` does, against the keys of any kind of file."""
    try:
        return schema.model_validate(settings)
    except ValidationError as error:
        lines = [f"{source}: {_explain(problem, schema)}" for problem in error.errors()]
        raise UserError("\n".join(lines[:10])) from error


def _explain(problem: ErrorDetails, schema: type[Section]) -> str:
    """Reword one of pydantic's errors as a message that names the dotted key."""
    given = textwrap.shorten(repr(problem["input"]), 80, placeholder=" …")
    key = ".".join(part for part in problem["loc"] if isinstance(part, str))
    match problem["type"]:
        case "extra_forbidden":
            return f"{key} is not a config key. {_nearest_key(key, schema)}"
        case "missing":
            return f"{key} is missing. Add it."
        case "value_error":
            return f"{key}: {problem['ctx']['error']}."
        case "model_type":
            return f"{key} is {given}, but it needs keys of its own, indented below it."
    return f"{key} is {given}. {problem['msg'].replace('Input', 'It')}."


def _nearest_key(key: str, schema: type[Section]) -> str:
    """Return a hint for an unknown key: the same name in another section, or a similar one."""
    sections = {"": list(schema.model_fields)}
    for name, field in schema.model_fields.items():
        for kind in (field.annotation, *get_args(field.annotation)):  # It may be optional.
            if isinstance(kind, type) and issubclass(kind, Section):
                sections[name] = list(kind.model_fields)
    section, _, name = key.rpartition(".")
    for home, names in sections.items():
        if name in names:
            full_key = f"{home}.{name}".lstrip(".")
            return f"Did you mean {full_key}?"
    return suggest(name, sections.get(section, sections[""]))
