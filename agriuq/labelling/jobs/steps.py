"""The page's list of steps: what is done, what is next, and what each result still needs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from agriuq.calibration.outlook import LEVEL, MISS
from agriuq.errors import UserError
from agriuq.labelling.jobs.plans import defaults, require_ready, table_level
from agriuq.labelling.jobs.records import JobName
from agriuq.labelling.jobs.site import JobSite
from agriuq.labelling.project_clicks import ADVISABLE_PLANTS
from agriuq.labelling.window_needs import FOR_ERROR_BARS, how_many_to_check, spray_needs
from agriuq.labelling.wording import plural

_TITLES = {
    "teach": "Teach the model",
    "check": "Check windows",
    "layout": "Lay out the plots",
    "map": "Make the maps",
    "plots": "Plot table",
    "spray": "Spray map",
    "scout": "Scouting walk",
}
_SERVES = {"teach": "map", "check": "map", "layout": "plots", "map": "plots", "plots": "plots"}
"""The steps that can be next, each with the result after which it is no longer suggested."""
_USUAL_STROKES = 100


@dataclass
class WorkStep:
    """One line of the list."""

    name: str
    state: Literal["done", "next", "ready", "blocked", "running", "outdated", "failed"]
    text: str = ""
    needs: list[str] = field(default_factory=list)


def list_steps(
    site: JobSite, jobs: Mapping[JobName, Mapping[str, Any] | None]
) -> list[dict[str, Any]]:
    """Return the steps that apply to a project, given what the page shows of its jobs."""
    steps = [_teaching(site), _checking(site), *([_laying_out(site)] if site.layout else [])]
    steps += [_job_step(site, name, jobs) for name in site.jobs]
    made = {name for name, job in jobs.items() if job and job["files"]}
    for step in (step for step in steps if step.name in _SERVES):
        if step.state == "ready" and _SERVES[step.name] not in made:
            step.state = "next"
        if step.state not in ("done", "ready"):
            break
    return [vars(step) | {"title": _TITLES[step.name]} for step in steps]


def _teaching(site: JobSite) -> WorkStep:
    project = site.project
    if site.kept_run:
        return WorkStep("teach", "done", "Your model is used as it is")
    strokes = sum(len(flight.strokes) for flight in project.flights)
    plants = sum(dot.is_plant for flight in project.flights for dot in flight.dots)
    amounts = [plural(n, noun) for n, noun in ((strokes, "stroke"), (plants, "clicked plant")) if n]
    unused = [name for label, name in enumerate(project.names) if label and label not in site.used]
    needs = [
        f"Nothing is marked as {name} yet. Mark some, or remove that class." for name in unused
    ]
    # No number of labels is known to be enough, so the user decides by going on.
    has_gone_on = any(_checked(site).values()) or site.finished.run
    is_plenty = strokes >= _USUAL_STROKES or plants >= ADVISABLE_PLANTS
    is_done = project.teaches and (has_gone_on or is_plenty)
    state: Literal["done", "ready"] = "done" if is_done else "ready"
    return WorkStep("teach", state, " and ".join(amounts) or "Nothing yet", needs)


def _checked(site: JobSite) -> dict[str, int]:
    """Return the number of checked windows of each kind that the project's figures rest on."""
    flights = site.project.flights
    cover = sum(window.checked for flight in flights for window in flight.windows)
    counts = sum(window.checked for flight in flights for window in flight.count_windows)
    is_counting = any(flight.counted_areas or flight.count_windows for flight in flights)
    is_outlining = cover or any(flight.strokes for flight in flights) or not is_counting
    kinds = {"window": cover} if is_outlining else {}
    return kinds | ({"count window": counts} if is_counting else {})


def _to_spray(site: JobSite) -> dict[str, int]:
    """Return the number of checked windows that hold each class besides the crop."""
    others = (label for label in site.used if label != site.project.crop)
    return {site.project.names[label]: site.showing[label] for label in others}


