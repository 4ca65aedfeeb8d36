"""Choosing between a run's ensemble and its student, by how much is left to predict.

The costs are in megapixels of the student's prediction. A slower machine is slower at training and
at predicting alike, so the choice needs no timing, and is the same whenever a command is repeated.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from agriuq.errors import UserError, explaining_os_errors, suggest
from agriuq.geo.flight import Flight
from agriuq.inference.loading import LoadOptions
from agriuq.mapping.forecast import working_megapixels
from agriuq.mapping.inputs import choose_stems
from agriuq.mapping.mapper import Mapper
from agriuq.progress import say, warn
from agriuq.run.saved_run import Run
from agriuq.shell import command_line
from agriuq.students.keeping import find_student, prepare_student
from agriuq.students.matching import shortfall

CHOICES = "auto", "always", "never"
_TRAINING, _LOADING = 2000, 200
"""The cost of making a student, and the least saving for which a finished one is taken."""
_ENSEMBLE, _LITE_ENSEMBLE = 9, 3
"""The cost of an ensemble's megapixel."""


def check_choice(choice: str) -> None:
    """Raise `UserError` unless this is a value of `--student`."""
    if choice not in CHOICES:
        raise UserError(f"--student {choice} is unknown. {suggest(choice, CHOICES)}")


def choose_mapper(
    mapper: Mapper, inputs: Sequence[Path], stems: Sequence[str] | None = None, *, choice: str
) -> Mapper:
    """Return the mapper of the run's student, where that pays and has matched the ensemble.

    Otherwise it is the given one, and a line says why if the student would have paid.
    """
    predictor, run = mapper.predictor, mapper.predictor.run
    can_teach = predictor.task == "segmentation" and predictor.backend.member_count > 1
    if choice == "never" or (choice == "auto" and not can_teach):
        return mapper
    stems = stems or choose_stems(inputs, mapper.out)
    missing = _missing(mapper, inputs, stems) if choice == "auto" else list(inputs)
    if choice == "auto" and not _pays(mapper, missing, inputs, stems):
        return mapper
    try:
        if not can_teach:
            raise UserError("Only an ensemble that segments can teach one.")
        if not predictor.calibration:
            command = command_line("agriuq", "calibrate", run.path)
            raise UserError(f"It needs a calibrated run, to be checked against. See: {command}")
        with explaining_os_errors():
            student = prepare_student(mapper, missing)
        if cause := shortfall(student, run):
            raise UserError(f"It is less accurate than the ensemble: {cause}.")
    except UserError as error:
        if choice == "always":
            raise UserError(f"{run.path} has no student to map with. {error}") from error
        warn(f"The ensemble makes the maps, although a student would be faster. {error}")
        return mapper
    say("The run's student makes the maps. It has matched the ensemble, and is calibrated itself.")
    return _with_student(mapper, student)


def _with_student(mapper: Mapper, student: Run) -> Mapper:
    """Return a mapper that writes the same files with a student, in that one's own settings."""
    options = LoadOptions(mapper.options.device, resample=mapper.options.resample)
    options = options.as_calibrated(student)
    return replace(mapper, predictor=options.load(student.path), options=options)


def _missing(mapper: Mapper, inputs: Sequence[Path], stems: Sequence[str]) -> list[Path]:
    """Return the inputs of which the output folder has no maps by a mapper's run."""
    missing = []
    for path, stem in zip(inputs, stems, strict=True):
        with suppress(UserError):  # A bad file is named when its turn comes.
            saved, flight = mapper.saved_summary(stem), Flight.of(path)
            if not saved or saved.origin != mapper.for_flight(flight).origin(flight):
                missing.append(path)
    return missing


def _pays(
    mapper: Mapper, missing: Sequence[Path], inputs: Sequence[Path], stems: Sequence[str]
) -> bool:
    """Tell whether the student would have all maps sooner than the ensemble its `missing` ones."""
    if not missing:
        return False
    student = find_student(mapper.predictor.run)
    left = inputs
    if student and any(s and s.by_student for s in map(mapper.saved_summary, stems)):
        left = _missing(_with_student(mapper, student), inputs, stems)
    if not left:
        return True
    if not mapper.predictor.backend.is_on_cpu:
        return False
    factor = _LITE_ENSEMBLE if mapper.manifest.config.model.family == "lite" else _ENSEMBLE
    saving = factor * working_megapixels(mapper, missing) - working_megapixels(mapper, left)
    return saving > (_LOADING if student else _TRAINING)
