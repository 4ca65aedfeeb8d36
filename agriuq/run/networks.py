"""Loading a saved run's networks and fitted densities into torch.

`Run` itself needs no torch, so that a compiled graph can start without it.
"""

from collections.abc import Sequence

import torch
from safetensors.torch import load
from torch import Tensor

from agriuq.errors import UserError, abbreviate
from agriuq.hardware import keeping_random_state
from agriuq.methods.members import restore, select
from agriuq.models.base import Model
from agriuq.models.families import build_model
from agriuq.models.novelty import Density, Novelty, unpack_densities
from agriuq.run.manifest import Member, NoveltyFit, Weights
from agriuq.run.saved_run import MANIFEST, Run
from agriuq.run.weights import fingerprint, new_tensors


@keeping_random_state()
def load_backbone(run: Run, weights: str | None = None) -> Model:
    """Build the model without the run's own tensors, and check its pretrained weights.

    `weights` is the backbone's folder, if it has moved since training.
    """
    manifest = run.manifest
    config = manifest.config
    weights = weights or run.backbone_weights
    model = config.model.model_copy(update={"weights": weights})
    classes, bands = len(manifest.classes), len(manifest.bands)
    backbone = build_model(model, classes, config.task, bands, manifest.heads)
    if fingerprint(backbone) != manifest.backbone.fingerprint:
        raise UserError(
            f"{weights} holds other weights than {run.path} was trained on. "
            f"Give the original {manifest.backbone.name} with --weights FOLDER."
        )
    # The run's own scaling holds, even if the checkpoint's folder has lost its preprocessor.
    backbone.mean.copy_(backbone.mean.new_tensor(manifest.scaling.mean).view(-1, 1, 1))
    backbone.std.copy_(backbone.std.new_tensor(manifest.scaling.std).view(-1, 1, 1))
    return backbone


def load_members(
    run: Run, weights: str | None = None, merge: bool = True, deterministic: bool = False
) -> list[Model]:
    """Load the members as models, with their adapters merged unless `merge` is false.

    A tensor that the members share is one object in all of them.
    """
    members = run.members(deterministic)
    return _load(run, members, [None if deterministic else m.seed for m in members], weights, merge)


def load_first_member(run: Run, weights: str | None = None) -> tuple[Model, Model]:
    """Load the first member twice: as it is drawn, and with random layers at their means."""
    first = run.manifest.members[0]
    drawn, mean = _load(run, [first, first], [first.seed, None], weights, merge=True)
    return drawn, mean


@keeping_random_state()
def _load(
    run: Run,
    members: Sequence[Member],
    seeds: Sequence[int | None],
    weights: str | None,
    merge: bool,
) -> list[Model]:
    """Load members on one backbone, each with the draw of its seed."""
    method = run.manifest.config.method
    shared = read_tensors(run, run.manifest.shared)
    one_per_file = {member.file: member for member in members}
    files = {file: read_tensors(run, member) for file, member in one_per_file.items()}
    backbone = load_backbone(run, weights)
    stored = {key.rpartition(".")[0] for key in [*shared, *files[members[0].file]]}
    try:
        missing = [key for key in new_tensors(backbone) if key.rpartition(".")[0] not in stored]
        if missing:
            raise KeyError(abbreviate(missing, 3))
        if shared:
            backbone = restore(backbone, method, shared)
        models = {file: restore(backbone, method, tensors) for file, tensors in files.items()}
        return [
            select(models[m.file], m.place, seed, merge)
            for m, seed in zip(members, seeds, strict=True)
        ]
    except (KeyError, AttributeError, IndexError) as error:
        raise UserError(
            f"{run.path} does not fit the model that its config builds ({error}). Undo any "
            f"edit to {MANIFEST}, or install the library versions that it lists."
        ) from error


def load_density(run: Run, device: torch.device) -> Density | None:
    """Load a DDU run's feature density onto a device, or return None for any other run."""
    tensors = read_tensors(run, run.manifest.density)
    return Density(**tensors).to(device) if tensors else None


def load_novelty(run: Run, fit: NoveltyFit, device: torch.device) -> tuple[Novelty, Density]:
    """Load the novelty score onto a device, with the DDU density that was fitted with it."""
    densities = [density.to(device) for density in unpack_densities(read_tensors(run, fit))]
    return Novelty(densities[1:], fit.threshold), densities[0]


def read_tensors(run: Run, weights: Weights | None) -> dict[str, Tensor]:
    """Read the tensors of one of the run's files, or return none if `weights` is None."""
    return load(run.read(weights)) if weights else {}
