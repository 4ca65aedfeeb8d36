"""A user's plain `nn.Module`, from images to logits, as a model that every method can train."""

import copy
import math
import random
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.linear import NonDynamicallyQuantizableLinear

from agriuq.config.schema import ModelConfig, Task
from agriuq.errors import UserError, first_line
from agriuq.hardware import keeping_random_state
from agriuq.models.base import KEPT_BUFFERS, Model, PretrainedInfo, layer_kind, own_tensors

_MULTIPLES = 32, 14, 64, 128
"""What a network's sides may have to be multiples of, in the order in which they are tried."""
_TWIN_SEED = 20_250_101
_LEAST_LOADED_SHARE = 0.1
"""The share of the weights that must be loaded for a network to count as pretrained."""
_WIDEST_FEATURES = 1024
_CONVOLUTIONS = nn.Conv2d, nn.ConvTranspose2d


class _Unfit(Exception):
    """A way in which a network breaks the contract. Its text completes "The network …"."""


@dataclass(frozen=True)
class _Anatomy:
    """What a trial pass shows of a network. Layers are given by their paths."""

    multiple: int
    smallest_side: int
    head: str | None
    """The class layer, if it has one that members can have a copy of."""
    final: str | None
    """The layer whose input is the final features. Without one, the logits stand for them."""
    maps: Sequence[str]
    """The layers whose inputs are the features for out-of-distribution detection."""


class PlainModel(Model):
    """A user's network, which runs whole as one stage and takes images in 0–1.

    `encoder`, `decoder` and `head` only list its layers, for the methods. In a network with loaded
    weights, the encoder is what was loaded and the decoder is what is new. In any other, the
    encoder is every linear and convolution layer. A run stores all of its tensors.
    """

    rewritable = False

    def __init__(
        self, network: nn.Module, anatomy: _Anatomy, loaded: set[nn.Module], task: Task, bands: int
    ) -> None:
        head = nn.Identity() if anatomy.head is None else network.get_submodule(anatomy.head)
        adaptable = [layer for layer in _adaptable_layers(network) if layer is not head]
        loaded = loaded - {head}
        pretrained = [layer for layer in adaptable if layer in loaded]
        if _count_weights(pretrained) > _LEAST_LOADED_SHARE * _count_weights(adaptable):
            encoder = list(_outermost(network, loaded, set(adaptable)))
            decoder = [layer for layer in adaptable if layer not in loaded]
        else:
            encoder, decoder = adaptable, []
        origin = PretrainedInfo(mean=[0.0] * bands, std=[1.0] * bands)
        super().__init__(
            nn.ModuleList(encoder), nn.ModuleList(decoder), head, origin, anatomy.multiple
        )
        for part in "encoder", "decoder", "head":  # Only the network owns its layers.
            vars(self)[part] = self._modules.pop(part)
        self.network = network
        self.final_features = nn.Identity()
        self.task = task
        self.anatomy = anatomy
        self._paths = self._name_network(head)
        keys = {layer: key for key, layer in self.layers().items()}
        self._loaded = {key for layer, key in keys.items() if layer in loaded}
        self._new = {*keys.values()} - self._loaded - {keys.get(m) for m in self.encoder.modules()}

    def stages(self) -> list[nn.Module]:
        """Return the whole network as the one stage."""
        return [self.network]

    def run_stage(self, stage: nn.Module, x: Any) -> Any:
        """Return the network's logits, its final features, and its maps for novelty."""
        anatomy = self.anatomy
        paths = [*anatomy.maps, *([] if anatomy.final is None else [anatomy.final])]
        with _recording(stage, paths) as inputs:
            logits = _logits(stage(x.contiguous()))
        final = logits if anatomy.final is None else inputs[anatomy.final][-1]
        final = final[:, :: math.ceil(int(final.shape[1]) / _WIDEST_FEATURES)]
        return logits, final, [inputs[path][-1] for path in anatomy.maps] or [final]

    def decode(self, features: list[Any]) -> Tensor:
        """Return the network's logits, and pass its final features through `last_layer`."""
        logits: Tensor = features[1][0]
        self.final_features(features[1][1])
        return logits

    def last_layer(self) -> nn.Module:
        """Return an identity that is given the final features."""
        return self.final_features

    def novelty_features(self, features: list[Any]) -> list[Tensor]:
        """Return the maps at strides of 4 to 16, or else the coarsest that the network has."""
        return list(features[1][2])

    def fit_side(self, side: int) -> int:
        """Return a side that the network takes. A classifier's needs no padding."""
        if self.task == "classification":
            return self.padded_size(side, side)[0]
        return super().fit_side(side)

    def padded_size(self, height: int, width: int) -> tuple[int, int]:
        """Return the network's one size, or else multiples that are large enough for it."""
        if self.largest_side:
            return self.largest_side, self.largest_side
        smallest = self.anatomy.smallest_side
        return super().padded_size(max(height, smallest), max(width, smallest))

    def pretrained_modules(self) -> list[nn.Module]:
        """Return the layers that were loaded, and the modules that hold no others."""
        loaded = [layer for key, layer in self.layers().items() if key in self._loaded]
        return [*self.encoder.children(), *loaded] if loaded else []

    def is_new(self, key: str) -> bool:
        """Tell whether a tensor is of a layer that was not loaded and is not in the encoder."""
        return key.rpartition(".")[0] in self._new

    def kept_frozen(self, tunes_pretrained: bool) -> list[Tensor]:
        """Return the parameters that the user has frozen and, unless they are tuned, has loaded."""
        return [
            parameter
            for key, layer in self.layers().items()
            for parameter in layer.parameters(recurse=False)
            if not parameter.requires_grad or (key in self._loaded and not tunes_pretrained)
        ]

    def _name_network(self, head: nn.Module) -> dict[str, str]:
        """Return each layer's path by its key, which does not depend on what was loaded."""
        paths = {}
        counts = Counter[str]()
        for path, module in self.network.named_modules(prefix="network"):
            if own_tensors(module):
                stem = f"{'head' if module is head else 'encoder'}.{layer_kind(module)}"
                paths[f"{stem}{counts[stem]}"] = path
                counts[stem] += 1
        return paths


