"""The measures that a comparison's tables and figures show, with their titles and formats."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from agriuq.evaluation.compare.summary import HARM_SCORES, SHIFTED
from agriuq.evaluation.robustness.suite import CLEAN

HIGHER, LOWER = 1, -1


@dataclass(frozen=True)
class Measure:
    """A metric in one condition, as a table's column or a figure's panel shows it."""

    metric: str
    title: str
    better: int = 0
    """Whether `HIGHER` or `LOWER` is better, or 0 if the settings are not judged by it."""
    show: Callable[[float], str] = "{:.4f}".format
    condition: str = CLEAN

    @property
    def key(self) -> str:
        """The name under which a published figure is given, such as `miou` or `shifted.miou`."""
        return self.metric if self.condition == CLEAN else f"{self.condition}.{self.metric}"

    def under(self, condition: str) -> "Measure":
        """Return the same measure in another condition."""
        return replace(self, condition=condition)

    def show_signed(self, difference: float) -> str:
        """Format a difference, with its sign."""
        return ("-" if difference < 0 else "+") + self.show(abs(difference))

    def verdict(self, difference: float) -> str:
        """Return whether a difference from the reference is `better` or `worse`."""
        return "better" if difference * self.better > 0 else "worse"


def _with_si_prefix(value: float, unit: str = "") -> str:
    """Format a number with an SI prefix, such as `1.5 MB`."""
    power = min((len(str(round(value))) - 1) // 3, 4)
    return f"{value / 1000**power:.4g} {['', 'k', 'M', 'G', 'T'][power]}{unit}".rstrip()


def _bytes(value: float) -> str:
    return _with_si_prefix(value, "B")


_TWO_DECIMALS, _THREE_DECIMALS = "{:.2f}".format, "{:.3f}".format
_COUNT = "{:.3g}".format

MIOU = Measure("miou", "mIoU", HIGHER, _THREE_DECIMALS)
ACCURACY = Measure("accuracy", "accuracy", HIGHER, _THREE_DECIMALS)
MACRO_F1 = Measure("macro_f1", "macro-F1", HIGHER, _THREE_DECIMALS)
NLL = Measure("nll", "NLL", LOWER)
BRIER = Measure("brier", "Brier", LOWER)
ERROR_AUROC = Measure("error_auroc", "error AUROC", HIGHER, _THREE_DECIMALS)
ECE = Measure("ece", "ECE", LOWER)
FOREGROUND_ECE = Measure("foreground.ece", "foreground ECE", LOWER)
TOTAL = Measure("uncertainty.total", "total uncertainty")
COUNT_MAE = Measure("count.mae", "count MAE", LOWER, _TWO_DECIMALS)
COUNT_RMSE = Measure("count.rmse", "count RMSE", LOWER, _TWO_DECIMALS)
PRECISION = Measure("count.precision", "precision", HIGHER, _THREE_DECIMALS)
RECALL = Measure("count.recall", "recall", HIGHER, _THREE_DECIMALS)
PLANT_F1 = Measure("count.f1", "plant F1", HIGHER, _THREE_DECIMALS)
COUNTS = (
    COUNT_MAE,
    COUNT_RMSE,
    Measure("count.bias", "bias", 0, _TWO_DECIMALS),
    PLANT_F1,
    Measure("count.interval_coverage", "intervals that hold", 0, "{:.0%}".format),
    Measure("count.interval_width", "interval width", 0, "{:.1f}".format),
)

QUALITY = {"segmentation": MIOU, "counting": COUNT_MAE, "classification": ACCURACY}
"""The main score of each `Comparison.subject`."""
HEADLINES = {
    "counting": (COUNT_MAE, COUNT_RMSE, PRECISION, RECALL, PLANT_F1),
    "segmentation": (MIOU, NLL, ECE, FOREGROUND_ECE, ERROR_AUROC),
    "classification": (ACCURACY, MACRO_F1, NLL, ECE, ERROR_AUROC),
}
"""The scores of each subject that are plotted, and listed for single runs."""
CALIBRATION = (
    ECE,
    Measure("ace", "ACE", LOWER),
    Measure("mce", "MCE", LOWER),
    Measure("mace", "MACE", LOWER),
    FOREGROUND_ECE,
)
HARM_AUROCS = tuple(
    Measure(f"harm_auroc.{band}", band, HIGHER, _THREE_DECIMALS, SHIFTED) for band in HARM_SCORES
)
HARMFUL = Measure("harmful", "harmful flights", 0, _COUNT, SHIFTED)
TRAINING_COST = (
    Measure("trained_parameters", "trained parameters", 0, _with_si_prefix),
    Measure("total_parameters", "all parameters", 0, _with_si_prefix),
    Measure("disk_bytes", "on disk", 0, _bytes),
    Measure("training_seconds", "training (min)", 0, lambda seconds: f"{seconds / 60:.1f}"),
)
PREDICTION_COST = (
    Measure("flops", "FLOPs", 0, _with_si_prefix),
    Measure("latency_seconds", "latency (ms)", 0, lambda seconds: f"{1000 * seconds:.0f}"),
    Measure("peak_memory_bytes", "memory", 0, _bytes),
)
DIVERSITY = (
    Measure("members", "members", 0, _COUNT),
    Measure("disagreement", "disagreement", 0, "{:.2%}".format),
    Measure("intruder_dimensions", "intruder dimensions", 0, "{:.2f}".format),
)
OOD_EXPERIMENTS = {
    "image": "OOD images",
    "foreign_pixel": "OOD pixels in foreign images",
    "pixel": "OOD pixels of pasted plants (synthetic)",
    "held_out": "Held-out class",
}
"""The title of each experiment of `ood.json`."""
OOD_METRICS = {
    "auroc": "AUROC",
    "aupr": "AUPR",
    "fpr95": "FPR95",
    "siou": "sIoU",
    "ppv": "PPV",
    "mean_f1": "mean F1",
}
_OOD_SCORES = ("novelty", "ddu", "epistemic", "total", "confidence")


def ood_measures(foreign: str, experiment: str, metric: str) -> list[Measure]:
    """Return one metric of an OOD experiment, for each of the scores that can detect."""
    better = LOWER if metric == "fpr95" else HIGHER
    return [
        Measure(f"{experiment}.{score}.{metric}", score, better, _THREE_DECIMALS, foreign)
        for score in _OOD_SCORES
    ]
