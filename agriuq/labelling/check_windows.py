"""Placing check windows at random, and drafting their labels, as `agriuq windows` does."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
import shapely

from agriuq.config.parsing import assignment, overlay, read_config, validate
from agriuq.config.schema import Config, DataConfig
from agriuq.datasets.band_statistics import measure_bands
from agriuq.datasets.base import Dataset, Labels, Sample, read_as
from agriuq.datasets.formats.geo import block_grid
from agriuq.datasets.init.weak_keys import default_windows
from agriuq.datasets.loading import find_root, open_dataset
from agriuq.datasets.splits import seeded_subset, split_seed, training_splits
from agriuq.datasets.weak.blocks import FieldImage, find_images, shuffled, with_data
from agriuq.datasets.weak.clicks import Dot, read_points
from agriuq.datasets.weak.draft import Draft
from agriuq.datasets.weak.flight_record import FlightRecord
from agriuq.datasets.weak.reading import WeakField
from agriuq.datasets.weak.strokes import read_strokes
from agriuq.datasets.weak.windows import (
    CheckWindow,
    counts_path,
    dots_digest,
    labels_digest,
    list_windows,
    outside_windows,
    read_window_dots,
    read_windows,
    windows_path,
)
from agriuq.errors import UserError
from agriuq.files import write_text
from agriuq.geo.grid import window_box
from agriuq.labelling.count_windows import Place, RunCounter, labelled_density, place_count_windows
from agriuq.labelling.edits import complete_edit, edited_config, make_edit
from agriuq.labelling.window_files import WindowFiles, window_files
from agriuq.locks import locked
from agriuq.progress import track, warn
from agriuq.text_files import read_text

_PROBED_BLOCKS = 96


@dataclass(frozen=True)
class PlacedWindows:
    """What `agriuq windows` has done."""

    path: Path
    added: int
    total: int
    config_changed: bool
    """Whether the config had no `data.windows`, and has gained the key."""
    assignments: Sequence[str]
    """The texts of `--set` that lead a run which was trained without this config to the windows."""


@dataclass(frozen=True, eq=False)
class _Ground:
    """A config's images and blocks, with what has been labelled there."""

    root: Path
    config: Config
    dataset: Dataset
    images: Sequence[FieldImage]
    windows: Sequence[CheckWindow]
    blocks: Sequence[Sample]
    """All blocks, in their random order."""
    painted: Sequence[Sample]
    """The blocks with strokes."""
    taught: Sequence[Sample]
    """The blocks with any of a person's labels that training sees."""

    @classmethod
    def of(cls, root: Path, config: Config) -> "_Ground":
        data, seed = config.data, split_seed(config)
        dataset, images = open_dataset(data), find_images(root, data)
        if data.is_weak:
            field = WeakField.open(root, data)
            blocks = field.blocks
            painted = field.painted_blocks(read_strokes(root, data, images)[0])
            points = read_points(root, data, images)[0] if data.points else {}
            taught = [*painted, *field.counted_blocks(points)]
        else:
            whole = images[0].whole
            grid = block_grid(whole, shapely.STRtree([window_box(whole)]), dataset.block or 0)
            blocks = shuffled((images[0].block(w, data) for w in grid), seed)
            painted, taught = [], list(training_splits(dataset, seed)["train"])
        return cls(root, config, dataset, images, list_windows(root, data), blocks, painted, taught)

    def places(self, blocks: Sequence[Sample]) -> list[Place]:
        """Return where some blocks lie."""
        names = {image.path: image.name for image in self.images}
        return [(names[block.image], block.window) for block in blocks if block.window]


