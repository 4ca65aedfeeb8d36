"""From an orthomosaic to decisions: `layout`, `plots`, `spray` and `scout`."""

import re
from collections.abc import Iterable, Sequence
from datetime import date
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agriuq.api.arguments import (
    GivenNames,
    StrPath,
    StrPaths,
    as_band_names,
    as_list,
    as_numbers,
    as_paths,
    public_call,
    require_positive,
    require_whole,
    to_json_types,
)
from agriuq.dates import date_in_name
from agriuq.errors import UserError, check_nodata, require_extra, require_fraction
from agriuq.progress import ProgressCallback, warn

if TYPE_CHECKING:
    from agriuq.field.layout.trial import TrialPlots
    from agriuq.field.orthomosaic import MapCache
    from agriuq.field.outputs import ReportedRows

MAX_SCOUT_POINTS = 500


@public_call
def layout(
    mosaic: StrPath,
    *,
    corners: str | Iterable[Any],
    rows: int,
    ranges: int,
    out: StrPath | None = None,
    alley: str | Iterable[float] = (0, 0),
    border: float = 0,
    serpentine: bool = False,
    fieldbook: StrPath | None = None,
    force: bool = False,
    progress: ProgressCallback | None = None,
) -> "TrialPlots":
    """Lay out the plots of a trial from its four corners, and join its field book.

    Args:
        mosaic: The georeferenced orthomosaic.
        corners: Four pairs of x and y in the orthomosaic's CRS: the first plot's outer corner, the
            end of the first range, the opposite corner, and the start of the last range.
        rows: The number of plots in each range.
        ranges: The number of ranges.
        out: The GeoPackage or GeoJSON file for the plots. In Python, None writes nothing.
        alley: The metres between two rows, and between two ranges.
        border: The metres to leave out on each side of every plot.
        serpentine: Whether to number every other range backwards.
        fieldbook: A CSV table, whose columns are joined by position, or else by plot.
        force: Whether to replace the plots in an existing file.
        progress: A function that gets each `ProgressEvent`, in place of stderr.

    Returns:
        The plots. Their `rows` are a dict of columns for each, and their `shapes` are Shapely
        polygons in their `crs`. `size` is a plot's sides in metres, and `warnings` are those that
        were logged.

    Raises:
        UserError: If the layout is impossible or off the orthomosaic, the field book does not fit
            it, or `out` exists.

    Example:
        >>> corners = [(500_000, 5_600_000), (500_012, 5_600_000), (500_012, 5_599_990),
        ...            (500_000, 5_599_990)]
        >>> agriuq.layout("field.tif", corners=corners, rows=6, ranges=2, out="plots.gpkg").size
    """
    points = as_numbers("--corners", corners, 8, "X1,Y1,X2,Y2,X3,Y3,X4,Y4")
    row_alley, range_alley = as_numbers("--alley", alley, 2, "0.3,1")
    for option, metres in (("--alley", row_alley), ("--alley", range_alley), ("--border", border)):
        if metres:
            require_positive(option, metres)
    rows, ranges = require_whole("--rows", rows, 1), require_whole("--ranges", ranges, 1)
    file = None if out is None else Path(out)
    if file and file.suffix.lower() not in (".gpkg", ".geojson"):
        raise UserError(f"--out {file} is no GeoPackage or GeoJSON. End it in .gpkg or .geojson.")
    if file and file.exists() and not force:
        raise UserError(f"{file} exists. Change --out, or add --force to replace its plots.")

    import numpy as np

    from agriuq.field.layout.trial import TrialLayout, save_plots
    from agriuq.geo.grid import is_local

    alleys = row_alley, range_alley
    trial = TrialLayout(np.reshape(points, (4, 2)), rows, ranges, alleys, border, serpentine)
    laid = trial.lay_on(Path(mosaic))
    if file and file.suffix.lower() == ".geojson" and is_local(laid.crs):
        raise UserError(
            f"{mosaic} is in a local CRS, and GeoJSON needs a CRS on the globe. End --out in .gpkg."
        )
    if fieldbook:
        laid = laid.joined_with(Path(fieldbook))
    for warning in laid.warnings:
        warn(warning)
    if file:
        save_plots(laid, file, force)
    return laid


