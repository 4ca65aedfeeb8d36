"""What a calibrated run can promise on one input, and where it cannot."""

from dataclasses import dataclass

from agriuq.calibration.conformal import Record
from agriuq.errors import UserError
from agriuq.inference.predictor import Predictor


@dataclass(frozen=True)
class Promise:
    record: Record
    zoom: float
    """The side of the input's pixel over that of the validation images'; 1 where it is unknown."""
    most_novel: float | None
    """The share of a unit that may be novel, if the run has a novelty score."""

    @classmethod
    def of(cls, predictor: Predictor, resolution: float | None) -> "Promise | None":
        if not (record := predictor.record):
            return None
        trained, fit = predictor.run.manifest.ground_resolution, predictor.fit
        zoom = resolution / trained if resolution and trained else 1
        return cls(record, zoom, fit.warning_fraction if fit else None)

    def flags(self, pixels: float, novel_fraction: float | None) -> list[str]:
        """Why a unit of that many valid pixels may fall outside the guarantee."""
        novel = self.most_novel is not None and (novel_fraction or 0) > self.most_novel
        similar = self.record.is_similar(pixels * self.zoom**2)
        return ["novel"] * bool(novel) + ["size"] * (not similar)


def require_record(predictor: Predictor) -> Record:
    run = predictor.run
    if run.manifest.config.task != "segmentation":
        raise UserError(
            f"{run.path} classifies whole photos, so it has no cover. Give another run."
        )
    if not predictor.record:
        raise UserError(
            f"A guarantee needs the errors on validation images, and {run.path} has none in use. "
            f"First run: agriuq calibrate {run.path}"
        )
    return predictor.record
