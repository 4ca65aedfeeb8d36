import shutil

import numpy as np
import pytest
import torch
import transformers as hf

import agriuq
from agriuq.config.schema import ModelConfig
from agriuq.models.table import FAMILIES
from agriuq.training.train import train
from tests import tiny

IMAGE = tiny.draw_photo(1, 0)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_bundled_run_needs_nothing_outside_it(family, photos, models, tmp_path):
    section, checkpoint = models[family], tmp_path / "checkpoint"
    if section["weights"]:
        shutil.copytree(section["weights"], checkpoint)
    else:
        checkpoint.mkdir()
        save = FAMILIES[family].save
        save(ModelConfig(**section), checkpoint)
    section = section | {"weights": str(checkpoint)}
    run = train(tiny.config(photos, section, *tiny.CLASSIFY, "train.steps=2"), tmp_path / "run")
    expected = agriuq.load(run.path).predict(IMAGE).probabilities

    assert tiny.cli("bundle", run.path).out == tiny.cli("bundle", run.path).out
    shutil.rmtree(checkpoint)
    moved = run.path.rename(tmp_path / "moved")
    np.testing.assert_array_equal(agriuq.load(moved).predict(IMAGE).probabilities, expected)
    assert "bundled" in tiny.cli("info", moved).out
    if family == "vit":
        tiny.cli("evaluate", moved, "--out", tmp_path / "scores")


def test_other_weights_are_not_bundled(run, tmp_path):
    run = shutil.copytree(run, tmp_path / "run")
    before = sorted(run.iterdir())
    torch.manual_seed(1)
    hf.Dinov2Model(hf.Dinov2Config(**tiny.VIT)).save_pretrained(other := tmp_path / "other")
    assert f"{other} holds other" in tiny.cli("bundle", run, "--weights", other, expect=2).err
    assert sorted(run.iterdir()) == before
