"""The `voc` format: Pascal VOC masks and a label map, as CVAT and labelme2voc write them."""

from functools import partial
from pathlib import Path

from agriuq.classes import Class
from agriuq.config.schema import IGNORE, DataConfig
from agriuq.datasets.base import SPLIT_NAMES, Dataset, Sample, layout_error, subfolders
from agriuq.datasets.formats.class_names import listed_classes, map_classes
from agriuq.datasets.formats.label_maps import find_label_map, read_label_map
from agriuq.datasets.formats.masks import LabelLookup, read_labels
from agriuq.datasets.formats.pairing import find_pairs
from agriuq.errors import UserError, abbreviate
from agriuq.geo.images import IMAGE_SUFFIXES
from agriuq.text_files import read_text

LAYOUT = """\
  labelmap.txt
  JPEGImages/NAME.jpg
  SegmentationClass/NAME.png
  [ImageSets/Segmentation/{train,val,test}.txt]"""
_VOID: LabelLookup = {255: IGNORE, (224, 224, 192): IGNORE}


def masks_folder(root: Path) -> str | None:
    """Return the name of the root's VOC mask folder, or None if it has none."""
    folders = subfolders(root)
    folder = folders.get("segmentationclasspng") or folders.get("segmentationclass")
    return folder.name if folder else None


def read(root: Path, config: DataConfig) -> Dataset:
    """List a VOC dataset, in the splits of `ImageSets` if it has that folder."""
    masks = config.label_place or masks_folder(root)
    if not masks:
        raise layout_error(root, LAYOUT, "SegmentationClass/ is missing")
    pairs = find_pairs(root, config.images, masks, spare=True, has_points=bool(config.points))
    if not pairs.found:
        raise layout_error(root, LAYOUT, f"{masks} holds no masks", pairs.problems)
    classes, lookup, problems = _classes(root, config)
    listed = _image_sets(root)
    notes = list(pairs.notes)
    placed = []
    for pair in pairs.found:
        split = listed.get(_key(pair.name)) if listed else pair.split
        if split:
            labels = partial(read_labels, pair.mask, pair.image, lookup, config)
            placed.append((split, Sample(pair.name, pair.image, labels, pair.mask)))
    if not placed:
        raise UserError(
            f"The lists in {root / 'ImageSets'} name none of the images, such as "
            f"{pairs.found[0].name}. Mend the lists, or remove them."
        )
    if unlisted := [pair.image for pair in pairs.found if listed and _key(pair.name) not in listed]:
        notes.append(f"No list in ImageSets names {abbreviate(unlisted, 3)}, so that is left out.")
    if missing := sorted(listed.keys() - {_key(pair.name) for pair in pairs.found}):
        notes.append(f"ImageSets names {abbreviate(missing, 3)}, which has no image with a mask.")
    return Dataset.of(classes, placed, [*pairs.problems, *problems], notes)


def _classes(root: Path, config: DataConfig) -> tuple[list[Class], LabelLookup, list[str]]:
    """Return the classes, the label of each mask value or colour, and any problems."""
    ignored: dict[object, int] = dict.fromkeys(config.ignore, IGNORE)
    file = find_label_map(root)
    if not file:
        if not config.classes:
            raise layout_error(root, LAYOUT, "neither labelmap.txt nor data.classes is there")
        codes: LabelLookup = {code: index for index, code in enumerate(config.classes.values())}
        return listed_classes(config), {**_VOID, **ignored, **codes}, []
    entries = read_label_map(file)
    # Every pixel has a label, so there is no background to add.
    settings = config.model_copy(update={"undrawn": "ignore"})
    mapping = map_classes((entry.name for entry in entries), settings, file)
    lookup: dict[object, int] = {**_VOID}
    for entry in entries:
        lookup |= dict.fromkeys(
            [entry.value, entry.colour or entry.value], mapping.labels[entry.name]
        )
    map_colours = {mapping.labels[entry.name]: entry.colour for entry in entries}
    config_has_colours = any(isinstance(code, tuple) for code in (config.classes or {}).values())
    classes = [
        entry if config_has_colours else Class(entry.name, map_colours.get(index) or entry.colour)
        for index, entry in enumerate(mapping.classes)
    ]
    return classes, lookup | ignored, mapping.problems


def _image_sets(root: Path) -> dict[str, str]:
    """Return the split of each name in `ImageSets`, skipping lists such as `trainval`."""
    sets = subfolders(root).get("imagesets")
    folder = subfolders(sets).get("segmentation") if sets else None
    listed: dict[str, str] = {}
    for file in sorted(folder.iterdir()) if folder else []:
        if split := SPLIT_NAMES.get(file.stem.lower()):
            for name in filter(None, map(_key, read_text(file).splitlines())):
                if listed.setdefault(name, split) != split:
                    raise UserError(
                        f"{folder} lists {name} in both {listed[name]} and {split}. Keep it in one."
                    )
    return listed


def _key(name: str) -> str:
    """Return an image's name in lower case and without its extension, for comparison."""
    path = Path(name.strip().strip('"').replace("\\", "/"))
    bare = path.with_suffix("") if path.suffix.lower() in IMAGE_SUFFIXES else path
    return bare.as_posix().lower() if bare.name else ""
