"""Edits of a project's files, each of which is made whole or not at all, and can be undone.

An edit is a list of changes to single features and to text files. Each change holds the state
before it, so that it never overwrites what another program has saved in the meantime.
"""

import base64
import io
import json
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, CommentToken
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.error import CommentMark
from ruamel.yaml.resolver import VersionedResolver
from yaml import safe_dump

from agriuq.config.parsing import parse_yaml
from agriuq.errors import BusyError, UserError
from agriuq.files import path_from, write_text
from agriuq.geo.geopackage import GeoPackage, Row, open_geopackage

JOURNAL = ".unfinished_edit.json"
"""The file that holds an edit of several files while they are written."""


class InvalidEditError(UserError):
    """A refusal of an edit that would be refused at any later time too."""


@dataclass(frozen=True)
class FeatureChange:
    """A change of some columns of one feature in a GeoPackage. None stands for no feature."""

    file: Path
    layer: str
    fid: int
    before: Row | None
    after: Row | None


@dataclass(frozen=True)
class TextChange:
    """A change of a whole text file. None stands for no file."""

    file: Path
    before: str | None
    after: str | None

    @classmethod
    def of(cls, file: Path, after: str) -> "TextChange":
        """Return the change from what the file holds now."""
        return cls(file, _text_of(file), after)

    @classmethod
    def of_json(cls, file: Path, content: object) -> "TextChange":
        """Return the change that writes some content as JSON."""
        return cls.of(file, json.dumps(content, indent=2) + "\n")


Change = FeatureChange | TextChange
Edit = Sequence[Change]


def make_edit(folder: Path, edit: Edit, is_current: Callable[[], bool] = lambda: True) -> Edit:
    """Make all changes of an edit or none, and return the edit that undoes it.

    Every GeoPackage is locked first, and then `is_current` must confirm that the files are those
    that the edit was planned on. An edit of several files is written to a journal in `folder`, from
    which `complete_edit` finishes it after a kill.
    """
    with _transactions(edit) as packages:
        if not is_current():
            raise changed_meanwhile(folder)
        for change in edit:
            if not _starts_from(change, packages):
                raise changed_meanwhile(change.file)
        made = [_stage(change, packages) for change in edit]
        if len({change.file for change in made}) > 1:
            write_text(folder / JOURNAL, _as_json(made, folder))
        _commit(made, packages)
    (folder / JOURNAL).unlink(missing_ok=True)
    return [_reversed(change) for change in reversed(made)]


def complete_edit(folder: Path) -> None:
    """Finish the edit that a kill or a full disk has interrupted, if there is one.

    Where a user has changed the same value since, theirs stays.
    """
    journal = folder / JOURNAL
    if not journal.exists():
        return
    edit = [change for change in _from_json(journal) if _may_complete(change, folder)]
    with _transactions(edit) as packages:
        made = []
        for planned in edit:
            if isinstance(planned, TextChange):
                change: Change = _rebased(planned)
            else:
                change = _with_free_id(planned, packages[planned.file])
            if _starts_from(change, packages):
                made.append(_stage(change, packages))
        _commit(made, packages)
    journal.unlink()


def _reversed(change: Change) -> Change:
    if isinstance(change, TextChange):
        return TextChange(change.file, change.after, change.before)
    return replace(change, before=change.after, after=change.before)


@contextmanager
def _transactions(edit: Edit) -> Iterator[dict[Path, GeoPackage]]:
    """Yield each GeoPackage of an edit, locked against all other programs."""
    with ExitStack() as stack:
        packages = {}
        for file in sorted({change.file for change in edit if isinstance(change, FeatureChange)}):
            packages[file] = stack.enter_context(open_geopackage(file))
            packages[file].begin()
        yield packages


def _starts_from(change: Change, packages: dict[Path, GeoPackage]) -> bool:
    """Tell whether the files are in the state before a change."""
    if isinstance(change, TextChange):
        return _text_of(change.file) == change.before
    package = packages[change.file]
    row = package.row(package.table(change.layer), change.fid)
    if row is None or change.before is None:
        return row is change.before
    return all(row.get(column) == value for column, value in change.before.items())


