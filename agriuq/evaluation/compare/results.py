"""The tidy results of a comparison: one figure in each row, as `results.csv` holds them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from agriuq.errors import UserError
from agriuq.evaluation.compare.compared_run import ComparedRun
from agriuq.evaluation.ood.study import EXPERIMENTS
from agriuq.evaluation.robustness.suite import CLEAN

UNSHIFTED = "unshifted"
"""The prefix of the clean scores of those images, or crops, to which the shifts are applied."""
_NOT_SCORES = ("calibration", "calibrators")
_Figures = Iterator[tuple[str, int, Mapping[str, Any]]]
"""Conditions and severities, each with its figures as nested JSON."""


@dataclass(frozen=True)
class TidyRow:
    """One row of `results.csv`."""

    setting: str
    seed: int
    condition: str
    """`clean`, a shift, or the name of a set of foreign images."""
    severity: int
    """The number of a shift's level from 1, and 0 in every other condition."""
    metric: str
    """The figure's key in `metrics.json` or `ood.json`, with a dot between nested keys."""
    value: float


def calibrated_setting(setting: str, calibrator: str) -> str:
    """Return the name under which a setting's scores after a post-hoc calibrator are listed."""
    return f"{setting} + {calibrator}"


def settings_of(run: ComparedRun) -> dict[str, str | None]:
    """Return the settings that a run gives scores for, each with its calibrator, if any."""
    calibrators = run.scored.metrics.get("calibrators") or {}
    return {run.setting: None} | {calibrated_setting(run.setting, c): c for c in calibrators}


def tidy_results(runs: Sequence[ComparedRun]) -> list[TidyRow]:
    """Return every figure of the runs. One that could not be measured has no row."""
    results = []
    seen = set()
    for run in runs:
        for setting, calibrator in settings_of(run).items():
            if (setting, run.seed) in seen:
                raise UserError(
                    f"Two runs with the seed {run.seed} would both be listed as {setting}. "
                    f"Rename {run.name}."
                )
            seen.add((setting, run.seed))
            figures = _calibrated_figures(run, calibrator) if calibrator else _own_figures(run)
            results += [
                TidyRow(setting, run.seed, condition, severity, metric, value)
                for condition, severity, nested in figures
                for metric, value in _numbers(nested)
            ]
    return results


def _own_figures(run: ComparedRun) -> _Figures:
    """Yield a run's clean scores and its cost, its scores under shift, and its OOD detection."""
    metrics = run.scored.metrics
    yield CLEAN, 0, _scores(metrics) | {"members": len(metrics["members"])}
    yield CLEAN, 0, (asdict(run.cost) if run.cost else {}) | {"intruder_dimensions": run.intruders}
    if run.shifted:
        study = run.shifted.results
        yield CLEAN, 0, {UNSHIFTED: _scores(run.shifted.unshifted.metrics)}
        for row in study.rows[1:]:
            cell = row["shift"], row["severity"]
            yield *cell, _scores(run.shifted.metrics[cell]) | {"broken": int(study.is_broken(row))}
    for name, detected in run.ood.items():
        yield name, 0, {key: detected[key] for key in (*EXPERIMENTS, "warned", "counts")}


def _calibrated_figures(run: ComparedRun, calibrator: str) -> _Figures:
    """Yield a run's scores after a post-hoc calibrator, clean and under shift."""
    yield CLEAN, 0, run.scored.metrics["calibrators"][calibrator]
    # A study that `compare` is given may have been made without the calibrator.
    if run.shifted and calibrator in run.shifted.unshifted.metrics.get("calibrators", {}):
        yield CLEAN, 0, {UNSHIFTED: run.shifted.unshifted.metrics["calibrators"][calibrator]}
        for cell, metrics in run.shifted.metrics.items():
            yield *cell, metrics["calibrators"][calibrator]


def _scores(metrics: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in metrics.items() if key not in _NOT_SCORES}


def _numbers(nested: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """Yield the numbers in nested JSON by their dotted keys, without its text, lists and nulls."""
    for key, value in nested.items():
        if isinstance(value, Mapping):
            yield from _numbers(value, f"{prefix}{key}.")
        elif isinstance(value, int | float) and not isinstance(value, bool):
            yield f"{prefix}{key}", value
