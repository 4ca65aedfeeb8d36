"""The commands as functions: arguments in, files and a result out, and progress by callback.

Each function imports the heavy modules when it runs, after its quick checks. So `--help` is
instant, and a mistake is reported before the seconds that torch takes to load.
"""

from agriuq.api.field import layout
from agriuq.api.runs import calibrate, evaluate, predict, train

__all__ = ["calibrate", "evaluate", "layout", "predict", "train"]
