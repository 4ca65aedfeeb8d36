"""A benchmark of SegFormer-B2 through `agriuq.load`, against a plain loop over peft adapters."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import peft
import torch
import torch.nn.functional as F
import transformers

import agriuq
from agriuq.config.parsing import read_config
from agriuq.demo.field import draw_field
from agriuq.demo.project import write_project
from agriuq.hardware import choose_hardware
from agriuq.methods.defaults import resolve
from agriuq.training.train import train
from benchmarks.timing import in_turns, precisions, print_speeds

B2 = {"hidden_sizes": [64, 128, 320, 512], "depths": [3, 4, 6, 3], "decoder_hidden_size": 768}
TARGETS = r".*(fc1|fc2|linear_projections\.\d\.proj|linear_fuse)"
"""The layers that agriuq's roles `mlp` and `decoder` adapt, as a pattern for peft."""
MEMBERS, SIDE = 4, 512


def segformer(repeats: int = 5) -> None:
    """Time four SegFormer-B2 members on a 512-pixel tile, against a loop over peft adapters.

    The weights are random, which does not change the cost.
    """
    torch.manual_seed(0)
    b2_config = transformers.SegformerConfig.from_dict(B2 | {"num_labels": 3})
    network = transformers.SegformerForSemanticSegmentation(b2_config)
    image, _ = draw_field(SIDE, SIDE, 0)
    with tempfile.TemporaryDirectory() as name:
        checkpoint = Path(name, "b2")
        network.save_pretrained(checkpoint)
        settings = {
            "data": read_config(write_project(Path(name)).config)["data"],
            "model": {"family": "segformer", "weights": str(checkpoint)},
            "method": {"members": MEMBERS},
            "train": {"steps": 40, "crop": 128},
        }
        run = train(resolve(settings), Path(name, "run"))
        predictors = {
            precision: agriuq.load(run.path, precision=precision) for precision in precisions()
        }
        chosen = agriuq.load(run.path).settings.precision
    jobs = {"a loop over peft adapters, fp32": partial(_peft_loop, _with_adapters(network), image)}
    for precision, predictor in predictors.items():
        jobs[f"agriuq, {precision}"] = partial(predictor.predict, image)
    print_speeds(in_turns(jobs, repeats))
    print(f"\nPrecision auto takes {chosen} for this run. Its bf16 check: {run.manifest.bf16}")


def _with_adapters(network: Any) -> Any:
    """Return the network as a peft model with one random LoRA adapter for each member."""
    config = peft.LoraConfig(
        r=8, target_modules=TARGETS, modules_to_save=["classifier"], init_lora_weights=False
    )
    model = peft.get_peft_model(network, config, "0")
    for member in range(1, MEMBERS):
        model.add_adapter(str(member), config)
    return model.to(choose_hardware().device).eval()


@torch.no_grad()
def _peft_loop(model: Any, image: Any) -> Any:
    """Run each adapter in turn, and return the mean probabilities and the mutual information."""
    pixels = torch.tensor(image, device=model.device).permute(2, 0, 1)[None] / 255
    members = []
    for member in range(MEMBERS):
        model.set_adapter(str(member))
        logits = model(pixel_values=pixels.contiguous()).logits
        members.append(F.interpolate(logits, (SIDE, SIDE), mode="bilinear").softmax(1))
    p = torch.stack(members)
    total = torch.special.entr(p.mean(0)).sum(1)
    aleatoric = torch.special.entr(p).sum(2).mean(0)
    return p.mean(0).cpu(), (total - aleatoric).cpu()
