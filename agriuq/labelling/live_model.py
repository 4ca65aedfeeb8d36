"""The live model: a probe that follows a project's strokes, and says where to paint next."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from threading import Lock

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from agriuq.config.projects import TOKENS
from agriuq.config.schema import IGNORE
from agriuq.datasets.band_statistics import measure_bands
from agriuq.datasets.base import Sample, WeakLabels
from agriuq.datasets.weak.strokes import Stroke
from agriuq.datasets.weak.windows import outside_windows
from agriuq.geo.grid import window_box
from agriuq.geo.vegetation import SOIL
from agriuq.geo.windows import Window
from agriuq.hardware import Hardware
from agriuq.labelling.class_record import keep_places
from agriuq.labelling.project import Project
from agriuq.methods.defaults import resolve
from agriuq.models.base import resize
from agriuq.training.propagation.probe import (
    BlockFeatures,
    BlockPoints,
    FeatureExtractor,
    Probe,
    fit_probe,
)
from agriuq.uncertainty import NOVEL_SHARE, Floats, Prediction

_KEPT_FEATURES, _KEPT_PREDICTIONS = 400, 64
_FIRST_BLOCKS = 8
"""The random blocks that the first probe waits for. It is fitted again as their number doubles."""
_NOVELTY_POINTS = 2000


@dataclass(frozen=True, eq=False)
class _SeenGround:
    """Unit tokens `(points, width)` of the random blocks, from which novelty is a distance."""

    tokens: Tensor
    threshold: float
    """The distance that few points of other random blocks exceed."""

    @classmethod
    def of(cls, blocks: Sequence[BlockPoints]) -> "_SeenGround | None":
        """Return the ground of every other block, or None if there is too little or no backbone."""
        if len(blocks) < 2 or blocks[0].ground.shape[1] == blocks[0].colour_count:
            return None
        seen, others = (
            torch.cat([block.ground[:, block.colour_count :] for block in blocks[start::2]])
            for start in (0, 1)
        )
        ground = cls(F.normalize(seen[:: 1 + len(seen) // _NOVELTY_POINTS].float(), dim=1), 1)
        distances = ground.novelty(others[:: 1 + len(others) // _NOVELTY_POINTS])
        return replace(ground, threshold=max(float(distances.quantile(1 - NOVEL_SHARE)), 1e-6))

    def novelty(self, tokens: Tensor) -> Tensor:
        """Return each token's distance to its nearest neighbour, over the threshold."""
        similarity = (F.normalize(tokens.float(), dim=1) @ self.tokens.T).amax(1)
        return (2 - 2 * similarity).clamp(min=0).sqrt() / self.threshold


@dataclass(eq=False)
class _SharedProbe:
    """The backbone and the one probe of all flights of a season, with the points of each."""

    extractor: FeatureExtractor
    probe: Probe | None = None
    names: Sequence[str] = ()
    """The classes that the probe was fitted with."""
    version: int = 0
    points: dict[Project, list[BlockPoints]] = field(default_factory=dict)
    read_as: dict[Project, Sequence[str]] = field(default_factory=dict)
    """The classes under which each flight's points were read."""
    doubts: dict[Project, float] = field(default_factory=dict)
    updating: Lock = field(default_factory=Lock)


