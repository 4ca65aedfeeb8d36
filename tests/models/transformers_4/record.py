"""Records the key layouts in which the paper's checkpoints were published, on tiny networks.

Each JSON file beside this one holds a config, the shape of each tensor, and what the network
computed with the weights of `fill`. To write them again, run this file with transformers 4.27.
"""

import json
import zlib
from pathlib import Path

import numpy as np
import torch
import transformers as hf

FOLDER = Path(__file__).parent


def fill(key, shape):
    """The values of a tensor, from its name alone."""
    values = np.random.RandomState(zlib.crc32(key.encode())).uniform(-0.3, 0.3, shape)
    is_gain = len(shape) == 1 and key.endswith(("weight", "running_var"))
    tensor = torch.tensor(values + is_gain, dtype=torch.float32)
    return tensor.long() if key.endswith(("_index", "num_batches_tracked")) else tensor


PIXELS = 5 * fill("pixels", (1, 3, 64, 96))


def sample(output):
    """Forty values from all over an output."""
    return output.flatten()[torch.linspace(0, output.numel() - 1, 40).long()]


def record(name, network, *outputs):
    tensors = network.state_dict()
    learnt = {key: fill(key, t.shape) for key, t in tensors.items() if t.is_floating_point()}
    network.load_state_dict(learnt, strict=False)
    network.config.architectures = [type(network).__name__]
    result = network.eval()(PIXELS)
    parts = {
        "config": json.loads(network.config.to_json_string()),
        "shapes": {key: list(tensor.shape) for key, tensor in tensors.items()},
        "outputs": {key: [round(x, 5) for x in sample(result[key]).tolist()] for key in outputs},
    }
    lines = [f" {json.dumps(key)}: {json.dumps(value)}" for key, value in parts.items()]
    (FOLDER / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main():
    assert hf.__version__.startswith("4.")
    segformer = hf.SegformerConfig(
        hidden_sizes=[8, 16, 16, 16],
        depths=[1, 1, 2, 1],
        num_attention_heads=[1, 1, 2, 2],
        decoder_hidden_size=32,
        num_labels=3,
    )
    record("segformer", hf.SegformerForSemanticSegmentation(segformer), "logits")
    swin = hf.SwinConfig(
        embed_dim=8,
        depths=[1, 2, 1, 1],
        num_heads=[1, 1, 2, 2],
        window_size=2,
        out_features=["stage1", "stage2", "stage3", "stage4"],
    )
    widths = "feature_size mask_feature_size hidden_dim encoder_feedforward_dim dim_feedforward"
    mask2former = hf.Mask2FormerConfig(
        backbone_config=swin,
        encoder_layers=1,
        decoder_layers=3,
        num_attention_heads=2,
        num_queries=6,
        train_num_points=256,
        num_labels=3,
        **dict.fromkeys(widths.split(), 32),
    )
    network = hf.Mask2FormerForUniversalSegmentation(mask2former)
    record("mask2former", network, "masks_queries_logits", "class_queries_logits")


if __name__ == "__main__":
    main()
