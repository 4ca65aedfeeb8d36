"""The body of `agriuq plots`: writing the table by plot and flight, the plants and the page."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import shapely

from agriuq.calibration.guarantee import FLAGS, WIDENED, ConformalGuarantee, count_flags, explain
from agriuq.errors import UserError, printable
from agriuq.field.orthomosaic import Orthomosaic
from agriuq.field.outputs import OutputJob, ReportedRows, publishing_outputs
from agriuq.field.page import FieldPage
from agriuq.field.plots.flights import Season
from agriuq.field.plots.gaps import GAP_STYLE
from agriuq.field.plots.measuring import NO_ROWS, FlightResult, FlightSurvey, PlotOptions
from agriuq.field.plots.outlines import Plots, read_plots
from agriuq.field.plots.page import write_plots_page
from agriuq.files import path_from, write_csv
from agriuq.geo.grid import Shapes, apply_affine, reproject
from agriuq.geo.images import open_raster
from agriuq.geo.vector_writing import (
    Columns,
    as_column,
    as_rows,
    field_names,
    stack_columns,
    with_all_digits,
    write_layer,
)

PLANTS, GAPS = "_plants.gpkg", "_gaps.gpkg"


def plots_from_file(season: Season, file: Path, layer: str | None) -> Plots:
    """Read the plots onto the season's base, unless the result would overwrite their file."""
    first = season.base
    if file.resolve() == (first.out / f"{season.stem}_plots.gpkg").resolve():
        raise UserError(f"The result would be written over {file}. Give another --out.")
    with open_raster(first.path) as source:
        return read_plots(file, layer, source.dataset, first.grid)


def write_plot_table(
    season: Season, plots: Plots, options: PlotOptions, buffer: float
) -> ReportedRows:
    """Write the files `<stem>_plots*`, and return the table's rows.

    `plots` lie on the season's base. Each is first shrunk by `buffer` metres.
    """
    first, job = season.base, _job(season, plots)
    if buffer:
        plots = plots.shrunk(buffer, first.require_grid("--buffer", or_local=True))
    first.note(*plots.notes)
    surveys = [
        FlightSurvey(flight, plots.moved(first.grid, flight.aligned_grid), options)
        for flight in season.flights
    ]
    for survey in surveys:
        survey.plots.require_pixel_wide(survey.orthomosaic.path)
    name = f"{season.stem}_plots"
    with publishing_outputs(first.out, name, (".csv", ".gpkg"), job) as folder:
        results = [survey.measure(len(surveys)) for survey in surveys]
        computed = _long_table(
            season, [season.with_shift(result.orthomosaic, result.columns) for result in results]
        )
        own = _own_columns(plots, computed, first)
        table = _write_table(folder / name, plots, own, computed, first)
        fields = [result.whole_field.columns for result in results if result.whole_field]
        if fields:
            write_csv(folder / f"{name}_field.csv", as_rows(_long_table(season, fields)))
        if results[0].stands:
            _write_plants(folder / f"{season.stem}{PLANTS}", season, results)
        if options.spacing:
            _write_gaps(folder / f"{season.stem}{GAPS}", season, results)
        flags = [text.split() for text in computed["flags"].tolist()]
        alert = _alert(flags)
        findings = _findings(season, results, flags, surveys[0].guarantee, options)
        source = season.source.resolve().name if season.is_folder else season.source.name
        page = FieldPage(
            folder / f"{name}.html", source, first.predictor.run, first.notes, findings, alert
        )
        write_plots_page(page, results, own, season)
    return ReportedRows(table, first.out / f"{name}.csv", [alert, *findings] if alert else findings)


def _job(season: Season, plots: Plots) -> OutputJob:
    """Return what tells a trial's table from another's. All grids are one job.

    It is the same trial if its file or its outlines are the same, and it lies on the same ground.
    """
    out = season.flights[0].out
    flights = path_from(out, season.source.resolve()) if season.is_folder else ""
    if not plots.layer:
        return OutputJob.of("a grid", flights)
    points = shapely.get_coordinates(plots.shapes)
    identifiers = f"{path_from(out, plots.layer.file)} {plots.layer.name}", points.tobytes().hex()
    outline = shapely.convex_hull(shapely.multipoints(points))
    title = f"the plots in {plots.layer.file.name} on {season.source.resolve().name}"
    return OutputJob.of(title, *(f"{flights} {text}" for text in identifiers), outline=outline.wkt)


