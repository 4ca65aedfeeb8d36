"""The options that all scoring commands share, and scoring one run with them."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agriuq.calibration.flights import calibrated_for
from agriuq.calibration.uncorrected_windows import require_corrected
from agriuq.config.parsing import Overrides
from agriuq.config.schema import Config
from agriuq.datasets.splits import SplitSelection
from agriuq.errors import UserError
from agriuq.evaluation.evaluate import evaluate
from agriuq.evaluation.page import write_report
from agriuq.evaluation.saved import Provenance, SavedEvaluation
from agriuq.inference.loading import load_with_config
from agriuq.inference.predictor import Predictor
from agriuq.locks import locked_report
from agriuq.progress import warn
from agriuq.run.data import choose_images, reconfigure
from agriuq.run.saved_run import Run


@dataclass(frozen=True)
class EvaluationOptions:
    """The split, config overrides, precision and device with which a run is scored."""

    split: str
    overrides: Overrides = ()
    precision: str = "auto"
    device: str = "auto"

    def score(self, run: Run, out: Path, reuse: bool = False) -> SavedEvaluation:
        """Score the run, and write `metrics.json`, `tallies.npz` and `report.html` to `out`.

        With `reuse`, an evaluation in `out` is returned as it is if the run, the settings and the
        data files have not changed since.
        """
        run, config, selection = self.choose(run)
        provenance = Provenance.of(run, config, self.precision, selection)
        if reuse:
            with suppress(UserError):
                earlier = SavedEvaluation.read(out)
                if earlier.provenance.digest == provenance.digest:
                    return earlier
        predictor = self.predictor(run, config)
        with locked_report(out):
            evaluation = evaluate(predictor, selection)
            write_report(out / "report.html", evaluation)
            scored = SavedEvaluation(provenance, evaluation.metrics, evaluation.tallies)
            scored.write(out)
        return scored

    def metrics(self, run: Run) -> dict[str, Any]:
        """Score the run, and return the content of `metrics.json` without writing anything."""
        run, config, selection = self.choose(run)
        return evaluate(self.predictor(run, config), selection).metrics

    def choose(self, run: Run) -> tuple[Run, Config, SplitSelection]:
        """Return the run with its images' calibration, its overridden config, and those images.

        Any notes on the choice of images are printed as warnings. Check windows that nobody has
        corrected raise `UserError`.
        """
        config = reconfigure(run, self.overrides)
        selection = choose_images(run, config, self.split.lower())
        for note in selection.notes:
            warn(note)
        require_corrected(config.data, selection, lambda: self.predictor(run, config))
        return calibrated_for(run, selection.samples), config, selection

    def predictor(self, run: Run, config: Config, backend: str = "auto") -> Predictor:
        """Load the run for prediction with `config`, at these options' precision and device."""
        return load_with_config(run, config, self.precision, self.device, backend)