def build_plain(
    build: Callable[..., nn.Module],
    side: int | None,
    config: ModelConfig,
    classes: int,
    task: Task,
    bands: int,
) -> Model:
    """Build a user's network, check it against the contract, and return it as a model.

    It is built twice, with different seeds. The layers that are equal in both hold loaded weights.
    `side` is the one size that it takes, if it takes no other.
    """
    name = config.family
    if config.weights or config.architecture:
        raise UserError(
            f"model.weights and model.architecture mean nothing to the family {name}. Remove them. "
            "Its own function loads any weights, and takes model.options as keywords."
        )
    seed = int(torch.randint(2**31, ()))

    def make(seed: int) -> nn.Module:
        with _seeded(seed):
            return _own_copy(lambda: build(bands, classes, **config.options))

    try:
        with torch.inference_mode(False), torch.enable_grad():
            network, twin = make(seed), make(_TWIN_SEED)
            with _seeded(_TWIN_SEED):
                multiple, images = _find_multiple(twin, side, classes, task, bands)
                smallest = side or _smallest_side(twin, multiple, classes, task, bands)
            with _seeded(seed), torch.no_grad():
                network(images)  # Lazy layers get their weights here.
            loaded = _loaded_layers(network, twin)
            _require_whole_state(network, twin, images)
            anatomy = _Anatomy(multiple, smallest, *_find_layers(twin, images, classes))
    except _Unfit as error:
        raise UserError(f"model.family: the network {name} {error}") from error
    model = PlainModel(network.train(), anatomy, loaded, task, bands)
    model.largest_side = side
    return model


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seed the generators of torch, NumPy and Python inside the block, and restore them after."""
    numpy_state, python_state = np.random.get_state(), random.getstate()
    try:
        with keeping_random_state():
            torch.default_generator.manual_seed(seed)
            np.random.seed(seed)
            random.seed(seed)
            yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)


def _own_copy(build: Callable[[], object]) -> nn.Module:
    """Return a copy of what a user's function builds, so that training changes none of theirs."""
    try:
        network = copy.deepcopy(build())
    except Exception as error:
        raise _Unfit(
            f"could not be built and copied ({_quote(error)}). Its function is called as "
            "build(bands, classes), with model.options as keywords."
        ) from error
    if not isinstance(network, nn.Module) or isinstance(network, torch.jit.ScriptModule):
        raise _Unfit(f"is a {type(network).__name__}. Return a plain torch.nn.Module.")
    parameters = [p for layer in network.modules() for p in layer.parameters(recurse=False)]
    if len(set(parameters)) < len(parameters):
        raise _Unfit("has one parameter in two layers. Call one layer twice instead.")
    for layer in network.modules():
        saved = layer._buffers.keys() - layer._non_persistent_buffers_set
        setattr(layer, KEPT_BUFFERS, saved)
        if isinstance(layer, nn.TransformerEncoderLayer):
            layer.activation_relu_or_gelu = 0  # Its fused kernel would go past the adapters.
    return network.cpu().float().eval()


