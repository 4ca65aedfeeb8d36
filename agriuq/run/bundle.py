"""Copying a run's pretrained weights into it."""

import tempfile
from pathlib import Path

from agriuq.models.families import copy_checkpoint
from agriuq.run.saved_run import BACKBONE, Run


def bundle(run: Run, weights: str | None) -> Path:
    """The copy gets its name only once the run has been seen to load from it."""
    if (folder := run.path / BACKBONE).exists():
        run.load_backbone()
        return folder
    config = run.manifest.config.model
    with tempfile.TemporaryDirectory(prefix=f".{BACKBONE}.", dir=run.path) as name:
        (draft := Path(name).resolve() / BACKBONE).mkdir()
        run.load_backbone(weights)
        copy_checkpoint(config.model_copy(update={"weights": weights or run.checkpoint}), draft)
        run.load_backbone(str(draft))
        draft.rename(folder)
    return folder
