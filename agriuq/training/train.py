"""From a config to a finished run."""

import math
import shutil
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

import torch
from torch import Tensor

import agriuq
from agriuq.calibration.bf16_check import check_bf16
from agriuq.calibration.density import fit_density
from agriuq.calibration.novelty import fit_novelty
from agriuq.config.schema import Config
from agriuq.datasets.check.checks import DatasetReport, check_dataset
from agriuq.datasets.loading import list_problems
from agriuq.errors import UserError
from agriuq.hardware import choose_hardware
from agriuq.methods.members import member_tensors, prepare, replaced_keys
from agriuq.methods.schedules import Cycle
from agriuq.methods.table import count_sets, find_method
from agriuq.models.base import Model
from agriuq.models.families import build_model
from agriuq.progress import progress, say, track
from agriuq.run.manifest import BackboneIdentity, Manifest, Member, Scaling, write_manifest
from agriuq.run.saved_run import MANIFEST, SHARED, UNFINISHED, Run
from agriuq.run.weights import describe_weights, fingerprint, new_tensors, write_tensors
from agriuq.seeds import SeedUse, derive_seed
from agriuq.training.augmentation import build_policy
from agriuq.training.batches import TrainingImages
from agriuq.training.checkpoint import TrainingCheckpoint
from agriuq.training.class_weights import class_weights
from agriuq.training.distillation.soft_labels import DistillationDataset
from agriuq.training.distributed import SINGLE_PROCESS, Processes
from agriuq.training.history import draw_curves, write_log
from agriuq.training.loop import TrainingLoop, member_file
from agriuq.training.resuming import earlier_attempt, require_same_inputs

_MIN_DENSITY_VIEWS, _MAX_DENSITY_VIEWS = 64, 10_000
_LIBRARIES = ("torch", "transformers", "segmentation-models-pytorch", "timm", "albumentations")