def _logits(output: Any) -> Tensor:
    """Return the logits in an output: itself, its `out` or `logits`, or else its first item."""
    if isinstance(output, Mapping):
        keys = [key for key in ("out", "logits") if key in output] or list(output)
        if len(keys) != 1:
            raise _Unfit(f"returns the keys {list(output)}. Name its logits out or logits.")
        output = output[keys[0]]
    elif isinstance(output, tuple | list) and output:
        output = getattr(output, "logits", output[0])
    output = getattr(output, "logits", output)
    if not (isinstance(output, Tensor) and output.is_floating_point()):
        found = output.dtype if isinstance(output, Tensor) else type(output).__name__
        raise _Unfit(f"returns {found}. Return logits, as a tensor of floats.")
    return output


def _find_multiple(
    network: nn.Module, side: int | None, classes: int, task: Task, bands: int
) -> tuple[int, Tensor]:
    """Return what the sides must be multiples of, and a batch of images that the network takes."""
    sizes = (
        {1: (side, side)} if side else {m: (3 * m, (5 if m < 64 else 1) * m) for m in _MULTIPLES}
    )
    problems = []
    for multiple, size in sizes.items():
        images = torch.rand(2, bands, *size)
        if problem := _size_problem(network, images, classes, task):
            problems.append(problem)
        else:
            return multiple, images
    raise _Unfit(problems[0])


def _smallest_side(network: nn.Module, multiple: int, classes: int, task: Task, bands: int) -> int:
    """Return the side below which images are padded."""
    images = torch.rand(2, bands, multiple, multiple)
    return 3 * multiple if _size_problem(network, images, classes, task) else multiple


@torch.no_grad()
def _size_problem(network: nn.Module, images: Tensor, classes: int, task: Task) -> str | None:
    """Return why the network does not take images of this size, or raise if none would do."""
    given = tuple(images.shape)
    try:
        output = network(images)
    except Exception as error:
        return (
            f"fails on images {given} ({_quote(error)}). It gets (batch, bands, height, width). "
            "If it takes one size only, give that to register_model as side."
        )
    logits = _logits(output)
    found = tuple(logits.shape)
    axes = ["rows", "columns"] if task == "segmentation" else []
    if len(found) != 2 + len(axes) or found[:2] != (len(images), classes):
        wanted = ", ".join(map(str, [len(images), classes, *axes]))
        raise _Unfit(
            f"returns {found} for images {given}, where {task} into {classes} classes needs "
            f"({wanted}). Return one logit for each class, on the second axis."
        )
    if axes and not _stride(logits, images):
        return (
            f"returns {found} for images {given}, which does not cover them evenly. Pad its "
            "convolutions, so that the logits have the images' size or a whole fraction of it."
        )
    if not logits.isfinite().all():
        raise _Unfit("returns NaN or infinity for images in 0–1. Return finite logits.")
    return None


def _stride(maps: Tensor, images: Tensor) -> float | None:
    """Return the pixels in a cell of maps `(batch, width, rows, columns)` that cover the images."""
    if maps.ndim != 4 or len(maps) != len(images) or min(maps.shape[2:]) < 1:
        return None
    down, across = (images.shape[axis] / maps.shape[axis] for axis in (2, 3))
    return down if down == across and max(down, 1 / down).is_integer() else None


def _loaded_layers(network: nn.Module, twin: nn.Module) -> set[nn.Module]:
    """Return the layers whose parameters are frozen, or are equal in both and not just constant."""
    if [(n, p.shape) for n, p in _state(network)] != [(n, p.shape) for n, p in _state(twin)]:
        raise _Unfit("has other layers each time that it is built. Make them the same.")
    loaded = set()
    for layer, other in zip(network.modules(), twin.modules(), strict=True):
        own = list(layer.parameters(recurse=False))
        is_equal = all(map(torch.equal, own, other.parameters(recurse=False)))
        is_learnt = is_equal and any((p != p.flatten()[:1]).any() for p in own)
        if is_learnt or (own and not any(p.requires_grad for p in own)):
            loaded.add(layer)
    return loaded


def _state(network: nn.Module) -> list[tuple[str, Tensor]]:
    return [*network.named_parameters(), *network.named_buffers()]


@torch.no_grad()
def _require_whole_state(network: nn.Module, twin: nn.Module, images: Tensor) -> None:
    """Make the tensors of both equal, and raise unless their logits then are.

    What no training changes is taken from the twin, so that it is the same under every seed.
    """
    for (_, own), (_, other) in zip(_state(network), _state(twin), strict=True):
        if own.requires_grad:
            other.copy_(own)
        else:
            own.copy_(other)
    with keeping_random_state():
        one, other = _logits(network(images)), _logits(twin(images))
    if not torch.allclose(one, other, atol=1e-5):
        raise _Unfit(
            "gives other logits each time with the same weights, so a saved run could not repeat "
            "its predictions. Keep its tensors as parameters or with register_buffer, keep its "
            "layers in an nn.ModuleList, and give F.dropout training=self.training."
        )


