"""The options, the defaults and the plan of each job, and why a job would be refused.

The refusals come from the functions with which the commands refuse, so no plan is one that fails.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date
from itertools import count
from typing import Annotated, Any

import shapely
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from agriuq.api.arguments import as_overrides
from agriuq.api.field import MAX_SCOUT_POINTS
from agriuq.calibration.conformal import highest_level, images_needed
from agriuq.calibration.outlook import LEVEL, MISS
from agriuq.errors import BusyError, UserError, abbreviate
from agriuq.field.map_reader import open_maps
from agriuq.field.outputs import would_refuse
from agriuq.field.plots.outlines import grid_plots
from agriuq.field.spray.prescription import Prescription, SprayRule, lay_cells
from agriuq.field.spray.spray_map import MOST_NOVEL
from agriuq.labelling.commands import Command, FolderStep, JobPlan, NewFolder
from agriuq.labelling.finishing import FinishPlan, require_teaching
from agriuq.labelling.jobs.outputs import offered_files
from agriuq.labelling.jobs.records import JobName
from agriuq.labelling.jobs.site import JobSite
from agriuq.labelling.run_classes import run_to_copy
from agriuq.labelling.window_needs import untouched_warning
from agriuq.mapping.inputs import SET_ASIDE
from agriuq.run.data import choose_images, reconfigure
from agriuq.run.saved_run import Run

_MISSES = MISS, 0.1, 0.15, 0.2
"""The miss rates that may be the default. It is the lowest that the checked windows can bound."""
_GRID, _CELL, _LEAST_CELL_PIXELS = 2, 0.5, 4
_Amount = Annotated[float, Field(ge=1e-6, le=1e6)]


class _JobOptions(BaseModel):
    """The options of a job, of which the maps have none."""

    model_config = ConfigDict(extra="forbid")


class _TableOptions(_JobOptions):
    """The options of the plot table."""

    count: list[str] = Field(title="the classes to count")
    spacing: bool
    grid: _Amount | None = Field(title="the grid's size")
    sowing_date: date | None = Field(title="the sowing date")


class _SprayOptions(_JobOptions):
    """The options of the spray map."""

    classes: list[str] = Field(min_length=1, title="the classes to spray")
    cell: _Amount = Field(title="the cell size")
    rate: _Amount = Field(title="the rate")
    miss: float = Field(gt=0, lt=1, title="the miss rate")


class _ScoutOptions(_JobOptions):
    """The options of the scouting walk."""

    points: int = Field(ge=1, le=MAX_SCOUT_POINTS, title="the number of stops")


_OPTIONS: dict[JobName, type[_JobOptions]] = {
    "map": _JobOptions,
    "plots": _TableOptions,
    "spray": _SprayOptions,
    "scout": _ScoutOptions,
}


def choices(site: JobSite) -> dict[str, Any]:
    """Return the classes that the forms offer, as the finished run names them, and the defaults."""
    usual = {name: defaults(site, name) for name in ("plots", "spray", "scout")}
    return {
        "count": _countable(site),
        "spray": usual["spray"]["classes"] or site.names_in_run(site.used),
        "defaults": usual,
    }


def defaults(site: JobSite, name: JobName) -> dict[str, Any]:
    """Return a job's usual options: count the clicked classes or the crop, and spray the rest."""
    crop = site.project.crop
    if name == "plots":
        clicked = [k for k in site.used if any(k in own.clicked for own in site.labels.values())]
        countable = _countable(site)
        counted = [own for own in site.names_in_run(clicked or [crop]) if own in countable]
        has_layout = site.layout and site.layout.file.exists()
        return {
            "count": counted if site.has_cover else counted or countable,
            "spacing": bool(clicked and counted),
            "grid": None if has_layout else _GRID,
            "sowing_date": None,
        }
    if name == "spray":
        classes = site.names_in_run([label for label in site.used if label != crop])
        cell = max(_CELL, round(_LEAST_CELL_PIXELS * (site.ground_resolution or 0), 1))
        return {
            "classes": classes,
            "cell": cell,
            "rate": 1,
            "miss": _usual_miss(site, classes, cell),
        }
    return {"points": 20} if name == "scout" else {}


def read_options(site: JobSite, name: JobName, given: Mapping[str, Any]) -> _JobOptions:
    """Return the given options together with the defaults, or raise `UserError`."""
    kind = _OPTIONS[name]
    try:
        return kind.model_validate(defaults(site, name) | dict(given))
    except ValidationError as error:
        first = error.errors()[0]
        key = str(first["loc"][0])
        title = kind.model_fields[key].title if key in kind.model_fields else None
        raise UserError(f"Check {title or key}. {first['msg']}.") from error


def require_ready(site: JobSite, name: JobName, wait: bool = False) -> None:
    """Raise `UserError` if a job would be refused with its usual options.

    Without `wait` this is quick, and raises `BusyError` where it would have to read the maps.
    """
    _require_inputs(site, name)
    if name == "spray":
        usual = defaults(site, name)
        classes = usual["classes"] or site.names_in_run(site.used)
        miss = usual["miss"] if usual["classes"] else _usual_miss(site, classes, usual["cell"])
        _require_familiar(site, _spray_rule(site, classes, usual["cell"], miss), wait)


