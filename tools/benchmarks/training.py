"""Where a training step's time goes."""

import time
from collections import Counter
from pathlib import Path

import torch

from agriuq.config.parsing import read_config
from agriuq.config.schema import Config
from agriuq.datasets.check.checks import DatasetReport, check_dataset
from agriuq.hardware import choose_hardware
from agriuq.inference.kernels import swap_attention
from agriuq.methods.defaults import resolve
from agriuq.methods.members import prepare
from agriuq.methods.objective import data_loss
from agriuq.models.base import Model
from agriuq.models.families import build_model
from agriuq.training.batches import TrainingImages
from benchmarks.timing import precisions, print_table

PHASES = "data", "forward", "backward", "optimiser"


def training(config: Path, steps: int = 12) -> None:
    """Milliseconds a step, in each precision. The steps go through the config's policies."""
    settings = resolve(read_config(config))
    found, crop = check_dataset(settings), settings.train.crop
    images = TrainingImages(found, crop)
    policies = [images.batches(settings, policy, crop) for policy in settings.method.policies]
    models = {
        precision: _model(settings, found, policies[0][0][0], precision)
        for precision in precisions()
    }
    trained = [p for model in models.values() for p in model.parameters() if p.requires_grad]
    optimizer, spent = torch.optim.AdamW(trained, 1e-4), Counter[tuple[str, str]]()
    for step in range(-1, steps):
        for precision, model in models.items():
            hardware, marks = choose_hardware(precision=precision), [_now()]
            pixels, labels = map(hardware.receive, policies[step % len(policies)][step + 1])
            marks.append(_now())
            with hardware.autocast():
                loss = data_loss(model, pixels, labels)
            marks.append(_now())
            optimizer.zero_grad()
            loss.backward()
            marks.append(_now())
            torch.nn.utils.clip_grad_norm_(trained, settings.train.clip)
            optimizer.step()
            marks.append(_now())
            for phase, began, ended in zip(PHASES, marks, marks[1:], strict=False):
                spent[precision, phase] += (ended - began) * (step >= 0)
    rows = (
        " | ".join([p, *(f"{spent[p, phase] / steps / 1e6:.0f}" for phase in PHASES)])
        for p in precisions()
    )
    print_table(" | ".join(["ms a step", *PHASES]), rows)


def _model(settings: Config, found: DatasetReport, example: torch.Tensor, precision: str) -> Model:
    model = build_model(
        settings.model, len(found.dataset.classes), settings.task, found.input_spec.channels
    )
    model.dice, device = settings.train.dice, choose_hardware().device
    prepare(model, settings.method, example)
    if device.type == "cpu" and precision == "bf16":
        swap_attention(model)
    return model.to(device)


def _now() -> int:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter_ns()
