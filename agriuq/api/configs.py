"""Writing a config for a dataset, and checking it: the functions of `init` and `check`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from agriuq.api.arguments import GivenOverrides, as_overrides, public_call, read_settings
from agriuq.errors import UserError
from agriuq.files import write_text
from agriuq.progress import warn

if TYPE_CHECKING:
    from agriuq.datasets.base import Dataset


@public_call
def init(data: Path, out: Path, assignments: Sequence[str], force: bool, draft: bool) -> "Dataset":
    """Write the config `out` for the images in `data`, and return the dataset that it describes."""
    from agriuq.datasets.init.draft_config import draft_config
    from agriuq.datasets.messages import join_messages

    text, dataset = draft_config(data, assignments, draft, out)
    if out.exists() and not force and out.read_bytes() != text.encode():
        raise UserError(f"{out} exists. Change --out, or add --force to replace it.")
    write_text(out, text)
    if remarks := [*dataset.problems, *dataset.notes]:
        warn(join_messages(remarks))
    return dataset


@dataclass(frozen=True)
class CheckOutcome:
    """What `check` found in a config's data."""

    page: Path
    images: Mapping[str, int]
    """The number of images in each split."""
    outlook: Sequence[str]
    """The training plan, and the guarantees that the validation images will allow."""
    problems: Sequence[str]


@public_call
def check(
    config: Path,
    *,
    out: Path | None = None,
    overrides: GivenOverrides = None,
    nodata: float | None = None,
) -> CheckOutcome:
    """Check a config's labelled images, and write a report to `out` or beside the config."""
    from agriuq.config.parsing import flatten, validate

    settings, source = read_settings(config, as_overrides(overrides, nodata))
    validate(settings, source)

    from agriuq.calibration.outlook import guarantee_outlook
    from agriuq.datasets.check.page import write_report
    from agriuq.datasets.messages import condense
    from agriuq.methods.defaults import resolve
    from agriuq.training.plan import preflight

    resolved = resolve(settings, source)
    report, plan = preflight(resolved, flatten(settings))
    page = out / "report.html" if out else config.with_name(f"{config.stem}_check.html")
    outlook = guarantee_outlook(report, resolved.data)
    write_report(page, resolved, report, outlook)
    for note in condense(report.notes):
        warn(note)
    images = {split: len(samples) for split, samples in report.splits.items()}
    lines = [*report.describe_points(), *plan, *outlook]
    return CheckOutcome(page, images, lines, [*report.errors, *report.warnings])
