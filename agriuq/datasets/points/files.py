"""Reading one image's points from a CSV, a vector layer or a labelme file, and checking them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio.features import rasterize

from agriuq.config.schema import DataConfig
from agriuq.datasets.formats.annotations import turn_points
from agriuq.datasets.formats.class_names import normalise_name
from agriuq.datasets.formats.geo_layers import COUNTED_AREAS, column_texts
from agriuq.datasets.formats.label_files import expecting, read_json
from agriuq.datasets.formats.labelme import (
    CLICKS,
    is_counted_area,
    is_draft,
    is_labelme,
    read_shape,
)
from agriuq.datasets.formats.masks import label_orientation
from agriuq.datasets.formats.shapes import Polygon, as_points
from agriuq.datasets.instances import CROWD, Instances, Points
from agriuq.datasets.points.tables import read_table
from agriuq.errors import UserError
from agriuq.geo.grid import Shapes, apply_affine, crs_name, reproject, window_box, window_transform
from agriuq.geo.images import image_size, is_photo, open_raster
from agriuq.geo.photos import orientation
from agriuq.geo.vector_reading import VectorLayer, VectorTable, list_layers, read_layer
from agriuq.geo.windows import Window

MAX_POINTS = 1_000_000
"""The most points that one file may hold."""
_MARGIN = 1.0
"""How far beyond the image's edge a click still counts as on it, in pixels."""
_CLASS_COLUMNS = "class", "class_name", "classname", "category", "species", "label"


@dataclass(frozen=True, eq=False)
class ImagePoints:
    """The points on one photo or orthomosaic, in its pixels."""

    file: Path
    whole: Window
    points: Points
    names: Sequence[str]
    """Each point's class as the file spells it, which is "" where it gives none."""
    counted: shapely.Geometry | None = None
    """The area in which every plant has its point. None stands for the whole image."""
    is_draft: bool = False
    """Whether a model placed the points, and nobody has corrected them."""

    @property
    def counted_area(self) -> shapely.Geometry:
        """The area in which every plant has its point, as polygons."""
        return window_box(self.whole) if self.counted is None else self.counted

    def instances(self, window: Window, labels: Mapping[str, int]) -> Instances:
        """Return a window's clicks, given each name's label. What is not counted is `CROWD`."""
        is_counted = np.ones(window.shape, bool)
        if self.counted is not None:
            is_counted = _burn(self.counted, window)
        points = self.points - (window.left, window.top)
        places = np.flatnonzero(((points >= 0) & (points < window.shape[::-1])).all(1))
        classes = [labels[self.names[place]] for place in places.tolist()]
        mask = np.where(is_counted, np.int8(0), np.int8(CROWD))
        return Instances.of(mask, points[places], classes, are_clicked=True).within(is_counted)


def _burn(area: shapely.Geometry, window: Window) -> NDArray[np.bool_]:
    if area.is_empty:
        return np.zeros(window.shape, bool)
    burnt = rasterize([area], window.shape, transform=window_transform(window), dtype="uint8")
    return np.asarray(burnt > 0)


def read_photo_points(file: Path, photo: Path, config: DataConfig) -> ImagePoints:
    """Read a photo's CSV, labelme or vector file, with the points as on the upright photo."""
    if file.suffix.lower() == ".csv":
        return _read_csv(file, photo, config)
    if file.suffix.lower() == ".json":
        content = read_json(file)
        if is_labelme(content):
            with expecting("labelme", file):
                return _read_labelme(content, file, photo, config)
    layers = [layer for layer in list_layers(file) if layer.name != COUNTED_AREAS]
    if len(layers) != 1:
        raise UserError(f"{file} has {len(layers)} layers. Save the photo's points as one layer.")
    return read_layer_points(layers[0], photo, config)


def _read_csv(file: Path, photo: Path, config: DataConfig) -> ImagePoints:
    table = read_table(file)
    names = class_names(table.columns, len(table.points), photo, config)
    return _from_pixels(file, photo, table.points, names, config)


def _read_labelme(content: Any, file: Path, photo: Path, config: DataConfig) -> ImagePoints:
    """Return a labelme file's points, and its shapes labelled `counted` as their area."""
    clicks = [entry for entry in content["shapes"] if entry.get("shape_type") in CLICKS]
    points = as_points([point for entry in clicks for point in entry["points"]])
    names = [str(entry.get("label") or "").strip() for entry in clicks for _ in entry["points"]]
    shapes = [read_shape(entry, file) for entry in content["shapes"] if is_counted_area(entry)]
    areas = [shapely.Polygon(shape.points) for shape in shapes if isinstance(shape, Polygon)]
    if len(areas) < len(shapes):
        raise UserError(f"{file} has a counted area that is no rectangle or polygon. Redraw it.")
    height, width = image_size(photo)
    size = int(content.get("imageWidth") or width), int(content.get("imageHeight") or height)
    drawn = "upright" if config.mask_orientation == "auto" else config.mask_orientation
    turn = label_orientation(size, photo, drawn)
    if (size[::-1] if turn >= 5 else size) != (width, height):
        raise UserError(
            f"{photo} is {width}×{height}, but {file} was drawn at {size[0]}×{size[1]}. Put the "
            "photo that was labelled in its place or, if it was labelled before its EXIF "
            "rotation, set data.mask_orientation to stored."
        )
    found = ImagePoints(
        file, Window(0, 0, height, width), points, names, _union(areas), is_draft(content)
    )
    return _checked(_turned(found, turn), photo)


