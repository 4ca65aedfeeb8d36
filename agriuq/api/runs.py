"""Making a run and using it: `train`, `calibrate`, `distill`, `predict` and `export`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agriuq.api.arguments import (
    GivenConfig,
    GivenOverrides,
    StrPath,
    StrPaths,
    as_overrides,
    as_paths,
    public_call,
    read_settings,
    to_json_types,
)
from agriuq.errors import UserError, check_nodata, match_name, require_extra, require_fraction
from agriuq.progress import ProgressCallback, say, warn

if TYPE_CHECKING:
    from agriuq.inference.export import FrameGraph

MIN_MEGAPIXELS = 0.01


@public_call
def train(
    config: GivenConfig,
    out: StrPath,
    *,
    overrides: GivenOverrides = None,
    resume: bool = False,
    from_run: StrPath | None = None,
    device: str = "auto",
    nodata: float | None = None,
    progress: ProgressCallback | None = None,
) -> Path:
    """Train an ensemble on labelled images, and save it as a run.

    Args:
        config: A YAML file or, in Python, a dict with the same keys, which is not changed.
        out: The folder for the run. A run that is already there is never overwritten.
        overrides: Values for dotted config keys, such as `train.steps`.
        resume: Whether to continue an interrupted run in `out`. A finished one is left as it is.
        from_run: A finished run to continue on the config's data, mostly in fewer steps. It is
            not changed.
        device: Where to compute: `auto`, `cpu`, `mps`, `cuda` or `cuda:N`.
        nodata: The value of all bands in an empty pixel. With -1, a flat border counts as field.
        progress: A function that gets each `ProgressEvent`, in place of stderr.

    Returns:
        The run's folder, which the other functions and `load` take.

    Raises:
        UserError: If the config or the data has a mistake, or `out` holds another run.

    Example:
        >>> run = agriuq.train("field.yaml", "runs/field", overrides={"train.steps": 200})
    """
    from agriuq.config.parsing import flatten, validate

    settings, source = read_settings(config, as_overrides(overrides, nodata))
    validate(settings, source)

    from agriuq.run.saved_run import Run

    parent = None if from_run is None else Run.open(Path(from_run))

    from agriuq.methods.defaults import resolve
    from agriuq.training.continuing import continued_config
    from agriuq.training.distributed import join_processes
    from agriuq.training.train import train as train_run

    resolved = continued_config(settings, source, parent) if parent else resolve(settings, source)
    user_keys = flatten(settings)
    with join_processes(device) as (processes, device):
        run = train_run(
            resolved,
            Path(out),
            resume,
            device,
            processes=processes,
            user_keys=user_keys,
            parent=parent,
        )
        return run.path


@public_call
def calibrate(
    run: StrPath,
    *,
    accuracy: float = 0.99,
    plant_accuracy: float | None = None,
    undo: bool = False,
    overrides: GivenOverrides = None,
    precision: str = "auto",
    device: str = "auto",
    nodata: float | None = None,
    progress: ProgressCallback | None = None,
) -> dict[str, Any]:
    """Calibrate a run on its validation images, and store the result in the run.

    It fits temperature scaling, the threshold above which a pixel is marked for review, and the
    conformal guarantees of canopy cover intervals and spray maps. The weights stay as they are.
    Each flight gets its own calibration, which is left alone if nothing of it has changed.

    Args:
        run: The folder that `train` wrote.
        accuracy: The accuracy wanted of the pixels that are not marked for review, in 0–1.
        plant_accuracy: The same for those of them that are labelled or predicted as plants, with 0
            for no such target. The default is 0.95, or less where `accuracy` is below 0.99.
        undo: Whether to remove all the run's calibrations instead, with their remembered keys.
        overrides: Values for `data.*`, `predict.*` and `model.weights`.
        precision: The arithmetic: `auto`, `fp32`, `bf16` or `int8`.
        device: Where to compute: `auto`, `cpu`, `mps`, `cuda` or `cuda:N`.
        nodata: The value of all bands in an empty pixel. With -1, a flat border counts as field.
        progress: A function that gets each `ProgressEvent`, in place of stderr.

    Returns:
        The `calibration` of the run's `agriuq.json`, such as `temperature` and `review_fraction`.
        Its `before` and `after` hold the validation `nll`, `ece` and `foreground_ece`, and
        `counts` each counted class's errors. These are the last flight's. `by_flight` lists the
        same for each flight, with whether it is `unchanged`. After `undo`, it is empty.

    Raises:
        UserError: If the run or its validation images are missing or damaged.

    Example:
        >>> agriuq.calibrate("runs/field")["temperature"]
    """
    if not 0 < accuracy <= 1:
        raise UserError(f"--accuracy {accuracy:g} is not a fraction in 0–1. For 99%, write 0.99.")
    if not 0 <= (plant_accuracy or 0) <= 1:
        raise UserError(f"--plant-accuracy {plant_accuracy} is not in 0–1. For 95%, write 0.95.")

    from agriuq.calibration.calibrate import calibrate as calibrate_run
    from agriuq.calibration.calibrate import uncalibrate
    from agriuq.calibration.review import ReviewTargets
    from agriuq.run.saved_run import Run

    saved = Run.open(Path(run))
    if undo:
        uncalibrate(saved)
        return {}
    targets, changes = ReviewTargets.of(accuracy, plant_accuracy), as_overrides(overrides, nodata)
    results = calibrate_run(saved, targets, changes, precision, device)
    by_flight = [result.as_dict(saved) for result in results]
    return by_flight[-1] | {"by_flight": by_flight}


@public_call
def distill(
    run: StrPath,
    *,
    out: StrPath,
    unlabelled: StrPaths | None = None,
    bands: Sequence[int] | None = None,
    nodata: float | None = None,
    megapixels: float | None = None,
    overrides: GivenOverrides = None,
    resume: bool = False,
    device: str = "auto",
    weights: StrPath | None = None,
    progress: ProgressCallback | None = None,
) -> Path:
    """Compress an ensemble into one small, fast network by knowledge distillation.

    Args:
        run: The folder of the ensemble, which is the teacher.
        out: The folder for the student, which is a run like any other.
        unlabelled: Photos, orthomosaics or folders of them, to train on besides the run's own data.
        bands: The numbers of their bands that the run takes, counted from 1.
        nodata: The value of all their bands in an empty pixel, where the files do not mark it.
        megapixels: The most megapixels of soft labels. The default is 20 for `lite`, and else 64.
        overrides: Values for the student's `model.*`, `train.*`, `predict.*`, `data.root`, `seed`.
        resume: Whether to continue an interrupted student in `out`.
        device: Where to compute: `auto`, `cpu`, `mps`, `cuda` or `cuda:N`.
        weights: The teacher's backbone, if it is no longer where it was at training.
        progress: A function that gets each `ProgressEvent`, in place of stderr.

    Returns:
        The student's folder.

    Raises:
        UserError: If the run has one member, an input cannot be read, or `out` holds another run.

    Example:
        >>> student = agriuq.distill("runs/field", out="runs/student", unlabelled=["field.tif"])
    """
    if megapixels is not None and not megapixels >= MIN_MEGAPIXELS:
        raise UserError(f"--megapixels {megapixels} is too few. Give {MIN_MEGAPIXELS} or more.")

    from agriuq.geo.images import image_size
    from agriuq.mapping.inputs import find_inputs

    files = find_inputs(as_paths(unlabelled))
    for file in files:
        image_size(file)  # Refuse a bad file before the long work.

    from agriuq.inference.loading import load
    from agriuq.training.distillation.distill import distill as train_student
    from agriuq.training.distillation.soft_labels import DistillationDataset

    backbone = str(weights) if weights else None
    teacher = load(run, device=device, weights=backbone)
    numbers = teacher.input_spec.check_band_numbers(bands)
    soft_labels = DistillationDataset(teacher, files, numbers, megapixels, check_nodata(nodata))
    train_student(soft_labels, Path(out), as_overrides(overrides), resume, device, backbone)
    return Path(out)


@public_call
def predict(
    run: StrPath,
    inputs: StrPaths,
    out: StrPath,
    *,
    probabilities: bool = False,
    compact: bool = False,
    tile: int | None = None,
    overlap: int | None = None,
    bands: Sequence[int] | None = None,
    nodata: float | None = None,
    precision: str = "auto",
    backend: str = "auto",
    device: str = "auto",
    weights: StrPath | None = None,
    deterministic: bool | None = None,
    views: int | None = None,
    calibrated: bool | None = None,
    resample: bool | None = None,
    scheduler: str | None = None,
    level: float | None = None,
    student: str = "never",
    progress: ProgressCallback | None = None,
) -> list[dict[str, Any]]:
    """Write class and uncertainty maps for photos and orthomosaics of any size.

    A run that has learnt centres also writes a point for each plant, and counts them. A
    classification run writes one `predictions.csv` instead.

    Args:
        run: The folder that `train` wrote.
        inputs: The photos, GeoTIFFs or folders of them to predict on.
        out: The folder for the maps. Other files in it stay, and so do maps that are up to date.
        probabilities: Whether to write each class's probability too.
        compact: Whether to write the uncertainty in scaled bytes, at a tenth of the size.
        tile: The side of the sliding window in pixels, in place of the run's own.
        overlap: The pixels that neighbouring tiles share, in place of the run's own.
        bands: The files' red, green and blue bands, counted from 1. For a multispectral run, each
            of its own bands.
        nodata: The value of all bands in an empty pixel. With -1, a flat border counts as field.
        precision: The arithmetic: `auto`, `fp32`, `bf16` or `int8`.
        backend: The back end: `auto`, `torch`, or `onnx` for a compiled graph on the CPU.
        device: Where to compute: `auto`, `cpu`, `mps`, `cuda` or `cuda:N`.
        weights: The backbone's folder, if it is no longer where it was at training.
        deterministic: Whether to hold random layers at their means. By default, the run decides.
        views: In how many turns and flips each member sees a tile: 1, 2, 4 or 8. By default, the
            run decides.
        calibrated: Whether to use what `calibrate` stored. By default, the run decides.
        resample: Whether to bring an orthomosaic to the training images' ground sampling distance
            (GSD). By default, the run decides.
        scheduler: The address of a Dask scheduler, whose workers then share the blocks.
        level: How often a calibrated run's conformal intervals should contain the true canopy
            cover or count. The default is 0.9.
        student: When the run's fast student maps: `always`, `never`, or with `auto` where that
            saves time. It is trained once, and used only if it has matched the ensemble.
        progress: A function that gets each `ProgressEvent`, in place of stderr.

    Returns:
        The content of each image's `_summary.json` or, for a classifier, its row of the table.
        They are in the order of the inputs, with a folder's images sorted by path. An image that
        is given twice is predicted and listed once.

    Raises:
        UserError: If an input cannot be read, another command is using its maps, or its points
            have been edited and would be replaced. The other inputs are finished first.

    Example:
        >>> (summary,) = agriuq.predict("runs/field", ["field.tif"], "out/maps")
        >>> summary["cover"]["weed"], summary["warnings"]
    """
    from agriuq.mapping.inputs import find_inputs

    if scheduler is not None:
        require_extra("dask", "--scheduler", "distributed")
    if level is not None:
        require_fraction("--level", level)
    nodata = check_nodata(nodata)
    paths = as_paths(inputs)
    if not paths:
        raise UserError("There are no inputs to predict on. Give photos, GeoTIFFs or folders.")
    files = find_inputs(paths)

    from agriuq.inference.loading import LoadOptions
    from agriuq.mapping.batch import predict_files
    from agriuq.students.choice import check_choice, choose_mapper

    check_choice(student)
    options = LoadOptions(
        device=device,
        precision=precision,
        tile=tile,
        overlap=overlap,
        weights=str(weights) if weights else None,
        deterministic=deterministic,
        views=views,
        calibrated=calibrated,
        backend=backend,
        resample=resample,
    )
    results = predict_files(
        Path(run),
        files,
        Path(out),
        options,
        probabilities=probabilities,
        compact=compact,
        bands=bands,
        nodata=nodata,
        level=level,
        scheduler=scheduler,
        choose=lambda mapper: choose_mapper(mapper, files, choice=student),
    )
    return list(to_json_types(results))


@public_call
def export(
    run: Path,
    *,
    out: Path,
    size: tuple[int, int] | None = None,
    target: str | None = None,
    tile: int | None = None,
    overlap: int | None = None,
    weights: str | None = None,
    deterministic: bool | None = None,
    views: int | None = None,
    calibrated: bool | None = None,
) -> "FrameGraph | None":
    """Write a run as the ONNX file `out`, and return its network, or None for Deepness.

    Args:
        out: The file for the ONNX model.
        size: The input images' size in pixels, such as 640x480. The default is one tile.
        target: `deepness` for that QGIS plugin, which takes tiles and gives only classes.
        tile: The side of the sliding window in pixels, in place of the run's own.
        overlap: The pixels that neighbouring tiles share, in place of the run's own.
        deterministic: Whether to hold random layers at their means. By default, the run decides.
        views: In how many turns and flips each member sees a tile: 1, 2, 4 or 8. By default, the
            run decides.
        calibrated: Whether to use what `calibrate` stored. By default, the run decides.
    """
    if out.suffix.lower() != ".onnx":
        raise UserError(f"--out {out} does not end in .onnx. Write --out model.onnx.")
    if target is None:
        require_extra("onnx", "export", "onnxscript")
    elif not match_name(target, ["deepness"]):
        raise UserError(f"--for {target} is unknown. Write --for deepness, or drop it.")
    elif size:
        raise UserError("--size does not apply to Deepness, which takes square tiles. Give --tile.")

    from agriuq.inference.export import export as export_frame
    from agriuq.inference.export import export_for_deepness
    from agriuq.inference.loading import LoadOptions

    options = LoadOptions(
        "cpu", "fp32", tile, overlap, weights, deterministic, calibrated, "torch", views=views
    )
    predictor = options.load(run)
    for note in predictor.notes:
        warn(note)
    if target:
        export_for_deepness(predictor, out)
        return None
    say("Exporting. An ensemble takes about a minute.")
    return export_frame(predictor, out, size)
