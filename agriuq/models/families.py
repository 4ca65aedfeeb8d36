"""Building a model from a config, by its family's row in `models.table`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import transformers

from agriuq.config.schema import ModelConfig, Task
from agriuq.environment import quiet_logging
from agriuq.models.base import Model
from agriuq.models.centres import CentreHead
from agriuq.models.classifier import Classifier
from agriuq.models.heads import HEADS, UNCERTAINTY
from agriuq.models.pretrained import PretrainedCheckpoint
from agriuq.models.table import FAMILIES, find_family
from agriuq.models.vit import VIT_TYPES


def classifier_family(weights: str) -> str:
    """Return the name of the family that loads a checkpoint, for a config that names none."""
    if weights.startswith("tu-"):
        return "smp"
    if weights.startswith("timm/") or not ("/" in weights or Path(weights).is_dir()):
        return "timm"
    with _quiet_libraries():
        model_type = PretrainedCheckpoint.open(weights).config.model_type
    if model_type in VIT_TYPES:
        return "vit"
    if model_type in ("segformer", "mask2former", "eomt"):
        return str(model_type)
    return "timm" if model_type == "timm_wrapper" else "hf"


def build_model(
    config: ModelConfig,
    classes: int,
    task: Task = "segmentation",
    bands: int = 3,
    heads: Sequence[str] = (),
    centres: Sequence[float] = (),
) -> Model:
    """Build the model that a config describes, with its pretrained weights and a new last layer.

    `heads` names its heads besides the classes, out of `HEADS`. `centres` has the σ of each class
    whose centres it learns. Their head comes right after the classes.
    """
    family = find_family(config.family, task)
    others = [HEADS.choose(name, "heads") for name in heads]
    if centres:
        others.insert(0, CentreHead(centres, is_student=UNCERTAINTY in heads))
    channels = classes + sum(head.channels for head in others)
    if family.is_plain:
        model = family.build(config, channels, task, bands)
    else:
        with _quiet_libraries():
            model = family.build(config, channels)
        if task == "classification":
            model = Classifier(model, channels)
        if bands != 3:
            model.take_bands(bands)
    model.set_heads(classes, others)
    return model


def copy_checkpoint(config: ModelConfig, folder: Path) -> None:
    """Copy the pretrained checkpoint into a folder, which `model.weights` can then name."""
    with _quiet_libraries():
        FAMILIES[config.family].save(config, folder)


@contextmanager
def _quiet_libraries() -> Iterator[None]:
    """Silence the libraries' load reports and retry notices, which would bury our own message."""
    # This hides only the progress bar for reading weights. A download still shows its own.
    hook = transformers.logging.set_tqdm_hook(
        lambda bar, args, options: bar(*args, **options | {"disable": True})
    )
    try:
        with quiet_logging():
            yield
    finally:
        transformers.logging.set_tqdm_hook(hook)