@public_call
def plots(
    run: StrPath,
    mosaic: StrPath,
    plots: StrPath | None = None,
    *,
    out: StrPath,
    level: float = 0.9,
    buffer: float = 0,
    grid: float | Sequence[float] | str | None = None,
    layer: str | None = None,
    student: str = "auto",
    full_maps: bool = False,
    compact: bool = False,
    bands: Sequence[int] | None = None,
    nodata: float | None = None,
    precision: str = "auto",
    device: str = "auto",
    weights: StrPath | None = None,
    scheduler: str | None = None,
    count: GivenNames | None = None,
    mean: StrPaths | None = None,
    index: GivenNames | None = None,
    band_names: GivenNames | None = None,
    spacing: bool = False,
    reference: StrPath | None = None,
    align: bool = True,
    height: StrPath | None = None,
    ground: StrPath | None = None,
    crops: bool = False,
    sowing_date: date | str | None = None,
    progress: ProgressCallback | None = None,
) -> "ReportedRows":
    """Measure each plot's canopy cover, stand count and indices, with conformal intervals.

    Args:
        run: The folder that `train` wrote. The intervals need a calibrated run.
        mosaic: The georeferenced orthomosaic, or a folder of flights with dates in their paths.
        plots: The plot polygons, as a GeoPackage, GeoJSON or Shapefile.
        out: The folder for the table, its GeoPackage, its report and the maps, which are reused.
        level: How often an interval should contain the true value, in 0–1.
        buffer: The metres to leave out along the border of each plot.
        grid: In place of polygons, plots of this size in metres: 5, or 2x10 for width by height.
        layer: The layer's name, if the file of plots has several.
        student: When the run's fast student maps: `always`, `never`, or with `auto` where that
            saves time. It is trained once, and used only if it has matched the ensemble.
        full_maps: Whether to write all the maps of `predict`, and not only what is needed here.
        compact: Whether to write those full maps with their uncertainty in scaled bytes.
        bands: The numbers of the file's bands that the run takes, counted from 1.
        nodata: The value of all bands in an empty pixel. With -1, a flat border counts as field.
        precision: The arithmetic: `auto`, `fp32`, `bf16` or `int8`.
        device: Where to compute: `auto`, `cpu`, `mps`, `cuda` or `cuda:N`.
        weights: The backbone's folder, if it is no longer where it was at training.
        scheduler: The address of a Dask scheduler, whose workers then share the prediction.
        count: The classes whose plants are counted. A run from points alone counts all of its own.
        mean: Rasters, such as canopy height, whose bands are averaged over each class. A folder
            holds one for each flight's date.
        index: The vegetation indices that are averaged over each class: `exg`, `exgr`, `gli`,
            `vari`, `ngrdi`, `ndvi`, `gndvi` or `ndre`.
        band_names: Each band's role, in the file's order, such as `blue,green,red,nir,red_edge`.
            More roles are `thermal`, `pan`, `swir`, `coastal`, `alpha` and `other`.
        spacing: Whether to find the counted plants' rows, and measure their gaps, doubles and
            coefficient of variation, as in ISO 7256-1.
        reference: The orthomosaic that the plots were drawn on, with which the flights are
            aligned. The default is a folder's earliest flight.
        align: Whether to move the plots with each flight's shift against the reference.
        height: The flight's digital surface model (DSM), for canopy height and volume. A folder
            holds one for each flight's date.
        ground: A digital terrain model (DTM) or the DSM of the bare field. Without it, the ground
            is taken from the soil between the plants.
        crops: Whether to write each plot's picture for each flight, in `<stem>_crops/`.
        sowing_date: The day from which the traits count, such as 2026-04-20. Without it, they
            are in days of the year.
        progress: A function that gets each `ProgressEvent`, in place of stderr.

    Returns:
        A list with a dict for each row of `<stem>_plots.csv`, in which an empty cell is None. The
        list's `file` is that table's path. A folder of flights also gets `<stem>_traits.csv`.

    Raises:
        UserError: If an input cannot be read, or a file of the user's would be written over.

    Example:
        >>> rows = agriuq.plots("runs/field", "field.tif", out="maps", grid=2, count=["crop"])
        >>> rows[0]["crop_cover"], rows[0]["crop_count"]
    """
    require_fraction("--level", level)
    if buffer:
        require_positive("--buffer", buffer)
    if (plots is None) == (grid is None):
        raise UserError("Give either a file of plots after the orthomosaic, or --grid METRES.")
    size = (0.0, 0.0) if grid is None else _as_plot_size(grid)
    if reference and not align:
        raise UserError("--reference is what the flights are aligned with. Drop it or --no-align.")
    sown = None if sowing_date is None else date_in_name(str(sowing_date))
    if sowing_date is not None and not sown:
        raise UserError(
            f"--sowing-date {sowing_date} is no date, or could be read as two. Write the year, "
            "the month and the day, as in 2026-04-20."
        )
    roles = as_band_names(band_names)
    map_cache = _open_map_cache(
        run,
        out,
        student,
        full_maps,
        compact,
        bands,
        nodata,
        precision,
        device,
        weights,
        scheduler,
        band_names=roles,
    )

    from agriuq.field.plots.flights import Season
    from agriuq.field.plots.measuring import PlotOptions
    from agriuq.field.plots.outlines import grid_plots
    from agriuq.field.plots.table import plots_from_file, write_plot_table

    options = PlotOptions(
        level=float(level),
        counted=as_list(count),
        rasters=as_paths(mean),
        indices=as_list(index),
        band_names=roles,
        spacing=bool(spacing),
        height=Path(height) if height else None,
        ground=Path(ground) if ground else None,
    )
    others = [*options.rasters, *filter(None, (options.height, options.ground))]
    season = Season.open(map_cache, Path(mosaic), others, Path(reference) if reference else None)
    if plots is None:
        outlines = grid_plots(*size, season.grid_to_divide())
    else:
        outlines = plots_from_file(season, Path(plots), layer)
    season.base.find_classes("--count", options.counted)  # Refuse before a student is trained.
    map_cache.choose_for(season.flights)
    if align:
        season.align()
    return write_plot_table(season, outlines, options, buffer, sown, bool(crops))


