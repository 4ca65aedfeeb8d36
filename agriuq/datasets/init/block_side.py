"""Choosing `data.block`, so that an orthomosaic's blocks suffice to calibrate on."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

import numpy as np

from agriuq.datasets.base import SPLITS, Sample
from agriuq.datasets.formats.geo import BLOCK_SIDES, LabelledMosaic
from agriuq.datasets.splits import training_splits
from agriuq.errors import UserError

_VAL_BLOCKS = (19, 9)
"""The val blocks that conformal prediction needs for 95%, as in `spray`, and 90%, in `plots`."""


def choose_block_side(mosaic: LabelledMosaic, seed: int) -> int:
    """Return the largest side that leaves 19 val blocks, or else 9, or else the smallest side.

    A side down to half of that one is preferred if 19 val blocks then show each class, as `spray`
    needs, or else if it puts each class in every split, or at least in val.
    """
    drawn = set(mosaic.rasteriser.labels.tolist()) & set(range(len(mosaic.mapping.classes)))

    @cache
    def splits(side: int) -> Mapping[str, Sequence[Sample]]:
        try:
            return training_splits(mosaic.cut(side), seed=seed)
        except UserError:  # There are too few blocks to split.
            return dict.fromkeys(SPLITS, ())

    for needed in _VAL_BLOCKS:
        largest = next((side for side in BLOCK_SIDES if len(splits(side)["val"]) >= needed), None)
        if largest is None:
            continue
        moderate = [side for side in BLOCK_SIDES if largest / 2 <= side <= largest]
        everywhere = dict.fromkeys(SPLITS, 1)
        for wish in (everywhere | {"val": _VAL_BLOCKS[0]}, everywhere, {"val": 1}):
            for side in moderate:
                parts = splits(side)
                shown = (
                    _each_label_appears(parts[name], drawn, times) for name, times in wish.items()
                )
                if len(parts["val"]) >= needed and all(shown):
                    return side
        return largest
    return BLOCK_SIDES[-1]


def _each_label_appears(samples: Iterable[Sample], labels: set[int], times: int) -> bool:
    """Tell whether each of the labels is in that many of the samples."""
    missing = Counter(dict.fromkeys(labels, times))
    for sample in samples:
        missing -= Counter(np.flatnonzero(np.bincount(sample.read_labels().ravel())).tolist())
        if not missing:
            break
    return not missing
