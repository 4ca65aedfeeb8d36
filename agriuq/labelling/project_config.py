"""Creating a labelling project's `config.yaml`, and keeping it up to date."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from agriuq.classes import Class, default_colour
from agriuq.config.parsing import RawConfig, assign, overlay, read_config, stated_images, validate
from agriuq.config.projects import CONFIG, LINES, MAPS, PHOTO_STROKES, PLANTS, is_project
from agriuq.config.schema import Colour
from agriuq.datasets.formats.class_names import listed_classes
from agriuq.datasets.formats.label_files import read_json
from agriuq.datasets.init.weak_keys import add_image_keys, fourth_band_keys
from agriuq.datasets.weak.blocks import photo_folder
from agriuq.datasets.weak.clicks import clicks_name
from agriuq.datasets.weak.draft import Draft, NoDraftError
from agriuq.datasets.weak.reading import WeakField
from agriuq.errors import BusyError, UserError
from agriuq.files import write_json, write_text
from agriuq.geo.geopackage import open_geopackage
from agriuq.labelling.class_record import CLASS_RECORD
from agriuq.labelling.edits import Edit, TextChange, complete_edit, edited_config
from agriuq.labelling.season_folder import holds_season, list_flights
from agriuq.labelling.season_start import start_season
from agriuq.mapping.inputs import SUMMARY, summary_source
from agriuq.progress import warn
from agriuq.run.project_migration import migrate_project
from agriuq.text_files import read_text

_HEADING = "# Written by agriuq label, which keeps the keys that you add. agriuq train takes it.\n"
_FLIGHTS = "flights"
_FIRST_CLASSES = [Class(name, default_colour(i)) for i, name in enumerate(("soil", "plant"))]


def project_settings(source: Path, folder: Path, assignments: Sequence[str]) -> RawConfig:
    """Return the settings of the project in `folder`, on the images in `source`.

    Those are an orthomosaic, a folder of photos, or a folder with the flights of a season.
    What a kill has interrupted is completed first. A new project's settings have no classes yet.
    """
    if not source.exists():
        raise UserError(f"There is no {source}. Give an orthomosaic, or a folder of images.")
    found: dict[str, Any] = {"root": str((source if source.is_dir() else source.parent).absolute())}
    add_image_keys(found, source)
    images = photo_folder(Path(found["root"]), validate({"data": found}, source).data).resolve()
    is_season = source.is_dir() and _is_season(source, folder)
    if is_season:
        found["format"], images = "geo", source.resolve()
    is_mosaic = found["format"] == "geo"
    if (is_season or not is_mosaic) and folder.resolve().is_relative_to(images):
        kind = "flights" if is_season else "photos"
        raise UserError(f"--out {folder} lies among the {kind}. Give a folder outside {images}.")
    if source.is_file():  # A link keeps its name, so the maps get the name that the user knows.
        images = source.parent.resolve() / source.name
    places = {"root": str(folder.resolve()), "images": str(images)}
    earlier = None
    if (folder / CONFIG).exists():
        earlier = _project_images(folder, images, found["format"], is_season)
        _recover(folder)
        settings = read_config(folder / CONFIG)
    else:
        labels = [PLANTS, LINES] if is_mosaic else PHOTO_STROKES
        windows = "windows.gpkg" if is_mosaic else "windows"
        data = {"format": found["format"], **places, "strokes": True, "labels": labels}
        if is_season:
            data["flights"] = _labels_folder(folder, images)
        settings = {"model": {"family": "lite"}, "data": data | {"windows": windows}}
    settings = _assigned(overlay(settings, {"data": places}), assignments, folder)
    config = validate(settings, folder / CONFIG)
    if earlier and not is_season:
        migrate_project(folder, config.data, earlier)
    return settings


def _assigned(settings: RawConfig, assignments: Sequence[str], folder: Path) -> RawConfig:
    """Return the settings with the assignments, but for one of classes that the page has changed.

    A repeated command would bring back an old name, and the labels of the new one would be taken
    for a further class of plants.
    """
    own, assigned = settings["data"].get("classes"), assign(settings, assignments)
    if not (own and (folder / CLASS_RECORD).exists()):
        return assigned
    kept = overlay(assigned, {"data": {"classes": own}})
    given, present = (listed_classes(validate(s, folder / CONFIG).data) for s in (assigned, kept))
    if given != present:
        warn(f"The classes of {folder} were changed on its page, so --set data.classes is ignored.")
    return kept


def _is_season(source: Path, folder: Path) -> bool:
    """Tell whether a folder of images is labelled as a season.

    A project of photos stays one. That of an orthomosaic becomes a season's here, if it can.
    """
    source, file = source.resolve(), folder / CONFIG
    if not file.exists():
        return holds_season(source, folder / MAPS)
    data = validate(read_config(file), file).data
    is_of_mosaic = is_project(data.model_dump()) and data.format == "geo" and not data.flights
    if is_of_mosaic and not folder.resolve().is_relative_to(source):
        _recover(folder)
        start_season(folder, source, _labels_folder(folder, source))
    return bool(validate(read_config(file), file).data.flights)


def _labels_folder(folder: Path, source: Path) -> str:
    """Return a name for `data.flights` under which the project does not hold the orthomosaics."""
    is_taken = source.is_relative_to(folder.resolve() / _FLIGHTS)
    return f"labelled_{_FLIGHTS}" if is_taken else _FLIGHTS


def complete_settings(settings: RawConfig, classes: Sequence[Class] | None) -> RawConfig:
    """Give a new project its blocks, its draft if there is one, and those classes or the first.

    In a season, each flight gets its own blocks and draft when it is opened.
    """
    config = validate(settings, CONFIG).data
    if config.classes and (config.block or config.flights):
        return settings
    data: dict[str, object] = {}
    if config.flights:
        flights = list_flights(Path(config.images or ""), Path(config.root, MAPS))
        data |= fourth_band_keys(config, flights[0].path)
    else:
        field = WeakField.open(Path(config.root), config)
        data |= {"block": field.config.block, **fourth_band_keys(config, field.images[0].path)}
        try:
            data |= Draft.of(config, field.sampled).as_keys()
        except NoDraftError as error:
            warn(str(error))
    if not config.classes:
        data["classes"] = {entry.name: entry.hex for entry in classes or _FIRST_CLASSES}
    return overlay(settings, {"data": data})


def changing_classes(
    folder: Path,
    classes: Mapping[str, str | None],
    colours: Mapping[str, Colour] | None = None,
    drops_points: bool = False,
) -> Edit:
    """Return the edit that gives a project those classes, and perhaps removes `data.points`.

    `classes` has each name with the one that it had, or with None for a new class, which gets a
    colour that is free. The others keep theirs, unless `colours` has one.
    """
    settings = read_config(folder / CONFIG)
    data = validate(settings, folder / CONFIG).data
    old, colours = data.classes or {}, colours or {}
    taken = {*(entry.colour for entry in listed_classes(data)), *data.ignore}
    free = (colour for colour in map(default_colour, count(1)) if colour not in taken)
    codes = {
        name: colours.get(name) or (next(free) if earlier is None else old[earlier])
        for name, earlier in classes.items()
    }
    written = {
        n: Class(n, code).hex if isinstance(code, tuple) else code for n, code in codes.items()
    }
    settings = overlay(settings, {"data": {"classes": written}})
    if drops_points and data.points == clicks_name(data):
        del settings["data"]["points"]
    validate(settings, folder / CONFIG)
    return _changing_config(folder, settings)


def changing_points(folder: Path, points: str | None) -> Edit:
    """Return the edit that gives a project's config that `data.points`, or with None removes it."""
    settings = read_config(folder / CONFIG)
    data = {**settings["data"], "points": points}
    if not points:
        del data["points"]
    return _changing_config(folder, {**settings, "data": data})


