"""Reading the folder of foreign images that `--foreign` names, with any masks of their plants."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from agriuq.config.parsing import parse_yaml
from agriuq.config.schema import IGNORE, DataConfig
from agriuq.datasets.base import Labels, Sample, layout_error
from agriuq.datasets.formats.masks import NO_VALUE, read_mask, require_same_ground
from agriuq.datasets.formats.pairing import find_pairs
from agriuq.datasets.formats.table import FORMATS
from agriuq.datasets.messages import join_messages
from agriuq.datasets.splits import seeded_subset
from agriuq.errors import UserError, abbreviate
from agriuq.geo.images import IMAGE_SUFFIXES, PHOTO_SUFFIXES, image_size, list_images
from agriuq.geo.input_spec import RGB_INPUT, InputSpec
from agriuq.geo.photos import open_picture
from agriuq.shell import command_line
from agriuq.text_files import read_text

_BUTOM_SPLITS = "train_val_eval_splits.yaml"
_BUTOM_LAYOUT = f"""\
  {_BUTOM_SPLITS}    val: a list of sequences
  rgb/SEQUENCE/TIMESTAMP.png
  annotations/SEQUENCE/TIMESTAMP.pkl"""
_BUTOM_CONVERSION = (
    "import pathlib, pickle, sys, numpy as np; from PIL import Image; "
    "root = pathlib.Path(sys.argv[1]); [Image.fromarray(np.any(["
    "np.zeros(Image.open(root / 'rgb' / f.parent.name / (f.stem + '.png')).size[::-1], bool), "
    "*(fruit['instance_mask'] for fruit in pickle.loads(f.read_bytes()).values())], 0))"
    ".save(f.with_suffix('.png')) for f in root.glob('annotations/*/[0-9A-Za-z]*.pkl')]"
)
"""A program for the user to run, which saves each of BUTom21's pickled labels as a PNG mask."""


@dataclass(frozen=True)
class OodImages:
    """The images in the folder that `--foreign` names."""

    images: list[Path]
    masked: list[Sample]
    """The same images as samples with the label 1 on plants. It is empty without masks."""

    def at_most(self, count: int | None) -> "OodImages":
        """Return a subset of `count` images, which is the same every time, or all for None."""
        return OodImages(seeded_subset(self.images, count), seeded_subset(self.masked, count))


@dataclass(frozen=True)
class ForeignCounts:
    """The numbers of images and of masks in a foreign folder."""

    images: int
    masks: int


def check_foreign(folder: Path, data: DataConfig, images: int | None = None) -> ForeignCounts:
    """Check a foreign folder without a run, and count it. A fault raises `UserError`.

    It reads the masks, and decodes the photos, that a study limited to `images` would score.
    """
    found = read_ood_images(folder, data)
    scored = found.at_most(images)
    sizes = {path: _checked_size(path) for path in scored.images}
    has_plants = False
    for sample in scored.masked:
        labels = sample.read_labels()
        height, width = sizes[sample.image]
        if labels.shape != (height, width):
            raise UserError(
                f"{sample.image} is {width}×{height}, but its mask {sample.label_file} is "
                f"{labels.shape[1]}×{labels.shape[0]}. Export the mask at the image's size."
            )
        has_plants |= bool((labels == 1).any())
    if scored.masked and not has_plants:
        raise UserError(
            f"The masks that would be scored in {folder} show no plants: those are whatever is "
            "neither 0 nor black. Check the masks, or score more images."
        )
    return ForeignCounts(len(found.images), len(found.masked))


def _checked_size(image: Path) -> tuple[int, int]:
    """Return an image's height and width. A photo is decoded, since it may be truncated."""
    if image.suffix.lower() in PHOTO_SUFFIXES:
        with open_picture(image) as photo:
            photo.load()
    return image_size(image)


