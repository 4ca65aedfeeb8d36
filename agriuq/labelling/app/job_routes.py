"""The routes that plan, start and stop the jobs, and that hand out their files."""

import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, BackgroundTasks, Body, Response
from fastapi.responses import FileResponse

from agriuq.errors import UserError, explaining_os_errors
from agriuq.labelling.app.routing import Shown
from agriuq.labelling.jobs.outputs import offered_files
from agriuq.labelling.jobs.records import JobName
from agriuq.labelling.jobs.result_shapes import DrawnJob, result_shapes

router = APIRouter()
_GivenOptions = Annotated[dict[str, Any], Body(default_factory=dict)]
_REPORT_POLICY = {"Content-Security-Policy": "connect-src 'none'; frame-ancestors 'none'"}
"""A report states its own policy, which allows its script. It has no business with the server."""


@router.post("/jobs/stop")
def stop(session: Shown) -> None:
    """End the job that is running."""
    session.jobs.board.stop()


@router.post("/jobs/{name}/plan")
def plan(session: Shown, name: JobName, options: _GivenOptions) -> dict[str, Sequence[str]]:
    """Return the commands that a job would run, and what to know before it does."""
    session.wait_for_flights()
    planned, _ = session.jobs.plan(name, options)
    return {"commands": planned.lines, "notes": planned.notes}


@router.post("/jobs/{name}")
def start(session: Shown, name: JobName, options: _GivenOptions) -> None:
    """Start a job."""
    session.start_job(name, options)


@router.get("/shapes/{job}")
def shapes(session: Shown, job: DrawnJob) -> list[dict[str, Any]]:
    """Return the patches to spray, or the stops of the walk, to draw on the map."""
    with session.project.lock:
        return result_shapes(session.jobs.site(), job)


@router.get("/files/{job}/{name}")
def download(session: Shown, job: JobName, name: str) -> Response:
    """Return one of the files that a job offers."""
    with session.project.lock:
        offers = {offer.name: offer for offer in offered_files(session.jobs.site(), job)}
    offer = offers.get(name)
    if not (offer and all(part.is_file() for part in offer.parts)):
        raise UserError("That file is no longer there. Load the page again.")
    if offer.is_page:
        return FileResponse(offer.parts[0], headers=_REPORT_POLICY, media_type="text/html")
    if not offer.is_zip:
        return FileResponse(offer.parts[0], filename=name)
    scratch = tempfile.TemporaryDirectory()
    packed = Path(scratch.name, "packed.zip")
    with explaining_os_errors(), zipfile.ZipFile(packed, "w", strict_timestamps=False) as archive:
        for part in offer.parts:
            archive.write(part, part.name)
    afterwards = BackgroundTasks()
    afterwards.add_task(scratch.cleanup)
    return FileResponse(packed, filename=name, background=afterwards)
