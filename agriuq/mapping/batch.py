"""Predicting on many inputs: their maps or, for a classifier, the table `predictions.csv`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from agriuq.calibration.guarantee import other_settings, require_errors
from agriuq.errors import ClusterError, UserError, abbreviate, printable
from agriuq.files import is_utf8, write_csv
from agriuq.geo.flight import Flight
from agriuq.geo.images import open_image
from agriuq.inference.loading import LoadOptions
from agriuq.locks import locked
from agriuq.mapping.forecast import DiskSpaceError, announce
from agriuq.mapping.inputs import choose_stems, require_own_stem, usable_stem
from agriuq.mapping.mapper import Mapper, MapSummary
from agriuq.mapping.staging import holding_maps, partial_folder, warn_of_outdated
from agriuq.progress import progress, say, warn
from agriuq.uncertainty import Prediction

TABLE = "predictions.csv"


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
    choose: Callable[[Mapper], Mapper],
) -> list[dict[str, Any]]:
    """Write the outputs for each file, and return its summary or, for a classifier, its row.

    `choose` may put a student in the place of the run.
    """
    predictor = options.load(run)
    bands = predictor.input_spec.check_band_numbers(bands)
    for note in predictor.notes:
        warn(note)
    if level is not None:
        require_errors(predictor).require_level(level)  # Refuse before the long work.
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
    local = choose(local)
    predictor = local.predictor
    if predictor.task == "classification":
        if scheduler is not None:
            raise UserError(
                f"{run} classifies whole photos, which have no blocks. Drop --scheduler."
            )
        with locked(out, f".{TABLE}.lock"):
            return _classify_inputs(local, files)
    mismatch = other_settings(predictor)
    if mismatch:
        warn(mismatch)
    with on_cluster(local, scheduler) as mapper:
        summaries = map_inputs(mapper, files)
    for stem in summaries:
        warn_of_outdated(out, stem)
    return [asdict(summary) for summary in summaries.values()]


@contextmanager
def on_cluster(mapper: Mapper, address: str | None) -> Iterator[Mapper]:
    """Yield the mapper, working on the Dask scheduler at `address` if there is one."""
    if address is None:
        yield mapper
        return
    from agriuq.mapping.dask_cluster import connect

    with connect(address) as cluster:
        yield replace(mapper, cluster=cluster)


def map_inputs(
    mapper: Mapper, inputs: Sequence[Path], wait: bool = False, stems: Sequence[str] | None = None
) -> dict[str, MapSummary]:
    """Write the maps of every input, and return the summaries by the stems of their files.

    Maps that are already up to date are kept. With `wait`, those that another command is using are
    waited for. A bad file stops no other: one `UserError` names all failures at the end.
    `stems` names the inputs' files, where that has been chosen already.
    """
    if not is_utf8(str(mapper.out.absolute())):
        raise UserError(
            f"The path {mapper.out.absolute()} is not UTF-8, so GDAL cannot write there. "
            "Rename the folder, or give another --out."
        )
    summaries: dict[str, MapSummary] = {}
    failures = []
    reused = 0
    named = list(zip(inputs, stems or choose_stems(inputs, mapper.out), strict=True))
    announced = False
    calibrated: dict[str, list[Path]] = {}
    with progress("Predicting", len(inputs)) as advance:
        for index, (path, stem) in enumerate(named):
            try:
                with holding_maps(mapper.out, stem, wait):
                    require_own_stem(path, mapper.out, stem)
                    flight = Flight.of(path)
                    own = mapper.for_flight(flight)
                    if own.calibration_note and own.predictor.calibration:
                        calibrated.setdefault(own.calibration_note, []).append(path)
                    for note in own.predictor.notes:
                        if note not in mapper.predictor.notes:
                            warn(f"{path}: {note}")
                    earlier = own.cached_summary(stem, flight)
                    if earlier:
                        reused += 1
                        advance(earlier=True)
                    elif not announced:
                        later = [
                            p for p, name in named[index + 1 :] if not mapper.saved_summary(name)
                        ]
                        announce(own, [path, *later], partial_folder(mapper.out, stem))
                        announced = True
                    summaries[stem] = earlier or own.write(flight, stem, advance)
            except (ClusterError, DiskSpaceError):
                raise
            except UserError as error:
                failures.append(str(error))
                continue
            if stem != usable_stem(path.stem):
                warn(f"{path} shares its name with another input: its maps are {stem}_*.")
            elif stem != path.stem:
                warn(f"{path} has a name that is too long or not UTF-8: its maps are {stem}_*.")
            for warning in summaries[stem].warnings:
                warn(f"{path}: {warning}")
    for note, (first, *more) in calibrated.items():
        say(f"{first}{f', like {len(more)} more,' if more else ''} {note}")
    if reused:
        of_photos = f" of {reused} photos" if len(inputs) > 1 else ""
        say(f"Reusing the maps in {mapper.out}{of_photos}.")
    if failures:
        done = [f"The other {len(summaries)} are in {mapper.out}."] if summaries else []
        raise UserError("\n".join(failures + done))
    return summaries


def _classify_inputs(mapper: Mapper, inputs: Sequence[Path]) -> list[dict[str, object]]:
    """Classify photos, and return the rows of the table that is written.

    A bad file stops no other, and is named at the end.
    """
    predictor, table = mapper.predictor, mapper.out / TABLE
    spec = predictor.input_spec
    rows = []
    failures = []
    with progress("Predicting", len(inputs)) as advance:
        for start in range(0, len(inputs), predictor.batch_size):
            batch = inputs[start : start + predictor.batch_size]
            squares = {}
            for path in batch:
                try:
                    with open_image(path, mapper.bands, spec, mapper.nodata) as source:
                        squares[path] = predictor.square(source, path)
                        for warning in source.warnings:
                            warn(f"{path}: {warning}")
                except UserError as error:
                    failures.append(str(error))
            results = predictor.classify(list(squares.values())) if squares else []
            for path, result in zip(squares, results, strict=True):
                rows.append(_row(mapper, path, result.prediction))
            advance(len(batch))
    if rows:
        write_csv(table, rows)
    ood_files = [row["file"] for row in rows if row.get("novel")]
    if ood_files:
        warn(
            f"{len(ood_files)} of {len(rows)} photos are unlike the training data "
            "(out-of-distribution), and their classes may be wrong even where the model is sure: "
            f"{abbreviate(ood_files, 3)}. See the column novel."
        )
    if failures:
        done = [f"The other {len(rows)} are in {table}."] if rows else []
        raise UserError("\n".join(failures + done))
    return rows


def _row(mapper: Mapper, path: Path, prediction: Prediction) -> dict[str, object]:
    """Return one photo's row of the table."""
    class_names = mapper.predictor.class_names
    row: dict[str, object] = {
        "file": printable(path.as_posix()),
        "class": class_names[prediction.classes],
    }
    scores = {name: float(value) for name, value in prediction.bands().items()}
    row |= {name: value for name, value in scores.items() if name != "novelty"}
    if mapper.probabilities:
        by_class = zip(class_names, prediction.probabilities.tolist(), strict=True)
        row |= {f"p_{name}": probability for name, probability in by_class}
    # These columns come last, so that the others keep their places in a run that lacks them.
    if prediction.novel is not None:
        row |= {"novelty": scores["novelty"], "novel": int(prediction.novel)}
    if prediction.review is not None:
        row["review"] = int(prediction.review)
    return row