def read_ood_images(root: Path, config: DataConfig, input_spec: InputSpec = RGB_INPUT) -> OodImages:
    """List the OOD images in a folder.

    It holds plain photos, or `images/` beside `masks/`, or GrowliFlower-L or BUTom21.
    """
    if not root.is_dir():
        raise UserError(f"--foreign: there is no folder {root}. Check the path.")
    if (root / _BUTOM_SPLITS).is_file():
        samples = _butom21(root, config)
    elif any(path.name.lower() == "maskplants" for path in root.glob("[Ll]abels/*/*")):
        samples = _growliflower(root, config)
    else:
        pairs = find_pairs(root)
        if pairs.problems:
            raise UserError(join_messages(pairs.problems))
        samples = [_masked(root, pair.image, pair.mask, config) for pair in pairs.found]
    if samples:
        masked = [replace(sample, input_spec=input_spec) for sample in samples]
        return OodImages([sample.image for sample in samples], masked)
    photos = list_images(root)
    if not photos:
        raise UserError(
            f"--foreign: {root} holds no images. Give {', '.join(IMAGE_SUFFIXES)} files."
        )
    return OodImages(photos, [])


def _growliflower(root: Path, config: DataConfig) -> list[Sample]:
    """List GrowliFlower-L's images with plants in all splits, as the ST-LoRA paper does."""
    splits = FORMATS["growliflower"].read(root, config).splits
    samples = [
        sample
        for split in splits.values()
        for sample in split
        if "_noplants_" not in sample.label_file.name.lower()
    ]
    if not samples:
        raise UserError(f"--foreign: every mask in {root} is NoPlants. Download all of it.")
    return samples


def _butom21(root: Path, config: DataConfig) -> list[Sample]:
    """List the labelled frames of BUTom21's `val` sequences, as the ST-LoRA paper does."""
    splits = parse_yaml(read_text(root / _BUTOM_SPLITS), root / _BUTOM_SPLITS)
    sequences = splits.get("val") if isinstance(splits, dict) else None
    if not sequences or not isinstance(sequences, list):
        raise layout_error(root, _BUTOM_LAYOUT, f"{_BUTOM_SPLITS} lists no val sequences")
    masks = []
    for sequence in sequences:
        files = (root / "annotations" / str(sequence)).glob("[!.]*")
        frames = {file.with_suffix(".png") for file in files if file.suffix in (".pkl", ".png")}
        if not frames:
            raise layout_error(root, _BUTOM_LAYOUT, f"the sequence {sequence} has no annotations")
        masks += sorted(frames)
    pickled = [mask.with_suffix(".pkl").relative_to(root) for mask in masks if not mask.is_file()]
    if pickled:
        raise UserError(
            f"--foreign: {root} has labels only in {abbreviate(pickled, 1)}. That is a pickle, "
            "which can run code, so agriuq does not load it. If you trust its source, save a PNG "
            "mask beside each with this command, and try again:\n"
            f'python -c "{_BUTOM_CONVERSION}" {command_line(root)}'
        )
    return [_masked(root, root / "rgb" / m.parent.name / m.name, m, config) for m in masks]


def _masked(root: Path, image: Path, mask: Path, config: DataConfig) -> Sample:
    """Return an image with a mask of its plants as a sample."""
    read = partial(_read_plant_mask, mask, image, config)
    return Sample(image.relative_to(root).as_posix(), image, read, mask)


def _read_plant_mask(path: Path, image: Path, config: DataConfig) -> Labels:
    """Read a mask as labels `(height, width)` that are 1 on plants and 0 on the background.

    The background is black or, if the mask has no black, the value 0. Nodata is ignored, unless
    it is that background, or the white of a black and white mask.
    """
    require_same_ground(path, image)
    mask = read_mask(path, image, config)
    if path.suffix.lower() in (".jpg", ".jpeg") or len(mask.values) > IGNORE:
        raise UserError(f"{path} is blurred by JPEG or smoothing. Export masks as PNG, unsmoothed.")
    blacks = [colour == (0, 0, 0) for colour in mask.colours]
    is_background = blacks if any(blacks) else [value == 0 for value in mask.values]
    labels = np.logical_not(is_background).astype(np.uint8)
    if mask.nodata and set(mask.values) - {0, 255}:
        labels[[value == mask.nodata for value in mask.values]] = IGNORE
    labels[[value == NO_VALUE for value in mask.values]] = IGNORE
    return labels.take(mask.entries)
