import os
import shutil
import signal
import sys
from types import SimpleNamespace

import pytest
import torch

from agriuq import UserError, threads
from agriuq.hardware import Hardware
from agriuq.training import batches
from agriuq.training.train import train
from tests import tiny

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="workers need Linux"),
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),
]
MEGABYTE = 2**20
FIVE_MEGABYTES = [(torch.empty(4, 3, 256, 256), {"classes": torch.empty(4, 256, 256).long()})]


@pytest.fixture
def count(monkeypatch, tmp_path):
    """Counts the workers on a host with 64 cores, of which this process may use `cores`."""

    def on_machine(wanted=None, device="cuda", cores=64, quota="max", shm=8192, processes=1):
        (tmp_path / "cpu.max").write_text(f"{quota} 100000\n")
        monkeypatch.setattr(threads, "_CPU_QUOTA", tmp_path / "cpu.max")
        monkeypatch.setattr(os, "cpu_count", lambda: 64)
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(cores)))
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=shm * MEGABYTE))
        hardware = Hardware(torch.device(device), "fp32")
        return batches.count_workers(wanted, hardware, processes, FIVE_MEGABYTES)

    return on_machine


@pytest.mark.parametrize(
    ("machine", "workers"),
    [
        ({}, 8),
        ({"device": "cpu"}, 0),
        ({"cores": 3}, 2),
        ({"cores": 1}, 0),
        ({"quota": 400_000}, 3),
        ({"cores": 8, "processes": 2}, 3),
        ({"cores": 1, "processes": 2}, 0),
        ({"wanted": 0, "shm": 0}, 0),
        ({"wanted": 12, "device": "cpu"}, 12),
    ],
)
def test_workers_follow_the_setting_or_the_usable_cores(machine, workers, count):
    assert count(**machine) == (workers, None)


@pytest.mark.parametrize(
    ("machine", "workers"),
    [
        ({"shm": 64}, 5),
        ({"shm": 64, "wanted": 16}, 5),
        ({"shm": 64, "processes": 2}, 2),
        ({"shm": 4}, 0),
    ],
)
def test_workers_fit_into_shared_memory(machine, workers, count):
    actual, warning = count(**machine)
    assert actual == workers and "--shm-size=1g" in warning


def test_without_fork_there_are_no_workers(count, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert count() == (0, None)
    assert count(wanted=2) == (0, "train.workers has no effect here: workers need Linux.")


def test_workers_and_deterministic_kernels_change_no_weight(data, models, tmp_path, monkeypatch):
    view = batches.LabelledBatches._view

    def noting_process(*arguments):
        (tmp_path / f"{os.getpid()}.pid").touch()
        return view(*arguments)

    monkeypatch.setattr(batches.LabelledBatches, "_view", noting_process)
    short = "method.name=lora", "method.members=1", "train.steps=3"
    files = [
        train(tiny.config(data, models["vit"], *short, *more), tmp_path / str(len(more))).files
        for more in ([], ["train.workers=2", "train.reproducible=true"])
    ]
    assert files[0] == files[1]
    assert len(list(tmp_path.glob("*.pid"))) == 3


@pytest.mark.slow
def test_a_killed_worker_is_explained(data, models, tmp_path, monkeypatch):
    view = batches.LabelledBatches._view

    def dying_in_a_worker(*arguments):
        if torch.utils.data.get_worker_info():
            signal.raise_signal(signal.SIGKILL)
        return view(*arguments)

    monkeypatch.setattr(batches.LabelledBatches, "_view", dying_in_a_worker)
    with pytest.raises(UserError, match=r"A loader worker failed .* train\.workers=0"):
        train(tiny.config(data, models["vit"], "train.workers=1"), tmp_path)
    train(tiny.config(data, models["vit"], "train.workers=0"), tmp_path, resume=True)
