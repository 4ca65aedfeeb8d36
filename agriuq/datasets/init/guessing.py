"""Telling from a folder's files how they are to be read."""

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
  a mosaic with polygons from a GIS                      geo"""
_COLOUR_NAMES = "black white grey red green lime blue yellow cyan magenta orange purple brown pink"
_SPECK = 1e-3


@dataclass
class MaskClasses:
    codes: dict[str, Code] = field(default_factory=dict)
    shares: dict[str, float] = field(default_factory=dict)
    ignore: list[Code] = field(default_factory=list)
    label_map: Path | None = None


def guess_format(root: Path) -> str:
    if any(root.rglob(f"{bup20.NAME}.json")):
        return "bup20"
    if (labels := subfolders(root).get("labels")) and any(labels.glob("*/maskPlants")):
        return "growliflower"
    if voc.masks_folder(root) and find_label_map(root):
        return "voc"
    pairs, images = find_pairs(root, masks=voc.masks_folder(root)), list_images(root)
    if pairs.found:
        return "folder"
    unread = []
    for file in list_files(root, [".json"]):
        try:
            content = read_json(file)
        except UserError as error:
            unread.append(str(error))
            continue
        if is_coco(content) or is_labelme(content):
            return "coco" if is_coco(content) else "labelme"
    if find_texts(root, images):
        return "yolo"
    if list_files(root, VECTOR_SUFFIXES):
        return "geo"
    if problems := pairs.problems or unread:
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
    """From all the masks, and their label map if there is one."""
    pixels = _count_codes(pairs, config)
    total, found = pixels.total(), MaskClasses(label_map=find_label_map(root))
    specks = [code for code, count in pixels.items() if count < _SPECK * total]
    is_jpeg = pairs[0].mask.suffix.lower() in (".jpg", ".jpeg")
    blurred = len(specks) > 20 and (is_jpeg or len(specks) > 0.8 * len(pixels))
    if len(pixels) > IGNORE or (blurred and not found.label_map):
        raise UserError(
            f"The masks, such as {pairs[0].mask}, hold {len(pixels)} values or colours, most of "
            "them rare. JPEG and smooth resizing do that: export masks as PNG, unsmoothed. "
            f"If they are all classes, list them in data.classes (at most {IGNORE})."
        )
    names: dict[Code, str] = {}
    for entry in read_label_map(found.label_map) if found.label_map else []:
        names |= dict.fromkeys([entry.value, entry.colour or entry.value], entry.name)
    values = [code for code in pixels if isinstance(code, int) and code != 255]
    # Beside 0, 1 and 2 it marks what to ignore; beside 0 alone, or 0 and 128, it is a class.
    if 255 in pixels and 255 not in names and len(values) > 1 and max(values) < 64:
        found.ignore.append(255)
    codes = [code for code in pixels if code not in found.ignore]
    ground = max(
        codes, key=lambda c: (is_background(names.get(c, "")), c in (0, (0, 0, 0)), pixels[c])
    )
    rest = sorted(
        set(codes) - {ground}, key=lambda c: (0, c) if isinstance(c, int) else (1, -pixels[c])
    )
    if not rest:
        raise UserError(
            f"The masks, such as {pairs[0].mask}, hold only {ground}. Export them again."
        )
    for code in [ground, *rest]:
        name = names.get(code) or ("background" if code == ground else _describe(code))
        name = f"{name}_{len(found.codes)}" if name in found.codes else name
        found.codes[name], found.shares[name] = code, pixels[code] / total
    return found


def _count_codes(pairs: list[Pair], config: DataConfig) -> Counter[Code]:
    """By colour if any mask has colours, and palettes by index where they agree on it."""
    by_value, by_colour, errors = Counter[Code](), Counter[Code](), []
    coloured, palette = False, set[tuple[Code, Code]]()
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
        coloured |= None in mask.values
        palette |= set(zip(values, colours, strict=True)) if mask.is_palette else set()
        if len(by_value) > 100 * IGNORE:
            break
    if not by_value:
        raise errors[0]
    agreed = len(palette) == len(dict(palette)) == len({colour for _, colour in palette})
    return by_colour if coloured or not agreed else by_value


def _describe(code: Code) -> str:
    if isinstance(code, int):
        return f"class_{code}"

    def distance(name: str) -> float:
        return float(np.linalg.norm(255 * np.array(to_rgb(name)) - code))

    return min(_COLOUR_NAMES.split(), key=distance).replace("lime", "green")
