"""What a calibrated run can promise on one input, and where it cannot."""

from dataclasses import dataclass

from agriuq.calibration.conformal import ConformalCalibration
from agriuq.errors import UserError
from agriuq.inference.predictor import Predictor


@dataclass(frozen=True)
class ConformalGuarantee:
    conformal: ConformalCalibration
    zoom: float
    """The side of the input's pixel over that of the validation images'; 1 where it is unknown."""
    max_novel_fraction: float | None
    """The share of a unit that may be novel, if the run has a novelty score."""

    @classmethod
    def of(
        cls, conformal: ConformalCalibration, predictor: Predictor, resolution: float | None
    ) -> "ConformalGuarantee":
        """Return the guarantee for an input with a GSD of `resolution` metres, if that is known."""
        trained, fit = predictor.input_spec.ground_resolution, predictor.novelty_fit
        zoom = resolution / trained if resolution and trained else 1
        return cls(conformal, zoom, fit.warning_fraction if fit else None)

    def flags(self, pixels: float, novel_fraction: float | None) -> list[str]:
        """Why a unit of that many valid pixels may fall outside the guarantee."""
        novel = (
            self.max_novel_fraction is not None and (novel_fraction or 0) > self.max_novel_fraction
        )
        similar = self.conformal.is_similar(pixels * self.zoom**2)
        return ["novel"] * bool(novel) + ["size"] * (not similar)


def load_conformal(predictor: Predictor) -> ConformalCalibration | None:
    """Read what `calibrate` stored for cover intervals and spray thresholds, if it is in use."""
    if not (predictor.calibration and predictor.calibration.conformal):
        return None
    tensors = predictor.run.tensors(predictor.calibration.conformal)
    return ConformalCalibration(**{key: tensor.numpy() for key, tensor in tensors.items()})


def require_conformal(predictor: Predictor) -> ConformalCalibration:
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
