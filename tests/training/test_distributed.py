import os
import socket
import subprocess
import sys

import pytest
import torch

from agriuq import UserError
from agriuq.run.networks import read_tensors
from agriuq.run.saved_run import Run
from agriuq.training.distributed import Processes
from agriuq.training.train import train
from tests import tiny

UNEVEN = """
import torch
from agriuq.training.distributed import join_processes, leave_processes

torch.manual_seed(0)
model, pixels = torch.nn.Linear(3, 1), torch.randn(10, 3)
(expected,) = torch.autograd.grad(model(pixels).square().mean(), model.weight)
with join_processes("cpu") as (processes, _):
    shared = processes.prepare(model)
    for first in (2, 0):
        own = pixels[:first] if processes.is_main_process else pixels[first:]
        loss = shared(own).square().sum() / max(len(own), 1)
        model.zero_grad()
        (processes.loss_weight(torch.tensor(len(own))) * loss).backward()
        torch.testing.assert_close(model.weight.grad, expected)
if leave_processes():
    print("equal")
"""

SET_LOSS = """
import sys
import torch
from agriuq.config.schema import ModelConfig
from agriuq.models.families import build_model
from agriuq.training.distributed import join_processes, leave_processes

torch.manual_seed(0)
model = build_model(ModelConfig(family="mask2former", weights=sys.argv[1]), 3).eval()
model.weigh_classes(torch.tensor([1.0, 2.0, 5.0]))
# Every mask is then sampled at the same points, in whichever process it is.
images = torch.rand(2, 3, 64, 64)
points = torch.rand(1, 2048, 2)
torch.rand = lambda count, size, _, device: points[:, :size].repeat(count, 1, 1)
uneven = torch.zeros(2, 64, 64, dtype=torch.long)
uneven[0, :20], uneven[0, 40:], uneven[1, 30:] = 1, 2, 255
one_empty = torch.stack([uneven[0], torch.full((64, 64), 255)])
cases = [(labels, model.loss(images, {"classes": labels})) for labels in (uneven, one_empty)]
with join_processes("cpu") as (processes, _):
    own = list(processes.slots(2))
    for labels, expected in cases:
        loss = model.loss(images[own], {"classes": labels[own]}, weight=processes.loss_weight)
        torch.testing.assert_close(processes.mean(loss.detach()), expected, rtol=1e-4, atol=0)
if leave_processes():
    print("equal")
"""


def launch(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = (
        f"--multi_gpu --num_processes 2 --main_process_ip 127.0.0.1 --main_process_port {port}"
    )
    command = [sys.executable, "-m", "accelerate.commands.launch", *options.split(), *arguments]
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, env=loopback)
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.slow
def test_each_process_counts_by_its_labelled_pixels(tmp_path):
    (script := tmp_path / "uneven.py").write_text(UNEVEN)
    assert launch(script).stdout == "equal\n"


@pytest.mark.slow
def test_mask2formers_loss_is_that_of_one_process_even_if_one_has_no_labels(models, tmp_path):
    (script := tmp_path / "set_loss.py").write_text(SET_LOSS)
    assert launch(script, models["mask2former"]["weights"]).stdout == "equal\n"


@pytest.mark.slow
def test_two_processes_train_the_run_that_one_does(photos, models, tmp_path):
    more = *tiny.CLASSIFY, "train.batch_size=4", "method.dropout=0", "train.lr=0.003"
    alone = train(tiny.config(photos, models["vit"], *more), tmp_path / "one", device="cpu")
    config = tiny.write_config(tmp_path / "c.yaml", photos, models["vit"], *more)
    said = launch("-m", "agriuq", "train", config, "--out", tmp_path / "two", "--device", "cpu")
    assert said.stdout.count("Trained in") == said.stderr.count("st_lora on vit") == 1
    both = Run.open(tmp_path / "two")
    assert both.manifest.hardware.startswith("2 × cpu")
    logs = (
        [float(r["loss"]) for r in tiny.read_csv(run.path / "log.csv")] for run in (alone, both)
    )
    assert next(logs) == pytest.approx(next(logs), rel=1e-3)
    last = (read_tensors(run, run.manifest.members[-1]) for run in (alone, both))
    torch.testing.assert_close(*last, atol=1e-3, rtol=0)


def test_a_batch_that_does_not_divide_is_refused():
    assert list(Processes(1, 2).slots(4)) == [1, 3]
    with pytest.raises(UserError, match="do not divide among 3"):
        Processes(0, 3).slots(4)
