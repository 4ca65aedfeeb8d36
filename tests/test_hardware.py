import pytest
import torch

from agriuq import UserError
from agriuq.hardware import choose_hardware


@pytest.mark.parametrize(
    ("has", "device", "training", "predicting"),
    [
        ({"cuda", "cuda_bf16", "mps"}, "cuda", "bf16", "bf16"),
        ({"cuda", "avx512_bf16"}, "cuda", "fp32", "fp32"),
        ({"mps"}, "mps", "fp32", "fp32"),
        ({"avx512_bf16"}, "cpu", "bf16", "fp32"),
        (set(), "cpu", "fp32", "fp32"),
    ],
)
def test_device_and_precision_follow_the_hardware(has, device, training, predicting, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: "cuda" in has)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: "cuda_bf16" in has)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: "mps" in has)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(has, True))
    chosen = choose_hardware()
    assert (chosen.device.type, chosen.precision) == (device, training)
    assert choose_hardware(bf16_validated=None).precision == predicting
    assert choose_hardware(bf16_validated=False).precision == "fp32"


def test_a_device_that_is_not_there_is_refused():
    with pytest.raises(UserError, match=r"no device cuda:99\. Choose from: .*cpu"):
        choose_hardware("cuda:99")
