"""Training a run, from its config to its finished folder."""

import math
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import torch
from torch import Tensor

import agriuq
from agriuq.calibration.density import fit_density
from agriuq.calibration.fast_paths import check_fast_paths
from agriuq.calibration.novelty import fit_novelty
from agriuq.config.schema import Config
from agriuq.datasets.check.checks import DatasetReport, check_dataset
from agriuq.datasets.index import DatasetIndex
from agriuq.datasets.messages import join_messages
from agriuq.datasets.selection import student_splits
from agriuq.errors import UserError
from agriuq.files import write_bytes
from agriuq.hardware import Hardware, choose_hardware, training_state
from agriuq.locks import locked
from agriuq.methods.defaults import with_affordable_tile
from agriuq.methods.members import member_tensors, prepare, replaced_keys
from agriuq.methods.schedules import Cycle
from agriuq.methods.table import count_sets, find_method
from agriuq.models.base import Model
from agriuq.models.families import build_model
from agriuq.progress import progress, say, track, warn
from agriuq.run.data import read_index, recover_index, with_saved_block
from agriuq.run.manifest import BackboneIdentity, Manifest, Member, Scaling, write_manifest
from agriuq.run.saved_run import INDEX, MANIFEST, SHARED, UNFINISHED, Run
from agriuq.run.weights import describe_weights, fingerprint, new_tensors, write_tensors
from agriuq.seeds import SeedUse, derive_seed
from agriuq.training.augmentation import build_policy
from agriuq.training.batches import TrainingImages
from agriuq.training.checkpoint import TrainingCheckpoint
from agriuq.training.class_weights import class_weights
from agriuq.training.distillation.soft_labels import DistillationDataset
from agriuq.training.distributed import SINGLE_PROCESS, Processes
from agriuq.training.history import StepLog, draw_curves, write_log
from agriuq.training.loop import TrainingLoop, member_file
from agriuq.training.resuming import (
    check_same_data,
    earlier_attempt,
    require_same_inputs,
    require_still_finished,
)

_MIN_DENSITY_VIEWS, _MAX_DENSITY_VIEWS = 64, 10_000
_SOFT_LABELS_FOLDER = "lessons"
"""An interrupted distillation is resumed from it, so it keeps its name."""
_LIBRARIES = ("torch", "transformers", "segmentation-models-pytorch", "timm", "albumentations")


def train(
    config: Config,
    out: Path,
    resume: bool = False,
    device: str = "auto",
    soft_labels: DistillationDataset | None = None,
    processes: Processes = SINGLE_PROCESS,
    user_keys: Collection[str] | None = None,
) -> Run:
    """Train a run into `out`, or go on with the one that was begun there.

    With `soft_labels` it trains a student on those, in place of the dataset's labels. `user_keys`
    are the dotted keys that the user set, which `resume` holds to their saved values.
    """
    writes = processes.is_main_process and not (out / MANIFEST).exists()
    with locked(out) if writes else nullcontext():
        earlier = earlier_attempt(config, out, resume, user_keys)
        finished = (out / MANIFEST).exists()
        processes.wait_for_everyone()  # All must have seen the folder before the main one writes.
        if finished:
            run = Run.open(out)
            require_still_finished(run)
            say(f"{out} is already finished.")
            shutil.rmtree(out / UNFINISHED, ignore_errors=True)
            return run

        config = earlier.config if earlier else config
        # On a CPU, the gradient of a strided depthwise convolution is far slower in bf16.
        bf16_pays = None if config.model.family == "lite" else True
        hardware = choose_hardware(device, config.train.precision, bf16_validated=bf16_pays)
        # What is quick to refuse comes before the pass over the data.
        processes.slots(config.train.batch_size)
        for policy in config.method.policies:
            build_policy(policy)
        teacher = soft_labels.teacher.run if soft_labels is not None else None
        report, index = _check_data(config, Run(out, earlier) if earlier else None, teacher)
        if report.errors:
            raise UserError(join_messages(report.errors))
        if not earlier and "predict.tile" not in (user_keys or ["predict.tile"]):
            config = with_affordable_tile(config, len(report.dataset.classes))
        remarks = [*report.notes, *report.warnings]
        if remarks:
            warn(join_messages(remarks))
        with training_state(hardware.device, config.train.reproducible):
            training = _Training(
                config=config,
                report=report,
                index=index,
                out=out,
                hardware=hardware,
                processes=processes,
                soft_labels=soft_labels,
            )
            return training.run(earlier)


