"""Whether flagged regions are the unknown plants, counted as objects and not as pixels."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, sparse
from scipy.sparse.csgraph import maximum_bipartite_matching

MIN_IOU, MIN_PIXELS = 0.25, 32
BinaryMask = NDArray[np.bool_]


class ComponentF1:
    """Connected regions of at least 32 pixels, matched one to one at an IoU of at least 0.25."""

    def __init__(self) -> None:
        self.matches = self.regions = 0

    def update(self, flagged: BinaryMask, unknown: BinaryMask, counted: BinaryMask) -> None:
        # Regions are found before the ignored pixels go: a ring of those must not cut one apart.
        found, true = (ndimage.label(m, np.ones((3, 3)))[0][counted] for m in (flagged, unknown))
        sizes = [np.bincount(labels) for labels in (found, true)]
        real = [(size >= MIN_PIXELS) & (np.arange(len(size)) > 0) for size in sizes]
        self.regions += int(real[0].sum() + real[1].sum())
        both = real[0][found] & real[1][true]
        (a, b), shared = np.unique([found[both], true[both]], axis=1, return_counts=True)
        near = shared >= MIN_IOU * (sizes[0][a] + sizes[1][b] - shared)
        if near.any():
            pairs = sparse.csr_array((shared[near], (a[near], b[near])))
            self.matches += int((maximum_bipartite_matching(pairs) >= 0).sum())

    def compute(self) -> float | None:
        """The F1 score, or None without any region."""
        return 2 * self.matches / self.regions if self.regions else None
