"""The scenes as a page holds them: data for its script, and a table for a reader without one."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from jinja2.utils import htmlsafe_json_dumps

from agriuq.calibration.guarantee import FLAGS, count_flags
from agriuq.classes import Class
from agriuq.field.viewer.scene import Quantity, Scene
from agriuq.reporting.private_paths import without_folders
from agriuq.reporting.tables import TableCell

_FEATURE_BYTES, _MOST_DOTS = 8e6, 150_000
"""What the outlines with their figures, and the plants or the gaps' ends, may take of one page."""
_LONGEST_TEXT = 200
_MOST_TRAITS = 100_000
"""The figures that a page holds of all outlines' traits together."""
_MOST_STILL_ROWS = 5000
_STILL_SIDE = 600
"""The size on screen for which the ids in the still picture are laid out."""


@dataclass(frozen=True)
class StillOutline:
    """An outline in the picture that needs no script, in the orthomosaic's pixels."""

    path: str
    is_flagged: bool
    label: str
    """Its id, if that fits into it."""
    x: float
    y: float


class ViewerContents:
    """What a page holds of its scenes. Rows beyond its budget are left out.

    Without a script, it shows the `still`, which is the last scene.
    """

    def __init__(
        self, scenes: Sequence[Scene], classes: Sequence[Class], traits: Sequence[Quantity] = ()
    ) -> None:
        self.scenes, self.still, self.traits = scenes, scenes[-1], traits
        self.colours = {entry.name: entry.hex for entry in classes}
        alike: dict[tuple[str, bool], list[Quantity]] = {}
        for quantity in (each for scene in scenes for each in scene.quantities):
            alike.setdefault(_key(quantity), []).append(quantity)
        self.columns = [_heading(own) for own in alike.values()]
        self.features = [_features(s, list(alike), _FEATURE_BYTES / len(scenes)) for s in scenes]
        used = count_flags(own for scene in scenes for own in scene.flags)
        self.flags = {name: FLAGS[name] for name in used}
        self.still_features = self.features[-1][:_MOST_STILL_ROWS]
        mapped = [place for place, column in enumerate(self.columns) if column["isMapped"]]
        self.flags_after = max(mapped, default=0)
        """The place of the column that the flags follow in a table."""

    def as_json(self) -> str:
        """Return the data of the page's script, as JSON that is safe inside a page."""
        scenes = self.scenes
        has_dots = sum(len(dots) for scene in scenes for dots in scene.dots.values()) <= _MOST_DOTS
        has_gaps = 2 * sum(len(scene.gaps) for scene in scenes) <= _MOST_DOTS
        described = []
        for scene, features in zip(scenes, self.features, strict=True):
            dots = [
                {"colour": self.colours[name], "points": _whole(points)}
                for name, points in scene.dots.items()
            ]
            described.append(
                {
                    "title": scene.title,
                    "day": scene.day and scene.day.toordinal(),
                    "shape": scene.base_map.shape,
                    "pixelSize": scene.base_map.pixel_size,
                    # The script takes that photo from the page, which so holds it only once.
                    "photo": None if scene is self.still else scene.base_map.photo,
                    "overlays": [{"uri": o.uri, "extent": o.extent} for o in scene.all_overlays],
                    "features": features,
                    "total": len(scene.shapes),
                    "dots": dots if has_dots else [],
                    "gaps": _whole(shapely.get_coordinates(scene.gaps)) if has_gaps else [],
                    "lacksMarks": not (has_dots and has_gaps),
                    "hasLabels": scene.has_labels,
                    "isRoute": scene.is_route,
                    "pictures": scene.pictures,
                }
            )
        most = _MOST_TRAITS // max(len(self.traits), 1)
        flags = {name: {"title": f.title, "meaning": f.meaning} for name, f in self.flags.items()}
        return _dumps(
            {
                "columns": self.columns,
                "flags": flags,
                "flagsAfter": self.flags_after,
                "scenes": described,
                "traits": [{**_heading([t]), "cells": _cells(t)[:most]} for t in self.traits],
            }
        )

    @property
    def still_size(self) -> tuple[float, float]:
        """The still picture's width and height, in the widths of a pixel."""
        height, width = self.still.base_map.shape
        pixel_height, pixel_width = self.still.base_map.pixel_size or (1, 1)
        return width, height * pixel_height / pixel_width

    @property
    def still_letter(self) -> float:
        """The height of the ids in the still picture, in the orthomosaic's pixels."""
        return 11 * max(self.still.base_map.shape) / _STILL_SIDE

    def still_outlines(self) -> Iterator[StillOutline]:
        """Yield the outlines of the still picture, with the flagged ones last and so on top."""
        for feature in sorted(self.still_features, key=lambda each: bool(each["flags"])):
            if not feature["rings"]:
                continue
            path = "".join(f"M{' '.join(map(str, ring))}Z" for ring in feature["rings"])
            left, top, right, bottom = self.still.shapes[feature["index"]].bounds
            label = _text(feature["cells"][0], self.columns[0])
            room = min((right - left) / (0.6 * len(label) + 0.3), bottom - top)
            is_named = self.still.is_route or (self.still.has_labels and room >= self.still_letter)
            middle = round((left + right) / 2, 1), round((top + bottom) / 2, 1)
            yield StillOutline(path, bool(feature["flags"]), label if is_named else "", *middle)

    def still_rows(self) -> Iterator[list[TableCell]]:
        """Yield the still table's header, and then its rows."""
        header = [TableCell(column["title"]) for column in self.columns]
        yield self._with_flags(header, "flags")
        for feature in self.still_features:
            cells = []
            for cell, column in zip(feature["cells"], self.columns, strict=True):
                parts = cell if isinstance(cell, list) else [cell]
                value, *ends = (_text(part, column) for part in parts)
                cells.append(TableCell(value, " to ".join(ends)))
            yield self._with_flags(cells, ", ".join(FLAGS[f].title for f in feature["flags"]))

    def _with_flags(self, cells: list[TableCell], flags: str) -> list[TableCell]:
        if self.flags:
            cells.insert(self.flags_after + 1, TableCell(flags, verdict="worse" if flags else ""))
        return cells