def add_windows(
    config_file: Path, count: int, run: Path | None, device: str, dots: bool = False
) -> PlacedWindows:
    """Place check windows until a config's data has `count`, and draft the labels of the new ones.

    The drafts are the predictions of `run` or, without one, of a probe on the config's labels. With
    `dots` they are count windows, which only a run with centres drafts.
    """
    settings = read_config(config_file)
    config = validate(settings, config_file)
    data, root = config.data, find_root(config.data)
    if not (data.is_weak or data.format == "geo"):
        raise UserError(
            f"{config_file} has fully labelled photos, whose val split does what check windows do. "
            "For new photos, write a config with agriuq init FOLDER --draft, and give that."
        )
    lacks_key = not data.windows
    if lacks_key:
        data = data.model_copy(update={"windows": default_windows(config_file, root, data)})
    path = windows_path(root, data)
    assert path
    with locked(path.parent, f".{path.name}.lock", "Wait for it to end."):
        complete_edit(path.parent)
        ground = _Ground.of(root, config.model_copy(update={"data": data}))
        if dots:
            added, total = _add_count_windows(ground, count, run, device)
        else:
            added, total = _add_cover_windows(ground, config_file, count, run, device)
        if total < count:
            fix = "" if dots else " Set a smaller data.block."
            warn(f"There is room for only {total} windows.{fix}")
    if lacks_key:
        wanted = overlay(settings, {"data": {"windows": data.windows}})
        write_text(config_file, edited_config(read_text(config_file), wanted))
    places = {"windows": path}
    first = ground.images[0]
    if run and first.is_mosaic:
        places |= {"root": root, "images": first.path}
    assignments = [assignment(f"data.{k}", str(place.absolute())) for k, place in places.items()]
    file = counts_path(path) if dots and first.is_mosaic else path
    return PlacedWindows(file, added, total, lacks_key, assignments)


def _add_cover_windows(
    ground: _Ground, config_file: Path, count: int, run: Path | None, device: str
) -> tuple[int, int]:
    """Place and draft cover windows, and return the number of new ones and of all."""
    config, dataset, taught = ground.config, ground.dataset, ground.taught
    old = [window for window in ground.windows if not window.is_count]
    new = place_windows(ground.images, ground.blocks, taught, ground.windows, count)
    waiting = [window for window in [*old, *new] if not window.has_labels]
    if waiting:
        if run:
            names, draft = _run_drafter(run, device)
        else:
            names = [entry.name for entry in dataset.classes]
            learnt = (
                ground.painted if config.data.is_weak else seeded_subset(taught, _PROBED_BLOCKS)
            )
            draft = _own_drafter(config, config_file, dataset, learnt, device)
        by_name = {image.name: image for image in ground.images}
        drafts = {
            w: draft(by_name[w.image].block(w.window, config.data))
            for w in track("Drafting the windows", waiting)
        }
        _write_drafts(ground.root, config.data, ground.images, drafts, names)
    return len(new), len(old) + len(new)


def _add_count_windows(
    ground: _Ground, count: int, run: Path | None, device: str
) -> tuple[int, int]:
    """Place and draft count windows, and return the number of new ones and of all."""
    root, data, images = ground.root, ground.config.data, ground.images
    counter = RunCounter.load(run, device, images, data) if run else None
    old = [window for window in ground.windows if window.is_count]
    density = None
    if not old:
        density = labelled_density(ground.dataset)
        if counter and not density:
            density = counter.density(ground.blocks)
        if not density:
            warn("Nothing tells the plants' density, so the windows are as large as the blocks.")
    taught, drafted = ground.places(ground.taught), ground.places(ground.dataset.samples)
    new = place_count_windows(
        images, ground.blocks, data, ground.windows, count, density, taught, drafted
    )
    names = counter.names if counter else [entry.name for entry in ground.dataset.classes]
    data, files = _open_files(root, data, images, names, counts=True)
    drawn = read_window_dots(root, data, old)
    drafts: dict[CheckWindow, list[Dot]] = {}
    for window in track("Drafting the windows", [w for w in [*old, *new] if not w.has_labels]):
        if counter and not drawn.get(window):
            dots = counter.dots(window.image, window.window)
            drafts[replace(window, drafted=True, draft_digest=dots_digest(dots))] = dots
        else:
            drafts[replace(window, drafted=True)] = []
    make_edit(files.path.parent, files.dotting(drafts))
    return len(new), len(old) + len(new)


