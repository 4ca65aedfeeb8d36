"""The body of `agriuq plots`: measuring each flight, and writing the tables and all beside them."""

from collections.abc import Iterable
from datetime import date
from pathlib import Path

import numpy as np
import shapely

from agriuq.errors import UserError
from agriuq.field.orthomosaic import Orthomosaic
from agriuq.field.outputs import OutputJob, ReportedRows, publishing_outputs
from agriuq.field.page import FieldPage
from agriuq.field.plots.findings import table_alert, table_findings
from agriuq.field.plots.flights import Season
from agriuq.field.plots.layers import write_gaps, write_plants
from agriuq.field.plots.long_table import DayCount, long_table, whole_numbers
from agriuq.field.plots.measuring import FlightSurvey, PlotOptions
from agriuq.field.plots.outlines import Plots, read_plots
from agriuq.field.plots.page import write_plots_page
from agriuq.field.plots.pictures import PlotPictures
from agriuq.field.plots.rows_and_ranges import with_row_and_range
from agriuq.field.plots.traits.table import SeasonTraits
from agriuq.files import path_from, write_csv
from agriuq.geo.images import open_raster
from agriuq.geo.vector_writing import Columns, as_rows, field_names, with_all_digits, write_layer


def plots_from_file(season: Season, file: Path, layer: str | None) -> Plots:
    """Read the plots onto the season's base, unless the result would overwrite their file."""
    first = season.base
    if file.resolve() == (first.out / f"{season.stem}_plots.gpkg").resolve():
        raise UserError(f"The result would be written over {file}. Give another --out.")
    with open_raster(first.path) as source:
        return read_plots(file, layer, source.dataset, first.grid)


def write_plot_table(
    season: Season,
    plots: Plots,
    options: PlotOptions,
    buffer: float,
    sown: date | None = None,
    crops: bool = False,
) -> ReportedRows:
    """Write the files `<stem>_plots*`, and return the table's rows.

    `plots` lie on the season's base. Each is first shrunk by `buffer` metres. The traits count
    from the day `sown`, and `crops` asks for the plots' pictures.
    """
    first, job = season.base, _job(season, plots)
    days = DayCount.of(season, sown)
    plots = with_row_and_range(plots, season)
    pictures = PlotPictures(season, plots) if crops else None
    if buffer:
        plots = plots.shrunk(buffer, first.require_grid("--buffer", or_local=True))
    first.note(*plots.notes)
    surveys = [
        FlightSurvey(flight, plots.moved(first.grid, flight.aligned_grid), options, season)
        for flight in season.flights
    ]
    for survey in surveys:
        survey.plots.require_pixel_wide(survey.orthomosaic.path)
    name = f"{season.stem}_plots"
    traits_name = f"{season.stem}_traits.csv"
    beside = [traits_name] if days else []
    with publishing_outputs(first.out, name, (".csv", ".gpkg"), job, beside) as folder:
        results = [survey.measure(len(surveys)) for survey in surveys]
        tables = [season.with_shift(result.orthomosaic, result.columns) for result in results]
        if pictures:
            pictures.write(folder)
            tables = [
                {"picture": files, **own} for files, own in zip(pictures.files, tables, strict=True)
            ]
        if days:
            tables = [
                {"flight_day": whole_numbers(np.full(len(plots.shapes), day)), **own}
                for day, own in zip(days.flights, tables, strict=True)
            ]
        computed = long_table(season, tables)
        traits = SeasonTraits.of(season, results, days, options.level)
        own = _own_columns(plots, [*computed, *(traits.columns if traits else ())], first)
        table = _write_table(folder / name, plots, own, computed, first)
        if traits:
            _write_csv(folder / traits_name, own, traits.columns)
        fields = [result.whole_field.columns for result in results if result.whole_field]
        if fields:
            write_csv(folder / f"{name}_field.csv", as_rows(long_table(season, fields)))
        if results[0].stands:
            write_plants(folder / f"{season.stem}_plants.gpkg", season, results)
        if options.spacing:
            write_gaps(folder / f"{season.stem}_gaps.gpkg", season, results)
        alert = table_alert(season, results)
        findings = table_findings(season, results, surveys[0].guarantee, options)
        if traits:
            findings.append(f"{traits_name} has each plot's traits. {traits.finding}")
        source = season.source.resolve().name if season.is_folder else season.source.name
        page = FieldPage(
            folder / f"{name}.html", source, first.predictor.run, first.notes, findings, alert
        )
        write_plots_page(page, results, own, season, traits, pictures, options.level)
    return ReportedRows(table, first.out / f"{name}.csv", findings, alert)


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


def _own_columns(plots: Plots, computed: Iterable[str], first: Orthomosaic) -> Columns:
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
    _write_csv(Path(f"{path}.csv"), repeated, computed)
    write_layer(Path(f"{path}.gpkg"), plots.shapes[rows], plots.crs, columns, _geometry_type(plots))
    return columns


def _write_csv(path: Path, own: Columns, computed: Columns) -> None:
    """Write the plots' own columns with all their digits, and the computed ones after them."""
    exact = {name: with_all_digits(values) for name, values in own.items()}
    write_csv(path, as_rows({**exact, **computed}))


def _geometry_type(plots: Plots) -> str:
    """Return the OGR geometry type of a layer that can hold all of the plots."""
    kinds = {shape.geom_type for shape in plots.shapes[~shapely.is_missing(plots.shapes)]}
    if kinds - {"Polygon", "MultiPolygon"}:
        return "Unknown"
    return "MultiPolygon" if "MultiPolygon" in kinds else "Polygon"
