"""The files that a job has left: which are on offer, and whether they are outdated."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from agriuq.digests import file_digest
from agriuq.field.spray.prescription import RATES
from agriuq.files import file_state
from agriuq.labelling.finishing import has_learnt_all
from agriuq.labelling.jobs.records import JobName, JobResult
from agriuq.labelling.jobs.reports import report_maps
from agriuq.labelling.jobs.site import JobSite
from agriuq.labelling.project import Project
from agriuq.mapping.inputs import POINTS, PREVIEW
from agriuq.mapping.staging import OUTDATED
from agriuq.run.saved_run import MANIFEST, Run

_TITLES: dict[JobName, dict[str, str]] = {
    "map": {
        f"_{PREVIEW}": "A picture of the maps",
        "_classes.tif": "The classes, for QGIS",
        "_uncertainty.tif": "Where the model is unsure, for QGIS",
        f"_{POINTS}": "Each plant as a point, for QGIS",
    },
    "plots": {
        "_plots.csv": "The plot table",
        "_plots.html": "The report, to look at or send on",
        "_traits.csv": "Each plot's traits over the season",
        "_plots_field.csv": "The whole field's cover",
        "_plots.gpkg": "The plots with their figures, for QGIS",
        "_plants.gpkg": "The counted plants, for QGIS",
        "_gaps.gpkg": "The gaps in the rows, for QGIS",
    },
    "spray": {
        "_spray.shp": "The spray map as a Shapefile, for the sprayer",
        "_spray.html": "The report, to look at or send on",
        RATES: "The rates as a GeoTIFF, for the sprayer",
        "_spray.gpkg": "The spray map, for QGIS",
    },
    "scout": {
        "_scout.gpx": "The walk, for a phone or a GPS",
        "_scout.html": "The stops with their pictures",
        "_scout.geojson": "The stops, for QGIS",
    },
}
_SHAPEFILE = ".shp", ".shx", ".dbf", ".prj", ".cpg"
_CHANGES = {
    "classes": "The classes have changed since these maps were made.",
    "labels": "The labels have changed since these maps were made.",
    "settings": "The settings have changed since these maps were made.",
    "run": "The model has changed since these maps were made.",
    "layout": "The plots or the field book have changed since this table was made.",
    "maps": "This was made from earlier maps.",
}
_COPYING_SECONDS = 60
"""By how much a file must be the later one, since copying a project dates all its files anew."""


@dataclass(frozen=True)
class OfferedFile:
    """A file to download. One whose name is not that of its only part is a zip of the parts."""

    name: str
    title: str
    parts: list[Path]

    @property
    def is_zip(self) -> bool:
        """Whether it must be packed."""
        return self.name != self.parts[0].name

    @property
    def is_page(self) -> bool:
        """Whether a browser shows it."""
        return self.name.endswith(".html")


def offered_files(site: JobSite, name: JobName) -> list[OfferedFile]:
    """List a job's files that exist, the most wanted first. Several images' maps come in zips."""
    stems = list(site.finished.stems.values()) if name == "map" else [site.stem(name)]
    offers = []
    for ending, title in _TITLES[name].items():
        parts = [site.maps / f"{stem}{ending}" for stem in stems if stem]
        if ending.endswith(".shp"):
            parts = [part.with_suffix(suffix) for part in parts for suffix in _SHAPEFILE]
        parts = [part for part in parts if part.name in site.finished.files]
        if len(parts) == 1:
            offers.append(OfferedFile(parts[0].name, title, parts))
        elif parts:
            stem = parts[0].stem if len(stems) == 1 else Path(ending).stem.lstrip("_")
            offers.append(OfferedFile(f"{stem}.zip", title, parts))
    return offers


def outputs_digest(site: JobSite, name: JobName) -> str | None:
    """Return a digest by which a job's files are recognised, or None if it has none."""
    if name == "map":
        return site.finished.digest
    page = _marker(site, name)
    state = file_state(page)
    return _page_digest(page, state) if state else None


def written_at(site: JobSite, name: JobName) -> float:
    """Return when a job's files were written, as a timestamp."""
    return _written(_marker(site, name))


def why_outdated(site: JobSite, name: JobName, result: JobResult) -> str | None:
    """Return a sentence on what has changed since a result was made, if anything has."""
    if name == "map":
        run, given = site.finished.run, site.kept_run
        if given and not (run and run.files == given.files):
            return "These maps are of another model than the one that agriuq was started with."
        if not site.is_all_open:
            return None
        if len(site.finished.stems) < len(site.finished.images):
            return f"Not every {'flight' if site.season else 'photo'} has its maps yet."
    now = site.made_from(name)
    changed = (key for key, then in result.made_from.items() if now.get(key, then) != then)
    return next((_CHANGES[key] for key in changed), None)


def find_result(site: JobSite, name: JobName, outputs: str) -> JobResult:
    """Return what can be known of files that have no record, as after a typed command.

    For the maps, that reads the training blocks. The caller holds the project's lock.
    """
    result, written = (
        JobResult(outputs=outputs, made_from=site.made_from(name)),
        written_at(site, name),
    )
    if name != "map":
        stale = {
            "maps": (site.maps / f"{site.stem(name)}_{name}{OUTDATED}").exists(),
            "layout": bool(site.layout and _is_later(site.layout.file, written)),
        }
        result.findings = ["These files were not made on this page. Their report has any warnings."]
    elif run := site.finished.run:
        stale = {
            "classes": run.class_names != site.project.names,
            "labels": not _has_seen_labels(site.project, run),
            "run": _is_later(run.path / MANIFEST, written),
        }
        for message in report_maps(run, list(site.finished.summaries.values())):
            sentences = result.warnings if message.kind == "warning" else result.findings
            sentences.append(site.in_words(message.text))
    else:
        stale = {"run": True}
    result.made_from = {key: "" if stale.get(key) else own for key, own in result.made_from.items()}
    return result


def _has_seen_labels(project: Project, run: Run) -> bool:
    """Tell whether a project's latest run was trained and calibrated on its labels as they are."""
    flights = project.flights
    checked = [
        w for flight in flights for w in (*flight.windows, *flight.count_windows) if w.checked
    ]
    files = {stroke.file for flight in flights for stroke in flight.strokes}
    files |= {dot.file for flight in flights for dot in flight.dots}
    files |= {file for flight in flights for file in flight.window_files.files() if checked}
    if any(_is_later(file, _written(run.path / MANIFEST)) for file in files if file):
        return False
    # A run that was given keeps the calibrations of its own flights, and so may have more images.
    if len(checked) > sum(calibration.images for calibration in run.calibrations):
        return False
    return not project.teaches or has_learnt_all(project)


def _marker(site: JobSite, name: JobName) -> Path:
    """Return the file that is written with all of a job's others."""
    if name == "map":
        # Not a summary, which is written again when the project moves.
        rasters = [site.maps / f"{stem}_classes.tif" for stem in site.finished.stems.values()]
        return max(rasters, key=_written)
    return site.maps / f"{site.stem(name)}_{name}.html"


@lru_cache(64)
def _page_digest(page: Path, _state: object) -> str:
    return file_digest(page)


def _is_later(file: Path, time: float) -> bool:
    return _written(file) > time + _COPYING_SECONDS


def _written(file: Path) -> float:
    return file.stat().st_mtime if file.exists() else 0
