"""Measure speed and memory, each against baselines in the same run. Use an idle machine.

python tools/benchmark.py segformer
python tools/benchmark.py members runs/peanut data/peanut/images/test
python tools/benchmark.py student runs/peanut runs/student
python tools/benchmark.py peers runs/unet data/peanut/images/test --python peers/bin/python
python tools/benchmark.py scale runs/student data/peanut/images/test --megapixels 8 --megapixels 80
python tools/benchmark.py decisions runs/unet data/peanut/images/test
python tools/benchmark.py training configs/peanut.yaml
"""

import os

import typer
from benchmarks.fields import decisions, peers, scale
from benchmarks.segformer import segformer
from benchmarks.tiles import members, student
from benchmarks.training import training

app = typer.Typer(help=__doc__, no_args_is_help=True, pretty_exceptions_enable=False)
for command in (segformer, members, student, peers, scale, decisions, training):
    app.command()(command)

if __name__ == "__main__":
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Or it reports its use to Microsoft.
    app()
