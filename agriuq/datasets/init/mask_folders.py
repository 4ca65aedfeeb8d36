"""Choosing the folders of a dataset's images and of its masks, by their names and their pixels."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from agriuq.config.parsing import set_options
from agriuq.config.schema import DataConfig
from agriuq.datasets.base import SPLIT_NAMES
from agriuq.datasets.formats import voc
from agriuq.datasets.formats.pairing import (
    MASK_FOLDERS,
    OTHER_MASK_FOLDERS,
    Pairs,
    find_pairs,
)
from agriuq.datasets.looks import Look, is_named_as_previews, look_of
from agriuq.errors import UserError, abbreviate
from agriuq.geo.images import list_images


def find_masks(root: Path, config: DataConfig) -> tuple[Pairs, dict[str, str]]:
    """Return a dataset's pairs of images and masks, and the `data` keys that it takes to find them.

    Previews, in which labels are drawn over the photos, are never taken for masks. Where two
    folders could be the one, a `UserError` asks which.
    """
    named = config.label_place or voc.masks_folder(root)
    folders = _pictures_by_folder(root)
    usual = [name for name in folders if name.lower() in (*MASK_FOLDERS, *OTHER_MASK_FOLDERS)]
    order = [*MASK_FOLDERS, *OTHER_MASK_FOLDERS]
    usual.sort(key=lambda name: order.index(name.lower()))
    choices, previews = {}, []
    for name in [named] if named else usual:
        pairs, images = _pair(root, config.images, name, folders)
        if pairs.found and not named and _holds_previews(pairs):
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
            raise UserError(f"{no_masks_message(root, previews[0])} {_advice(folders)}")
        return find_pairs(root, config.images), {}
    ((labels, (pairs, images)),) = choices.items()
    keys = {"images": images} if images else {}
    if named or len(usual) > 1 or labels.lower() not in MASK_FOLDERS:
        keys["labels"] = labels
    return pairs, keys


def no_masks_message(root: Path, previews: str) -> str:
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


def _holds_previews(pairs: Pairs) -> bool:
    """Tell whether the masks look like photos."""
    return look_of([pair.mask for pair in pairs.found]) == Look.PHOTO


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
