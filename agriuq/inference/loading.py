"""Opening a saved run as a predictor.

torch is imported only where it is needed, which it is not for a graph that is in the cache.
"""

import copy
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

from agriuq.config.parsing import validate
from agriuq.config.schema import Config, PredictConfig, widest_overlap
from agriuq.environment import sleeping_threads
from agriuq.errors import CompileError, UserError
from agriuq.inference.backend import Backend, InferenceSettings
from agriuq.inference.compiled.cache import load_graph
from agriuq.inference.paths import InferencePath, choose_path
from agriuq.inference.predictor import Predictor
from agriuq.progress import warn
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
    backend: str = "auto"
    resample: bool | None = None
    views: int | None = None
    like_calibration: bool = False
    """Whether to take the calibration's tile, overlap and views, and a validated precision."""
    calibration: int = -1
    """The index of the calibration to use, in `Run.calibrations`."""

    def as_calibrated(self, run: Run) -> "LoadOptions":
        """Return these options, for the settings that the run was calibrated with.

        A precision of `auto` becomes the calibration's, unless that one predicts as float32 does.
        """
        latest = run.manifest.calibration
        if not latest:
            return self
        follows = self.precision == "auto" and not run.is_validated(latest.precision)
        precision = latest.precision if follows else self.precision
        return replace(self, precision=precision, like_calibration=True)

    @sleeping_threads()
    def load(self, path: Path) -> Predictor:
        """Open the run at `path`, with these options in place of its own."""
        run = Run.open(path)
        return self.open(run, self._config(run))

    def switch_calibration(self, predictor: Predictor) -> Predictor:
        """Return a predictor with these options' calibration, which shares another's networks."""
        return self.open(predictor.run, self._config(predictor.run), predictor.backend)

    def open(self, run: Run, config: PredictConfig, loaded: Backend | None = None) -> Predictor:
        """Open a run with a `predict` section that already holds any overrides.

        The predictor gets notes on what those rule out.
        """
        calibration, notes = self._calibration(run, config)
        temperature = calibration.temperature if calibration else None
        backend = copy.copy(loaded) if loaded else self._backend(run, config, temperature)
        backend.temperature, backend.views = temperature, config.views
        settings = resolve_settings(run, config, backend)
        novelty_fit = run.novelty(config.deterministic)
        if novelty_fit and settings.tile != novelty_fit.tile:
            notes.append(
                f"Novelty was fitted on tiles of {novelty_fit.tile}, and may be off on others."
            )
        measured = None
        if calibration:
            then = resolve_settings(run, config.model_copy(update=_window_of(calibration)), backend)
            measured = replace(then, precision=calibration.precision)
        return Predictor(
            run, backend, settings, calibration, novelty_fit, notes, measured, config.resample
        )

    def _calibration(self, run: Run, config: PredictConfig) -> tuple[Calibration | None, list[str]]:
        """Return the calibration to use, or None with a note if it was made for other members."""
        if not (config.calibrated and run.calibrations):
            return None, []
        calibration = run.calibration(config.deterministic, self.calibration)
        if not calibration:
            mode = str(config.deterministic).lower()
            return None, [
                "The run was calibrated for the other mode of prediction, so this one is "
                "uncalibrated. To change that, calibrate with "
                f"--set predict.deterministic={mode}."
            ]
        if calibration.views != config.views:
            return None, [
                f"The run was calibrated with predict.views={calibration.views}, so with "
                f"{config.views} it is uncalibrated. To change that, predict with the same views, "
                f"or calibrate with --set predict.views={config.views}."
            ]
        return calibration, []

    def _config(self, run: Run) -> PredictConfig:
        """Return the run's `predict` section, with these options in place of its keys."""
        settings = run.manifest.config.model_dump(mode="json")
        predict = settings["predict"]
        if self.like_calibration:
            calibration = run.calibrations[self.calibration]
            predict |= _window_of(calibration) | {"views": calibration.views}
        if self.tile is not None:
            predict |= {"tile": self.tile, "overlap": None}
        for key in ("overlap", "deterministic", "calibrated", "resample", "views"):
            if getattr(self, key) is not None:
                predict[key] = getattr(self, key)
        return validate(settings, "--tile, --overlap, --views").predict

    def _backend(self, run: Run, config: PredictConfig, temperature: float | None) -> Backend:
        """Return the back end of the fastest path, or torch's if `auto` cannot compile the run."""
        path = choose_path(run, self.backend, self.precision, self.device)
        if path.backend == "onnx":
            from agriuq.inference.compiled.runtime import CompiledBackend

            try:
                graph = load_graph(run, config.deterministic, path.precision, self.weights)
                return CompiledBackend(graph, config.tile, temperature)
            except CompileError as error:
                cause = f"{run.path} could not be compiled ({error})"
                if self.backend == "onnx" or self.precision == "int8":
                    raise UserError(f"{cause}. Give --backend torch, in fp32.") from error
                warn(f"{cause}, so it runs in torch.")
                path = InferencePath("torch", "fp32")

        from agriuq.hardware import choose_hardware
        from agriuq.inference.optimize import load_ensemble

        validated = bool(run.bf16_validated) if self.like_calibration else run.bf16_validated
        hardware = choose_hardware(self.device, path.precision, bf16_validated=validated)
        return load_ensemble(run, config.deterministic, hardware, self.weights, temperature)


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
    backend: str = "auto",
    views: int | None = None,
) -> Predictor:
    """Open a saved run, to predict on images in memory.

    Args:
        run: The folder that `train` wrote.
        device: `auto`, `cpu`, `mps`, `cuda` or `cuda:N`.
        precision: `auto`, `fp32`, `bf16` or `int8`.
        tile: The side of the sliding window in pixels, in place of the run's own.
        overlap: The pixels that neighbouring tiles share, in place of the run's own.
        weights: The backbone's folder, if it is no longer where it was at training.
        deterministic: Whether to hold random layers at their means. None keeps the run's setting.
        calibrated: Whether to use what `calibrate` stored. None keeps the run's setting.
        backend: `auto`, `torch`, or `onnx` for a compiled graph on the CPU.
        views: In how many turns and flips each member sees a tile: 1, 2, 4 or 8. None keeps the
            run's setting.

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
        backend=backend,
        views=views,
    )
    return options.load(Path(run))


def load_with_config(
    run: Run, config: Config, precision: str, device: str, backend: str = "auto"
) -> Predictor:
    """Open a run under a config from `reconfigure`, which holds the user's overrides."""
    options = LoadOptions(device, precision, weights=config.model.weights, backend=backend)
    return options.open(run, config.predict)


