"""SegFormer-B2 through `agriuq.load`, against the loop that one would write with peft."""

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
"""The roles mlp and decoder."""
MEMBERS, SIDE = 4, 512


def segformer(repeats: int = 5) -> None:
    """Four B2 members on one tile of 512. The weights are random, which costs the same."""
    torch.manual_seed(0)
    shape = transformers.SegformerConfig.from_dict(B2 | {"num_labels": 3})
    network, image = (
        transformers.SegformerForSemanticSegmentation(shape),
        draw_field(SIDE, SIDE, 0)[0],
    )
    with tempfile.TemporaryDirectory() as name:
        network.save_pretrained(checkpoint := Path(name, "b2"))
        settings = {
            "data": read_config(write_project(Path(name))[0])["data"],
            "model": {"family": "segformer", "weights": str(checkpoint)},
            "method": {"members": MEMBERS},
            "train": {"steps": 40, "crop": 128},
        }
        run = train(resolve(settings), Path(name, "run"))
        predictors = {p: agriuq.load(run.path, precision=p) for p in precisions()}
        chosen = agriuq.load(run.path).settings.precision
    jobs = {"a loop over peft adapters, fp32": partial(_loop, _with_adapters(network), image)}
    jobs |= {f"agriuq, {p}": partial(one.predict, image) for p, one in predictors.items()}
    print_speeds(in_turns(jobs, repeats))
    print(f"\nPrecision auto takes {chosen} for this run. Its trial: {run.manifest.bf16}")


def _with_adapters(network: Any) -> Any:
    config = peft.LoraConfig(
        r=8, target_modules=TARGETS, modules_to_save=["classifier"], init_lora_weights=False
    )
    model = peft.get_peft_model(network, config, "0")
    for member in range(1, MEMBERS):
        model.add_adapter(str(member), config)
    return model.to(choose_hardware().device).eval()


@torch.no_grad()
def _loop(model: Any, image: Any) -> Any:
    pixels, members = torch.tensor(image, device=model.device).permute(2, 0, 1)[None] / 255, []
    for member in range(MEMBERS):
        model.set_adapter(str(member))
        logits = model(pixel_values=pixels.contiguous()).logits
        members.append(F.interpolate(logits, (SIDE, SIDE), mode="bilinear").softmax(1))
    p = torch.stack(members)
    total = torch.special.entr(p.mean(0)).sum(1)
    return p.mean(0).cpu(), (total - torch.special.entr(p).sum(2).mean(0)).cpu()
