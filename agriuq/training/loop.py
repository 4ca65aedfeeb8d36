"""The training loop that every method, family and task goes through."""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from agriuq.config.schema import Config
from agriuq.errors import UserError
from agriuq.hardware import Hardware
from agriuq.methods.adapters.core import Noise, adapters_in
from agriuq.methods.members import member_tensors
from agriuq.methods.objective import data_loss, draw, penalty
from agriuq.methods.roles import full_modules
from agriuq.methods.schedules import MIN_LR_SHARE, Cycle
from agriuq.methods.table import kl_weight
from agriuq.models.base import Model
from agriuq.models.heads import LossWeight, Tensors
from agriuq.progress import Advance, duration, say, warn
from agriuq.run.networks import write_tensors
from agriuq.seeds import SeedUse, derive_seed
from agriuq.training.batches import (
    Batch,
    TrainingImages,
    count_workers,
    explaining_dead_workers,
    make_loader,
    view_side,
)
from agriuq.training.building import move_for_training
from agriuq.training.distillation.soft_labels import DistillationDataset
from agriuq.training.distributed import Processes
from agriuq.training.history import StepLog, TrainingCheckpoint, write_log
from agriuq.training.monitor import ValidationMonitor
from agriuq.training.tensorboard_log import TensorBoardLog

SECONDS_BETWEEN_CHECKPOINTS = 20
_TIMED_STEPS = 10
"""The step after which the expected time is printed."""


def member_file(cycle: Cycle) -> str:
    """Return the path, within the run, of the file for the members that a cycle produces."""
    return f"members/member_{cycle.members[0] + 1:02}.safetensors"


class _Objective(nn.Module):
    """A model's loss as a module, since DDP averages gradients only through a `forward`."""

    def __init__(self, model: Model, weight: LossWeight) -> None:
        super().__init__()
        self.model = model
        self.weight = weight

    def forward(
        self, images: Tensor, targets: Tensors, hardware: Hardware, beta: float
    ) -> tuple[Tensor, Tensor]:
        """Return the data loss, and the objective, which adds the KL term weighted by `beta`."""
        draw(self.model, Noise())
        with hardware.autocast():
            loss = data_loss(self.model, images, targets, self.weight)
        return loss.detach(), loss + beta * penalty(self.model)


