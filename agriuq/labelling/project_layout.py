"""A project's trial layout and its field book, which the page saves and edits again.

`plots.gpkg` is the truth: it says where each plot lies, also after a nudge or an edit in QGIS.
`layout/layout.json` records how the plots were laid out, and which columns are the field book's.
"""

import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import numpy as np
import shapely
import shapely.geometry
from pydantic import BaseModel, Field, FiniteFloat, ValidationError
from rasterio import Affine

from agriuq.config.projects import PLOTS
from agriuq.digests import bytes_digest
from agriuq.errors import UserError, abbreviate, printable
from agriuq.field.layout.trial import PlotPlace, TrialLayout, TrialPlots, save_plots
from agriuq.field.plots.outlines import LAYOUT_COLUMNS, Plots, read_plots
from agriuq.files import file_state, publishing_path, release_geopackage, write_bytes, write_text
from agriuq.geo.grid import GeoGrid, Shapes, apply_affine, reproject
from agriuq.geo.images import open_raster
from agriuq.geo.vector_writing import Column
from agriuq.labelling.commands import Command
from agriuq.labelling.wording import PageWording

RECORD, BOOK = "layout/layout.json", "layout/fieldbook.csv"
MOST_SHOWN = 10_000
"""The number of plots that the page is given to draw."""
_UNMOVED = Affine.identity()
_LEAST_NUDGE = 0.05
"""The pixels by which a plot must lie off its place in the layout, to count as nudged."""
_Metres = Annotated[FiniteFloat, Field(ge=0)]
_Pair = tuple[FiniteFloat, FiniteFloat]


class Nudge(BaseModel):
    """The shift of one plot from its place in the layout, in columns and rows of pixels."""

    row: int
    range: int
    shift: _Pair


class _Division(BaseModel):
    """The options of `agriuq layout` that say where the plots lie."""

    corners: list[_Pair] = Field(min_length=4, max_length=4)
    rows: int = Field(ge=1)
    ranges: int = Field(ge=1)
    alley: tuple[_Metres, _Metres] = 0, 0
    border: _Metres = 0
    serpentine: bool = False

    def lay_on(self, mosaic: Path) -> TrialPlots:
        """Return the plots, if the corners are in the orthomosaic's CRS."""
        sizes = self.rows, self.ranges, self.alley, self.border
        return TrialLayout(np.array(self.corners), *sizes, self.serpentine).lay_on(mosaic)


class ClickedLayout(_Division):
    """A layout as the page has it, in the pixels of the flight that it shows."""

    nudges: list[Nudge] = []


class _StoredBook(BaseModel):
    """What is known of the field book beside its content."""

    name: str
    """The name of the file that was uploaded."""
    columns: dict[str, str] = {}
    """The digest of each column that it gave the plots. One that differs now is the user's."""
    warnings: list[str] = []


class _LayoutRecord(BaseModel):
    """The content of `layout.json`."""

    division: _Division | None = None
    """With its corners in the orthomosaic's CRS."""
    places: str | None = None
    """The `places_digest` of the plots as the page last saved them."""
    fieldbook: _StoredBook | None = None


@dataclass(frozen=True)
class _Snapshot:
    """The files' content at one time."""

    record: _LayoutRecord
    plots: Plots | None
    problem: str | None = None
    """Why the plots cannot be read, if they cannot."""


