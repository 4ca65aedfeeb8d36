"""Drafting a short config from a folder of labelled images."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from agriuq.config.parsing import assign, overlay, validate
from agriuq.config.schema import NAMING_FORMATS, DataConfig
from agriuq.datasets.band_statistics import measure_bands
from agriuq.datasets.base import UNSPLIT, Dataset, read_as
from agriuq.datasets.formats.geo import choose_block_side, read_labelled_mosaic
from agriuq.datasets.formats.geo_layers import GeoFiles, find_files
from agriuq.datasets.init.guessing import find_masks, guess_format
from agriuq.datasets.init.mask_classes import MaskClasses, guess_classes
from agriuq.datasets.init.point_keys import add_point_keys
from agriuq.datasets.init.weak_keys import (
    add_image_keys,
    add_stroke_keys,
    add_weak_keys,
    fourth_band_keys,
)
from agriuq.datasets.loading import scan_dataset
from agriuq.datasets.points.mosaic import ClickedMosaic
from agriuq.datasets.sparse_labels import find_stroke_masks, has_blank_mask, unlabelled_note
from agriuq.datasets.splits import draft_notes, find_group, seeded_subset
from agriuq.errors import UserError
from agriuq.geo.band_roles import require_stacked
from agriuq.geo.images import list_images

_ADVICE = {
    "block": "Keep it as you label more, so that the splits stay.",
    "strokes": "Lines and points are labels too, and what is not drawn is unlabelled.",
    "points": "Each plant has one point, from which the run learns to count.",
    "draft": "Model-labelled soil and plant, from this vegetation index.",
    "band_names": "Each band's role, in the files' order.",
    "draft_gain": "Green is multiplied by this, since the soil shows a colour cast.",
    "draft_range": "Below is soil and above is plant. What lies between is left out.",
    "windows": "agriuq windows puts the check windows here.",
}
_MANY_BLANK = 0.2
"""The share of masks without any plant from which they may be photos that nobody labelled."""


def draft_config(
    source: Path, assignments: Sequence[str], draft: bool = False, out: Path | None = None
) -> tuple[str, Dataset]:
    """Return the YAML text of a config for the dataset in the folder `source`, and that dataset.

    `assignments` are the `KEY=VALUE` texts of `--set`, which take precedence over guesses. With
    `draft`, the images need no labels, and `source` may be an orthomosaic. Check windows are to lie
    beside `out`, the config's file.
    """
    if not (source.is_dir() or (draft and source.is_file())):
        if source.is_file():
            raise UserError(f"{source} has no labels. Add --draft, or give a folder with labels.")
        raise UserError(f"There is no folder {source}. Give the one that holds images and labels.")
    root = source if source.is_dir() else source.parent
    settings = assign({"data": {"root": str(root.absolute())}}, assignments)
    if others := sorted(settings.keys() - {"data"}):
        raise UserError(f"init sets only data.* keys. Add {others[0]} to the config afterwards.")
    data = settings["data"]
    masks = None
    if draft:
        add_image_keys(data, source)
    add_point_keys(data, root, _before_format(settings), draft)
    if "format" not in data:
        data["format"] = guess_format(root, _before_format(settings))
    if data["format"] == "geo" and "images" not in data:
        require_stacked(list_images(root))
    add_stroke_keys(data, root, validate(settings, "--set").data, draft)
    config = validate(settings, "--set").data
    notes = []
    if draft or config.is_weak:
        if config.format == "geo" and config.strokes and not draft:
            _name_geo_files(data, root, find_files(root, config))
        notes = add_weak_keys(data, root, validate(settings, "--set").data, draft, out)
    elif config.format == "folder" and not config.has_only_points:
        masks = _add_mask_keys(data, root, config)
    elif config.format == "geo" and config.points:
        _name_geo_files(data, root, find_files(root, config))
        if "block" not in data:
            data["block"] = ClickedMosaic.read(root, config).choose_side(config.split_seed or 0)
    elif config.format == "geo":
        mosaic = read_labelled_mosaic(root, config)
        _name_geo_files(data, root, mosaic.files)
        if "block" not in data:
            data["block"] = choose_block_side(mosaic, config.split_seed or 0)
    config = validate(settings, "--set").data
    dataset = scan_dataset(config)
    if not (dataset.has_cover or config.is_weak):
        data.setdefault("labels", [])
    notes += [*dataset.notes, *(masks.notes if masks else ()), *_blank_mask_notes(dataset, config)]
    dataset = replace(dataset, notes=[*notes, *draft_notes(dataset.samples)])
    if not any(dataset.splits.values()):
        raise UserError(f"The labels in {root} lie on no image. Check that they belong together.")
    return "\n".join(_config_lines(data, config, dataset, masks)) + "\n", dataset


def _before_format(settings: dict[str, Any]) -> DataConfig:
    """Return the data section, in a format in which `data.ignore` may hold names if none is set."""
    return validate(overlay({"data": {"format": "coco"}}, settings), "--set").data


def _add_mask_keys(data: dict[str, Any], root: Path, config: DataConfig) -> MaskClasses | None:
    """Add the `folder` format's keys to `data`, and return the classes if they were guessed."""
    pairs, keys = find_masks(root, config)
    for key, folder in keys.items():
        data.setdefault(key, folder)
    if config.classes or not pairs.found:
        return None
    masks = guess_classes(root, pairs.found, config)
    _add_classes(data, config, masks)
    guessed = validate({"data": data}, "--set").data
    samples = scan_dataset(guessed).samples
    input_spec = measure_bands(samples, config.bands, config.band_names)
    strokes = find_stroke_masks(read_as(samples, input_spec), guessed)
    if strokes and guessed.classes:
        codes = list(guessed.classes.values())
        unpainted = codes[strokes.unpainted]
        config = config.model_copy(update={"ignore": [*config.ignore, unpainted]})
        masks = guess_classes(root, pairs.found, config, codes[strokes.ground])
        masks.notes.append(
            f"The masks hold strokes, so {unpainted} is taken for what is not painted, and is "
            "ignored. Strokes teach a model, and cannot calibrate or score it. If the masks are "
            "complete, add --set data.undrawn=background."
        )
        _add_classes(data, config, masks)
    return masks


