"""Choosing the places, or the photos, that would tell the most."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from agriuq.calibration.conformal import Doubles
from agriuq.field.cells import CellGrid
from agriuq.field.map_reader import MapReader
from agriuq.uncertainty import Floats

_LIKENESS_COST = 0.5
"""What a place loses of its worth by being just like a chosen one."""
_WORTH_A_MENTION = 0.1


@dataclass(frozen=True, eq=False)
class ScoutCandidates:
    """Sums over the pixels of each."""

    counts: Floats
    """`(candidates, classes)`."""
    expected_errors: Floats
    """Of 1 − confidence, by the class that was predicted: the wrong pixels that are expected."""
    novel: Floats

    @classmethod
    def read(
        cls, maps: MapReader, cells: CellGrid, classes: int, title: str | None = None
    ) -> "ScoutCandidates":
        counts, expected_errors, novel = cells.zeros(classes), cells.zeros(classes), cells.zeros()
        for block in maps.blocks(title):
            labels, doubt = maps.classes(block), 1 - maps.band("confidence", block)
            cells.add(novel, block, maps.novel(block))
            for label in range(classes):
                if (here := labels == label).any():
                    cells.add(counts[label], block, here)
                    cells.add(expected_errors[label], block, doubt * here)
        return cls(
            counts.reshape(classes, -1).T, expected_errors.reshape(classes, -1).T, novel.ravel()
        )

    @classmethod
    def join(cls, parts: Sequence["ScoutCandidates"]) -> "ScoutCandidates":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    @property
    def pixels(self) -> Doubles:
        return np.asarray(self.counts.sum(1))

    def shares(self, index: int) -> tuple[float, float]:
        """That may be wrong, and that is novel."""
        pixels = self.counts[index].sum()
        return float(self.expected_errors[index].sum() / pixels), float(self.novel[index] / pixels)

    def reason(self, index: int, names: Sequence[str]) -> str:
        wrong, novel = self.shares(index)
        # The background borders on everything, so naming it says little.
        doubted = names[1 + int(self.expected_errors[index, 1:].argmax())]
        about = f", mostly near {doubted}" if self.expected_errors[index, 1:].any() else ""
        unsure = f"Uncertain: about {wrong:.1%} of it may be wrong{about}."
        if novel < _WORTH_A_MENTION:
            return unsure
        return f"Novel: {novel:.0%} of it is unlike the training data. {unsure}"

    def choose(
        self, count: int, areas: Doubles, spots: NDArray[np.integer] | None = None
    ) -> list[int]:
        """Greedily, the best first. `spots` are where they lie, in cells, to spread them out."""
        (left,) = np.nonzero(self.pixels)
        if not len(left):
            return []
        wrong, novel = (
            self.expected_errors[left].sum(1) / areas[left],
            self.novel[left] / areas[left],
        )
        worth = wrong / max(wrong.max(), 1e-12) + novel + 1e-12
        looks = np.column_stack([self.counts[left], self.expected_errors[left], self.novel[left]])
        looks = np.sqrt(looks / self.pixels[left, None])
        looks /= np.maximum(looks.std(0), 1e-3)
        # Spread evenly, each would have a square of twice this side.
        reach = max(np.sqrt(len(left) / count) / 2, 1)
        likeness, room = np.zeros(len(left)), np.ones(len(left))
        chosen: list[int] = []
        while len(chosen) < count and room.any():
            best = int(np.argmax(worth * room * (1 - _LIKENESS_COST * likeness)))
            chosen.append(int(left[best]))
            likeness = np.maximum(likeness, np.exp(-np.square(looks - looks[best]).mean(1)))
            room[best] = 0
            if spots is not None:
                away = np.linalg.norm(spots[left] - spots[left[best]], axis=1)
                room = np.minimum(room, np.square(away / reach))
        return chosen
