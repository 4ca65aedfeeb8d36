"""What training does for plants' centres: their targets, and the threshold that is fitted after."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from agriuq.classes import Class
from agriuq.config.schema import TrainConfig
from agriuq.counting.centres import Candidates
from agriuq.counting.fitting import fit_threshold
from agriuq.datasets.base import Load, Sample
from agriuq.datasets.instances import CROWD, Instances
from agriuq.datasets.splits import seeded_subset
from agriuq.errors import UserError, suggest
from agriuq.hardware import Hardware
from agriuq.inference.loading import load_with_config
from agriuq.progress import track
from agriuq.run.saved_run import Run
from agriuq.uncertainty import Floats

_MOST_IMAGES = 64


def centre_sigmas(config: TrainConfig, classes: Sequence[Class]) -> dict[int, float]:
    """Return the σ of each class in `train.centres` by its index, in the order of the classes."""
    named = config.centres if isinstance(config.centres, dict) else {}
    names = [entry.name for entry in classes]
    for name in named:
        if name not in names[1:]:
            raise UserError(
                f"train.centres: there is no class {name} besides the background. "
                f"{suggest(name, names[1:])}"
            )
    return {label: named[name] for label, name in enumerate(names) if name in named}


def centre_maps(
    instances: Instances | None, sigmas: Mapping[int, float], shape: Sequence[int]
) -> Floats:
    """Return the target `(counted classes, height, width)`, with NaN where it is not known.

    A Gaussian that the edge cuts is raised to the sum of a whole one, so that the map of any crop
    adds up to the plants that stand in it.
    """
    maps = np.full((len(sigmas), *shape), np.nan, np.float32)
    if not instances:
        return maps
    for target, (label, sigma) in zip(maps, sigmas.items(), strict=True):
        if label not in instances.uncounted:
            x, y = instances.points_of(label).T
            target[:] = _profiles(y, shape[0], sigma).T @ _profiles(x, shape[1], sigma)
    maps[:, instances.mask == CROWD] = np.nan
    return maps


def _profiles(places: np.ndarray, length: int, sigma: float) -> Floats:
    """Return a Gaussian `(places, length)` around each place along one axis."""
    distances = (np.arange(length) + 0.5 - places[:, None]) / sigma
    # Far tails would be denormal numbers, with which a CPU is very slow.
    values = np.where(np.abs(distances) < 5, np.exp(-(distances**2) / 2), 0)
    values *= sigma * math.sqrt(2 * math.pi) / values.sum(1, keepdims=True)
    return np.asarray(values, np.float32)


def fit_thresholds(run: Run, val: Sequence[Sample], hardware: Hardware, load: Load) -> Run:
    """Return the run with the thresholds at which it counts `val` without a bias."""
    if not (run.manifest.centres and val):
        return run
    predictor = load_with_config(run, run.manifest.config, "fp32", str(hardware.device), "torch")
    finders = predictor.finders(1)
    found: dict[int, list[Candidates]] = {label: [] for label in finders}
    counts: dict[int, list[int]] = {label: [] for label in finders}
    for sample in track("Fitting the counts", seeded_subset(val, _MOST_IMAGES)):
        example = load(sample)
        if not example.instances:
            continue
        maps = predictor.whole(example.source).centres
        assert maps is not None
        for (label, finder), density in zip(finders.items(), maps, strict=True):
            area = example.counted_area_of(label)
            found[label].append(finder.find(density).within(area))
            counts[label].append(len(example.instances.within(area).points_of(label)))
    fitted = [
        each.model_copy(update={"threshold": fit_threshold(found[each.label], counts[each.label])})
        for each in run.manifest.centres
    ]
    return run.updated(centres=fitted)
