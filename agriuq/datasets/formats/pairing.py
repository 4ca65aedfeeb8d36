"""Which mask belongs to which image."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from agriuq.datasets.base import SPLIT_NAMES, UNSPLIT, named_path, subfolders
from agriuq.errors import abbreviate
from agriuq.geo.images import list_images

MASK_FOLDERS = ("masks", "labels", "annotations", "gt", "mask", "label", "annotation")
_IMAGE_FOLDERS = ("images", "image", "imgs", "img", "photos", "rgb", "jpegimages")
_MASK_WORDS = {*MASK_FOLDERS, "seg", "segmentation", "ann"}
_FILLERS = {*_MASK_WORDS, *_IMAGE_FOLDERS, "photo", "jpg", "jpeg", "png", "tif", "tiff"}
Words = tuple[str, ...]


@dataclass(frozen=True)
class Pair:
    name: str
    split: str
    image: Path
    mask: Path


@dataclass
class Pairs:
    found: list[Pair] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def find_pairs(
    root: Path, images: str | None = None, masks: str | None = None, spare: bool = False
) -> Pairs:
    """In the root, or else in each of its folders. With `spare`, an image needs no mask."""
    pairs = Pairs()
    sides = [found] if (found := _sides(root, images, masks)) else []
    inner = [] if sides else [p for p in subfolders(root).values() if not p.name.startswith(".")]
    sides += [found for folder in inner if (found := _sides(folder, images, masks))]
    if not sides and masks:
        named_path(root, masks, "labels")
    for site, photos, labels in sides or [(root, *_by_word(root))]:
        matched = _match(photos, labels, pairs.problems)
        for image, mask in matched.items():
            outer, below = site.relative_to(root), image.relative_to(photos.folder)
            tops = (SPLIT_NAMES.get(top.lower()) for top in (*outer.parts, *below.parts[:-1][:1]))
            split = next(filter(None, tops), UNSPLIT)
            pairs.found.append(Pair((outer / below).as_posix(), split, image, mask))
        if labels.files and (alone := [path for path in photos.files if path not in matched]):
            fix = f"Put one of the same name in {labels.folder}, or move the image away."
            report = pairs.notes if spare else pairs.problems
            report.append(
                f"No mask for {abbreviate(alone, 20)}. {'That is left out.' if spare else fix}"
            )
        used = set(matched.values())
        if alone := [path for path in labels.files if path not in used]:
            pairs.problems.append(
                f"No image for {abbreviate(alone, 20)}. Put one of the same name in {photos.folder}, "
                "or move the mask away."
            )
    if left := [f for f in inner if sides and f not in [s[0] for s in sides] and list_images(f)]:
        pairs.notes.append(f"{abbreviate(left)} holds images but no masks, so that is left out.")
    return pairs


@dataclass(frozen=True)
class _Side:
    folder: Path
    files: list[Path]

    def key(self, path: Path) -> Words:
        """Its path, less extension and letter case."""
        text = path.relative_to(self.folder).with_suffix("").as_posix()
        *folders, stem = unicodedata.normalize("NFC", text).lower().split("/")
        return *(SPLIT_NAMES.get(folder, folder) for folder in folders), stem

    def loose_keys(self, files: Sequence[Path]) -> dict[Words, list[Path]]:
        """Also less words such as `mask`, and less any ending that all the files share."""
        words = [_words(path.stem)[::-1] for path in self.files]
        ends = zip(*words, strict=False) if len(words) > 1 else ()
        shared = len(list(takewhile(lambda end: len(set(end)) == 1 and end[0].isalpha(), ends)))
        keys = defaultdict(list)
        for path in files:
            *folders, stem = self.key(path)
            parts = _words(stem)
            cuts = (parts[: len(parts) - length] for length in range(shared + 1))
            for key in {" ".join(word for word in cut if word not in _FILLERS) for cut in cuts}:
                keys[*folders, key].append(path)
        return keys


def _words(text: str) -> list[str]:
    return re.findall(r"\d+|[^\W\d_]+", unicodedata.normalize("NFC", text).lower())


def _sides(site: Path, images: str | None, masks: str | None) -> tuple[Path, _Side, _Side] | None:
    folders = subfolders(site)

    def first(named: str | None, usual: Sequence[str]) -> _Side | None:
        places = [site / named.replace("\\", "/")] if named else map(folders.get, usual)
        sides = (_Side(place, list_images(place)) for place in places if place)
        return next((side for side in sides if side.files), None)

    if not (labels := first(masks, MASK_FOLDERS)):
        return None
    if not (photos := first(images, _IMAGE_FOLDERS)):
        if images:
            named_path(site, images, "images")
        rest = [path for path in list_images(site) if labels.folder not in path.parents]
        tops = {path.relative_to(site).parts[:-1][:1] for path in rest}
        top = tops.pop() if len(tops) == 1 else ()
        photos = _Side(site if not top or top[0].lower() in SPLIT_NAMES else site / top[0], rest)
    return site, photos, labels


def _by_word(root: Path) -> tuple[_Side, _Side]:
    """Where masks lie among the images, as NAME_mask.png."""
    files = list_images(root)
    masks = {path for path in files if _MASK_WORDS & set(_words(path.stem)[-1:])}
    return _Side(root, [path for path in files if path not in masks]), _Side(root, sorted(masks))


def _match(images: _Side, masks: _Side, problems: list[str]) -> dict[Path, Path]:
    """By the same name, and then by a like one that no other file has."""
    here, there = _by_key(images, problems), _by_key(masks, problems)
    matched = {image: there[key] for key, image in here.items() if key in there}
    taken = set(matched.values())
    left = images.loose_keys([path for path in here.values() if path not in matched])
    right = masks.loose_keys([path for path in there.values() if path not in taken])
    for key, (image, *others) in sorted(left.items()):
        candidates = right.get(key, [])
        if (
            not others
            and len(candidates) == 1
            and image not in matched
            and candidates[0] not in taken
        ):
            matched[image] = candidates[0]
            taken.add(candidates[0])
    return dict(sorted(matched.items()))


def _by_key(side: _Side, problems: list[str]) -> dict[Words, Path]:
    files: dict[Words, Path] = {}
    for path in side.files:
        if (first := files.setdefault(side.key(path), path)) != path:
            problems.append(f"{first} and {path} have the same name. Rename or remove one.")
    return files
