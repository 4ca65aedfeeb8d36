"""The commands on a GPU, and on a stand-in for one that refuses mixed devices and float64.

The tests run this file as a program, since the stand-in cannot be unregistered.
"""

import subprocess
import sys
from contextlib import ExitStack
from itertools import zip_longest
from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure

import agriuq
from agriuq.calibration import novelty
from agriuq.demo.field import draw_field
from agriuq.methods.table import METHODS
from agriuq.training import train as training
from tests import conftest, fake_device, tiny

SHORT = "train.steps=3", "train.crop=32", "train.class_weights=balanced", "method.policies=basic"


@pytest.mark.slow
@pytest.mark.parametrize("device", [fake_device.NAME, "cuda"])
def test_every_method_family_and_command_keeps_to_one_device(tmp_path, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
    command = [sys.executable, "-m", "tests.test_devices", tmp_path, device]
    result = subprocess.run(command, cwd=tiny.ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-5000:]


def check_strictness(device):
    on_device = torch.ones(2, 2, device=device)
    for mistake in (
        lambda: on_device + torch.ones(2),
        lambda: torch.nn.Linear(2, 2)(on_device),
        lambda: torch.nn.Conv1d(2, 2, 1)(on_device),
        lambda: torch.ones(2)[on_device[0] > 0],
        on_device.numpy,
        on_device.double,
    ):
        for mode in (torch.enable_grad, torch.inference_mode):
            with pytest.raises((RuntimeError, TypeError)), mode():
                mistake()


def check_run(settings, out, device):
    print(out.name, file=sys.stderr)
    agriuq.train(settings, out)
    assert tiny.read_json(out / "agriuq.json")["hardware"].startswith(device)
    image = draw_field(40, 60, 0)[0]
    on_device, on_cpu = (
        agriuq.load(out, device=name, precision="fp32").predict(image) for name in ("auto", "cpu")
    )
    np.testing.assert_allclose(on_device.probabilities, on_cpu.probabilities, atol=1e-3)


def main(folder, device):
    novelty._MIN_VIEWS = 1
    Figure.savefig = conftest.save_blank
    training.draw_curves = lambda *_: None
    models = tiny.save_checkpoints(folder / "models")
    data = tiny.write_dataset(folder / "data", {"train": 2, "val": 2, "test": 1}, (48, 64))
    photos = tiny.write_class_folders(folder / "photos", {"train": 1, "val": 1, "test": 1})
    foreign = tiny.write_foreign(folder / "foreign", count=2)
    with ExitStack() as stack:
        if device == fake_device.NAME:
            check_strictness(stack.enter_context(fake_device.strict_device()))
        for method, family in zip_longest(METHODS, tiny.FAMILIES, fillvalue="vit"):
            settings = tiny.settings(data, models[family], *SHORT, f"method.name={method}")
            check_run(settings, folder / method, device)
        for family in ("hf", "timm"):
            settings = tiny.settings(photos, models[family], *SHORT, *tiny.CLASSIFY)
            check_run(settings, folder / family, device)
        for run in (folder / "st_lora", folder / "hf"):
            agriuq.calibrate(run)
            agriuq.evaluate(run)
            agriuq.predict(run, [foreign / "images/0.png"], folder / "maps" / run.name)
        run = folder / "st_lora"
        tiny.cli("distill", run, "--out", folder / "student", "--set", "train.steps=2")
        tiny.cli("ood", run, "--foreign", foreign, "--out", folder / "ood")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