def _union(areas: Sequence[shapely.Geometry]) -> shapely.Geometry | None:
    return shapely.union_all(shapely.make_valid(areas)) if len(areas) else None


def read_layer_points(layer: VectorLayer, image: Path, config: DataConfig) -> ImagePoints:
    """Read a layer's points onto an image's grid, with any layer `counted_areas` beside it.

    On an image without a georeference, the coordinates are pixels.
    """
    table = read_layer(layer)
    is_point = (shapely.get_dimensions(table.shapes) == 0) & ~shapely.is_empty(table.shapes)
    if not is_point.any() and (shapely.get_dimensions(table.shapes) > 0).any():
        raise UserError(f"{layer} holds lines or polygons, and no points. Give a layer of points.")
    points, features = shapely.get_coordinates(table.shapes[is_point], return_index=True)
    _require_few(layer.file, points)
    columns = {name: column_texts(own[is_point][features]) for name, own in table.columns.items()}
    names = class_names(columns, len(points), image, config)
    areas = [read_layer(each) for each in list_layers(layer.file) if each.name == COUNTED_AREAS]
    with open_raster(image) as raster:
        if not raster.georeference:
            # QGIS lays an image without a georeference below the x axis.
            is_below = len(points) and (points[:, 1] <= _MARGIN).all() and points[:, 1].min() < -1
            flip = np.array([1, -1 if is_below else 1])
            counted = _counted(areas, lambda own: shapely.transform(own.shapes, flip.__mul__))
            return _from_pixels(layer.file, image, flip * points, names, config, counted)
        grid, whole = raster.dataset, raster.whole
        placed = _on_grid(points, table, grid)
        if not _fit(placed, whole).any() and len(points):
            raise UserError(_off_grid_message(layer, points, table, image, grid, whole))
        counted = _counted(
            areas,
            lambda own: apply_affine(~grid.transform, reproject(own.shapes, own.crs, grid.crs)),
        )
    return _checked(ImagePoints(layer.file, whole, placed, names, counted), image, points)


def _counted(
    tables: Sequence[VectorTable], place: Callable[[VectorTable], Shapes]
) -> shapely.Geometry | None:
    """Return the union of a file's counted areas, which is empty if their layer is."""
    if not tables:
        return None
    shapes = place(tables[0])
    return _union(shapes[shapely.get_dimensions(shapes) == 2].tolist()) or shapely.Polygon()


def _on_grid(points: Points, table: VectorTable, grid: Any) -> Points:
    """Return points of a layer's CRS in a rasterio dataset's pixels, or NaN where that fails."""
    moved = reproject(shapely.multipoints(points[None]), table.crs, grid.crs)
    placed = shapely.get_coordinates(apply_affine(~grid.transform, moved))
    return placed if len(placed) == len(points) else np.full_like(points, np.nan)


def _off_grid_message(
    layer: VectorLayer, points: Points, table: VectorTable, image: Path, grid: Any, whole: Window
) -> str:
    """Return why none of a layer's points lies on a georeferenced image, and the fix."""
    own, wanted = crs_name(table.crs), crs_name(grid.crs)
    undeclared = replace(table, crs=None)
    if _fit(_on_grid(points[:, ::-1], table, grid), whole).any():
        fix = "They do with x and y exchanged. Save them with the easting or longitude first."
    elif _fit(_on_grid(points, undeclared, grid), whole).any():
        fix = f"They do in the image's CRS, so the layer's is wrong. Assign {wanted} to it."
    elif _fit(points, whole).all() and np.ptp(points, axis=0).max() > 1:
        fix = "They seem to be pixels. Save them in the image's CRS or, for a photo, as a CSV."
    elif table.crs is None:
        fix = "The layer declares no CRS, and seems to be in another. Assign it the right one."
    else:
        fix = "They are in another CRS than the layer declares, or of another place. Check both."
    return f"No point of {layer} ({own}) lies on {image} ({wanted}). {fix}"


