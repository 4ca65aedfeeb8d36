"""All that a job is planned from and judged by: the labels, the layout, the run and the maps."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from agriuq.config.projects import LATEST, MAPS
from agriuq.digests import digest
from agriuq.geo.grid import GeoGrid, is_local
from agriuq.labelling.jobs.finished import FinishedMaps
from agriuq.labelling.jobs.labels import LabelFacts
from agriuq.labelling.jobs.records import JobName
from agriuq.labelling.project import Project
from agriuq.labelling.project_layout import ProjectLayout
from agriuq.labelling.run_classes import RunClasses
from agriuq.labelling.season_project import SeasonProject
from agriuq.labelling.wording import PageWording
from agriuq.mapping.inputs import usable_stem
from agriuq.run.saved_run import Run


@dataclass(frozen=True, eq=False)
class JobSite:
    """A project at one moment, seen from the flight that the page shows."""

    project: Project
    season: SeasonProject | None
    given_run: Run | None
    grid: GeoGrid | None
    """The shown flight's, if it is an orthomosaic whose pixels have a size in metres."""
    ground_resolution: float | None
    labels: Mapping[Project, LabelFacts]
    """Of each flight that is open."""
    layout: ProjectLayout | None
    """None for photos."""
    layout_digest: str
    finished: FinishedMaps
    uncorrected: str | None = None
    """Why the shown flight's windows would be refused, as a model has found."""
    run_refusal: str | None = None
    """Why the checked windows cannot judge the given run, once that has been tried."""

    @property
    def run(self) -> Path:
        """The folder of the latest run."""
        return self.project.home / LATEST

    @property
    def maps(self) -> Path:
        """The folder into which all jobs write."""
        return self.project.home / MAPS

    @property
    def mosaic(self) -> Path:
        """The orthomosaic that the page shows."""
        return self.project.field.images[0].path

    @property
    def is_all_open(self) -> bool:
        """Whether every flight has been opened, or has failed to open."""
        season = self.season
        return not season or season.flights.keys() <= {*season.projects, *season.failures}

    @property
    def kept_run(self) -> Run | None:
        """The given run, while nothing is taught that would replace it."""
        return None if self.project.teaches else self.given_run

    @property
    def has_cover(self) -> bool:
        """False if the run that counts has learnt from points alone."""
        run = self.finished.run or self.kept_run
        return not run or run.manifest.has_cover

    @property
    def jobs(self) -> list[JobName]:
        """The jobs that can apply to this project."""
        is_on_globe = bool(self.grid and not is_local(self.grid.crs))
        applying: dict[JobName, bool] = {
            "map": True,
            "plots": self.layout is not None,
            "spray": is_on_globe and self.has_cover,
            "scout": is_on_globe,
        }
        return [name for name, applies in applying.items() if applies]

    @property
    def used(self) -> list[int]:
        """The plant classes that have labels or, in a given run that is kept, all of them."""
        plants = set(range(1, len(self.project.classes)))
        if self.kept_run:
            return sorted(plants)
        return sorted(plants & set[int]().union(*(own.used for own in self.labels.values())))

    @property
    def showing(self) -> Counter[int]:
        """The number of checked cover windows that hold each class, in all flights."""
        return sum((own.showing for own in self.labels.values()), Counter[int]())

    @property
    def in_words(self) -> PageWording:
        """The wording in which the images and the project's folders go by their names."""
        names = self.finished.image_names | {self.maps: MAPS, self.run: "the model"}
        if self.season:
            source = self.season.source
            names |= {path: path.name for path in (source, source.resolve())}
        return PageWording(names)

    def stem(self, name: JobName) -> str | None:
        """Return what the names of a job's files begin with, once there are maps."""
        if name == "plots" and self.season:
            return usable_stem(self.season.source.resolve().name)
        return self.finished.stems.get(self.mosaic)

    def key(self, name: JobName) -> str:
        """Return the name of a job's record. A season sprays and scouts each flight on its own."""
        is_of_flight = self.season and name in ("spray", "scout")
        return f"{name}_{self.project.folder.name}" if is_of_flight else name

    def names_in_run(self, labels: Iterable[int]) -> list[str]:
        """Return what the finished run calls some classes, which may be renamed or merged since."""
        run = self.finished.run
        if not run:
            return []
        wanted = [self.project.names[label] for label in labels]
        present = RunClasses.of_run(run).present_names(self.project)
        return [own for own, now in zip(run.class_names, present, strict=True) if now in wanted]

    def made_from(self, name: JobName) -> dict[str, str]:
        """Return a digest of each thing from which a job's files would follow now."""
        if name != "map":
            layout = {"layout": self.layout_digest} if name == "plots" else {}
            return layout | {"maps": self.finished.digest or ""}
        config = self.project.config
        flights = {each.folder.name: own.digest for each, own in self.labels.items()}
        settings = config.model_dump(mode="json", exclude={"data"}, exclude_unset=True)
        return {
            "classes": digest(names=self.project.names),
            "labels": digest(flights=flights if self.season else list(flights.values())),
            "settings": digest(settings=settings, nodata=config.data.nodata),
            "run": self.finished.run_digest,
        }
