"""Changing keys in the text of a config, with its comments and its layout left as they are."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import yaml

from agriuq.config.parsing import parse_yaml
from agriuq.errors import UserError


def edited_config(text: str, wanted: Mapping[str, Any]) -> str:
    """Return a config's text, changed to hold the `wanted` settings.

    Only the keys that differ are written. A layout that does not allow that is written anew.
    """
    with suppress(UserError):
        edited, old = text, parse_yaml(text, "")
        for section, keys in wanted.items():
            for key, value in keys.items() if isinstance(keys, Mapping) else ():
                # Compared as text, because the order of the classes matters.
                if key not in (old.get(section) or {}) or repr(old[section][key]) != repr(value):
                    edited = _with_key(edited, section, key, value)
        if _in_any_order(parse_yaml(edited, "")) == _in_any_order(wanted):
            return edited
    return str(yaml.safe_dump(dict(wanted), sort_keys=False, allow_unicode=True))


def _with_key(text: str, section: str, key: str, value: object) -> str:
    """Return the text with one key of a section set, or added as its first."""
    written = f"{key}: {json.dumps(value, ensure_ascii=False)}"
    root = yaml.compose(text, yaml.SafeLoader)
    sections = {name.value: node for name, node in root.value} if root else {}
    if section not in sections:
        return f"{text.rstrip()}\n{section}:\n  {written}\n"
    node = sections[section]
    if not (isinstance(node, yaml.MappingNode) and node.value):
        return text
    for name, old in node.value:
        if name.value == key:
            return f"{text[: name.start_mark.index]}{written}{text[_end(old) :]}"
    first = node.value[0][0].start_mark
    line_end = "\r\n" if "\r\n" in text else "\n"
    gap = ", " if node.flow_style else line_end + " " * first.column
    return f"{text[: first.index]}{written}{gap}{text[first.index :]}"


def _end(node: yaml.Node) -> int:
    """Return where a value ends. A block's own end lies after the comments that follow it."""
    if isinstance(node, yaml.CollectionNode) and not node.flow_style:
        last = node.value[-1]
        return _end(last[1] if isinstance(node, yaml.MappingNode) else last)
    return int(node.end_mark.index)


def _in_any_order(settings: Mapping[str, Any]) -> dict[str, object]:
    """Return settings in a form that compares equal whatever the order of a section's keys."""
    return {
        name: {k: json.dumps(v) for k, v in keys.items()} if isinstance(keys, Mapping) else keys
        for name, keys in settings.items()
    }
