"""Rectangular windows on a raster's pixel grid."""

from dataclasses import dataclass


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


STRIP_HEIGHT = 256
"""The rows in one strip of the sliding window. It is also the side of an output TIFF's tiles."""
