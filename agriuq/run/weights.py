"""Writing the weight files of a run, and recognising them again."""

from collections.abc import Mapping
from pathlib import Path

from safetensors.torch import save
from torch import Tensor

from agriuq.digests import bytes_digest, file_digest
from agriuq.files import write_bytes
from agriuq.models.base import Model
from agriuq.run.manifest import Weights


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
