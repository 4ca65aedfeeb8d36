import json
from collections import Counter
from typing import Annotated

import typer

from agriuq.cli.options import RunArgument


def info(
    run: RunArgument,
    as_json: Annotated[bool, typer.Option("--json", help="Print all of it, as JSON.")] = False,
) -> None:
    """Show what a run is."""
    from rich.console import Console
    from rich.table import Table

    from agriuq.run.saved_run import BACKBONE, Run

    saved = Run.open(run)
    manifest, config = saved.manifest, saved.manifest.config
    sizes = [len(saved.read(member)) for member in manifest.members]
    if as_json:
        print(json.dumps(manifest.model_dump(mode="json") | {"member_bytes": sizes}, indent=2))
        return
    metres = manifest.ground_resolution
    rows = {
        "task": config.task,
        "method": config.method.name,
        "model": f"{config.model.family}, {config.model.weights or 'random weights'}",
        "classes": ", ".join(f"{index} {name}" for index, name in enumerate(saved.class_names)),
        "data": f"{config.data.root} ({config.data.format})",
        "images": ", ".join(f"{len(names)} {split}" for split, names in manifest.splits.items()),
        "bands": ", ".join(manifest.bands),
        "resolution": f"{100 * metres:.3g} cm a pixel" if metres else "unknown",
        "parameters": f"{manifest.trained_parameters:,} trained, in a model of "
        f"{manifest.total_parameters:,}",
        "training": f"{manifest.training_seconds / 60:.1f} minutes on {manifest.hardware}",
        "novelty": "not fitted; calibrate adds it",
        "calibration": "none",
    }
    if (run / BACKBONE).is_dir():
        rows["model"] += ", bundled"
    if teacher := manifest.teacher:
        rows["method"] = f"a student of {teacher.members} members of {teacher.method}"
    if trial := manifest.bf16:
        rows["bf16"] = "used where it is faster" if trial.passed else "changes too much; not used"
    if novelty := manifest.novelty:
        share = novelty.warning_fraction
        rows["novelty"] = (
            f"warns where over {share:.0%} of an input is novel" if share else "fitted"
        )
    if fitted := manifest.calibration:
        rows["calibration"] = (
            f"temperature {fitted.temperature:.2f}; check {fitted.review_fraction:.1%}, "
            f"and the rest is {fitted.accuracy_of_rest:.2%} right"
        )
    files = Counter(member.file for member in manifest.members)
    first = 0
    for count in files.values():
        member, size = manifest.members[first], sizes[first]
        title = f"member {first + 1}" if count == 1 else f"members {first + 1} to {first + count}"
        rows[title] = f"step {member.step}, {member.policy}, {size / 1e6:.1f} MB"
        first += count
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold")
    table.add_column(overflow="fold")
    for row in rows.items():
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False).print(table)
