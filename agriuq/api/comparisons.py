"""Comparing runs: `compare` and `sweep`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agriuq.api.arguments import (
    GivenConfig,
    GivenNames,
    GivenOverrides,
    StrPath,
    StrPaths,
    as_list,
    as_overrides,
    as_paths,
    public_call,
    read_settings,
    require_whole,
    to_json_types,
)
from agriuq.errors import UserError
from agriuq.progress import ProgressCallback

if TYPE_CHECKING:
    from agriuq.evaluation.compare.comparison import ComparedRows, Comparison

_ROBUSTNESS = ("quick", "full")


@public_call
def compare(
    runs: StrPaths,
    *,
    out: StrPath,
    calibrators: GivenNames | None = None,
    split: str = "test",
    overrides: GivenOverrides = None,
    precision: str = "auto",
    device: str = "auto",
    progress: ProgressCallback | None = None,
) -> "ComparedRows":
    """Compare the accuracy, counts, calibration and cost of runs, with the first as the baseline.

    Runs whose configs differ only in the seed are one setting, with a mean and a paired test.

    Args:
        runs: Runs, or folders that `evaluate` or `robustness` wrote.
        out: The folder for `results.csv`, `comparison.csv`, `tables.tex` and the report.
        calibrators: Post-hoc calibrators to fit on `val` and list beside each run's setting, such
            as `temperature,vector` or `all`.
        split: The images to score: `train`, `val` or `test`, for which `val` may stand in.
        overrides: Values for `data.*`, `predict.*` and `model.weights`.
        precision: The arithmetic: `auto`, `fp32`, `bf16` or `int8`.
        device: Where to compute: `auto`, `cpu`, `mps`, `cuda` or `cuda:N`.
        progress: A function that gets each `ProgressEvent`, in place of stderr.

    Returns:
        A list with a dict for each row of `comparison.csv`, in which an empty cell is None.

    Raises:
        UserError: If a folder cannot be read, or the runs differ in their task or their classes.

    Example:
        >>> first, second = agriuq.compare(["runs/a", "runs/b"], out="out/compared")
        >>> second["miou_diff_low"], second["miou_diff_high"]
    """
    folders = as_paths(runs)
    if not folders:
        raise UserError("There are no runs to compare. Give their folders.")

    from agriuq.evaluation.compare.comparison import ComparedRows
    from agriuq.evaluation.compare.folders import compare_folders
    from agriuq.evaluation.options import EvaluationOptions
    from agriuq.locks import locked_report

    options = EvaluationOptions(
        split, as_overrides(overrides), precision, device, as_list(calibrators)
    )
    with locked_report(Path(out)):
        return ComparedRows(compare_folders(folders, Path(out), options))


class SweepError(UserError):
    """The failure of some of a sweep's runs. `rows` compare the others."""

    rows: "ComparedRows"


@public_call
def sweep(
    config: GivenConfig,
    *,
    vary: Mapping[str, Any] | GivenNames,
    out: StrPath,
    robustness: str | None = None,
    foreign: StrPaths | None = None,
    images: int | None = None,
    calibrators: GivenNames | None = None,
    overrides: GivenOverrides = None,
    split: str = "val",
    device: str = "auto",
    progress: ProgressCallback | None = None,
) -> "ComparedRows":
    """Train a run for every combination of config values (grid search), and compare the runs.

    Args:
        config: A YAML file or, in Python, a dict with the same keys.
        vary: The values to try for a dotted config key, as `seed=0,1` or, in Python, in a dict.
        out: The folder for the runs, the tables and the report. What is finished there is kept.
        robustness: Also score each run under distribution shift: `quick` on crops of a few images
            at three severities, or `full`.
        foreign: A folder of out-of-distribution (OOD) photos that each run has to detect.
        images: The largest number of images to score under shift, and of each kind for OOD.
        calibrators: Post-hoc calibrators to fit on `val` and list beside each setting, such as
            `temperature,vector` or `all`.
        overrides: Values for dotted config keys, for all runs.
        split: The images to score: `train`, `val` or `test`.
        device: Where to compute: `auto`, `cpu`, `mps`, `cuda` or `cuda:N`.
        progress: A function that gets each `ProgressEvent`, in place of stderr.

    Returns:
        A list with a dict for each row of `comparison.csv`, in which an empty cell is None.

    Raises:
        UserError: If an option or a foreign folder is bad, before any training. Also if a run
            fails, after the others are trained and compared.

    Example:
        >>> rows = agriuq.sweep("field.yaml", vary={"method.members": [2, 4]}, out="out/sweep")
        >>> max(rows, key=lambda row: row["miou"])["method.members"]
    """
    from agriuq.config.parsing import apply_overrides
    from agriuq.evaluation.compare.sweep_grid import read_grid

    settings, source = read_settings(config)
    settings = apply_overrides(settings, as_overrides(overrides))
    cells = read_grid(_as_vary_texts(vary))
    if robustness not in (None, *_ROBUSTNESS):
        raise UserError(f"--robustness {robustness} is unknown. Give quick or full.")
    if images is not None:
        images = require_whole("--images", images, 1)
        if not (robustness or foreign):
            raise UserError("--images limits --robustness and --foreign. Add one, or remove it.")

    from agriuq.evaluation.compare.sweep import SweepExtras
    from agriuq.evaluation.compare.sweep import sweep as sweep_cells
    from agriuq.evaluation.options import EvaluationOptions
    from agriuq.evaluation.robustness.suite import ShiftSuite

    options = EvaluationOptions(split, device=device, calibrators=as_list(calibrators))
    shifts = ShiftSuite.from_options([], images, 0, robustness == "quick") if robustness else None
    extras = SweepExtras(shifts, as_paths(foreign), images)
    comparison, failures = sweep_cells(settings, source, cells, Path(out), options, extras)
    return rows_of_sweep(comparison, failures, len(cells))


def rows_of_sweep(comparison: "Comparison", failures: Sequence[str], count: int) -> "ComparedRows":
    """Return a sweep's rows, or raise them in a `SweepError` if any of `count` runs failed."""
    from agriuq.evaluation.compare.comparison import ComparedRows

    if failures:
        error = SweepError(
            f"{len(failures)} of {count} runs failed, for the reasons above. The others are "
            "compared. Fix the cause and repeat the command; finished runs are kept."
        )
        error.rows = ComparedRows(comparison)
        raise error
    return ComparedRows(comparison)


def _as_vary_texts(vary: Mapping[str, Any] | GivenNames) -> list[str]:
    """Return the values to vary as the texts of `--vary`. A key without values gets none."""
    from agriuq.config.parsing import assignment

    if not isinstance(vary, Mapping):
        return as_list(vary)
    texts = []
    for key, values in to_json_types(vary).items():
        texts += [assignment(key, value) for value in as_list(values)] or [key]
    return texts
