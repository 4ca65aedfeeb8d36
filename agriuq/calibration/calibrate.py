"""Calibrating a run on its validation images, and removing the calibration again."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
import shapely

import agriuq
from agriuq.calibration.count_spread import is_biased
from agriuq.calibration.fast_paths import check_fast_paths
from agriuq.calibration.field_cover import WindowSample
from agriuq.calibration.flights import FlightSamples, divide_by_flight
from agriuq.calibration.novelty import fit_novelty
from agriuq.calibration.remembered import CalibrationOverrides
from agriuq.calibration.review import ReviewTargets, choose_threshold
from agriuq.calibration.stored import StoredErrors
from agriuq.calibration.temperature import fit_temperature
from agriuq.calibration.tolerance_trials import measure_tolerance
from agriuq.calibration.uncorrected_windows import require_corrected
from agriuq.calibration.validation import MemberLogProbs, predict_validation
from agriuq.config.parsing import Overrides, set_options
from agriuq.config.schema import Config, DataConfig, Task
from agriuq.counting.fitting import CountCalibration
from agriuq.datasets.index import SampleContent
from agriuq.datasets.loading import find_root
from agriuq.datasets.selection import select
from agriuq.datasets.splits import SplitSelection
from agriuq.datasets.weak.blocks import find_images
from agriuq.datasets.weak.season_flights import flight_data
from agriuq.digests import bytes_digest, digest
from agriuq.errors import UserError
from agriuq.files import write_bytes
from agriuq.geo.flight import Flight
from agriuq.geo.grid import window_box
from agriuq.hardware import Hardware, choose_hardware
from agriuq.inference.loading import load_with_config
from agriuq.inference.predictor import Predictor
from agriuq.metrics.scores import Scorer
from agriuq.progress import say, warn
from agriuq.run.data import choose_images, open_data, reconfigure, recover_index
from agriuq.run.manifest import Calibration, FitScores, Weights
from agriuq.run.migration import NOT_MEASURED
from agriuq.run.saved_run import Run
from agriuq.shell import command_line
from agriuq.uncertainty import entropy


@dataclass(frozen=True)
class CalibrationResult:
    """One flight's calibration, as it is stored in the run."""

    calibration: Calibration
    unchanged: bool
    """Whether it was left alone, since it was already of this run, settings and labels."""

    def as_dict(self, run: Run) -> dict[str, Any]:
        """Return the manifest's entry, with the keys `counts` and `unchanged`."""
        file = self.calibration.conformal
        fits = StoredErrors.from_bytes(run.read(file)).counts if file else {}
        counts = {run.class_names[label]: _count_scores(fits[label]) for label in sorted(fits)}
        stored = self.calibration.model_dump(mode="json")
        return stored | {"counts": counts, "unchanged": self.unchanged}


def _count_scores(fitted: CountCalibration) -> dict[str, Any]:
    return {
        "images": len(fitted.errors),
        "labelled": int((fitted.counts + fitted.errors).sum()),
        "found": int(fitted.counts.sum()),
        "mae": float(np.abs(fitted.errors).mean()),
        "biased": is_biased(fitted),
    }


def calibrate(
    run: Run, targets: ReviewTargets, overrides: Overrides, precision: str, device: str
) -> list[CalibrationResult]:
    """Fit and store the temperature, review threshold and conformal guarantee of each flight.

    A run that lacks the check of its fast paths or its novelty score gets those too, the latter
    only if all its training images are present. The members' weights are never touched.
    The `overrides` are added to those of the run's calibration, unless they name other data.
    The calibrations of flights that the data lacks stay.
    """
    with run.changing() as current:
        return _calibrate(current, targets, overrides, precision, device)