@public_call
def spray(
    run: StrPath,
    mosaic: StrPath,
    *,
    out: StrPath,
    classes: GivenNames,
    cell: float,
    miss: float = 0.05,
    rate: float = 1,
    spray_novel: bool = True,
    merge: bool = False,
    student: str = "auto",
    full_maps: bool = False,
    compact: bool = False,
    bands: Sequence[int] | None = None,
    nodata: float | None = None,
    precision: str = "auto",
    device: str = "auto",
    weights: StrPath | None = None,
    scheduler: str | None = None,
    progress: ProgressCallback | None = None,
) -> dict[str, Any]:
    """Write a prescription map for spot spraying, with a controlled miss rate.

    Args:
        run: The folder of a calibrated run.
        mosaic: The georeferenced orthomosaic.
        out: The folder for `<stem>_spray.*` and for the maps, which are reused.
        classes: The target classes, such as `weed`.
        cell: The side of a square cell, in metres.
        miss: The fraction of a target's pixels that may stay unsprayed (1 - recall), both of all
            of them and on average in an image.
        rate: The application rate of sprayed cells, in the unit of the sprayer's terminal.
        spray_novel: Whether to spray every out-of-distribution cell, or treat it like the others.
        merge: Whether to dissolve equal cells into zones, for fewer polygons.
        student: When the run's fast student maps: `always`, `never`, or with `auto` where that
            saves time. It is trained once, and used only if it has matched the ensemble.
        full_maps: Whether to write all the maps of `predict`, and not only what is needed here.
        compact: Whether to write those full maps with their uncertainty in scaled bytes.
        bands: The numbers of the file's bands that the run takes, counted from 1.
        nodata: The value of all bands in an empty pixel. With -1, a flat border counts as field.
        precision: The arithmetic: `auto`, `fp32`, `bf16` or `int8`.
        device: Where to compute: `auto`, `cpu`, `mps`, `cuda` or `cuda:N`.
        weights: The backbone's folder, if it is no longer where it was at training.
        scheduler: The address of a Dask scheduler, whose workers then share the prediction.
        progress: A function that gets each `ProgressEvent`, in place of stderr.

    Returns:
        The content of `<stem>_spray.json`. The miss rate is promised only if `guaranteed` is true.

    Raises:
        UserError: If the run is not calibrated, the miss rate cannot be kept, or most of the field
            is out of distribution.

    Example:
        >>> result = agriuq.spray("runs/field", "field.tif", out="maps", classes="weed", cell=0.5)
        >>> result["saved_fraction"], result["guaranteed"]
    """
    require_fraction("--miss", miss)
    cell, rate = require_positive("--cell", cell), require_positive("--rate", rate)
    targets = as_list(classes)
    if not targets:
        raise UserError('There is no class to spray. Write classes=["weed"].')
    map_cache = _open_map_cache(
        run, out, student, full_maps, compact, bands, nodata, precision, device, weights, scheduler
    )

    from agriuq.field.orthomosaic import Orthomosaic
    from agriuq.field.spray.spray_map import write_spray_map
    from agriuq.geo.flight import Flight

    orthomosaic = Orthomosaic(map_cache, Flight.of(Path(mosaic)))
    orthomosaic.require_cover("spray")
    orthomosaic.find_classes("--class", targets)
    map_cache.choose_for([orthomosaic])
    results = write_spray_map(orthomosaic, targets, float(miss), cell, rate, spray_novel, merge)
    return dict(to_json_types(results))


