"""Calibrating a run on its validation images, and removing the calibration again."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
import shapely

from agriuq.calibration.count_spread import is_biased
from agriuq.calibration.fast_paths import check_fast_paths
from agriuq.calibration.field_cover import WindowSample
from agriuq.calibration.flights import calibrations_to_keep, flights_of
from agriuq.calibration.novelty import fit_novelty
from agriuq.calibration.remembered import CalibrationOverrides
from agriuq.calibration.review import ReviewTargets, choose_threshold
from agriuq.calibration.stored import StoredErrors
from agriuq.calibration.temperature import fit_temperature
from agriuq.calibration.tolerance_trials import measure_tolerance
from agriuq.calibration.uncorrected_windows import require_corrected
from agriuq.calibration.validation import MemberLogProbs, predict_validation
from agriuq.config.parsing import Overrides, set_options
from agriuq.config.schema import Config, Task
from agriuq.counting.fitting import CountCalibration
from agriuq.datasets.base import Sample
from agriuq.datasets.loading import find_root
from agriuq.datasets.selection import select
from agriuq.datasets.splits import SplitSelection
from agriuq.datasets.weak.blocks import find_images
from agriuq.digests import bytes_digest
from agriuq.errors import UserError
from agriuq.files import write_bytes
from agriuq.geo.flight import Flight
from agriuq.geo.grid import window_box
from agriuq.hardware import Hardware, choose_hardware
from agriuq.inference.loading import load_with_config
from agriuq.inference.predictor import Predictor
from agriuq.metrics.scores import Scorer, Scores
from agriuq.progress import say, warn
from agriuq.run.data import choose_images, open_data, reconfigure, recover_index
from agriuq.run.manifest import Calibration, FlightIdentity, Weights
from agriuq.run.migration import NOT_MEASURED
from agriuq.run.saved_run import Run
from agriuq.shell import command_line
from agriuq.uncertainty import entropy


@dataclass(frozen=True)
class CalibrationResult:
    """What was stored in the run, with the validation scores before and after it."""

    calibration: Calibration
    before: Scores | None
    after: Scores | None
    """Both are None if no pixel had a class."""
    counts: Mapping[str, CountCalibration]
    """The errors in count, by the name of their class."""

    def as_dict(self) -> dict[str, Any]:
        """Return the manifest's `calibration`, with the keys `before`, `after` and `counts`."""
        scores = {"before": _main_scores(self.before), "after": _main_scores(self.after)}
        counts = {name: _count_scores(fitted) for name, fitted in self.counts.items()}
        return self.calibration.model_dump(mode="json") | scores | {"counts": counts}


def _count_scores(fitted: CountCalibration) -> dict[str, Any]:
    return {
        "images": len(fitted.errors),
        "labelled": int((fitted.counts + fitted.errors).sum()),
        "found": int(fitted.counts.sum()),
        "mae": float(np.abs(fitted.errors).mean()),
        "biased": is_biased(fitted),
    }


def _main_scores(scores: Scores | None) -> dict[str, float | None]:
    if scores is None:
        return dict.fromkeys(["nll", "ece", "foreground_ece"])
    everything, foreground = scores.everything, scores.foreground
    return {
        "nll": everything.nll,
        "ece": everything.calibration.ece,
        "foreground_ece": foreground.calibration.ece if foreground else None,
    }


def calibrate(
    run: Run, targets: ReviewTargets, overrides: Overrides, precision: str, device: str
) -> CalibrationResult:
    """Fit the temperature, the review threshold and the conformal guarantee, and store them.

    A run that lacks the check of its fast paths or its novelty score gets those too, the latter
    only if all its training images are present. The members' weights are never touched.
    The `overrides` are added to those of the run's calibration, unless they name other data.
    The calibrations of other flights stay.
    """
    with run.changing() as current:
        return _calibrate(current, targets, overrides, precision, device)