def place_windows(
    images: Sequence[FieldImage],
    blocks: Sequence[Sample],
    taught: Sequence[Sample],
    old: Sequence[CheckWindow],
    count: int,
) -> list[CheckWindow]:
    """Return the windows that bring the `old` cover windows up to `count`, or to half the blocks.

    They are the last of the `blocks` in their random order, but for the `taught` ones. Nothing that
    a model or a person has seen in a block makes it likelier, which the guarantees rest on.
    """
    names = {block.name for block in taught}
    free = outside_windows((block for block in reversed(blocks) if block.name not in names), old)
    old = [window for window in old if not window.is_count]
    wanted = max(min(count, len(blocks) // 2) - len(old), 0)
    image_names = {image.path: image.name for image in images}
    first = 1 + max((window.number for window in old), default=0)
    return [
        CheckWindow(number, image_names[block.image], block.window)
        for number, block in enumerate(islice(with_data(free), wanted), first)
        if block.window
    ]


def save_drafts(
    drafts: Mapping[CheckWindow, Labels],
    read: Callable[[Collection[int]], Mapping[CheckWindow, Labels]],
    save: Callable[[Mapping[CheckWindow, Labels | None]], object],
) -> None:
    """Save windows with their drafts, and record each draft's digest as it reads back.

    Where a user has drawn, that stays. `read` returns the saved windows with some numbers, and
    their labels. `save` gives windows their state and, unless they are None, those labels.
    """
    numbers = {window.number for window in drafts}
    drawn = {window.number for window, labels in read(numbers).items() if np.ptp(labels)}
    save({replace(w, drafted=True): None if w.number in drawn else drafts[w] for w in drafts})
    saved = read(numbers - drawn)
    save({replace(w, draft_digest=labels_digest(labels)): None for w, labels in saved.items()})


def _run_drafter(run: Path, device: str) -> tuple[list[str], Callable[[Sample], Labels]]:
    """Return a run's class names, and a function that predicts a block with it."""
    from agriuq.inference.loading import LoadOptions

    predictor = LoadOptions(device).load(run)
    if predictor.task != "segmentation":
        raise UserError(f"{run} classifies whole photos, and cannot draft. Give another --run.")

    def draft(block: Sample) -> Labels:
        example = replace(block, input_spec=predictor.input_spec).load()
        return predictor.whole(example.source).classes

    return predictor.class_names, draft


def _own_drafter(
    config: Config, source: Path, dataset: Dataset, painted: Sequence[Sample], device: str
) -> Callable[[Sample], Labels]:
    """Return a function that labels a block by a probe or, where nothing is painted, the draft."""
    if config.data.draft and not painted:
        return Draft.of(config.data, dataset.samples).without_doubt().read

    from agriuq.hardware import choose_hardware
    from agriuq.methods.defaults import resolve
    from agriuq.training.propagation.probe import FeatureExtractor
    from agriuq.training.propagation.pseudo_labels import probe_for

    model = resolve(config.model_dump(mode="json", exclude_unset=True), source).model
    extractor = FeatureExtractor(model, choose_hardware(device))
    learnt = dataset.samples if config.data.is_weak else painted
    spec = measure_bands(learnt, config.data.bands, config.data.band_names)
    probe = probe_for(read_as(learnt, spec), len(dataset.classes), extractor)
    if probe is None:
        raise UserError(f"The labels of {source} are all ignored, so nothing drafts. Give --run.")

    def draft(block: Sample) -> Labels:
        example = replace(block, input_spec=spec).load()
        return np.asarray(probe.predict(extractor.extract(example)).argmax(0), np.uint8)

    return draft


def _open_files(
    root: Path,
    config: DataConfig,
    images: Sequence[FieldImage],
    names: Sequence[str],
    counts: bool = False,
) -> tuple[DataConfig, WindowFiles]:
    """Return the config with those classes, and its files of windows, which are made if need be."""
    path = windows_path(root, config)
    assert path
    config = config.model_copy(update={"classes": {name: i for i, name in enumerate(names)}})
    files, record = window_files(path, config, images), FlightRecord(path)
    if not (path.exists() or counts_path(path).exists()):
        record.file.unlink(missing_ok=True)
    files.create(counts)
    record.add(image for image in images if image.is_mosaic)
    return config, files


def _write_drafts(
    root: Path,
    config: DataConfig,
    images: Sequence[FieldImage],
    drafts: Mapping[CheckWindow, Labels],
    names: Sequence[str],
) -> None:
    """Write cover windows with their drafts into the files of a config."""
    config, files = _open_files(root, config, images, names)

    def saved_labels(numbers: Collection[int]) -> dict[CheckWindow, Labels]:
        saved = [w for w in list_windows(root, config) if w.number in numbers and not w.is_count]
        samples = read_windows(root, config, saved).samples if saved else []
        return {w: sample.read_labels() for w, sample in zip(saved, samples, strict=True)}

    def save(windows: Mapping[CheckWindow, Labels | None]) -> None:
        make_edit(files.path.parent, files.saving(windows, simplify=True))

    save_drafts(drafts, saved_labels, save)