@public_call
def scout(
    run: StrPath,
    mosaic: StrPath,
    *,
    out: StrPath,
    points: int = 20,
    size: float | None = None,
    student: str = "auto",
    full_maps: bool = False,
    compact: bool = False,
    bands: Sequence[int] | None = None,
    nodata: float | None = None,
    precision: str = "auto",
    device: str = "auto",
    weights: StrPath | None = None,
    scheduler: str | None = None,
    progress: ProgressCallback | None = None,
) -> "ReportedRows":
    """Choose the locations to inspect in a field, or the photos to label next (active learning).

    Args:
        run: The folder that `train` wrote.
        mosaic: The georeferenced orthomosaic, or a folder of photos.
        out: The folder for the route or the ranking, and for the maps, which are reused.
        points: The number of locations or photos to choose, at most 500.
        size: The side of a square location, in metres. The default is 64 pixels.
        student: When the run's fast student maps: `always`, `never`, or with `auto` where that
            saves time. It is trained once, and used only if it has matched the ensemble.
        full_maps: Whether to write all the maps of `predict`, and not only what is needed here.
        compact: Whether to write those full maps with their uncertainty in scaled bytes.
        bands: The numbers of the file's bands that the run takes, counted from 1.
        nodata: The value of all bands in an empty pixel. With -1, a flat border counts as field.
        precision: The arithmetic: `auto`, `fp32`, `bf16` or `int8`.
        device: Where to compute: `auto`, `cpu`, `mps`, `cuda` or `cuda:N`.
        weights: The backbone's folder, if it is no longer where it was at training.
        scheduler: The address of a Dask scheduler, whose workers then share the prediction.
        progress: A function that gets each `ProgressEvent`, in place of stderr.

    Returns:
        A list with a dict for each stop of the walk, with its `longitude` and `latitude`, or for
        each row of `scout.csv`. The list's `file` is the path of the GPX route, or of that table.

    Raises:
        UserError: If an input cannot be read, or an orthomosaic has no CRS on the globe.

    Example:
        >>> stops = agriuq.scout("runs/field", "field.tif", out="maps", points=10)
        >>> stops[0]["latitude"], stops[0]["longitude"], stops[0]["reason"]
    """
    source, points = Path(mosaic), require_whole("--points", points, 1, MAX_SCOUT_POINTS)
    if size is not None:
        require_positive("--size", size)
        if source.is_dir():
            raise UserError(f"{source} is a folder, whose photos are ranked whole. Drop --size.")
    map_cache = _open_map_cache(
        run,
        out,
        student,
        full_maps,
        compact,
        bands,
        nodata,
        precision,
        device,
        weights,
        scheduler,
        any_settings=True,
    )

    from agriuq.field.orthomosaic import Orthomosaic
    from agriuq.field.scout.scouting import scout_orthomosaic, scout_photos
    from agriuq.geo.flight import Flight

    if source.is_dir():
        return scout_photos(map_cache, source, points)
    orthomosaic = Orthomosaic(map_cache, Flight.of(source))
    map_cache.choose_for([orthomosaic])
    return scout_orthomosaic(orthomosaic, points, size)


