"""Guessing a dataset's label format and its folders, and asking where those cannot be told."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise, permutations
from pathlib import Path

from agriuq.config.parsing import set_options
from agriuq.config.schema import DataConfig
from agriuq.datasets.base import SPLIT_NAMES, layout_error, subfolders
from agriuq.datasets.formats import bup20, voc
from agriuq.datasets.formats.coco import is_coco
from agriuq.datasets.formats.label_files import expecting, read_json
from agriuq.datasets.formats.label_maps import find_label_map
from agriuq.datasets.formats.labelme import is_labelme, lies_in, without_points
from agriuq.datasets.formats.pairing import (
    IMAGE_FOLDERS,
    KNOWN_MASK_FOLDERS,
    MASK_FOLDERS,
    Look,
    Pairs,
    find_pairs,
    is_named_as_previews,
    look_of,
)
from agriuq.datasets.formats.yolo import find_texts
from agriuq.datasets.messages import join_messages
from agriuq.datasets.points.photos import point_folders
from agriuq.errors import UserError, abbreviate
from agriuq.geo.band_roles import require_stacked
from agriuq.geo.images import list_files, list_images
from agriuq.geo.vector_reading import VECTOR_SUFFIXES

_EXPECTED = """\
  images/ beside masks/, labels/, annotations/ or gt/    data.format: folder
  images/ beside points/, with a CSV of x,y for each     folder, with data.points
  a folder of photos for each class                      class_folders
  an export of a labelling tool, with its images         coco, labelme, yolo or voc
  an orthomosaic with polygons or points from a GIS      geo"""
_LABEL_SUFFIXES = (".json", ".txt", ".xml", ".npy", ".npz", ".mat")
_OR_CLASSES = "If each folder is a class, add --set data.format=class_folders."


@dataclass(frozen=True)
class _Folder:
    """The pictures in all folders of one name."""

    name: str
    files: frozenset[Path]
    stems: frozenset[str]
    suffixes: frozenset[str]
    look: Look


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
    # With a folder of points, the images are photos or tiles, even if the points are vectors.
    is_folder = config.points and any(map(Path.is_dir, point_folders(root, config.points)))
    points = config.points if is_folder and len(list_images(root)) > 1 else None
    has_vectors = not points and bool(list_files(root, VECTOR_SUFFIXES))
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
            if points and lies_in(file, root, points) and is_labelme(content):
                with expecting("labelme", file):
                    content = content if without_points(content["shapes"]) else None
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
    if config.points and not pairs.problems:
        _require_no_masks(root, images, config.points)
        return "folder"
    if problems := pairs.problems or json_errors:
        raise UserError(join_messages(problems, 5))
    require_stacked(images)
    _require_no_masks(root, images)
    folders = {image.parent for image in images}
    sites = [root, *(path for name, path in subfolders(root).items() if name in SPLIT_NAMES)]
    if len(folders) < 2 or root in folders or any("images" in subfolders(site) for site in sites):
        raise layout_error(root, _EXPECTED, "it holds no labels of a known kind")
    return "class_folders"


def _require_no_masks(root: Path, images: Sequence[Path], points: str | None = None) -> None:
    """Raise `UserError` if what would pass for class folders may be images with their labels."""
    folders = _folders_by_name(root, images)
    previews = [f.name for f in folders if f.look == Look.PHOTO and is_named_as_previews(f.name)]
    masks_of, lookalikes = defaultdict(list), []
    for photos, masks in permutations(folders, 2):
        is_twin = masks.name in previews and masks.stems <= photos.stems
        if is_twin or _could_be_masks(photos, masks, are_alone=len(folders) == 2):
            if masks.look == Look.PHOTO:
                lookalikes.append(masks.name)
            else:
                masks_of[photos].append(masks.name)
    if masks_of:
        photos = min(
            masks_of,
            key=lambda f: (f.name.lower() not in IMAGE_FOLDERS, f.name in previews, f.look),
        )
        names = masks_of[photos]
        options = set_options({"data.images": photos.name, "data.labels": names[0]})
        raise UserError(
            f"{root}: {abbreviate(names, 8)} could hold the masks of the images in {photos.name}. "
            f"Set data.images and data.labels to say which is which, as in {options}. {_OR_CLASSES}"
        )
    if lookalikes:
        name = min(lookalikes, key=lambda name: (name not in previews, name in IMAGE_FOLDERS))
        raise UserError(f"{_no_masks_message(root, name)} {_OR_CLASSES}")
    twins = _twins(images)
    if len(twins) > len(images) / 3 and look_of(list(twins)) > look_of(list(twins.values())):
        mask, photo = next(iter(twins.items()))
        raise UserError(
            f"{mask} could be the mask of {photo.name}. If so, name each mask NAME_mask.png, or "
            f"move the masks to a folder masks/. {_OR_CLASSES}"
        )
    stems = {image.stem for image in images}
    image_folders = {image.parent for image in images}
    labels = [
        file
        for file in list_files(root, _LABEL_SUFFIXES)
        if file.stem in stems
        and file.parent not in image_folders
        and not (points and lies_in(file, root, points))
    ]
    if len(labels) > len(images) / 2:
        raise UserError(
            f"{abbreviate(labels, 2)} could be the images' labels, in a format or a folder that is "
            f"not known. Export them as COCO, or as PNG masks. {_OR_CLASSES}"
        )


def _folders_by_name(root: Path, images: Sequence[Path]) -> list[_Folder]:
    """Group the pictures by their top folder, and by their innermost one, apart from splits."""
    by_name: Mapping[str, list[Path]] = defaultdict(list)
    for image in images:
        parts = image.relative_to(root).parts[:-1]
        names = [name for name in parts if name.lower() not in SPLIT_NAMES]
        for name in dict.fromkeys([*names[:1], *names[-1:]]):
            by_name[name].append(image)
    return [
        _Folder(
            name=name,
            files=frozenset(files),
            stems=frozenset(file.stem.lower() for file in files),
            suffixes=frozenset(file.suffix.lower() for file in files),
            look=look_of(files),
        )
        for name, files in by_name.items()
    ]


def _could_be_masks(photos: _Folder, masks: _Folder, are_alone: bool) -> bool:
    """Tell whether one folder could hold the masks of another, by their files' names and looks."""
    if not photos.files.isdisjoint(masks.files):
        return False
    if len(photos.stems & masks.stems) <= len(masks.stems) / 2:
        is_comparable = are_alone or len(photos.files) == len(masks.files)
        return is_comparable and masks.look == Look.FLAT > photos.look
    if masks.look > photos.look or photos.name.lower() in IMAGE_FOLDERS:
        return True
    return are_alone and masks.look == photos.look and masks.suffixes != photos.suffixes


