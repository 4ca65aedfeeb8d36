"""The `agriuq predict` command."""

from collections import Counter
from pathlib import Path
from typing import Any

from agriuq import api
from agriuq.cli.options import argument, command, option


@command(
    api.predict,
    inputs=argument(list[Path], "INPUT", "The photos, GeoTIFFs or folders of them to predict on."),
    probabilities=option(bool, "Also write each class's probability.", "--probabilities"),
    backend=option(
        str,
        "Run the network in this back end: auto, torch, or onnx for a graph that is "
        "compiled for the CPU.",
    ),
    resample=option(
        bool,
        "Bring an orthomosaic to the training images' ground sampling distance (GSD). The "
        "maps stay on its own grid.  [default: the run's predict.resample]",
        "--resample/--no-resample",
    ),
    level=option(
        float,
        "Set how often a calibrated run's conformal intervals should contain the true "
        "canopy cover, from 0 to 1.  [default: 0.9]",
    ),
)
def predict(run: Path, inputs: list[Path], out: Path, **options: Any) -> None:
    """Write class and uncertainty maps for photos and orthomosaics of any size.

    Large images are predicted with a sliding window. A classification run writes predictions.csv
    instead of maps.
    """
    from agriuq.mapping.inputs import choose_stems, find_inputs

    files = find_inputs(inputs)
    stems = choose_stems(files, out)
    results = api.predict(run, files, out, **options)

    from agriuq.api.findings import map_findings
    from agriuq.mapping.classification import TABLE
    from agriuq.run.saved_run import Run

    if Run.open(run).task == "classification":
        counts = Counter(row["class"] for row in results)
        totals = ", ".join(f"{count} {name}" for name, count in counts.most_common())
        print(f"{out / TABLE}: {totals}")
        return
    print(*map_findings([f"{out / stem}_*" for stem in stems], results), sep="\n")
