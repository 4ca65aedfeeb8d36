"""Finding points for `init`, and telling those that mark plants from those that are strokes."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import shapely

from agriuq.config.parsing import set_options
from agriuq.config.schema import DataConfig
from agriuq.datasets.base import subfolders
from agriuq.datasets.formats.class_names import is_background, normalise_name
from agriuq.datasets.formats.geo_layers import (
    column_texts,
    has_class_column,
    layers_in,
    name_words,
)
from agriuq.datasets.formats.label_files import expecting, label_files, read_json
from agriuq.datasets.formats.labelme import CLICKS, is_counted_area, is_labelme
from agriuq.datasets.points.files import class_names
from agriuq.datasets.points.photos import POINT_SUFFIXES, point_folders
from agriuq.datasets.weak.strokes import WIDTH, WINDOW_SOURCE
from agriuq.errors import UserError, abbreviate
from agriuq.geo.images import list_files, list_images
from agriuq.geo.vector_reading import VECTOR_SUFFIXES, VectorLayer, read_layer

FOLDER = "points"
_PLANT_WORDS = {"points", "clicks", "dots", "plants", "centres", "centers", "counts", "trees"}
_OTHER_WORDS = {"gcp", "gcps", "control", "scout", "notes", "sample", "samples", "sampling"}
"""Words in the name of a layer of points that says that they are no labels."""
_PLOT_WORDS = {"plot", "plots", "corner", "corners"}
"""More such words, for a layer that merely lies beside an orthomosaic which is to be drafted."""


class PointsOrStrokesError(UserError):
    """The question whether some points mark every plant, or are samples of their classes."""

    def __init__(self, source: object, points: str, names: Collection[str]) -> None:
        self.question = (
            f"{source} holds points of {abbreviate(sorted(names))}. They may mark every plant "
            "once, which teaches counts, or be strokes: samples of each class, which teach cover."
        )
        self.points = points
        """The value of `data.points` that chooses counts."""
        super().__init__(
            f"{self.question} Add {set_options({'data.points': points})} for counts, or "
            "--set data.strokes=true for strokes."
        )


def add_point_keys(data: dict[str, Any], root: Path, config: DataConfig, draft: bool) -> None:
    """Set `points` in `data` if there are points that mark plants, unless the user has said.

    Where they could as well be strokes, it raises `PointsOrStrokesError`.
    """
    if "points" not in data and data.get("format") != "class_folders":
        is_mosaic = len(list_images(root)) == 1 and list_files(root, VECTOR_SUFFIXES)
        if data.get("format") == "geo" or (is_mosaic and "format" not in data):
            found = _find_layer(root, config, draft)
        else:
            found = _find_folder(root, config, draft)
        if found:
            data["points"] = found
    if data.get("points") and data.get("labels") == data["points"] and not config.strokes:
        del data["labels"]


def _find_folder(root: Path, config: DataConfig, draft: bool) -> str | None:
    """Return the folder `points`, or else that of labelme files that hold only points."""
    sites = root, *subfolders(root).values()
    name = next((own[FOLDER].name for own in map(subfolders, sites) if FOLDER in own), None)
    folders = point_folders(root, name) if name else []
    files = [file for folder in folders for file in list_files(folder, POINT_SUFFIXES)]
    if files:
        shapes = _labelme_shapes(files)
        are_strokes = any(WIDTH in entry for own in shapes.values() for entry in own)
        are_strokes |= any(map(is_background, _click_names(shapes)))
        return None if are_strokes or (shapes and config.strokes) else name
    if config.strokes or (config.label_place and not (root / config.label_place).exists()):
        return None
    shapes = _labelme_shapes(label_files(root, config, ".json"))
    entries = [entry for own in shapes.values() for entry in own if not is_counted_area(entry)]
    if not entries or any(WIDTH in e or e.get("shape_type") not in CLICKS for e in entries):
        return None
    folder = Path(os.path.commonpath([file.parent for file in shapes]))
    name = config.label_place or Path(os.path.relpath(folder, root)).as_posix()
    return name if _mark_plants(folder, name, _click_names(shapes), draft) else None


def _labelme_shapes(files: Sequence[Path]) -> dict[Path, list[Any]]:
    """Return the shapes of those files that are labelme's, without those of check windows."""
    shapes = {}
    for file in (file for file in files if file.suffix.lower() == ".json"):
        # The reader of the dataset names each bad file.
        with suppress(UserError), expecting("labelme", file):
            content = read_json(file)
            if is_labelme(content) and WINDOW_SOURCE not in content:
                shapes[file] = [dict(entry) for entry in content["shapes"]]
    return shapes


def _click_names(shapes: dict[Path, list[Any]]) -> set[str]:
    entries = (entry for own in shapes.values() for entry in own)
    return {str(entry.get("label")) for entry in entries if entry.get("shape_type") in CLICKS}


def _find_layer(root: Path, config: DataConfig, draft: bool) -> str | None:
    """Return the layer of points beside an orthomosaic, if one marks plants.

    Beside other labels or a draft, only a layer that is named as such does.
    """
    if config.strokes:
        return None
    files = list_files(root, VECTOR_SUFFIXES)
    # With a draft, the orthomosaic may lie in any folder, such as the user's home.
    layers = layers_in(file for file in files if not draft or file.parent == root)
    named = [
        layer
        for layer in layers
        if {layer.name, layer.name_from(root), str(layer.file)} & set(config.label_places)
    ]
    found = [layer for layer in layers if _has_only_points(layer)]
    if set(named) & set(found):
        found = named if len(named) == 1 else []
    else:
        others = _OTHER_WORDS | _PLOT_WORDS if draft else _OTHER_WORDS
        found = [layer for layer in found if not name_words(layer) & others]
        if draft or named or len(found) > 1:
            found = [
                layer
                for layer in found
                if name_words(layer) & _PLANT_WORDS or (draft and has_class_column(layer))
            ]
    if len(found) != 1:
        return None
    (layer,) = found
    table = read_layer(layer)
    columns = {name: column_texts(column) for name, column in table.columns.items()}
    names = set(class_names(columns, len(table.shapes), layer.file, config)) - {""}
    name = config.label_place if named == found else layer.name_from(root)
    assert name
    return name if _mark_plants(layer, name, names, draft) else None


def _has_only_points(layer: VectorLayer) -> bool:
    """Tell whether a layer has points, no other shapes and no column for a brush's width."""
    table = read_layer(layer)
    dimensions = shapely.get_dimensions(table.shapes)
    return dimensions.max(initial=-1) == 0 and WIDTH not in map(normalise_name, table.columns)


def _mark_plants(source: object, place: str, names: Collection[str], draft: bool) -> bool:
    """Tell whether points of these classes mark plants, or ask where they could be strokes too.

    Nobody counts soil, and strokes need two classes or a draft to lie over.
    """
    if any(map(is_background, names)):
        return False
    if len(set(map(normalise_name, names))) >= (1 if draft else 2):
        raise PointsOrStrokesError(source, place, names)
    return True