def _changing_config(folder: Path, settings: Mapping[str, Any]) -> Edit:
    change = TextChange.of(folder / CONFIG, edited_config(read_text(folder / CONFIG), settings))
    return [change] if change.after != change.before else []


def write_settings(folder: Path, settings: Mapping[str, Any]) -> None:
    """Write a project's config, or only those of its keys that differ."""
    file = folder / CONFIG
    if not file.exists():
        write_text(file, _HEADING + yaml.safe_dump(settings, sort_keys=False, allow_unicode=True))
        return
    _follow_images(folder, Path(settings["data"]["images"]))
    old = read_text(file)
    text = edited_config(old, settings)
    if text != old:
        write_text(file, text)


def _follow_images(folder: Path, images: Path) -> None:
    """Tell a project's maps where its images now are, before its config forgets their old place."""
    old = folder / (stated_images(folder) or images)
    if old == images or (images.is_file() and old.name != images.name):
        return
    for file in folder.glob(f"*/*_{SUMMARY}"):
        source = summary_source(file, (old, images))
        if source != summary_source(file):
            write_json(file, read_json(file) | {"source": source})


def _recover(folder: Path) -> None:
    """Bring a project's files into a state that every command can read."""
    for file in [*folder.glob("*.gpkg"), *folder.glob(f"*{_FLIGHTS}/*/*.gpkg")]:
        if file.with_name(f"{file.name}-journal").exists():
            with suppress(BusyError), open_geopackage(file):
                pass  # Opening it rolls back a transaction that a kill has interrupted.
    complete_edit(folder)


def _project_images(folder: Path, images: Path, kind: str, is_season: bool) -> Path:
    """Return the images that a config names. It must be a project's, and of that format."""
    data = validate(read_config(folder / CONFIG), folder / CONFIG).data
    if not (is_project(data.model_dump()) and data.images):
        raise UserError(f"{folder / CONFIG} was not written by agriuq label. Change --out.")
    if data.format != kind or bool(data.flights) != is_season:
        raise UserError(f"{folder} holds the labels of {data.images}. For {images}, change --out.")
    return Path(data.images)
