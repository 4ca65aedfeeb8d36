"""The training curves for TensorBoard, which accelerate's tracker writes into the run's folder."""

import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from agriuq.config.schema import Config
from agriuq.errors import require_extra
from agriuq.training.history import StepLog

FOLDER = "tensorboard"


def require_tensorboard(config: Config) -> None:
    """Raise `UserError` if the config asks for TensorBoard, and that is not installed."""
    if config.train.tensorboard:
        require_extra("tensorboard", "train.tensorboard", "tensorboard")


class TensorBoardLog:
    """A copy of a training's history in one event file, for the main process to write.

    It replaces the file of an interrupted attempt, and starts with the `history` that is resumed.
    So each step is there once, and the time axis has no gap for the interruption.
    """

    def __init__(self, run: Path, score: str, history: Sequence[StepLog]) -> None:
        from accelerate.tracking import TensorBoardTracker

        for earlier in (run / FOLDER).glob("events.out.tfevents.*"):
            earlier.unlink()
        self._score = f"val/{score}"
        self._began = time.time() - (history[-1].seconds if history else 0)
        self._steps = 0
        self._tracker: Any = TensorBoardTracker(FOLDER, run)
        self._tracker.start()
        self.update(history)

    def update(self, history: Sequence[StepLog]) -> None:
        """Write the steps of the history that are not written yet."""
        for record in history[self._steps :]:
            self._steps += 1
            values = {
                "train/loss": record.loss,
                "train/lr": record.lr,
                "train/head_lr": record.head_lr,
                "val/NLL": record.val_nll,
                self._score: record.val_score,
            }
            measured = {tag: value for tag, value in values.items() if not math.isnan(value)}
            self._tracker.log(measured, step=self._steps, walltime=self._began + record.seconds)

    def close(self) -> None:
        """Close the event file."""
        self._tracker.finish()
