"""The ST-LoRA paper's own comparison, for someone who has its data and a GPU."""

from pathlib import Path
from typing import Annotated

import typer

from agriuq.cli.compare import compare
from agriuq.cli.robustness import robustness
from agriuq.config.parsing import assign, read_config
from agriuq.evaluation.compare.sweep import sweep
from agriuq.evaluation.compare.sweep_grid import SweepCell
from agriuq.evaluation.options import EvaluationOptions
from agriuq.methods.table import METHODS

_METHODS = "st_lora", "full_rank", "snapshot", "mc_dropout", "ddu"


def paper(
    dataset: Annotated[str, typer.Argument(help="growliflower or bup20.")],
    family: Annotated[list[str] | None, typer.Option(help="By default, both.")] = None,
    out: Path = Path("out/paper"),
    shifts: list[str] | None = None,
    assignments: Annotated[list[str] | None, typer.Option("--set")] = None,
) -> None:
    """Five methods on SegFormer and Mask2Former, clean and shifted. Repeat it to go on."""
    studies = []
    for name in family or ["segformer", "mask2former"]:
        config, folder = Path(f"configs/{dataset}_{name}.yaml"), out / dataset / name
        for method in _METHODS:
            settings = read_config(config)
            if METHODS[method].trains_all:  # The config's are LoRA's.
                del settings["train"]["lr"], settings["method"]["targets"]
            settings, cell = assign(settings, assignments), SweepCell({"method.name": method})
            comparison, _ = sweep(
                settings, config, [cell], folder / method, EvaluationOptions("test")
            )
            studies.append(out / dataset / "shifts" / f"{name}_{method}")
            robustness(comparison.rows[0].entry.scored.provenance.run, studies[-1], shifts=shifts)
    compare(studies, out / dataset)
