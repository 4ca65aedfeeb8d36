"""The work of `predict`: from a run and a list of files to their maps, or to a table."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from agriuq.calibration.guarantee import other_settings, require_errors
from agriuq.errors import UserError
from agriuq.inference.loading import LoadOptions
from agriuq.locks import locked
from agriuq.mapping.batch import map_inputs, on_cluster
from agriuq.mapping.classification import TABLE, classify_inputs
from agriuq.mapping.mapper import Mapper
from agriuq.mapping.outdated import warn_of_outdated
from agriuq.progress import warn


def predict_files(
    run: Path,
    files: Sequence[Path],
    out: Path,
    options: LoadOptions,
    *,
    probabilities: bool,
    compact: bool,
    bands: Sequence[int] | None,
    nodata: float | None,
    level: float | None,
    scheduler: str | None,
) -> list[dict[str, Any]]:
    """Write the outputs for each file, and return its summary or, for a classifier, its row."""
    predictor = options.load(run)
    bands = predictor.input_spec.check_band_numbers(bands)
    for note in predictor.notes:
        warn(note)
    if level is not None:
        require_errors(predictor).conformal.quantiles(level)  # Refuse before the long work.
    if predictor.task == "classification":
        if scheduler is not None:
            raise UserError(
                f"{run} classifies whole photos, which have no blocks. Drop --scheduler."
            )
        with locked(out, f".{TABLE}.lock"):
            return classify_inputs(predictor, files, out, bands, probabilities, nodata)
    local = Mapper(
        predictor,
        out,
        probabilities,
        bands,
        level=level or Mapper.level,
        nodata=nodata,
        compact=compact,
        options=options,
    )
    mismatch = other_settings(predictor)
    if mismatch:
        warn(mismatch)
    with on_cluster(local, scheduler) as mapper:
        summaries = map_inputs(mapper, files)
    for stem in summaries:
        warn_of_outdated(out, stem)
    return [asdict(summary) for summary in summaries.values()]
