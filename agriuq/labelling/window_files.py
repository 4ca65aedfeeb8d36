"""The files that hold check windows, on an orthomosaic or on photos."""

from collections.abc import Sequence
from pathlib import Path

from agriuq.config.schema import IGNORE, DataConfig
from agriuq.datasets.weak.blocks import FieldImage
from agriuq.labelling.window_cut_outs import WindowCutOuts
from agriuq.labelling.window_layers import WindowLayers

WindowFiles = WindowLayers | WindowCutOuts


def window_files(path: Path, config: DataConfig, images: Sequence[FieldImage]) -> WindowFiles:
    """Return the GeoPackage or the folder `path`, for the check windows on those images."""
    if images[0].is_mosaic:
        return WindowLayers(path, config, images[0])
    return WindowCutOuts(path, config, images)


def label_names(classes: Sequence[str]) -> dict[int, str]:
    """Return the name under which each label is saved, with one for ignored pixels."""
    return dict(enumerate(classes)) | {IGNORE: "ignore"}