def _long_table(season: Season, tables: Sequence[Columns]) -> Columns:
    """Stack a table of each flight. Those of a folder get the columns `date` and `flight` first."""
    if not season.is_folder:
        return tables[0]
    dated = []
    for flight, table in zip(season.flights, tables, strict=True):
        rows = len(next(iter(table.values())))
        texts = {"date": flight.label, "flight": printable(flight.stem)}
        first = {key: as_column([text] * rows, object) for key, text in texts.items()}
        dated.append({**first, **table})
    return stack_columns(dated)


def _own_columns(plots: Plots, computed: Columns, first: Orthomosaic) -> Columns:
    """Return the plots' own columns as the table names them.

    An own column whose name is taken gets the suffix `_own`. Names are compared without letter
    case, as in a GeoPackage.
    """
    taken, own = {name.casefold() for name in computed}, {}
    for name, values in plots.columns.items():
        free = name
        while free.casefold() in taken:
            free += "_own"
        if free != name:
            first.note(f"The plots' column {name} is now {free}, since its name was taken.")
        taken.add(free.casefold())
        own[free] = values
    return own


def _write_table(
    path: Path, plots: Plots, own: Columns, computed: Columns, first: Orthomosaic
) -> Columns:
    """Write the plots' own and computed columns as CSV and GeoPackage, and return them all."""
    rows = np.arange(len(computed["flags"])) % len(plots.shapes)
    repeated = {name: values[rows] for name, values in own.items()}
    columns = {**repeated, **computed}
    for column, field in zip(columns, field_names(columns), strict=True):
        if field != column:
            first.note(f"A GeoPackage ignores letter case, so {column} is {field} there.")
    exact = {name: with_all_digits(values) for name, values in repeated.items()}
    write_csv(Path(f"{path}.csv"), as_rows({**exact, **computed}))
    write_layer(Path(f"{path}.gpkg"), plots.shapes[rows], plots.crs, columns, _geometry_type(plots))
    return columns


def _write_plants(path: Path, season: Season, results: Sequence[FlightResult]) -> None:
    """Write a point for each counted plant, in the CRS of the season's base."""
    points, tables = [], []
    for result in results:
        orthomosaic, parts = result.orthomosaic, []
        pixel_area = orthomosaic.grid.pixel_area if orthomosaic.grid else np.nan
        for name, stand in result.stands.items():
            plants = stand.plants
            points.append(_placed(shapely.points(plants.centroids), orthomosaic, season))
            parts.append(
                {
                    "plot": result.plots.ids[stand.plots],
                    "class": as_column([name] * len(stand.plots), object),
                    "area_m2": np.ma.masked_invalid(plants.pixels * pixel_area),
                    "confidence": as_column(plants.confidence.round(4)),
                    "merged": as_column(plants.merged, empty=np.isnan(plants.pixels)),
                }
            )
        tables.append(stack_columns(parts))
    crs = season.base.crs
    write_layer(path, np.concatenate(points), crs, _long_table(season, tables), "Point")


def _write_gaps(path: Path, season: Season, results: Sequence[FlightResult]) -> None:
    """Write a line for each gap, in the CRS of the season's base, and their QGIS style."""
    lines, tables = [], []
    for result in results:
        parts = []
        for name, gaps in result.spacings.items():
            lines.append(_placed(gaps.lines, result.orthomosaic, season))
            parts.append(
                {
                    "plot": result.plots.ids[gaps.plots],
                    "class": as_column([name] * len(gaps.plots), object),
                    "length_m": np.ma.masked_invalid(gaps.lengths),
                    "missing": as_column(gaps.missing),
                    "spacing_m": np.ma.masked_invalid(gaps.usual),
                }
            )
        tables.append(stack_columns(parts))
    crs = season.base.crs
    write_layer(path, np.concatenate(lines), crs, _long_table(season, tables), "LineString")
    path.with_suffix(".qml").write_text(GAP_STYLE, "utf-8")


def _placed(shapes: Shapes, flight: Orthomosaic, season: Season) -> Shapes:
    """Convert geometries from a flight's pixels to where the reference shows the same ground."""
    transform = flight.aligned_grid.transform if flight.aligned_grid else flight.transform
    return reproject(apply_affine(transform, shapes), flight.crs, season.base.crs)


