"""Choosing what to run: an experiment as the command's options change it, or else its stand-in."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from agriuq.config.parsing import Overrides, assignment, is_within, validate_as
from agriuq.errors import UserError, abbreviate, match_name, suggest
from agriuq.evaluation.compare.sweep import RUNS
from agriuq.evaluation.experiment.needs import Missing, look_for_needs
from agriuq.evaluation.experiment.runs import cells, configs, extras
from agriuq.evaluation.experiment.schema import Experiment
from agriuq.progress import say, warn

STAND_IN = "stand_in"
"""The subfolder for a stand-in's runs and results, which never mix with the experiment's own."""
_FIX = "Put it in its place, or give --set data.root=FOLDER or --set model.weights=FOLDER."


@dataclass(frozen=True)
class ExperimentChanges:
    """What the command's options change in an experiment."""

    overrides: Overrides = ()
    only: Sequence[str] = ()
    """The names of the settings to run, or none for all."""
    seeds: Sequence[int] = ()
    foreign: Sequence[Path] = ()

    @property
    def name_inputs(self) -> bool:
        """Whether they name data or a model, for which no stand-in would do."""
        keys = (key for key, _ in self.overrides)
        return bool(self.foreign) or any(is_within(key, ["data", "model"]) for key in keys)

    def apply(self, experiment: Experiment) -> Experiment:
        """Return the changed experiment, with a note on what may change its results."""
        names = [_setting_name(typed, experiment) for typed in self.only]
        settings = {
            name: {**(values or {}), **dict(self.overrides)}
            for name, values in experiment.settings.items()
            if name in names or not names
        }
        scoring = experiment.scoring.model_dump()
        if self.foreign:
            scoring["foreign"] = [str(folder) for folder in self.foreign]
        changes = [assignment(key, value) for key, value in self.overrides if key != "data.root"]
        if self.seeds and set(self.seeds) != set(experiment.seeds):
            changes.append(f"the seeds {', '.join(map(str, self.seeds))}")
        notes = [f"Changed from the experiment's file: {'; '.join(changes)}."] if changes else []
        changed = {
            "settings": settings,
            "seeds": self.seeds or experiment.seeds,
            "scoring": scoring,
            "notes": [*notes, *experiment.notes],
        }
        return validate_as(Experiment, experiment.model_dump() | changed, "--seeds")


def choose_experiment(
    written: Experiment, source: Path, changes: ExperimentChanges, stand_in: str, out: Path
) -> tuple[Experiment, Path]:
    """Say what an experiment needs, and return what can run here, with the folder for it.

    `stand_in` is `auto`, `always` or `never`. With `auto`, the stand-in takes over if the data or
    the weights are missing, unless the user has named them or `out` has the experiment's own runs.
    """
    reason = "it was asked for"
    if stand_in != "always":
        experiment, missing = _examine(written, source, changes)
        if not missing.for_training:
            return experiment, out
        reason = f"this machine lacks {abbreviate(missing.for_training)}"
        is_meant = changes.name_inputs or (out / RUNS).is_dir()
        if stand_in == "never" or is_meant or not written.stand_in:
            offer = " To run its stand-in, give --stand-in always." if written.stand_in else ""
            raise UserError(f"{source} cannot run, since {reason}. {_FIX}{offer}")
    if not written.stand_in:
        raise UserError(f"{source} has no stand_in. Remove --stand-in.")
    say(f"A stand-in runs in place of {written.title}, since {reason}.")
    experiment, missing = _examine(written.as_stand_in(source), source, changes)
    if missing.for_training:
        lacking = abbreviate(missing.for_training)
        raise UserError(f"The stand-in of {source} cannot run without {lacking}. {_FIX}")
    chosen = configs(experiment, source).values()
    data = abbreviate(dict.fromkeys(Path(config.data.root).name for config in chosen))
    families = abbreviate(dict.fromkeys(config.model.family for config in chosen))
    caveat = (
        f"This is a stand-in, with {families} on {data}. Its figures do not reproduce or test the "
        "published ones."
    )
    warn(caveat)
    return experiment.model_copy(update={"caveat": caveat}), out / STAND_IN


def _examine(
    written: Experiment, source: Path, changes: ExperimentChanges
) -> tuple[Experiment, Missing]:
    """Return the changed experiment without the foreign images that lack, and what is missing."""
    experiment = changes.apply(written)
    resolved = configs(experiment, source)
    cells(experiment, source)  # These two refuse bad seeds and shifts before any download.
    extras(experiment)
    missing = look_for_needs(experiment, resolved)
    if not missing.foreign:
        return experiment, missing
    lacking = abbreviate(missing.foreign)
    if changes.foreign:
        raise UserError(f"--foreign: there is no folder {lacking}. Check the path.")
    found = [folder for folder in experiment.scoring.foreign if folder not in missing.foreign]
    note = f"OOD detection was not scored on {lacking}, which is missing."
    if not missing.for_training:
        warn(f"{note} Add it and repeat the command, which keeps the finished runs.")
    scoring = experiment.scoring.model_copy(update={"foreign": found})
    changed = {"scoring": scoring, "notes": [*experiment.notes, note]}
    return experiment.model_copy(update=changed), missing


def _setting_name(typed: str, experiment: Experiment) -> str:
    name = match_name(typed, experiment.settings)
    if name is None:
        raise UserError(
            f"--only: there is no setting {typed}. {suggest(typed, experiment.settings)}"
        )
    return name