def _check_data(
    config: Config, earlier: Run | None, teacher: Run | None
) -> tuple[DatasetReport, DatasetIndex]:
    """Check the data, and return its report with the index that the run will save.

    A resumed run keeps the splits that it began with, and a student takes its teacher's.
    """
    if earlier:
        report = check_same_data(earlier)
        if earlier.manifest.index:
            return report, read_index(earlier)
        return report, report.index.taught_by(recover_index(teacher)) if teacher else report.index
    if teacher:
        taught = recover_index(teacher)
        input_spec, limit = teacher.manifest.input_spec, config.data.train_images
        report = check_dataset(
            with_saved_block(config, teacher),
            lambda dataset: student_splits(dataset.read_as(input_spec), taught, limit),
        )
        return report, report.index.taught_by(taught)
    report = check_dataset(config)
    return report, report.index


@dataclass(frozen=True)
class _Training:
    """One training, from a checked dataset to a finished run."""

    config: Config
    report: DatasetReport
    index: DatasetIndex
    out: Path
    hardware: Hardware
    processes: Processes
    soft_labels: DistillationDataset | None

    def run(self, earlier: Manifest | None) -> Run:
        """Train the members, fit what follows training, and save the run.

        `earlier` is the manifest of the interrupted attempt that is being resumed, if any.
        """
        config, out = self.config, self.out
        cycles = find_method(config.method.name).cycles(config.method, self._count_steps())
        model, manifest, shared = self._first_model()
        if earlier:
            require_same_inputs(earlier, manifest, out)
        if self.processes.is_main_process:
            write_bytes(out / INDEX, self.index.to_json())
            manifest = manifest.model_copy(update={"index": describe_weights(out, INDEX)})
            write_manifest(out / UNFINISHED / MANIFEST, manifest)
            if shared:
                write_tensors(out / SHARED, shared)

        images: TrainingImages | DistillationDataset
        if self.soft_labels is None:
            images = TrainingImages(self.report, model.fit_side(config.train.crop))
        else:
            images = self.soft_labels
            images.prepare(out / UNFINISHED / _SOFT_LABELS_FOLDER)
        history = self._optimise(model, manifest, images, cycles)
        if not self.processes.is_main_process:
            return Run(out, manifest)

        write_log(out / "log.csv", history, cycles)
        draw_curves(out / "curves.png", history, cycles)
        run = Run(out, manifest).updated(
            shared=describe_weights(out, SHARED) if shared else None,
            members=[member for cycle in cycles for member in _members(out, cycle, config)],
            training_seconds=round(history[-1].seconds, 1),
        )
        if find_method(config.method.name).density and isinstance(images, TrainingImages):
            run = fit_density(run, _density_batches(images, config, model), self.hardware)
        val = self.report.splits.get("val", [])
        run = fit_novelty(run, self.report.splits["train"], val, self.hardware)
        run = check_fast_paths(run, val, self.hardware)
        run.save()  # The manifest comes last, so a folder that has one holds a whole run.
        shutil.rmtree(out / UNFINISHED, ignore_errors=True)
        return run

    def _count_steps(self) -> int:
        train = self.config.train
        images = len(self.report.splits["train"])
        return train.steps or math.ceil(train.epochs * images / train.batch_size)

    def _first_model(self) -> tuple[Model, Manifest, dict[str, Tensor]]:
        """Return the model with its adapters, its manifest, and its frozen random tensors."""
        config, report, soft_labels = self.config, self.report, self.soft_labels
        model = _build(config, report, run_index=0, student=soft_labels is not None)
        backbone = BackboneIdentity(name=config.model.weights, fingerprint=fingerprint(model))
        total_parameters = sum(p.numel() for p in model.parameters())
        new = new_tensors(model)
        _prepare(model, config)
        teacher = None
        if soft_labels is not None:
            tensors = new | member_tensors(model)
            soft_labels.init_from_teacher(tensors, config.model.family, backbone)
            teacher = soft_labels.plan(report, config)
        frozen = new.keys() - member_tensors(model).keys() - replaced_keys(model)
        input_spec = report.input_spec
        count = self.processes.size
        manifest = Manifest(
            config=config,
            started_in=str(Path.cwd()),
            classes=list(report.dataset.classes),
            bands=input_spec.bands.names,
            spectrum=None if input_spec.is_rgb else input_spec.bands,
            scaling=Scaling(mean=model.mean.flatten().tolist(), std=model.std.flatten().tolist()),
            ground_resolution=input_spec.ground_resolution,
            backbone=backbone,
            trained_parameters=sum(p.numel() for p in model.parameters() if p.requires_grad),
            total_parameters=total_parameters,
            hardware=f"{count} × {self.hardware}" if count > 1 else str(self.hardware),
            teacher=teacher,
            versions={"agriuq": agriuq.__version__} | {name: version(name) for name in _LIBRARIES},
            splits=self.index.names,
            block=report.dataset.block,
        )
        return model, manifest, {key: new[key] for key in frozen}

    def _optimise(
        self,
        model: Model,
        manifest: Manifest,
        images: TrainingImages | DistillationDataset,
        cycles: Sequence[Cycle],
    ) -> list[StepLog]:
        """Take every step that the checkpoint has not, and return the log of all steps."""
        config = self.config
        steps = cycles[-1].steps.stop
        checkpoint = TrainingCheckpoint.open(self.out / UNFINISHED / "checkpoint.safetensors")
        done = len(checkpoint.history)
        say(
            f"{config.method.name} on {config.model.family}: {len(images)} images, {steps} steps, "
            f"{manifest.trained_parameters:,} trained parameters, on {self.hardware}."
            + (f" Resuming after step {done}." if done else "")
        )
        loop = TrainingLoop(
            config=config,
            images=images,
            cycles=cycles,
            hardware=self.hardware,
            checkpoint=checkpoint,
            out=self.out,
            processes=self.processes,
        )
        with progress("Training", steps, done) as advance:
            unfinished = {cycle.run_index for cycle in cycles if cycle.steps.stop > done}
            for run_index in sorted(unfinished):
                if run_index:
                    model = _prepare(_build(config, self.report, run_index), config)
                loop.run(model, run_index, advance)
        return checkpoint.history


