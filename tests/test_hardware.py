import json
import os
import subprocess
import sys

import pytest
import torch

from agriuq import UserError
from agriuq.hardware import choose_hardware, training_state
from agriuq.inference.ensemble import Ensemble
from agriuq.models.base import Model
from agriuq.models.families import build_model
from tests import tiny

CUDA_13 = "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120 compute_120"
CPU = torch.device("cpu")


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


def pretend_gpus(monkeypatch, built, *capabilities):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
    monkeypatch.setattr(torch.cuda, "get_arch_list", built.split)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda d: capabilities[d.index or 0])
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: capabilities[0] >= (8, 0))
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)


@pytest.mark.parametrize(
    ("built", "capability", "fits"),
    [
        (CUDA_13, (6, 1), False),
        (CUDA_13, (7, 0), False),
        (CUDA_13, (7, 5), True),
        (CUDA_13, (8, 9), True),
        (CUDA_13, (11, 0), False),
        (CUDA_13, (13, 0), True),
        ("sm_50 sm_60 sm_90", (6, 1), True),
        ("sm_50 sm_60 sm_90", (12, 0), False),
        ("sm_100a", (10, 3), False),
        ("sm_100f", (10, 3), True),
        ("gfx90a gfx1100", (11, 0), True),
    ],
)
def test_a_gpu_is_used_only_if_torch_has_kernels_for_it(
    built, capability, fits, monkeypatch, caplog
):
    pretend_gpus(monkeypatch, built, capability)
    assert choose_hardware().device.type == ("cuda" if fits else "cpu")
    assert ("has no kernels for the GPU" in caplog.text) != fits


def test_an_old_gpu_beside_a_new_one_is_passed_over_or_refused(monkeypatch, caplog):
    pretend_gpus(monkeypatch, CUDA_13, (6, 1), (8, 6))
    assert choose_hardware("cpu").device == CPU and not caplog.text
    assert str(choose_hardware()) == "cuda:1 in bf16"
    for name in ("cuda", "cuda:0"):
        with pytest.raises(UserError, match=r"compute capability 6\.1\. Install"):
            choose_hardware(name)


def flags():
    return (
        torch.are_deterministic_algorithms_enabled(),
        torch.is_deterministic_algorithms_warn_only_enabled(),
        torch.backends.cudnn.benchmark,
        os.environ.get("CUBLAS_WORKSPACE_CONFIG"),
    )


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_determinism_is_strict_only_on_request_and_always_undone(device, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    monkeypatch.delenv("CUBLAS_WORKSPACE_CONFIG", raising=False)
    before = flags()
    with training_state(torch.device(device), reproducible=False):
        assert flags() == before == (False, False, True, None)
    with pytest.raises(KeyboardInterrupt), training_state(torch.device(device), reproducible=True):
        assert flags() == (True, False, False, ":4096:8")
        raise KeyboardInterrupt
    assert flags() == before


def test_an_operation_that_cannot_be_deterministic_is_named():
    refusal = pytest.raises(UserError, match=r"train\.reproducible: this model needs put_, for")
    with refusal, training_state(CPU, reproducible=True):
        torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))
    assert not torch.are_deterministic_algorithms_enabled()


def failing(error):
    def fail(*_, **__):
        raise error

    return fail


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("Tried to allocate 2.00 GiB"),
        RuntimeError("CUDA error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("MPS backend out of memory (MPS allocated: 9.02 GB)"),
        RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 4 bytes"),
    ],
)
def test_a_full_device_is_explained(error, models, monkeypatch):
    with pytest.raises(UserError, match=r"Lower train\.batch_size"), training_state(CPU, False):
        raise error
    model = build_model(tiny.config("unused", models["vit"]).model, 3)
    ensemble = Ensemble([model], choose_hardware("cpu"))
    monkeypatch.setattr(ensemble, "trace", failing(error))
    with pytest.raises(UserError, match="smaller --tile"):
        ensemble.run(torch.rand(2, 28, 28, 3).numpy())
    monkeypatch.setattr(model, "to", failing(error))
    with pytest.raises(UserError, match="too much for the free memory"):
        Ensemble([model], choose_hardware("cpu"))


def test_another_error_is_not_taken_for_a_full_device():
    with pytest.raises(RuntimeError, match="must match"), training_state(CPU, reproducible=True):
        torch.zeros(2) + torch.zeros(3)


@pytest.mark.parametrize("method", ["forward", "loss"])
def test_train_exits_2_when_memory_runs_out(method, data, models, tmp_path, monkeypatch):
    monkeypatch.setattr(Model, method, failing(torch.OutOfMemoryError("CUDA out of memory")))
    config = tiny.write_config(tmp_path / "c.yaml", data, models["vit"])
    said = tiny.cli("train", config, "--out", tmp_path / "run", expect=2).err
    assert "ran out of memory" in said and "Lower train.batch_size" in said


FLOAT32_SCRIPT = """
import json, sys, torch, numpy, agriuq
backends, seen = torch.backends, set()
state = lambda: (backends.cudnn.conv.fp32_precision, backends.cuda.matmul.fp32_precision)
torch.set_float32_matmul_precision("high")
predictor, before = agriuq.load(sys.argv[1], backend="torch", precision="fp32"), state()
torch.nn.modules.module.register_module_forward_hook(lambda *_: seen.add(state()) or None)
predictor.predict(numpy.zeros((64, 64, 3), "uint8"))
after = state()
legacy = backends.cudnn.allow_tf32, torch.get_float32_matmul_precision()
backends.fp32_precision = "ieee"
print(json.dumps([before, sorted(seen), after, legacy, state()]))
"""


@pytest.mark.slow
def test_fp32_is_not_tf32_and_the_programs_settings_stay(run):
    """It runs in a process of its own, since torch's defaults cannot be set back."""
    printed = subprocess.check_output([sys.executable, "-c", FLOAT32_SCRIPT, run])
    before, during, after, legacy, inherited = json.loads(printed)
    assert before == after == ["tf32", "tf32"] and during == [["ieee", "ieee"]]
    assert legacy == [True, "high"] and inherited == ["ieee", "tf32"]


def test_training_computes_in_full_float32_until_the_last_user_leaves():
    conv = torch.backends.cudnn.conv
    first, second = (training_state(torch.device("cpu"), False) for _ in range(2))
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert conv.fp32_precision == "ieee"
    assert conv.fp32_precision == "tf32"
