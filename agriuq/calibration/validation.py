"""The one pass over the validation images from which a calibration is fitted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from agriuq.calibration.appearance import Patches
from agriuq.calibration.conformal import (
    NODATA_BYTE,
    ConformalCalibration,
    Doubles,
    Evidence,
    as_evidence,
    centre_and_scale,
    cover_sums,
)
from agriuq.calibration.count_trial import CountTrial
from agriuq.config.schema import IGNORE
from agriuq.counting.fitting import CountCalibration
from agriuq.datasets.base import Example, Labels, Sample, median_gsd
from agriuq.datasets.splits import NothingLabelledError, SplitSelection
from agriuq.geo.source import ImageSource
from agriuq.inference.predictor import Predictor
from agriuq.inference.sliding_window import Tile, blend, predict_tiles
from agriuq.models.heads import apply_temperature
from agriuq.progress import track, warn
from agriuq.seeds import named_generator
from agriuq.uncertainty import Floats

_MAX_PROBABILITIES = 24_000_000
_BLENDED = "probabilities", "novelty", "centres"
_LEAST_GAP, _LEAST_RATIO = 0.1, 10
"""An outlier's least error in cover, and its least nonconformity score over the class's median."""
_MOST_NAMED = 3


@dataclass(frozen=True, eq=False)
class MemberLogProbs:
    """Each member's log-probabilities for some labelled pixels, before tiles are blended.

    Tiles overlap, so a pixel has one entry for each tile that holds it.
    """

    log_p: Tensor
    """The log-probabilities, `(members, 1, classes, entries)`."""
    pixels: Tensor
    """Each entry's index into `labels`, `(entries,)`."""
    weights: Tensor
    """Each entry's blending weight, `(entries,)`."""
    labels: Labels
    """The true class of each pixel, `(pixels,)`."""
    conformal: ConformalCalibration | None = None
    """The conformal errors in cover, measured on all pixels whose cover is labelled, if any."""
    measured: Sequence[Sample] = ()
    """The images that those errors are of, in their order."""
    counts: Mapping[int, CountCalibration] = field(default_factory=dict)
    """The fit and the errors in count, for each class that has instances."""
    highest_counted: Doubles | None = None
    """The highest `centre_and_scale` of the images that have instances, `(2, classes)`."""
    only_counted: Mapping[Sample, Doubles] = field(default_factory=dict)
    """The images that have points but no cover, each with its points of each class."""
    novel_fractions: Sequence[float] = ()
    """Each measured or counted image's share of out-of-distribution pixels."""
    looks: Sequence[Doubles] = ()
    """The `appearance` of each image that has enough data to tell."""
    ground_resolution: float | None = None
    """The images' median ground sampling distance (GSD), if it is known of all."""

    def probabilities(self, temperature: float) -> Floats:
        """Return the probabilities `(classes, pixels)` that `predict` gives at a temperature.

        Each member is temperature-scaled, then the members are averaged, then the tiles are
        blended.
        """
        p = sum(apply_temperature(member, temperature)[0].exp() for member in self.log_p)
        sums = torch.zeros(self.log_p.shape[2], len(self.labels))
        sums.index_add_(1, self.pixels, p * self.weights)
        return (sums / sums.sum(0)).numpy()


def predict_validation(
    predictor: Predictor, selection: SplitSelection, are_windows: bool = False
) -> MemberLogProbs:
    """Predict on every labelled pixel or, where those are too many to hold, a seeded sample."""
    labelled = sum(int((sample.read_labels() != IGNORE).sum()) for sample in selection.samples)
    size = labelled * predictor.backend.member_count * len(predictor.class_names)
    share = _MAX_PROBABILITIES / max(size, 1)
    views: list[_View] = []
    labels: list[Labels] = []
    conformal: ConformalCalibration | None = None
    resolutions, measured, looks, novel_fractions = [], [], [], []
    counting = CountTrial(predictor, selection.samples, are_windows)
    only_counted, counted_estimates = {}, []
    classes = len(predictor.class_names)
    count = 0
    for sample in track("Calibrating", selection.samples):
        example = sample.load()
        resolutions.append(example.ground_resolution)
        draws = named_generator(0, sample.name).random(example.labels.shape, np.float32)
        chosen = np.asarray((example.labels != IGNORE) & (draws < share))
        if predictor.task == "classification":
            if chosen:
                views.append(_photo_view(predictor, example, count))
        elif (example.labels != IGNORE).any() or example.counted_area.any():
            source = example.source
            tile_views, maps = _tile_views(predictor, source, chosen, count)
            views += tile_views
            novel_fractions.append(maps.novel_fraction)
            seen = predictor.scale_for(source), predictor.gains(source)
            looks.append(Patches.of(source, *seen).look)
            if predictor.run.manifest.has_cover and (example.labels != IGNORE).any():
                errors = ConformalCalibration.of(maps.evidence, example.labels)
                conformal = conformal + errors if conformal else errors
                measured.append(sample)
            elif example.instances:
                points = np.bincount(example.instances.classes, minlength=classes)
                only_counted[sample] = points[:classes].astype(float)
            area = example.counted_area
            if area.any():
                counting.add(sample, example, maps.evidence.argmax(0), maps.centres)
                counted_estimates.append(centre_and_scale(cover_sums(maps.evidence[:, area])))
        labels.append(example.labels[chosen])
        count += len(labels[-1])
    counts = counting.fit()
    if not (count or counts):
        raise NothingLabelledError(selection.split)
    names = [sample.name for sample in measured]
    for note in outlier_notes(conformal, names, predictor.class_names) if conformal else ():
        warn(note)
    p = _joined([view.probabilities for view in views])
    return MemberLogProbs(
        log_p=p.clamp_(min=torch.finfo(torch.float32).tiny).log_()[:, None],
        pixels=_joined([view.pixels for view in views]).long(),
        weights=_joined([view.weights for view in views]).float(),
        labels=np.concatenate(labels),
        conformal=conformal,
        measured=measured,
        counts=counts,
        highest_counted=np.max(counted_estimates, axis=0) if counts else None,
        only_counted=only_counted,
        novel_fractions=novel_fractions,
        looks=[look for look in looks if look is not None],
        ground_resolution=median_gsd(resolutions),
    )