def _key(quantity: Quantity) -> tuple[str, bool]:
    return quantity.title, quantity.is_attribute


def _heading(alike: Sequence[Quantity]) -> dict[str, Any]:
    """Return how a column is shown, from its values in all scenes."""
    first = alike[0]
    decimals = None
    if first.values.dtype.kind == "f" and not first.is_attribute:
        sizes = np.abs(np.concatenate([each.values.compressed() for each in alike]))
        sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
        magnitude = math.floor(math.log10(np.median(sizes))) if len(sizes) else 0
        decimals = min(max(2 - magnitude, 0), 8)
        if first.is_share:
            decimals = 1 if magnitude >= -2 else 2
    return {
        "title": first.title,
        "decimals": decimals,
        "isShare": first.is_share,
        "isMapped": first.is_mapped,
        "isAttribute": first.is_attribute,
    }


def _text(value: Any, column: dict[str, Any]) -> str:
    """Return a value as a table shows it. The script's `format` does the same."""
    if value is None:
        return "–"
    if column["decimals"] is None:
        return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
    if column["isShare"]:
        return f"{100 * value:.{column['decimals']}f}%"
    return f"{value:.{column['decimals']}f}"


def _cells(quantity: Quantity) -> list[Any]:
    """Return each row's value or, where it has an interval, a list of it and the two ends."""
    digits = 12 if quantity.is_attribute else 6

    def cell(value: object) -> object:
        if isinstance(value, float):
            return float(f"{value:.{digits}g}") if math.isfinite(value) else None
        if value is None or (type(value) is int and abs(value) < 2**53):
            return value
        return without_folders(str(value))[:_LONGEST_TEXT]

    columns = quantity.values, *(quantity.interval or ())
    rows = zip(*(map(cell, column.tolist()) for column in columns), strict=True)
    return [list(row) if len(row) > 1 and None not in row else row[0] for row in rows]


def _features(
    scene: Scene, keys: Sequence[tuple[str, bool]], budget: float
) -> list[dict[str, Any]]:
    """Return the outlines that fit into so many bytes, with their cells in the order of `keys`."""
    own = {_key(quantity): _cells(quantity) for quantity in scene.quantities}
    columns = [own.get(key, [None] * len(scene.shapes)) for key in keys]
    features = []
    for index, shape in enumerate(shapely.simplify(scene.shapes, 0.25)):
        rings = shapely.get_rings(shapely.get_parts(shape))
        feature = {
            "index": index,
            "rings": [shapely.get_coordinates(r)[:-1].round(1).ravel().tolist() for r in rings],
            "cells": [column[index] for column in columns],
            "flags": scene.flags[index] if scene.flags else [],
        }
        size = len(_dumps(feature))
        if size <= budget:
            features.append(feature)
            budget -= size
    return features


def _whole(points: np.typing.ArrayLike) -> list[int]:
    return list(map(int, np.rint(points).ravel()))


def _dumps(value: object) -> str:
    return htmlsafe_json_dumps(value, separators=(",", ":"), allow_nan=False)
