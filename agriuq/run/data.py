"""Opening the labelled images that a saved run is calibrated or scored on."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from agriuq.config.parsing import Overrides, apply_overrides, is_within, read_config, validate
from agriuq.config.projects import CONFIG, is_project, project_places
from agriuq.config.schema import NAMING_FORMATS, Config, DataConfig
from agriuq.datasets.base import Dataset, expand_path
from agriuq.datasets.formats.class_names import with_classes
from agriuq.datasets.index import NO_INSTANCES, DatasetIndex, IndexEntry, SampleContent
from agriuq.datasets.loading import open_checked_windows, open_dataset
from agriuq.datasets.points.markers import as_markers, without_markers
from agriuq.datasets.selection import select, select_windows
from agriuq.datasets.splits import SplitSelection, group_of, photo_group, split_seed
from agriuq.errors import UserError
from agriuq.progress import track
from agriuq.run.plugins import naming_missing_plugins
from agriuq.run.saved_run import Run

_SETTABLE = ("data", "predict", "model.weights")


def reconfigure(run: Run, overrides: Overrides = ()) -> Config:
    """Return the run's config with its paths located again and the `--set` overrides applied.

    What the run's config says of its images' ground sampling distance (GSD) is dropped if the
    overrides name other images.
    """
    for key, _ in overrides:
        if not is_within(key, _SETTABLE):
            raise UserError(
                f"--set {key} cannot change a trained run. "
                "Set data.*, predict.* or model.weights, or train again."
            )
    settings = run.manifest.config.model_dump(mode="json")
    settings["data"]["root"] = run.locate(settings["data"]["root"])
    if all(key != "data.root" for key, _ in overrides):
        settings["data"] |= _own_project(run)
    settings["model"]["weights"] = run.backbone_weights
    own = validate(settings, run.path).data
    given = validate(apply_overrides(settings, overrides), "--set").data
    if given.scale != own.scale:
        raise UserError(
            "--set data.scale cannot change a trained run. For images with other pixels than its "
            "own, set data.ground_resolution to theirs."
        )
    if (Path(given.root).resolve(), given.images) != (Path(own.root).resolve(), own.images):
        settings["data"]["ground_resolution"] = None
    settings["data"] |= _for_other_root(own, given)
    is_other_root = Path(given.root).resolve() != Path(own.root).resolve()
    lacks_flights = is_other_root and not (Path(given.root) / (own.flights or "")).is_dir()
    if lacks_flights or _names_one_file(given):
        settings["data"]["flights"] = None
    return validate(apply_overrides(settings, overrides), "--set")


def _names_one_file(data: DataConfig) -> bool:
    """Tell whether `data.images` is one orthomosaic, and so no season's folder."""
    typed = expand_path(data.images or ".")
    return typed.is_file() or (Path(data.root) / typed).is_file()


def _own_project(run: Run) -> dict[str, str]:
    """Return the places of the data of the labelling project that a project's run lies in."""
    file, data = run.path.resolve().parent / CONFIG, run.manifest.config.data
    if not (is_project(data.model_dump()) and file.is_file()):
        return {}
    own = read_config(file).get("data")
    places = project_places(own, file.parent)
    if not (places and own and own.get("format") == data.format):
        return {}
    return places | ({"flights": own["flights"]} if own.get("flights") else {})


def _for_other_root(own: DataConfig, given: DataConfig) -> dict[str, object]:
    """Return the keys to reset where `--set` gives another root for weak labels or windows.

    A root that has the run's check windows is its own data, moved. With other windows it is a new
    flight. Any other root is read as fully labelled images.
    """
    root = Path(given.root)
    if not (own.is_weak or given.windows) or root.resolve() == Path(own.root).resolve():
        return {}
    if given.windows != own.windows:
        return {"images": None}
    places = filter(None, (own.windows, given.flights))
    if any(not Path(place).is_absolute() and (root / place).exists() for place in places):
        return {}
    keys = ["windows"]
    if own.is_weak:
        keys += ["draft", "images", "labels", "points", "point_class", "outline", "block"]
    return {**dict.fromkeys(keys), "strokes": False}


