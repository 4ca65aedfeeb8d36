"""Training a grid of configs, and comparing the runs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from agriuq.config.parsing import RawConfig, assign, flatten, validate
from agriuq.config.schema import Config
from agriuq.errors import UserError, first_line
from agriuq.evaluation.compare.comparison import Comparison
from agriuq.evaluation.compare.folders import EVALUATIONS, measure, write_comparison
from agriuq.evaluation.compare.sweep_grid import SweepCell
from agriuq.evaluation.options import EvaluationOptions
from agriuq.evaluation.robustness.suite import ShiftSuite
from agriuq.methods.defaults import resolve
from agriuq.progress import say
from agriuq.training.train import train

RUNS = "runs"


@dataclass(frozen=True)
class SweepExtras:
    """What a sweep scores beyond the clean images, and what its report says beside the scores."""

    shifts: ShiftSuite | None = None
    """The distribution shifts under which every run is scored."""
    foreign: Sequence[Path] = ()
    """The folders of out-of-distribution (OOD) images that every run has to detect."""
    images: int | None = None
    """The largest number of images in each OOD set, or None for all."""
    remarks: Sequence[str] = ()
    """Sentences for the top of the page, for `tables.tex` and for its captions."""
    published: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """A paper's figures as text, by setting and metric, to be shown beside the measured ones."""


def sweep(
    settings: RawConfig,
    source: object,
    cells: Sequence[SweepCell],
    out: Path,
    options: EvaluationOptions,
    extras: SweepExtras,
) -> tuple[Comparison, list[str]]:
    """Train, score and compare a run for each cell of a grid.

    `settings` is the base config, and `source` names it in error messages. A cell that fails does
    not stop the others. The result is the comparison of the cells that worked, and a message for
    each that did not. If all fail, this raises a `UserError`.
    """
    failures: list[str] = []
    configs: list[tuple[SweepCell, Config]] = []
    for cell in cells:  # Validate all before any training, so that a typo shows at once.
        with _isolated(cell, failures):
            configs.append((cell, _configure(settings, source, cell)))
    entries = []
    for number, (cell, config) in enumerate(configs, start=1):
        say(f"[{number}/{len(configs)}] {cell.name}")
        with _isolated(cell, failures):
            folder = out / RUNS / cell.folder
            keys = {*flatten(assign(settings, cell.assignments)), "data.split_seed"}
            run = train(config, folder, resume=True, device=options.device, user_keys=keys)
            scored = options.score(run, out / EVALUATIONS / cell.folder, reuse=True)
            entries.append(measure(cell.name, scored, options, cell.values))
    if not entries:
        raise UserError(
            f"All {len(cells)} runs failed, for the reasons above. Nothing is compared."
        )
    return write_comparison(entries, out, [*extras.remarks, *failures]), failures


def _configure(settings: RawConfig, source: object, cell: SweepCell) -> Config:
    """Return the full config of one cell.

    Unless it is set, `data.split_seed` becomes the base config's seed, so that cells with different
    seeds are scored on the same images.
    """
    varied = assign(settings, cell.assignments)
    if validate(varied, source).data.split_seed is None:
        varied = assign(varied, [f"data.split_seed={settings.get('seed', 0)}"])
    return resolve(varied, source)


@contextmanager
def _isolated(cell: SweepCell, failures: list[str]) -> Iterator[None]:
    """Record any error of one cell in `failures`, and let the sweep go on with the others."""
    try:
        yield
    except Exception as error:
        is_user_error = isinstance(error, UserError)
        reason = str(error) if is_user_error else f"{type(error).__name__}: {first_line(error)}."
        failures.append(f"{cell.name} failed: {reason}")
        say(failures[-1])