def _add_classes(data: dict[str, Any], config: DataConfig, masks: MaskClasses) -> None:
    """Put the guessed classes into `data`, with all that is ignored."""
    codes = {name: code for name, code in masks.codes.items() if code not in config.ignore}
    ignore = list(dict.fromkeys([*config.ignore, *masks.ignore]))
    if len(ignore) == 3 and all(isinstance(code, int) for code in ignore):
        ignore.append(ignore[-1])  # Three numbers would be read as one colour.
    data["classes"] = json.loads(json.dumps(codes))  # Colours become lists, as YAML gives them.
    if ignore:
        data["ignore"] = json.loads(json.dumps(ignore))


def _blank_mask_notes(dataset: Dataset, config: DataConfig) -> list[str]:
    """Return a note if many masks are all background, as those of unlabelled photos are."""
    if (
        config.format not in ("folder", "voc")
        or config.unlabelled != "auto"
        or not dataset.has_cover
    ):
        return []
    samples = dataset.samples
    # A few masks are enough to spare most datasets a second pass.
    if not any(map(has_blank_mask, seeded_subset(samples, 20))):
        return []
    blank = [sample.image for sample in samples if has_blank_mask(sample)]
    if len(blank) < _MANY_BLANK * len(samples):
        return []
    return [unlabelled_note(blank, len(samples), "class in their masks")]


def _name_geo_files(data: dict[str, Any], root: Path, files: GeoFiles) -> None:
    """Name the files in `data`, so that later additions to the folder do not change them."""
    labels = [layer.name_from(root) for layer in files.labels]
    data.setdefault("images", os.path.relpath(files.orthomosaic, root))
    data.setdefault("labels", labels[0] if len(labels) == 1 else labels)
    if files.outline:
        data.setdefault("outline", files.outline.name_from(root))


