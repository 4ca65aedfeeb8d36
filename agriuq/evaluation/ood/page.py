"""The page that `ood` writes, and its figures."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb

from agriuq.config.schema import Config
from agriuq.evaluation.ood.experiments import Histogram, OodExperiment
from agriuq.evaluation.ood.images import DECOY, OUT_OF_DISTRIBUTION
from agriuq.geo.thumbnails import Thumbnails
from agriuq.reporting.figures import (
    aspect,
    new_figure,
    show_marks,
    show_novelty,
    show_picture,
    show_score,
    show_uncertainty,
)
from agriuq.reporting.html import embed, write_page
from agriuq.reporting.painting import ACCENT, WARNING
from agriuq.run.saved_run import Run

_AXIS_LABELS = {
    "novelty": "novelty",
    "ddu": "−log density",
    "epistemic": "log₁₀ nats",
    "variance": "log₁₀ variance",
    "total": "log₁₀ nats",
    "aleatoric": "log₁₀ nats",
    "confidence": "log₁₀ (1 − confidence)",
}
_SMALLEST, _BINS, _COLUMNS = 1e-8, 40, 4


def write_report(
    path: Path,
    run: Run,
    config: Config,
    experiments: Mapping[str, OodExperiment],
    results: dict[str, Any],
) -> None:
    """Write the HTML report of the experiments that have metrics, given `ood.json`'s content."""
    shown = {name: experiment for name, experiment in experiments.items() if experiment.detected}
    max_entropy = math.log(len(run.class_names))
    examples = {}
    for name, experiment in shown.items():
        examples[name] = [_example(maps, max_entropy) for maps in experiment.examples]
    write_page(
        path,
        "evaluation/ood/page.html",
        name=run.path.resolve().name,
        config=config,
        results=results,
        units={name: experiment.unit for name, experiment in shown.items()},
        histograms={name: _histograms(experiment) for name, experiment in shown.items()},
        examples=examples,
    )


def _histograms(experiment: OodExperiment) -> str:
    """Return a data URI of a figure with a panel of histograms for each score."""
    with new_figure(10.5, 4.4) as figure:
        grid = figure.subplots(2, _COLUMNS).flatten()
        for axes, (name, histogram) in zip(grid, experiment.histograms.items(), strict=False):
            _histogram(axes, histogram, _AXIS_LABELS[name].startswith("log"))
            auroc = experiment.detected[name]["auroc"]
            axes.set(title=f"{name}: AUROC {auroc:.3f}", xlabel=_AXIS_LABELS[name])
        for axes in grid[::_COLUMNS]:
            axes.set_ylabel(f"share of {experiment.unit}")
        for axes in grid[len(experiment.histograms) :]:
            axes.set_axis_off()
        grid[-1].legend(*grid[0].get_legend_handles_labels(), loc="center", fontsize=11)
        return embed(figure)


def _histogram(axes: Axes, histogram: Histogram, logarithmic: bool) -> None:
    """Draw one score's in-distribution and OOD histograms, each normalised to a sum of 1."""
    values, counts = histogram
    values = np.log10(np.maximum(values, _SMALLEST), dtype=float) if logarithmic else values
    shares = counts / counts.sum(1, keepdims=True)
    # The outermost half percent joins the end bins, so that a few outliers do not set the scale.
    ends = np.quantile(values, [0.005, 0.995], weights=shares.sum(0), method="inverted_cdf")
    edges = np.histogram_bin_edges(ends.astype(float), _BINS)
    labels = ("in-distribution", "OOD")
    for share, label, colour in zip(shares, labels, (ACCENT, WARNING), strict=True):
        heights = np.histogram(values.clip(*ends), edges, weights=share)[0]
        axes.stairs(heights, edges, fill=True, color=colour, alpha=0.6, label=label)


def _example(maps: Thumbnails, max_entropy: float) -> str:
    """Return a data URI of one test image beside its true OOD pixels and its score maps."""
    kinds = maps["kinds"]
    with new_figure(10, 6.1 * aspect(*kinds.shape) + 0.6) as figure:
        (image, truth, novelty), (total, epistemic, density) = figure.subplots(2, 3)
        show_picture(image, maps["image"], "Image")
        show_marks(truth, maps["image"], kinds == OUT_OF_DISTRIBUTION, "Out-of-distribution (OOD)")
        decoys = kinds == DECOY
        if decoys.any():
            truth.imshow(np.where(decoys[..., None], [*to_rgb(ACCENT), 1], 0))
            truth.set_title("OOD (orange) and decoys (green)")
        show_uncertainty(total, maps["total"], "Total uncertainty", max_entropy)
        show_uncertainty(epistemic, maps["epistemic"], "Epistemic uncertainty")
        for axes in (novelty, density):
            axes.set_axis_off()
        if "novelty" in maps:
            show_novelty(novelty, maps["novelty"])
        if "ddu" in maps:
            show_score(density, maps["ddu"], "DDU: −log density")
        return embed(figure, "jpeg")
