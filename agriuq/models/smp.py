"""Any architecture and encoder of segmentation-models-pytorch."""

import json
from pathlib import Path
from typing import Any

import segmentation_models_pytorch as smp
import timm
from safetensors.torch import load_file
from safetensors.torch import save as encode
from torch import Tensor

from agriuq.config.schema import ModelConfig
from agriuq.errors import UserError, first_line, suggest
from agriuq.files import write_bytes, write_json
from agriuq.models.base import Model, PretrainedInfo
from agriuq.models.pretrained import loading
from agriuq.models.timm import NO_PICKLE, fixed_side, reset_batch_norms
from agriuq.models.unet_folding import fold_blocks

# The smallest input side, in pixels, that the architectures with a pooling pyramid take.
_SMALLEST_SIDE = 128


class Smp(Model):
    """A network of segmentation-models-pytorch (smp), such as a U-Net."""

    encoder: Any

    def __init__(
        self, network: Any, encoder_name: str, origin: PretrainedInfo, side: int | None
    ) -> None:
        super().__init__(
            network.encoder, network.decoder, network.segmentation_head, origin, multiple=32
        )
        self.encoder_name = encoder_name
        self.largest_side = side
        self.smallest_side = _SMALLEST_SIDE if isinstance(network, smp.PAN | smp.PSPNet) else 32
        self.is_unet = isinstance(network, smp.Unet)
        if self.is_unet and not side:
            self.overlap = 64

    def padded_size(self, height: int, width: int) -> tuple[int, int]:
        """Return the encoder's fixed size, or else multiples of 32 that are large enough."""
        if self.largest_side:
            return self.largest_side, self.largest_side
        return super().padded_size(max(height, self.smallest_side), max(width, self.smallest_side))

    def fold(self) -> None:
        """Fold the decoder blocks of a U-Net. Other architectures stay as they are."""
        if self.is_unet:
            fold_blocks(self.decoder.blocks, self.encoder.out_channels[-1])

    def decode(self, features: list[Any]) -> Tensor:
        """Return the class logits over the padded images, `(batch, classes, height, width)`."""
        # DPT's encoder returns its maps and its class tokens as a pair.
        encoded = features[1] if isinstance(features[1], tuple) else (features[1],)
        scores: Tensor = self.head(self.decoder(*encoded))
        return scores


def build(config: ModelConfig, classes: int) -> Model:
    """Build the network. `model.weights` names an encoder, or a folder that `save` wrote."""
    folder = Path(config.weights).expanduser() if config.weights else None
    if folder is None or not folder.is_dir():
        return _create(config, classes)
    with loading(config.weights):
        card = json.loads((folder / "config.json").read_bytes())
        options = config.options | {"encoder_name": card["encoder_name"]}
        without_weights = config.model_copy(update={"weights": None, "options": options})
        origin = PretrainedInfo(("encoder",), card["mean"], card["std"])
        model = _create(without_weights, classes, origin)
        model.encoder.load_state_dict(load_file(folder / "model.safetensors"))
    return model


def save(config: ModelConfig, folder: Path) -> None:
    """Write the pretrained encoder and its input normalisation into a folder.

    smp has no file format for an encoder alone, so this one is our own.
    """
    model = build(config, 2)
    assert isinstance(model, Smp)
    scaling = {key: model.get_buffer(key).flatten().tolist() for key in ("mean", "std")}
    write_json(folder / "config.json", {"encoder_name": model.encoder_name, **scaling})
    tensors = {key: tensor.contiguous() for key, tensor in model.encoder.state_dict().items()}
    write_bytes(folder / "model.safetensors", encode(tensors))


def _create(config: ModelConfig, classes: int, origin: PretrainedInfo | None = None) -> Model:
    """Create the network with smp, which fetches the encoder's weights if the config has any."""
    name = (config.architecture or "unet").replace("_", "").replace("+", "plus")
    if name not in smp.MODEL_ARCHITECTURES_MAPPING:
        choices = suggest(name, smp.MODEL_ARCHITECTURES_MAPPING)
        raise UserError(f"model.architecture: smp has no {config.architecture}. {choices}")
    options = {"encoder_name": config.weights or "tu-resnet18", **config.options}
    encoder = options["encoder_name"]
    from_timm = encoder.startswith("tu-")
    weights: bool | str | None = None
    if config.weights is not None:
        # smp takes True for the weights of timm's encoders, and a name for those of its own.
        weights = True if from_timm else "imagenet"
    try:
        card = timm.get_pretrained_cfg(encoder[3:]) if from_timm else None
        if weights and card:
            options["pretrained_cfg_overlay"] = NO_PICKLE
        network = smp.create_model(name, encoder_weights=weights, classes=classes, **options)
        if weights:
            scaling = smp.encoders.get_preprocessing_params(encoder)
            origin = PretrainedInfo(("encoder",), scaling["mean"], scaling["std"])
    except Exception as error:
        raise UserError(
            f"model.weights: smp could not build {name} on {encoder} ({first_line(error)[:200]}).\n"
            "Check the encoder's name (tu-resnet18, for one), model.options and the network."
        ) from error
    if not weights:
        reset_batch_norms(network.encoder)
    side = fixed_side(vars(card) if card else {}, options)
    return Smp(network, encoder, origin or PretrainedInfo(), side)
