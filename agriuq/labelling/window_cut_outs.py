"""The edits of the check windows on photos, each of which is a cut-out with a labelme file."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from agriuq.config.schema import DataConfig
from agriuq.datasets.base import Labels
from agriuq.datasets.formats.class_names import map_classes
from agriuq.datasets.formats.label_files import read_json
from agriuq.datasets.formats.labelme import DRAFT_MARK, WITHOUT_AREA, read_shape
from agriuq.datasets.formats.shapes import number_nested, paint
from agriuq.datasets.weak.blocks import FieldImage
from agriuq.datasets.weak.strokes import WINDOW_SOURCE
from agriuq.datasets.weak.windows import CHECKED, DRAFT_DIGEST, CheckWindow
from agriuq.errors import UserError
from agriuq.field.scout.drafts import labelme_content, labelme_shape, labelme_shapes
from agriuq.files import publishing_path
from agriuq.geo.images import holds_colour, list_files, open_image, open_raster
from agriuq.labelling.edits import Edit, TextChange
from agriuq.labelling.labelme_shapes import Entry, renaming_shapes, with_pixels
from agriuq.labelling.repainting import DrawnShapes, PixelMask, repaint

_OUTLINE_KEYS = "label", "points", "shape_type", "mask"
_MARKS = CHECKED, DRAFT_MARK


@dataclass(frozen=True)
class WindowCutOuts:
    """The folder `path`, with the check windows on some photos and their labels."""

    path: Path
    config: DataConfig
    photos: Sequence[FieldImage]

    def create(self) -> None:
        """Make the folder, unless it exists."""
        self.path.mkdir(parents=True, exist_ok=True)

    def files(self) -> list[Path]:
        """List the files that hold the windows."""
        return list_files(self.path, [".json"])

    def undrawn_label(self, window: CheckWindow) -> int:
        """Return the label of the ground between a window's shapes."""
        return 0

    def saving(
        self,
        windows: Mapping[CheckWindow, Labels | None],
        names: Mapping[int, str],
        simplify: bool = False,
    ) -> Edit:
        """Return the edit that gives windows their state and, unless they are None, those labels.

        A window that the folder lacks is added, and its picture is written at once. `names` has the
        class of each label. With `simplify`, the outlines in a window that was empty get fewer
        vertices to drag.
        """
        changes = []
        for window, labels in windows.items():
            file = window.file or self.path / f"window_{window.number:03}.json"
            content = read_json(file) if window.file else self._cut_out(window, file)
            source, shapes = CHECKED if window.checked else DRAFT_MARK, content["shapes"]
            if labels is not None and any(map(_has_area, shapes)):
                shapes = self._repainted(file, shapes, labels, names)
            elif labels is not None:
                shapes = [*shapes, *_drawn(labels, names, simplify)]
            flags = {CHECKED: window.checked, DRAFT_MARK: not window.checked}
            state = {"drafted": window.drafted, DRAFT_DIGEST: window.draft_digest}
            content |= {
                "flags": (content.get("flags") or {}) | flags,
                "shapes": [_marked(entry, source) for entry in shapes],
                WINDOW_SOURCE: content[WINDOW_SOURCE] | state,
            }
            changes.append(TextChange.of_json(file, content))
        return changes

    def renaming(self, is_renamed: Callable[[str], bool], name: str) -> Edit:
        """Return the edit that gives `name` to each shape whose class `is_renamed` accepts."""
        return renaming_shapes(self.files(), is_renamed, name)

    def _cut_out(self, window: CheckWindow, file: Path) -> Any:
        """Write a new window's picture, and return the content of its labelme file."""
        photo = next(photo for photo in self.photos if photo.name == window.image)
        with open_raster(photo.path) as raster:
            if not holds_colour(raster):
                raise UserError(
                    f"{photo.path} is not 8-bit RGB, so labelme could not show its check windows. "
                    "Give an orthomosaic, or RGB photos."
                )
        picture = file.with_suffix(".png")
        with open_image(photo.path) as source, publishing_path(picture) as staged:
            Image.fromarray(source.picture(window.window)).save(staged, compress_level=1)
        origin = {"number": window.number, "image": window.image} | asdict(window.window)
        return labelme_content(picture.name, window.window.shape, [], {}) | {WINDOW_SOURCE: origin}

    def _repainted(
        self, file: Path, entries: Sequence[Entry], wanted: Labels, names: Mapping[int, str]
    ) -> list[Entry]:
        """Return a window's shapes, of which only those that differ from `wanted` are changed."""
        places = [place for place, entry in enumerate(entries) if _has_area(entry)]
        shapes = [read_shape(entries[place], file) for place in places]
        spelt = [str(entries[place]["label"]) for place in places]
        label_of = map_classes(spelt, self.config, file).labels
        labels, (height, width) = [label_of[name] for name in spelt], wanted.shape

        def covers(index: int, pixels: PixelMask) -> bool:
            return bool(paint([(shapes[index], 1)], height, width, undrawn=0)[pixels].any())

        topmost = number_nested(list(zip(shapes, labels, strict=True)), height, width)
        drawn = DrawnShapes(
            topmost, labels, 0, covers, lambda i: _has_no_user_data(entries[places[i]])
        )
        result = dict(enumerate(entries))
        for number, change in enumerate(repaint(drawn, wanted), len(entries)):
            new = labelme_shape("", "polygon", []) | {"description": DRAFT_MARK}
            entry = new if change.index is None else entries[places[change.index]]
            entry = entry | {"label": names[change.label]}
            place = number if change.is_new or change.index is None else places[change.index]
            if change.pixels is None:
                result[place] = entry
            elif change.pixels.any():
                result[place] = with_pixels(entry, change.pixels)
            else:
                del result[place]
        return list(result.values())


def _drawn(labels: Labels, names: Mapping[int, str], simplify: bool) -> list[Entry]:
    """Return labels as shapes. Ignored pixels are shapes too, since the rest is background."""
    numbered = labels.copy()
    for number, label in enumerate(names):
        numbered[labels == label] = number
    return labelme_shapes(numbered, list(names.values()), DRAFT_MARK, simplify)


def _has_area(entry: Entry) -> bool:
    return entry.get("shape_type") not in WITHOUT_AREA


def _marked(entry: Entry, source: str) -> Entry:
    """Return a shape described as `source`, unless a user has written something else there."""
    return entry | {"description": source} if entry.get("description") in _MARKS else entry


def _has_no_user_data(entry: Entry) -> bool:
    """Tell whether a shape has no group, flag, description or other key from a user."""
    added = (value for key, value in entry.items() if key not in _OUTLINE_KEYS)
    return all(value in (None, {}, "", *_MARKS) for value in added)
