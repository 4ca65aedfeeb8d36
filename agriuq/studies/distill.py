"""Training one small network to say what an ensemble says."""

from collections.abc import Sequence
from pathlib import Path

from agriuq.config import Config
from agriuq.errors import UserError
from agriuq.evaluation.selection import reconfigure
from agriuq.inference.predictor import Predictor
from agriuq.methods.recipe import resolve
from agriuq.run import Run
from agriuq.settings import Settings, assign, overlay
from agriuq.training.lessons import Lessons
from agriuq.training.train import train

_SMALL_UNET = {"options": {"encoder_depth": 4, "decoder_channels": [64, 32, 16, 16]}}
_STUDENTS: dict[str, Settings] = {
    "segmentation": {"model": {"family": "smp"}, "train": {"steps": 2000}},
    "classification": {"model": {"family": "timm"}, "train": {"steps": 600}},
}
_TEACHERS_OWN = ("task", "method", "train.class_weights", "train.rare_sampling")


def distill(
    lessons: Lessons, out: Path, assignments: Sequence[str], resume: bool, device: str
) -> Run:
    teacher = lessons.teacher
    if len(teacher.ensemble.members) == 1:
        raise UserError(
            f"{teacher.run.path} has one member, so there is no disagreement to learn. "
            "Distil an ensemble."
        )
    return train(student_config(teacher, assignments), out, resume, device, lessons)


def student_config(teacher: Predictor, assignments: Sequence[str]) -> Config:
    for key in (assignment.partition("=")[0].strip() for assignment in assignments):
        if any(f"{key}.".startswith(f"{own}.") for own in _TEACHERS_OWN):
            raise UserError(
                f"--set {key} does not apply to a student, which is one network that learns from "
                "its teacher. Set model.*, train.*, predict.*, data.root or seed."
            )
    config = reconfigure(teacher.run, [])
    data = config.data.model_dump(mode="json")
    if config.data.split_seed is None:
        data["split_seed"] = config.seed
    common = {"task": config.task, "seed": config.seed, "data": data, "method": {"name": "single"}}
    settings = overlay(common, _STUDENTS[config.task])
    if config.model.weights is None:  # What needed no download needs none now.
        settings = overlay(settings, {"model": {"weights": None}})
    if config.task == "classification":
        settings = overlay(settings, {"train": {"crop": teacher.side}})
    settings = assign(settings, assignments)
    student = resolve(settings, "--set")
    if student.model.family == "mask2former" and student.task == "segmentation":
        raise UserError(
            "model.family: mask2former's queries cannot carry an uncertainty. "
            "Choose smp, segformer or vit for the student."
        )
    if (student.model.architecture, student.model.options) == ("unet", {}):
        return resolve(overlay(settings, {"model": _SMALL_UNET}), "--set")
    return student
