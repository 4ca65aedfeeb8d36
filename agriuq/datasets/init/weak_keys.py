"""The config keys for strokes, a draft and check windows, as `init` writes them."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from agriuq.config.parsing import validate
from agriuq.config.schema import DataConfig
from agriuq.datasets.base import subfolders
from agriuq.datasets.formats.geo_layers import (
    find_files,
    find_point_layer,
    has_class_column,
    layers_in,
)
from agriuq.datasets.weak.blocks import WINDOWS_ENDING, photo_folder
from agriuq.datasets.weak.draft import Draft
from agriuq.datasets.weak.reading import WeakField
from agriuq.datasets.weak.strokes import has_strokes, labelme_has_strokes
from agriuq.errors import UserError, abbreviate
from agriuq.geo.band_roles import require_stacked
from agriuq.geo.images import is_photo, list_images, open_raster
from agriuq.geo.vector_reading import VECTOR_SUFFIXES


def add_image_keys(data: dict[str, Any], source: Path) -> None:
    """Add the format of unlabelled images to `data`: `geo` for one raster, `labelme` for photos."""
    if source.is_file():
        data.setdefault("images", source.name)
    config = validate({"data": data | {"format": "labelme"}}, "--set").data
    place = photo_folder(Path(config.root), config)
    images = list_images(place) if place.is_dir() else [place]
    if not images:
        raise UserError(f"{place} holds no photos and no orthomosaic. Give the folder with them.")
    require_stacked(images)
    with open_raster(images[0]) as raster:
        is_mosaic = source.is_file() or (len(images) == 1 and not is_photo(raster))
    data.setdefault("format", "geo" if is_mosaic else "labelme")
    if data["format"] == "geo" and len(images) == 1:
        data.setdefault("images", os.path.relpath(images[0], config.root))


def add_stroke_keys(data: dict[str, Any], root: Path, config: DataConfig, draft: bool) -> None:
    """Set `strokes` in `data` if the labels are strokes. Beside a draft, name their layers too."""
    if "strokes" in data and not (draft and config.strokes):
        return
    if config.format == "labelme":
        is_apart = not config.points or config.labels
        found = bool(is_apart) and labelme_has_strokes(root, config)
    elif config.format != "geo":
        found = False
    elif not draft:
        found = any(map(has_strokes, find_files(root, config).labels))
    elif config.labels:
        found = True
    else:
        beside = sorted(path for path in root.iterdir() if path.suffix.lower() in VECTOR_SUFFIXES)
        layers = [
            each for each in layers_in(beside) if has_class_column(each) and has_strokes(each)
        ]
        if config.points:
            layers = [each for each in layers if each != find_point_layer(root, config)]
        found = bool(layers)
        if layers:
            names = [layer.name_from(root) for layer in layers]
            data["labels"] = names if len(names) > 1 else names[0]
    if found:
        data["strokes"] = True


def add_weak_keys(
    data: dict[str, Any], root: Path, config: DataConfig, draft: bool, out: Path | None
) -> list[str]:
    """Add the draft's keys, the blocks' side and the check windows' place, and return notes."""
    field = WeakField.open(root, config)
    notes = []
    if draft or config.draft:
        found = Draft.of(config, field.sampled)
        data |= found.as_keys()
        if found.index == "ndvi" and not (config.draft_bands or config.band_names):
            red, infrared = found.bands or ()
            notes.append(
                f"NDVI takes band {red} as red, and band {infrared} as near "
                "infrared. If those are others, give each band's role with --band-names."
            )
    data["block"] = field.config.block
    if out:
        data.setdefault("windows", default_windows(out, root, config))
    if config.format == "labelme":
        folders = subfolders(photo_folder(root, config))
        if held_out := [name for name in ("val", "test") if name in folders]:
            notes.append(f"The photos in {abbreviate(held_out)} are left out.")
    return notes


def default_windows(config_file: Path, root: Path, config: DataConfig) -> str:
    """Return a `data.windows` beside the config file, since the images' folder may be read-only."""
    suffix = ".gpkg" if config.format == "geo" else ""
    path = config_file.absolute().with_name(f"{config_file.stem}_{WINDOWS_ENDING}{suffix}")
    return str(path.relative_to(root.absolute()) if path.is_relative_to(root.absolute()) else path)


def fourth_band_keys(config: DataConfig, image: Path) -> dict[str, list[int]]:
    """Return `bands` for an 8-bit raster whose fourth band is not alpha, unless that key is set."""
    with suppress(UserError), open_raster(image) as raster:
        if not config.bands and raster.is_plain and not is_photo(raster) and len(raster.bands) == 4:
            return {"bands": [1, 2, 3, 4]}
    return {}