def _calibrate(
    run: Run, targets: ReviewTargets, overrides: Overrides, precision: str, device: str
) -> list[CalibrationResult]:
    opened = run
    chosen = CalibrationOverrides.of(run, overrides)
    if chosen.kept:
        say(f"As in the last calibration: {set_options(chosen.kept)}")
    if chosen.dropped:
        warn(f"This call names other data, so it goes without: {set_options(chosen.dropped)}")
    config = reconfigure(run, [*chosen.values.items(), ("predict.calibrated", False)])
    with _naming_kept(run, chosen):
        selection = _select_validation(run, config)
    hardware = choose_hardware(device)
    run = check_fast_paths(run, selection.samples, hardware, config.model.weights)
    predictor = load_with_config(run, config, precision, device)
    require_corrected(config.data, selection, lambda: predictor)
    by_day = run.task == "segmentation" and not config.data.is_judged_by_windows
    flights = divide_by_flight(selection.samples, by_day)
    fitter = _Fitter(predictor, config, targets, chosen, selection.split)
    results = [fitter.calibrate(flight, announce=len(flights) > 1) for flight in flights]
    if run.manifest.novelty is None:
        run = _add_novelty(run, config, selection, hardware)
    if Run.open(run.path) != opened:  # A lock does not keep its folder from being deleted.
        raise UserError(f"{run.path} was replaced while it was calibrated. Calibrate it again.")
    kept = [each for each in run.calibrations if not any(f.replaces(run, each) for f in flights)]
    *earlier, latest = *kept, *(result.calibration for result in results)
    _store(run.updated(calibration=latest, earlier_calibrations=earlier))
    if kept:
        say(f"The run keeps its calibration of {', '.join(other.subject for other in kept)}.")
    return results


@dataclass(frozen=True)
class _Fitter:
    """What the flights of one call share. The predictor is uncalibrated."""

    predictor: Predictor
    config: Config
    targets: ReviewTargets
    chosen: CalibrationOverrides
    split: str

    def calibrate(self, flight: FlightSamples, announce: bool) -> CalibrationResult:
        """Return a flight's calibration, which is fitted only if the run does not have it yet."""
        run, values = self.predictor.run, self.chosen.values
        outline = _outline(self.config.data, flight)
        provenance: dict[str, Any] = {
            "origin": self._origin(flight, outline),
            "flights": flight.identities,
            "overrides": values,
            "run_folder": str(run.path.resolve()) if values else None,
        }
        for earlier in run.calibrations:
            if earlier.origin == provenance["origin"] and _is_intact(run, earlier):
                return CalibrationResult(earlier.model_copy(update=provenance), unchanged=True)
        if announce:
            say(f"Calibrating on {flight.identities[0].name}.")
        fitted = Calibration(**self._fit(flight, outline), **provenance)
        return CalibrationResult(fitted, unchanged=False)

    def _origin(self, flight: FlightSamples, outline: bytes | None) -> str:
        """Return a digest of all that a flight's calibration follows from."""
        images = []
        for sample in flight.samples:
            example = sample.load()
            content, place = SampleContent.of(sample, example), sample.window
            digests = content.pixels, content.labels, content.instances
            images.append((*digests, example.ground_resolution, place and astuple(place)))
        settings = self.predictor.settings
        return digest(
            version=agriuq.__version__,
            predictor=self.predictor.signature,
            settings=(settings.tile, settings.overlap, settings.precision),
            targets=(self.targets.accuracy, self.targets.plant_accuracy),
            images=images,
            are_windows=self.config.data.is_judged_by_windows,
            mosaic=flight.mosaic and flight.mosaic.digest,
            outline=outline and bytes_digest(outline),
        )

    def _fit(self, flight: FlightSamples, outline: bytes | None) -> dict[str, Any]:
        """Predict on a flight's images, write its conformal file, and return the fitted keys."""
        predictor, run, settings = self.predictor, self.predictor.run, self.predictor.settings
        selection = SplitSelection(self.split, flight.samples)
        validation = predict_validation(predictor, selection, self.config.data.is_judged_by_windows)
        replaced = (each for each in reversed(run.calibrations) if flight.replaces(run, each))
        earlier = next(replaced, run.manifest.calibration)
        _require_same_counts(run, earlier, validation, self.chosen)
        class_fits = _fit_classes(run, earlier, validation, self.targets)
        errors = _stored_errors(predictor, validation, flight.mosaic, outline)
        return class_fits | {
            "centre_thresholds": {
                label: fitted.threshold
                for label, fitted in validation.counts.items()
                if fitted.threshold is not None
            },
            "images": len(flight.samples),
            "deterministic": settings.deterministic,
            "views": settings.views,
            "tile": settings.tile,
            "overlap": settings.overlap,
            "precision": settings.precision,
            "ground_resolution": validation.ground_resolution,
            "conformal": _write_conformal(run, errors) if errors else None,
            "before": _score(validation, 1),
            "after": _score(validation, class_fits["temperature"]),
        }


