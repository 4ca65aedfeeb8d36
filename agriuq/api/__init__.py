"""The commands as functions: arguments in, files and a result out, and progress by callback.

Each function imports the heavy modules when it runs, after its quick checks. So `--help` is
instant, and a mistake is reported before the seconds that torch takes to load.
"""

from agriuq.api.comparisons import compare, sweep
from agriuq.api.experiments import experiment
from agriuq.api.field import layout, plots, scout, spray
from agriuq.api.runs import calibrate, distill, predict, train
from agriuq.api.studies import evaluate, ood, robustness

__all__ = [
    "calibrate",
    "compare",
    "distill",
    "evaluate",
    "experiment",
    "layout",
    "ood",
    "plots",
    "predict",
    "robustness",
    "scout",
    "spray",
    "sweep",
    "train",
]
