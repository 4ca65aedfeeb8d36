"""A benchmark of the phases of a training step."""

import math
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch
from torch.utils._pytree import tree_map

from agriuq.config.parsing import read_config
from agriuq.datasets.check.checks import divide_dataset
from agriuq.hardware import choose_hardware
from agriuq.methods.defaults import resolve
from agriuq.methods.objective import data_loss
from agriuq.training.batches import TrainingImages
from agriuq.training.building import apply_method, move_for_training, new_model
from agriuq.training.image_cache import ImageCache
from agriuq.training.plan import make_plan
from benchmarks.timing import precisions, print_table

PHASES = "data", "forward", "backward", "optimiser"


def training(config: Path, steps: int = 12) -> None:
    """Time each phase of a training step in milliseconds, in each precision.

    The steps cycle through the config's augmentation policies.
    """
    settings = resolve(read_config(config))
    crop = settings.train.crop
    folder = tempfile.TemporaryDirectory()
    cache = ImageCache(Path(folder.name), crop)
    _, report = make_plan(settings, divide_dataset(settings), None, cache.add)
    images = TrainingImages(report, cache)
    policy_batches = [images.batches(settings, policy, crop) for policy in settings.method.policies]
    models = {}
    for precision in precisions():
        models[precision] = apply_method(new_model(settings, report, run_index=0), settings)
        move_for_training(models[precision], choose_hardware(precision=precision))
    trained = [p for model in models.values() for p in model.parameters() if p.requires_grad]
    optimizer = torch.optim.AdamW(trained, 1e-4)
    nanoseconds = Counter[tuple[str, str]]()
    for step in range(-1, steps):  # Step -1 is a warm-up, and is not counted.
        batches = policy_batches[step % len(policy_batches)]
        for precision, model in models.items():
            hardware = choose_hardware(precision=precision)
            marks = [_now()]
            pixels, targets = tree_map(hardware.to_device, batches[step + 1])
            marks.append(_now())
            with hardware.autocast():
                loss = data_loss(model, pixels, targets)
            marks.append(_now())
            optimizer.zero_grad()
            loss.backward()
            marks.append(_now())
            torch.nn.utils.clip_grad_norm_(trained, settings.train.clip or math.inf)
            optimizer.step()
            marks.append(_now())
            if step >= 0:
                for phase, began, ended in zip(PHASES, marks, marks[1:], strict=False):
                    nanoseconds[precision, phase] += ended - began
    rows = []
    for precision in precisions():
        milliseconds = [f"{nanoseconds[precision, phase] / steps / 1e6:.0f}" for phase in PHASES]
        rows.append(" | ".join([precision, *milliseconds]))
    print_table(" | ".join(["ms a step", *PHASES]), rows)
    folder.cleanup()


def _now() -> int:
    """Return the clock in nanoseconds, once the GPU has finished its queued work."""
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter_ns()
