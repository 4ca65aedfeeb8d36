"""The single plants or fruit in an image, which were clicked or outlined.

Coordinates are x and y from the image's top left corner, so the first pixel's centre is (0.5, 0.5).
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

Points = NDArray[np.float64]
"""The x and y of some points, `(points, 2)`."""
InstanceMask = NDArray[np.signedinteger]
"""The number of the plant or fruit that each pixel belongs to, with 0 for none."""
CROWD = -1
"""The number in an `InstanceMask` of a region with many plants that were not told apart."""


def neighbour_distances(points: Points) -> NDArray[np.float64]:
    """Return each point's distance to the nearest other one. A lone point has none."""
    if len(points) < 2:
        return np.zeros(0)
    return np.asarray(scipy.spatial.KDTree(points).query(points, k=2)[0][:, 1])


@dataclass(frozen=True, eq=False)
class Instances:
    """An image's instances: a point for each, and the pixels of those that were outlined."""

    mask: InstanceMask
    """The outlined regions `(height, width)`. A mirror image has the number of its original."""
    points: Points
    """Each click, and the centroid of each whole outline, where that lies in the image."""
    classes: NDArray[np.uint8]
    """Each point's class, which is 255 if it is ignored, held out or unknown."""
    are_clicked: bool = False
    """Whether the points are complete wherever the mask is no `CROWD`, even without class labels.

    Otherwise they come from the labels, and nothing is known of them where those are ignored.
    """
    uncounted: tuple[int, ...] = ()
    """The classes whose points are not complete anywhere, since only other ones were clicked."""

    @classmethod
    def of(
        cls,
        mask: NDArray[np.integer],
        points: Points,
        classes: ArrayLike,
        are_clicked: bool = False,
        uncounted: tuple[int, ...] = (),
    ) -> "Instances":
        """Return the instances, without the points outside the mask or of the background."""
        classes = np.asarray(classes, np.uint8)
        kept = ((points >= 0) & (points < mask.shape[::-1])).all(1) & (classes != 0)
        smallest_type = np.min_scalar_type(CROWD - int(mask.max(initial=0)))
        numbers = np.ascontiguousarray(mask, smallest_type)
        return cls(numbers, points[kept], classes[kept], are_clicked, uncounted)

    @classmethod
    def outlined(cls, mask: NDArray[np.integer], class_of: NDArray[np.uint8]) -> "Instances":
        """Return the regions of a mask with their centroids, given the class of each number."""
        rows, columns = np.divmod(np.flatnonzero(mask > 0), mask.shape[1])
        owners = mask[rows, columns]
        areas, x_sums, y_sums = (np.bincount(owners, weights) for weights in (None, columns, rows))
        numbers = np.flatnonzero(areas)
        centroids = np.column_stack([x_sums, y_sums])[numbers] / areas[numbers, None] + 0.5
        return cls.of(mask, centroids, class_of[numbers])

    def with_points(self, points: Points, classes: ArrayLike) -> "Instances":
        """Return the instances with some clicks added."""
        joined = np.vstack([self.points, points]), np.append(self.classes, classes)
        return self.of(self.mask, *joined, self.are_clicked, self.uncounted)

    def moved(self, mask: InstanceMask, *points: Points) -> "Instances":
        """Return the instances in a changed image, given the mask and the points' places in it.

        Several sets of places stand for mirror images.
        """
        classes = np.tile(self.classes, len(points))
        return self.of(mask, np.vstack(points), classes, self.are_clicked, self.uncounted)

    def points_of(self, label: int) -> Points:
        """Return the points of one class."""
        return np.asarray(self.points[self.classes == label])

    def within(self, area: NDArray[np.bool_]) -> "Instances":
        """Return the instances without the points outside an area `(height, width)`."""
        columns, rows = self.points.astype(int).T
        kept = area[rows, columns]
        return replace(self, points=self.points[kept], classes=self.classes[kept])
