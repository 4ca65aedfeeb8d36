"""The table of calibrators, and choosing from it by name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from agriuq.calibration.calibrators.inputs import Calibrator, FittingPixels
from agriuq.calibration.calibrators.local_temperature import LocalTemperatureScaling
from agriuq.calibration.calibrators.scaling import TemperatureScaling, fit_dirichlet, fit_vector
from agriuq.config.schema import Task
from agriuq.errors import UserError
from agriuq.registry import Registry


@dataclass(frozen=True)
class CalibratorKind:
    """One way to calibrate: its title in tables, and the function that fits it."""

    title: str
    fit: Callable[[FittingPixels], Calibrator]
    is_spatial: bool = False
    """Whether it looks at a pixel's neighbours, which a classifier does not have."""


CALIBRATORS = Registry(
    "calibrator",
    {
        "temperature": CalibratorKind("temperature", TemperatureScaling.fit),
        "vector": CalibratorKind("vector", fit_vector),
        "dirichlet": CalibratorKind("Dirichlet", fit_dirichlet),
        "local_temperature": CalibratorKind(
            "local temperature", LocalTemperatureScaling.fit, is_spatial=True
        ),
    },
)
_ALL = "all"


def choose_calibrators(texts: Sequence[str], task: Task = "segmentation") -> list[str]:
    """Return the names of the calibrators that `--calibrators` asks for, in the table's order.

    A text may hold several names between commas, and `all` stands for those that suit the task.
    """
    typed = (name.strip() for text in texts for name in text.lower().split(","))
    names = [name.replace("-", "_").replace(" ", "_") for name in typed if name]
    suited = [n for n, kind in CALIBRATORS.items() if task == "segmentation" or not kind.is_spatial]
    for name in names:
        if name not in (_ALL, *suited):
            CALIBRATORS.choose(name, "--calibrators")
            raise UserError(
                f"--calibrators: {name} looks at a pixel's neighbours, so it does not suit "
                f"{task}. Choose from: {', '.join(suited)}."
            )
    return [name for name in suited if name in names or _ALL in names]