def plan_job(site: JobSite, name: JobName, options: _JobOptions) -> JobPlan:
    """Return the steps of a job, or raise `UserError`. It may read the training blocks or maps."""
    with site.in_words.refusals():
        _require_inputs(site, name)
        if name == "map":
            plan = FinishPlan.of(site.project, site.given_run.path if site.given_run else None)
            untouched = sum(own.untouched for own in site.labels.values())
            return replace(plan, notes=[*plan.notes, *untouched_warning(untouched)])
        if isinstance(options, _TableOptions):
            return _plan_table(site, options)
        if isinstance(options, _SprayOptions):
            rule = _spray_rule(site, options.classes, options.cell, options.miss)
            _require_familiar(site, rule, wait=True)
        command = Command(name, [site.run, site.mosaic], options.model_dump() | _common(site))
        return _plan_command(site, name, command)


def table_level(site: JobSite) -> float:
    """Return the usual level of the intervals, or the highest that the checked windows reach."""
    measured = [own for image in site.finished.images if (own := site.finished.errors(image))]
    for level in map(highest_level, range(images_needed(1 - LEVEL), 0, -1)):
        with suppress(UserError):
            for errors in measured:
                errors.require_level(level)
            return level
    raise UserError("The model's errors could not be measured. Check more windows.")


def given_run_refusal(site: JobSite) -> str | None:
    """Say why the checked windows cannot judge a given run, as when it has learnt them.

    That reads the windows, so the caller holds the project's lock.
    """
    if not site.kept_run:
        return None
    try:
        for step in FinishPlan.of(site.project, site.kept_run.path).steps:
            if isinstance(step, Command) and step.name == "calibrate":
                renamed = Run.open(run_to_copy(site.project, site.kept_run))
                config = reconfigure(renamed, as_overrides(step.options["overrides"]))
                choose_images(renamed, config, "val")
    except BusyError:
        raise
    except UserError as error:
        return str(error)
    return None


def _require_inputs(site: JobSite, name: JobName) -> None:
    """Raise `UserError` if a job would be refused whatever its options are."""
    if name not in site.jobs:
        raise UserError("That cannot be made for this project. Load the page again.")
    if name == "map":
        require_teaching(site.project, site.given_run.path if site.given_run else None)
        causes = {flight: own.uncorrected for flight, own in site.labels.items()}
        causes[site.project] = causes.get(site.project) or site.uncorrected
        for flight, cause in causes.items():
            where = f"On {site.season.title(flight.folder.name)}: " if site.season else ""
            if cause:
                raise UserError(f"{where}{cause} Correct the model's mistakes in them first.")
        if site.run_refusal:
            raise UserError(site.run_refusal)
        return
    needed = site.finished.images if name == "plots" else [site.mosaic]
    if not (site.finished.run and all(image in site.finished.stems for image in needed)):
        raise UserError("Make the maps first.")
    if name == "plots" and site.layout:
        if site.season and site.season.failures:
            raise UserError(
                f"These flights cannot be opened: {abbreviate(site.season.failures)}. Mend them, "
                "or move them out of the flights' folder, and start agriuq again."
            )
        if site.layout.problem:
            raise UserError(site.layout.problem)
        if site.layout.plots:
            site.layout.plots.require_pixel_wide(site.layout.mosaic)
        elif not site.layout.grid:
            raise UserError("Lay out the plots first.")
        table_level(site)


def _common(site: JobSite) -> dict[str, Any]:
    return {"out": site.maps, "nodata": site.project.config.data.nodata}


def _countable(site: JobSite) -> list[str]:
    """Return the classes that the finished run can count."""
    run = site.finished.run
    if run and not run.manifest.has_cover:
        return [run.class_names[each.label] for each in run.manifest.centres]
    return site.names_in_run(site.used)


def _require_among(names: Sequence[str], known: Sequence[str]) -> None:
    if unknown := [name for name in names if name not in known]:
        raise UserError(f"The maps have no {abbreviate(unknown)}. Choose from {abbreviate(known)}.")


def _plan_table(site: JobSite, options: _TableOptions) -> JobPlan:
    layout, season, level = site.layout, site.season, table_level(site)
    assert layout
    _require_among(options.count, _countable(site))
    given = options.model_dump(mode="json") | {"level": None if level == LEVEL else level}
    given["spacing"] = options.spacing and bool(options.count or not site.has_cover)
    outline, files = None, []
    if layout.plots:
        points = shapely.multipoints(shapely.get_coordinates(layout.plots.shapes))
        outline, files, given["grid"] = shapely.convex_hull(points).wkt, [layout.file], None
    else:
        assert layout.grid
        given["grid"] = side = options.grid or _GRID
        grid_plots(side, side, layout.grid)
    days = [flight.day for flight in season.flights.values() if flight.day] if season else []
    if not days:
        given["sowing_date"] = None
    elif options.sowing_date and min(days) < options.sowing_date:
        raise UserError(f"The sowing date is after the first flight, of {min(days)}. Correct it.")
    if season and season.reference != next(iter(season.flights)):
        given["reference"] = layout.mosaic
    given = {key: value for key, value in given.items() if value is not None}
    source = season.source if season else site.mosaic
    command = Command("plots", [site.run, source, *files], given | _common(site))
    notes = []
    if level < LEVEL:
        notes.append(
            f"So few windows are checked that the error bars hold only {level:.0%} of the time, "
            f"and not {LEVEL:.0%}."
        )
    return _plan_command(site, "plots", command, notes, outline)


