"""Component F1: scoring out-of-distribution (OOD) detection by regions instead of pixels."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, sparse
from scipy.sparse.csgraph import maximum_bipartite_matching

MIN_IOU, MIN_PIXELS = 0.25, 32
BinaryMask = NDArray[np.bool_]


class ComponentF1:
    """The F1 score of flagged connected components against the true OOD ones.

    Components of at least 32 pixels count, and are matched one to one at an IoU of at least 0.25.
    """

    def __init__(self) -> None:
        self.matches = self.regions = 0

    def update(self, flagged: BinaryMask, unknown: BinaryMask, counted: BinaryMask) -> None:
        """Add one image's masks `(height, width)` of flagged, truly OOD and scored pixels."""
        predicted_ids, predicted_sizes, predicted_kept = _components(flagged, counted)
        true_ids, true_sizes, true_kept = _components(unknown, counted)
        self.regions += int(predicted_kept.sum() + true_kept.sum())
        in_both = predicted_kept[predicted_ids] & true_kept[true_ids]
        (predicted, true), intersection = np.unique(
            [predicted_ids[in_both], true_ids[in_both]], axis=1, return_counts=True
        )
        union = predicted_sizes[predicted] + true_sizes[true] - intersection
        matching = intersection >= MIN_IOU * union
        if matching.any():
            pairs = sparse.csr_array(
                (intersection[matching], (predicted[matching], true[matching]))
            )
            self.matches += int((maximum_bipartite_matching(pairs) >= 0).sum())

    def compute(self) -> float | None:
        """Return the F1 score, or None if there was no component at all."""
        return 2 * self.matches / self.regions if self.regions else None


def _components(
    mask: BinaryMask, counted: BinaryMask
) -> tuple[NDArray[np.integer], NDArray[np.integer], BinaryMask]:
    """Return each counted pixel's component id, and by id the size and whether it is scored."""
    # Label before dropping the ignored pixels, so that a ring of them cannot cut a component apart.
    ids = ndimage.label(mask, np.ones((3, 3)))[0][counted]
    sizes = np.bincount(ids)
    is_foreground = np.arange(len(sizes)) > 0
    return ids, sizes, (sizes >= MIN_PIXELS) & is_foreground
