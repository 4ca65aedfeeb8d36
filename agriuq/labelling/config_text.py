"""Changing keys in the text of a config, with its comments and its order left as they are."""

import io
import json
import re
import sys
from collections.abc import Mapping
from typing import Any

from ruamel.yaml import YAML, CommentToken
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.error import CommentMark
from ruamel.yaml.resolver import VersionedResolver
from yaml import safe_dump

from agriuq.config.parsing import parse_yaml


class _AsWritten(VersionedResolver):
    """A resolver that takes all values for text, so that `064` or `1e-3` keeps its spelling."""

    @property
    def versioned_resolver(self) -> Any:
        """The one pattern that is no text: a key without a value."""
        return {"": [("tag:yaml.org,2002:null", re.compile(""))]}


def edited_config(text: str, wanted: Mapping[str, Any]) -> str:
    """Return a config's text, changed to hold the `wanted` settings.

    Only the keys that differ are written. The indentation becomes that of agriuq's own configs.
    """
    old = parse_yaml(text, "the config")
    if json.dumps(old) == json.dumps(wanted):
        return text
    yaml, edited = YAML(), io.StringIO()
    yaml.Resolver, yaml.preserve_quotes, yaml.width = _AsWritten, True, sys.maxsize
    # ruamel.yaml would drop the comments above the mark that starts a document.
    heading, mark, body = text.replace("\r\n", "\n").rpartition("\n---\n")
    document = yaml.load(body)
    _update(document, old, wanted, yaml)
    yaml.dump(document, edited)
    return f"{heading}{mark}{edited.getvalue()}".replace("\n", "\r\n" if "\r\n" in text else "\n")


def _update(node: Any, old: Mapping[str, Any], wanted: Mapping[str, Any], yaml: YAML) -> None:
    """Make a mapping of the document, which holds `old`, hold what is `wanted`."""
    added = [key for key in wanted if key not in old]
    for key in (key for key in old if key not in wanted):
        if added:  # A renamed class takes over the comment of its line.
            node.ca.items[added.pop(0)] = node.ca.items.get(key, [None] * 4)
        del node[key]
    if added and (lines := _cut_lines_below(node)):
        node.ca.items[added[-1]] = [None, None, CommentToken(f"\n{lines}", CommentMark(0)), None]
    for key, value in wanted.items():
        if isinstance(value, Mapping) and isinstance(old.get(key), Mapping):
            _update(node[key], old[key], value, yaml)
        elif key not in old or old[key] != value:
            # The name is quoted where a reader might mistake it, as with a class called `no`.
            (name,) = yaml.load(safe_dump([key], allow_unicode=True))
            node[name] = yaml.load(json.dumps(value, ensure_ascii=False))
        node.move_to_end(key)


def _cut_lines_below(node: Any) -> str:
    """Remove and return the comment lines below a block. ruamel.yaml ties them to its last key."""
    if not (node and isinstance(node, CommentedMap)) or node.fa.flow_style():
        return ""
    last = list(node)[-1]
    comment = node.ca.items.get(last, [None] * 4)[2]
    if comment is None or isinstance(node[last], CommentedMap):
        return _cut_lines_below(node[last])
    beside, _, below = comment.value.partition("\n")
    comment.value = f"{beside}\n"
    return str(below)
