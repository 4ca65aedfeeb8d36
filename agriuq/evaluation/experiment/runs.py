"""The runs of an experiment: each setting's config, and the sweep that trains and scores them."""

from pathlib import Path

from agriuq.config.parsing import RawConfig, apply_overrides, assignment
from agriuq.config.schema import Config
from agriuq.errors import UserError
from agriuq.evaluation.compare.sweep import SweepExtras
from agriuq.evaluation.compare.sweep_grid import MAX_CELLS, SweepCell
from agriuq.evaluation.experiment.schema import Experiment
from agriuq.evaluation.robustness.suite import ShiftSuite
from agriuq.methods.defaults import resolve


def stated_config(experiment: Experiment, name: str) -> RawConfig:
    """Return the keys that the experiment states for one setting, with its first seed."""
    values = {**(experiment.settings[name] or {}), "seed": experiment.seeds[0]}
    return apply_overrides(experiment.config, list(values.items()))


def configs(experiment: Experiment, source: object) -> dict[str, Config]:
    """Return each setting's whole config by its name, with the first seed."""
    return {
        name: resolve(stated_config(experiment, name), f"{source}, setting {name}")
        for name in experiment.settings
    }


def cells(experiment: Experiment, source: object) -> list[SweepCell]:
    """Return a cell for each setting and seed.

    All settings come with one seed before any comes with the next, so that each is tried early.
    """
    count = len(experiment.settings) * len(experiment.seeds)
    if count > MAX_CELLS:
        raise UserError(f"{source} has {count:,} runs, over the limit of {MAX_CELLS}. Split it.")
    result = []
    for seed in experiment.seeds:
        for name, values in experiment.settings.items():
            if "seed" in {**experiment.config, **(values or {})}:
                raise UserError(f"{source}: seed is set. An experiment takes seeds, or --seeds.")
            keys = {**(values or {}), "seed": seed}
            texts = {key: assignment(key, value).partition("=")[2] for key, value in keys.items()}
            result.append(SweepCell(texts, name))
    return result


def extras(experiment: Experiment) -> SweepExtras:
    """Return what the experiment scores beyond the clean images, and what its report says."""
    scoring = experiment.scoring
    return SweepExtras(
        shifts=ShiftSuite.at_levels(scoring.shifts, scoring.images) if scoring.shifts else None,
        foreign=[Path(folder).expanduser() for folder in scoring.foreign],
        images=scoring.images,
        remarks=experiment.notes,
        caveat=experiment.caveat,
        published=experiment.published,
        title=experiment.title,
    )
