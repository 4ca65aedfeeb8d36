"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

RunFolder = Annotated[Path, typer.Argument(metavar="RUN", help="The folder that train wrote.")]
OutFolder = Annotated[
    Path, typer.Option(file_okay=False, help="The folder to write to. Other files in it stay.")
]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a config key. Can be repeated."),
]
ConfigFile = Annotated[Path, typer.Argument(metavar="CONFIG", help="A YAML file; see configs/.")]
Split = Annotated[str, typer.Option(help="train, val or test.")]
Device = Annotated[str, typer.Option(help="auto, cpu, mps, cuda or cuda:N.")]
Precision = Annotated[str, typer.Option(help="auto, fp32 or bf16.")]
Images = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Use at most so many, always the same ones.")
]
Seed = Annotated[int, typer.Option(min=0, help="Of the changes that are made to the images.")]
