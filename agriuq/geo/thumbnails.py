"""Thumbnails of large maps, built strip by strip so that no whole map is held in memory."""

import math
from collections.abc import Mapping

import numpy as np

from agriuq.geo.source import ImageSource, Pixels
from agriuq.geo.windows import Window


class Thumbnails:
    """Named thumbnails of several maps of one image, each keeping every n-th row and column."""

    def __init__(self, source: ImageSource, longest_side: int) -> None:
        self._step = math.ceil(max(source.height, source.width) / longest_side)
        self._shape = math.ceil(source.height / self._step), math.ceil(source.width / self._step)
        self._maps: dict[str, Pixels] = {}

    def add(self, window: Window, **maps: Pixels) -> None:
        """Subsample maps `(height, width, ...)` that cover `window`, and store the result."""
        self.place(window, self.subsample(window, maps))

    def subsample(self, window: Window, maps: Mapping[str, Pixels]) -> dict[str, Pixels]:
        """Return the pixels that the thumbnails keep, from maps that cover `window`."""
        step = self._step
        cut = slice(-window.top % step, None, step), slice(-window.left % step, None, step)
        return {name: values[cut] for name, values in maps.items()}

    def place(self, window: Window, thinned: Mapping[str, Pixels]) -> None:
        """Store what `subsample` returned for `window` at its position in the thumbnails."""
        top, left = math.ceil(window.top / self._step), math.ceil(window.left / self._step)
        for name, part in thinned.items():
            if name not in self._maps:
                self._maps[name] = np.zeros((*self._shape, *part.shape[2:]), part.dtype)
            self._maps[name][top : top + part.shape[0], left : left + part.shape[1]] = part

    def __contains__(self, name: str) -> bool:
        return name in self._maps

    def __getitem__(self, name: str) -> Pixels:
        return self._maps[name]
