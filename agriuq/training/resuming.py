"""Checking whether training may resume in a folder that already holds a run."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from agriuq.config.parsing import flatten
from agriuq.config.projects import is_project
from agriuq.config.schema import Config
from agriuq.datasets.base import SPLITS
from agriuq.datasets.check.checks import DatasetReport, Keep, divide_dataset, read_dataset
from agriuq.datasets.formats.class_names import listed_classes
from agriuq.datasets.index import UNUSED, DatasetIndex
from agriuq.datasets.messages import join_messages
from agriuq.datasets.selection import saved_splits
from agriuq.datasets.weak.season_reading import flight_of
from agriuq.errors import UserError, abbreviate, first_line
from agriuq.methods.defaults import resolve
from agriuq.progress import warn
from agriuq.run.data import read_index, with_saved_block
from agriuq.run.manifest import Manifest, read_manifest
from agriuq.run.migration import NOT_MEASURED
from agriuq.run.saved_run import MANIFEST, UNFINISHED, Run


def earlier_attempt(
    config: Config, out: Path, resume: bool, user_keys: Collection[str] | None
) -> Manifest | None:
    """Return the manifest of what `out` already holds, if this command may go on with it.

    Training goes on under that manifest's config, so a default that has changed since does not
    matter. A difference in one of the `user_keys` is refused; None stands for all keys.
    """
    finished, unfinished = out / MANIFEST, out / UNFINISHED / MANIFEST
    if not finished.exists() and not unfinished.exists():
        return None
    if not resume:
        state = (
            "a finished run" if finished.exists() else "an unfinished run. Add --resume to go on"
        )
        raise UserError(f"{out} holds {state}. To train anew, change --out or delete that folder.")
    earlier = _earlier_manifest(out, config)
    then = flatten(earlier.config.model_dump(mode="json"))
    now = flatten(config.model_dump(mode="json"))
    changed = _changed_keys(earlier.config, config)
    for key in changed:
        if user_keys is None or key in user_keys:
            raise UserError(
                f"{out} was started with {key}={then[key]}, not {now[key]}. "
                "Resume with the same settings, or change --out."
            )
    kept = ", ".join(f"{key}={then[key]}" for key in changed if key not in earlier.plan)
    if kept:
        warn(f"{out} keeps the settings that it began with: {kept}.")
    return earlier


def compare_training(settings: Mapping[str, Any], out: Path) -> Literal["same", "grown", "other"]:
    """Say whether the run in `out`, if any, was begun with the `same` settings and data.

    The data has `grown` if it differs only by the labels of flights that are new to the run.
    """
    if not ((out / MANIFEST).exists() or (out / UNFINISHED / MANIFEST).exists()):
        return "same"
    config = resolve(settings)
    try:
        earlier = _earlier_manifest(out, config)
        # A key that the user has removed counts too, and a default that has changed does not.
        if {*flatten(settings), *(earlier.user_keys or ())} & {
            *_changed_keys(earlier.config, config)
        }:
            return "other"
        run = Run(out, earlier)
        report = _check_saved_splits(run)
        learnt = {flight_of(entry.name) for entry in read_index(run).within("train")}
        names = (sample.name for sample in report.dataset.samples if config.data.flights)
        new = {name for name in names if flight_of(name) not in learnt}
        _require_unchanged(run, report, new)
    except UserError:
        return "other"
    return "same" if new.issubset(report.dataset.optional) else "grown"


def _earlier_manifest(out: Path, config: Config) -> Manifest:
    """Return the manifest in `out`, with the keys of a new config that change no result.

    Those are the number of loader workers, and a labelling project's place and classes' colours.
    """
    is_finished = (out / MANIFEST).exists()
    earlier = read_manifest(
        out / (MANIFEST if is_finished else f"{UNFINISHED}/{MANIFEST}"), is_finished
    )
    train = earlier.config.train.model_copy(update={"workers": config.train.workers})
    data = earlier.config.data
    if is_project(data.model_dump()) and is_project(config.data.model_dump()):
        data = data.model_copy(update={"root": config.data.root, "images": config.data.images})
        if [entry.name for entry in earlier.classes] == list(config.data.classes or ()):
            data = data.model_copy(update={"classes": config.data.classes})
            earlier = earlier.model_copy(update={"classes": listed_classes(data)})
    moved = earlier.config.model_copy(update={"train": train, "data": data})
    return earlier.model_copy(update={"config": moved})


def _changed_keys(earlier: Config, config: Config) -> list[str]:
    then, now = (flatten(each.model_dump(mode="json")) for each in (earlier, config))
    # Compare as text, because the order of data.classes matters and == on dicts ignores it.
    changed = [key for key in now if str(then[key]) != str(now[key])]
    # The first attempt has chosen what is `auto` here.
    chosen = [key for key in ("data.scale", "train.centres") if now[key] == "auto"]
    return [key for key in changed if key not in chosen]


def check_same_data(earlier: Run, keep: Keep | None) -> DatasetReport:
    """Check the data in the splits that a run began with, and raise `UserError` if it changed."""
    report = _check_saved_splits(earlier, keep)
    _require_unchanged(earlier, report)
    drafts = [s.name for samples in report.splits.values() for s in samples if s.kind == "draft"]
    if drafts:
        warn(f"{earlier.path} keeps the uncorrected drafts it began with: {abbreviate(drafts, 3)}.")
    return report


def require_still_finished(run: Run) -> None:
    """Raise `UserError` if a finished run's data has changed, or warn if the data is gone."""
    try:
        report = _check_saved_splits(run)
    except UserError as error:
        cause = first_line(error).partition(". ")[0]
        warn(f"Whether the data of {run.path} has changed is not known: {cause}.")
    else:
        _require_unchanged(run, report)


