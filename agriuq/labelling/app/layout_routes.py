"""The routes of the trial's layout, its field book, and its plots with their figures."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request

from agriuq.errors import UserError, explaining_os_errors
from agriuq.labelling.app.routing import Shown
from agriuq.labelling.app.session import Session
from agriuq.labelling.jobs.plot_figures import plots_with_figures
from agriuq.labelling.project_layout import ClickedLayout, ProjectLayout

router = APIRouter()
UPLOAD = "/fieldbook"
"""The one route whose body is a file, and may be as large as a field book."""


async def _uploaded(request: Request) -> bytes:
    return await request.body()


@contextmanager
def _changing(session: Session) -> Iterator[ProjectLayout]:
    """Yield the layout to change, unless a job is measuring its plots."""
    with session.project.lock, explaining_os_errors():
        if session.jobs.board.running == "plots":
            raise UserError("The plots are being measured. Wait for the table, or stop it.")
        yield session.jobs.layout


@router.get("/plots")
def plots(session: Shown) -> dict[str, Any]:
    """Return the plots to draw, with their figures if there is a table."""
    with session.project.lock:
        return plots_with_figures(session.jobs.site(), session.from_layout())


@router.get("/layout")
def saved(session: Shown) -> dict[str, Any] | None:
    """Return the saved layout, to edit it again."""
    if not session.maps.image(0).is_mosaic:
        return None
    with session.project.lock:
        return session.jobs.layout.describe(session.from_layout())


@router.post("/layout")
def preview(session: Shown, clicked: ClickedLayout) -> dict[str, Any]:
    """Return the plots of a layout."""
    with session.project.lock:
        return session.jobs.layout.lay(clicked, False, session.from_layout())


@router.post("/layout/save")
def save(session: Shown, clicked: ClickedLayout) -> dict[str, Any]:
    """Save a layout, and return its plots. In a season they are saved as on the reference."""
    with _changing(session) as layout:
        laid = layout.lay(clicked, True, session.from_layout())
        if session.jobs.season:
            session.jobs.season.note_layout()
        return laid


@router.post(UPLOAD)
def add_fieldbook(
    session: Shown,
    content: Annotated[bytes, Depends(_uploaded)],
    name: Annotated[str, Query(min_length=1, max_length=255)] = "The field book",
) -> None:
    """Join a field book to the saved plots, and keep it."""
    with _changing(session) as layout:
        layout.add_fieldbook(name, content)


@router.post("/fieldbook/remove")
def remove_fieldbook(session: Shown) -> None:
    """Remove the field book and its columns."""
    with _changing(session) as layout:
        layout.remove_fieldbook()