def _as_plot_size(grid: object) -> tuple[float, float]:
    """Return a plot's width and height in metres, from one number, two, or text such as `2x10`."""
    text = "x".join(map(str, as_list(grid)))
    match = re.fullmatch(r"(\d*\.?\d+) *(?:[x×] *(\d*\.?\d+))?", text.strip().lower())
    if not match:
        raise UserError(f"--grid {text} is no size. Write metres as 2.5, or width by height: 2x10.")
    width, height = float(match[1]), float(match[2] or match[1])
    return require_positive("--grid", width), require_positive("--grid", height)


def _open_map_cache(
    run: StrPath,
    out: StrPath,
    student: str,
    full_maps: bool,
    compact: bool,
    bands: Sequence[int] | None,
    nodata: float | None,
    precision: str,
    device: str,
    weights: StrPath | None,
    scheduler: str | None,
    any_settings: bool = False,
    band_names: list[str] | None = None,
) -> "MapCache":
    """Load a run for `plots`, `spray` or `scout`, which predict only the maps that `out` lacks.

    `any_settings` accepts maps of another tile, overlap or precision than the calibration's.
    Without `bands`, the model's bands are found among any `band_names`.
    """
    from agriuq.field.orthomosaic import MapCache
    from agriuq.inference.loading import LoadOptions
    from agriuq.mapping.mapper import Mapper
    from agriuq.run.saved_run import Run
    from agriuq.students.choice import check_choice, choose_mapper

    check_choice(student)
    saved = Run.open(Path(run))
    input_spec = saved.manifest.input_spec
    numbers = input_spec.check_band_numbers(bands)
    if band_names and not numbers:
        numbers = input_spec.numbers_among(band_names)
    if scheduler is not None:
        require_extra("dask", "--scheduler", "distributed")
    if saved.task == "classification":
        raise UserError(f"{run} classifies whole photos. Give a segmentation run.")
    nodata = check_nodata(nodata)
    options = LoadOptions(device, precision, weights=str(weights) if weights else None)
    options = options.as_calibrated(saved)
    predictor = options.load(saved.path)
    for note in predictor.notes:
        warn(note)
    mapper = Mapper(
        predictor,
        Path(out),
        bands=numbers,
        nodata=nodata,
        compact=compact or not full_maps,
        lean=not (full_maps or compact),
        reuses="any" if any_settings else "equivalent",
        options=options,
    )
    return MapCache(mapper, scheduler, partial(choose_mapper, choice=student))
