"""What a training has done so far: `log.csv`, `curves.png`, and the checkpoint to resume from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.ticker import NullFormatter, StrMethodFormatter
from safetensors import SafetensorError
from safetensors.torch import load
from torch import Tensor

from agriuq.errors import UserError
from agriuq.files import write_text
from agriuq.methods.schedules import Cycle
from agriuq.reporting.figures import new_figure, save_png
from agriuq.reporting.painting import ACCENT, MUTED
from agriuq.run.manifest import Manifest
from agriuq.run.networks import write_tensors


class StepLog(NamedTuple):
    """One step's loss and learning rates, with the seconds of training up to its end."""

    loss: float
    lr: float
    head_lr: float
    seconds: float
    val_nll: float = math.nan
    """The NLL on the crops of `val` after this step, or NaN if they were not scored then."""
    val_score: float = math.nan
    """The mIoU on those crops or, in classification, the accuracy."""


def score_name(manifest: Manifest) -> str:
    """Return the name of a run's `val_score`. With points alone, it scores only their markers."""
    if manifest.config.task == "classification":
        return "accuracy"
    return "mIoU" if manifest.has_cover else "marker mIoU"


def write_log(path: Path, history: Sequence[StepLog], cycles: Sequence[Cycle]) -> None:
    """Write `log.csv`, with a row for each step that is done."""
    lines = [",".join(["step", "cycle", "policy", *StepLog._fields])]
    for number, cycle in enumerate(cycles, start=1):
        for step, record in zip(cycle.steps, history[cycle.steps.start :], strict=False):
            values = ",".join("" if math.isnan(value) else f"{value:.6g}" for value in record)
            lines.append(f"{step + 1},{number},{cycle.policy},{values}")
    write_text(path, "\n".join(lines) + "\n")


def draw_curves(
    path: Path, history: Sequence[StepLog], cycles: Sequence[Cycle], score: str
) -> None:
    """Save a PNG of the loss, the validation and the learning rates, with the cycles marked.

    `score` is the run's `score_name`.
    """
    loss, lr, head_lr, _, val_nll, val_score = np.array(history).T
    steps = np.arange(1, len(loss) + 1)
    window = np.ones(max(1, len(loss) // 40))
    smooth = np.convolve(loss, window, "same") / np.convolve(np.ones_like(loss), window, "same")
    scored = np.isfinite(val_nll)
    curves = {"val NLL": val_nll, f"val {score}": val_score} if scored.any() else {}
    with new_figure(9, 5.5 + 1.2 * len(curves)) as figure:
        ratios = [3, *(1.5 for _ in curves), 2]
        above, *between, below = figure.subplots(len(ratios), sharex=True, height_ratios=ratios)
        for axes, (title, values) in zip(between, curves.items(), strict=True):
            axes.plot(steps[scored], values[scored], color=ACCENT, marker="o", markersize=4)
            axes.set(ylabel=title)
        above.plot(steps, loss, color=MUTED, alpha=0.4, linewidth=0.7, label="each step")
        above.plot(steps, smooth, color=ACCENT, label="running mean")
        above.set(ylabel="training loss", xlim=(0, 1.01 * len(loss)), ylim=(0, None))
        above.legend(loc="upper center", frameon=True, framealpha=1, edgecolor="none")
        below.plot(steps, head_lr, color=MUTED, label="new layers")
        below.plot(steps, lr, color=ACCENT, label="adapters or pretrained weights")
        below.set(xlabel="step", ylabel="learning rate", yscale="log")
        below.yaxis.set(
            major_formatter=StrMethodFormatter("{x:.0e}"), minor_formatter=NullFormatter()
        )
        below.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
        repeats_policy = len(cycles) > 1 and len({cycle.policy for cycle in cycles}) == 1
        for cycle in cycles:
            if cycle.members:
                for axes in figure.axes:
                    axes.axvline(cycle.steps.stop, color=MUTED, linestyle=":")
            if len(cycles) <= 8:
                title = _describe_cycle(cycle) + ("" if repeats_policy else f"\n{cycle.policy}")
                middle = (cycle.steps.start + cycle.steps.stop) / 2
                place = above.get_xaxis_transform()
                above.text(middle, 1.02, title, ha="center", transform=place)
        save_png(figure, path)


def _describe_cycle(cycle: Cycle) -> str:
    if not cycle.members:
        return "warm-up"
    if len(cycle.members) == 1:
        return f"member {cycle.members.start + 1}"
    return f"{len(cycle.members)} members"


@dataclass
class TrainingCheckpoint:
    """The trained tensors, the optimiser's state and the log of an unfinished training."""

    path: Path
    history: list[StepLog] = field(default_factory=list)
    """A record for each step that is done."""
    _state: dict[str, Tensor] = field(default_factory=dict)

    @classmethod
    def open(cls, path: Path) -> "TrainingCheckpoint":
        """Read the checkpoint at `path`, or return an empty one if there is no such file."""
        if not path.is_file():
            return cls(path)
        try:
            state = load(path.read_bytes())
        except SafetensorError as error:
            raise UserError(f"{path} is damaged. Delete it, and --resume starts over.") from error
        history = [StepLog(*row) for row in state.pop("history").tolist()]
        return cls(path, history, state)

    def save(self, tensors: dict[str, Tensor], optimizer: torch.optim.Optimizer) -> None:
        """Write the tensors, the optimiser's state and the history to the file."""
        moments = {
            f"optimizer/{index}/{name}": value
            for index, state in optimizer.state_dict()["state"].items()
            for name, value in state.items()
        }
        history = torch.tensor(self.history, dtype=torch.float64)
        write_tensors(self.path, tensors | moments | {"history": history})

    @torch.no_grad()
    def restore(self, tensors: dict[str, Tensor], optimizer: torch.optim.Optimizer) -> None:
        """Copy the state that `open` read into the tensors and the optimiser.

        This uses the state up, so it works only once.
        """
        for key, tensor in tensors.items():
            tensor.copy_(self._state.pop(key))
        moments: dict[int, dict[str, Tensor]] = {}
        while self._state:
            key, value = self._state.popitem()
            _, index, name = key.split("/")
            moments.setdefault(int(index), {})[name] = value.clone()
        optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
