"""Pascal VOC's masks with their label map, as CVAT and labelme2voc write them."""

from functools import partial
from pathlib import Path

from agriuq.classes import Class
from agriuq.config.schema import IGNORE, DataConfig
from agriuq.datasets.base import SPLIT_NAMES, Dataset, Sample, layout_error, subfolders
from agriuq.datasets.formats.class_names import listed_classes, map_classes
from agriuq.datasets.formats.label_files import read_text
from agriuq.datasets.formats.label_maps import find_label_map, read_label_map
from agriuq.datasets.formats.masks import LabelLookup, read_labels
from agriuq.datasets.formats.pairing import find_pairs
from agriuq.errors import UserError, abbreviate
from agriuq.geo.images import IMAGE_SUFFIXES

LAYOUT = """\
  labelmap.txt
  JPEGImages/NAME.jpg
  SegmentationClass/NAME.png
  [ImageSets/Segmentation/{train,val,test}.txt]"""
_VOID: LabelLookup = {255: IGNORE, (224, 224, 192): IGNORE}


def masks_folder(root: Path) -> str | None:
    folders = subfolders(root)
    found = folders.get("segmentationclasspng") or folders.get("segmentationclass")
    return found.name if found else None


def read(root: Path, config: DataConfig) -> Dataset:
    if not (masks := config.labels or masks_folder(root)):
        raise layout_error(root, LAYOUT, "SegmentationClass/ is missing")
    pairs = find_pairs(root, config.images, masks, spare=True)
    classes, known, problems = _classes(root, config)
    listed, notes, placed = _image_sets(root), [*pairs.notes], []
    for pair in pairs.found:
        if split := listed.get(_key(pair.name)) if listed else pair.split:
            labels = partial(read_labels, pair.mask, pair.image, known, config)
            placed.append((split, Sample(pair.name, pair.image, labels, pair.mask)))
    if left := [pair.image for pair in pairs.found if listed and _key(pair.name) not in listed]:
        notes.append(f"No list in ImageSets names {abbreviate(left, 3)}, so that is left out.")
    if lost := sorted(listed.keys() - {_key(pair.name) for pair in pairs.found}):
        notes.append(f"ImageSets names {abbreviate(lost, 3)}, which has no image with a mask.")
    return Dataset.of(classes, placed, [*pairs.problems, *problems], notes)


def _classes(root: Path, config: DataConfig) -> tuple[list[Class], LabelLookup, list[str]]:
    ignored: dict[object, int] = dict.fromkeys(config.ignore, IGNORE)
    if not (file := find_label_map(root)):
        if not config.classes:
            raise layout_error(root, LAYOUT, "neither labelmap.txt nor data.classes is there")
        codes: LabelLookup = {code: index for index, code in enumerate(config.classes.values())}
        return listed_classes(config), {**_VOID, **ignored, **codes}, []
    entries = read_label_map(file)
    # Every pixel has a label, so there is no background to add.
    settings = config.model_copy(update={"undrawn": "ignore"})
    legend = map_classes((entry.name for entry in entries), settings, file)
    known: dict[object, int] = {**_VOID}
    for entry in entries:
        known |= dict.fromkeys(
            [entry.value, entry.colour or entry.value], legend.labels[entry.name]
        )
    own = {legend.labels[entry.name]: entry.colour for entry in entries}
    chosen = [isinstance(code, tuple) for code in (config.classes or {}).values()]
    classes = [
        entry if any(chosen) else Class(entry.name, own.get(index) or entry.colour)
        for index, entry in enumerate(legend.classes)
    ]
    return classes, known | ignored, legend.problems


def _image_sets(root: Path) -> dict[str, str]:
    """Each name's split. Lists such as trainval and default name none."""
    sets = subfolders(root).get("imagesets")
    folder = sets and subfolders(sets).get("segmentation")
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
    path = Path(name.strip().strip('"').replace("\\", "/"))
    bare = path.with_suffix("") if path.suffix.lower() in IMAGE_SUFFIXES else path
    return bare.as_posix().lower() if bare.name else ""