def _twins(images: Sequence[Path]) -> dict[Path, Path]:
    """Return the pictures whose names extend another's in their folder, each with that other."""
    ordered = sorted(images, key=lambda image: (image.parent, image.stem.replace("_", " ")))
    return {
        longer: shorter
        for shorter, longer in pairwise(ordered)
        if longer.parent == shorter.parent and longer.stem.startswith(shorter.stem)
    }


def find_masks(root: Path, config: DataConfig) -> tuple[Pairs, dict[str, str]]:
    """Return a dataset's pairs of images and masks, and the `data` keys that it takes to find them.

    Previews, in which labels are drawn over the photos, are never taken for masks. Where two
    folders could be the one, a `UserError` asks which.
    """
    named = config.label_place or voc.masks_folder(root)
    folders = _pictures_by_folder(root)
    usual = [name for name in folders if name.lower() in KNOWN_MASK_FOLDERS]
    usual.sort(key=lambda name: KNOWN_MASK_FOLDERS.index(name.lower()))
    choices, previews = {}, []
    for name in [named] if named else usual:
        pairs, images = _pair(root, config.images, name, folders)
        if pairs.found and not named and look_of([pair.mask for pair in pairs.found]) == Look.PHOTO:
            previews.append(name)
        elif pairs.found or named:
            choices[name] = pairs, images
    if len(choices) > 1:
        options = " or ".join(set_options({"data.labels": name}) for name in choices)
        raise UserError(
            f"{root}: {' and '.join(f'{name}/' for name in choices)} each hold masks for the "
            f"images. Set data.labels to the folder with the classes: {options}."
        )
    if not choices:
        if previews:
            raise UserError(f"{_no_masks_message(root, previews[0])} {_advice(folders)}")
        return find_pairs(root, config.images), {}
    ((labels, (pairs, images)),) = choices.items()
    keys = {"images": images} if images else {}
    if named or len(usual) > 1 or labels.lower() not in MASK_FOLDERS:
        keys["labels"] = labels
    return pairs, keys


def _no_masks_message(root: Path, previews: str) -> str:
    """Return the message for a folder that seemed to hold masks, and does not."""
    return (
        f"{root}: {previews} holds no masks, but pictures of many colours, such as previews with "
        "the labels drawn over the photos. If JPEG has blurred them, export masks as PNG. "
        "Otherwise export the labels themselves, as masks or as COCO."
    )


def _advice(folders: dict[str, list[Path]]) -> str:
    """Return a sentence on the labels that lie beside a folder of previews, if any do."""
    for name, files in folders.items():
        if look_of(files) == Look.FLAT:
            option = set_options({"data.labels": name})
            return f"If {name} holds them, add {option}."
    return "If they are here in such an export, move the previews away."


def _pictures_by_folder(root: Path) -> dict[str, list[Path]]:
    """Return the pictures below each folder in the root or in one of its folders, by its name."""
    folders = defaultdict(list)
    for picture in list_images(root):
        for name in dict.fromkeys(picture.relative_to(root).parts[:-1][:2]):
            if name.lower() not in SPLIT_NAMES:
                folders[name].append(picture)
    return dict(folders)


def _pair(
    root: Path, images: str | None, labels: str, folders: dict[str, list[Path]]
) -> tuple[Pairs, str | None]:
    """Pair the masks in `labels`, and return the images' folder too if that has to be named.

    It has if it has no usual name, and lies beside more masks or previews.
    """
    pairs = find_pairs(root, images, labels)
    if images or pairs.found or labels not in folders:
        return pairs, images
    masks = set(folders[labels])
    mask_look = look_of(masks)
    candidates = {}
    for name in folders:
        if masks.isdisjoint(folders[name]) and look_of(folders[name]) < mask_look:
            with suppress(UserError):  # It is not beside the masks.
                candidates[name] = find_pairs(root, name, labels)
    names = [name for name, own in candidates.items() if own.found]
    names = [name for name in names if not is_named_as_previews(name)] or names
    if len(names) > 1:
        options = " or ".join(set_options({"data.images": name}) for name in names)
        raise UserError(
            f"{root}: {abbreviate(names)} each hold images for the masks in {labels}. "
            f"Set data.images to the folder with the photos: {options}."
        )
    return (candidates[names[0]], names[0]) if names else (pairs, None)
