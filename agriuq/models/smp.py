"""Any architecture and encoder of segmentation-models-pytorch, and a faster U-Net decoder."""

import json
from pathlib import Path
from typing import Any

import segmentation_models_pytorch as smp
import timm
import torch
from safetensors.torch import load_file
from safetensors.torch import save as encode
from torch import Tensor, nn

from agriuq.config.schema import ModelConfig
from agriuq.errors import UserError, first_line, suggest
from agriuq.files import write_bytes, write_json
from agriuq.models.base import Model, PretrainedInfo
from agriuq.models.pretrained import loading
from agriuq.models.timm import NO_PICKLE, fixed_side, reset_batch_norms

# The smallest input side, in pixels, that the architectures with a pooling pyramid take.
_SMALLEST_SIDE = 128
_TAP_SUMS = torch.tensor([[0, 0, 1], [0, 1, 1], [1, 1, 0], [1, 0, 0]])
"""Along one axis, the taps of a 3 × 3 kernel that each tap of the 4 × 4 kernel sums.

They are the taps that fall on the two copies of an upsampled pixel.
"""


class FoldedBlock(nn.Module):
    """A U-Net decoder block whose upsampling is folded into its first convolution.

    Nearest-neighbour upsampling by 2 and a 3 × 3 convolution equal one 4 × 4 transposed
    convolution. That takes 4/9 of the multiplications, and never builds the upsampled map or its
    concatenation with the skip connection.
    """

    def __init__(self, block: Any, inputs: int) -> None:
        super().__init__()
        conv, *rest = block.conv1
        up_weight = conv.weight[:, :inputs]
        skip_weight = conv.weight[:, inputs:]
        sums = _TAP_SUMS.to(up_weight)
        self.block = block
        self.rest = nn.Sequential(*rest, block.conv2)
        self.up = nn.ConvTranspose2d(inputs, conv.out_channels, 4, stride=2, padding=1)
        self.up.weight.data = (sums @ up_weight @ sums.T).transpose(0, 1)
        self.up.bias = conv.bias
        if skip_weight.numel():
            self.skip = nn.Conv2d(skip_weight.shape[1], conv.out_channels, 3, padding=1, bias=False)
            self.skip.weight.data = skip_weight.clone()
        self.requires_grad_(False)

    def forward(self, x: Tensor, height: int, width: int, skip_connection: Tensor | None) -> Any:
        """Upsample `x` to `(batch, channels, height, width)`, and fuse the skip connection.

        If that size is not exactly twice the input's, the original block runs instead.
        """
        if (height, width) != (2 * x.shape[2], 2 * x.shape[3]):
            return self.block(x, height, width, skip_connection)
        x = self.up(x)
        if hasattr(self, "skip"):
            x.add_(self.skip(skip_connection))
        return self.rest(x)


class Smp(Model):
    """A network of segmentation-models-pytorch (smp), such as a U-Net."""

    encoder: Any
    decoder: Any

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
        """Fold a U-Net's decoder blocks where possible. Other architectures stay as they are."""
        if not self.is_unet:
            return
        channels = self.encoder.out_channels[-1]
        for index, block in enumerate(list(self.decoder.blocks)):
            if block.interpolation_mode == "nearest" and not list(block.attention1.parameters()):
                self.decoder.blocks[index] = FoldedBlock(block, channels)
            channels = block.conv2[0].out_channels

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
