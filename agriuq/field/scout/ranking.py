"""Active learning: ranking places or photos by uncertainty, novelty and diversity."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from agriuq.calibration.conformal import Doubles
from agriuq.field.cells import CellGrid
from agriuq.field.map_reader import MapReader
from agriuq.geo.vector_writing import Column, as_column
from agriuq.uncertainty import Floats

_SIMILARITY_PENALTY = 0.5
"""The share of its score that a candidate loses by being identical to one already chosen."""
_MIN_NOVEL_SHARE = 0.1
"""The out-of-distribution share from which a candidate's reason mentions it."""


@dataclass(frozen=True, eq=False)
class ScoutCandidates:
    """The places or photos to choose from, each described by sums over its pixels."""

    counts: Floats
    """The pixels predicted as each class: `(candidates, classes)`."""
    expected_errors: Floats
    """The sum of 1 − confidence by predicted class: `(candidates, classes)`."""
    novel: Floats
    """The out-of-distribution pixels: `(candidates,)`."""

    @classmethod
    def read(
        cls, maps: MapReader, cells: CellGrid, classes: int, title: str | None = None
    ) -> "ScoutCandidates":
        """Sum the maps over a grid, with one candidate for each cell in row-major order.

        `classes` is the number of classes. With a `title`, a progress bar is shown.
        """
        counts = cells.zeros(classes)
        expected_errors = cells.zeros(classes)
        novel = cells.zeros()
        for block in maps.blocks(title):
            labels = maps.classes(block)
            error_probability = 1 - maps.band("confidence", block)
            cells.add(novel, block, maps.novel(block))
            for label in range(classes):
                in_class = labels == label
                if in_class.any():
                    cells.add(counts[label], block, in_class)
                    cells.add(expected_errors[label], block, error_probability * in_class)
        return cls(
            counts=counts.reshape(classes, -1).T,
            expected_errors=expected_errors.reshape(classes, -1).T,
            novel=novel.ravel(),
        )

    @classmethod
    def join(cls, parts: Sequence["ScoutCandidates"]) -> "ScoutCandidates":
        """Concatenate several sets of candidates."""
        return cls(
            counts=np.concatenate([part.counts for part in parts]),
            expected_errors=np.concatenate([part.expected_errors for part in parts]),
            novel=np.concatenate([part.novel for part in parts]),
        )

    @property
    def pixels(self) -> Doubles:
        """The number of valid pixels of each candidate: `(candidates,)`."""
        return np.asarray(self.counts.sum(1))

    def shares(self, index: int) -> tuple[float, float]:
        """Return a candidate's expected error rate and its out-of-distribution share."""
        pixels = self.counts[index].sum()
        return float(self.expected_errors[index].sum() / pixels), float(self.novel[index] / pixels)

    def reason(self, index: int, names: Sequence[str]) -> str:
        """Say in words why a candidate is worth checking, given the class `names`."""
        wrong, novel = self.shares(index)
        # The background borders on everything, so naming it says little.
        least_certain = names[1 + int(self.expected_errors[index, 1:].argmax())]
        about = f", mostly near {least_certain}" if self.expected_errors[index, 1:].any() else ""
        unsure = f"Uncertain: about {wrong:.1%} of it may be wrong{about}."
        if novel < _MIN_NOVEL_SHARE:
            return unsure
        return f"Novel: {novel:.0%} of it is unlike the training data. {unsure}"

    def columns(self, chosen: Sequence[int], names: Sequence[str]) -> dict[str, Column]:
        """Return the columns that say why each of the chosen candidates was chosen."""
        wrong, novel = np.array([self.shares(index) for index in chosen]).T.round(4)
        return {
            "reason": as_column([self.reason(index, names) for index in chosen], object),
            "expected_error": as_column(wrong),
            "novel_fraction": as_column(novel),
        }

    def choose(
        self, count: int, areas: Doubles, spots: NDArray[np.integer] | None = None
    ) -> list[int]:
        """Greedily choose up to `count` candidates, and return their indices, the best first.

        A candidate's score is its expected errors and its out-of-distribution pixels, each divided
        by its entry of `areas`. The score falls with the similarity to those already chosen. If
        `spots` gives each one's row and column of cells `(candidates, 2)`, it also falls near them,
        which spreads the choice over the field.
        """
        (valid,) = np.nonzero(self.pixels)
        if not len(valid):
            return []
        wrong = self.expected_errors[valid].sum(1) / areas[valid]
        novel = self.novel[valid] / areas[valid]
        scores = wrong / max(wrong.max(), 1e-12) + novel + 1e-12
        features = np.column_stack(
            [self.counts[valid], self.expected_errors[valid], self.novel[valid]]
        )
        features = np.sqrt(features / self.pixels[valid, None])
        features /= np.maximum(features.std(0), 1e-3)
        # If the choice were spread evenly, neighbours would lie twice this far apart.
        radius = max(np.sqrt(len(valid) / count) / 2, 1)
        similarity = np.zeros(len(valid))
        spacing = np.ones(len(valid))  # 0 for the chosen, rising to 1 with the distance from them.
        chosen: list[int] = []
        while len(chosen) < count and spacing.any():
            best = int(np.argmax(scores * spacing * (1 - _SIMILARITY_PENALTY * similarity)))
            chosen.append(int(valid[best]))
            similarity = np.maximum(
                similarity, np.exp(-np.square(features - features[best]).mean(1))
            )
            spacing[best] = 0
            if spots is not None:
                distances = np.linalg.norm(spots[valid] - spots[valid[best]], axis=1)
                spacing = np.minimum(spacing, np.square(distances / radius))
        return chosen
