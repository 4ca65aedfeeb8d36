"""Measuring a whole command in a process of its own, start-up included."""

import csv
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

AGRIUQ = sys.executable, "-m", "agriuq"
_PEAK_MEMORY_SCRIPT = (
    "import resource, subprocess, sys; "
    "subprocess.run(sys.argv[1:], check=True, stdout=2); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


class Cost(NamedTuple):
    """A command's wall-clock time, its peak resident memory, and the most that its folder held."""

    seconds: float
    peak_gb: float
    peak_disk_bytes: int


def measure(*command: object, out: Path | None = None) -> Cost:
    """Run a command, and watch the size of the folder `out`."""
    # A child's peak starts at its parent's size, so a small process stands in between.
    watcher = [sys.executable, "-c", _PEAK_MEMORY_SCRIPT, *map(str, command)]
    peak_disk = 0
    os.sync()
    began = time.perf_counter()
    # In an empty folder, `python -m agriuq` cannot pick up a checkout by accident.
    with (
        tempfile.TemporaryDirectory() as empty,
        subprocess.Popen(watcher, stdout=subprocess.PIPE, cwd=empty) as process,
    ):
        while process.poll() is None:
            with suppress(subprocess.TimeoutExpired, FileNotFoundError):
                peak_disk = max(peak_disk, folder_bytes(out) if out else 0)
                process.wait(0.5)
        seconds = time.perf_counter() - began
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, watcher[3:])
        return Cost(seconds, int(process.communicate()[0]) * 1024 / 1e9, peak_disk)


def measure_predict(run: Path, mosaic: Path, *options: object) -> Cost:
    """Measure `agriuq predict` into an empty folder `maps` beside the orthomosaic."""
    out = mosaic.with_name("maps")
    shutil.rmtree(out, ignore_errors=True)
    command = *AGRIUQ, "predict", run.absolute(), mosaic, "--out", out, *options
    return measure(*command, out=out)


class TrainingCost(NamedTuple):
    """The time before a training's first step, that of all its steps, and its peak memory."""

    start_seconds: float
    step_seconds: float
    peak_gb: float


def train_briefly(config: Path, out: Path, steps: int) -> TrainingCost:
    """Measure a short `agriuq train`, which is stopped before the fits that follow its steps."""
    shutil.rmtree(out, ignore_errors=True)
    command = *AGRIUQ, "train", str(config), "--out", str(out), f"--set=train.steps={steps}"
    began = time.perf_counter()
    rows: list[dict[str, str]] = []
    with subprocess.Popen(command) as training:
        while len(rows) < steps:
            assert training.poll() is None, "the training has failed"
            time.sleep(0.2)
            with suppress(FileNotFoundError):
                rows = list(csv.DictReader((out / "log.csv").read_text().splitlines()))
        status = Path(f"/proc/{training.pid}/status").read_text()
        training.kill()
    seconds = float(rows[-1]["seconds"])
    kilobytes = int(status.partition("VmHWM:")[2].split()[0])
    return TrainingCost(time.perf_counter() - began - seconds, seconds, kilobytes * 1024 / 1e9)


def folder_bytes(folder: Path) -> int:
    """Return the size of all files in and below a folder."""
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
