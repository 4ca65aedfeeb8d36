"""Continuing a finished run on grown data, as `train --from` does. That run is the *parent*."""

import math
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from agriuq.config.parsing import flatten, is_within, overlay, validate
from agriuq.config.schema import Config
from agriuq.datasets.check.checks import DatasetReport
from agriuq.datasets.index import DatasetIndex, SampleContent
from agriuq.digests import bytes_digest
from agriuq.errors import UserError
from agriuq.files import publishing_path
from agriuq.methods.defaults import VARIATION_KEYS, resolve
from agriuq.run.data import read_index, reconfigure, with_run_classes, with_saved_block
from agriuq.run.manifest import Parent
from agriuq.run.migration import NOT_MEASURED
from agriuq.run.networks import read_tensors
from agriuq.run.plugins import naming_missing_plugins
from agriuq.run.saved_run import BACKBONE, Run
from agriuq.training.plan import Choice

_LEAST_SHARE = 1 / 4
"""The share of a whole training's steps that continuing takes, at least."""
_LEAST_SHARE_ON_STROKES = 0.6
"""The same for strokes, whose whole training is brief."""
_KEPT = "task", "model", "method", "data.scale", "data.bands", "data.split_seed", "train.centres"
_FREE = "model.weights", "method.policies", "method.dropped_cycles"
"""The keys among `_KEPT` that may change. The weights may move, and are checked by their digest."""


def continued_config(settings: Mapping[str, Any], source: object, parent: Run) -> Config:
    """Return the config that continues a run: the user's settings, over the parent's own."""
    manifest = parent.manifest
    if manifest.teacher:
        raise UserError(
            f"--from {parent.path} is a student. Continue its teacher, and distil that."
        )
    given = validate(settings, source).model_dump(mode="json", exclude_unset=True)
    for section, key in (("data", "scale"), ("train", "centres")):
        if given.get(section, {}).get(key) == "auto":
            del given[section][key]
    if given["data"].get("points") and not manifest.centres:
        raise UserError(
            f"{parent.path} has no output for plants' centres, so it cannot learn data.points. "
            "Drop --from."
        )
    inherited = reconfigure(parent).model_dump(mode="json")
    inherited["data"] = {key: inherited["data"][key] for key in ("scale", "bands")}
    inherited["data"]["split_seed"] = read_index(parent).seed
    steps = math.ceil(_LEAST_SHARE * whole_steps(parent))
    by_epochs = "epochs" in given.get("train", {})
    inherited["train"]["steps"] = None if by_epochs else max(steps, len(manifest.members))
    if given.get("train", {}).get("augmentation") and not manifest.config.train.augmentation:
        for key in VARIATION_KEYS:
            if f"train.{key}" not in (manifest.user_keys or ()):
                del inherited["train"][key]
    method = manifest.config.method
    if not (method.first_cycle and method.dropped_cycles == 1):
        # No warm-up is needed. A long first cycle stays, so that every member learns what is new.
        inherited["method"]["dropped_cycles"] = 0
    with naming_missing_plugins(parent):
        config = with_saved_block(resolve(overlay(inherited, given), source), parent)
    then = flatten(inherited)
    for key, value in flatten(config.model_dump(mode="json")).items():
        if is_within(key, _KEPT) and not is_within(key, _FREE) and value != then.get(key):
            raise UserError(
                f"{parent.path} was trained with {key}={then.get(key)}, not {value}. "
                "Keep that setting, or drop --from."
            )
    return config.model_copy(update={"data": with_run_classes(config.data, parent)})


def describe_parent(parent: Run) -> Parent:
    """Return the manifest's entry for the run that is continued."""
    digest = bytes_digest(*(file.sha256.encode() for file in parent.files))
    return Parent(name=parent.path.resolve().name, digest=digest, steps=whole_steps(parent))


def whole_steps(run: Run) -> int:
    """Return the steps of the training afresh that a run is, or that it goes back to."""
    steps, parent = run.manifest.members[-1].step, run.manifest.parent
    return parent.steps or round(steps / _LEAST_SHARE) if parent else steps


def choose_continued_steps(parent: Run, report: DatasetReport, new: Sequence[int]) -> Choice:
    """Take the share of a whole training that the `new` images have of any one class's labels.

    A class that the parent has hardly seen must be learnt from the start, however few its images.
    """
    counts = report.counts["train"]
    shares = counts[list(new)].sum(0) / counts.sum(0).clip(1)
    least = _LEAST_SHARE_ON_STROKES if report.dataset.strokes else _LEAST_SHARE
    steps = math.ceil(max(shares.max(), least) * whole_steps(parent))
    name = report.dataset.classes[shares.argmax()].name
    reason = f"{100 * shares.max():.0f}% of the labels of {name} are new, and no more of any class."
    return Choice("train.steps", max(steps, len(parent.manifest.members)), reason)


def copy_bundle(parent: Run, out: Path) -> None:
    """Give the new run a copy of its parent's bundled backbone, if any, so that it stands alone."""
    if (parent.path / BACKBONE).is_dir() and not (out / BACKBONE).exists():
        with publishing_path(out / BACKBONE) as draft:
            shutil.copytree(parent.path / BACKBONE, draft)


def new_images(index: DatasetIndex, parent: DatasetIndex) -> list[int]:
    """Return the places of the training images that the parent has not learnt with these labels."""
    learnt = {
        (e.content.pixels, e.content.labels): e.content for e in parent.trained_on if e.content
    }

    def is_learnt(content: SampleContent) -> bool:
        same = learnt.get((content.pixels, content.labels))
        return same is not None and same.instances in (NOT_MEASURED, content.instances)

    by_name_alone = {entry.name for entry in parent.trained_on if not entry.content}
    return [
        place
        for place, entry in enumerate(index.within("train"))
        if entry.content and not is_learnt(entry.content) and entry.name not in by_name_alone
    ]


@torch.no_grad()
def init_from_parent(tensors: Mapping[str, Tensor], parent: Run, member: int) -> None:
    """Copy a member of the parent, and what its members share, into a new model's tensors."""
    manifest = parent.manifest
    saved = read_tensors(parent, manifest.shared) | read_tensors(parent, manifest.members[member])
    for key, tensor in saved.items():
        if key not in tensors or tensors[key].shape != tensor.shape:
            raise UserError(
                f"{parent.path} does not fit the model that its config builds ({key}). "
                "Install the library versions that its manifest lists, or drop --from."
            )
        tensors[key].copy_(tensor)
