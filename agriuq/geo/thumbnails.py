"""Thumbnails of large maps, built strip by strip so that no whole map is held in memory."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import astuple
from typing import Any

import numpy as np

from agriuq.geo.source import ImageSource, Pixels
from agriuq.geo.windows import Window


class Thumbnails:
    """Named thumbnails of several maps of one image, each keeping every n-th row and column."""

    def __init__(
        self, source: ImageSource, longest_side: int, blanks: Mapping[str, Any] | None = None
    ) -> None:
        """Begin each thumbnail that `blanks` names with that value. Any other begins as zeros."""
        self.step = math.ceil(max(source.height, source.width) / longest_side)
        self._shape = math.ceil(source.height / self.step), math.ceil(source.width / self.step)
        self._maps = {name: np.full(self._shape, blank) for name, blank in (blanks or {}).items()}

    def add(self, window: Window, **maps: Pixels) -> None:
        """Subsample maps `(height, width, ...)` that cover `window`, and store the result."""
        self.place(window, self.subsample(window, maps))

    def subsample(self, window: Window, maps: Mapping[str, Pixels]) -> dict[str, Pixels]:
        """Return the pixels that the thumbnails keep, from maps that cover `window`."""
        step = self.step
        cut = slice(-window.top % step, None, step), slice(-window.left % step, None, step)
        return {name: values[cut].copy() for name, values in maps.items()}

    def place(self, window: Window, thinned: Mapping[str, Pixels]) -> None:
        """Store what `subsample` returned for `window` at its position in the thumbnails."""
        top, left = math.ceil(window.top / self.step), math.ceil(window.left / self.step)
        for name, part in thinned.items():
            if name not in self._maps:
                self._maps[name] = np.zeros((*self._shape, *part.shape[2:]), part.dtype)
            self._maps[name][top : top + part.shape[0], left : left + part.shape[1]] = part

    def cut(self, window: Window) -> dict[str, Pixels]:
        """Return the part of each thumbnail that shows `window`, as `place` takes it."""
        top, left, bottom, right = (math.ceil(edge / self.step) for edge in astuple(window))
        return {name: values[top:bottom, left:right] for name, values in self._maps.items()}

    def __iter__(self) -> Iterator[str]:
        return iter(self._maps)

    def __getitem__(self, name: str) -> Pixels:
        return self._maps[name]
