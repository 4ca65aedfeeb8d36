"""The `agriuq bundle` command."""

from pathlib import Path

from agriuq.cli.options import command


@command()
def bundle(run: Path, weights: str | None = None) -> None:
    """Copy the pretrained backbone into the run, so that it works without a network."""
    from agriuq.run.bundle import bundle
    from agriuq.run.saved_run import Run

    saved = Run.open(run)
    if saved.manifest.config.model.weights is None:
        print(f"{run} has no pretrained weights, so there is nothing to bundle.")
        return
    folder = bundle(saved, weights)
    size = sum(file.stat().st_size for file in folder.iterdir())
    print(f"{run} now needs no network: {folder} holds its backbone, in {size / 1e6:.1f} MB.")