@dataclass(frozen=True)
class TrainingLoop:
    """The optimisation of a model through a method's cycles, with checkpoints and member files."""

    config: Config
    images: TrainingImages | DistillationDataset
    cycles: Sequence[Cycle]
    hardware: Hardware
    checkpoint: TrainingCheckpoint
    out: Path
    processes: Processes
    monitor: ValidationMonitor | None
    tensorboard: TensorBoardLog | None
    score_name: str

    @explaining_dead_workers()
    def run(self, model: Model, run_index: int, advance: Advance) -> None:
        """Take a prepared model through the steps of its independent run that are not done yet."""
        cycles = [cycle for cycle in self.cycles if cycle.run_index == run_index]
        history = self.checkpoint.history
        move_for_training(model, self.hardware)
        tensors = member_tensors(model)
        optimizer = self._optimizer(model)
        if len(history) > cycles[0].steps.start:
            self.checkpoint.restore(tensors, optimizer)
        objective = self.processes.prepare(_Objective(model, self.processes.loss_weight))
        last_save = time.monotonic()
        began = last_save - (history[-1].seconds if history else 0)
        for cycle in cycles:
            steps = range(max(cycle.steps.start, len(history)), cycle.steps.stop)
            for step, batch in zip(steps, self._loader(model, cycle, steps), strict=True):
                rates = [self._rate(cycle, step, group["peak"]) for group in optimizer.param_groups]
                loss = self._step(objective, optimizer, step, rates, batch)
                seconds = time.monotonic() - began
                history.append(StepLog(loss=loss, lr=rates[0], head_lr=rates[1], seconds=seconds))
                if not self.processes.is_main_process:
                    continue
                ends_cycle = step == steps[-1]
                if self.monitor and (ends_cycle or (step + 1) % self.monitor.interval == 0):
                    nll, score = self.monitor.score(model, self.hardware)
                    history[-1] = history[-1]._replace(val_nll=nll, val_score=score)
                if ends_cycle and cycle.members:
                    write_tensors(self.out / member_file(cycle), tensors)
                if ends_cycle or time.monotonic() - last_save > SECONDS_BETWEEN_CHECKPOINTS:
                    self.checkpoint.save(tensors, optimizer)
                    write_log(self.out / "log.csv", history, self.cycles)
                    if self.tensorboard:
                        self.tensorboard.update(history)
                    last_save = time.monotonic()
                if step + 1 == _TIMED_STEPS:
                    pace = float(np.median(np.diff([record.seconds for record in history])))
                    say(f"The steps will take about {duration(pace * self.cycles[-1].steps.stop)}.")
                advance(note=self._status(cycle))

    def _rate(self, cycle: Cycle, step: int, peak: float) -> float:
        """Return the learning rate at a step, of the parameters with this peak rate."""
        min_lr = self.config.train.min_lr
        return peak * cycle.rate(step, MIN_LR_SHARE if min_lr is None else min_lr / peak)

    def _status(self, cycle: Cycle) -> str:
        """Return the step, its recent loss and the last validation, for the progress bar."""
        history = self.checkpoint.history
        loss = np.mean([record.loss for record in history[-20:]])
        status = f"step {len(history)}  loss {loss:.3f}"
        if not self.config.train.augmentation:
            status += f"  {cycle.policy}"
        recent = history[-self.monitor.interval :] if self.monitor else []
        scores = [record.val_score for record in recent if not math.isnan(record.val_score)]
        return status + (f"  val {self.score_name} {scores[-1]:.3f}" if scores else "")

    def _step(
        self,
        objective: nn.Module,
        optimizer: torch.optim.Optimizer,
        step: int,
        rates: Sequence[float],
        batch: Batch,
    ) -> float:
        """Take one optimiser step at those learning rates, and return the batch's data loss."""
        # Dropout and draws then depend on the step alone, and no generator's state has to be saved.
        torch.manual_seed(derive_seed(self.config.seed, SeedUse.STEP, step))
        images, targets = tree_map(self.hardware.to_device, batch)
        done = (step + 1) / self.cycles[-1].steps.stop
        beta = kl_weight(self.config.method, self.images.labels, done)
        loss, total = objective(images, targets, self.hardware, beta)
        optimizer.zero_grad()
        total.backward()
        loss, total = self.processes.mean(torch.stack([loss, total.detach()]))
        parameters = [p for group in optimizer.param_groups for p in group["params"]]
        norm = torch.nn.utils.clip_grad_norm_(parameters, self.config.train.clip or math.inf)
        if not math.isfinite(total.item() + norm.item()):
            raise UserError(
                f"The loss is NaN or Inf at step {step + 1}. Lower train.lr and "
                "train.head_lr, or set train.precision=fp32, and train into a new folder. "
                f"Finished members stay in {self.out / 'members'}."
            )
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["lr"] = rate
        optimizer.step()
        return float(loss)

    def _optimizer(self, model: Model) -> torch.optim.Optimizer:
        """Return AdamW with two parameter groups, each with its `peak` learning rate.

        The encoder and a pretrained decoder get `train.lr`. New layers, `method.full_modules` and
        the adapter parameters that ask for it get `train.head_lr`.
        """
        base_group: list[Tensor] = []
        head_group: list[Tensor] = []
        head_lr_parameters = {
            getattr(layer, name)
            for layer in adapters_in(model)
            for name in layer.head_lr_parameters
        }
        for module in full_modules(model, self.config.method):
            head_lr_parameters.update(module.parameters())
        for key, tensor in member_tensors(model).items():
            if tensor.requires_grad:
                if model.is_new(key) or tensor in head_lr_parameters:
                    head_group.append(tensor)
                else:
                    base_group.append(tensor)
        train = self.config.train
        return torch.optim.AdamW(
            [
                {"params": base_group, "peak": train.lr},
                {"params": head_group, "peak": train.head_lr},
            ],
            weight_decay=train.weight_decay,
        )

    def _loader(self, model: Model, cycle: Cycle, steps: range) -> Iterable[Batch]:
        """Return this process's part of the batches of those steps."""
        if not steps:
            return []
        crop = view_side(model, self.config.train)
        batches = self.images.batches(self.config, cycle.policy, crop)
        batches.slots = self.processes.slots(batches.size)
        wanted = self.config.train.workers
        workers, shortage = count_workers(wanted, self.hardware, self.processes.size, batches)
        if shortage and cycle is self.cycles[0]:
            warn(shortage)
        return make_loader(batches, steps, workers)
