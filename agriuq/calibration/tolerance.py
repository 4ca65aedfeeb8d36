"""What other light, blur or noise cost a run on its validation images, and so will cost a flight.

`calibrate` changes some validation crops in each of the ways that `appearance` measures, ever more
strongly. A flight that looks different is then judged by what that much of that change has cost.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely
from numpy.typing import NDArray

from agriuq.calibration.appearance import MEASURES, Patches, appearance
from agriuq.calibration.conformal import Doubles

BROKEN_LOSS = 0.1
"""The share of its mIoU, or of a count, that a change may cost, and still leave an interval."""
CAUSES = {
    "brightness": "light",
    "contrast": "light",
    "saturation": "colour",
    "green": "colour",
    "warmth": "colour",
    "sharpness": "blur",
    "grain": "noise",
    "blockiness": "noise",
}
"""The flag that a change in each measure gives."""
_USUAL_DEVIATIONS = 2.5
"""How far a measure may lie from the validation images' mean, in their standard deviations."""
_LEAST_MARGINS = [0.05 if name in ("green", "warmth", "blockiness") else 0.15 for name in MEASURES]
"""How far it may lie in any case, which is further for those that the plants in view move too."""
_BY_CLASS = "scales", "drifts", "count_drifts", "count_scatters"
_NOVELTY_HEADROOM = 1.25
_WIDESPREAD = 0.25
_NEIGHBOURS = 9
"""The patches that are pooled to tell how one place looks, so that its plants do not decide."""


@dataclass(frozen=True, eq=False)
class ChangeCost:
    """What the change in each of the `MEASURES` is expected to cost in one area."""

    losses: Doubles
    """The shares of the mIoU that are lost, `(measures,)`. A change that was never tried has 1."""
    novel: Doubles
    """The shares of the pixels that become novel, harmful or not, `(measures,)`."""
    scales: Doubles
    """Each class's error scale before a change, over that after it, `(measures, classes)`."""
    drifts: Doubles
    """How far a change moves each class's cover, over its error scale, `(measures, classes)`."""
    count_drifts: Doubles
    """The share by which it moves each class's count everywhere, `(measures, classes)`."""
    count_scatters: Doubles
    """The variance that it adds to that count besides, for each plant, `(measures, classes)`."""

    @classmethod
    def none(cls, classes: int) -> "ChangeCost":
        """Return the cost of no change."""
        shape = len(MEASURES), classes
        losses, novel = np.zeros((2, len(MEASURES)))
        return cls(losses, novel, np.ones(shape), *np.zeros((3, *shape)))

    @classmethod
    def mean(cls, costs: Sequence["ChangeCost"]) -> "ChangeCost":
        """Return the cost of an area that is made of equal parts with those costs."""
        arrays = zip(*(vars(cost).values() for cost in costs), strict=True)
        return cls(*(np.mean(each, axis=0) for each in arrays))

    @property
    def breaks_model(self) -> bool:
        """Whether the changes together cost too much for any interval."""
        return bool(self.losses.sum() > BROKEN_LOSS)

    def added_quantiles(self, quantiles: Doubles) -> Doubles:
        """Return what each change adds to the quantiles `(classes,)`, as `(measures, classes)`.

        An error after a change is at most the error before it, plus how far the cover has moved.
        Where the model grows unsure, its intervals widen by themselves, and need nothing added.
        """
        return np.asarray((quantiles * (self.scales - 1) + self.drifts).clip(0))


