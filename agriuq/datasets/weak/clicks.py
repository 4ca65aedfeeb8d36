"""Reading the dots on plants that `agriuq label` saves, and the areas in which they are complete.

On an orthomosaic they are three layers of a GeoPackage. On photos they are a folder of labelme
files, with a point for a plant, a circle for a mark and a rectangle for a counted area.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import shapely

from agriuq.config.projects import is_project
from agriuq.config.schema import DataConfig
from agriuq.datasets.formats.annotations import ImageFinder
from agriuq.datasets.formats.geo_layers import COUNTED_AREAS, column_texts, usual_column
from agriuq.datasets.formats.label_files import expecting, read_json
from agriuq.datasets.formats.labelme import (
    CLICKS,
    COUNTED,
    DRAFT_MARK,
    is_counted_area,
    is_labelme,
    read_annotation,
)
from agriuq.datasets.formats.shapes import as_points
from agriuq.datasets.instances import Points
from agriuq.datasets.points.files import ImagePoints, read_layer_points
from agriuq.datasets.points.mosaic import read_mosaic_points
from agriuq.datasets.points.photos import read_folder
from agriuq.datasets.weak.blocks import FieldImage, photo_folder
from agriuq.errors import UserError
from agriuq.geo.grid import Shapes, window_box
from agriuq.geo.images import list_files, list_images, open_raster
from agriuq.geo.vector_reading import VectorLayer, on_grid, read_layer
from agriuq.geo.windows import Window

DotSource = Literal["clicked", "model-labelled", "removed", "proposed"]
POINTS_LAYER, MARKS_LAYER = "points", "no_plant"
SOURCE = "source"
"""The column that says whether a shape is a person's or a model's."""
DECIMALS = 3
"""The decimals of a pixel that a place keeps, so that it reads back from a CRS as it was."""


@dataclass(frozen=True)
class Dot:
    """A plant's place in an image's pixel coordinates, or a mark that says "no plant here"."""

    image: str
    """The name of its `FieldImage`."""
    x: float
    y: float
    name: str
    """The name of its class."""
    source: DotSource = "clicked"
    """A `model-labelled` dot is a model's that was saved, a `proposed` one is only shown, and
    `removed` is a mark."""
    file: Path | None = field(default=None, compare=False)
    """The file that it was read from."""
    feature: int | None = field(default=None, compare=False)
    """Its feature's id, or its place among a labelme file's shapes."""

    @property
    def is_plant(self) -> bool:
        """Whether it stands for a plant, and is no mark."""
        return self.source != "removed"

    def is_in(self, image: str, window: Window) -> bool:
        """Tell whether it lies in a window of an image."""
        in_rows = window.top <= self.y < window.bottom
        return self.image == image and in_rows and window.left <= self.x < window.right


@dataclass(frozen=True)
class CountedArea:
    """An area in which a person has confirmed that every plant has its dot."""

    image: str
    outline: shapely.Geometry
    """Its polygon in pixel coordinates."""
    file: Path | None = field(default=None, compare=False)
    feature: int | None = field(default=None, compare=False)

    @property
    def window(self) -> Window:
        """Its bounding box."""
        left, top, right, bottom = (round(edge) for edge in self.outline.bounds)
        return Window(top, left, bottom, right)


def positions(dots: Iterable[Dot]) -> Points:
    """Return the x and y of some dots."""
    return np.array([(dot.x, dot.y) for dot in dots], float).reshape(-1, 2)


def counted_ground(areas: Iterable[CountedArea], image: str) -> shapely.Geometry:
    """Return the union of those counted areas that lie on one image."""
    return shapely.union_all([area.outline for area in areas if area.image == image])


def counted_plants(dots: Iterable[Dot], areas: Sequence[CountedArea]) -> list[Dot]:
    """Return the dots that are plants and lie in a counted area."""
    plants = [dot for dot in dots if dot.is_plant]
    outlines = shapely.STRtree([area.outline for area in areas])
    pairs = outlines.query(shapely.points(positions(plants)), predicate="intersects").T.tolist()
    inside = {plant for plant, area in pairs if plants[plant].image == areas[area].image}
    return [plants[place] for place in sorted(inside)]


def uncounted_notes(dots: Sequence[Dot], areas: Sequence[CountedArea]) -> list[str]:
    """Return a note on the clicked plants that lie in no counted area, if there are any."""
    clicked = [dot for dot in dots if dot.source == "clicked"]
    left_out = len(clicked) - len(counted_plants(clicked, areas))
    if not left_out:
        return []
    return [
        f"{left_out} of the {len(clicked)} clicked plants lie in no confirmed square, so no run "
        "learns from them. Give every plant around them its dot, and confirm that square."
    ]


def clicks_name(config: DataConfig) -> str:
    """Return the name of the file or folder in which a project keeps its clicks."""
    return "points.gpkg" if config.format == "geo" else "points"


def read_points(
    root: Path, config: DataConfig, images: Sequence[FieldImage]
) -> tuple[dict[str, ImagePoints], Sequence[str]]:
    """Return the `data.points` on the images by their names, and the problems with single files.

    A project's own clicks are complete only in its counted areas, even on a photo that has none.
    """
    are_own = is_project(config.model_dump()) and config.points == clicks_name(config)
    if images[0].is_mosaic:
        mosaic, layer = images[0], VectorLayer(root / clicks_name(config), POINTS_LAYER)
        if are_own and layer.file.exists():
            found = {mosaic.name: read_layer_points(layer, mosaic.path, config)}
        else:
            found = {mosaic.name: read_mosaic_points(root, config, mosaic.path)}
        problems: Sequence[str] = ()
    else:
        folder = read_folder(root, config, list_images(photo_folder(root, config)))
        found = {i.name: folder.by_photo[i.path] for i in images if i.path in folder.by_photo}
        problems = folder.problems
    if are_own:
        found = {n: replace(p, counted=p.counted or shapely.Polygon()) for n, p in found.items()}
    return found, problems


def click_files(root: Path, config: DataConfig) -> list[Path]:
    """List the files that hold a project's clicks."""
    path = root / clicks_name(config)
    if not path.exists():
        return []
    return list_files(path, [".json"]) if path.is_dir() else [path]


