"""Points on photos: a folder with a file for each, alone or beside the labels of any format."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from agriuq.config.schema import IGNORE, DataConfig
from agriuq.datasets.base import (
    UNSPLIT,
    Dataset,
    Sample,
    expand_path,
    layout_error,
    named_path,
    split_from_folders,
    subfolders,
)
from agriuq.datasets.formats.annotations import ImageFinder
from agriuq.datasets.formats.label_files import read_json
from agriuq.datasets.formats.pairing import (
    IMAGE_FOLDERS,
    KNOWN_MASK_FOLDERS,
    is_named_as_previews,
)
from agriuq.datasets.points.files import ImagePoints, read_photo_points
from agriuq.datasets.points.labels import PointClasses, with_points
from agriuq.datasets.points.markers import median_spacing, with_markers
from agriuq.datasets.splits import uncorrected_notes
from agriuq.errors import UserError, abbreviate
from agriuq.geo.images import list_files, list_images

LAYOUT = """\
  images/[train|val|test/]NAME.jpg
  points/[train|val|test/]NAME.csv     with the columns x and y (or .geojson, or labelme's .json)"""
POINT_SUFFIXES = ".csv", ".geojson", ".json", ".gpkg", ".shp"
_ENDING = re.compile(r"(\.(jpe?g|png|tiff?|bmp|webp)|[ _.-](points?|clicks|dots))+$", re.IGNORECASE)
"""What the name of a file of points may have after that of its photo."""


@dataclass(frozen=True)
class PhotoPoints:
    """The points of each photo that has a file of them, and the problems with single files."""

    by_photo: dict[Path, ImagePoints]
    problems: Sequence[str]
    without_file: Sequence[Path]
    drafts: Sequence[Path]
    """The files of points that a model placed and nobody has corrected, which are left out."""


def point_folders(root: Path, name: str) -> list[Path]:
    """Return the folder of that name in the root, or else those in its folders, such as `train`."""
    path = expand_path(name)
    if (root / path).exists() or path.is_absolute():
        return [root / path] if (root / path).exists() else []
    return [site / path for site in subfolders(root).values() if (site / path).is_dir()]


def read_folder(root: Path, config: DataConfig, photos: Sequence[Path]) -> PhotoPoints:
    """Read the files in `data.points`, and pair each with one of the photos by its name."""
    assert config.points
    folders = point_folders(root, config.points) or [named_path(root, config.points, "points")]
    if folders[0].is_file():
        raise UserError(
            f"data.points: {folders[0]} is one file, where photos need a folder with a file for "
            "each. For an orthomosaic, set data.format to geo."
        )
    finder = ImageFinder(root, config, photos)
    files: dict[Path, Path] = {}
    by_photo, problems, drafts = {}, [], []
    for folder in folders:
        for file in list_files(folder, POINT_SUFFIXES):
            try:
                photo = _find_photo(file, folder, finder)
                if files.setdefault(photo, file) != file:
                    raise UserError(f"{files[photo]} and {file} are of one photo. Remove one.")
                points = read_photo_points(file, photo, config)
                if points.is_draft:
                    drafts.append(file)
                else:
                    by_photo[photo] = points
            except UserError as error:
                problems.append(str(error))
    return PhotoPoints(
        by_photo, problems, [photo for photo in photos if photo not in files], drafts
    )


def _find_photo(file: Path, folder: Path, finder: ImageFinder) -> Path:
    """Return the photo with the name of a file of points, or else the one that labelme names."""
    below = file.relative_to(folder)
    photo = finder.find(str(below), file)
    photo = photo or finder.find(f"{below.parent}/{_ENDING.sub('', file.stem)}.csv", file)
    if not photo and file.suffix.lower() == ".json":
        with suppress(KeyError, TypeError):
            photo = finder.find(str(read_json(file)["imagePath"]), file)
    if not photo:
        raise UserError(
            f"{file} has points for no photo. Put one of the same name with the others, or move "
            "the file away."
        )
    return photo


def read(root: Path, config: DataConfig, labelled: Dataset | None) -> Dataset:
    """List the photos that have points, together with those of a dataset of masks or polygons.

    Without such a dataset, the class labels are markers.
    """
    assert config.points
    samples = labelled.samples if labelled else []
    found = read_folder(root, config, _list_photos(root, config, samples))
    source = root / config.points
    if not found.by_photo:
        causes = [*found.problems, *uncorrected_notes(found.drafts)]
        raise layout_error(root, LAYOUT, f"{config.points} holds no points", causes)
    if not found.problems and not any(len(own.points) for own in found.by_photo.values()):
        raise UserError(f"No file in {source} holds a point. Click on the plants of some photos.")
    classes = PointClasses.of(
        found.by_photo.values(), config, source, labelled.classes if labelled else ()
    )
    problems = [*found.problems, *classes.problems]
    splits = labelled.splits if labelled else {}
    placed = [(split, sample) for split, own in splits.items() for sample in own]
    known = {sample.image for sample in samples}
    only_clicked = [photo for photo in sorted(found.by_photo) if photo not in known]
    for photo in only_clicked:
        points = found.by_photo[photo]
        named = (split_from_folders(path, root) for path in (photo, points.file))
        unnamed = "train" if splits.keys() - {UNSPLIT} else UNSPLIT
        split = next((split for split in named if split != UNSPLIT), unnamed)
        unknown = partial(np.full, points.whole.shape, IGNORE, np.uint8)
        sample = Sample(_name(photo, root, config), photo, unknown, points.file, kind="dense")
        placed.append((split, sample))
    placed = [(split, with_points(s, found.by_photo.get(s.image), classes)) for split, s in placed]
    notes = _notes(found, known, only_clicked)
    if labelled:
        # `Dataset.of` tells again which photos are in no split.
        problems = list(dict.fromkeys([*labelled.problems, *problems]))
        notes = [*labelled.notes, *notes]
    dataset = Dataset.of(classes.classes, placed, problems, notes)
    dataset = replace(dataset, clicked=classes.clicked, bands=labelled.bands if labelled else None)
    if labelled:
        return dataset
    return with_markers(dataset, median_spacing(own.points for own in found.by_photo.values()))


def _list_photos(root: Path, config: DataConfig, samples: Sequence[Sample]) -> list[Path]:
    """Return the samples' images, and the other pictures that are no masks or previews."""
    folder = named_path(root, config.images, "images") if config.images else root
    folders = {
        path: [name.lower() for name in path.relative_to(folder).parts[:-1]]
        for path in list_images(folder)
    }
    usual = [path for path, names in folders.items() if set(names) & set(IMAGE_FOLDERS)]
    masks = {sample.label_file for sample in samples}
    photos = [
        path
        for path in usual or folders
        if path not in masks
        and not any(n in KNOWN_MASK_FOLDERS or is_named_as_previews(n) for n in folders[path])
    ]
    return sorted({*photos, *(sample.image for sample in samples)})


def _name(photo: Path, root: Path, config: DataConfig) -> str:
    """Return the name that the format gives a photo, so that it stays when labels are added."""
    if not photo.is_relative_to(root):
        return photo.relative_to(named_path(root, config.images or ".", "images")).as_posix()
    name = photo.relative_to(root)
    if config.format != "folder":
        return name.as_posix()
    if config.images and photo.is_relative_to(root / expand_path(config.images)):
        return photo.relative_to(root / expand_path(config.images)).as_posix()
    folders = [part for part in name.parts[:-1] if part.lower() not in IMAGE_FOLDERS]
    return "/".join([*folders, name.name])


def _notes(found: PhotoPoints, labelled: set[Path], only_clicked: Sequence[Path]) -> list[str]:
    """Return notes on the photos that lack points, other labels or both."""
    notes = uncorrected_notes(found.drafts)
    fix = "If a photo shows no plant, give it a CSV with only the header x,y."
    if unlabelled := [photo for photo in found.without_file if photo not in labelled]:
        notes.append(
            f"There is no file of points for {abbreviate(unlabelled, 3)}. That is unlabelled, "
            f"which is not the same as no plants, and is left out. {fix}"
        )
    if uncounted := [photo for photo in found.without_file if photo in labelled]:
        notes.append(
            f"There is no file of points for {abbreviate(uncounted, 3)}, so its plants are "
            f"unknown, and it teaches only cover. {fix}"
        )
    if labelled and only_clicked:
        notes.append(
            f"{abbreviate(only_clicked, 3)} has points and no mask or polygons, so it teaches only "
            "counts."
        )
    return notes
