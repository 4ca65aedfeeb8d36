"""Training a run, from its config to its finished folder."""

import math
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

from torch import Tensor

import agriuq
from agriuq.calibration.fast_paths import check_fast_paths
from agriuq.calibration.novelty import fit_density, fit_novelty
from agriuq.config.schema import NO_AUGMENTATION, Config
from agriuq.counting.centres import USUAL_THRESHOLD
from agriuq.datasets.base import Load, Sample
from agriuq.datasets.check.checks import DatasetReport, divide_dataset, read_dataset
from agriuq.datasets.index import DatasetIndex
from agriuq.datasets.messages import join_messages
from agriuq.datasets.selection import grown_splits, student_splits
from agriuq.datasets.splits import seeded_subset
from agriuq.errors import UserError
from agriuq.files import write_bytes
from agriuq.geo.white_balance import WhiteBalance, ground_of
from agriuq.hardware import Hardware, training_state
from agriuq.locks import locked
from agriuq.methods.defaults import with_affordable_tile
from agriuq.methods.members import member_tensors, replaced_keys
from agriuq.methods.schedules import Cycle
from agriuq.methods.table import count_sets, find_method, plan_cycles
from agriuq.models.base import Model
from agriuq.models.centres import CENTRES
from agriuq.models.heads import CLASSES
from agriuq.progress import progress, say, track, warn
from agriuq.run.data import read_index, recover_index, require_run_classes, with_saved_block
from agriuq.run.manifest import (
    BackboneIdentity,
    CountedClass,
    Manifest,
    Member,
    Scaling,
    write_manifest,
)
from agriuq.run.networks import (
    describe_weights,
    fingerprint,
    new_tensors,
    require_same_frozen,
    with_probe,
    write_tensors,
)
from agriuq.run.plugins import plugins_in
from agriuq.run.saved_run import INDEX, MANIFEST, SHARED, UNFINISHED, Run
from agriuq.seeds import SeedUse, derive_seed
from agriuq.training.augmentation import build_policy
from agriuq.training.batches import TrainingImages, view_side
from agriuq.training.building import apply_method, check_loss, new_model, training_hardware
from agriuq.training.centres import centre_sigmas, fit_thresholds
from agriuq.training.continuing import (
    choose_continued_steps,
    copy_bundle,
    describe_parent,
    init_from_parent,
    new_images,
)
from agriuq.training.distillation.soft_labels import DistillationDataset
from agriuq.training.distributed import SINGLE_PROCESS, Processes
from agriuq.training.history import StepLog, TrainingCheckpoint, draw_curves, score_name, write_log
from agriuq.training.image_cache import ImageCache
from agriuq.training.loop import TrainingLoop, member_file
from agriuq.training.monitor import ValidationMonitor
from agriuq.training.plan import (
    Choice,
    Plan,
    are_unset,
    choose_rare_sampling,
    count_steps,
    make_plan,
    read_colours,
)
from agriuq.training.propagation.pseudo_labels import propagate_strokes
from agriuq.training.resuming import (
    check_same_data,
    earlier_attempt,
    require_same_inputs,
    require_still_finished,
)
from agriuq.training.tensorboard_log import TensorBoardLog, require_tensorboard

_MIN_DENSITY_VIEWS, _MAX_DENSITY_VIEWS = 64, 10_000
_BALANCED_IMAGES = 64
_SOFT_LABELS_FOLDER = "soft_labels"
_IMAGE_CACHE = ".images"
_LIBRARIES = ("torch", "transformers", "segmentation-models-pytorch", "timm", "albumentations")