def with_calibration(predictor: Predictor, index: int) -> Predictor:
    """Return a predictor with the same networks and settings, and another of `Run.calibrations`."""
    keys = "tile", "overlap", "deterministic", "views"
    values = {key: getattr(predictor.settings, key) for key in keys}
    options = LoadOptions(calibrated=True, resample=predictor.resample, calibration=index, **values)
    return options.switch_calibration(predictor)


def _window_of(calibration: Calibration) -> dict[str, int | None]:
    """Return the keys of `predict` for the sliding window that a calibration was measured with."""
    return {"tile": calibration.tile, "overlap": calibration.overlap}


def resolve_settings(run: Run, config: PredictConfig, backend: Backend) -> InferenceSettings:
    """Return the settings to predict with, with a tile and overlap that the network takes."""
    if run.task == "classification":
        tile = backend.fit_side(run.manifest.config.train.crop)
        overlap = 0
    else:
        tile = backend.fit_side(config.tile)
        overlap = (
            min(backend.overlap, int(tile * config.overlap_share))
            if config.overlap is None
            else config.overlap
        )
    return InferenceSettings(
        tile=tile,
        overlap=min(overlap, widest_overlap(tile)),
        precision=backend.precision,
        backend=backend.name,
        deterministic=config.deterministic,
        views=backend.views,
    )
