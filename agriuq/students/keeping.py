"""Training a run's own student once, and keeping its calibrations in step with the run's."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from agriuq.errors import UserError
from agriuq.locks import locked
from agriuq.mapping.mapper import Mapper
from agriuq.progress import say
from agriuq.run.saved_run import KEPT_STUDENT, Run
from agriuq.shell import command_line
from agriuq.students.matching import counterpart, is_in_step


def find_student(teacher: Run) -> Run | None:
    """Return the finished student in a run's folder, if it has one with the run's classes."""
    with suppress(UserError):
        student = Run.open(teacher.path / KEPT_STUDENT)
        if student.class_names == teacher.class_names:
            return student
    return None


def prepare_student(mapper: Mapper, unlabelled: Sequence[Path]) -> Run:
    """Return the student of a mapper's run, after any training and calibration that it lacks.

    It raises `UserError` if the run's labelled images are gone, or have changed.
    """
    teacher = mapper.predictor.run
    student = find_student(teacher)
    if student and is_in_step(student, teacher):
        return student
    with locked(teacher.path, f".{KEPT_STUDENT}.lock", advice="It is preparing the student."):
        student = find_student(teacher) or _train(mapper, unlabelled)
        say("Calibrating the student on the same images as the run.")
        return _calibrate(student, teacher, mapper.options.device)


def _train(mapper: Mapper, unlabelled: Sequence[Path]) -> Run:
    """Distil the student, going on from an interrupted attempt on the same images."""
    from agriuq.training.distillation.distill import distill
    from agriuq.training.distillation.soft_labels import DistillationDataset

    options, folder = mapper.options, mapper.predictor.run.path / KEPT_STUDENT
    say(f"Training a student, which maps large fields several times as fast. It stays in {folder}.")

    def attempt() -> Run:
        labels = DistillationDataset(
            mapper.predictor, unlabelled, mapper.bands, None, mapper.nodata
        )
        return distill(labels, folder, [], True, options.device, options.weights)

    if folder.exists():
        with suppress(UserError):
            if (student := attempt()).class_names == mapper.predictor.class_names:
                return student
        shutil.rmtree(folder)
    return attempt()


def _calibrate(student: Run, teacher: Run, device: str) -> Run:
    """Give a student one calibration for each of its teacher's, in the same order."""
    from agriuq.calibration.calibrate import calibrate
    from agriuq.calibration.remembered import CalibrationOverrides
    from agriuq.calibration.review import ReviewTargets
    from agriuq.run.data import reconfigure

    tried = []
    for calibration in teacher.calibrations:
        remembered = CalibrationOverrides.of(teacher.updated(calibration=calibration), [])
        data = reconfigure(teacher, list(remembered.values.items())).data
        targets = ReviewTargets(calibration.target_accuracy, calibration.target_plant_accuracy)
        if not counterpart(student, teacher, calibration) and (data, targets) not in tried:
            tried.append((data, targets))
            keys = [(f"data.{name}", value) for name, value in data.model_dump(mode="json").items()]
            calibrate(student, targets, keys, "auto", device)
            student = Run.open(student.path)
    own = [counterpart(student, teacher, calibration) for calibration in teacher.calibrations]
    if not all(own):
        raise UserError(
            "The run's labelled images are no longer those that it was calibrated on. First run: "
            + command_line("agriuq", "calibrate", teacher.path)
        )
    *earlier, latest = own
    student = student.updated(calibration=latest, earlier_calibrations=earlier)
    student.save()
    return student
