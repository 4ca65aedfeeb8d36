"""Pairing of each image with its mask, by their folders, their names and their looks.

A preview, in which labels are drawn over a photo, is neither an image nor a mask.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import takewhile
from pathlib import Path

import numpy as np
from rasterio.errors import RasterioError

from agriuq.datasets.base import SPLIT_NAMES, UNSPLIT, named_path, subfolders
from agriuq.datasets.splits import seeded_subset
from agriuq.errors import UserError, abbreviate
from agriuq.geo.images import list_images, open_raster
from agriuq.geo.source import Pixels

MASK_FOLDERS = ("masks", "labels", "annotations", "gt", "mask", "label", "annotation")
_RARE_FOLDERS = ("semantics", "semantic", "segmentation", "seg", "ground_truth", "groundtruth")
"""Less usual names of a mask folder, which `init` knows and writes as `data.labels`."""
KNOWN_MASK_FOLDERS = (*MASK_FOLDERS, *_RARE_FOLDERS)
IMAGE_FOLDERS = ("images", "image", "imgs", "img", "photos", "rgb", "jpegimages")
_MASK_WORDS = {*MASK_FOLDERS, "seg", "segmentation", "ann"}
_FILLERS = {*_MASK_WORDS, *IMAGE_FOLDERS, "photo", "jpg", "jpeg", "png", "tif", "tiff"}
Words = tuple[str, ...]
_PREVIEW_NAME = re.compile(r"preview|overlay|visuali[sz]|blend|(?<![a-z])vi[sz](?![a-z])")


@dataclass(frozen=True)
class Pair:
    """An image and its mask, with the sample's name and split."""

    name: str
    split: str
    image: Path
    mask: Path


@dataclass
class Pairs:
    """The pairs of images and masks that were found, with problems and notes on the rest."""

    found: list[Pair] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    mask_folders: list[str] = field(default_factory=list)
    """Where none was named: the masks' folder, then any other of a usual name that pairs too."""


def find_pairs(
    root: Path,
    images: str | None = None,
    masks: str | None = None,
    spare: bool = False,
    has_points: bool = False,
) -> Pairs:
    """Pair the images with their masks, in the root or else in each of its subfolders.

    `images` and `masks` name their folders, which are otherwise found by their usual names. With
    `spare`, an image without a mask gives a note, not a problem. With `has_points` it gives
    neither, since those may label it.
    """
    pairs = Pairs()
    in_root = _find_images_and_masks(root, images, masks)
    inner_folders = [] if in_root else subfolders(root).values()
    inner_folders = [path for path in inner_folders if not path.name.startswith(".")]
    found = [in_root, *(_find_images_and_masks(folder, images, masks) for folder in inner_folders)]
    locations = [location for location in found if location]
    if not locations and masks:
        named_path(root, masks, "labels")  # Raises if the path does not exist.
    for site, photos, labels in locations or [(root, *_separate_by_last_word(root))]:
        matched = _match(photos, labels, pairs.problems)
        for image, mask in matched.items():
            outer = site.relative_to(root)
            below = image.relative_to(photos.folder)
            top_folders = [name.lower() for name in (*outer.parts, *below.parts[:-1][:1])]
            split = next(
                (SPLIT_NAMES[name] for name in top_folders if name in SPLIT_NAMES), UNSPLIT
            )
            pairs.found.append(Pair((outer / below).as_posix(), split, image, mask))
        if locations and not masks:
            usable = _mask_folders(site, photos, labels)
            if len(usable) > len(pairs.mask_folders):
                pairs.mask_folders = usable
        without_mask = [path for path in photos.files if path not in matched]
        for folder in _folders_without_photos(without_mask, list(matched)):
            without_mask = [path for path in without_mask if path.parent != folder]
            pairs.notes.append(f"{folder} holds more masks or previews, so that is left out.")
        if labels.files and without_mask and not has_points:
            message = f"No mask for {abbreviate(without_mask)}."
            if spare:
                pairs.notes.append(f"{message} That is left out.")
            else:
                fix = f"Put one of the same name in {labels.folder}, or move the image away."
                pairs.problems.append(f"{message} {fix}")
        used = set(matched.values())
        if without_image := [path for path in labels.files if path not in used]:
            pairs.problems.append(
                f"No image for {abbreviate(without_image)}. "
                f"Put one of the same name in {photos.folder}, or move the mask away."
            )
    sites = [site for site, _, _ in locations]
    skipped = [folder for folder in inner_folders if folder not in sites and list_images(folder)]
    if sites and skipped:
        pairs.notes.append(f"{abbreviate(skipped)} holds images but no masks, so that is left out.")
    return pairs


@dataclass(frozen=True)
class _FileSet:
    """The images, or the masks, that lie below one folder."""

    folder: Path
    files: list[Path]

    def key(self, path: Path) -> Words:
        """Return a file's relative path in lower case, without its extension, as its parts."""
        text = path.relative_to(self.folder).with_suffix("").as_posix()
        *folders, stem = unicodedata.normalize("NFC", text).lower().split("/")
        return *(SPLIT_NAMES.get(folder, folder) for folder in folders), stem

    def loose_keys(self, files: Sequence[Path]) -> dict[Words, list[Path]]:
        """Group files by looser keys, of which a file may have several.

        These keys also drop words such as `mask`, and any ending that all the files share.
        """
        words = [_words(path.stem)[::-1] for path in self.files]
        ends = zip(*words, strict=False) if len(words) > 1 else ()
        shared_ending = takewhile(lambda end: len(set(end)) == 1 and end[0].isalpha(), ends)
        shared = len(list(shared_ending))
        keys = defaultdict(list)
        for path in files:
            *folders, stem = self.key(path)
            parts = _words(stem)
            cuts = (parts[: len(parts) - length] for length in range(shared + 1))
            for key in {" ".join(word for word in cut if word not in _FILLERS) for cut in cuts}:
                keys[*folders, key].append(path)
        return keys