def read_clicks(
    root: Path, config: DataConfig, images: Sequence[FieldImage], files: Collection[Path]
) -> tuple[list[Dot], list[CountedArea]]:
    """Return the dots and the counted areas in some of a project's `click_files`."""
    dots: list[Dot] = []
    areas: list[CountedArea] = []
    if images[0].is_mosaic or not files:
        for file in files:
            dots += read_dot_layer(VectorLayer(file, POINTS_LAYER), images[0].path, config)
            dots += read_dot_layer(VectorLayer(file, MARKS_LAYER), images[0].path, config)
            areas += _read_area_layer(VectorLayer(file, COUNTED_AREAS), images[0])
        return dots, areas
    finder, by_path = ImageFinder(root, config), {image.path: image for image in images}
    for file in sorted(files):
        content = read_json(file)
        if not is_labelme(content):
            continue
        with expecting("labelme", file):
            annotation = read_annotation(content, file, root, finder)
            photo = by_path.get(annotation.image)
            if photo:
                photo.require_size(annotation.size, file)
                dots += labelme_dots(content, file, photo.name, photo.whole)
                areas += _labelme_areas(content, file, photo)
    return dots, areas


def read_dot_layer(layer: VectorLayer, mosaic: Path, config: DataConfig) -> list[Dot]:
    """Return a layer's points as dots. One without a class is of the only class of plants."""
    ids, shapes, columns = _features(layer, mosaic, dimensions=0)
    names = columns.get(usual_column(columns) or "", [""] * len(ids))
    classes = list(config.classes or ("soil", "plant"))[1:]
    if "" in names and len(classes) > 1:
        raise UserError(
            f"{layer}: {names.count('')} points have nothing in the column class. Give each one of "
            f"{', '.join(classes)}."
        )
    sources = [_source(text) for text in columns.get(SOURCE, [""] * len(ids))]
    if layer.name == MARKS_LAYER:
        sources = ["removed"] * len(ids)
    places, owners = shapely.get_coordinates(shapes, return_index=True)
    return [
        Dot(mosaic.name, x, y, names[owner] or classes[0], sources[owner], layer.file, ids[owner])
        for (x, y), owner in zip(places.round(DECIMALS).tolist(), owners.tolist(), strict=True)
    ]


