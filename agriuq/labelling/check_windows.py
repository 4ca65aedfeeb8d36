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
from agriuq.datasets.weak.draft import Draft
from agriuq.datasets.weak.flight_record import FlightRecord
from agriuq.datasets.weak.reading import WeakField
from agriuq.datasets.weak.strokes import read_strokes
from agriuq.datasets.weak.windows import (
    CheckWindow,
    labels_digest,
    list_windows,
    outside_windows,
    read_windows,
    windows_path,
)
from agriuq.errors import UserError
from agriuq.files import write_text
from agriuq.geo.grid import window_box
from agriuq.labelling.edits import complete_edit, edited_config, make_edit
from agriuq.labelling.window_files import window_files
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


def add_windows(config_file: Path, count: int, run: Path | None, device: str) -> PlacedWindows:
    """Place check windows until a config's data has `count`, and draft the labels of the new ones.

    The drafts are the predictions of `run` or, without one, of a probe on the config's labels.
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
        dataset, images = open_dataset(data), find_images(root, data)
        if data.is_weak:
            field = WeakField.open(root, data)
            blocks = field.blocks
            taught = field.painted_blocks(read_strokes(root, data, images)[0])
        else:
            whole = images[0].whole
            grid = block_grid(whole, shapely.STRtree([window_box(whole)]), dataset.block or 0)
            blocks = shuffled((images[0].block(w, data) for w in grid), split_seed(config))
            taught = list(training_splits(dataset, split_seed(config))["train"])
        old = list_windows(root, data)
        new = place_windows(images, blocks, taught, old, count)
        if len(old) + len(new) < count:
            warn(f"There is room for only {len(old) + len(new)} windows. Set a smaller data.block.")
        waiting = [window for window in [*old, *new] if not window.has_labels]
        if waiting:
            if run:
                names, draft = _run_drafter(run, device)
            else:
                names = [entry.name for entry in dataset.classes]
                learnt = taught if data.is_weak else seeded_subset(taught, _PROBED_BLOCKS)
                draft = _own_drafter(config, config_file, dataset, learnt, device)
            by_name = {image.name: image for image in images}
            drafts = {
                w: draft(by_name[w.image].block(w.window, data))
                for w in track("Drafting the windows", waiting)
            }
            _write_drafts(root, data, images, drafts, names)
    if lacks_key:
        wanted = overlay(settings, {"data": {"windows": data.windows}})
        write_text(config_file, edited_config(read_text(config_file), wanted))
    places = {"windows": path}
    if run and images[0].is_mosaic:
        places |= {"root": root, "images": images[0].path}
    assignments = [assignment(f"data.{k}", str(place.absolute())) for k, place in places.items()]
    return PlacedWindows(path, len(new), len(old) + len(new), lacks_key, assignments)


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


def _write_drafts(
    root: Path,
    config: DataConfig,
    images: Sequence[FieldImage],
    drafts: Mapping[CheckWindow, Labels],
    names: Sequence[str],
) -> None:
    """Write windows with their drafts into the files of a config, which need not exist yet."""
    path = windows_path(root, config)
    assert path
    config = config.model_copy(update={"classes": {name: i for i, name in enumerate(names)}})
    files, record = window_files(path, config, images), FlightRecord(path)
    if not path.exists():
        record.file.unlink(missing_ok=True)
    files.create()
    record.add(image for image in images if image.is_mosaic)

    def saved_labels(numbers: Collection[int]) -> dict[CheckWindow, Labels]:
        saved = [window for window in list_windows(root, config) if window.number in numbers]
        samples = read_windows(root, config, saved).samples if saved else []
        return {w: sample.read_labels() for w, sample in zip(saved, samples, strict=True)}

    def save(windows: Mapping[CheckWindow, Labels | None]) -> None:
        make_edit(path.parent, files.saving(windows, simplify=True))

    save_drafts(drafts, saved_labels, save)
