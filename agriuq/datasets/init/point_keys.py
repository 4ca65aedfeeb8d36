"""The config keys for points, as `init` writes them."""

from pathlib import Path
from typing import Any

from agriuq.config.schema import DataConfig
from agriuq.datasets.base import subfolders
from agriuq.datasets.formats.pairing import find_pairs
from agriuq.datasets.points.photos import POINT_SUFFIXES
from agriuq.geo.images import list_files


def add_folder_keys(data: dict[str, Any], root: Path, config: DataConfig) -> None:
    """Add a folder `points` to `data`, and say so there if it holds the only labels."""
    folder = subfolders(root).get("points")
    if folder and list_files(folder, POINT_SUFFIXES):
        data.setdefault("points", folder.name)
        if not find_pairs(root, config.images, config.label_place).found:
            data.setdefault("format", "folder")
            data.setdefault("labels", [])
