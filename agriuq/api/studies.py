"""Scoring a run: `evaluate`, `robustness` and `ood`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agriuq.api.arguments import (
    GivenNames,
    GivenOverrides,
    StrPath,
    as_list,
    as_overrides,
    public_call,
    require_whole,
    to_json_types,
)
from agriuq.progress import ProgressCallback


@public_call
def evaluate(
    run: StrPath,
    out: StrPath | None = None,
    *,
    split: str = "test",
    calibrators: GivenNames | None = None,
    overrides: GivenOverrides = None,
    precision: str = "auto",
    device: str = "auto",
    nodata: float | None = None,
    progress: ProgressCallback | None = None,
) -> dict[str, Any]:
    """Score a run on labelled images.

    Args:
        run: The folder that `train` wrote.
        out: The folder for `metrics.json` and `report.html`. In Python, None writes nothing.
        split: The images to score: `train`, `val` or `test`, for which `val` may stand in.
        calibrators: The post-hoc calibrators to fit on `val` and compare: `all`, or some of
            `temperature`, `vector`, `dirichlet` and `local_temperature`.
        overrides: Values for `data.*`, `predict.*` and `model.weights`.
        precision: The arithmetic: `auto`, `fp32`, `bf16` or `int8`.
        device: Where to compute: `auto`, `cpu`, `mps`, `cuda` or `cuda:N`.
        nodata: The value of all bands in an empty pixel. With -1, a flat border counts as field.
        progress: A function that gets each `ProgressEvent`, in place of stderr.

    Returns:
        The content of `metrics.json`. For a run with centres, its `count` scores the counts.

    Raises:
        UserError: If the run or the images are missing or damaged, or have other classes.

    Example:
        >>> agriuq.evaluate("runs/field", overrides={"data.root": "other_field"})["miou"]
    """
    from agriuq.evaluation.options import EvaluationOptions
    from agriuq.run.saved_run import Run

    options = EvaluationOptions(
        split, as_overrides(overrides, nodata), precision, device, as_list(calibrators)
    )
    saved = Run.open(Path(run))
    metrics = options.metrics(saved) if out is None else options.score(saved, Path(out)).metrics
    return dict(to_json_types(metrics))


@public_call
def robustness(
    run: StrPath,
    *,
    out: StrPath,
    quick: bool = False,
    shifts: GivenNames | Mapping[str, Any] | None = None,
    images: int | None = None,
    seed: int = 0,
    split: str = "test",
    calibrators: GivenNames | None = None,
    overrides: GivenOverrides = None,
    precision: str = "auto",
    device: str = "auto",
    progress: ProgressCallback | None = None,
) -> list[dict[str, Any]]:
    """Score a run under distribution shift, such as other light, blur and noise.

    Args:
        run: The folder that `train` wrote.
        out: The folder for `robustness.csv` and its report. An interrupted study there is resumed.
        quick: Whether to test only three severities, on crops of a few images.
        shifts: The shifts to test, such as `blur,shadows`, or one at its own levels, as
            `blur=1,2,3` or, in Python, in a dict. The default is the 16 usual ones.
        images: The largest number of images to use. The subset is the same every time.
        seed: The seed of the random alterations.
        split: The images to score: `train`, `val` or `test`, for which `val` may stand in.
        calibrators: The post-hoc calibrators to fit on `val` and compare: `all`, or some of
            `temperature`, `vector`, `dirichlet` and `local_temperature`.
        overrides: Values for `data.*`, `predict.*` and `model.weights`.
        precision: The arithmetic: `auto`, `fp32`, `bf16` or `int8`.
        device: Where to compute: `auto`, `cpu`, `mps`, `cuda` or `cuda:N`.
        progress: A function that gets each `ProgressEvent`, in place of stderr.

    Returns:
        A dict for each row of `robustness.csv`: the clean images, then each shift and severity.

    Raises:
        UserError: If a shift or a level is unknown, or the run or its images cannot be read.

    Example:
        >>> clean, *blurred = agriuq.robustness("runs/field", out="out/shifts", shifts=["blur"])
        >>> blurred[-1]["miou"] / clean["miou"]
    """
    images, seed = _check_sampling(images, seed)

    from agriuq.evaluation.options import EvaluationOptions
    from agriuq.evaluation.robustness.study import study_robustness
    from agriuq.evaluation.robustness.suite import ShiftSuite
    from agriuq.locks import locked_report
    from agriuq.run.saved_run import Run

    given = shifts if isinstance(shifts, Mapping) else as_list(shifts)
    suite = ShiftSuite.from_options(given, images, seed, quick)
    options = EvaluationOptions(
        split, as_overrides(overrides), precision, device, as_list(calibrators)
    )
    with locked_report(Path(out)):
        results = study_robustness(Run.open(Path(run)), suite, Path(out), options)
    return [row | {"level": row["level"] or None} for row in results.rows]


@public_call
def ood(
    run: StrPath,
    *,
    out: StrPath,
    foreign: StrPath | None = None,
    images: int | None = None,
    seed: int = 0,
    split: str = "test",
    overrides: GivenOverrides = None,
    precision: str = "auto",
    device: str = "auto",
    progress: ProgressCallback | None = None,
) -> dict[str, Any]:
    """Score how well a run detects out-of-distribution (OOD) images and plants.

    Args:
        run: The folder that `train` wrote.
        out: The folder for `ood.json` and its report. Results there are kept if still valid.
        foreign: A folder of OOD photos. If it holds `images/` and `masks/`, GrowliFlower-L or
            BUTom21, OOD pixels are scored too: in those photos, and pasted into the run's images.
        images: The largest number of images to use of each kind.
        seed: The seed of the pasting.
        split: The images to score: `train`, `val` or `test`, for which `val` may stand in.
        overrides: Values for `data.*`, `predict.*` and `model.weights`.
        precision: The arithmetic: `auto`, `fp32`, `bf16` or `int8`.
        device: Where to compute: `auto`, `cpu`, `mps`, `cuda` or `cuda:N`.
        progress: A function that gets each `ProgressEvent`, in place of stderr.

    Returns:
        The content of `ood.json`. Its `image`, `foreign_pixel`, `pixel` and `held_out` hold each
        score's metrics.

    Raises:
        UserError: If there is neither `foreign` nor a held-out class, or an image is damaged.

    Example:
        >>> agriuq.ood("runs/field", out="out/ood", foreign="other_crop")["image"]["novelty"]
    """
    images, seed = _check_sampling(images, seed)

    from agriuq.evaluation.ood.study import study_ood
    from agriuq.evaluation.options import EvaluationOptions
    from agriuq.locks import locked_report
    from agriuq.run.saved_run import Run

    folder = None if foreign is None else Path(foreign)
    options = EvaluationOptions(split, as_overrides(overrides), precision, device)
    with locked_report(Path(out)):
        results = study_ood(Run.open(Path(run)), folder, Path(out), options, images, seed)
    return dict(to_json_types(results))


def _check_sampling(images: int | None, seed: int) -> tuple[int | None, int]:
    """Return a study's number of images and its seed, unless either is out of range."""
    count = None if images is None else require_whole("--images", images, 1)
    return count, require_whole("--seed", seed, 0)
