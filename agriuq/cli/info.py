"""The `agriuq info` command."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from agriuq.cli.options import command, option
from agriuq.registry import PLUGINS

if TYPE_CHECKING:
    from agriuq.run.manifest import Calibration, Member
    from agriuq.run.saved_run import Run


def _print_plugins(requested: bool) -> None:
    if requested:
        print("\n".join(map(str, PLUGINS.values())) or "No plugin is installed.")
        raise typer.Exit


@command(
    as_json=option(bool, "--json", help="Whether to print the run's whole manifest as JSON."),
    plugins=option(
        bool,
        "--plugins",
        callback=_print_plugins,
        is_eager=True,
        help="Whether to list what the installed plugins register, in place of a run.",
    ),
)
def info(run: Path, as_json: bool = False, plugins: bool = False) -> None:
    """Show a run's method, model, classes, bands, calibration and members, and verify its files."""
    from rich.console import Console
    from rich.table import Table

    from agriuq.run.saved_run import Run

    saved = Run.open(run)
    manifest = saved.manifest
    saved.verify()
    sizes = [(run / member.file).stat().st_size for member in manifest.members]
    if as_json:
        print(json.dumps(manifest.model_dump(mode="json") | {"member_bytes": sizes}, indent=2))
        return
    rows = _run_rows(saved) | _member_rows(manifest.members, sizes)
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold")
    table.add_column(overflow="fold")
    for row in rows.items():
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False).print(table)


def _run_rows(saved: "Run") -> dict[str, str]:
    """Return the table's rows that describe the run as a whole, by their titles."""
    from agriuq.run.saved_run import BACKBONE

    manifest = saved.manifest
    config = manifest.config
    gsd = manifest.ground_resolution
    rows = {
        "task": config.task,
        "method": config.method.name,
        "model": f"{config.model.family}, {config.model.weights or 'random weights'}",
        "classes": ", ".join(f"{index} {name}" for index, name in enumerate(saved.class_names)),
        "data": f"{config.data.root} ({config.data.format})",
        "images": ", ".join(f"{len(names)} {split}" for split, names in manifest.splits.items()),
        "bands": ", ".join(manifest.bands),
        "resolution": f"GSD of {100 * gsd:.3g} cm per pixel" if gsd else "unknown",
        "parameters": f"{manifest.trained_parameters:,} trained, in a model of "
        f"{manifest.total_parameters:,}",
        "training": f"{manifest.training_seconds / 60:.1f} minutes on {manifest.hardware}",
        "novelty": "not fitted; calibrate adds it",
        "calibration": "none",
    }
    if manifest.centres:
        rows["counts"] = _counted_classes(saved)
    if scale := manifest.input_spec.scale:
        rows["resolution"] += f"; working scale {scale:.3g}"
    if (saved.path / BACKBONE).is_dir():
        rows["model"] += ", bundled"
    if any(plugin.kind == "family" for plugin in manifest.plugins):
        rows["model"] = f"{config.model.family}, with all its weights in the run"
    if manifest.plugins:
        rows["plugins"] = "\n".join(
            str(plugin) + ("" if (plugin.kind, plugin.name) in PLUGINS else "; not installed here")
            for plugin in manifest.plugins
        )
    if teacher := manifest.teacher:
        rows["method"] = f"a student of {teacher.members} members of {teacher.method}"
    if parent := manifest.parent:
        rows["training"] += f", continuing {parent.name}"
    if bf16_check := manifest.bf16:
        if bf16_check.passed:
            rows["bf16"] = "used where it is faster"
        else:
            rows["bf16"] = "changes the results too much; not used"
    if manifest.fast_paths:
        rows["on a CPU"] = "\n".join(
            f"{check.backend} in {check.precision}: {check.seconds_per_megapixel:.2g} s per "
            f"megapixel of tiles{'' if check.passed else '; changes the results too much'}"
            for check in manifest.fast_paths
        )
    if novelty := manifest.novelty:
        share = novelty.warning_fraction
        rows["novelty"] = (
            f"warns where over {share:.0%} of an input is out of distribution"
            if share
            else "fitted"
        )
    if saved.calibrations:
        rows["calibration"] = "\n".join(
            _calibration_line(each, saved) for each in saved.calibrations
        )
    return rows


def _counted_classes(saved: "Run") -> str:
    """Return a line on each class whose centres a run has learnt."""
    lines = [
        f"{saved.class_names[each.label]}: centres with a σ of {each.sigma:.3g} pixels at the "
        f"working scale, threshold {each.threshold:.2f}"
        for each in saved.manifest.centres
    ]
    if not saved.manifest.has_cover:
        lines.append("learnt from points alone, so it gives no cover")
    return "\n".join(lines)


def _calibration_line(calibration: "Calibration", saved: "Run") -> str:
    """Describe what one calibration has fitted."""
    fits = []
    if saved.manifest.has_cover and calibration.accuracy_of_rest is not None:
        fits.append(
            f"temperature {calibration.temperature:.2f}; review {calibration.review_fraction:.1%}, "
            f"and the rest is {calibration.accuracy_of_rest:.2%} correct"
        )
    for label, threshold in calibration.centre_thresholds.items():
        fits.append(f"threshold {threshold:.2f} for {saved.class_names[label]}")
    images = f" ({calibration.images} images)" if calibration.flights else ""
    return f"on {calibration.subject}{images}: {'; '.join(fits) or 'the errors of counts'}"


def _member_rows(members: Sequence["Member"], sizes: Sequence[int]) -> dict[str, str]:
    """Return a row for each weights file. Consecutive members may share one file."""
    rows = {}
    members_per_file = Counter(member.file for member in members)
    first = 0
    for count in members_per_file.values():
        member, size = members[first], sizes[first]
        title = f"member {first + 1}" if count == 1 else f"members {first + 1} to {first + count}"
        rows[title] = f"step {member.step}, {member.policy}, {size / 1e6:.1f} MB"
        first += count
    return rows
