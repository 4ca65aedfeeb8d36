"""Copying a run's pretrained weights into it."""

from pathlib import Path

from agriuq.files import publishing_path
from agriuq.models.families import copy_checkpoint
from agriuq.run.saved_run import BACKBONE, Run


def bundle(run: Run, weights: str | None) -> Path:
    """Copy the pretrained backbone into the run, unless it is there, and return its folder.

    `weights` is where the backbone lies, if it has moved since training. The copy gets its final
    name only after the run has loaded from it.
    """
    folder = run.path / BACKBONE
    if folder.exists():
        run.load_backbone()
        return folder
    config = run.manifest.config.model.model_copy(
        update={"weights": weights or run.backbone_weights}
    )
    run.load_backbone(weights)
    with publishing_path(folder.resolve()) as draft:
        draft.mkdir()
        copy_checkpoint(config, draft)
        run.load_backbone(str(draft))
    return folder
