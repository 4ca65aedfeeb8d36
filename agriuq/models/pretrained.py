"""Loading a transformers checkpoint from a folder or the Hugging Face Hub.

A checkpoint that lacks a needed weight is refused, so that none is silently left random.
"""

import json
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import _CACHED_NO_EXIST, constants, scan_cache_dir, try_to_load_from_cache
from transformers.utils.hub import cached_file

from agriuq.config.schema import ModelConfig
from agriuq.errors import UserError, abbreviate, first_line, suggest
from agriuq.models.base import PretrainedInfo
from agriuq.shell import command_line

_WEIGHTS_FILE = "model.safetensors"
_PREPROCESSOR_FILE = "preprocessor_config.json"
_CONVERSION = (
    "import glob, os, sys, torch, safetensors.torch as st; os.chdir(sys.argv[1]); "
    "st.save_file({k: v.contiguous().clone() for f in glob.glob('pytorch_model*.bin') "
    "for k, v in torch.load(f, 'cpu', weights_only=True).items()}, "
    "'model.safetensors', {'format': 'pt'})"
)
"""A program for the user to run, which saves a folder's pickled weights as safetensors."""


@contextmanager
def loading(weights: str | None) -> Iterator[None]:
    """Turn any error while a model is built or loaded into a `UserError`.

    Hubs, HTTP clients and file readers each have errors of their own, but the fix is the same. With
    None for `weights`, the message blames `model.options`.
    """
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        if weights is None:
            raise UserError(
                f"model.options give no model: {first_line(error)}. Change or remove them."
            ) from error
        raise UserError(
            f"model.weights: {weights} could not be loaded ({first_line(error)}).\n"
            "Check the name and the network, or download the checkpoint's files elsewhere and set "
            "model.weights (for predict, --weights) to their folder."
        ) from error


def require_safetensors(folder: Path, shards: bool = True) -> None:
    """Raise `UserError` unless a checkpoint's folder has its weights as safetensors.

    For weights that are there as a pickle, the message gives the command that converts them.
    `shards` says whether the library can read weights that are split into several files.
    """
    is_sharded = shards and (folder / f"{_WEIGHTS_FILE}.index.json").is_file()
    if is_sharded or (folder / _WEIGHTS_FILE).is_file():
        return
    pickles = sorted(file.name for file in folder.glob("pytorch_model*.bin"))
    if not pickles:
        raise UserError(
            f"model.weights: {folder} has no {_WEIGHTS_FILE}. Copy the checkpoint's weights into "
            "it, beside config.json."
        )
    raise UserError(
        f"model.weights: {folder} has its weights only in {abbreviate(pickles, 2)}. That is a "
        f"pickle, which can run code, so agriuq does not load it. If you trust its source, add "
        f"{_WEIGHTS_FILE} with this command, and try again:\n"
        f'python -c "{_CONVERSION}" {command_line(folder)}'
    )