def _from_pixels(
    file: Path,
    image: Path,
    points: Points,
    names: Sequence[str],
    config: DataConfig,
    counted: shapely.Geometry | None = None,
) -> ImagePoints:
    """Return points in pixels, whose file does not say at which size they were drawn."""
    found = ImagePoints(file, Window(0, 0, *image_size(image)), points, names, counted)
    if len(points) and ((points >= 0) & (points <= 1)).all() and (points % 1).any():
        raise UserError(
            f"{file} has only coordinates from 0 to 1, which seem to be shares of the photo's size "
            "(normalised). Multiply x by its width, and y by its height."
        )
    if len(points) > 1 and 0 < np.ptp(points, axis=0).max() < 0.1:
        raise UserError(
            f"{file} has all its points within one pixel, so they seem to be degrees of a CRS. "
            "Give them in pixels or, for a georeferenced image, as GeoJSON."
        )
    with open_raster(image) as raster:
        turn = orientation(image) if is_photo(raster) else 1
        if raster.georeference and len(points) and not _fit(points, found.whole).any():
            raise UserError(
                f"No point of {file} lies on {image}, so they seem to be in a CRS, which a CSV "
                "cannot declare. Give them in pixels, or save them as GeoJSON."
            )
    if turn in range(2, 9) and len(points):
        found = _upright(found, turn, image, config)
    return _checked(found, image)


def _upright(found: ImagePoints, turn: int, photo: Path, config: DataConfig) -> ImagePoints:
    """Return the points on a photo that is to be shown turned, as they lie after turning."""
    turned = _turned(found, turn)
    if config.mask_orientation != "auto":
        return turned if config.mask_orientation == "stored" else found
    fitting = [each for each in (found, turned) if _fit(each.points, each.whole).all()]
    if len(fitting) == 2:
        raise UserError(
            f"{photo} is to be shown turned (EXIF orientation {turn}), and {found.file} does not "
            "tell whether it was clicked before or after turning. If your tool showed the photo "
            "as a viewer does, set data.mask_orientation to upright; if not, to stored."
        )
    return fitting[0] if fitting else found


def _turned(found: ImagePoints, turn: int) -> ImagePoints:
    """Return points that were drawn on the stored photo as its EXIF orientation shows them."""

    def move(points: Points) -> Points:
        return turn_points(points, found.whole.shape, turn)

    counted = None if found.counted is None else shapely.transform(found.counted, move)
    return replace(found, points=move(found.points), counted=counted)


def _checked(found: ImagePoints, image: Path, written: Points | None = None) -> ImagePoints:
    """Refuse points that are outside or doubled, and move those on the edge into the image.

    `written` are the coordinates as the file has them, if those are no pixels.
    """
    file, points, (height, width) = found.file, found.points, found.whole.shape
    _require_few(file, points)

    def place(index: Any) -> str:
        x, y = (points if written is None else written)[index]
        return f"({x:.10g}, {y:.10g})"

    outside = np.flatnonzero(~_fit(points, found.whole))
    if len(outside):
        if written is None and _fit(points[:, ::-1], found.whole).all():
            fix = "They all fit with x and y exchanged. Give x from the left, and y from the top."
        elif written is None and np.abs(points).min(0).max() > 10 * max(height, width):
            fix = "They seem to be in a CRS, and the image has no georeference. Give pixels."
        else:
            fix = "Move or delete those, and check that this is the image that was clicked on."
        raise UserError(
            f"{file} has points outside {image}, which is {width}×{height}: {len(outside)} of "
            f"{len(points)}, such as {place(outside[0])}. {fix}"
        )
    _, firsts, counts = np.unique(points.round(3), axis=0, return_index=True, return_counts=True)
    if len(firsts) < len(points):
        raise UserError(
            f"{file} has doubled points, which would count as two plants: "
            f"{len(points) - len(firsts)} of {len(points)}, such as "
            f"{place(firsts[counts > 1].min())}. Delete the repeats."
        )
    return replace(found, points=points.clip(0, (width - 0.01, height - 0.01)))


def _require_few(file: Path, points: Points) -> None:
    if len(points) > MAX_POINTS:
        raise UserError(
            f"{file} has {len(points):,} points, and the limit is {MAX_POINTS:,}. Keep those of a "
            "part of the field, and draw that part as data.outline."
        )


def _fit(points: Points, whole: Window) -> NDArray[np.bool_]:
    """Tell for each point whether it lies in the image or on its edge."""
    size = np.array(whole.shape[::-1])
    return np.asarray(((points >= -_MARGIN) & (points <= size + _MARGIN)).all(1))


def class_names(
    columns: Mapping[str, list[str]], count: int, image: Path, config: DataConfig
) -> list[str]:
    """Return each point's class, from `data.column` or a column such as `class`, or else ""."""
    cells = {normalise_name(name): texts for name, texts in columns.items()}
    if config.column and normalise_name(config.column) in cells:
        return cells[normalise_name(config.column)]
    labels = cells.get("label", [])
    # ImageJ's `Label` is the image's name, and that of other tools is the point's number.
    are_ids = len(set(labels)) == count > 1 and all(label[-1:].isdigit() for label in labels)
    if are_ids or any(label.startswith(image.name) or label == image.stem for label in labels):
        del cells["label"]
    return next((cells[name] for name in _CLASS_COLUMNS if name in cells), [""] * count)