def _find_layers(
    network: nn.Module, images: Tensor, classes: int
) -> tuple[str | None, str | None, list[str]]:
    """Return the `head`, `final` and `maps` of an `_Anatomy`. This unfreezes the network."""
    layers = {
        path: layer
        for path, layer in network.named_modules()
        if isinstance(layer, (nn.Linear, *_CONVOLUTIONS))
    }
    heads = {*_adaptable_layers(network)}
    heads |= {layer for layer in layers.values() if isinstance(layer, nn.ConvTranspose2d)}
    heads = {layer for layer in heads if all(p.requires_grad for p in layer.parameters())}
    if not any(parameter.requires_grad for parameter in network.parameters()):
        raise _Unfit("has no parameter to train. Leave at least its last layer unfrozen.")
    with _recording(network.requires_grad_(), list(layers)) as inputs:
        logits = _logits(network(images))
    _require_logits(logits)
    logits.sum().backward()
    used = {
        path: calls[0]
        for path, calls in inputs.items()
        if len(calls) == 1 and any(p.grad is not None for p in layers[path].parameters())
    }
    head = next((p for p in reversed(used) if _count_outputs(layers[p]) == classes), None)
    strides = {
        path: stride
        for path, x in used.items()
        if isinstance(layers[path], _CONVOLUTIONS) and x.requires_grad and x.shape[-1] > 1
        if (stride := _stride(x, images))
    }
    if logits.ndim == 2:
        finals = [path for path, x in used.items() if x.ndim == 2 and len(x) == len(images)]
    else:
        finals = list(strides)
    # On the way down, the last map of each stride is the output of one of the encoder's stages.
    stages: dict[float, str] = {}
    for path, stride in strides.items():
        if stride >= max(stages, default=0):
            stages[stride] = path
    maps = [path for stride, path in stages.items() if 3 < stride < 24]
    return (
        head if head is not None and layers[head] in heads else None,
        finals[-1] if finals else None,
        maps or list(stages.values())[-1:],
    )


def _require_logits(logits: Tensor) -> None:
    """Raise if an output has no gradient, or has been through a softmax or a sigmoid."""
    if logits.grad_fn is None:
        raise _Unfit("returns logits without a gradient. Remove any detach or no_grad from them.")
    sums_to_one = logits.min() >= 0 and (logits.sum(1) - 1).abs().max() < 1e-4
    if sums_to_one or logits.grad_fn.name().startswith("Sigmoid"):
        raise _Unfit("returns probabilities. Remove its last softmax or sigmoid.")


@contextmanager
def _recording(network: nn.Module, paths: Sequence[str]) -> Iterator[dict[str, list[Tensor]]]:
    """Yield the input of each call of those layers by their path, in the order of first calls."""
    inputs: dict[str, list[Tensor]] = {}
    caller = threading.get_ident()
    layers = {network.get_submodule(path): path for path in paths}

    def record(layer: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        if arguments and threading.get_ident() == caller:  # A Dask worker's threads share a model.
            inputs.setdefault(layers[layer], []).append(arguments[0])

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(record))
        yield inputs


def _adaptable_layers(network: nn.Module) -> list[nn.Module]:
    """Return the linear and convolution layers that an adapter can take the place of.

    Such a layer has a weight of its own, no other parameter but a bias, and only one name.
    """
    names = Counter(layer for _, layer in network.named_modules(remove_duplicate=False))
    return [
        layer
        for layer, count in names.items()
        if isinstance(layer, nn.Linear | nn.Conv2d)
        and not isinstance(layer, NonDynamicallyQuantizableLinear)  # That is inside an attention.
        and count == 1
        and {name for name, _ in layer.named_parameters()} - {"bias"} == {"weight"}
    ]


def _outermost(
    module: nn.Module, loaded: set[nn.Module], adaptable: set[nn.Module]
) -> Iterator[nn.Module]:
    """Yield the outermost modules whose linear and convolution layers are loaded and adaptable.

    A pretrained transformer thus stays whole, and its layers keep their roles.
    """
    layers = {layer for layer in module.modules() if isinstance(layer, nn.Linear | nn.Conv2d)}
    if layers and layers <= loaded and layers <= adaptable:
        yield module
    else:
        for child in module.children():
            yield from _outermost(child, loaded, adaptable)


def _count_weights(layers: Sequence[nn.Module]) -> int:
    return sum(parameter.numel() for layer in layers for parameter in layer.parameters())


def _count_outputs(layer: nn.Linear | nn.Conv2d | nn.ConvTranspose2d) -> int:
    return layer.out_features if isinstance(layer, nn.Linear) else layer.out_channels


def _quote(error: Exception) -> str:
    return f"{type(error).__name__}: {first_line(error)}"
