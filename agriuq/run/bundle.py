"""Copying a run's pretrained weights into it."""

from pathlib import Path

from agriuq.files import publishing_path
from agriuq.models.families import copy_checkpoint
from agriuq.run.networks import load_backbone
from agriuq.run.saved_run import BACKBONE, Run


def bundle(run: Run, weights: str | None) -> Path:
    """Copy the pretrained backbone into the run, unless it is there, and return its folder.

    `weights` is where the backbone lies, if it has moved since training. The copy gets its final
    name only after the run has loaded from it.
    """
    folder = run.path / BACKBONE
    if not folder.exists():
        with run.changing() as current:
            if not folder.exists():
                _copy_backbone(current, weights)
                return folder
    load_backbone(run)
    return folder


def _copy_backbone(run: Run, weights: str | None) -> None:
    config = run.manifest.config.model.model_copy(
        update={"weights": weights or run.backbone_weights}
    )
    load_backbone(run, weights)
    with publishing_path((run.path / BACKBONE).resolve()) as draft:
        draft.mkdir()
        copy_checkpoint(config, draft)
        load_backbone(run, str(draft))
