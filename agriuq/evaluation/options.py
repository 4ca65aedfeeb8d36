"""The options that all scoring commands share, and scoring one run with them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agriuq.calibration.calibrators.fitting import CalibratorPlan, FittedCalibrators
from agriuq.calibration.calibrators.table import choose_calibrators
from agriuq.calibration.flights import calibrated_for
from agriuq.calibration.uncorrected_windows import require_corrected
from agriuq.config.parsing import Overrides
from agriuq.config.schema import Config
from agriuq.datasets.splits import SplitSelection
from agriuq.digests import digest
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
    """The split, config overrides, precision, device and calibrators with which a run is scored."""

    split: str
    overrides: Overrides = ()
    precision: str = "auto"
    device: str = "auto"
    calibrators: Sequence[str] = ()
    """The calibrators to fit on `val` and score beside the run, as `--calibrators` names them."""
    _fitted: dict[str, FittedCalibrators] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )
    """The calibrators that these options have fitted, by their `Provenance.fitted_on`."""

    def __post_init__(self) -> None:
        choose_calibrators(self.calibrators)  # A typo shows before a sweep trains anything.

    def score(self, run: Run, out: Path, reuse: bool = False) -> SavedEvaluation:
        """Score the run, and write `metrics.json`, `tallies.npz` and `report.html` to `out`.

        With `reuse`, an evaluation in `out` is returned as it is if the run, the settings and the
        data files have not changed since.
        """
        run, config, selection = self.choose(run)
        provenance = self.provenance(run, config, selection)
        if reuse:
            with suppress(UserError):
                earlier = SavedEvaluation.read(out)
                if earlier.provenance.digest == provenance.digest:
                    return earlier
        predictor = self.predictor(run, config)
        with locked_report(out):
            calibrators = self.fit_calibrators(predictor, config, selection)
            evaluation = evaluate(predictor, selection, calibrators=calibrators)
            write_report(out / "report.html", evaluation)
            scored = SavedEvaluation(provenance, evaluation.metrics, evaluation.tallies)
            scored.write(out)
        return scored

    def metrics(self, run: Run) -> dict[str, Any]:
        """Score the run, and return the content of `metrics.json` without writing anything."""
        run, config, selection = self.choose(run)
        predictor = self.predictor(run, config)
        calibrators = self.fit_calibrators(predictor, config, selection)
        return evaluate(predictor, selection, calibrators=calibrators).metrics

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

    def provenance(self, run: Run, config: Config, selection: SplitSelection) -> Provenance:
        """Return the provenance of scoring a selection with these options and their calibrators."""
        provenance = Provenance.of(run, config, self.precision, selection)
        plan = self._plan_calibrators(run, config, selection)
        if plan:
            provenance.calibrators = list(plan.names)
            provenance.fitted_on = self._fitted_on(run, config, plan)
            provenance.notes.append(plan.note)
        return provenance

    def fit_calibrators(
        self, predictor: Predictor, config: Config, selection: SplitSelection
    ) -> FittedCalibrators | None:
        """Return the calibrators with which to score a selection, or None if none is asked for.

        They are fitted once for a run, however many evaluations these options make of it.
        """
        plan = self._plan_calibrators(predictor.run, config, selection)
        if not plan:
            return None
        key = self._fitted_on(predictor.run, config, plan)
        if key not in self._fitted:
            self._fitted[key] = plan.fit(predictor)
            for note in self._fitted[key].notes:
                warn(note)
        return self._fitted[key]

    def _plan_calibrators(
        self, run: Run, config: Config, scored: SplitSelection
    ) -> CalibratorPlan | None:
        """Choose the calibrators and the images to fit them on, or return None without any."""
        names = choose_calibrators(self.calibrators, run.task)
        if not names:
            return None
        try:
            validation = choose_images(run, config, "val")
        except UserError as error:
            raise UserError(
                f"--calibrators are fitted on val, which {config.data.root} cannot give. Mend "
                f"that, or leave the option out. Scoring val would say: {error}"
            ) from error
        require_corrected(config.data, validation, lambda: self.predictor(run, config))
        return CalibratorPlan.of(names, validation, scored)

    def _fitted_on(self, run: Run, config: Config, plan: CalibratorPlan) -> str:
        """Return a digest of the run, the settings and the files that a plan's fits follow from."""
        folds = (SplitSelection("val", samples) for samples in plan.folds)
        return digest(folds=[Provenance.of(run, config, self.precision, f).digest for f in folds])
