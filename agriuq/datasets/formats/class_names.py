"""From the names in label files to classes."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from agriuq.classes import Class, default_colour
from agriuq.config.schema import IGNORE, DataConfig
from agriuq.errors import UserError, abbreviate

BACKGROUNDS = ("background", "_background_", "__background__", "bg")
_IGNORED = ("__ignore__", "_ignore_", "ignore", "void")


def normalise_name(name: str) -> str:
    """What `Bean Rust`, `bean-rust` and `bean_rust` have in common."""
    plain = unicodedata.normalize("NFC", name).strip().casefold()
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", "_", plain)


def listed_classes(config: DataConfig) -> list[Class]:
    return [
        Class(name, code if isinstance(code, tuple) else default_colour(index))
        for index, (name, code) in enumerate((config.classes or {}).items())
    ]


@dataclass(frozen=True)
class ClassMapping:
    classes: list[Class]
    labels: dict[str, int]
    """For each name as the files spell it."""
    undrawn: int
    """The label of a pixel that no shape covers."""
    problems: list[str]


def map_classes(names: Iterable[str], config: DataConfig, source: Path) -> ClassMapping:
    """The classes of the config or, without any, a background and then the names in their order."""
    found = {name: normalise_name(name) for name in names}
    undrawn = IGNORE if config.undrawn == "ignore" else 0
    ignored = {normalise_name(str(code)) for code in config.ignore}
    if not (classes := listed_classes(config)):
        grounds = [
            name for name, key in found.items() if is_background(name) and key not in ignored
        ]
        first = min(grounds, key=lambda name: found[name] not in BACKGROUNDS, default="background")
        first = "background" if normalise_name(first) in BACKGROUNDS else first.strip()
        kept = {normalise_name(first): first} if grounds or undrawn == 0 else {}
        for name, key in found.items():
            if key not in (*ignored, *_IGNORED, *BACKGROUNDS):
                kept.setdefault(key, name.strip())
        if not 2 <= len(kept) <= IGNORE:
            raise UserError(
                f"{source} gives {len(kept)} classes ({abbreviate(kept.values())}), where 2 to {IGNORE} "
                "are needed. Export the labels with their shapes and class names."
            )
        classes = [Class(name, default_colour(i)) for i, name in enumerate(kept.values())]
    indices = {normalise_name(entry.name): index for index, entry in enumerate(classes)}
    if len(indices) < len(classes):
        raise UserError("data.classes spells one class in two ways. List each class once.")
    # Only a GIS column numbers its classes as the config does.
    numbers = (config.classes or {}).values() if config.format == "geo" else ()
    codes = {str(code): index for index, code in enumerate(numbers)}
    known = dict.fromkeys(BACKGROUNDS, 0) | dict.fromkeys(_IGNORED, IGNORE) | codes | indices
    known |= dict.fromkeys(ignored, IGNORE)
    problems = []
    if unknown := [name for name, key in found.items() if key not in known]:
        problems.append(
            f"{source} has the label {abbreviate(unknown)}, but the classes are "
            f"{abbreviate((entry.name for entry in classes), 10)}. Add it to data.classes or data.ignore."
        )
    labels = {name: known.get(key, IGNORE) for name, key in found.items()}
    drawn = [name for name, label in labels.items() if label == 0 and not is_background(name)]
    if config.undrawn == "auto" and drawn and not is_background(classes[0].name):
        problems.append(
            f"data.classes starts with {classes[0].name}, which is drawn in {source}, so all that "
            "is not drawn would be that class too. Put a background first. If this is meant, set "
            "data.undrawn to background; if only what is drawn counts, to ignore."
        )
    return ClassMapping(classes, labels, undrawn, problems)


def is_background(name: str) -> bool:
    return normalise_name(name) in (*BACKGROUNDS, "soil", "bare_soil", "ground")
