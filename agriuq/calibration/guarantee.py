"""The conformal guarantee of a calibrated run on one input, and where it may not hold."""

from dataclasses import dataclass

from agriuq.calibration.conformal import ConformalCalibration
from agriuq.errors import UserError
from agriuq.inference.predictor import Predictor


@dataclass(frozen=True)
class ConformalGuarantee:
    """A run's conformal calibration, with what decides whether it applies to one input."""

    conformal: ConformalCalibration
    gsd_ratio: float
    """The input's ground sampling distance (GSD) over the run's, or 1 if either is unknown."""
    max_novel_fraction: float | None
    """The share of an area that may be out-of-distribution, if the run has a novelty score."""

    @classmethod
    def of(
        cls, conformal: ConformalCalibration, predictor: Predictor, ground_resolution: float | None
    ) -> "ConformalGuarantee":
        """Return the guarantee for an input with a GSD of that many metres, if it is known."""
        trained_gsd = predictor.input_spec.ground_resolution
        gsd_ratio = ground_resolution / trained_gsd if ground_resolution and trained_gsd else 1
        fit = predictor.novelty_fit
        return cls(conformal, gsd_ratio, fit.warning_fraction if fit else None)

    def flags(self, pixels: float, novel_fraction: float | None) -> list[str]:
        """Return the reasons why the guarantee may not hold on an area of that many valid pixels.

        `novel` means that too much of it is out-of-distribution, and `size` that it is much smaller
        or larger than the validation images.
        """
        flags = []
        if self.max_novel_fraction is not None and (novel_fraction or 0) > self.max_novel_fraction:
            flags.append("novel")
        if not self.conformal.is_similar(pixels * self.gsd_ratio**2):
            flags.append("size")
        return flags


def load_conformal(predictor: Predictor) -> ConformalCalibration | None:
    """Read what `calibrate` stored for cover intervals and spray thresholds, if it is in use."""
    if not (predictor.calibration and predictor.calibration.conformal):
        return None
    tensors = predictor.run.tensors(predictor.calibration.conformal)
    return ConformalCalibration(**{key: tensor.numpy() for key, tensor in tensors.items()})


def require_conformal(predictor: Predictor) -> ConformalCalibration:
    """Return the run's conformal calibration, or raise a `UserError` that says why it has none."""
    run = predictor.run
    if run.task == "classification":
        raise UserError(
            f"{run.path} classifies whole photos, so it has no cover. Give another run."
        )
    conformal = load_conformal(predictor)
    if conformal is None:
        raise UserError(
            f"A guarantee needs the errors on validation images, and {run.path} has none in use. "
            f"First run: agriuq calibrate {run.path}"
        )
    return conformal