class LiveModel:
    """A probe on cached features. One thread updates it, while others predict with it."""

    def __init__(
        self,
        project: Project,
        hardware: Hardware,
        device_lock: "Lock | None" = None,
        other: "LiveModel | None" = None,
    ) -> None:
        """Load the backbone, or share the backbone and the probe of an `other` flight's model.

        `device_lock` is shared with any other model on the same device.
        """
        self.project = project
        model = resolve(project.config.model_dump(mode="json", exclude_unset=True)).model
        self._shared: _SharedProbe = (
            other._shared
            if other
            else _SharedProbe(FeatureExtractor(model, hardware, project.home / TOKENS))
        )
        self.extractor = self._shared.extractor
        data = project.config.data
        self._input_spec = measure_bands(project.field.sampled, data.bands, data.band_names)
        self._extracting = device_lock or Lock()
        self._features = lru_cache(_KEPT_FEATURES)(self._extract)
        self._predictions = lru_cache(_KEPT_PREDICTIONS)(self._predict)
        self._points: dict[str, BlockPoints] = {}
        self._strokes: set[Stroke] = set()
        self._seen: _SeenGround | None = None
        self._offered: set[str] = set()
        self._random_blocks = 0
        self._learnt: object = None

    @property
    def probe(self) -> Probe | None:
        """The latest fit, if anything has been learnt of the classes as they are now."""
        shared = self._shared
        return shared.probe if keep_places(shared.names, self.project.names) else None

    @property
    def version(self) -> int:
        """A number that grows with every fit."""
        return self._shared.version

    @property
    def doubts(self) -> dict[Project, float]:
        """How little the probe understands each flight that it has read, from 0 to 1."""
        return self._shared.doubts

    @property
    def is_behind(self) -> bool:
        """Whether the project's strokes, windows or classes have changed since the last update."""
        return self._learnt != (self.project.strokes, self.project.windows, self.project.names)

    def release(self) -> None:
        """Free the cached features and predictions. The points that the probe learns from stay."""
        self._features.cache_clear()
        self._predictions.cache_clear()

    @property
    def progress(self) -> float:
        """The share of the random blocks that have been read."""
        return self._random_blocks / len(self.project.field.sampled)

    def update(self, is_wanted: Callable[[], bool] | None = None) -> None:
        """Fit the probe to the project's strokes, and to the random blocks that are read so far.

        With `is_wanted`, more of those are read first, for as long as it returns true.
        """
        with self._shared.updating:
            self._fit(self._read(is_wanted))

    def _read(self, is_wanted: Callable[[], bool] | None) -> list[str]:
        """Bring this project's points up to date, and return the names of the classes."""
        project, sampled = self.project, self.project.field.sampled
        goal = min(max(2 * self._random_blocks, _FIRST_BLOCKS), len(sampled))
        while self._random_blocks < goal and (
            self._random_blocks < _FIRST_BLOCKS or (is_wanted and is_wanted())
        ):
            self._features(_place(project, sampled[self._random_blocks]))
            self._random_blocks += 1
        with project.lock:
            strokes, data, taught = set(project.strokes), project.config.data, project.strokes
            windows = [window for window in project.all_windows if not window.is_count]
            names = project.names
            state = taught, project.windows, names
            dataset = project.field.label(taught, windows, project.folder, data)
        unread = {block.name for block in sampled[self._random_blocks :]}
        painted = {block.name for block in project.field.painted_blocks(list(strokes))}
        blocks = {block.name: block for block in sampled[: self._random_blocks]}
        blocks |= {s.name: s for s in dataset.samples if s.name in painted or s.name not in unread}
        learnt = outside_windows(blocks.values(), windows)
        are_labels_kept = keep_places(self._shared.read_as.get(project, ()), names)
        changed = strokes ^ self._strokes if are_labels_kept else strokes | self._strokes
        self._points = {block.name: self._points_of(block, changed) for block in learnt}
        self._strokes, self._learnt = strokes, state
        points = self._shared.points[project] = list(self._points.values())
        self._shared.read_as[project] = names
        if is_wanted or not self._seen:
            self._seen = _SeenGround.of(points)
        return names

    def _fit(self, names: Sequence[str]) -> None:
        shared = self._shared
        # Another flight's strokes may have been read before a class was removed.
        points = [
            block
            for flight, own in shared.points.items()
            for block in own
            if keep_places(shared.read_as[flight], names) or not len(block.classes)
        ]
        shared.probe = fit_probe(points, len(names)) if points else None
        shared.names = names
        if self.project.field.lattice:
            shared.doubts = {each: _doubt(shared.probe, own) for each, own in shared.points.items()}
        shared.version += 1

    def predict(self, image: str, window: Window, novelty: bool = False) -> Prediction | None:
        """Return the prediction for one block of an image, or None while nothing is learnt."""
        probe = self.probe
        if probe is None:
            return None
        prediction = self._predictions(probe, (image, window))
        if not (novelty and self._seen):
            return prediction
        features, _ = self._features((image, window))
        tokens = features.tokens
        coarse = self._seen.novelty(tokens.flatten(1).T).view(1, 1, *tokens.shape[1:])
        height, width = window.shape
        scores = resize(coarse, features.extent)[0, 0, :height, :width].numpy()
        return replace(prediction, novelty=scores)

    def suggest(self, at_random: np.random.Generator | None = None) -> Sample | None:
        """Return the random block where a stroke should help most, of those not yet offered.

        That is the one with most expected errors, where those among a rare class count for more.
        With `at_random`, any of them is returned, as a baseline.
        """
        probe, points = self.probe, self._points
        blocks = [block for block in self.project.field.sampled if block.name in points]
        if not blocks:
            return None
        if all(block.name in self._offered for block in blocks):
            self._offered.clear()
        scores = np.zeros(len(blocks))
        if at_random:
            scores = at_random.random(len(blocks))
        elif probe:
            p = [probe.log_probabilities(points[block.name].ground).exp() for block in blocks]
            counts = torch.bincount(torch.cat(p).argmax(1), minlength=p[0].shape[1])
            weights = counts.clamp(min=1) ** -0.5
            scores = np.array([float(((1 - q.amax(1)) * weights[q.argmax(1)]).sum()) for q in p])
        order = (blocks[int(place)] for place in np.argsort(-scores, stable=True))
        best = next(block for block in order if block.name not in self._offered)
        self._offered.add(best.name)
        return best

    def _extract(self, place: tuple[str, Window]) -> tuple[BlockFeatures, NDArray[np.bool_]]:
        image, window = place
        block = self.project.images[image].block(window, self.project.field.config)
        example = replace(block, input_spec=self._input_spec).load()
        with self._extracting:  # Two at once would only share the same cores.
            return self.extractor.extract(example), example.valid

    def _points_of(self, block: Sample, changed: Collection[Stroke]) -> BlockPoints:
        """Return a block's points, which are drawn again if a `changed` stroke reaches it."""
        image, window = _place(self.project, block)
        is_stale = any(s.image == image and s.area.intersects(window_box(window)) for s in changed)
        if block.name in self._points and not is_stale:
            return self._points[block.name]
        features, valid = self._features((image, window))
        self.extractor.keep(features)
        if block.read_weak:
            weak = block.read_weak()
        else:
            unlabelled = np.full(valid.shape, IGNORE, np.uint8)
            weak = WeakLabels(unlabelled, np.zeros_like(valid), unlabelled)
        return BlockPoints.draw(block.name, features, weak, valid)

    def _predict(self, probe: Probe, place: tuple[str, Window]) -> Prediction:
        features, valid = self._features(place)
        nothing: Floats = np.where(valid, 0, np.nan).astype(np.float32)
        return Prediction(probe.predict(features) + nothing, epistemic=nothing, variance=nothing)


def _doubt(probe: Probe | None, blocks: Sequence[BlockPoints]) -> float:
    """Return the share of a flight's random points that the probe is expected to get wrong.

    It counts as wrong where it is unsure, and where it contradicts the draft. Of a flight with
    neither a draft nor strokes it has learnt nothing, however sure it is.
    """
    if not (probe and any(len(b.classes) or (b.draft != IGNORE).any() for b in blocks)):
        return 1
    # People paint where it is hard, so painted blocks would make a labelled flight look worse.
    blocks = [block for block in blocks if not len(block.classes)][:_FIRST_BLOCKS] or blocks
    p = probe.log_probabilities(torch.cat([block.ground for block in blocks])).exp()
    draft = torch.cat([block.draft for block in blocks])
    against_draft = torch.where(draft == SOIL, 1 - p[:, SOIL], p[:, SOIL]) * (draft != IGNORE)
    return float(torch.maximum(1 - p.amax(1), against_draft).mean())


def _place(project: Project, block: Sample) -> tuple[str, Window]:
    assert block.window
    return project.field.image_names[block.image], block.window
