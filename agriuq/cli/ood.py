"""The `agriuq ood` command."""

from pathlib import Path
from typing import Any

from agriuq import api
from agriuq.cli.options import command, option

_TITLES = {
    "image": "OOD images",
    "pixel": "Pasted OOD plants (synthetic)",
    "held_out": "Held-out class",
}


@command(
    api.ood,
    foreign=option(
        Path,
        "Use the photos in this folder as OOD images. If it holds images/ and masks/, "
        "their plants are also pasted into in-distribution images, to score OOD pixels.",
        metavar="FOLDER",
    ),
)
def ood(out: Path, **options: Any) -> None:
    """Evaluate how well a run detects out-of-distribution (OOD) images and plants.

    It needs OOD images from --foreign, or a run that was trained with data.held_out. It writes
    ood.json and report.html.
    """
    results = api.ood(out=out, **options)

    from agriuq.reporting.html import format_number

    for key, title in _TITLES.items():
        aurocs = [f"{name} {row['auroc']:.3f}" for name, row in results[key].items()]
        if aurocs:
            print(f"{title}, AUROC: {', '.join(aurocs)}")
    warned = {kind: format_number(share, ".0%") for kind, share in results["warned"].items()}
    if warned:
        print(
            f"{warned['foreign']} of the OOD images get the OOD warning, "
            f"and {warned['known']} of the in-distribution images."
        )
    print(*results["notes"], f"The report is {out / 'report.html'}", sep="\n")