class ProjectLayout:
    """The plots of a project on an orthomosaic, which in a season is the reference.

    An argument `to_shown` leads from that one's pixels to those of the flight that the page shows.
    A caller holds the project's lock.
    """

    def __init__(self, folder: Path, mosaic: Path) -> None:
        self.folder, self.mosaic, self.file = folder, mosaic, folder / PLOTS
        with open_raster(mosaic) as raster:
            self.crs, self.transform = raster.dataset.crs, raster.dataset.transform
            grid = GeoGrid(self.crs, self.transform, *raster.whole.shape)
            self.grid = grid if raster.ground_resolution else None
        self._in_words = PageWording([folder / PLOTS, mosaic])
        self._read: tuple[object, _Snapshot] | None = None

    @property
    def version(self) -> tuple[object, ...]:
        """A value that changes whenever one of its files is saved."""
        return file_state(self.file), file_state(self.folder / RECORD)

    @property
    def plots(self) -> Plots | None:
        """The saved plots, unless there are none or they cannot be read."""
        return self._snapshot().plots

    @property
    def problem(self) -> str | None:
        """Why the file of the plots cannot be read, if it cannot."""
        return self._snapshot().problem

    def describe_fieldbook(self) -> dict[str, Any] | None:
        """Return the name, the columns and the warnings of the field book, if there is one."""
        book = self._snapshot().record.fieldbook
        if not book:
            return None
        return {"name": book.name, "columns": list(book.columns), "warnings": book.warnings}

    def describe(self, to_shown: Affine = _UNMOVED) -> dict[str, Any] | None:
        """Return the layout to edit again. It has no corners if the plots do not imply any."""
        if not self.file.exists():
            return None
        fits = [fit for each in self._divisions() if (fit := self._fit(each))]
        if not fits:
            blank = {"rows": 1, "ranges": 1, "alley": [0, 0], "border": 0, "serpentine": False}
            return blank | {"corners": None, "nudges": [], "isEditedElsewhere": True}
        division, shifts = min(fits, key=lambda fit: len(fit[1]))
        to_pixels = to_shown @ ~self.transform
        nudges = [
            Nudge(row=row, range=range_, shift=_turned(to_shown, shift))
            for (row, range_), shift in shifts.items()
        ]
        corners = [to_pixels @ corner for corner in division.corners]
        clicked = ClickedLayout.model_validate(
            division.model_dump() | {"corners": corners, "nudges": nudges}
        )
        return clicked.model_dump(mode="json") | {"isEditedElsewhere": self._is_edited_elsewhere()}

    def lay(
        self, clicked: ClickedLayout, save: bool, to_shown: Affine = _UNMOVED
    ) -> dict[str, Any]:
        """Return the plots to draw, their size and warnings, and the command. `save` saves them."""
        to_crs = self.transform @ ~to_shown
        # The corners get the digits that the command shows, so that both give the same plots.
        corners = [[float(f"{each:.12g}") for each in to_crs @ at] for at in clicked.corners]
        division = _Division.model_validate(
            clicked.model_dump(exclude={"nudges"}) | {"corners": corners}
        )
        shifts = {(each.row, each.range): _turned(to_crs, each.shift) for each in clicked.nudges}
        record, book = self._snapshot().record, self.folder / BOOK
        with self._in_words.refusals():
            plots = division.lay_on(self.mosaic).nudged(shifts)
            warnings, stored = list(map(self._in_words, plots.warnings)), record.fieldbook
            if stored:
                try:
                    plots, stored = self._joined(plots, book, stored.name)
                    warnings += stored.warnings
                except UserError as error:
                    misfit = f"{error} To save this layout, first remove the field book."
                    if save:
                        raise UserError(misfit) from error
                    warnings.append(misfit)
            if save:
                warnings += self._replace(plots, _LayoutRecord(division=division, fieldbook=stored))
        options = division.model_dump(exclude_defaults=True)
        options |= {"fieldbook": book if stored else None, "out": self.file}
        command = Command("layout", [self.mosaic], options | {"force": self.file.exists()})
        numbers = zip(*(plots.columns[name].tolist() for name in LAYOUT_COLUMNS), strict=True)
        outlines = apply_affine(~to_crs, plots.shapes[:MOST_SHOWN])
        drawn = [
            {"label": str(plot), "row": row, "range": range_, "area": shapely.geometry.mapping(own)}
            for (plot, row, range_), own in zip(numbers, outlines, strict=False)
        ]
        line = None if shifts else command.line  # No option moves a single plot.
        return {"plots": drawn, "size": plots.size, "warnings": warnings, "command": line}

    def add_fieldbook(self, name: str, content: bytes) -> None:
        """Join a field book to the plots where they lie now, in place of any earlier one."""
        with self._in_words.refusals(), TemporaryDirectory() as scratch:
            upload = Path(scratch, "fieldbook.csv")
            upload.write_bytes(content)
            plots, book = self._joined(self._saved_trial(), upload, printable(name))
            record = self._snapshot().record.model_copy(update={"fieldbook": book})
            self._write(plots, record, lambda: write_bytes(self.folder / BOOK, content))

    def remove_fieldbook(self) -> None:
        """Remove the field book, and those of its columns that nobody has changed."""
        record = self._snapshot().record.model_copy(update={"fieldbook": None})
        with self._in_words.refusals():
            if self._book_columns():
                self._write(self._saved_trial(), record)
            else:
                self._write_record(record)
        (self.folder / BOOK).unlink(missing_ok=True)

    def _snapshot(self) -> _Snapshot:
        version = self.version
        if not (self._read and self._read[0] == version):
            record, plots, problem = _LayoutRecord(), None, None
            with suppress(FileNotFoundError, ValidationError):
                record = _LayoutRecord.model_validate_json((self.folder / RECORD).read_bytes())
            try:
                if self.file.exists():
                    with open_raster(self.mosaic) as raster:
                        plots = read_plots(self.file, None, raster.dataset, self.grid)
            except UserError as error:
                problem = self._in_words(str(error))
            self._read = version, _Snapshot(record, plots, problem)
        return self._read[1]

    def _is_edited_elsewhere(self) -> bool:
        saved = self._snapshot()
        return not saved.plots or saved.record.places != places_digest(saved.plots.shapes)

    def _saved_trial(self) -> TrialPlots:
        """Return the saved plots with the layout's columns alone, or raise `UserError`."""
        plots = self.plots
        if not plots:
            raise UserError(self.problem or "Save the layout of the plots first.")
        columns = {name: plots.columns.get(name) for name in LAYOUT_COLUMNS}
        whole = {name: own for name, own in columns.items() if own is not None and _is_whole(own)}
        is_numbered = whole.keys() == columns.keys() and len(set(whole["plot"])) == len(plots.ids)
        if not is_numbered or shapely.is_empty(plots.outlines).any():
            raise UserError(
                f"The plots in {PLOTS} were drawn elsewhere, and not each has an outline, a row, a "
                "range and a number of its own. Lay them out here, or join the field book in QGIS."
            )
        return TrialPlots(reproject(plots.shapes, plots.crs, self.crs), self.crs, whole, None, [])

    def _divisions(self) -> list[_Division]:
        """List the layouts that the saved plots may have come from, the recorded one first."""
        recorded = self._snapshot().record.division
        divisions = [recorded] if recorded else []
        with suppress(UserError, ValidationError):
            metric = self.grid.metric_crs if self.grid and not self.grid.is_in_metres else self.crs
            trial = self._is_edited_elsewhere() and TrialLayout.recover(self._saved_trial(), metric)
            if trial:
                sizes = {"rows": trial.rows, "ranges": trial.ranges, "alley": trial.alleys}
                options = sizes | {
                    "corners": trial.corners.tolist(),
                    "serpentine": trial.serpentine,
                }
                divisions.append(_Division.model_validate(options))
        return divisions

    def _fit(self, division: _Division) -> tuple[_Division, dict[PlotPlace, _Pair]] | None:
        """Return a layout with the saved plots' shifts from it in pixels, if it has them all."""
        try:
            laid, saved = (
                self._centres(p) for p in (division.lay_on(self.mosaic), self._saved_trial())
            )
        except UserError:
            return None
        if not saved.keys() <= laid.keys():
            return None
        shifts = {place: tuple((centre - laid[place]).tolist()) for place, centre in saved.items()}
        return division, {at: own for at, own in shifts.items() if np.hypot(*own) > _LEAST_NUDGE}

    def _centres(self, plots: TrialPlots) -> dict[PlotPlace, np.ndarray]:
        places = zip(plots.columns["row"].tolist(), plots.columns["range"].tolist(), strict=True)
        centres = shapely.centroid(apply_affine(~self.transform, plots.shapes))
        return dict(zip(places, shapely.get_coordinates(centres), strict=True))

    def _joined(self, plots: TrialPlots, file: Path, name: str) -> tuple[TrialPlots, _StoredBook]:
        """Join a field book, whose messages call it by the name that the user knows."""
        in_words = PageWording({file: name})
        with in_words.refusals():
            joined = replace(plots, warnings=[]).joined_with(file)
        return joined, _StoredBook(name=name, warnings=list(map(in_words, joined.warnings)))

    def _book_columns(self) -> list[str]:
        """List the saved plots' columns that are as the field book gave them."""
        saved = self._snapshot()
        given = saved.record.fieldbook.columns if saved.record.fieldbook else {}
        columns = saved.plots.columns if saved.plots else {}
        return [name for name in columns if given.get(name) == column_digest(columns[name])]

    def _replace(self, plots: TrialPlots, record: _LayoutRecord) -> list[str]:
        """Save new outlines, and return notes. Plots from elsewhere are first kept in a copy."""
        notes, copy = [], None
        if self.file.exists() and self._is_edited_elsewhere():
            copies = (self.file.with_stem(f"{self.file.stem}_{number}") for number in count(1))
            copy = next(path for path in copies if not path.exists())
            release_geopackage(self.file)
            with publishing_path(copy) as staged:
                shutil.copyfile(self.file, staged)
            notes.append(f"The earlier plots were made or moved elsewhere. {copy.name} keeps them.")
        try:
            return [*notes, *self._write(plots, record, is_laid=True)]
        except UserError:
            if copy:
                copy.unlink()
            raise

    def _write(
        self,
        plots: TrialPlots,
        record: _LayoutRecord,
        keep_book: Callable[[], None] | None = None,
        is_laid: bool = False,
    ) -> list[str]:
        """Save the plots with any book's columns, and return notes. No column of a user is lost."""
        dropped, is_own = self._book_columns(), is_laid or not self._is_edited_elsewhere()
        before = self.plots.columns if self.plots else {}
        users = [name for name in before if name not in (*LAYOUT_COLUMNS, *dropped)]
        renamed = _renaming(self.plots, users, plots) if self.plots else {}
        save_plots(plots, self.file, dropped=dropped, renamed=renamed)
        if keep_book:
            keep_book()
        saved = self.plots
        if not saved:
            raise UserError(self.problem)
        notes = []
        if renamed:
            notes.append(
                f"The plots had other values than the field book for {abbreviate(renamed)}. Those "
                f"are kept as {abbreviate(renamed.values())}."
            )
        book = record.fieldbook
        if book:
            given = {name.casefold() for name in plots.columns}
            kept = {*(name for name in users if name.casefold() not in given), *renamed.values()}
            names = [name for name in saved.columns if name not in (*LAYOUT_COLUMNS, *kept)]
            columns = {name: column_digest(saved.columns[name]) for name in names}
            book = _StoredBook(name=book.name, columns=columns, warnings=[*book.warnings, *notes])
        places = places_digest(saved.shapes) if is_own else record.places
        self._write_record(_LayoutRecord(division=record.division, places=places, fieldbook=book))
        return notes

    def _write_record(self, record: _LayoutRecord) -> None:
        write_text(self.folder / RECORD, record.model_dump_json(indent=2) + "\n")


