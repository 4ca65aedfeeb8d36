"""Guessing a dataset's label format and classes from its files."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from matplotlib.colors import to_rgb

from agriuq.config.schema import IGNORE, DataConfig
from agriuq.datasets.base import layout_error, subfolders
from agriuq.datasets.formats import bup20, voc
from agriuq.datasets.formats.class_names import is_background
from agriuq.datasets.formats.coco import is_coco
from agriuq.datasets.formats.label_files import read_json
from agriuq.datasets.formats.label_maps import find_label_map, read_label_map
from agriuq.datasets.formats.labelme import is_labelme
from agriuq.datasets.formats.masks import Code, read_mask
from agriuq.datasets.formats.pairing import Pair, find_pairs
from agriuq.datasets.formats.yolo import find_texts
from agriuq.errors import UserError
from agriuq.geo.images import list_files, list_images
from agriuq.geo.vector_reading import VECTOR_SUFFIXES
from agriuq.progress import track

_EXPECTED = """\
  images/ beside masks/, labels/, annotations/ or gt/    data.format: folder
  a folder of photos for each class                      class_folders
  an export of a labelling tool, with its images         coco, labelme, yolo or voc
  an orthomosaic with polygons from a GIS                geo"""
_COLOUR_NAMES = "black white grey red green lime blue yellow cyan magenta orange purple brown pink"
_RARE_SHARE = 1e-3
"""The share of all pixels below which a mask value or colour counts as rare."""


@dataclass
class MaskClasses:
    """The classes that were guessed from a dataset's masks."""

    codes: dict[str, Code] = field(default_factory=dict)
    """Each class's mask value or colour, by its name, with the background first."""
    shares: dict[str, float] = field(default_factory=dict)
    """Each class's share of all pixels."""
    ignore: list[Code] = field(default_factory=list)
    label_map: Path | None = None


def guess_format(root: Path) -> str:
    """Return the `data.format` that the files in `root` have, or raise `UserError`."""
    if any(root.rglob(f"{bup20.NAME}.json")):
        return "bup20"
    labels = subfolders(root).get("labels")
    if labels and any(labels.glob("*/maskPlants")):
        return "growliflower"
    if voc.masks_folder(root) and find_label_map(root):
        return "voc"
    pairs = find_pairs(root, masks=voc.masks_folder(root))
    images = list_images(root)
    if pairs.found:
        return "folder"
    json_errors = []
    for file in list_files(root, [".json"]):
        try:
            content = read_json(file)
        except UserError as error:
            json_errors.append(str(error))
            continue
        if is_coco(content):
            return "coco"
        if is_labelme(content):
            return "labelme"
    if find_texts(root, images):
        return "yolo"
    if list_files(root, VECTOR_SUFFIXES):
        return "geo"
    if problems := pairs.problems or json_errors:
        raise UserError("\n".join(problems[:5]))
    folders = Counter(image.parent for image in images)
    stems = Counter(image.stem for image in images)
    if len(folders) < 2 or root in folders or "images" in subfolders(root):
        raise layout_error(root, _EXPECTED, "it holds no labels of a known kind")
    if len(folders) == 2 and set(stems.values()) == {2} and len({i.suffix for i in images}) > 1:
        one, other = (folder.relative_to(root) for folder in folders)
        raise UserError(
            f"{root}: {one} and {other} hold the same names, so they could be two classes, or "
            "images and their masks. Set data.images and data.labels to say which is which, as in "
            f"--set data.images={one} --set data.labels={other}, or else "
            "--set data.format=class_folders."
        )
    return "class_folders"


def guess_classes(root: Path, pairs: list[Pair], config: DataConfig) -> MaskClasses:
    """Guess the classes from all the masks, naming them by the label map if there is one."""
    pixels = _count_codes(pairs, config)
    total = pixels.total()
    guess = MaskClasses(label_map=find_label_map(root))
    rare_codes = [code for code, count in pixels.items() if count < _RARE_SHARE * total]
    is_jpeg = pairs[0].mask.suffix.lower() in (".jpg", ".jpeg")
    blurred = len(rare_codes) > 20 and (is_jpeg or len(rare_codes) > 0.8 * len(pixels))
    if len(pixels) > IGNORE or (blurred and not guess.label_map):
        raise UserError(
            f"The masks, such as {pairs[0].mask}, hold {len(pixels)} values or colours, most of "
            "them rare. JPEG and smooth resizing do that: export masks as PNG, unsmoothed. "
            f"If they are all classes, list them in data.classes (at most {IGNORE})."
        )
    names: dict[Code, str] = {}
    if guess.label_map:
        for entry in read_label_map(guess.label_map):
            names |= dict.fromkeys([entry.value, entry.colour or entry.value], entry.name)
    values = [code for code in pixels if isinstance(code, int) and code != 255]
    # Beside 0, 1 and 2, 255 is the ignore index. Beside 0 alone, or 0 and 128, it is a class.
    if 255 in pixels and 255 not in names and len(values) > 1 and max(values) < 64:
        guess.ignore.append(255)
    codes = [code for code in pixels if code not in guess.ignore]
    # The background is the code named as one, or else 0 or black, or else the commonest.
    background = max(
        codes, key=lambda c: (is_background(names.get(c, "")), c in (0, (0, 0, 0)), pixels[c])
    )
    # Values follow in ascending order, and colours from the commonest down.
    foreground = sorted(
        set(codes) - {background}, key=lambda c: (0, c) if isinstance(c, int) else (1, -pixels[c])
    )
    if not foreground:
        raise UserError(
            f"The masks, such as {pairs[0].mask}, hold only {background}. Export them again."
        )
    for code in [background, *foreground]:
        name = names.get(code) or (
            "background" if code == background else _default_class_name(code)
        )
        if name in guess.codes:
            name = f"{name}_{len(guess.codes)}"
        guess.codes[name] = code
        guess.shares[name] = pixels[code] / total
    return guess


def _count_codes(pairs: list[Pair], config: DataConfig) -> Counter[Code]:
    """Count the pixels of each mask value or colour, over all the masks.

    They are counted by colour if any mask has true colours, or if the masks' palettes do not map
    indices to colours one to one. Otherwise they are counted by value.
    """
    by_value: Counter[Code] = Counter()
    by_colour: Counter[Code] = Counter()
    errors = []
    has_colours = False
    palette: set[tuple[Code, Code]] = set()
    for pair in track("Reading masks", pairs):
        try:
            mask = read_mask(pair.mask, pair.image, config)
        except UserError as error:
            errors.append(error)
            continue
        counts = np.bincount(mask.entries.ravel()).tolist()
        values, colours = mask.codes(by_colour=False), mask.codes(by_colour=True)
        for value, colour, count in zip(values, colours, counts, strict=True):
            by_value[value] += count
            by_colour[colour] += count
        if None in mask.values:
            has_colours = True
        if mask.is_palette:
            palette.update(zip(values, colours, strict=True))
        if len(by_value) > 100 * IGNORE:
            break
    if not by_value:
        raise errors[0]
    palettes_agree = len(palette) == len(dict(palette)) == len({colour for _, colour in palette})
    return by_colour if has_colours or not palettes_agree else by_value


def _default_class_name(code: Code) -> str:
    """Return `class_N` for a mask value, or the nearest colour's name for a colour."""
    if isinstance(code, int):
        return f"class_{code}"

    def distance(name: str) -> float:
        return float(np.linalg.norm(255 * np.array(to_rgb(name)) - code))

    return min(_COLOUR_NAMES.split(), key=distance).replace("lime", "green")
