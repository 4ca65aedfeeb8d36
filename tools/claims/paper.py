"""The ST-LoRA paper's own comparison, for someone who has its data and a GPU."""

from pathlib import Path
from typing import Annotated

import typer

import agriuq
from agriuq.config.parsing import assign, read_config
from agriuq.evaluation.compare.sweep import sweep
from agriuq.evaluation.compare.sweep_grid import SweepCell
from agriuq.evaluation.options import EvaluationOptions
from agriuq.methods.table import METHODS

_METHODS = "st_lora", "full_rank", "snapshot", "mc_dropout", "ddu"


def paper(
    dataset: Annotated[str, typer.Argument(help="The dataset: growliflower or bup20.")],
    family: Annotated[
        list[str] | None, typer.Option(help="Train segformer or mask2former. The default is both.")
    ] = None,
    out: Path = Path("out/paper"),
    shifts: list[str] | None = None,
    assignments: Annotated[list[str] | None, typer.Option("--set")] = None,
) -> None:
    """Compare five methods on SegFormer and Mask2Former, clean and under distribution shift.

    After an interruption, repeat the command to continue.
    """
    studies = []
    for name in family or ["segformer", "mask2former"]:
        config = Path(f"configs/{dataset}_{name}.yaml")
        folder = out / dataset / name
        for method in _METHODS:
            settings = read_config(config)
            if METHODS[method].trains_all:
                # The config's learning rate and targets are meant for LoRA.
                del settings["train"]["lr"], settings["method"]["targets"]
            settings = assign(settings, assignments)
            cell = SweepCell({"method.name": method})
            options = EvaluationOptions("test")
            comparison, _ = sweep(settings, config, [cell], folder / method, options)
            run = comparison.rows[0].entry.scored.provenance.run
            study = out / dataset / "shifts" / f"{name}_{method}"
            agriuq.robustness(run, out=study, shifts=shifts)
            studies.append(study)
    agriuq.compare(studies, out=out / dataset)
    print(f"The comparison is {out / dataset / 'report.html'}.")
