"""A model's accuracy on a project's checked windows, with its intervals."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from agriuq.config.schema import IGNORE
from agriuq.datasets.base import Labels
from agriuq.metrics.scores import Scorer
from agriuq.metrics.tallies import bootstrap, bootstrap_interval, tally, tally_scores
from agriuq.uncertainty import Prediction

_TITLES = {"miou": "mIoU", "accuracy": "Pixel accuracy"}
_FEWEST_FOR_INTERVAL = 5


@dataclass(frozen=True)
class WindowScore:
    """One score over the checked windows."""

    title: str
    value: float
    interval: tuple[float, float] | None
    """Its 95% bootstrap interval, unless the windows are too few for one."""


def score_windows(pairs: Iterable[tuple[Prediction, Labels]]) -> Sequence[WindowScore]:
    """Return the scores of each window's prediction against its labels, as `evaluate` would."""
    rows = []
    for prediction, labels in pairs:
        p = np.nan_to_num(prediction.probabilities)
        valid = np.where(prediction.valid, labels, np.uint8(IGNORE))
        scorer = Scorer(len(p))
        scorer.update(p, valid)
        rows.append(tally(scorer, p[None], valid))
    if not rows:
        return []
    tallies = np.array(rows)
    values = {name: float(value) for name, value in tally_scores(tallies.sum(0)).items()}
    resampled = bootstrap(tallies) if len(rows) >= _FEWEST_FOR_INTERVAL else None
    return [
        WindowScore(
            title,
            values[name],
            bootstrap_interval(values[name], resampled[name]) if resampled else None,
        )
        for name, title in _TITLES.items()
        if np.isfinite(values[name])
    ]
