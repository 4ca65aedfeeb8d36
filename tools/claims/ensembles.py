"""The Markdown tables of the study of ensembles, made from its `summary.csv`."""

import csv
from pathlib import Path

from results import markdown_table

from agriuq.evaluation.compare.significance import SIGNIFICANCE

_TABLES = {
    "scores": {
        "mIoU": ("clean", "miou"),
        "NLL": ("clean", "nll"),
        "shifted mIoU": ("shifted", "miou"),
        "shifted NLL": ("shifted", "nll"),
        "shifted ECE": ("shifted", "ece"),
        "shifted error AUROC": ("shifted", "error_auroc"),
    },
    "AUROC": {
        "harmful flights, by `epistemic`": ("shifted", "harm_auroc.epistemic"),
        "by `total`": ("shifted", "harm_auroc.total"),
        "by `novelty`": ("shifted", "harm_auroc.novelty"),
        "wheat photos, by `epistemic`": ("wheat", "image.epistemic.auroc"),
        "their plants, by `epistemic`": ("wheat", "foreign_pixel.epistemic.auroc"),
        "their plants, by `total`": ("wheat", "foreign_pixel.total.auroc"),
    },
}
"""Each table's columns by their titles, as a condition and a metric."""


def ensembles(folder: Path) -> None:
    """Print the tables of configs/studies/ensembles.yaml, from the folder that it was run into."""
    with (folder / "summary.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = {(r["setting"], r["condition"], r["metric"]): r for r in csv.DictReader(file)}
    settings = dict.fromkeys(setting for setting, _, _ in rows)
    for title, columns in _TABLES.items():
        table = [[title, *columns]]
        for setting in settings:
            cells = [_cell(rows.get((setting, *column))) for column in columns.values()]
            table.append([f"`{setting}`", *cells])
        print(markdown_table(table), end="\n\n")


def _cell(row: dict[str, str] | None) -> str:
    """Return a mean with its standard deviation, and a dagger if it differs from the reference."""
    if row is None:
        return ""
    differs = row["t_p_holm"] and float(row["t_p_holm"]) < SIGNIFICANCE
    return f"{float(row['mean']):.3f} ± {float(row['sd']):.3f}{' †' if differs else ''}"