def _plan_command(
    site: JobSite,
    name: JobName,
    command: Command,
    notes: Sequence[str] = (),
    outline: str | None = None,
) -> JobPlan:
    """Return a command's plan. It first sets aside files that are edited or of another trial."""
    files = {part for offer in offered_files(site, name) for part in offer.parts}
    files |= {file for file in site.maps.iterdir() if file.stem == f"{site.stem(name)}_{name}"}
    files |= {f for f in site.maps.iterdir() if f.name.startswith(f"{site.stem(name)}_{name}_")}
    page = site.maps / f"{site.stem(name)}_{name}.html"
    if not would_refuse(page, [file.name for file in files], outline):
        return JobPlan([command], notes)
    folders = (site.maps / f"{SET_ASIDE}{number}" for number in count(1))
    folder = next(path for path in folders if not path.exists())
    moves = [FolderStep(file, folder / file.name) for file in sorted(files)]
    kept = (
        "The earlier files were changed or added to elsewhere, or are of another trial. They are "
        f"kept in the folder {folder.name}, among the maps."
    )
    return JobPlan([NewFolder(folder), *moves, command], [*notes, kept])


def _usual_miss(site: JobSite, classes: Sequence[str], cell: float) -> float:
    for miss in _MISSES if classes else ():
        with suppress(UserError):
            _spray_rule(site, classes, cell, miss)
            return miss
    return MISS


def _spray_rule(site: JobSite, classes: Sequence[str], cell: float, miss: float) -> SprayRule:
    """Return the rule that `spray` would follow, or raise `UserError` where that would."""
    run, grid = site.finished.run, site.grid
    own = site.finished.guarantee(site.mosaic, site.ground_resolution or 0)
    if not (run and grid and own and own.errors.pooled):
        raise UserError("Check windows in which the plants are outlined, and make the maps again.")
    if not classes:
        raise UserError("The maps have no class to spray. Paint some weed, and make them again.")
    _require_among(classes, run.class_names[1:])
    targets = {run.class_names.index(name): name for name in classes}
    guarantee = own.for_spraying(targets, miss)
    rule = SprayRule(guarantee, grid, lay_cells(grid, cell), targets, miss, True, 1)
    try:
        rule.thresholds(miss)
    except UserError as error:
        raise UserError(_unreachable(run, rule)) from error
    return rule


def _unreachable(run: Run, rule: SprayRule) -> str:
    """Say why a miss rate cannot be promised, and which one can."""
    showing = rule.guarantee.conformal.showing
    rarest = min(rule.targets, key=lambda label: showing[label])
    cause = "the model overlooks dense patches. Paint on some"
    if showing[rarest] < images_needed(rule.miss_rate):
        cause = (
            f"that takes {images_needed(rule.miss_rate)} checked windows with "
            f"{run.class_names[rarest]}, and the maps were made with {showing[rarest]}. Check more"
        )
    percent = next(n for n in range(1, 101) if n / 100 >= rule.lowest_miss_rate - 1e-9)
    other = f", or allow {percent}%" if percent / 100 <= _MISSES[-1] else ""
    return (
        f"A miss of at most {100 * rule.miss_rate:g}% cannot be promised, since {cause} and make "
        f"the maps again{other}."
    )


def _require_familiar(site: JobSite, rule: SprayRule, wait: bool) -> None:
    """Raise `UserError` if `spray` would find most of the flight in novel cells."""
    finished, mosaic = site.finished, site.mosaic
    novel, allowed = finished.summaries[mosaic]["novel_fraction"], rule.guarantee.max_novel_fraction
    # A novel cell has over the allowed share of novel pixels, so few of those make few such cells.
    if not novel or novel <= MOST_NOVEL * (allowed or 0):
        return
    key = mosaic, rule.cell_area
    if key not in finished.novel_ground:
        if not wait:
            raise BusyError("Finding out how much of the field is unfamiliar to the model.")
        with open_maps(finished.folder, finished.stems[mosaic]) as maps:
            finished.novel_ground[key] = Prescription.read(maps, rule).novel_ground
    if finished.novel_ground[key] > MOST_NOVEL:
        raise UserError(
            f"{finished.novel_ground[key]:.0%} of the field is unlike what the model has learnt "
            "from. Paint on this flight, and make the maps again."
        )
