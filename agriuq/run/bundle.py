"""Copying a run's pretrained weights into it."""

from pathlib import Path

from agriuq.files import publishing_path
from agriuq.models.families import copy_checkpoint
from agriuq.run.saved_run import BACKBONE, Run


def bundle(run: Run, weights: str | None) -> Path:
    """The copy gets its name only once the run has been seen to load from it."""
    if (folder := run.path / BACKBONE).exists():
        run.load_backbone()
        return folder
    config = run.manifest.config.model.model_copy(update={"weights": weights or run.checkpoint})
    run.load_backbone(weights)
    with publishing_path(folder.resolve()) as draft:
        draft.mkdir()
        copy_checkpoint(config, draft)
        run.load_backbone(str(draft))
    return folder