def _is_intact(run: Run, calibration: Calibration) -> bool:
    """Tell whether a calibration's file is there and undamaged, if it has one."""
    try:
        return not calibration.conformal or bool(run.read(calibration.conformal))
    except UserError:
        return False


def uncalibrate(run: Run) -> None:
    """Take all calibrations out of a run."""
    with run.changing() as current:
        if current.manifest.calibration:
            _store(current.updated(calibration=None, earlier_calibrations=[]))


@contextmanager
def _naming_kept(run: Run, chosen: CalibrationOverrides) -> Iterator[None]:
    """Add to a refusal that the data is the last calibration's, and how to forget that."""
    try:
        yield
    except UserError as error:
        if not any(key.startswith("data.") for key in chosen.kept):
            raise
        raise UserError(
            f"{error} The last calibration was made with {set_options(chosen.kept)}. To go without "
            f"that, first run: {_undo_command(run)}"
        ) from error


def _require_same_counts(
    run: Run, earlier: Calibration | None, validation: MemberLogProbs, chosen: CalibrationOverrides
) -> None:
    """Keep a calibration from losing its counts because it did not record its labels."""
    if validation.counts or not (earlier and earlier.conformal and _is_intact(run, earlier)):
        return
    had_counts = bool(StoredErrors.from_bytes(run.read(earlier.conformal)).counts)
    if had_counts and earlier.overrides is NOT_MEASURED and not chosen.names_data:
        raise UserError(
            f"{run.path} would lose its intervals for counts, since these labels do not tell "
            "single plants apart. Give the --set of its last calibration again, which was not "
            f"recorded. To go without counts, first run: {_undo_command(run)}"
        )
    if had_counts:
        warn("The counts lose their intervals, since these labels do not tell single plants apart.")


def _undo_command(run: Run) -> str:
    return command_line("agriuq", "calibrate", run.path, "--undo")


def _fit_classes(
    run: Run, earlier: Calibration | None, validation: MemberLogProbs, targets: ReviewTargets
) -> dict[str, Any]:
    """Return the manifest's keys for the temperature and the review threshold.

    Points alone can fit neither. They are then the `earlier` ones, or else mark no pixel.
    """
    if len(validation.labels):
        temperature = fit_temperature(validation)
        review = _fit_review(validation, temperature, targets, run.task)
        return {"temperature": temperature} | review
    unfitted = {
        "temperature": 1,
        "review_threshold": math.log(len(run.class_names) + 1),  # No entropy is as high.
        "review_fraction": 0,
        "accuracy_of_rest": None,
        "target_accuracy": targets.accuracy,
        "plant_accuracy_of_rest": None,
        "target_plant_accuracy": targets.plant_accuracy,
    }
    return earlier.model_dump(include=set(unfitted)) if earlier else unfitted


def _fit_review(
    validation: MemberLogProbs, temperature: float, targets: ReviewTargets, task: Task
) -> dict[str, Any]:
    """Return the manifest's keys for the review threshold that meets both targets."""
    p = validation.probabilities(temperature)
    uncertainty, predicted = entropy(p), p.argmax(0)
    right = predicted == validation.labels
    is_plant = ((predicted > 0) | (validation.labels > 0)) & (task == "segmentation")
    threshold = choose_threshold(uncertainty, right, targets.accuracy)
    if targets.plant_accuracy:
        on_plants = choose_threshold(uncertainty[is_plant], right[is_plant], targets.plant_accuracy)
        threshold = min(threshold, max(on_plants, choose_threshold(uncertainty, right, math.inf)))
    accepted = uncertainty <= threshold
    accepted_plants = right[accepted & is_plant]
    return {
        "review_threshold": threshold,
        "review_fraction": 1 - accepted.mean(),
        "accuracy_of_rest": right[accepted].mean(),
        "target_accuracy": targets.accuracy,
        "plant_accuracy_of_rest": accepted_plants.mean() if accepted_plants.size else None,
        "target_plant_accuracy": targets.plant_accuracy,
    }


