"""Checkpoints as they were published: in the key layout of transformers 4, and as pickles."""

import json
import shlex
import sys

import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

import agriuq
from agriuq import UserError
from agriuq.config.schema import ModelConfig
from agriuq.demo.field import draw_field
from agriuq.models.families import build_model
from agriuq.run.networks import fingerprint
from agriuq.training.train import train
from tests import tiny
from tests.models.transformers_4 import record


def published(family, folder, without=()):
    """Write the checkpoint, and return its tensors and what transformers 4 computed with it."""
    recorded = tiny.read_json(record.FOLDER / f"{family}.json")
    shapes = {key: shape for key, shape in recorded["shapes"].items() if key not in without}
    tensors = {key: record.fill(key, shape) for key, shape in shapes.items()}
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(recorded["config"]))
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return tensors, recorded["outputs"]


def build(family, folder, task="segmentation"):
    return build_model(ModelConfig(family=family, weights=str(folder)), 3, task).eval()


@pytest.mark.parametrize(
    ("family", "head"),
    [("segformer", "decode_head.classifier"), ("mask2former", "class_predictor")],
)
def test_a_published_layout_computes_what_transformers_4_did(family, head, tmp_path):
    tensors, expected = published(family, tmp_path)
    model = build(family, tmp_path)
    assert model.pretrained == ("encoder", "decoder")
    has_queries = family == "mask2former"
    layer = model.head["classes"] if has_queries else model.head
    layer.load_state_dict({name: tensors[f"{head}.{name}"] for name in ("weight", "bias")})
    features = model.features(record.PIXELS * model.std + model.mean)
    outputs = model.run_queries(features, False).last if has_queries else [model.decode(features)]
    for output, values in zip(outputs, expected.values(), strict=True):
        assert record.sample(output).tolist() == pytest.approx(values, abs=1e-3)


def test_the_norm_that_a_published_mask2former_lacks_is_never_used_nor_random(tmp_path):
    published("mask2former", tmp_path)
    model, images = build("mask2former", tmp_path), torch.rand(1, 3, 32, 64)
    assert fingerprint(model) == fingerprint(build("mask2former", tmp_path))
    before = model(images)
    model.encoder.swin.layernorm.weight.data.fill_(torch.nan)
    assert torch.equal(model(images), before)


def test_a_published_mask2former_that_lacks_a_used_norm_is_refused(tmp_path):
    used = "model.pixel_level_module.encoder.encoder.layers.0.blocks.0.layernorm_after.weight"
    published("mask2former", tmp_path, without=[used])
    with pytest.raises(UserError, match=r"lacks \S+layernorm_after.weight, which"):
        build("mask2former", tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["segformer", "mask2former"])
def test_a_published_layout_trains_and_loads_again(family, data, tmp_path):
    published(family, tmp_path / "weights")
    section = {"family": family, "weights": str(tmp_path / "weights")}
    run = train(tiny.config(data, section, "train.steps=2"), tmp_path / "run")
    assert agriuq.load(run.path).predict(draw_field(40, 40, 0)[0]).epistemic.mean() > 0


@pytest.mark.parametrize(
    ("family", "files"),
    [
        ("segformer", ["pytorch_model.bin"]),
        ("mask2former", ["pytorch_model-00001-of-00002.bin", "pytorch_model-00002-of-00002.bin"]),
        ("timm", ["pytorch_model.bin"]),
    ],
)
def test_the_advice_for_pickled_weights_works(family, files, models, tmp_path, monkeypatch):
    (folder := tmp_path / "Ann's $weights").mkdir()
    if family == "timm":
        section = models["timm"]
        encoder = build_model(ModelConfig(**section), 3, "classification").encoder
        timm.models.save_for_hf(encoder, str(folder), safe_serialization=True)
    else:
        published(family, folder)
    expected = fingerprint(build(family, folder, "classification"))
    tensors = [(k, v.clone()) for k, v in load_file(folder / "model.safetensors").items()]
    for number, file in enumerate(files):
        torch.save(dict(tensors[number :: len(files)]), folder / file)
    (folder / "model.safetensors").unlink()
    with monkeypatch.context() as patch, pytest.raises(UserError, match="a pickle") as refusal:
        patch.setattr(torch, "load", lambda *_, **__: pytest.fail("a pickle was loaded"))
        build(family, folder, "classification")

    python, option, program, *arguments = shlex.split(str(refusal.value).splitlines()[-1])
    assert (python, option) == ("python", "-c")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [option, *arguments])
    exec(program, {})
    assert fingerprint(build(family, folder, "classification")) == expected


def test_a_folder_without_weights_is_told_so(tmp_path):
    published("segformer", tmp_path)
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(UserError, match=r"has no model\.safetensors\. Copy"):
        build("segformer", tmp_path)
