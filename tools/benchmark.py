"""Measure quality, speed and memory, each against baselines in the same run. Use an idle machine.

python tools/benchmark.py datasets data --out out/datasets
python tools/benchmark.py intervals out/datasets/*/default
python tools/benchmark.py season data/soy --out out/season
python tools/benchmark.py continuing data/soy --out out/season
python tools/benchmark.py dates data/soy --out out/dates
python tools/benchmark.py flights runs/potato --mosaic data/potato/east
python tools/benchmark.py edges runs/potato data/potato/east
python tools/benchmark.py alignment runs/potato data/potato/east
python tools/benchmark.py twenty runs/potato data/potato/east
python tools/benchmark.py heights
python tools/benchmark.py growth-traits
python tools/benchmark.py patchy
python tools/benchmark.py experts out/datasets/rust/default data/rust/votes
python tools/benchmark.py gsd runs/potato data/potato/east
python tools/benchmark.py draft data/potato/west/mosaic.tif data/potato/east --out out/draft
python tools/benchmark.py strokes data/potato/west data/potato/east --out out/strokes
python tools/benchmark.py corrections data/potato/west --test data/potato/east --out out/loop
python tools/benchmark.py walk data/potato/west --out out/project
python tools/benchmark.py windows out/strokes/run data/potato/east
python tools/benchmark.py opening data/potato/west/mosaic.tif
python tools/benchmark.py report
python tools/benchmark.py stands data/maize out/maize --gsd 0.0033
python tools/benchmark.py clicks data/maize --out out/clicks
python tools/benchmark.py counts runs/potato data/potato/west data/potato/east
python tools/benchmark.py plots runs/potato data/potato/east
python tools/benchmark.py count-intervals runs/maize
python tools/benchmark.py field runs/potato data/potato/east
python tools/benchmark.py table runs/potato data/potato/west/mosaic.tif ../before
python tools/benchmark.py finishing data/potato/west data/potato/east ../before --out out/finish
python tools/benchmark.py trial runs/student data/potato/west/mosaic.tif
python tools/benchmark.py large configs/peanut.yaml
python tools/benchmark.py segformer
python tools/benchmark.py members runs/peanut data/peanut/images/test
python tools/benchmark.py student runs/peanut runs/student
python tools/benchmark.py peers runs/unet data/peanut/images/test --python peers/bin/python
python tools/benchmark.py hectare runs/potato runs/student west/mosaic.tif --python peers/bin/python
python tools/benchmark.py runtimes runs/student
python tools/benchmark.py classes --count 200
python tools/benchmark.py busy configs/peanut.yaml runs/student west/mosaic.tif
python tools/benchmark.py training configs/peanut.yaml
"""

import os

import typer
from benchmarks.alignment import alignment, twenty
from benchmarks.clicks import clicks
from benchmarks.continuing import continuing
from benchmarks.datasets import datasets
from benchmarks.experts import experts
from benchmarks.fields import peers
from benchmarks.growth_traits import growth_traits
from benchmarks.hectare import busy, hectare, table, trial
from benchmarks.heights import heights
from benchmarks.intervals import count_intervals, intervals
from benchmarks.label_page import opening
from benchmarks.memory import classes
from benchmarks.other_flights import edges, flights
from benchmarks.plot_tables import counts, field, patchy, plots
from benchmarks.report_page import report
from benchmarks.runtimes import runtimes
from benchmarks.scales import gsd, large
from benchmarks.season import dates, season
from benchmarks.segformer import segformer
from benchmarks.stands import stands
from benchmarks.tiles import members, student
from benchmarks.training import training
from benchmarks.weak_labels import corrections, draft, finishing, strokes, walk, windows

app = typer.Typer(help=__doc__, no_args_is_help=True, pretty_exceptions_enable=False)
_QUALITY = datasets, intervals, season, experts, gsd, student, draft, strokes, corrections, windows
_PLOTS = stands, clicks, counts, plots, count_intervals, field, patchy, flights, edges, walk
_COST = (
    hectare,
    table,
    finishing,
    trial,
    opening,
    runtimes,
    classes,
    busy,
    large,
    segformer,
    members,
    peers,
    training,
)
_SEASON = alignment, twenty, continuing, dates, heights, growth_traits
for command in (*_QUALITY, *_PLOTS, *_SEASON, *_COST, report):
    app.command()(command)

if __name__ == "__main__":
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Or it reports its use to Microsoft.
    app()