def _stored_errors(
    predictor: Predictor, validation: MemberLogProbs, mosaic: Flight | None, outline: bytes | None
) -> StoredErrors | None:
    """Return what a segmentation run's intervals follow from, after trying it in other light."""
    if not (validation.conformal or validation.counts):
        if predictor.task == "segmentation":
            warn("There are no intervals, since these labels show no cover and no single plant.")
        return None
    if predictor.run.manifest.has_cover and not validation.conformal:
        warn("Cover gets no intervals from this calibration, since its labels are points alone.")
    windows = None
    if mosaic and outline and validation.measured:
        places = [astuple(sample.window) for sample in validation.measured if sample.window]
        windows = WindowSample(
            mosaic=np.frombuffer(bytes.fromhex(mosaic.digest), np.uint8),
            places=np.array(places, np.int64),
            outline=np.frombuffer(outline, np.uint8),
        )
    return StoredErrors(
        conformal=validation.conformal,
        counts=validation.counts,
        windows=windows,
        tolerance=measure_tolerance(predictor, validation),
        flights=[mosaic.sample] if mosaic else [],
        highest_counted=validation.highest_counted,
    )


def _write_conformal(run: Run, errors: StoredErrors) -> Weights:
    """Write a segmentation run's conformal file, and return the manifest's entry for it.

    The file is named after its content, so the previous one stays valid until the manifest is
    replaced.
    """
    content = errors.to_bytes()
    sha256 = bytes_digest(content)
    name = f"conformal_{sha256[:8]}.safetensors"
    write_bytes(run.path / name, content)
    return Weights(file=name, sha256=sha256)


def _outline(data: DataConfig, flight: FlightSamples) -> bytes | None:
    """Return the area that a flight's check windows were drawn from, as well-known binary."""
    if not (flight.mosaic and data.is_judged_by_windows):
        return None
    geo = flight_data(data, flight.mosaic.path).model_copy(update={"format": "geo"})
    (mosaic,) = find_images(find_root(geo), geo)
    return bytes(shapely.to_wkb(mosaic.outline or window_box(mosaic.whole)))


def _store(run: Run) -> None:
    """Save the manifest, and delete the conformal files that it no longer names."""
    run.save()
    in_use = [each.conformal.file for each in run.calibrations if each.conformal]
    for file in run.path.glob("conformal_????????.safetensors"):
        if file.name not in in_use:
            file.unlink()


def _select_validation(run: Run, config: Config) -> SplitSelection:
    if config.data.is_judged_by_windows:
        selection = choose_images(run, config, "val")
    else:
        dataset = open_data(run, config)
        if not dataset.splits.get("val") and dataset.splits.get("test"):
            raise UserError(
                f"{config.data.root} has no val split, and neither train nor test may stand in. "
                "Give labelled images that the run has not seen with --set data.root=FOLDER."
            )
        selection = select(dataset, "val", recover_index(run, dataset), dense_only=True)
    for note in selection.notes:
        warn(note)
    return selection


def _add_novelty(run: Run, config: Config, val: SplitSelection, hardware: Hardware) -> Run:
    """Fit a novelty score for a run that has none, if all its training images are at hand."""
    names = set(run.manifest.splits["train"])
    train = []
    with suppress(UserError):  # The check windows of another flight come without other labels.
        train = [sample for sample in open_data(run, config).samples if sample.name in names]
    if len(train) != len(names):
        warn("The run has no novelty score, and gets none: some training images are missing.")
        return run
    return fit_novelty(run, train, val.samples, hardware, config.model.weights)


def _score(validation: MemberLogProbs, temperature: float) -> FitScores:
    """Return the scores of the validation pixels at one temperature."""
    if not len(validation.labels):
        return FitScores()
    p = validation.probabilities(temperature)
    scorer = Scorer(len(p))
    scorer.update(p, validation.labels)
    scores = scorer.compute()
    assert scores
    return FitScores(
        nll=scores.everything.nll,
        ece=scores.everything.calibration.ece,
        foreground_ece=scores.foreground.calibration.ece if scores.foreground else None,
    )
