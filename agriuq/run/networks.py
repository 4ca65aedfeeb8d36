"""A run's tensors: writing them, loading its networks from them, and bundling its backbone.

`Run` itself needs no torch, so that a compiled graph can start without it.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from safetensors.torch import load, save
from torch import Tensor

from agriuq.digests import bytes_digest, file_digest
from agriuq.errors import UserError, abbreviate
from agriuq.files import publishing_path, write_bytes
from agriuq.hardware import keeping_random_state
from agriuq.methods.members import restore, select
from agriuq.models.base import Model
from agriuq.models.families import build_model, copy_checkpoint
from agriuq.models.novelty import Density, Novelty, unpack_densities
from agriuq.run.manifest import Member, NoveltyFit, Weights
from agriuq.run.plugins import naming_missing_plugins
from agriuq.run.saved_run import BACKBONE, MANIFEST, SHARED, Run

_PROBE_SIDE, _PROBE_VALUES, _PROBE_TOLERANCE = 64, 32, 1e-2


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    """Write tensors from any device to a safetensors file, atomically."""
    plain = {key: tensor.detach().cpu().contiguous() for key, tensor in tensors.items()}
    write_bytes(path, save(plain))


def describe_weights(run: Path, file: str) -> Weights:
    """Return the manifest's entry for a file in the run's folder, with its digest."""
    return Weights(file=file, sha256=file_digest(run / file))


def new_tensors(model: Model) -> dict[str, Tensor]:
    """Return the tensors that no pretrained checkpoint provides, which a run must store."""
    tensors = model.tensors()
    return {
        key: tensor
        for key, tensor in tensors.items()
        if key.partition(".")[0] not in model.pretrained
    }


def fingerprint(model: Model) -> str:
    """Return a digest of the pretrained tensors and their layers' keys, in their order."""
    parts: list[bytes | memoryview] = []
    for key, tensor in model.tensors().items():
        if key.partition(".")[0] in model.pretrained:
            values = tensor.detach().cpu().contiguous().numpy()
            parts += [key.rpartition(".")[0].encode(), values.data]
    return bytes_digest(*parts)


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
    sigmas = [counted.sigma for counted in manifest.centres]
    with naming_missing_plugins(run):
        backbone = build_model(model, classes, config.task, bands, manifest.heads, sigmas)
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
        with naming_missing_plugins(run):
            models = {file: restore(backbone, method, tensors) for file, tensors in files.items()}
        if run.manifest.probe:
            _require_probe(run, select(models[members[0].file], members[0].place))
        return [
            select(models[m.file], m.place, seed, merge)
            for m, seed in zip(members, seeds, strict=True)
        ]
    except (KeyError, AttributeError, IndexError) as error:
        if _predicting_plugins(run):
            raise _changed_plugin(run, f"its tensors do not fit: {error}") from error
        raise UserError(
            f"{run.path} does not fit the model that its config builds ({error}). Undo any "
            f"edit to {MANIFEST}, or install the library versions that it lists."
        ) from error


def with_probe(run: Run) -> Run:
    """Return the run with a `probe` in its manifest, if a plugin's code shapes its predictions."""
    if not _predicting_plugins(run):
        return run
    (member,) = _load(run, run.manifest.members[:1], [None], None, merge=True)
    return run.updated(probe=_probe(member).tolist())


def require_same_frozen(earlier: Run, shared: Mapping[str, Tensor]) -> None:
    """Raise `UserError` if a plugin's frozen tensors are not those that a training began with."""
    path = earlier.path / SHARED
    if _predicting_plugins(earlier) and path.is_file():
        saved = load(path.read_bytes())
        if saved.keys() != shared.keys() or not all(saved[k].equal(shared[k]) for k in saved):
            raise _changed_plugin(earlier, "its frozen weights are others")


def _predicting_plugins(run: Run) -> list[str]:
    """Return the run's plugins whose code is a part of its networks, in words."""
    return [f"{p.kind} {p.name}" for p in run.manifest.plugins if p.kind in ("family", "method")]


@torch.no_grad()
def _probe(member: Model) -> Tensor:
    """Return some of a member's log-probabilities for a fixed image of waves."""
    side = member.fit_side(_PROBE_SIDE)
    waves = torch.arange(member.bands * side**2, dtype=torch.float64).pow(1.1).div(9).sin()
    log_p: Tensor = member((waves / 2 + 0.5).float().view(1, -1, side, side)).flatten()
    return log_p[torch.linspace(0, len(log_p) - 1, _PROBE_VALUES).long()]


def _require_probe(run: Run, member: Model) -> None:
    """Raise `UserError` unless the first member, at its mean, computes what it did at training."""
    saved = torch.tensor(run.manifest.probe)
    if not torch.allclose(_probe(member), saved, _PROBE_TOLERANCE, _PROBE_TOLERANCE):
        raise _changed_plugin(run, "the same weights give other outputs")


def _changed_plugin(run: Run, sign: str) -> UserError:
    return UserError(
        f"The {' or the '.join(_predicting_plugins(run))} has changed since {run.path} was trained "
        f"({sign}). Register it as it was, or train into another folder."
    )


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
