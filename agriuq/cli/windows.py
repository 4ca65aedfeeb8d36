"""The `agriuq windows` command."""

from pathlib import Path

from agriuq.cli.options import command, option
from agriuq.shell import command_line


@command(
    count=option(
        int, "Place windows until there are this many in all.", min=1, max=1000, metavar="N"
    ),
    run=option(
        Path, "Draft the labels with this run, and with its classes.", "--run", metavar="RUN"
    ),
)
def windows(config: Path, count: int = 30, run: Path | None = None, device: str = "auto") -> None:
    """Place random check windows, and draft their labels for you to correct.

    Training never sees them. Once you have checked them, they calibrate and score a run that has
    learnt from strokes or a draft, or an old run on a new flight.
    """
    from agriuq.labelling.check_windows import add_windows

    placed = add_windows(config, count, run, device)
    print(f"{placed.path} has {placed.total} check windows, of which {placed.added} are new.")
    if placed.path.is_dir():
        how = "Open the folder in labelme. Correct each window's shapes, and tick its flag checked."
    else:
        how = "Open both layers in QGIS. Correct the polygons in each window, and tick its checked."
    print(f"Their labels are model-labelled. {how} Take them in their order. Then run:")
    command = ["agriuq", "calibrate", str(run or "RUN")]
    if run or placed.config_changed:
        command += [part for key in placed.assignments for part in ("--set", key)]
    print(f"  {command_line(*command)}")
