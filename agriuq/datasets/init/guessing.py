"""Guessing a dataset's label format from its files, and asking where that cannot be told."""

from pathlib import Path

from agriuq.config.schema import DataConfig
from agriuq.datasets.base import SPLIT_NAMES, layout_error, subfolders
from agriuq.datasets.formats import bup20, voc
from agriuq.datasets.formats.coco import is_coco
from agriuq.datasets.formats.label_files import read_json
from agriuq.datasets.formats.label_maps import find_label_map
from agriuq.datasets.formats.labelme import is_labelme
from agriuq.datasets.formats.pairing import Pairs, find_pairs
from agriuq.datasets.formats.yolo import find_texts
from agriuq.datasets.init.mask_folders import find_masks
from agriuq.datasets.init.unknown_labels import require_no_masks
from agriuq.datasets.messages import join_messages
from agriuq.errors import UserError
from agriuq.geo.band_files import require_stacked
from agriuq.geo.images import list_files, list_images
from agriuq.geo.vector_reading import VECTOR_SUFFIXES

_EXPECTED = """\
  images/ beside masks/, labels/, annotations/ or gt/    data.format: folder
  a folder of photos for each class                      class_folders
  an export of a labelling tool, with its images         coco, labelme, yolo or voc
  an orthomosaic with polygons from a GIS                geo"""


def guess_format(root: Path, config: DataConfig) -> str:
    """Return the `data.format` that the files in `root` have, or raise `UserError`.

    `config` holds what the user has set.
    """
    if any(root.rglob(f"{bup20.NAME}.json")):
        return "bup20"
    labels = subfolders(root).get("labels")
    if labels and any(labels.glob("*/maskPlants")):
        return "growliflower"
    if voc.masks_folder(root) and find_label_map(root):
        return "voc"
    has_vectors = bool(list_files(root, VECTOR_SUFFIXES))
    try:
        pairs = find_pairs(root, config.images, config.label_place or voc.masks_folder(root))
    except UserError:
        if not has_vectors:  # Otherwise `data.labels` may name a layer, which is no path.
            raise
        pairs = Pairs()
    if any(pair.image != pair.mask for pair in pairs.found):
        return "folder"
    images = list_images(root)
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
    if has_vectors:
        return "geo"
    if voc.masks_folder(root):
        return "voc"  # Its reader says what is missing.
    if find_masks(root, config)[0].found:
        return "folder"
    if problems := pairs.problems or json_errors:
        raise UserError(join_messages(problems, 5))
    require_stacked(images)
    require_no_masks(root, images)
    folders = {image.parent for image in images}
    sites = [root, *(path for name, path in subfolders(root).items() if name in SPLIT_NAMES)]
    if len(folders) < 2 or root in folders or any("images" in subfolders(site) for site in sites):
        raise layout_error(root, _EXPECTED, "it holds no labels of a known kind")
    return "class_folders"