def _check_saved_splits(run: Run, keep: Keep | None = None) -> DatasetReport:
    manifest, index = run.manifest, read_index(run)
    config = with_saved_block(manifest.config, run)
    divided = divide_dataset(
        config,
        lambda dataset: saved_splits(dataset.read_as(manifest.input_spec), index),
        manifest.input_spec if manifest.parent or manifest.teacher else None,
    )
    return read_dataset(config, divided, keep)


def _require_unchanged(run: Run, report: DatasetReport, new: Collection[str] = ()) -> None:
    if report.errors:
        raise UserError(join_messages(report.errors))
    changes = list(_changes(read_index(run), report.index, {*report.dataset.optional, *new}))
    if list(report.dataset.classes) != run.manifest.classes:
        changes.append("the classes have changed")
    if changes:
        raise UserError(
            f"{run.path} was started on other images or labels: {'; '.join(changes)}. "
            "Restore them or, to train on the data as it is now, change --out."
        )


def _changes(then: DatasetIndex, now: DatasetIndex, optional: Collection[str]) -> Iterator[str]:
    """Describe how the data differs from a run's index. A renamed file is no difference."""
    by_name = {entry.name: entry for entry in now.within(*SPLITS)}
    earlier_names = {entry.name for entry in then.within(*SPLITS, UNUSED)}
    renamed = {
        (entry.content.pixels, entry.content.labels)
        for entry in by_name.values()
        if entry.content and entry.name not in earlier_names
    }
    names: dict[str, list[str]] = defaultdict(list)
    for entry in then.within(*SPLITS):
        old = entry.content
        new = by_name[entry.name].content if entry.name in by_name else None
        if not new:
            if not old or (old.pixels, old.labels) not in renamed:
                names["removed"].append(entry.name)
        elif old and old.pixels != new.pixels:
            names["other pixels in"].append(entry.name)
        elif old and (old.labels != new.labels or old.strokes not in (NOT_MEASURED, new.strokes)):
            names["other labels for"].append(entry.name)
        elif old and old.instances not in (NOT_MEASURED, new.instances):
            names["other single plants in"].append(entry.name)
    if then.is_complete:
        known = {*earlier_names, *optional}
        names["added"] = [entry.name for entry in now.within(UNUSED) if entry.name not in known]
    for change, changed in names.items():
        if changed:
            yield f"{change} {abbreviate(changed, 3)}"


def require_same_inputs(earlier: Manifest, now: Manifest, out: Path) -> None:
    """Raise `UserError` if the bands, the backbone, the teacher or the parent has changed."""
    if earlier.spectrum != now.spectrum or earlier.backbone != now.backbone:
        changed = "images" if earlier.spectrum != now.spectrum else "pretrained weights"
        raise UserError(f"{out} was started on other {changed}. Restore them, or change --out.")
    teacher = now.teacher
    if teacher and earlier.teacher and earlier.teacher.digest is NOT_MEASURED:
        teacher = teacher.model_copy(update={"digest": NOT_MEASURED})
    if earlier.teacher != teacher:
        raise UserError(
            f"{out} was started with another teacher or other unlabelled images. "
            "Repeat its command with --resume, or change --out."
        )
    if (earlier.parent and earlier.parent.digest) != (now.parent and now.parent.digest):
        began = f"from the run {earlier.parent.name}" if earlier.parent else "without --from"
        raise UserError(
            f"{out} was started {began}. Repeat its command with --resume, or change --out."
        )
