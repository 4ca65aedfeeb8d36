"""Dense pseudo-labels for a training on strokes, from a probe that is fitted to those strokes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from agriuq.config.projects import TOKENS
from agriuq.config.schema import IGNORE, Config
from agriuq.datasets.base import Example, Labels, Sample, SampleLabels, WeakLabels
from agriuq.datasets.check.checks import DatasetReport, Keep
from agriuq.datasets.fingerprint import count_labels
from agriuq.datasets.instances import Instances
from agriuq.geo.source import Valid, visible
from agriuq.geo.vegetation import (
    PLANT,
    SOIL,
    Greenness,
    NoSplitError,
    find_doubtful_range,
)
from agriuq.geo.white_balance import find_green_gain, with_gains
from agriuq.hardware import Hardware
from agriuq.progress import track
from agriuq.training.propagation.probe import (
    BlockFeatures,
    BlockPoints,
    FeatureExtractor,
    Probe,
    fit_probe,
)
from agriuq.uncertainty import Floats

_LEAST_CONFIDENCE = 0.6
_MEASURED_BLOCKS = 96
_LEAST_AGREEMENT = 0.7
"""The share of both the soil's and the plants' strokes that an unasked draft must agree with."""


@dataclass(frozen=True, eq=False)
class _Block:
    """A training block with its labels and its features."""

    sample: Sample
    example: Example
    weak: WeakLabels
    features: BlockFeatures


def propagate_strokes(
    report: DatasetReport, config: Config, hardware: Hardware, keep: Keep
) -> DatasetReport:
    """Return the report with pseudo-labels on its training blocks, each of which `keep` is given.

    Strokes keep their own classes, and what the probe is unsure of is ignored. The index still
    describes the strokes themselves.
    """
    classes = len(report.dataset.classes)
    extractor = FeatureExtractor(config.model, hardware, Path(config.data.root, TOKENS))
    blocks = _read_blocks(report.splits["train"], extractor)
    probe = _fit(blocks, classes)
    if probe is None:
        return report
    samples, counts = [], []
    for block in blocks:
        p = probe.predict(block.features)
        labels = np.where(p.max(0) >= _LEAST_CONFIDENCE, p.argmax(0), IGNORE).astype(np.uint8)
        np.copyto(labels, block.weak.strokes, where=block.weak.painted)
        labels[~block.example.valid] = IGNORE
        samples.append(
            replace(block.sample, read=partial(_read_copy, labels, block.example.instances))
        )
        counts.append(count_labels(labels, classes))
        keep(samples[-1], replace(block.example, labels=labels))
    return replace(
        report,
        splits={**report.splits, "train": samples},
        counts={**report.counts, "train": np.array(counts)},
    )


def probe_for(samples: Sequence[Sample], classes: int, extractor: FeatureExtractor) -> Probe | None:
    """Fit a probe to some blocks. Labels that are not weak count as strokes."""
    return _fit(_read_blocks(samples, extractor), classes)


def _read_copy(labels: Labels, instances: Instances | None) -> SampleLabels:
    return SampleLabels(labels.copy(), instances)


def _read_blocks(samples: Sequence[Sample], extractor: FeatureExtractor) -> list[_Block]:
    blocks = []
    for sample in track("Spreading the strokes", samples):
        example = sample.load()
        if sample.read_weak:
            weak = sample.read_weak()
        else:
            no_draft = np.full_like(example.labels, IGNORE)
            weak = WeakLabels(example.labels, example.labels != IGNORE, no_draft)
        blocks.append(_Block(sample, example, weak, extractor.extract(example)))
    return blocks


def _fit(blocks: Sequence[_Block], classes: int) -> Probe | None:
    points = [
        BlockPoints.draw(block.sample.name, block.features, weak, block.example.valid)
        for block, weak in zip(blocks, _with_draft(blocks), strict=True)
    ]
    return fit_probe(points, classes)


def _with_draft(blocks: Sequence[_Block]) -> list[WeakLabels]:
    """Return the blocks' labels, with a draft from excess green if they have none and it fits.

    It fits if the first class is painted on its soil, and the others on its plants.
    """
    given = [block.weak for block in blocks]
    if any((weak.draft != IGNORE).any() for weak in given):
        return given

    def colours(block: _Block) -> tuple[Floats, Valid]:
        return np.divide(visible(block.example.pixels), 255, dtype=np.float32), block.example.valid

    measured = blocks[:: 1 + len(blocks) // _MEASURED_BLOCKS]
    green_gain = find_green_gain(map(colours, measured))

    def greenness(block: _Block) -> Greenness:
        rgb, valid = colours(block)
        return Greenness.of("exg", with_gains(rgb, (1, green_gain, 1)), valid)

    try:
        doubtful = find_doubtful_range("exg", [greenness(block) for block in measured])
    except NoSplitError:
        return given
    drafted = [replace(block.weak, draft=greenness(block).labels(doubtful)) for block in blocks]
    pairs = np.zeros((2, 2))
    for weak in drafted:
        both = (weak.strokes != IGNORE) & (weak.draft != IGNORE)
        codes = 2 * (weak.strokes[both] != SOIL) + weak.draft[both]
        pairs += np.bincount(codes, minlength=4).reshape(2, 2)
    agrees = all(pairs[kind, kind] > _LEAST_AGREEMENT * pairs[kind].sum() for kind in (SOIL, PLANT))
    return drafted if agrees else given