def describe_splits(dataset: Dataset) -> str:
    """Return a phrase that gives the number of samples and says how they are split."""
    counts = {split: len(samples) for split, samples in dataset.splits.items()}
    if dataset.strokes is not None:
        labels = f"{dataset.strokes} strokes" if dataset.strokes else "a draft"
        return f"{labels} in {counts['train']} blocks of about {dataset.block} pixels"
    if dataset.block:
        return f"{counts[UNSPLIT]} blocks of about {dataset.block} pixels, split 60/20/20 at random"
    if counts.keys() <= {UNSPLIT, "train"}:
        return f"{sum(counts.values())} images, split 60/20/20 at random"
    order = sorted(counts, key=lambda split: (split != "train", split != "val"))
    sizes = ", ".join(f"{counts[split]} {split}" for split in order)
    return f"{sizes} images"


def _config_lines(
    data: dict[str, Any], config: DataConfig, dataset: Dataset, masks: MaskClasses | None
) -> Iterator[str]:
    """Yield the lines of the config file, with comments that guide the user."""
    yield "# Written by agriuq init. Next: agriuq check, then agriuq train."
    yield f"task: {config.task}"
    if config.draft:
        yield "model: {family: lite}"
    elif config.task == "segmentation" and len(dataset.classes) == 2 and not config.points:
        yield "# With two classes, lite is about as accurate and much faster, but less robust."
        yield "# model: {family: lite}"
    yield "data:"
    yield f"  format: {config.format}"
    for key, value in data.items():
        if key not in ("format", "classes", "ignore"):
            advice = f"  # {_ADVICE[key]}" if key in _ADVICE else ""
            if key == "labels" and value == []:
                advice = "  # There are no masks or polygons, so the run will give no cover."
            yield f"  {key}: {_yaml(value)}{advice}"
    if config.draft and not config.strokes:
        yield "  # To correct the draft, name your strokes, and list their classes below:"
        yield "  # strokes: true"
        yield f"  # labels: {'strokes.gpkg' if config.format == 'geo' else 'strokes'}"
    if config.format == "folder" and dataset.has_cover:
        advice = "" if masks and masks.label_map else " Rename them as you like."
        yield f"  classes:  # name: value or colour in the masks, the background first.{advice}"
        for name, code in (config.classes or {}).items():
            share = f"  # {masks.shares[name]:.1%} of the pixels" if masks else ""
            yield f"    {_yaml(name)}: {_yaml(code)}{share}"
    elif config.format in NAMING_FORMATS or config.points:
        yield "  classes:  # The name in the labels, and its colour in the maps. Background first."
        classes = () if config.held_out else dataset.classes
        for entry in classes:
            numbered = config.format == "geo" and entry.name.isdecimal() and len(entry.name) < 5
            default = int(entry.name) if numbered else entry.colour
            code = (config.classes or {}).get(entry.name, default)
            yield f"    {_yaml(entry.name)}: {_yaml(code)}"
    elif config.task == "classification" and not config.held_out:
        yield f"  classes: {_yaml([entry.name for entry in dataset.classes])}"
    if "ignore" in data:
        yield f"  ignore: {_yaml(data['ignore'])}  # Counts for nothing."
    samples = dataset.samples
    if fourth_band_keys(config, samples[0].image):
        yield "  bands: [1, 2, 3, 4]  # Red, green and blue first. The fourth is not alpha."
    if config.points and not dataset.block and not config.ground_resolution:
        yield "  # ground_resolution: 0.003  # Metres per pixel, for photos without a georeference."
    yield f"  # {describe_splits(dataset)}."
    if not config.group and not dataset.block and dataset.splits.keys() <= {UNSPLIT, "train"}:
        rules = ("date", "folder") if config.task == "segmentation" else ("date",)
        for rule in rules:
            groups = {find_group(sample.name, rule) for sample in samples}
            if None not in groups and 3 <= len(groups) < len(samples):
                yield f"  # group: {rule}  # Keeps each of the {len(groups)} {rule}s in one split."


def _yaml(value: Any) -> str:
    """Format a value as inline YAML, quoting text unless it is plainly a word or a path."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_yaml, value))}]"
    is_word = isinstance(value, str) and re.fullmatch(r"[A-Za-z/][\w/.-]*", value)
    if is_word and value.lower() not in ("null", "true", "false", "yes", "no", "on", "off"):
        return str(value)
    return json.dumps(value, ensure_ascii=not str(value).isprintable())