@dataclass(frozen=True, eq=False)
class _View:
    """The members' probabilities `(members, classes, n)` for the chosen pixels of one tile."""

    probabilities: Floats
    pixels: NDArray[np.int32]
    weights: Floats


@dataclass(frozen=True, eq=False)
class _BlendedMaps:
    """What `predict` would make of one image."""

    evidence: Evidence
    centres: Floats
    """The centre maps, `(counted, height, width)`."""
    novel_fraction: float


def _photo_view(predictor: Predictor, example: Example, number: int) -> _View:
    """Return the view of a classified photo, which counts as the one pixel `number`."""
    (photo,) = predictor.stream(example.source)
    assert photo.members is not None
    return _View(
        probabilities=photo.members[..., None],
        pixels=np.array([number], np.int32),
        weights=np.ones(1, np.float32),
    )


def _tile_views(
    predictor: Predictor, source: ImageSource, chosen: NDArray[np.bool_], first_number: int
) -> tuple[list[_View], _BlendedMaps]:
    """Return a view for each tile, and the blended maps."""
    numbers = np.full(chosen.shape, -1, np.int32)
    numbers[chosen] = first_number + np.arange(chosen.sum())
    views = []

    def keep_view(tile: Tile) -> Tile:
        members = tile.outputs["members"]
        in_tile = chosen[tile.window.slices]
        pixels = numbers[tile.window.slices][in_tile]
        views.append(_View(members[:, :, in_tile], pixels, tile.weights[in_tile]))
        return tile

    # The predictor is uncalibrated, so its probabilities are those before temperature scaling.
    job = predictor.sliding_window(source, members=True)
    shapes = {name: shape for name, shape in job.shapes.items() if name in _BLENDED}
    novel_pixels = 0
    evidence = np.full((len(predictor.class_names), *chosen.shape), NODATA_BYTE, np.uint8)
    centres = np.full((len(predictor.run.manifest.centres), *chosen.shape), np.nan, np.float32)
    for panel in replace(job, shapes=shapes).panels(source):
        tiles = map(keep_view, predict_tiles(job, source, panel))
        for chunk, outputs in blend(tiles, shapes, panel):
            if outputs:
                evidence[:, *chunk.slices] = as_evidence(outputs["probabilities"])
                centres[:, *chunk.slices] = outputs.get("centres", np.nan)
                novel_pixels += int(np.greater(outputs.get("novelty", 0), 1).sum())
    valid_pixels = max(int((evidence[0] != NODATA_BYTE).sum()), 1)
    return views, _BlendedMaps(evidence, centres, novel_pixels / valid_pixels)


def _joined(parts: Sequence[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.concatenate(parts, axis=-1))


def outlier_notes(
    conformal: ConformalCalibration, images: Sequence[str], classes: Sequence[str]
) -> list[str]:
    """Return a warning that names the worst outliers among the `images`, or nothing."""
    assert conformal.covers is not None
    labelled, estimated, _ = conformal.covers.swapaxes(0, 1)
    gaps = np.abs(labelled - estimated)
    is_far = (gaps >= _LEAST_GAP) & (
        conformal.errors >= _LEAST_RATIO * np.median(conformal.errors, 0)
    )
    # The background only mirrors the error of another class.
    gaps = np.where(is_far, gaps, 0)[:, 1:]
    worst = [image for image in np.argsort(-gaps.max(1, initial=0)) if gaps[image].any()]
    notes = []
    for image in worst[:_MOST_NAMED]:
        label = 1 + gaps[image].argmax()
        notes.append(
            f"{images[image]} is labelled as {labelled[image, label]:.1%} {classes[label]}, "
            f"where the model sees {estimated[image, label]:.1%}."
        )
    advice = (
        "Even one such image can widen every cover interval. If its labels are wrong, correct "
        "them and calibrate again. If they are right, keep it: the guarantee depends on it."
    )
    return [" ".join([*notes, advice])] if notes else []
