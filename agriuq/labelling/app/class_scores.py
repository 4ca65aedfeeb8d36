"""How much of each class a map finds and how much of it is false, in a breeder's words."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from agriuq.config.schema import IGNORE
from agriuq.datasets.base import Labels
from agriuq.metrics.confusion import ClassCounts, ConfusionMatrix
from agriuq.metrics.tallies import Tallies, bootstrap, bootstrap_interval

_FEWEST_FOR_RANGE = 5
"""The windows that must show a class, for resampling them to say how sure its score is."""
_LEAST_FOUND, _MOST_FALSE = 0.7, 0.3
_WORTH_NAMING = 0.05
"""The share of a class from which its mistakes are traced to the other class."""


@dataclass(frozen=True)
class ClassScore:
    """One class's score on some checked windows."""

    label: int
    found: float | None
    """Its recall, or None if no window has it."""
    false: float | None
    """One minus its precision, or None if the map never shows it there."""
    text: str

    @property
    def is_poor(self) -> bool:
        """Whether too little is found, or too much is false, to rely on its figures."""
        misses = self.found is not None and self.found < _LEAST_FOUND
        return misses or (self.false or 0) > _MOST_FALSE


def score_classes(pairs: Sequence[tuple[Labels, Labels]], names: Sequence[str]) -> list[ClassScore]:
    """Score each class but the background, given each window's map and its true labels."""
    matrices = np.array([_confusion(*pair, len(names)) for pair in pairs])
    return [_score(matrices, label, names) for label in range(1, len(names))]


def _confusion(predicted: Labels, labels: Labels, classes: int) -> NDArray[np.int64]:
    confusion, known = ConfusionMatrix(classes), (labels != IGNORE) & (predicted != IGNORE)
    confusion.update(predicted[known], labels[known])
    return confusion.matrix


def _score(matrices: NDArray[np.int64], label: int, names: Sequence[str]) -> ClassScore:
    """Score a class, given the windows' confusion matrices `(windows, true, predicted)`."""
    matrix, name = matrices.sum(0), names[label]
    true, mapped, right = matrix[label].sum(), matrix[:, label].sum(), matrix[label, label]
    found = float(right / true) if true else None
    false = float(1 - right / mapped) if mapped else None

    def mostly(pixels: NDArray[np.int64]) -> str:
        return names[int(np.where(np.arange(len(names)) == label, -1, pixels).argmax())]

    if found is None:
        text = f"None of these windows has {name}, so there is no telling how much of it is found."
        if mapped:
            text += (
                f" The map shows it on {_cover(mapped / matrix.sum())} of their ground all the "
                f"same, mostly on {mostly(matrix[:, label])}."
            )
        return ClassScore(label, found, false, text)
    if false is None:
        text = f"Finds none of the {name}, and takes it mostly for {mostly(matrix[label])}."
        return ClassScore(label, found, false, text)
    sentences = [f"Finds {_percent(found)} of the {name}"]
    if 1 - found >= _WORTH_NAMING:
        sentences[0] += f", and takes the rest mostly for {mostly(matrix[label])}"
    sentences.append(f"Of what it calls {name}, {_percent(false)} is something else")
    if false >= _WORTH_NAMING:
        sentences[1] += f", mostly {mostly(matrix[:, label])}"
    sentences.append(_cover_error(mapped / matrix.sum(), true / matrix.sum()))
    sentences.append(_sureness(matrices, label, name, found))
    return ClassScore(label, found, false, " ".join(f"{sentence}." for sentence in sentences))


def _cover_error(mapped: float, true: float) -> str:
    if _cover(mapped) == _cover(true):
        return f"Its cover is {_cover(mapped)}, as is yours"
    text = f"Its cover is {_cover(mapped)} where yours is {_cover(true)}"
    if mapped >= 2 * true:
        return f"{text}, which is {mapped / true:.1f} times as much"
    return f"{text}, so it shows too {'much' if mapped > true else 'little'}"


def _sureness(matrices: NDArray[np.int64], label: int, name: str, found: float) -> str:
    """Say how far the share that is found may be off, from the 95% bootstrap over the windows."""
    true, right = matrices[:, label].sum(1), matrices[:, label, label]
    showing = np.count_nonzero(true)
    if showing < _FEWEST_FOR_RANGE:
        windows = "one window has" if showing == 1 else f"{showing} windows have"
        return f"Only {windows} {name}, so this may be far off"

    def recall(tallies: Tallies) -> dict[str, Tallies]:
        true, right = tallies.T
        return {"found": ClassCounts(true, true, right).recall}

    resampled = bootstrap(np.column_stack([true, right]), recall)["found"]
    low, high = np.clip(bootstrap_interval(found, resampled) or (0, 1), 0, 1)
    if round(100 * low) == round(100 * high):
        return f"It finds about the same share in all {showing} windows with {name}"
    return f"On the whole field it probably finds {100 * low:.0f} to {high:.0%}"


def _percent(share: float) -> str:
    """Return a share in whole percent, which are 0 or 100 only if it is none or all."""
    if 0 < share < 0.01:
        return "under 1%"
    return "over 99%" if 0.99 < share < 1 else f"{share:.0%}"


def _cover(share: float) -> str:
    return f"{share:.2%}" if 0 < share < 0.01 else f"{share:.1%}"
