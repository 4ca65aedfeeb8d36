"""Show that ST-LoRA learns peanut on the paper's two architectures, without their checkpoints.

    python tools/stand_ins.py segformer --out runs/stand_ins      B0, first trained in full on wheat
    python tools/stand_ins.py mask2former --out runs/stand_ins    a small one over a ResNet-50

Run it where configs/ and data/ are. A second call continues where the first stopped.
"""

import argparse
from pathlib import Path

import transformers
from torch import nn

import agriuq
from agriuq.config.parsing import parse_assignments
from agriuq.run.networks import load_members
from agriuq.run.saved_run import Run

SMALL_MASK2FORMER = (
    "{feature_size: 64, mask_feature_size: 64, hidden_dim: 64, num_attention_heads: 4,"
    " encoder_layers: 2, encoder_feedforward_dim: 128, decoder_layers: 4, dim_feedforward: 256,"
    " num_queries: 12, train_num_points: 4096}"
)


def pretrain_segformer(out: Path) -> Path:
    """Train a SegFormer-B0 from scratch on wheat, and return its transformers checkpoint."""
    settings = ["model.family=segformer", "model.weights=null", "method.name=single"]
    settings += ["train.steps=400", "train.crop=160", "train.lr=1e-3"]
    overrides = parse_assignments(settings)
    agriuq.train("configs/wheat.yaml", out / "wheat_b0", overrides=overrides, resume=True)
    (model,) = load_members(Run.open(out / "wheat_b0"))
    network = transformers.SegformerForSemanticSegmentation(transformers.SegformerConfig())
    network.segformer.load_state_dict(model.encoder.state_dict())
    head = nn.ModuleDict({"classifier": model.head}).state_dict()
    network.decode_head.load_state_dict(model.decoder.state_dict() | head)
    network.save_pretrained(out / "wheat_b0_checkpoint")
    return out / "wheat_b0_checkpoint"


def main() -> None:
    """Train ST-LoRA on peanut over the chosen family's stand-in, and evaluate it."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", choices=["segformer", "mask2former"])
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--split", default="test")
    arguments = parser.parse_args()
    family, out = arguments.family, arguments.out

    if family == "segformer":
        settings = [f"model.weights={pretrain_segformer(out)}", "train.steps=800", "train.crop=192"]
        settings += ["method.targets=[mlp, attention, decoder]"]
    else:
        settings = ["model.weights=microsoft/resnet-50", f"model.options={SMALL_MASK2FORMER}"]
        settings += ["train.steps=400", "train.crop=192"]
    overrides = parse_assignments([f"model.family={family}", *settings])
    run = agriuq.train("configs/peanut.yaml", out / family, overrides=overrides, resume=True)
    scores = out / f"{family}_{arguments.split}"
    metrics = agriuq.evaluate(run, scores, split=arguments.split)
    print(f"The mIoU is {metrics['miou']:.3f}, and the other scores are in {scores}.")


if __name__ == "__main__":
    main()
