"""All that was measured for one run of a comparison."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agriuq.digests import digest
from agriuq.evaluation.compare.cost import Cost
from agriuq.evaluation.counts import count_tallies
from agriuq.evaluation.robustness.findings import RobustnessResults, cell_folder
from agriuq.evaluation.robustness.suite import CLEAN
from agriuq.evaluation.saved import SavedEvaluation
from agriuq.metrics.counts import count_scores
from agriuq.metrics.tallies import Tallies, bootstrap, label_counts


@dataclass(frozen=True)
class ShiftStudy:
    """A run's robustness study, with the full evaluation behind each of its rows."""

    results: RobustnessResults
    unshifted: SavedEvaluation
    """The scores of the study's own images, which may be fewer or smaller than the split's."""
    metrics: Mapping[tuple[str, int], Mapping[str, Any]]
    """The content of `metrics.json` at each shift and severity."""

    @classmethod
    def read(cls, folder: Path) -> "ShiftStudy":
        """Read the folder that `robustness` wrote, or raise a `UserError`."""
        results = RobustnessResults.read(folder)

        def evaluation(shift: str, severity: int) -> SavedEvaluation:
            return SavedEvaluation.read(cell_folder(folder / results.cells, shift, severity))

        cells = [(row["shift"], row["severity"]) for row in results.rows[1:]]
        metrics = {cell: evaluation(*cell).metrics for cell in cells}
        return cls(results, evaluation(CLEAN, 0), metrics)

    @property
    def levels(self) -> dict[tuple[str, int], str]:
        """The strength of each shift and severity in words, such as `σ 3 px`."""
        return {(row["shift"], row["severity"]): row["level"] for row in self.results.rows[1:]}


@dataclass(frozen=True)
class ComparedRun:
    """One run in a comparison: its evaluation, and whatever else was measured for it."""

    name: str
    scored: SavedEvaluation
    varied: Mapping[str, str] = field(default_factory=dict)
    """The value of each varied config key, if the run is a cell of a sweep."""
    setting: str = ""
    """The name that the run shares with those that differ from it only in their seed."""
    cost: Cost | None = None
    intruders: float | None = None
    """The mean number of intruder dimensions in a layer, for low-rank methods."""
    shifted: ShiftStudy | None = None
    ood: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """The content of `ood.json`, by the name of each set of foreign images."""

    @property
    def seed(self) -> int:
        """The seed with which the run was trained."""
        return self.scored.provenance.config.seed

    @property
    def images(self) -> str:
        """A digest that is equal for runs that were scored on the same clean images."""
        return _images_digest(self.scored)

    @property
    def shifted_images(self) -> str | None:
        """A digest that is equal for runs whose images were cropped and altered alike."""
        if self.shifted is None:
            return None
        results = self.shifted.results
        images = _images_digest(self.shifted.unshifted)
        return digest(images=images, seed=results.seed, side=results.side)

    def score(self, name: str) -> float | None:
        """Return the score called `name`, or None if it could not be measured."""
        metrics = self.scored.metrics
        group, _, key = name.partition("_")
        value: float | None = (
            metrics.get(group, {}).get(key) if group in ("foreground", "count") else metrics[name]
        )
        return value

    def resampled(self) -> dict[str, Tallies]:
        """Return each score's bootstrap distribution, by the names that `score` takes."""
        scored = self.scored
        counts = bootstrap(count_tallies(scored.metrics, scored.provenance.images), count_scores)
        named = {f"count_{name}": values for name, values in counts.items()}
        return {**bootstrap(scored.tallies), **named}

    @property
    def labelled_plants(self) -> list[tuple[str, str, int]]:
        """The image, the class and the number of labelled plants of each count that was scored."""
        rows = self.scored.metrics.get("count", {}).get("per_image", [])
        return [(row["image"], row["class"], row["labelled"]) for row in rows]


def _images_digest(scored: SavedEvaluation) -> str:
    """Return a digest of the images' names and label counts, as two datasets can share names."""
    return digest(names=scored.provenance.images, labels=label_counts(scored.tallies).tolist())
