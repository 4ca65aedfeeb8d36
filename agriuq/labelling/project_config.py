"""Creating a labelling project's `config.yaml`, and keeping it up to date."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from agriuq.classes import Class, default_colour
from agriuq.config.parsing import RawConfig, assign, overlay, read_config, validate
from agriuq.datasets.init.weak_keys import add_image_keys, fourth_band_keys
from agriuq.datasets.weak.blocks import photo_folder
from agriuq.datasets.weak.draft import Draft, NoDraftError
from agriuq.datasets.weak.reading import WeakField
from agriuq.errors import UserError
from agriuq.files import write_text
from agriuq.labelling.stroke_files import LINES, PHOTO_STROKES, PLANTS
from agriuq.progress import warn

CONFIG = "config.yaml"
_HEADING = "# Written by agriuq label, which keeps the keys that you add. agriuq train takes it.\n"
_FIRST_CLASSES = [Class(name, default_colour(i)) for i, name in enumerate(("soil", "plant"))]


def project_settings(source: Path, folder: Path, assignments: Sequence[str]) -> RawConfig:
    """Return the settings of the project in `folder`, on the orthomosaic or the photos `source`.

    No pixel is read, and nothing is written. A new project's settings have no classes yet.
    """
    if not source.exists():
        raise UserError(f"There is no {source}. Give an orthomosaic or a folder of photos.")
    found: dict[str, Any] = {"root": str((source if source.is_dir() else source.parent).absolute())}
    add_image_keys(found, source)
    images = photo_folder(Path(found["root"]), validate({"data": found}, source).data).resolve()
    is_mosaic = found["format"] == "geo"
    if not is_mosaic and folder.resolve().is_relative_to(images):
        raise UserError(f"--out {folder} lies among the photos. Give a folder outside {images}.")
    if source.is_file():  # A link keeps its name, so the maps get the name that the user knows.
        images = source.parent.resolve() / source.name
    places = {"root": str(folder.resolve()), "images": str(images)}
    if (folder / CONFIG).exists():
        settings = read_config(folder / CONFIG)
        _require_same_project(settings, folder, images, found["format"])
    else:
        labels = [PLANTS, LINES] if is_mosaic else PHOTO_STROKES
        windows = "windows.gpkg" if is_mosaic else "windows"
        data = {"format": found["format"], **places, "strokes": True, "labels": labels}
        settings = {"model": {"family": "lite"}, "data": data | {"windows": windows}}
    settings = assign(overlay(settings, {"data": places}), assignments)
    validate(settings, folder / CONFIG)
    return settings


def complete_settings(settings: RawConfig, classes: Sequence[Class] | None) -> RawConfig:
    """Give a new project its blocks, its draft if there is one, and those classes or the first."""
    config = validate(settings, CONFIG).data
    if config.classes and config.block:
        return settings
    field = WeakField.open(Path(config.root), config)
    data: dict[str, object] = {"block": field.config.block}
    data |= fourth_band_keys(config, field.images[0].path)
    try:
        data |= Draft.of(config, field.sampled).as_keys()
    except NoDraftError as error:
        warn(str(error))
    if not config.classes:
        data |= class_keys(classes or _FIRST_CLASSES)
    return overlay(settings, {"data": data})


def class_keys(classes: Sequence[Class]) -> dict[str, Any]:
    """Return the key of the `data` section that lists those classes."""
    return {"classes": {entry.name: entry.hex for entry in classes}}


def write_settings(folder: Path, settings: Mapping[str, Any]) -> None:
    """Write a project's config, unless it holds those settings already."""
    file = folder / CONFIG
    if not file.exists() or repr(read_config(file)) != repr(settings):
        write_text(file, _HEADING + yaml.safe_dump(settings, sort_keys=False, allow_unicode=True))


def _require_same_project(settings: RawConfig, folder: Path, images: Path, kind: str) -> None:
    """Raise `UserError` unless a config is a project's, on those images or on lost ones."""
    data = validate(settings, folder / CONFIG).data
    if not (data.strokes and data.images and data.labels in ([PLANTS, LINES], PHOTO_STROKES)):
        raise UserError(f"{folder / CONFIG} was not written by agriuq label. Change --out.")
    earlier = Path(data.images)
    if data.format != kind or (earlier.exists() and not earlier.samefile(images)):
        raise UserError(f"{folder} holds the labels of {earlier}. For {images}, change --out.")