def train(
    config: Config,
    out: Path,
    resume: bool = False,
    device: str = "auto",
    soft_labels: DistillationDataset | None = None,
    processes: Processes = SINGLE_PROCESS,
) -> Run:
    """The manifest is written last, so a folder that has one holds a whole run.

    With `lessons` it trains a student on them, in place of the labels.
    """
    earlier = earlier_attempt(config, out, resume)
    finished = (out / MANIFEST).exists()
    processes.wait_for_everyone()  # All must have seen the folder before the main one writes.
    if finished:
        say(f"{out} is already finished.")
        shutil.rmtree(out / UNFINISHED, ignore_errors=True)
        return Run.open(out)

    config = earlier.config if earlier else config
    hardware = choose_hardware(device, config.train.precision)
    processes.slots(config.train.batch_size)
    if hardware.device.type == "cuda":
        torch.use_deterministic_algorithms(True, warn_only=True)
    for policy in config.method.policies:
        build_policy(policy)
    found = check_dataset(config)
    if found.errors:
        raise UserError(list_problems(found.errors))
    if remarks := [*found.notes, *found.warnings]:
        say(list_problems(remarks))
    dataset, splits, input_spec = found.dataset, found.splits, found.input_spec
    steps = config.train.steps or math.ceil(
        config.train.epochs * len(splits["train"]) / config.train.batch_size
    )
    method = find_method(config.method.name)
    cycles = method.cycles(config.method, steps)

    model = _build(config, found, run_index=0, student=soft_labels is not None)
    backbone = BackboneIdentity(name=config.model.weights, fingerprint=fingerprint(model))
    total, new = sum(p.numel() for p in model.parameters()), new_tensors(model)
    _prepare(model, config)
    if soft_labels is not None:
        soft_labels.init_from_teacher(new | member_tensors(model), config.model.family, backbone)
    frozen = new.keys() - member_tensors(model).keys() - replaced_keys(model)
    shared = {key: new[key] for key in frozen}
    manifest = Manifest(
        config=config,
        started_in=str(Path.cwd()),
        classes=list(dataset.classes),
        bands=input_spec.bands.names,
        spectrum=None if input_spec.is_rgb else input_spec.bands,
        scaling=Scaling(mean=model.mean.flatten().tolist(), std=model.std.flatten().tolist()),
        ground_resolution=input_spec.ground_resolution,
        backbone=backbone,
        trained_parameters=sum(p.numel() for p in model.parameters() if p.requires_grad),
        total_parameters=total,
        hardware=f"{processes.size} × {hardware}" if processes.size > 1 else str(hardware),
        teacher=None if soft_labels is None else soft_labels.plan(found, config.seed),
        versions={"agriuq": agriuq.__version__} | {name: version(name) for name in _LIBRARIES},
        splits={name: [sample.name for sample in samples] for name, samples in splits.items()},
        block=dataset.block,
    )
    if earlier:
        require_same_inputs(earlier, manifest, out)
    if processes.is_main_process:
        write_manifest(out / UNFINISHED / MANIFEST, manifest)
    if shared and processes.is_main_process:
        write_tensors(out / SHARED, shared)
    images = (
        TrainingImages(found, model.fit_side(config.train.crop))
        if soft_labels is None
        else soft_labels
    )
    if soft_labels is not None:
        soft_labels.prepare(out / UNFINISHED / "lessons")

    checkpoint = TrainingCheckpoint.open(out / UNFINISHED / "checkpoint.safetensors")
    history = checkpoint.history
    say(
        f"{config.method.name} on {config.model.family}: {len(images)} images, {steps} steps, "
        f"{manifest.trained_parameters:,} trained parameters, on {hardware}."
        + (f" Resuming after step {len(history)}." if history else "")
    )
    loop = TrainingLoop(config, images, cycles, hardware, checkpoint, out, processes)
    with progress("Training", steps, len(history)) as advance:
        for run_index in sorted({c.run_index for c in cycles if c.steps.stop > len(history)}):
            if run_index:
                model = _prepare(_build(config, found, run_index), config)
            loop.run(model, run_index, advance)
    if not processes.is_main_process:
        return Run(out, manifest)

    write_log(out / "log.csv", history, cycles)
    draw_curves(out / "curves.png", history, cycles)
    run = Run(out, manifest).updated(
        shared=describe_weights(out, SHARED) if shared else None,
        members=[member for cycle in cycles for member in _members(out, cycle, config)],
        training_seconds=round(history[-1].seconds, 1),
    )
    if method.density and isinstance(images, TrainingImages):
        run = fit_density(run, _density_batches(images, config, model), hardware)
    run = fit_novelty(run, splits["train"], splits.get("val", []), hardware)
    run = run.updated(bf16=check_bf16(run, splits.get("val", []), hardware))
    run.save()
    shutil.rmtree(out / UNFINISHED)
    return run


def _density_batches(
    images: TrainingImages, config: Config, model: Model
) -> Iterator[tuple[Tensor, Tensor]]:
    batches = images.batches(config, "basic", model.fit_side(config.train.crop))
    views = min(max(len(images), _MIN_DENSITY_VIEWS), _MAX_DENSITY_VIEWS)
    for step in track("Fitting the density", range(math.ceil(views / config.train.batch_size))):
        yield batches[step]


def _members(out: Path, cycle: Cycle, config: Config) -> Iterator[Member]:
    for place, number in enumerate(cycle.members):
        yield Member(
            **describe_weights(out, member_file(cycle)).model_dump(),
            step=cycle.steps.stop,
            policy=cycle.policy,
            place=place % count_sets(config.method),
            seed=derive_seed(config.seed, SeedUse.MEMBER, number),
        )


def _build(config: Config, found: DatasetReport, run_index: int, student: bool = False) -> Model:
    torch.manual_seed(derive_seed(config.seed, SeedUse.WEIGHTS, run_index))
    weights = class_weights(config.train, found)
    classes = len(found.dataset.classes)
    model = build_model(config.model, classes, config.task, found.input_spec.channels, student)
    model.dice = config.train.dice
    if weights is not None:
        model.weigh_classes(weights)
    return model


def _prepare(model: Model, config: Config) -> Model:
    crop = model.fit_side(config.train.crop)
    example = torch.rand(min(2, config.train.batch_size), model.bands, crop, crop)
    prepare(model, config.method, example)
    return model