def train(
    config: Config,
    out: Path,
    resume: bool = False,
    device: str = "auto",
    soft_labels: DistillationDataset | None = None,
    processes: Processes = SINGLE_PROCESS,
    user_keys: Collection[str] | None = None,
    parent: Run | None = None,
) -> Run:
    """Train a run into `out`, or go on with the one that was begun there.

    With `soft_labels` it trains a student on those, in place of the dataset's labels. `user_keys`
    are the dotted keys that the user set, which `resume` holds to their saved values, and which
    the plan leaves alone. With a `parent`, it continues that run under a `continued_config`.
    """
    writes = processes.is_main_process and not (out / MANIFEST).exists()
    with ExitStack() as stack:
        if writes:
            stack.enter_context(locked(out))
            stack.callback(shutil.rmtree, out / _IMAGE_CACHE, ignore_errors=True)
        earlier = earlier_attempt(config, out, resume, user_keys)
        finished = (out / MANIFEST).exists()
        processes.wait_for_everyone()  # All must have seen the folder before the main one writes.
        if finished:
            run = Run.open(out)
            require_still_finished(Run(out, earlier or run.manifest))
            say(f"{out} is already finished.")
            shutil.rmtree(out / UNFINISHED, ignore_errors=True)
            return run

        config = earlier.config if earlier else config
        hardware = training_hardware(config, device)
        # What is quick to refuse comes before the pass over the data.
        processes.slots(config.train.batch_size)
        check_config(config)
        teacher = soft_labels.teacher.run if soft_labels is not None else None
        source_run = teacher or parent
        inherited = recover_index(source_run) if source_run else None
        cache = ImageCache(out / _IMAGE_CACHE, config.train.crop)
        if earlier:
            plan = Plan(config)
            report = check_same_data(Run(out, earlier), None if teacher else cache.add)
        elif teacher and inherited:
            plan, report = _plan_student(config, teacher, inherited, user_keys)
        elif parent and inherited:
            plan, report = _plan_continuation(config, parent, inherited, user_keys, cache)
        else:
            plan, report = make_plan(config, divide_dataset(config), user_keys, cache.add)
        if report.errors:
            raise UserError(join_messages(report.errors))
        if earlier and earlier.index:
            index = read_index(Run(out, earlier))
        else:
            index = report.index.taught_by(inherited) if inherited else report.index
        remarks = [*report.notes, *report.warnings]
        if remarks:
            warn(join_messages(remarks))
        if plan.choices:
            say(plan.describe())
        with training_state(hardware.device, config.train.reproducible):
            if report.dataset.strokes and not teacher:
                report = propagate_strokes(report, plan.config, hardware, cache.add)
            training = _Training(
                config=plan.config,
                reasons=earlier.plan if earlier else plan.reasons,
                user_keys=earlier.user_keys if earlier else sorted(user_keys or ()) or None,
                report=report,
                index=index,
                out=out,
                hardware=hardware,
                processes=processes,
                cache=cache,
                soft_labels=soft_labels,
                parent=parent,
                new=new_images(report.index, inherited) if parent and inherited else [],
            )
            return training.run(earlier)


def check_config(config: Config) -> None:
    """Raise `UserError` for what would stop a training and shows in its config alone."""
    require_tensorboard(config)
    check_loss(config)
    for policy in config.train.augmentation or config.method.policies:
        build_policy(policy, train=config.train)


def _plan_student(
    config: Config, teacher: Run, index: DatasetIndex, user_keys: Collection[str] | None
) -> tuple[Plan, DatasetReport]:
    """Check a student's data, with its teacher's splits and input spec."""
    centres = config.train.model_copy(update={"centres": teacher.manifest.config.train.centres})
    config = config.model_copy(update={"train": centres})
    blocked = with_saved_block(config, teacher)
    divide = partial(student_splits, teacher=index, train_images=config.data.train_images)
    divided = divide_dataset(blocked, divide, teacher.manifest.input_spec)
    if user_keys and are_unset(user_keys, "predict.tile"):
        config = with_affordable_tile(config, len(divided.dataset.classes))
    taught = teacher.manifest.config.train
    if (taught.colour_cast or taught.distortion) and are_unset(user_keys, "train.colour_cast"):
        choice = Choice("train.colour_cast", taught.colour_cast, "as for its teacher.")
        return Plan(config).choosing(choice), read_dataset(blocked, divided)
    report, choices = read_colours(blocked, divided, user_keys, keep=None)
    return Plan(config).choosing(*choices), report


def _plan_continuation(
    config: Config,
    parent: Run,
    index: DatasetIndex,
    user_keys: Collection[str] | None,
    cache: ImageCache,
) -> tuple[Plan, DatasetReport]:
    """Check a continued run's data, with its parent's splits and input spec.

    It chooses the steps, and `train.rare_sampling` again if the parent's plan chose it. New labels
    may have given a rare class enough examples.
    """
    blocked = with_saved_block(config, parent)
    divide = partial(grown_splits, parent=index, train_images=config.data.train_images)
    divided = divide_dataset(blocked, divide, parent.manifest.input_spec)
    require_run_classes(divided.dataset, parent)
    plan, report = Plan(config), read_dataset(blocked, divided, cache.add)
    if report.errors:
        return plan, report
    if are_unset(user_keys, "train.steps", "train.epochs"):
        new = new_images(report.index, index)
        plan = plan.choosing(choose_continued_steps(parent, report, new))
    key = "train.rare_sampling"
    if key in parent.manifest.plan and are_unset(user_keys, key) and not report.dataset.strokes:
        plan = plan.choosing(choose_rare_sampling(report.counts["train"], report.dataset))
    return plan, report