def _words(text: str) -> list[str]:
    """Split a name into its runs of letters and of digits, in lower case."""
    return re.findall(r"\d+|[^\W\d_]+", unicodedata.normalize("NFC", text).lower())


def _find_images_and_masks(
    site: Path, images: str | None, masks: str | None
) -> tuple[Path, _FileSet, _FileSet] | None:
    """Return the folder `site` with its images and its masks, or None if it has no masks."""
    folders = subfolders(site)

    def first(named: str | None, usual: Sequence[str]) -> _FileSet | None:
        places = [site / named.replace("\\", "/")] if named else map(folders.get, usual)
        file_sets = (_FileSet(place, list_images(place)) for place in places if place)
        return next((file_set for file_set in file_sets if file_set.files), None)

    labels = first(masks, MASK_FOLDERS)
    if not labels:
        return None
    photos = first(images, IMAGE_FOLDERS)
    if not photos:
        if images:
            named_path(site, images, "images")  # Raises if the path does not exist.
        usual = [folders[name] for name in KNOWN_MASK_FOLDERS if name in folders]
        rest = [
            path for path in list_images(site) if {labels.folder, *usual}.isdisjoint(path.parents)
        ]
        tops = {path.relative_to(site).parts[:-1][:1] for path in rest}
        top = tops.pop() if len(tops) == 1 else ()
        folder = site if not top or top[0].lower() in SPLIT_NAMES else site / top[0]
        photos = _FileSet(folder, rest)
    return site, photos, labels


def _mask_folders(site: Path, photos: _FileSet, labels: _FileSet) -> list[str]:
    """Return the name of the folder of `labels`, and of each rival that has masks for `photos`."""
    rivals = [
        folder.name
        for name, folder in subfolders(site).items()
        if name in KNOWN_MASK_FOLDERS
        and folder != labels.folder
        and _match(photos, _FileSet(folder, list_images(folder)), [])
    ]
    return [labels.folder.name, *rivals]


def _folders_without_photos(without_mask: list[Path], with_mask: list[Path]) -> list[Path]:
    """Return the folders among the images that have no masks, since they hold no photos."""
    folders = {path.parent for path in without_mask} - {path.parent for path in with_mask}
    if not (folders and with_mask) or look_of(with_mask) == Look.FLAT:
        return []
    return [
        folder
        for folder in sorted(folders)
        if is_named_as_previews(folder.name)
        or look_of([path for path in without_mask if path.parent == folder]) == Look.FLAT
    ]


def _separate_by_last_word(root: Path) -> tuple[_FileSet, _FileSet]:
    """Separate images from masks that lie among them under names such as `NAME_mask.png`."""
    files = list_images(root)
    masks = {path for path in files if _MASK_WORDS & set(_words(path.stem)[-1:])}
    photos = [path for path in files if path not in masks]
    return _FileSet(root, photos), _FileSet(root, sorted(masks))


def _match(images: _FileSet, masks: _FileSet, problems: list[str]) -> dict[Path, Path]:
    """Return each image's mask, matched by the same name or else by a unique similar one."""
    images_by_key = _by_key(images, problems)
    masks_by_key = _by_key(masks, problems)
    matched = {
        image: masks_by_key[key] for key, image in images_by_key.items() if key in masks_by_key
    }
    taken = set(matched.values())
    loose_images = images.loose_keys(
        [path for path in images_by_key.values() if path not in matched]
    )
    loose_masks = masks.loose_keys([path for path in masks_by_key.values() if path not in taken])
    for key, (image, *others) in sorted(loose_images.items()):
        candidates = loose_masks.get(key, [])
        is_unique = not others and len(candidates) == 1
        if is_unique and image not in matched and candidates[0] not in taken:
            matched[image] = candidates[0]
            taken.add(candidates[0])
    return dict(sorted(matched.items()))


def _by_key(file_set: _FileSet, problems: list[str]) -> dict[Words, Path]:
    """Index the files by their keys, adding to `problems` where two share one."""
    files: dict[Words, Path] = {}
    for path in file_set.files:
        first = files.setdefault(file_set.key(path), path)
        if first != path:
            problems.append(f"{first} and {path} have the same name. Rename or remove one.")
    return files


class Look(IntEnum):
    """How much a picture looks like a mask."""

    PHOTO = 0
    ONE_BAND = 1
    FLAT = 2


def look_of(files: Collection[Path]) -> Look:
    """Return the look of the least mask-like among a few of the files that can be read."""
    looks = []
    for file in seeded_subset(sorted(files), 3):
        with suppress(UserError, RasterioError), open_raster(file) as raster:
            looks.append(_look(raster.dataset.read(out_shape=(48, 48))))
    return min(looks, default=Look.ONE_BAND)


def is_named_as_previews(folder: str) -> bool:
    """Tell whether a folder's name says that it holds previews."""
    return bool(_PREVIEW_NAME.search(folder.lower()))


def _look(bands: Pixels) -> Look:
    """Return the look of `(bands, height, width)`. A mask has few values, or is flat in most."""
    pixels = bands.reshape(len(bands), -1).T
    counts = np.sort(np.unique(pixels, axis=0, return_counts=True)[1])
    is_flat = (pixels[1:] == pixels[:-1]).all(1).mean() > 0.9
    if is_flat or counts[-16:].sum() > 0.97 * len(pixels):
        return Look.FLAT
    return Look.ONE_BAND if len(bands) == 1 else Look.PHOTO
