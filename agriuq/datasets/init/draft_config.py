"""From a folder of labelled images to a short config."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from agriuq.config.parsing import assign, validate
from agriuq.config.schema import NAMING_FORMATS, DataConfig
from agriuq.datasets.base import UNSPLIT, Dataset
from agriuq.datasets.formats import geo, voc
from agriuq.datasets.formats.pairing import find_pairs
from agriuq.datasets.groups import find_group
from agriuq.datasets.init.guessing import MaskClasses, guess_classes, guess_format
from agriuq.datasets.loading import list_dataset
from agriuq.errors import UserError
from agriuq.geo.images import is_photo, open_raster


def draft_config(root: Path, assignments: Sequence[str]) -> tuple[str, Dataset]:
    """The config's text, and the dataset as it reads it."""
    if not root.is_dir():
        raise UserError(f"There is no folder {root}. Give the one that holds images and labels.")
    settings = assign({"data": {"root": str(root.absolute())}}, assignments)
    if others := sorted(settings.keys() - {"data"}):
        raise UserError(f"init sets only data.* keys. Add {others[0]} to the config afterwards.")
    validate(settings, "--set")
    data, masks = settings["data"], None
    if "format" not in data:
        has_folders = "labels" in data and (root / str(data["labels"])).is_dir()
        data["format"] = "folder" if has_folders and "images" in data else guess_format(root)
    config = validate(settings, "--set").data
    if config.format == "folder":
        if labels := config.labels or voc.masks_folder(root):
            data["labels"] = labels
        if not config.classes and (pairs := find_pairs(root, config.images, labels).found):
            masks = guess_classes(root, pairs, config)
            ignored = data.get("ignore") and config.ignore
            codes = {n: c for n, c in masks.codes.items() if c not in config.ignore}
            data["classes"] = json.loads(json.dumps(codes))
            if masks.ignore and not ignored:
                data["ignore"] = masks.ignore
    elif config.format == "geo":
        # Named, so that maps and layers which are saved there later change nothing.
        files = geo.find_files(root, config)
        data.setdefault("images", os.path.relpath(files.mosaic, root))
        for key, layer in (("labels", files.labels), ("outline", files.outline)):
            if layer:
                alone = layer.name == layer.file.stem
                data.setdefault(key, os.path.relpath(layer.file, root) if alone else layer.name)
    config = validate(settings, "--set").data
    dataset = list_dataset(config)
    return "\n".join(_lines(data, config, dataset, masks)) + "\n", dataset


def describe_splits(dataset: Dataset) -> str:
    counts = {split: len(samples) for split, samples in dataset.splits.items()}
    if dataset.block:
        return f"{counts[UNSPLIT]} blocks of about {dataset.block} pixels, split 60/20/20 at random"
    if counts.keys() <= {UNSPLIT, "train"}:
        return f"{sum(counts.values())} images, split 60/20/20 at random"
    order = sorted(counts, key=lambda split: (split != "train", split != "val"))
    return f"{', '.join(f'{counts[split]} {split}' for split in order)} images"


def _lines(
    data: dict[str, Any], config: DataConfig, dataset: Dataset, masks: MaskClasses | None
) -> Iterator[str]:
    yield "# Written by agriuq init. Next: agriuq check, then agriuq train."
    yield f"task: {config.task}"
    yield "data:"
    yield f"  format: {config.format}"
    for key, value in data.items():
        if key not in ("format", "classes", "ignore"):
            yield f"  {key}: {_yaml(value)}"
    if config.format == "folder":
        advice = "" if masks and masks.label_map else " Rename them as you like."
        yield f"  classes:  # name: value or colour in the masks, the background first.{advice}"
        for name, code in (config.classes or {}).items():
            share = f"  # {masks.shares[name]:.1%} of the pixels" if masks else ""
            yield f"    {_yaml(name)}: {_yaml(code)}{share}"
    elif config.format in NAMING_FORMATS:
        yield "  classes:  # The name in the labels, and its colour in the maps. Background first."
        for entry in dataset.classes if not config.held_out else ():
            numbered = config.format == "geo" and entry.name.isdecimal() and len(entry.name) < 5
            usual = int(entry.name) if numbered else entry.colour
            code = (config.classes or {}).get(entry.name, usual)
            yield f"    {_yaml(entry.name)}: {_yaml(code)}"
    elif config.task == "classification" and not config.held_out:
        yield f"  classes: {_yaml([entry.name for entry in dataset.classes])}"
    if "ignore" in data:
        yield f"  ignore: {_yaml(data['ignore'])}  # Counts for nothing."
    samples = [sample for samples in dataset.splits.values() for sample in samples]
    if not config.bands and _has_fourth_band(samples[0].image):
        yield "  bands: [1, 2, 3, 4]  # Red, green and blue first. The fourth is not alpha."
    yield f"  # {describe_splits(dataset)}."
    if not config.group and not dataset.block and dataset.splits.keys() <= {UNSPLIT, "train"}:
        for rule in ("date", "folder") if config.task == "segmentation" else ("date",):
            groups = {find_group(sample.name, rule) for sample in samples}
            if None not in groups and 3 <= len(groups) < len(samples):
                yield f"  # group: {rule}  # Keeps each of the {len(groups)} {rule}s in one split."


def _has_fourth_band(image: Path) -> bool:
    with suppress(UserError), open_raster(image) as mosaic:
        return mosaic.is_plain and not is_photo(mosaic) and len(mosaic.bands) == 4
    return False


def _yaml(value: Any) -> str:
    """Quoted unless it is plainly a word."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_yaml, value))}]"
    is_word = isinstance(value, str) and re.fullmatch(r"[A-Za-z/][\w/.-]*", value)
    if is_word and value.lower() not in ("null", "true", "false", "yes", "no", "on", "off"):
        return str(value)
    return json.dumps(value, ensure_ascii=not str(value).isprintable())
