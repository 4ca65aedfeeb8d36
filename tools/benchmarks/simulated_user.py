"""A simulated user, who knows a dataset's true labels and paints short strokes from them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage

from agriuq.config.parsing import parse_yaml, validate
from agriuq.config.schema import IGNORE, DataConfig
from agriuq.datasets.base import Dataset, Labels, Sample
from agriuq.datasets.formats.geo import read_labelled_mosaic
from agriuq.datasets.init.draft_config import draft_config
from agriuq.datasets.weak.strokes import DEFAULT_WIDTH, Stroke
from agriuq.geo.windows import Window
from agriuq.labelling.stroke_files import as_line

_HALF_LENGTH = 7
"""How many pixels a stroke reaches from its middle, if it stays within its class that far."""


@dataclass(frozen=True)
class Truth:
    """A fully labelled dataset, of which any window can be read."""

    config: DataConfig
    dataset: Dataset
    read: Callable[[Path, Window], Labels]

    @classmethod
    def open(cls, root: Path) -> "Truth":
        """Read a folder as `agriuq init` would."""
        text, dataset = draft_config(root, [])
        config = validate(parse_yaml(text, root), root).data
        if config.format == "geo":
            rasteriser = read_labelled_mosaic(root, config).rasteriser
            return cls(config, dataset, lambda _, window: rasteriser.read(window).labels)
        samples = {sample.image.resolve(): sample for sample in dataset.samples}
        return cls(config, dataset, lambda at, w: samples[at.resolve()].read_labels()[w.slices])

    @property
    def names(self) -> list[str]:
        """The names of the classes."""
        return [entry.name for entry in self.dataset.classes]

    def labels(self, block: Sample) -> Labels:
        """Return a block's true labels."""
        assert block.window
        return self.read(block.image, block.window)

    def stroke(
        self, image: str, block: Sample, row: int, column: int, random: np.random.Generator
    ) -> Stroke:
        """Return a straight stroke through a block's pixel, which stays within that one's class."""
        assert block.window
        labels = self.labels(block)
        depth = ndimage.distance_transform_edt(labels == labels[row, column])
        radius = min(DEFAULT_WIDTH / 2, depth[row, column] - 0.5)
        angle = random.uniform(0, np.pi)
        middle, ends = np.array([row, column]), []
        for step in np.outer([1, -1], [np.sin(angle), np.cos(angle)]):
            end = middle
            for length in range(1, _HALF_LENGTH + 1):
                at = np.rint(middle + length * step).astype(int)
                if (at < 0).any() or (at >= labels.shape).any() or depth[*at] < radius + 0.5:
                    break
                end = at
            ends.append(np.add(end[::-1], (block.window.left, block.window.top)) + 0.5)
        return Stroke(image, as_line(ends), float(2 * radius), self.names[labels[row, column]])


def thickest_errors(truth: Labels, predicted: Labels) -> Iterator[tuple[int, int]]:
    """Yield the innermost pixel of each wrong region, beginning with the thickest region."""
    found = []
    for label in np.unique(truth[truth != IGNORE]):
        wrong = (truth == label) & (predicted != label)
        regions, count = ndimage.label(wrong)
        depth = ndimage.distance_transform_edt(wrong)
        places = ndimage.maximum_position(depth, regions, range(1, count + 1)) if count else []
        found += [(depth[place], place) for place in places]
    return (place for _, place in sorted(found, reverse=True))
