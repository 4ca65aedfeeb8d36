"""The manual's three examples, run as they are printed."""

import re

import pytest
import torch

from tests import tiny


def example(title):
    manual = (tiny.ROOT / "docs/tutorials/own-modules.md").read_text().partition(f"## {title}")[2]
    names = {}
    torch.manual_seed(0)
    exec(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)[0], names)
    return names


@pytest.mark.slow
def test_distilbert_classifies_new_notes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = example("A DistilBERT classifier")
    assert found["p"].shape == (4, 2, 2) and found["p"].mean(0).argmax(1).tolist() == [1, 0]
    assert (tmp_path / "notes.safetensors").stat().st_size < 20e6


def test_the_mlp_fits_and_is_unsure_far_from_its_data():
    found = example("A Singular BNN MLP")
    assert (found["near"].mean(0) - found["y"]).abs().mean() < 0.15
    assert found["far"].std(0).mean() > 2 * found["near"].std(0).mean()


def test_the_lstms_intervals_cover_what_follows_and_are_narrow():
    found = example("A Singular BNN LSTM")
    assert 0.8 <= found["covered"] <= 0.98
    assert (found["high"] - found["low"]).mean() < found["series"].std()
