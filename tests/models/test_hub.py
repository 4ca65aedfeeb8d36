"""Checkpoints by name, from a hub that lives in this process."""

import hashlib
from pathlib import Path

import huggingface_hub
import pytest
import torch
from huggingface_hub.utils import _http, httpx
from transformers import safetensors_conversion

from agriuq.config.schema import ModelConfig
from agriuq.models.families import build_model, copy_checkpoint

COMMITS = {"main": "a" * 40, "refs/pr/1": "b" * 40}


class Hub:
    def __init__(self, checkpoint):
        self.checkpoint, self.weights_at = Path(checkpoint), "main"
        self.requests, self.conversions = [], 0

    def answer(self, request):
        self.requests.append(path := request.url.path)
        commit = COMMITS["refs/pr/1" if "refs/pr/1" in path or "b" * 40 in path else "main"]
        if path.startswith("/api/"):
            return httpx.Response(200, json={"id": "farm/net", "sha": commit})
        file, headers = self.checkpoint / Path(path).name, {"X-Repo-Commit": commit}
        elsewhere = file.suffix == ".safetensors" and commit != COMMITS[self.weights_at]
        if elsewhere or not file.exists():
            return httpx.Response(404, headers=headers | {"X-Error-Code": "EntryNotFound"})
        headers["ETag"] = hashlib.sha256(content := file.read_bytes()).hexdigest()
        return httpx.Response(200, headers=headers, content=content)

    def convert(self, *_, **__):
        self.conversions += 1
        return "refs/pr/1"


@pytest.fixture
def hub(models, tmp_path, monkeypatch):
    hub = Hub(models["segformer"]["weights"])
    client = httpx.Client(transport=httpx.MockTransport(hub.answer))
    monkeypatch.setattr(_http, "_GLOBAL_CLIENT", client)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(safetensors_conversion, "get_conversion_pr_reference", hub.convert)
    return hub


def encoder(weights):
    model = build_model(ModelConfig(family="segformer", weights=str(weights)), 3)
    return model.encoder.state_dict()


@pytest.mark.parametrize(("weights_at", "conversions"), [("main", 0), ("refs/pr/1", 1)])
def test_after_one_download_it_loads_and_bundles_with_no_request(
    hub, weights_at, conversions, tmp_path
):
    """Only a repository without safetensors makes transformers ask for a conversion."""
    hub.weights_at, expected = weights_at, encoder(hub.checkpoint)
    torch.testing.assert_close(encoder("farm/net"), expected)
    assert hub.conversions == conversions
    hub.requests.clear()
    torch.testing.assert_close(encoder("farm/net"), expected)
    (copy := tmp_path / "copy").mkdir()
    copy_checkpoint(ModelConfig(family="segformer", weights="farm/net"), copy)
    torch.testing.assert_close(encoder(copy), expected)
    assert (hub.requests, hub.conversions) == ([], conversions)