def _lacking_windows(site: JobSite) -> dict[str, str]:
    """Return a sentence on each kind of window of which too few are checked for error bars."""
    aims = {"window": "For error bars", "count window": "For error bars on the counts"}
    if _has_borrowed_errors(site):
        aims = dict.fromkeys(aims, "To measure the model's errors on this field")
    needs = {}
    for kind, checked in _checked(site).items():
        if checked < FOR_ERROR_BARS:
            windows = plural(FOR_ERROR_BARS - checked, f"more {kind}" if checked else kind)
            needs[kind] = f"{aims[kind]}, check {windows}."
    return needs


def _has_borrowed_errors(site: JobSite) -> bool:
    """Tell whether the error bars are those that a given run has brought along."""
    return bool(site.kept_run and site.kept_run.calibrations and not any(_checked(site).values()))


def _checking(site: JobSite) -> WorkStep:
    project, lacking = site.project, _lacking_windows(site)
    if "window" in lacking and not _has_borrowed_errors(site):
        showing = _to_spray(site) if "spray" in site.jobs else {}
        lacking["window"] = how_many_to_check(_checked(site)["window"], showing)
    needs = list(lacking.values())
    own = {"window": project.windows, "count window": project.count_windows}
    text = ", ".join(
        f"{sum(window.checked for window in own[kind])} of {plural(len(own[kind]), kind)}"
        for kind in _checked(site)
        if own[kind]
    )
    if cause := site.labels[project].uncorrected or site.uncorrected:
        needs.insert(0, f"{cause} Correct the model's mistakes in them.")
    return WorkStep("check", "ready" if needs else "done", text, needs)


def _laying_out(site: JobSite) -> WorkStep:
    assert site.layout
    plots, book = site.layout.plots, site.layout.describe_fieldbook()
    if not plots:
        return WorkStep("layout", "ready", "", [site.layout.problem] if site.layout.problem else [])
    text = plural(len(plots.shapes), "plot") + (f", with {book['name']}" if book else "")
    return WorkStep("layout", "done", text)


def _job_step(
    site: JobSite, name: JobName, jobs: Mapping[JobName, Mapping[str, Any] | None]
) -> WorkStep:
    job, maps = jobs[name], jobs["map"]
    if job and job["state"] == "running":
        return WorkStep(name, "running", job["status"])
    step = WorkStep(name, "ready")
    if job and job["state"] == "failed":
        step = WorkStep(name, "failed", "It has failed")
    elif job and job["outdated"]:
        step = WorkStep(name, "outdated", "Outdated", [job["outdated"]])
    elif job and job["state"] == "done":
        warnings = len(job["warnings"])
        step = WorkStep(
            name, "done", f"Made, with {plural(warnings, 'warning')}" if warnings else "Made"
        )
    elif job:
        step.text = "Stopped"
    if name != "map" and maps and maps["state"] == "running":
        return WorkStep(name, "blocked", needs=["Wait for the maps."])
    try:
        with site.in_words.refusals():
            require_ready(site, name)
    except UserError as error:
        step.state = "done" if step.state == "done" else "blocked"
        step.needs.append(str(error))
    else:
        if name != "map" and maps and maps["outdated"]:
            step.needs.append("The maps are outdated, so make those again first.")
    step.needs += _lacks(site, name)
    return step


def _lacks(site: JobSite, name: JobName) -> list[str]:
    """Return what a job's result would lack, if it were made now."""
    if _has_borrowed_errors(site) and not site.finished.run:
        return []
    if name == "plots":
        is_laid = site.layout and site.layout.plots
        grid = [] if is_laid else ["Without a layout, the table is of a grid of squares."]
        return grid + ([] if _has_usual_error_bars(site) else [*_lacking_windows(site).values()])
    if name == "spray":
        usual = defaults(site, name)
        showing = _to_spray(site)
        if not showing:
            return ["No class but the crop is marked. To spray weeds, add a class and paint some."]
        is_promised = site.finished.run and usual["miss"] == MISS and _is_ready(site, name)
        return [] if is_promised else spray_needs(_checked(site).get("window", 0), showing)
    return []


def _has_usual_error_bars(site: JobSite) -> bool:
    try:
        return bool(site.finished.errors(site.mosaic)) and table_level(site) == LEVEL
    except UserError:
        return False


def _is_ready(site: JobSite, name: JobName) -> bool:
    try:
        require_ready(site, name)
    except UserError:
        return False
    return True
