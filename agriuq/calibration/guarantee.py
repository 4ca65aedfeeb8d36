"""The conformal guarantee of a calibrated run on one input, and where it may not hold."""

from dataclasses import dataclass

from agriuq.calibration.conformal import CONDITION, ConformalCalibration, Doubles
from agriuq.calibration.stored import StoredErrors
from agriuq.errors import UserError
from agriuq.inference.predictor import Predictor


@dataclass(frozen=True)
class ConformalGuarantee:
    """A run's conformal calibration, with what decides whether it applies to one input."""

    conformal: ConformalCalibration
    gsd_ratio: float
    """The input's ground sampling distance (GSD) over the calibration images', or else 1."""
    max_novel_fraction: float | None
    """The share of an area that may be out-of-distribution, if the run has a novelty score."""
    other_settings: str | None = None
    """A sentence on how the maps' settings differ from the calibration's, if they do."""

    @classmethod
    def of(
        cls, conformal: ConformalCalibration, predictor: Predictor, ground_resolution: float | None
    ) -> "ConformalGuarantee":
        """Return the guarantee for an input with a GSD of that many metres, if it is known."""
        known_gsd = predictor.ground_resolution
        gsd_ratio = ground_resolution / known_gsd if ground_resolution and known_gsd else 1
        fit = predictor.novelty_fit
        max_novel_fraction = fit.warning_fraction if fit else None
        return cls(conformal, gsd_ratio, max_novel_fraction, other_settings(predictor))

    @property
    def condition(self) -> str:
        """The sentences that must follow any statement of the guarantee."""
        return f"{CONDITION} {self.other_settings}" if self.other_settings else CONDITION

    def in_image_pixels(self, pixels: float) -> float:
        """Convert an area in the input's pixels to one in those of the calibration images."""
        return pixels * self.gsd_ratio**2

    def flags(self, pixels: float, novel_fraction: float | None, sums: Doubles) -> list[str]:
        """Return the reasons why the guarantee may not hold on an area of that many valid pixels.

        `novel` means that too much of it is out-of-distribution, and `size` that its size is unlike
        the validation images'. `cover` means that its `cover_sums` show far more of a
        class than they did, and `settings` that its maps were not made as the calibration's were.
        """
        flags = []
        if self.max_novel_fraction is not None and (novel_fraction or 0) > self.max_novel_fraction:
            flags.append("novel")
        if not self.conformal.suits_size(self.in_image_pixels(pixels)):
            flags.append("size")
        if self.conformal.exceeds_cover(sums):
            flags.append("cover")
        if self.other_settings:
            flags.append("settings")
        return flags


def other_settings(predictor: Predictor) -> str | None:
    """Say how a predictor's settings differ from those of its calibration, if they do."""
    measured = predictor.calibrated_settings
    names = predictor.differences(measured) if measured else []
    if not names:
        return None
    then, now = (
        " ".join(f"--{name} {getattr(settings, name)}" for name in names)
        for settings in (measured, predictor.settings)
    )
    return f"The run was calibrated with {then}, so its guarantee may not hold with {now}."


def load_errors(predictor: Predictor) -> StoredErrors | None:
    """Read the errors that `calibrate` measured on a segmentation run, if they are in use."""
    if not (predictor.calibration and predictor.calibration.conformal):
        return None
    return StoredErrors.from_bytes(predictor.run.read(predictor.calibration.conformal))


def load_conformal(predictor: Predictor) -> ConformalCalibration | None:
    """Read what `calibrate` stored for cover intervals and spray thresholds, if it is in use."""
    errors = load_errors(predictor)
    return errors.conformal if errors else None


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
