"""What a page's map shows of one orthomosaic, and its form as JSON for its scripts."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any

import numpy as np
import shapely
from jinja2.utils import htmlsafe_json_dumps
from numpy.typing import NDArray

from agriuq.classes import Class
from agriuq.field.viewer.backdrop import Backdrop, MapOverlay
from agriuq.geo.grid import Shapes
from agriuq.geo.vector_writing import Column

_FEATURE_BYTES, _MOST_DOTS = 8e6, 150_000
"""What the outlines with their figures, and the plants, may take of one page."""
_LONGEST_TEXT = 200


@dataclass(frozen=True, eq=False)
class Quantity:
    """A column of the page's table."""

    title: str
    values: Column
    interval: tuple[Column, Column] | None = None
    is_share: bool = False
    """Whether it is shown in percent."""
    is_mapped: bool = False
    """Whether the outlines can be coloured by it."""

    def cells(self) -> list[Any]:
        """Return each row's value or, where it has an interval, a list of it and the two ends."""
        columns = self.values, *(self.interval or ())
        rows = zip(*(map(self._cell, column.tolist()) for column in columns), strict=True)
        return [list(row) if len(row) > 1 and None not in row else row[0] for row in rows]

    def _cell(self, value: object) -> object:
        if isinstance(value, float):
            digits = 5 if self.is_mapped or self.is_share else 12
            return float(f"{value:.{digits}g}") if math.isfinite(value) else None
        if value is None or (type(value) is int and abs(value) < 2**53):
            return value
        return str(value)[:_LONGEST_TEXT]


@dataclass(frozen=True, eq=False)
class Scene:
    """An orthomosaic with outlines on it, each of which has a label and a row of the table."""

    backdrop: Backdrop
    shapes: Shapes
    """The outlines, in the orthomosaic's pixel coordinates."""
    labels: Column
    quantities: Sequence[Quantity]
    flagged: NDArray[np.bool_] | None = None
    dots: Mapping[str, NDArray[np.float64]] = field(default_factory=dict)
    """The pixel coordinates `(plants, 2)` of the counted plants, by the name of their class."""
    overlays: Sequence[MapOverlay] = ()
    """Pictures that are shown at first, in place of the classes."""
    is_route: bool = False
    """Whether a line joins the outlines in their order."""
    title: str = ""
    day: date | None = None

    @property
    def all_overlays(self) -> list[MapOverlay]:
        """The classes, and then the scene's own overlays."""
        return [self.backdrop.classes, *self.overlays]


def scenes_as_json(scenes: Sequence[Scene], classes: Sequence[Class]) -> str:
    """Return the scenes as JSON that is safe inside a page. Rows beyond its budget are left out."""
    quantities = {(q.title, q.is_mapped, q.is_share): q for s in scenes for q in s.quantities}
    columns = [
        {"title": t, "isMapped": mapped, "isShare": share} for t, mapped, share in quantities
    ]
    colours = {entry.name: entry.hex for entry in classes}
    has_dots = sum(len(dots) for scene in scenes for dots in scene.dots.values()) <= _MOST_DOTS
    described = []
    for scene in scenes:
        own = {(q.title, q.is_mapped, q.is_share): q.cells() for q in scene.quantities}
        cells = [own.get(key, [None] * len(scene.shapes)) for key in quantities]
        dots = [
            {"colour": colours[name], "points": np.rint(points).astype(int).ravel().tolist()}
            for name, points in scene.dots.items()
        ]
        described.append(
            {
                "title": scene.title,
                "day": scene.day and scene.day.toordinal(),
                "shape": scene.backdrop.shape,
                "pixelSize": scene.backdrop.pixel_size,
                "photo": scene.backdrop.photo,
                "overlays": [{"uri": o.uri, "extent": o.extent} for o in scene.all_overlays],
                "features": _features(scene, cells, _FEATURE_BYTES / len(scenes)),
                "total": len(scene.shapes),
                "dots": dots if has_dots else [],
                "isRoute": scene.is_route,
            }
        )
    return _dumps({"columns": columns, "scenes": described})


def _features(scene: Scene, cells: Sequence[Sequence[Any]], budget: float) -> list[dict[str, Any]]:
    features, labels = [], Quantity("", scene.labels).cells()
    for index, shape in enumerate(shapely.simplify(scene.shapes, 0.25)):
        rings = shapely.get_rings(shapely.get_parts(shape))
        feature = {
            "index": index,
            "label": "" if labels[index] is None else str(labels[index]),
            "rings": [shapely.get_coordinates(r)[:-1].round(1).ravel().tolist() for r in rings],
            "cells": [column[index] for column in cells],
            "flagged": scene.flagged is not None and bool(scene.flagged[index]),
        }
        size = len(_dumps(feature))
        if size <= budget:
            features.append(feature)
            budget -= size
    return features


def _dumps(value: object) -> str:
    return htmlsafe_json_dumps(value, separators=(",", ":"), allow_nan=False)
