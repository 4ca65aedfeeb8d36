"""Classifying photos into `predictions.csv`."""

from collections.abc import Sequence
from pathlib import Path

from agriuq.errors import UserError, abbreviate
from agriuq.files import write_csv
from agriuq.geo.images import open_image
from agriuq.inference.predictor import Predictor
from agriuq.progress import progress, warn

TABLE = "predictions.csv"


def classify_inputs(
    predictor: Predictor,
    inputs: Sequence[Path],
    out: Path,
    bands: Sequence[int] | None = None,
    probabilities: bool = False,
) -> list[dict[str, object]]:
    """Classify photos, and return the rows of the table that is written.

    A bad file stops no other, and is named at the end.
    """
    names, rows, failures = predictor.class_names, [], []
    with progress("Predicting", len(inputs)) as advance:
        for start in range(0, len(inputs), predictor.batch_size):
            batch, squares = inputs[start : start + predictor.batch_size], {}
            for path in batch:
                try:
                    with open_image(path, bands, predictor.input_spec) as source:
                        squares[path] = predictor.square(source, path)
                        for warning in source.warnings:
                            warn(f"{path}: {warning}")
                except UserError as error:
                    failures.append(str(error))
            results = predictor.classify(list(squares.values())) if squares else []
            for path, found in zip(squares, (r.prediction for r in results), strict=True):
                row: dict[str, object] = {"file": path.as_posix(), "class": names[found.classes]}
                levels = {name: float(value) for name, value in found.bands().items()}
                row |= {name: value for name, value in levels.items() if name != "novelty"}
                if probabilities:
                    shares = zip(names, found.probabilities.tolist(), strict=True)
                    row |= {f"p_{name}": share for name, share in shares}
                # Last, so that the other columns are where they are in a run without these.
                if found.novel is not None:
                    row |= {"novelty": levels["novelty"], "novel": int(found.novel)}
                if found.review is not None:
                    row["review"] = int(found.review)
                rows.append(row)
            advance(len(batch))
    if rows:
        write_csv(out / TABLE, rows)
    if novel := [row["file"] for row in rows if row.get("novel")]:
        warn(
            f"{len(novel)} of {len(rows)} photos are unlike the training data, and their classes "
            f"may be wrong even where the model is sure: {abbreviate(novel, 3)}. See the column novel."
        )
    if failures:
        done = [f"The other {len(rows)} are in {out / TABLE}."] if rows else []
        raise UserError("\n".join(failures + done))
    return rows