@dataclass(frozen=True, eq=False)
class Tolerance:
    """How the validation images look, and what each trial of a change has cost on them.

    The fields' names are the saved tensors' names. Trials of one change come in order of strength.
    """

    looks: Doubles
    """Each validation image's `appearance`, `(images, measures)`."""
    novel_fractions: Doubles
    """Each one's share of novel pixels, which is high in the check windows of a novel flight."""
    measures: NDArray[np.int64]
    """The index of the measure that each trial has changed, `(trials,)`."""
    offsets: Doubles
    """How far it has moved that measure, up or down, `(trials,)`."""
    losses: Doubles
    novel: Doubles
    scales: Doubles
    drifts: Doubles
    count_drifts: Doubles | None = None
    count_scatters: Doubles | None = None
    """These six are as in `ChangeCost`, with a row for each trial. Two may be `NOT_MEASURED`."""

    @property
    def covered_novelty(self) -> float:
        """The share of novel pixels up to which an area is like the validation images."""
        return _NOVELTY_HEADROOM * float(np.quantile(self.novel_fractions, 0.9))

    def cost(self, look: Doubles) -> ChangeCost:
        """Return the cost of an `appearance`, by interpolating between the trials."""
        cost = ChangeCost.none(self.scales.shape[1])
        offsets = look - self.looks.mean(0)
        margins = np.maximum(_USUAL_DEVIATIONS * self.looks.std(0), _LEAST_MARGINS)
        for measure in np.flatnonzero(np.abs(offsets) > margins):
            offset = offsets[measure]
            tried = (self.measures == measure) & (self.offsets * offset > 0)
            if not tried.any():  # A sharper or a cleaner image does no harm.
                continue
            steps = np.maximum.accumulate(np.abs([0, *self.offsets[tried]]))
            losses = np.maximum.accumulate([0, *self.losses[tried]])
            cost.losses[measure] = np.interp(abs(offset), steps, losses, right=1)
            cost.novel[measure] = np.interp(abs(offset), steps, [0, *self.novel[tried]])
            for name in _BY_CLASS:
                found, trials = getattr(cost, name), getattr(self, name)
                if trials is not None:
                    columns = np.vstack([found[measure], trials[tried]]).T
                    found[measure] = [np.interp(abs(offset), steps, column) for column in columns]
        return cost


@dataclass(frozen=True, eq=False)
class ChangeMap:
    """The cost of one input's changes from place to place, since a cloud or a gust is local."""

    classes: int
    centres: Doubles
    """The columns and rows of the places, `(places, 2)`. There are none if nothing is known."""
    costs: Sequence[ChangeCost]

    @classmethod
    def of(cls, tolerance: Tolerance, patches: Patches) -> "ChangeMap":
        """Return the costs around each of an input's patches."""
        costs = []
        for centre in patches.centres:
            nearest = np.argsort(np.hypot(*(patches.centres - centre).T), stable=True)
            costs.append(tolerance.cost(appearance(patches.statistics[nearest[:_NEIGHBOURS]])))
        return cls(tolerance.scales.shape[1], patches.centres, costs)

    def widespread(self) -> ChangeCost:
        """Return the whole input's cost, without the drift from changes in a small part of it.

        Some places of any field look unusual for what grows there. Their losses still count.
        """
        cost = self.within()
        changed = np.sum([place.drifts.any(1) for place in self.costs], axis=0)
        is_widespread = np.reshape(changed >= _WIDESPREAD * len(self.costs), (-1, 1))
        scales = np.where(is_widespread, cost.scales, 1)
        return replace(cost, scales=scales, drifts=is_widespread * cost.drifts)

    def within(self, outline: shapely.Geometry | None = None) -> ChangeCost:
        """Return the cost in an outline, or at the nearest place to it, or in the whole input."""
        if not self.costs:
            return ChangeCost.none(self.classes)
        if outline is None:
            return _pooled(self.costs)
        distances = shapely.distance(outline, shapely.points(self.centres))
        nearest = np.flatnonzero(distances == distances.min())
        return _pooled([self.costs[place] for place in nearest.tolist()])


def _pooled(costs: Sequence[ChangeCost]) -> ChangeCost:
    """Return the cost of some places, whose counts suffer only from a change that many show.

    The validation images had their few unusual places too, and the counts' errors include those.
    """
    cost = ChangeCost.mean(costs)
    changed = np.mean([(c.count_drifts + c.count_scatters).any(1) for c in costs], axis=0)
    is_widespread = (changed >= _WIDESPREAD)[:, None]
    drifts, scatters = is_widespread * cost.count_drifts, is_widespread * cost.count_scatters
    return replace(cost, count_drifts=drifts, count_scatters=scatters)
