"""Rectangular windows on a raster's pixel grid."""

import math
from dataclasses import dataclass
from itertools import product

CHUNK_SIDE = 256
"""The side of a chunk: the square in which predictions are blended, and stored in a TIFF."""


@dataclass(frozen=True)
class Window:
    """A rectangle of pixels, which includes `top` and `left` but not `bottom` and `right`."""

    top: int
    left: int
    bottom: int
    right: int

    @property
    def shape(self) -> tuple[int, int]:
        """The height and width in pixels."""
        return self.bottom - self.top, self.right - self.left

    @property
    def area(self) -> int:
        """The number of pixels."""
        return (self.bottom - self.top) * (self.right - self.left)

    @property
    def slices(self) -> tuple[slice, slice]:
        """The row and column slices that cut this window from the whole image."""
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def intersects(self, other: "Window") -> bool:
        """Tell whether the two windows share a pixel."""
        rows_overlap = self.top < other.bottom and other.top < self.bottom
        return rows_overlap and self.left < other.right and other.left < self.right

    def within(self, outer: "Window") -> tuple[slice, slice]:
        """Return this window as slices of an array that covers `outer`."""
        rows = slice(self.top - outer.top, self.bottom - outer.top)
        return rows, slice(self.left - outer.left, self.right - outer.left)

    def intersection(self, other: "Window") -> "Window":
        """Return the pixels that two windows share. They must intersect."""
        top, left = max(self.top, other.top), max(self.left, other.left)
        return Window(top, left, min(self.bottom, other.bottom), min(self.right, other.right))

    def spread(self, side: int, most: int) -> list["Window"]:
        """Return squares that cover this window or, if that takes over about `most`, sample it."""
        spacing = max(side, math.sqrt(self.area / most))
        starts = []
        for start, length in zip((self.top, self.left), self.shape, strict=True):
            count, reach = min(math.ceil(length / spacing), most), max(length - side, 0)
            starts.append([start + reach * n // max(count - 1, 1) for n in range(count)])
        return [Window(y, x, y + side, x + side).intersection(self) for y, x in product(*starts)]

    def split(self, height: int, width: int, touching: "Window | None" = None) -> list["Window"]:
        """Cut this window along the image's grid of that spacing, in reading order.

        With `touching`, only the parts that share a pixel with that window are listed.
        """
        span = touching or self
        tops = range(span.top // height * height, span.bottom, height)
        lefts = range(span.left // width * width, span.right, width)
        return [
            self.intersection(Window(top, left, top + height, left + width))
            for top, left in product(tops, lefts)
        ]

    def strips(self) -> list["Window"]:
        """Cut this window into its rows of chunks."""
        return self.split(CHUNK_SIDE, self.right)

    def chunks(self, touching: "Window | None" = None) -> list["Window"]:
        """Cut this window into chunks, or list only those that are `touching` another window."""
        return self.split(CHUNK_SIDE, CHUNK_SIDE, touching)