@dataclass(frozen=True)
class PretrainedCheckpoint:
    """A transformers checkpoint: its hub name or folder, and its config."""

    name: str
    config: Any

    @classmethod
    def open(cls, name: str) -> "PretrainedCheckpoint":
        """Read a checkpoint's config, without loading its weights."""
        with loading(name):
            name = str(Path(name).expanduser()) if name.startswith("~") else name
            if name.startswith((".", "/")) and not Path(name).is_dir():
                raise FileNotFoundError("there is no such folder")
            return cls(name, _cache_first(transformers.AutoConfig.from_pretrained, name))

    def require(self, config: ModelConfig, *model_types: str) -> None:
        """Raise `UserError` unless the checkpoint is of one of these model types."""
        if self.config.model_type not in model_types:
            raise UserError(
                f"model.weights: {self.name} is a {self.config.model_type} checkpoint, but the "
                f"family {config.family} takes {' or '.join(model_types)}. Change one of the two."
            )

    def load(self, cls: Any, optional: tuple[str, ...] = ()) -> tuple[Any, bool]:
        """Load the weights into `cls`, and return the model and whether no weight was missing.

        Only weights whose names contain one of the `optional` strings may be missing.
        """
        if Path(self.name).is_dir():
            require_safetensors(Path(self.name))
        with loading(self.name):
            model, report = cls.from_pretrained(
                self._cached_weights() or self.name,
                config=self.config,
                dtype=torch.float32,
                use_safetensors=True,
                use_kernels=False,  # Or it may download code, and run that in place of layers.
                output_loading_info=True,
            )
        missing = sorted(report["missing_keys"])
        needed = [key for key in missing if not any(part in key for part in optional)]
        if needed:
            raise UserError(
                f"model.weights: {self.name} lacks {abbreviate(needed, 3)}, "
                "which would be left random. Use a complete checkpoint."
            )
        return model, not missing

    def origin(self, *parts: str) -> PretrainedInfo:
        """Return the `PretrainedInfo` for a model whose `parts` come from this checkpoint.

        The input normalisation is the checkpoint's own where it states one, or else ImageNet's.
        """
        with loading(self.name):
            path = None
            if not self._hub_lacks(_PREPROCESSOR_FILE):
                path = _cache_first(
                    cached_file,
                    self.name,
                    filename=_PREPROCESSOR_FILE,
                    _raise_exceptions_for_missing_entries=False,
                )
            preprocessor = json.loads(Path(path).read_bytes()) if path else {}
        # With both switched off, the images were normalised before they reached the processor.
        if preprocessor.get("do_rescale", True) and preprocessor.get("do_normalize") is False:
            return PretrainedInfo(parts, (0.0, 0.0, 0.0), (1.0, 1.0, 1.0))
        default = PretrainedInfo()
        return PretrainedInfo(
            parts,
            mean=preprocessor.get("image_mean", default.mean),
            std=preprocessor.get("image_std", default.std),
        )

    @property
    def _folder(self) -> Path:
        return Path(_cache_first(cached_file, self.name, filename="config.json")).parent

    def _hub_lacks(self, file: str) -> bool:
        """Tell whether the hub's cache remembers that the repository has no such file."""
        if Path(self.name).is_dir():
            return False
        return try_to_load_from_cache(self.name, file) is _CACHED_NO_EXIST

    def _cached_weights(self) -> Path | None:
        """Find the folder of weights that are already on this machine.

        Left to look for itself, transformers asks the hub's converter on a miss. For a repository
        that has only a pickle, it takes the converter's pull request, which it cannot find again
        without a network.
        """
        folders = [self._folder]
        if self._hub_lacks(_WEIGHTS_FILE):
            folders += _cached_pull_requests(self.name)
        return next((folder for folder in folders if (folder / _WEIGHTS_FILE).exists()), None)


def save(config: ModelConfig, folder: Path) -> None:
    """Copy a transformers checkpoint's files into a folder.

    The checkpoint must have been loaded before, so that all of its files are on this machine.
    """
    assert config.weights
    checkpoint = PretrainedCheckpoint.open(config.weights)
    source = checkpoint._folder
    weights = (checkpoint._cached_weights() or source).glob("model*.safetensors*")
    for file in (source / "config.json", *source.glob(_PREPROCESSOR_FILE), *weights):
        shutil.copyfile(file, folder / file.name)


def _cached_pull_requests(name: str) -> list[Path]:
    """Return the cached snapshot folders of a hub repository's pull requests."""
    folders = {
        ref: revision.snapshot_path
        for repository in scan_cache_dir(constants.HF_HUB_CACHE).repos
        if (repository.repo_type, repository.repo_id) == ("model", name)
        for revision in repository.revisions
        for ref in revision.refs
        if Path(ref).match("refs/pr/*")
    }
    return [folders[ref] for ref in sorted(folders)]


def with_options(config: Any, options: Mapping[str, Any]) -> Any:
    """Set `model.options` on a transformers config, which itself would ignore a misspelt key."""
    known = [key for key in config.to_dict() if not key.startswith("_")]
    for key, value in options.items():
        if key not in known:
            raise UserError(
                f"model.options.{key} is no option of this model. {suggest(key, known)}"
            )
        with loading(None):
            setattr(config, key, value)
    return config


def _cache_first(fetch: Callable[..., Any], name: str, **arguments: Any) -> Any:
    """Call `fetch` on the local cache, and go to the network only if that fails.

    A cached checkpoint then needs no network, and does not change under a run when the hub's does.
    """
    with suppress(OSError):
        cached = fetch(name, local_files_only=True, **arguments)
        if cached is not None:
            return cached
    return fetch(name, **arguments)