def _alert(flags: Sequence[Sequence[str]]) -> str | None:
    """Return the sentence that must come before all others, if most rows are in doubt."""
    # A widened interval holds, so only what is flagged after `widened` is a doubt. A plot
    # without rows has no spacing that could be in doubt.
    doubts = [own[own.index(WIDENED) + 1 :] if WIDENED in own else own for own in flags]
    doubts = [[flag for flag in own if flag != NO_ROWS] for own in doubts]
    flagged = sum(map(bool, doubts))
    if 2 * flagged <= len(flags):
        return None
    counts = count_flags(doubts)
    flag = max(counts, key=counts.__getitem__)
    return (
        f"Most plots are flagged ({flagged} of {len(flags)}), so do not take these figures as they "
        f"stand. The commonest flag is {flag}: {FLAGS[flag].meaning}."
    )


def _findings(
    season: Season,
    results: Sequence[FlightResult],
    flags: Sequence[Sequence[str]],
    guarantee: ConformalGuarantee | None,
    options: PlotOptions,
) -> list[str]:
    flagged = [
        f"{n} flagged {flag}: {FLAGS[flag].meaning}." for flag, n in count_flags(flags).items()
    ]
    extent = f"{len(results[0].plots.shapes)} plots"
    if season.is_folder:
        extent += f" in {len(results)} flights"
    verdicts = [verdict for result in results for verdict in result.verdicts]
    counts = {
        name: [verdict for result in results for verdict in result.count_verdicts[name]]
        for name in results[0].stands
    }
    has_intervals = {
        "cover": any(verdict.ends is not None for verdict in verdicts),
        "count": any(verdict.low is not None for own in counts.values() for verdict in own),
    }
    promised = " or ".join(quantity for quantity, has in has_intervals.items() if has)
    promises = [f"{extent}, without intervals."]
    if guarantee and promised:
        promises = [
            f"{extent}. On average, {100 * options.level:g}% of a class's intervals hold the true "
            f"{promised}. {guarantee.condition}"
        ]
    refused = [verdict.flags for verdict in verdicts if verdict.ends is None and verdict.flags]
    explained = {}
    if guarantee and guarantee.errors.has_cover_intervals(options.level) and refused:
        explained = count_flags(refused)
        promises.append(
            f"The intervals of {len(refused)} of {len(verdicts)} rows are empty, since they might "
            f"not hold. {explain(explained)}"
        )
    for name, own in counts.items():
        refused = [verdict.flags for verdict in own if verdict.low is None and verdict.flags]
        causes = [f for f in count_flags(refused) if FLAGS[f].advice and f not in explained]
        if causes:
            promises.append(
                f"The count of {name} has no interval in {len(refused)} of {len(own)} rows. "
                f"{explain(causes)}"
            )
    fields = [
        result.whole_field.finding(
            f"The whole field of {season.title_of(result.orthomosaic)}"
            if season.is_folder
            else "The whole field",
            options.level,
        )
        for result in results
        if result.whole_field and (result.whole_field.windows or not season.is_folder)
    ]
    stands = [] if season.is_folder else [_stand_finding(results[0], name) for name in counts]
    return [*promises, *flagged, *stands, *fields]


def _stand_finding(result: FlightResult, name: str) -> str:
    """Return a sentence on one class's plants in all plots together."""
    text = f"Counted as {name} in the plots: {result.stands[name].counts.sum():,}."
    spacing = result.spacings.get(name)
    if spacing and spacing.has_rows.any():
        text += (
            f" Plots with rows: {spacing.has_rows.sum():,}. Gaps in those: {len(spacing.lines):,}. "
            f"Plants missing from the gaps: {spacing.missing.sum():,}. "
            f"Doubles: {spacing.doubles.sum():,}."
        )
    return text


def _geometry_type(plots: Plots) -> str:
    """Return the OGR geometry type of a layer that can hold all of the plots."""
    kinds = {shape.geom_type for shape in plots.shapes[~shapely.is_missing(plots.shapes)]}
    if kinds - {"Polygon", "MultiPolygon"}:
        return "Unknown"
    return "MultiPolygon" if "MultiPolygon" in kinds else "Polygon"