def choose_images(run: Run, config: Config, split: str) -> SplitSelection:
    """Return the labelled images of one split that may judge the run, as `select` chooses them.

    Check windows take the place of both val and test.
    """
    if config.data.is_judged_by_windows and split in ("val", "test"):
        windows = open_checked_windows(with_classes(config.data, run.manifest.classes))
        require_run_classes(windows, run)
        windows = _as_run_sees(windows, run)
        return select_windows(windows.read_as(run.manifest.input_spec), recover_index(run))
    dataset = open_data(run, config)
    selection = select(dataset, split, recover_index(run, dataset))
    root, own_root = Path(config.data.root), Path(run.locate(run.manifest.config.data.root))
    if config.data.splits and root.resolve() != own_root.resolve():
        note = (
            f"data.splits also chooses among the images of {root}. If they are another dataset, "
            "set data.splits=null."
        )
        return replace(selection, notes=[*selection.notes, note])
    return selection


def was_shown_plants(run: Run) -> bool:
    """Tell whether a run's training labels told single plants apart, or did not record that."""
    contents = [entry.content for entry in read_index(run).trained_on if entry.content]
    return not contents or any(content.instances != NO_INSTANCES for content in contents)


def read_index(run: Run) -> DatasetIndex:
    """Return a run's index or, if that is not measured, one of the names in its splits."""
    manifest = run.manifest
    if manifest.index:
        return DatasetIndex.from_json(run.read(manifest.index))
    config = manifest.config
    limit = config.data.train_images
    is_complete = limit is None or len(manifest.splits["train"]) < limit
    entries = [
        IndexEntry(name, split, photo_group(name))
        for split, names in manifest.splits.items()
        for name in names
    ]
    return DatasetIndex(entries, split_seed(config), is_complete)


def recover_index(run: Run, dataset: Dataset | None = None) -> DatasetIndex:
    """Return a run's index. If it saved only names, their images are read where they are at hand.

    They are looked for where the run was trained, and else in `dataset` if that has all training
    images, as the same data has after a move. A photo is also followed into another split's folder.
    """
    index = read_index(run)
    if run.manifest.index:
        return index
    samples = {sample.name: sample for sample in dataset.samples} if dataset else {}
    if not samples.keys() >= set(run.manifest.splits["train"]):
        samples = {}
    with suppress(UserError):
        samples |= {sample.name: sample for sample in open_data(run, reconfigure(run)).samples}
    names = {entry.name for entry in index.entries}
    moved = {group_of(s): s for s in samples.values() if s.name not in names and not s.group}
    entries = []
    for entry in track("Indexing the run's images", index.entries):
        sample = samples.get(entry.name) or moved.get(entry.group)
        if sample:
            entry = replace(entry, group=group_of(sample), content=SampleContent.read(sample))
        entries.append(entry)
    return replace(index, entries=entries)


def with_saved_block(config: Config, run: Run) -> Config:
    """Return the config with the run's `data.block`, so that an orthomosaic is cut as it was."""
    block = run.manifest.block
    if config.data.format != "geo" or not block:
        return config
    if config.data.block not in (None, block):
        raise UserError(
            f"data.block must stay {block}, or training blocks could be scored (data leakage)."
        )
    return config.model_copy(update={"data": config.data.model_copy(update={"block": block})})


def with_run_classes(data: DataConfig, run: Run) -> DataConfig:
    """Return the data section with the run's classes, if it leaves those to the label files.

    Other data need not show every class. Classes are matched by name, since a number in a label
    file need not be an index into the run's list.
    """
    if data.format not in ("class_folders", *NAMING_FORMATS) and not data.points:
        return data
    return with_classes(data, run.manifest.classes)


def require_run_classes(dataset: Dataset, run: Run) -> None:
    """Raise `UserError` unless a dataset has the run's classes, in its order."""
    names = [entry.name for entry in dataset.classes]
    if names != run.class_names:
        raise UserError(
            f"data.classes are {', '.join(names)}, but {run.path} knows "
            f"{', '.join(run.class_names)}. Give the same names in the same order."
        )


def open_data(run: Run, config: Config) -> Dataset:
    """Open the config's dataset, read with the run's bands and checked to have its classes."""
    data = with_saved_block(config, run).data
    if data.task != config.task:
        raise UserError(f"data.format: {data.format} holds no labels for {config.task}. Change it.")
    with naming_missing_plugins(run):
        dataset = open_dataset(with_run_classes(data, run)).read_as(run.manifest.input_spec)
    require_run_classes(dataset, run)
    return _as_run_sees(dataset, run)


def _as_run_sees(dataset: Dataset, run: Run) -> Dataset:
    """Return the dataset with class labels of the run's kind, so markers never judge cover.

    For a run with cover, points alone have no class labels. For a run from points alone, outlines
    become markers on their centroids.
    """
    if dataset.has_cover == run.manifest.has_cover:
        return dataset
    return as_markers(dataset) if dataset.has_cover else without_markers(dataset)
