"""Starting `agriuq label` as a process of its own."""

import re
import signal
import subprocess
import sys
from contextlib import contextmanager

QUICK = "model.weights=null model.architecture=test_efficientnet method.members=2 train.steps=20"
QUICK += " train.crop=48 predict.tile=128"


@contextmanager
def labelling(source, project, *options, port=0):
    """Yield the running command and the address that it has printed."""
    command = [sys.executable, "-m", "agriuq", "label", source, "--out", project, "--no-browser"]
    command += [f"--port={port}", *(f"--set={key}" for key in QUICK.split())]
    with subprocess.Popen([*command, *options], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, re.search(r"http://\S+", process.stdout.readline())[0]
        finally:
            process.send_signal(signal.SIGINT)
