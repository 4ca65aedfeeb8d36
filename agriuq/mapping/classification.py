"""Classifying photos into `predictions.csv`."""

from collections.abc import Sequence
from pathlib import Path

from agriuq.errors import UserError, abbreviate, printable
from agriuq.files import write_csv
from agriuq.geo.images import open_image
from agriuq.inference.predictor import Predictor
from agriuq.progress import progress, warn
from agriuq.uncertainty import Prediction

TABLE = "predictions.csv"


def classify_inputs(
    predictor: Predictor,
    inputs: Sequence[Path],
    out: Path,
    bands: Sequence[int] | None = None,
    probabilities: bool = False,
    nodata: float | None = None,
) -> list[dict[str, object]]:
    """Classify photos, and return the rows of the table that is written.

    A bad file stops no other, and is named at the end.
    """
    rows = []
    failures = []
    with progress("Predicting", len(inputs)) as advance:
        for start in range(0, len(inputs), predictor.batch_size):
            batch = inputs[start : start + predictor.batch_size]
            squares = {}
            for path in batch:
                try:
                    with open_image(path, bands, predictor.input_spec, nodata) as source:
                        squares[path] = predictor.square(source, path)
                        for warning in source.warnings:
                            warn(f"{path}: {warning}")
                except UserError as error:
                    failures.append(str(error))
            results = predictor.classify(list(squares.values())) if squares else []
            for path, result in zip(squares, results, strict=True):
                rows.append(_row(path, result.prediction, predictor.class_names, probabilities))
            advance(len(batch))
    if rows:
        write_csv(out / TABLE, rows)
    ood_files = [row["file"] for row in rows if row.get("novel")]
    if ood_files:
        warn(
            f"{len(ood_files)} of {len(rows)} photos are unlike the training data "
            "(out-of-distribution), and their classes may be wrong even where the model is sure: "
            f"{abbreviate(ood_files, 3)}. See the column novel."
        )
    if failures:
        done = [f"The other {len(rows)} are in {out / TABLE}."] if rows else []
        raise UserError("\n".join(failures + done))
    return rows


def _row(
    path: Path, prediction: Prediction, class_names: list[str], probabilities: bool
) -> dict[str, object]:
    """Return one photo's row of the table."""
    row: dict[str, object] = {
        "file": printable(path.as_posix()),
        "class": class_names[prediction.classes],
    }
    scores = {name: float(value) for name, value in prediction.bands().items()}
    row |= {name: value for name, value in scores.items() if name != "novelty"}
    if probabilities:
        by_class = zip(class_names, prediction.probabilities.tolist(), strict=True)
        row |= {f"p_{name}": probability for name, probability in by_class}
    # These columns come last, so that the others keep their places in a run that lacks them.
    if prediction.novel is not None:
        row |= {"novelty": scores["novelty"], "novel": int(prediction.novel)}
    if prediction.review is not None:
        row["review"] = int(prediction.review)
    return row