@dataclass(frozen=True)
class _Training:
    """One training, from a checked dataset to a finished run."""

    config: Config
    reasons: dict[str, str]
    """Why the plan chose each key that it set."""
    user_keys: list[str] | None
    report: DatasetReport
    index: DatasetIndex
    out: Path
    hardware: Hardware
    processes: Processes
    cache: ImageCache
    soft_labels: DistillationDataset | None
    parent: Run | None
    new: Sequence[int]
    """The places of the training images that the parent has not learnt."""

    def run(self, earlier: Manifest | None) -> Run:
        """Train the members, fit what follows training, and save the run.

        `earlier` is the manifest of the interrupted attempt that is being resumed, if any.
        """
        config, out = self.config, self.out
        cycles = plan_cycles(config, count_steps(config, self.report))
        model, manifest, shared = self._first_model(cycles)
        if earlier:
            require_same_inputs(earlier, manifest, out)
            require_same_frozen(Run(out, earlier), shared)
        if self.processes.is_main_process:
            write_bytes(out / INDEX, self.index.to_json())
            manifest = manifest.model_copy(update={"index": describe_weights(out, INDEX)})
            write_manifest(out / UNFINISHED / MANIFEST, manifest)
            if shared:
                write_tensors(out / SHARED, shared)

        images: TrainingImages | DistillationDataset
        if self.soft_labels is None:
            images = TrainingImages(self.report, self.cache, self.new)
        else:
            images = self.soft_labels
            images.prepare(out / UNFINISHED / _SOFT_LABELS_FOLDER)
        history = self._optimise(model, manifest, images, cycles)
        if not self.processes.is_main_process:
            return Run(out, manifest)

        if self.parent:
            copy_bundle(self.parent, out)
        write_log(out / "log.csv", history, cycles)
        draw_curves(out / "curves.png", history, cycles, score_name(manifest))
        run = Run(out, manifest).updated(
            shared=describe_weights(out, SHARED) if shared else None,
            members=[member for cycle in cycles for member in _members(out, cycle, config)],
            training_seconds=round(history[-1].seconds, 1),
        )
        run = with_probe(run)
        if find_method(config.method.name).density and isinstance(images, TrainingImages):
            run = fit_density(run, _density_batches(images, config, model), self.hardware)
        val = self.report.splits.get("val", [])
        # A classifier's cached photos are shrunk, and so not what prediction will see.
        load = self.cache.load if config.task == "segmentation" else Sample.load
        run = run.updated(white_balance=self._white_balance(load))
        run = fit_novelty(run, self.report.splits["train"], val, self.hardware, load=load)
        run = fit_thresholds(run, val, self.hardware, load)
        run = check_fast_paths(run, val, self.hardware)
        run.save()  # The manifest comes last, so a folder that has one holds a whole run.
        shutil.rmtree(out / UNFINISHED, ignore_errors=True)
        return run

    def _first_model(self, cycles: Sequence[Cycle]) -> tuple[Model, Manifest, dict[str, Tensor]]:
        """Return the model with its adapters, its manifest, and its frozen random tensors."""
        config, report, soft_labels = self.config, self.report, self.soft_labels
        heads = soft_labels.heads if soft_labels is not None else ()
        model = new_model(config, report, 0, heads)
        backbone = BackboneIdentity(name=config.model.weights, fingerprint=fingerprint(model))
        total_parameters = sum(p.numel() for p in model.parameters())
        new = new_tensors(model)
        apply_method(model, config)
        if self.parent:
            if backbone.fingerprint != self.parent.manifest.backbone.fingerprint:
                raise UserError(
                    f"{backbone.name} holds other weights than {self.parent.path} was trained on. "
                    "Give the original as model.weights, or drop --from."
                )
            first_run = [cycle for cycle in cycles if cycle.run_index == 0]
            init_from_parent(new | member_tensors(model), self.parent, first_run[-1].members[-1])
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
            heads=[head.name for head in model.heads[1:] if head.name != CENTRES],
            centres=self._counted_classes(),
            has_cover=report.dataset.has_cover,
            bands=input_spec.bands.names,
            spectrum=None if input_spec.is_rgb else input_spec.bands,
            colours_by_description=input_spec.colours_by_description,
            scaling=Scaling(mean=model.mean.flatten().tolist(), std=model.std.flatten().tolist()),
            ground_resolution=input_spec.ground_resolution,
            backbone=backbone,
            trained_parameters=sum(p.numel() for p in model.parameters() if p.requires_grad),
            total_parameters=total_parameters,
            hardware=f"{count} × {self.hardware}" if count > 1 else str(self.hardware),
            teacher=teacher,
            parent=describe_parent(self.parent) if self.parent else None,
            plugins=plugins_in(config),
            plan=self.reasons,
            user_keys=self.user_keys,
            versions={"agriuq": agriuq.__version__} | {name: version(name) for name in _LIBRARIES},
            splits=self.index.names,
            block=report.dataset.block,
        )
        return model, manifest, {key: new[key] for key in frozen}

    def _counted_classes(self) -> list[CountedClass]:
        """Return the classes whose centres are learnt. A student starts with its teacher's."""
        if self.soft_labels is not None:
            return self.soft_labels.teacher.run.manifest.centres
        sigmas = centre_sigmas(self.config.train, self.report.dataset.classes)
        return [
            CountedClass(label=label, sigma=sigma, threshold=USUAL_THRESHOLD)
            for label, sigma in sigmas.items()
        ]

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
        logs = config.train.tensorboard and self.processes.is_main_process
        score = score_name(manifest)
        board = TensorBoardLog(self.out, score, checkpoint.history) if logs else None
        loop = TrainingLoop(
            config=config,
            images=images,
            cycles=cycles,
            hardware=self.hardware,
            checkpoint=checkpoint,
            out=self.out,
            processes=self.processes,
            monitor=self._monitor(model.fit_side(config.train.crop), steps),
            tensorboard=board,
            score_name=score,
        )
        with (
            closing(board) if board else nullcontext(),
            progress("Training", steps, done) as advance,
        ):
            unfinished = {cycle.run_index for cycle in cycles if cycle.steps.stop > done}
            for run_index in sorted(unfinished):
                if run_index:
                    model = new_model(config, self.report, run_index, manifest.heads)
                    new = new_tensors(model)
                    apply_method(model, config)
                    if self.parent:
                        init_from_parent(new | member_tensors(model), self.parent, run_index)
                loop.run(model, run_index, advance)
        return checkpoint.history

    def _white_balance(self, load: Load) -> WhiteBalance | None:
        """Return the ground that the model knows, if other flights are to be corrected to it."""
        config, cast = self.config, self.config.train.colour_cast
        if not (cast and config.task == "segmentation" and self.report.input_spec.channels == 3):
            return None
        samples = seeded_subset(self.report.splits["train"], _BALANCED_IMAGES)
        grounds = [ground for s in samples if (ground := ground_of(load(s).source))]
        return WhiteBalance.of(grounds, cast) if grounds else None

    def _monitor(self, crop: int, steps: int) -> ValidationMonitor | None:
        """Return what validates during training, if there is a val split and this process logs."""
        val = self.report.splits.get("val")
        if not (val and self.processes.is_main_process):
            return None
        classes, batch_size = len(self.report.dataset.classes), self.config.train.batch_size
        return ValidationMonitor(val, self.cache.load, classes, crop, steps, batch_size)


def _density_batches(
    images: TrainingImages, config: Config, model: Model
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the training batches, with at most basic augmentation, for DDU's density."""
    unmixed = config.model_copy(update={"train": config.train.model_copy(update={"cutmix": 0})})
    policy = "basic" if config.train.has_basic_augmentation else NO_AUGMENTATION
    batches = images.batches(unmixed, policy, view_side(model, config.train))
    views = min(max(len(images), _MIN_DENSITY_VIEWS), _MAX_DENSITY_VIEWS)
    for step in track("Fitting the density", range(math.ceil(views / config.train.batch_size))):
        pixels, targets = batches[step]
        yield pixels, targets[CLASSES]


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