def _density_batches(
    images: TrainingImages, config: Config, model: Model
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the training batches, with basic augmentation, on which DDU's density is fitted."""
    batches = images.batches(config, "basic", model.fit_side(config.train.crop))
    views = min(max(len(images), _MIN_DENSITY_VIEWS), _MAX_DENSITY_VIEWS)
    for step in track("Fitting the density", range(math.ceil(views / config.train.batch_size))):
        yield batches[step]


def _members(out: Path, cycle: Cycle, config: Config) -> Iterator[Member]:
    """Yield the manifest's entry for each member that a cycle produced."""
    for place, number in enumerate(cycle.members):
        yield Member(
            **describe_weights(out, member_file(cycle)).model_dump(),
            step=cycle.steps.stop,
            policy=cycle.policy,
            place=place % count_sets(config.method),
            seed=derive_seed(config.seed, SeedUse.MEMBER, number),
        )


def _build(config: Config, report: DatasetReport, run_index: int, student: bool = False) -> Model:
    """Build the seeded model of one independent run, with its loss settings and no adapters."""
    torch.manual_seed(derive_seed(config.seed, SeedUse.WEIGHTS, run_index))
    weights = class_weights(config.train, report)
    classes = len(report.dataset.classes)
    model = build_model(config.model, classes, config.task, report.input_spec.channels, student)
    model.dice = config.train.dice
    if weights is not None:
        model.weigh_classes(weights)
    return model


def _prepare(model: Model, config: Config) -> Model:
    """Apply the method to a model in place, which adds its adapters, and return the model."""
    crop = model.fit_side(config.train.crop)
    example = torch.rand(min(2, config.train.batch_size), model.bands, crop, crop)
    prepare(model, config.method, example)
    return model