def _calibrate(
    run: Run, targets: ReviewTargets, overrides: Overrides, precision: str, device: str
) -> CalibrationResult:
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
    validation = predict_validation(predictor, selection, config.data.is_judged_by_windows)
    _require_same_counts(run, validation, chosen)
    class_fits = _fit_classes(run, validation, targets)
    flights = flights_of([*validation.measured, *validation.only_counted])
    errors = _stored_errors(predictor, config, validation, flights)
    if Run.open(run.path) != opened:  # A lock does not keep its folder from being deleted.
        raise UserError(f"{run.path} was replaced while it was calibrated. Calibrate it again.")
    calibration = Calibration(
        **class_fits,
        centre_thresholds={
            label: fitted.threshold
            for label, fitted in validation.counts.items()
            if fitted.threshold is not None
        },
        images=len(selection.samples),
        deterministic=predictor.settings.deterministic,
        views=predictor.settings.views,
        tile=predictor.settings.tile,
        overlap=predictor.settings.overlap,
        precision=predictor.settings.precision,
        ground_resolution=validation.ground_resolution,
        conformal=_write_conformal(run, errors) if errors else None,
        overrides=chosen.values,
        run_folder=str(run.path.resolve()) if chosen.values else None,
        flights=[
            FlightIdentity(name=flight.name, day=flight.day, digest=flight.digest)
            for flight in flights
        ],
    )
    if run.manifest.novelty is None:
        run = _add_novelty(run, config, selection, hardware)
    others = calibrations_to_keep(run, flights)
    _store(run.updated(calibration=calibration, earlier_calibrations=others))
    if others:
        say(f"The run keeps its calibration of {', '.join(other.subject for other in others)}.")
    before, after = _score(validation, 1), _score(validation, calibration.temperature)
    counts = {run.class_names[label]: fitted for label, fitted in validation.counts.items()}
    return CalibrationResult(calibration, before, after, counts)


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
    run: Run, validation: MemberLogProbs, chosen: CalibrationOverrides
) -> None:
    """Keep a calibration from losing its counts because it did not record its labels."""
    earlier = run.manifest.calibration
    if validation.counts or not (earlier and earlier.conformal):
        return
    try:
        had_counts = bool(StoredErrors.from_bytes(run.read(earlier.conformal)).counts)
    except UserError:  # Calibrating again is the way to replace a damaged file.
        return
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


def _fit_classes(run: Run, validation: MemberLogProbs, targets: ReviewTargets) -> dict[str, Any]:
    """Return the manifest's keys for the temperature and the review threshold.

    Points alone can fit neither. The run then keeps those that it has, or else marks no pixel.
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
    earlier = run.manifest.calibration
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
    predictor: Predictor, config: Config, validation: MemberLogProbs, flights: Sequence[Flight]
) -> StoredErrors | None:
    """Return what a segmentation run's intervals follow from, after trying it in other light."""
    if not (validation.conformal or validation.counts):
        if predictor.task == "segmentation":
            warn("There are no intervals, since these labels show no cover and no single plant.")
        return None
    if predictor.run.manifest.has_cover and not validation.conformal:
        warn("Cover gets no intervals from this calibration, since its labels are points alone.")
    has_windows = config.data.is_judged_by_windows and flights_of(validation.measured)
    return StoredErrors(
        conformal=validation.conformal,
        counts=validation.counts,
        windows=_window_sample(config, flights[0], validation.measured) if has_windows else None,
        tolerance=measure_tolerance(predictor, validation),
        flights=[flight.sample for flight in flights],
        highest_counted=validation.highest_counted,
    )


def _write_conformal(run: Run, errors: StoredErrors) -> Weights:
    """Write a segmentation run's conformal file, and return the manifest's entry for it.

    The file is named after its content, so the previous one stays valid until the manifest is
    replaced.
    """
    content = errors.to_bytes()
    digest = bytes_digest(content)
    name = f"conformal_{digest[:8]}.safetensors"
    write_bytes(run.path / name, content)
    return Weights(file=name, sha256=digest)


def _window_sample(config: Config, flight: Flight, samples: Sequence[Sample]) -> WindowSample:
    """Return where a flight's check windows lie."""
    places = [astuple(sample.window) for sample in samples if sample.window]
    geo = config.data.model_copy(update={"format": "geo"})
    (mosaic,) = find_images(find_root(geo), geo)
    return WindowSample(
        mosaic=np.frombuffer(bytes.fromhex(flight.digest), np.uint8),
        places=np.array(places, np.int64),
        outline=np.frombuffer(shapely.to_wkb(mosaic.outline or window_box(mosaic.whole)), np.uint8),
    )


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


def _score(validation: MemberLogProbs, temperature: float) -> Scores | None:
    """Return the scores of the validation pixels at one temperature, if there are any."""
    if not len(validation.labels):
        return None
    p = validation.probabilities(temperature)
    scorer = Scorer(len(p))
    scorer.update(p, validation.labels)
    return scorer.compute()
