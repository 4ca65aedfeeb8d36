"""Running a paper's experiment from its file: `experiment`."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from agriuq.api.arguments import (
    GivenNames,
    GivenOverrides,
    StrPath,
    StrPaths,
    as_list,
    as_overrides,
    as_paths,
    public_call,
)
from agriuq.api.comparisons import rows_of_sweep
from agriuq.errors import UserError, match_name, suggest
from agriuq.progress import ProgressCallback

if TYPE_CHECKING:
    from agriuq.evaluation.compare.comparison import ComparedRows

_STAND_IN_CHOICES = ("auto", "always", "never")


@public_call
def experiment(
    file: StrPath,
    *,
    out: StrPath,
    overrides: GivenOverrides = None,
    only: GivenNames | None = None,
    seeds: Iterable[int] | str | None = None,
    foreign: StrPaths | None = None,
    stand_in: str = "auto",
    check: bool = False,
    device: str = "auto",
    progress: ProgressCallback | None = None,
) -> "ComparedRows | None":
    """Train and score every setting of an experiment with every seed, and write its tables.

    It first says what the experiment needs, reads all the data, and tries a step of each setting.

    Args:
        file: The experiment's YAML file, such as one in `configs/paper`.
        out: The folder for the runs, `results.csv`, `tables.tex` and the report. Finished runs
            there are kept. A stand-in's go into its subfolder `stand_in`.
        overrides: Values for dotted config keys, for all runs.
        only: The name of a setting to run. The default is all of them.
        seeds: The seeds, such as `0,1,2`, in place of the file's.
        foreign: A folder of out-of-distribution images, in place of the file's.
        stand_in: When to run the file's stand-in: `auto` where the data or the weights are missing,
            `always` or `never`.
        check: Whether to stop after the checks, and train nothing.
        device: Where to compute: `auto`, `cpu`, `mps`, `cuda` or `cuda:N`.
        progress: A function that gets each `ProgressEvent`, in place of stderr.

    Returns:
        A list with a dict for each row of `comparison.csv`, or None with `check`.

    Raises:
        UserError: If the file or the data has a fault, something is missing, or a run fails.

    Example:
        >>> agriuq.experiment("configs/paper/experiment_4.yaml", out="out/4", seeds=[42])
    """
    from agriuq.evaluation.experiment.schema import read_experiment

    source = Path(file)
    written = read_experiment(source)
    when = match_name(str(stand_in), _STAND_IN_CHOICES)
    if when is None:
        raise UserError(f"--stand-in {stand_in} is unknown. {suggest('', _STAND_IN_CHOICES)}")
    words = [word for given in as_list(seeds) for word in str(given).replace(",", " ").split()]
    if not all(word.isdecimal() for word in words):
        raise UserError(f"--seeds {seeds} is not whole numbers from 0. Write --seeds 0,1,2.")

    from agriuq.evaluation.compare.sweep import check_sweep, sweep
    from agriuq.evaluation.experiment import runs
    from agriuq.evaluation.experiment.choosing import ExperimentChanges, choose_experiment
    from agriuq.evaluation.experiment.needs import try_settings
    from agriuq.evaluation.options import EvaluationOptions

    changes = ExperimentChanges(
        as_overrides(overrides), as_list(only), [int(word) for word in words], as_paths(foreign)
    )
    chosen, folder = choose_experiment(written, source, changes, when, Path(out))
    scoring = chosen.scoring
    options = EvaluationOptions(scoring.split, device=device, calibrators=scoring.calibrators)
    cells, extras = runs.cells(chosen, source), runs.extras(chosen)
    check_sweep(chosen.config, source, cells, options, extras)
    try_settings(chosen, runs.configs(chosen, source), device)
    if check:
        return None
    comparison, failures = sweep(chosen.config, source, cells, folder, options, extras)
    return rows_of_sweep(comparison, failures, len(cells))
