"""Loading a transformers checkpoint, from a folder or the hub, whole or not at all."""

import json
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import _CACHED_NO_EXIST, scan_cache_dir, try_to_load_from_cache
from transformers.utils.hub import cached_file

from agriuq.config.schema import ModelConfig
from agriuq.errors import UserError, abbreviate, first_line, suggest
from agriuq.models.base import PretrainedInfo

_WEIGHTS, _SCALING = "model.safetensors", "preprocessor_config.json"


@contextmanager
def loading(weights: str | None) -> Iterator[None]:
    """Hubs, HTTP clients and file readers each have errors of their own; the fix is the same."""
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
            "Check the name and the network, or download the checkpoint elsewhere and set "
            "model.weights (for predict, --weights) to its folder with model.safetensors."
        ) from error


@dataclass(frozen=True)
class PretrainedCheckpoint:
    name: str
    config: Any

    @classmethod
    def open(cls, name: str) -> "PretrainedCheckpoint":
        with loading(name):
            name = str(Path(name).expanduser()) if name.startswith("~") else name
            if name.startswith((".", "/")) and not Path(name).is_dir():
                raise FileNotFoundError("there is no such folder")
            return cls(name, _cache_first(transformers.AutoConfig.from_pretrained, name))

    def require(self, config: ModelConfig, *model_types: str) -> None:
        if self.config.model_type not in model_types:
            raise UserError(
                f"model.weights: {self.name} is a {self.config.model_type} checkpoint, but the "
                f"family {config.family} takes {' or '.join(model_types)}. Change one of the two."
            )

    def load(self, cls: Any, optional: tuple[str, ...] = ()) -> tuple[Any, bool]:
        """The model, and whether the checkpoint also held every `optional` weight."""
        with loading(self.name):
            model, report = cls.from_pretrained(
                self._cached_weights() or self.name,
                config=self.config,
                dtype=torch.float32,
                use_safetensors=True,
                output_loading_info=True,
            )
        missing = sorted(report["missing_keys"])
        if needed := [key for key in missing if not any(part in key for part in optional)]:
            raise UserError(
                f"model.weights: {self.name} lacks {abbreviate(needed, 3)}, which would be left random. "
                "Use a complete checkpoint."
            )
        return model, not missing

    def copy(self, folder: Path) -> None:
        """Of a checkpoint that has been loaded, so that its files are all there."""
        main = self._folder
        weights = (self._cached_weights() or main).glob("model*.safetensors*")
        for file in (main / "config.json", *main.glob(_SCALING), *weights):
            shutil.copyfile(file, folder / file.name)

    def origin(self, *parts: str) -> PretrainedInfo:
        """With the checkpoint's own scaling where it states one, else ImageNet's."""
        with loading(self.name):
            path = not self._hub_lacks(_SCALING) and _cache_first(
                cached_file,
                self.name,
                filename=_SCALING,
                _raise_exceptions_for_missing_entries=False,
            )
            stated = json.loads(Path(path).read_bytes()) if path else {}
        # With both switched off, the images were normalised before they reached the processor.
        if stated.get("do_rescale", True) and stated.get("do_normalize") is False:
            return PretrainedInfo(parts, (0.0, 0.0, 0.0), (1.0, 1.0, 1.0))
        default = PretrainedInfo()
        return PretrainedInfo(
            parts, stated.get("image_mean", default.mean), stated.get("image_std", default.std)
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
        if self._hub_lacks(_WEIGHTS):
            folders += _cached_pull_requests(self.name)
        return next((folder for folder in folders if (folder / _WEIGHTS).exists()), None)


def _cached_pull_requests(name: str) -> list[Path]:
    folders = {
        ref: revision.snapshot_path
        for repository in scan_cache_dir().repos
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
    """A cached checkpoint needs no network, and does not change under a run when the hub's does."""
    with suppress(OSError):
        if (cached := fetch(name, local_files_only=True, **arguments)) is not None:
            return cached
    return fetch(name, **arguments)