def labelme_dots(content: Any, file: Path, image: str, shown: Window) -> list[Dot]:
    """Return the dots of a labelme file whose picture is the part `shown` of an image."""
    dots = []
    for place, entry in enumerate(content["shapes"]):
        is_mark = _is_mark(entry)
        if is_mark or entry.get("shape_type") in CLICKS:
            drawn = as_points(entry["points"])
            points = np.add(drawn[:1] if is_mark else drawn, (shown.left, shown.top))
            source = "removed" if is_mark else _source(entry.get("description"))
            dots += [
                Dot(image, x, y, str(entry["label"]), source, file, place)
                for x, y in points.round(DECIMALS).tolist()
            ]
    return dots


def _is_mark(entry: Any) -> bool:
    return bool(entry.get("shape_type") == "circle" and entry.get("description") == "removed")


def _source(text: object) -> DotSource:
    return "model-labelled" if text == DRAFT_MARK else "clicked"


def _features(
    layer: VectorLayer, mosaic: Path, dimensions: int
) -> tuple[list[int], Shapes, dict[str, list[str]]]:
    """Return the ids, the shapes in pixels and the cells of a layer's points or polygons."""
    table = read_layer(layer)
    kept = (shapely.get_dimensions(table.shapes) == dimensions) & ~shapely.is_empty(table.shapes)
    shapes = table.shapes[kept]
    if kept.any():
        with open_raster(mosaic) as raster:
            shapes = on_grid(layer, shapes, table.crs, raster.dataset)
    columns = {name: column_texts(column[kept]) for name, column in table.columns.items()}
    return table.ids[kept].tolist(), shapes, columns


def _read_area_layer(layer: VectorLayer, mosaic: FieldImage) -> list[CountedArea]:
    ids, shapes, _ = _features(layer, mosaic.path, dimensions=2)
    return [
        _area(shape, mosaic, layer.file, feature)
        for feature, shape in zip(ids, shapes, strict=True)
    ]


def _labelme_areas(content: Any, file: Path, photo: FieldImage) -> list[CountedArea]:
    areas = []
    for place, entry in enumerate(content["shapes"]):
        kind = entry.get("shape_type") or "polygon"
        if kind in CLICKS or _is_mark(entry):
            continue
        if not (kind in ("rectangle", "polygon") and is_counted_area(entry)):
            raise UserError(
                f"{file} has a {kind} with the label {entry['label']}. It may hold only a point on "
                f"each plant, and rectangles or polygons with the label {COUNTED}. Delete it."
            )
        points = as_points(entry["points"])
        shape = shapely.MultiPoint(points).envelope if len(points) < 3 else shapely.Polygon(points)
        areas.append(_area(shape, photo, file, place))
    return areas


def _area(shape: shapely.Geometry, image: FieldImage, file: Path, feature: int) -> CountedArea:
    """Return the part of a polygon that lies on its image as a counted area."""
    valid = shapely.make_valid(shape, method="structure")
    outline = shapely.intersection(valid, window_box(image.whole), grid_size=10**-DECIMALS)
    if outline.area < 1:
        raise UserError(f"A counted area in {file} covers nothing of {image.path}. Delete it.")
    return CountedArea(image.name, outline, file, feature)