def _stage(change: Change, packages: dict[Path, GeoPackage]) -> Change:
    """Make a feature's change in its transaction, and return it with the values as stored."""
    if isinstance(change, TextChange):
        return change
    package = packages[change.file]
    table = package.table(change.layer)
    if change.after is None:
        package.delete(table, change.fid)
        return change
    write = package.insert if change.before is None else package.update
    write(table, change.fid, change.after)
    stored = package.row(package.table(change.layer), change.fid) or {}
    return replace(change, after={column: stored[column] for column in change.after})


def _commit(edit: Edit, packages: dict[Path, GeoPackage]) -> None:
    for package in packages.values():
        package.commit()
    for change in edit:
        if isinstance(change, TextChange):
            if change.after is None:
                change.file.unlink()
            else:
                write_text(change.file, change.after)


def _rebased(change: TextChange) -> TextChange:
    """Return the same change of a labelme file or a config that a user has saved since."""
    now = _text_of(change.file)
    if not (now and change.before and change.after) or now in (change.before, change.after):
        return change
    with suppress(UserError, ValueError):
        texts = change.before, change.after, now
        if change.file.suffix == ".json":
            return TextChange.of_json(change.file, _merged(*map(json.loads, texts)))
        merged = _merged(*(parse_yaml(text, change.file) for text in texts))
        return TextChange.of(change.file, edited_config(now, merged))
    return change


def _merged(base: Any, ours: Any, theirs: Any) -> Any:
    """Return the three-way merge of two changes to `base`, in which `theirs` wins a conflict."""
    if theirs == base:
        return ours
    if all(isinstance(value, dict) for value in (base, ours, theirs)):
        shared = base.keys() & ours.keys() & theirs.keys()
        return theirs | {key: _merged(base[key], ours[key], theirs[key]) for key in shared}
    if all(isinstance(value, list) for value in (base, ours, theirs)) and len(base) == len(ours):
        are_shapes = all(isinstance(item, dict) for item in base)
        return [*map(_merged, base, ours, theirs), *theirs[len(base) :]] if are_shapes else theirs
    return theirs


def _with_free_id(change: FeatureChange, package: GeoPackage) -> FeatureChange:
    """Return a change, with another id if it adds a feature whose id a GIS has given away."""
    if change.before is not None or change.after is None:
        return change
    table = package.table(change.layer)
    row = package.row(table, change.fid)
    if row is None or row[table.geometry_column] == change.after[table.geometry_column]:
        return change
    return replace(change, fid=package.next_id(table))


def _may_complete(change: Change, folder: Path) -> bool:
    """Tell whether a journal's change is to an existing GeoPackage, or to a file of the project."""
    if isinstance(change, FeatureChange):
        return change.file.exists()
    return change.file.resolve().is_relative_to(folder.resolve())


def _text_of(file: Path) -> str | None:
    return file.read_bytes().decode(errors="replace") if file.exists() else None


def changed_meanwhile(path: Path) -> BusyError:
    """Return the error for a file that is no longer as an edit has found it."""
    return BusyError(f"Another program has just changed {path}. Try again.")


def _as_json(edit: Edit, folder: Path) -> str:
    changes = [asdict(change) | {"file": path_from(folder, change.file)} for change in edit]
    return json.dumps(changes, default=lambda blob: [base64.b64encode(blob).decode()])


def _from_json(journal: Path) -> Edit:
    def with_bytes(entry: dict[str, Any]) -> dict[str, Any]:
        return {k: base64.b64decode(v[0]) if isinstance(v, list) else v for k, v in entry.items()}

    changes: list[Change] = []
    for entry in json.loads(journal.read_bytes(), object_hook=with_bytes):
        kind = FeatureChange if "fid" in entry else TextChange
        changes.append(kind(**entry | {"file": journal.parent / entry["file"]}))
    return changes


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