def places_digest(shapes: Shapes) -> str:
    """Return a digest of where some plots lie."""
    return bytes_digest(shapely.get_coordinates(shapes).tobytes())


def column_digest(values: Column) -> str:
    """Return a digest of a column's values."""
    return bytes_digest(ascii(values.tolist()).encode())


def _renaming(saved: Plots, users: list[str], plots: TrialPlots) -> dict[str, str]:
    """Return a free name for each of the user's columns to which a book would give other values."""
    new = {name.casefold(): values for name, values in plots.columns.items()}
    taken, renamed = {*new, *(name.casefold() for name in saved.columns)}, {}
    for name in users:
        if name.casefold() not in new or "plot" not in saved.columns:
            continue
        then = dict(zip(saved.columns["plot"].tolist(), saved.columns[name].tolist(), strict=True))
        if then != dict(zip(new["plot"].tolist(), new[name.casefold()].tolist(), strict=True)):
            free = f"{name}_own"
            while free.casefold() in taken:
                free += "_own"
            taken.add(free.casefold())
            renamed[name] = free
    return renamed


def _is_whole(values: Column) -> bool:
    return values.dtype.kind == "i" and not np.ma.is_masked(values)


def _turned(transform: Affine, shift: _Pair) -> _Pair:
    """Return a shift in the coordinates that a transform leads to."""
    x, y = shift
    return transform.a * x + transform.b * y, transform.d * x + transform.e * y
