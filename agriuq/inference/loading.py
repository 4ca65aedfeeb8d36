"""Opening a saved run as a predictor."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

from agriuq.config.parsing import validate
from agriuq.config.schema import Config, PredictConfig, widest_overlap
from agriuq.hardware import Hardware, choose_hardware
from agriuq.inference.backend import InferenceSettings
from agriuq.inference.ensemble import Ensemble
from agriuq.inference.optimize import optimize_for_inference
from agriuq.inference.predictor import Predictor
from agriuq.run.manifest import Calibration
from agriuq.run.saved_run import Run


@dataclass(frozen=True)
class LoadOptions:
    """The options of `load` as the user gave them, so that a Dask worker can load the same."""

    device: str = "auto"
    precision: str = "auto"
    tile: int | None = None
    overlap: int | None = None
    weights: str | None = None
    deterministic: bool | None = None
    calibrated: bool | None = None

    def as_calibrated(self, run: Run) -> "LoadOptions":
        """Return these options with the tile and overlap that the run was calibrated with.

        A precision of `auto` becomes the calibration's, unless the run has passed its bf16 check.
        """
        calibration = run.manifest.calibration
        if not calibration:
            return self
        precision = self.precision
        if precision == "auto" and not run.bf16_validated:
            precision = calibration.precision or "fp32"
        return replace(
            self, tile=calibration.tile, overlap=calibration.overlap, precision=precision
        )

    def load(self, path: Path) -> Predictor:
        """Open the run at `path`, with these options in place of its own."""
        run = Run.open(path)
        settings = run.manifest.config.model_dump(mode="json")
        predict = settings["predict"]
        if self.tile is not None:
            predict |= {"tile": self.tile, "overlap": None}
        for key in ("overlap", "deterministic", "calibrated"):
            if getattr(self, key) is not None:
                predict[key] = getattr(self, key)
        config = validate(settings, "--tile, --overlap")
        hardware = choose_hardware(self.device, self.precision, bf16_validated=run.bf16_validated)
        return open_predictor(run, config.predict, hardware, self.weights)


def load(
    run: str | PathLike[str],
    *,
    device: str = "auto",
    precision: str = "auto",
    tile: int | None = None,
    overlap: int | None = None,
    weights: str | PathLike[str] | None = None,
    deterministic: bool | None = None,
    calibrated: bool | None = None,
) -> Predictor:
    """Open a saved run, to predict on images in memory.

    Args:
        run: The folder that `train` wrote.
        device: `auto`, `cpu`, `mps`, `cuda` or `cuda:N`.
        precision: `auto`, `fp32` or `bf16`.
        tile: The side of the sliding window in pixels, in place of the run's own.
        overlap: The pixels that neighbouring tiles share, in place of the run's own.
        weights: The backbone's folder, if it is no longer where it was at training.
        deterministic: Whether to hold random layers at their means. None keeps the run's setting.
        calibrated: Whether to use what `calibrate` stored. None keeps the run's setting.

    Returns:
        A predictor, with `class_names` and `predict(image)`.

    Raises:
        UserError: If the run is missing or damaged, or an option is out of range.

    Example:
        >>> predictor = agriuq.load("runs/field")
        >>> predictor.predict(np.asarray(Image.open("photo.jpg"))).classes
    """
    folder = str(weights) if weights else None
    options = LoadOptions(
        device=device,
        precision=precision,
        tile=tile,
        overlap=overlap,
        weights=folder,
        deterministic=deterministic,
        calibrated=calibrated,
    )
    return options.load(Path(run))


def load_with_config(run: Run, config: Config, precision: str, device: str) -> Predictor:
    """Open a run under a config from `reconfigure`, which holds the user's overrides."""
    hardware = choose_hardware(device, precision, bf16_validated=run.bf16_validated)
    return open_predictor(run, config.predict, hardware, config.model.weights)


def open_predictor(
    run: Run, config: PredictConfig, hardware: Hardware, weights: str | None = None
) -> Predictor:
    """Load a run's members, with its novelty score and its calibration, onto the hardware."""
    members = run.load_members(weights, deterministic=config.deterministic)
    optimize_for_inference(members, hardware)
    novelty_fit = run.novelty(config.deterministic)
    calibration = run.calibration(config.deterministic) if config.calibrated else None
    ensemble = Ensemble(
        members,
        hardware,
        density=run.load_density(hardware.device),
        novelty=run.load_novelty(novelty_fit, hardware.device)[0] if novelty_fit else None,
        temperature=calibration.temperature if calibration else None,
    )
    settings = resolve_settings(run, config, ensemble)

    notes = []
    if config.calibrated and calibration != run.manifest.calibration:
        mode = str(config.deterministic).lower()
        notes.append(
            "The run was calibrated for the other mode of prediction, so this one is uncalibrated. "
            f"To change that, calibrate with --set predict.deterministic={mode}."
        )
    if novelty_fit and settings.tile not in (novelty_fit.tile, novelty_fit.longest_side):
        notes.append(
            f"Novelty was fitted on tiles of {novelty_fit.tile}, and may be off on others."
        )
    measured = _calibrated_settings(run, calibration, ensemble, settings) if calibration else None
    return Predictor(run, ensemble, settings, calibration, novelty_fit, notes, measured)


def _calibrated_settings(
    run: Run, calibration: Calibration, ensemble: Ensemble, settings: InferenceSettings
) -> InferenceSettings:
    """Return `settings` with the calibration's tile, overlap and precision.

    One that recorded none stands for the run's own.
    """
    own = resolve_settings(run, run.manifest.config.predict, ensemble)
    return replace(
        settings,
        tile=calibration.tile or own.tile,
        overlap=own.overlap if calibration.overlap is None else calibration.overlap,
        precision=calibration.precision or "fp32",
    )


def resolve_settings(run: Run, config: PredictConfig, ensemble: Ensemble) -> InferenceSettings:
    """Return the settings to predict with, with a tile and overlap that the network takes."""
    model = ensemble.members[0]
    if run.task == "classification":
        tile = model.fit_side(run.manifest.config.train.crop)
        overlap = 0
    else:
        tile = model.fit_side(config.tile)
        overlap = min(model.overlap, tile * 3 // 8) if config.overlap is None else config.overlap
    return InferenceSettings(
        tile=tile,
        overlap=min(overlap, widest_overlap(tile)),
        precision=ensemble.hardware.precision,
        backend=ensemble.name,
        deterministic=config.deterministic,
    )
