"""The files of a labelling project, and following a project that has been moved or copied."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agriuq.files import path_after_move

CONFIG = "config.yaml"
PLANTS, LINES, PHOTO_STROKES = "plants.gpkg", "strokes.gpkg", "strokes"
"""An orthomosaic's files of polygons and of lines, which lie over them, and the photos' folder."""
LATEST, NEXT = "run", "run_next"
"""The folder of the latest run, and that in which its successor is trained and calibrated."""
MAPS, PLOTS = "maps", "plots.gpkg"
CACHE = ".cache"
TOKENS = f"{CACHE}/tokens"
"""The folder in which the live model leaves its blocks' tokens for training."""


def numbered_runs(project: Path) -> dict[int, Path]:
    """Return the runs that a project has set aside, `run_1` and so on, by their rising numbers."""
    endings = {path.name.removeprefix(f"{LATEST}_"): path for path in project.glob(f"{LATEST}_*")}
    return dict(sorted((int(end), path) for end, path in endings.items() if end.isdecimal()))


def another_flight(project: Path, images: object) -> str:
    """Return the message for a project that is opened on images that were not labelled in it."""
    return (
        f"{project} holds the labels of another flight than {images}. Give the images that were "
        "labelled, or change --out."
    )


def is_project(data: Mapping[str, Any]) -> bool:
    """Tell whether a config's `data` section is one that `agriuq label` writes."""
    has_places = all(isinstance(data.get(key), str) for key in ("root", "images"))
    own_labels = ("geo", [PLANTS, LINES]), ("labelme", PHOTO_STROKES)
    has_labels = (data.get("format"), data.get("labels")) in own_labels
    return has_places and has_labels and data.get("strokes") is True and bool(data.get("windows"))


def project_places(data: object, folder: Path) -> dict[str, str]:
    """Return the `root` and `images` of the project in `folder`, whose config has that `data`.

    The config may name the place that the project was copied or moved from. Images that came along
    are preferred to those at their old place. For any other config, the result is empty.
    """
    if not (isinstance(data, Mapping) and is_project(data)):
        return {}
    strokes = PHOTO_STROKES if data["labels"] == PHOTO_STROKES else LINES
    if not (folder / str(data.get("flights") or strokes)).exists():
        return {}
    root, images = folder.resolve(), Path(data["images"])
    beside = path_after_move(images, Path(data["root"]), root)
    return {"root": str(root), "images": str(beside if beside.exists() else images)}
