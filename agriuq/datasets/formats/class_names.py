"""Mapping of the names in label files to class indices."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from agriuq.classes import Class, default_colour
from agriuq.config.schema import IGNORE, DataConfig
from agriuq.errors import UserError, abbreviate

BACKGROUNDS = ("background", "_background_", "__background__", "bg")
_IGNORED = ("__ignore__", "_ignore_", "ignore", "void")


def normalise_name(name: str) -> str:
    """Return the spelling by which names are compared: `Bean Rust` becomes `bean_rust`."""
    plain = unicodedata.normalize("NFC", name).strip().casefold()
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", "_", plain)


def listed_classes(config: DataConfig) -> list[Class]:
    """Return the classes in `data.classes`, each with its mask colour or a default one."""
    return [
        Class(name, code if isinstance(code, tuple) else default_colour(index))
        for index, (name, code) in enumerate((config.classes or {}).items())
    ]


def with_classes(config: DataConfig, classes: Iterable[Class]) -> DataConfig:
    """Return the data section with those classes, unless it lists its own."""
    if config.classes is not None:
        return config
    known = [*classes, *(Class(name, (0, 0, 0)) for name in config.held_out)]
    return config.model_copy(update={"classes": {entry.name: entry.colour for entry in known}})


@dataclass(frozen=True)
class ClassMapping:
    """A dataset's classes, and the label that each name in its files stands for."""

    classes: list[Class]
    labels: dict[str, int]
    """The class index, or `IGNORE`, for each name as the files spell it."""
    undrawn: int
    """The label of a pixel that no shape covers."""
    problems: list[str]


def map_classes(names: Iterable[str], config: DataConfig, source: Path) -> ClassMapping:
    """Map the names in label files to class indices.

    The classes are those of `data.classes`. Without that key, they are a background followed by the
    names in their order. `source` is the file or folder that messages name.
    """
    normalised = {name: normalise_name(name) for name in names}
    undrawn = IGNORE if config.undrawn == "ignore" else 0
    ignored = {normalise_name(str(code)) for code in config.ignore}
    classes = listed_classes(config) or _infer_classes(normalised, ignored, undrawn, source)
    indices = {normalise_name(entry.name): index for index, entry in enumerate(classes)}
    if len(indices) < len(classes):
        raise UserError("data.classes spells one class in two ways. List each class once.")
    # Only a GIS column numbers its classes as the config does.
    numbers = (config.classes or {}).values() if config.format == "geo" else ()
    codes = {str(code): index for index, code in enumerate(numbers)}
    known = dict.fromkeys(BACKGROUNDS, 0) | dict.fromkeys(_IGNORED, IGNORE) | codes | indices
    known |= dict.fromkeys(ignored, IGNORE)
    # A config may hold a short form, which serves as long as it stands for one name alone.
    short_forms = {
        key: normalise_name(_short_form(key, config.format)) for key in normalised.values()
    }
    uses = Counter(short_forms.values())
    for key, short in short_forms.items():
        if key not in known and short in known and uses[short] == 1:
            known[key] = known[short]
    problems = []
    if unknown := [name for name, key in normalised.items() if key not in known]:
        problems.append(
            f"{source} has the label {abbreviate(unknown)}, but the classes are "
            f"{abbreviate((entry.name for entry in classes), 10)}. "
            "Add it to data.classes or data.ignore."
        )
    labels = {name: known.get(key, IGNORE) for name, key in normalised.items()}
    drawn_as_first = [
        name for name, label in labels.items() if label == 0 and not is_background(name)
    ]
    if config.undrawn == "auto" and drawn_as_first and not is_background(classes[0].name):
        problems.append(
            f"data.classes starts with {classes[0].name}, which is drawn in {source}, so all that "
            "is not drawn would be that class too. Put a background first. If this is meant, set "
            "data.undrawn to background; if only what is drawn counts, to ignore."
        )
    return ClassMapping(classes=classes, labels=labels, undrawn=undrawn, problems=problems)


def _short_form(name: str, label_format: str) -> str:
    """Return a label map's name up to its first comma, or a GIS column's number in six digits."""
    if label_format in ("voc", "yolo"):
        return name.partition(",")[0].rstrip(" )")
    if label_format == "geo" and name.isdecimal():
        return f"{float(name):g}"
    return name


def _infer_classes(
    normalised: dict[str, str], ignored: set[str], undrawn: int, source: Path
) -> list[Class]:
    """Return a class for each name that is not ignored, after a background if one is needed.

    `normalised` maps each name in the label files to its normalised form.
    """
    backgrounds = [
        name for name, key in normalised.items() if is_background(name) and key not in ignored
    ]
    # A name such as `background` is preferred to one such as `soil`.
    first = min(
        backgrounds, key=lambda name: normalised[name] not in BACKGROUNDS, default="background"
    )
    first = "background" if normalise_name(first) in BACKGROUNDS else first.strip()
    kept = {normalise_name(first): first} if backgrounds or undrawn == 0 else {}
    for name, key in normalised.items():
        if key not in (*ignored, *_IGNORED, *BACKGROUNDS):
            kept.setdefault(key, name.strip())
    if not 2 <= len(kept) <= IGNORE:
        raise UserError(
            f"{source} gives {len(kept)} classes ({abbreviate(kept.values())}), where 2 to "
            f"{IGNORE} are needed. Export the labels with their shapes and class names."
        )
    return [Class(name, default_colour(i)) for i, name in enumerate(kept.values())]


def is_background(name: str) -> bool:
    """Tell whether a class name means the background or bare soil."""
    return normalise_name(name) in (*BACKGROUNDS, "soil", "bare_soil", "ground")
