"""The web server of `agriuq label`. It answers only its own page, on this computer."""

import io
import secrets
import socket
import threading
import warnings
import webbrowser
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated, Any

import fastapi
import numpy as np
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from PIL import Image

from agriuq.config.parsing import RawConfig
from agriuq.config.projects import CONFIG
from agriuq.errors import BusyError, UserError, printable
from agriuq.field.layout.fieldbook import MAX_MEGABYTES
from agriuq.field.viewer.leaflet import leaflet_style, viewer_script
from agriuq.labelling.app import class_routes, job_routes, layout_routes
from agriuq.labelling.app.count_tool import (
    Confirmation,
    DotClick,
    DotsInView,
    PageBox,
    PagePlace,
    Proposer,
    ShownDot,
)
from agriuq.labelling.app.photo_tiles import MapTile, Rgba
from agriuq.labelling.app.project_maps import MapSource, Overlay, paint_labels, paint_overlay
from agriuq.labelling.app.restarts import PageAddress
from agriuq.labelling.app.routing import Shown
from agriuq.labelling.app.season_session import SeasonSession
from agriuq.labelling.app.session import Session
from agriuq.labelling.app.tools import ToolUse, use_tool
from agriuq.labelling.project_config import project_settings
from agriuq.locks import locked
from agriuq.run.saved_run import Run

_HOST, _USUAL_PORT = "127.0.0.1", 8765
_STATIC = Path(__file__).with_name("static")
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; "
    "frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_MAX_BODY_BYTES = 2**20
_SECONDS_TO_OPEN = 3
"""How long the address is held back, so that a mistake in the input can end the command."""
_MORE_WINDOWS = 10

Zoom = Annotated[int, fastapi.Path(ge=-24, le=0)]


def serve(
    source: Path,
    out: Path,
    run: Path | None,
    port: int | None,
    browser: bool,
    assignments: Sequence[str],
    device: str,
) -> None:
    """Open or create the project `out` on some images, and serve its page until interrupted."""
    saved = Run.open(run) if run else None
    if saved and saved.task != "segmentation":
        raise UserError(f"{run} classifies whole photos, and has no map. Give another --run.")
    # FastAPI silences this while it adds a route, which the project's threads can undo.
    warnings.filterwarnings("ignore", "The 'alias' attribute with value")
    earlier = PageAddress.recall(out) if (out / CONFIG).exists() else None
    with (
        locked(out, advice="Use the page that it serves, or change --out."),
        _listen(port, earlier) as listener,
        closing(
            open_session(out, project_settings(source, out, assignments), saved, device)
        ) as session,
        suppress(KeyboardInterrupt),
    ):
        first = session.shown(None)
        if first.opened.wait(_SECONDS_TO_OPEN) and not first.state()["open"]:
            raise UserError(first.error)
        port = listener.getsockname()[1]
        # A program that has taken the earlier port may have been sent its token.
        own = earlier if earlier and earlier.port == port else PageAddress(port=port)
        own.remember(out)
        token = own.token
        address = f"http://{_HOST}:{port}/?token={token}"
        print(
            f"Open {address}\nAll that you paint or click is saved in {out}. Ctrl+C ends this.",
            flush=True,
        )
        session.is_served = True
        if browser:
            # A browser that runs in the terminal, or one from $BROWSER, does not return at once.
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        config = uvicorn.Config(make_app(session, token, port), log_level="error", ws="none")
        uvicorn.Server(config).run([listener])


def open_session(
    out: Path, settings: RawConfig, run: Run | None, device: str
) -> Session | SeasonSession:
    """Begin to open the project with those settings, which may be a season's."""
    kind = SeasonSession if settings["data"].get("flights") else Session
    return kind(out, settings, run, device)


def _listen(port: int | None, earlier: PageAddress | None) -> socket.socket:
    """Listen on a port of this computer alone: the given, earlier or usual one, or a free one."""
    if earlier and not port:
        with suppress(OSError):
            return socket.create_server((_HOST, earlier.port))
    try:
        return socket.create_server((_HOST, _USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return socket.create_server((_HOST, 0))
        raise UserError(
            f"--port {port} cannot be used ({error.strerror}). Give another."
        ) from error


def make_app(session: Session | SeasonSession, token: str, port: int) -> FastAPI:
    """Return the application that serves a session to whoever has the token."""
    app = FastAPI(openapi_url=None)
    app.state.session = session
    hosts = {f"{_HOST}:{port}", f"localhost:{port}"}

    @app.middleware("http")
    async def guard(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        host, length = request.headers.get("host"), request.headers.get("content-length", "")
        is_upload = request.url.path == layout_routes.UPLOAD
        limit = MAX_MEGABYTES * 10**6 if is_upload else _MAX_BODY_BYTES
        given = request.query_params.get("token", "")
        if host not in hosts or request.headers.get("origin") not in (None, f"http://{host}"):
            response = _refusal(403, "This server answers only its own page.")
        elif not secrets.compare_digest(given.encode(), token.encode()):
            response = _refusal(403, "Open the address that agriuq label has printed.")
        elif request.method == "POST" and not (length.isdecimal() and int(length) <= limit):
            what = f"a field book, which may have {MAX_MEGABYTES} MB" if is_upload else "one change"
            response = _refusal(413, f"That is too large for {what}.")
        else:
            response = await answer(request)
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    app.add_exception_handler(BusyError, lambda _, error: _refusal(503, str(error)))
    app.add_exception_handler(UserError, lambda _, error: _refusal(409, str(error)))
    _add_page(app, token)
    app.get("/flights")(session.flights)
    _add_tiles(app)
    _add_actions(app)
    app.include_router(class_routes.router)
    _add_counting(app)
    app.include_router(layout_routes.router)
    app.include_router(job_routes.router)
    return app


def _refusal(status: int, message: str) -> Response:
    return JSONResponse({"error": printable(message)}, status)


def _add_page(app: FastAPI, token: str) -> None:
    texts = {p.name: p.read_text("utf-8") for p in _STATIC.iterdir() if p.suffix in _MEDIA_TYPES}
    texts |= {"leaflet.js": viewer_script(), "leaflet.css": leaflet_style()}

    @app.get("/")
    def page() -> Response:
        return HTMLResponse((_STATIC / "page.html").read_text("utf-8").replace("TOKEN", token))

    @app.get("/static/{name}")
    def static(name: str) -> Response:
        if name not in texts:
            return _refusal(404, "There is no such file.")
        return Response(texts[name], media_type=_MEDIA_TYPES[Path(name).suffix])


def _add_tiles(app: FastAPI) -> None:
    @app.get("/photo/coarse")
    def coarse_photo(session: Shown) -> Response:
        picture = session.photo.coarse
        return _picture(np.asarray(picture)) if picture else _nothing()

    @app.get("/photo/{index}/{zoom}/{column}/{row}")
    def photo(session: Shown, index: int, zoom: Zoom, column: int, row: int) -> Response:
        image = session.maps.image(index)
        tile = MapTile.at(image, zoom, column, row)
        return _picture(tile.padded(session.photo.read(image, tile))) if tile else _nothing()

    @app.get("/map/{source}/{kind}/{index}/{zoom}/{column}/{row}")
    def overlay(
        session: Shown,
        source: MapSource,
        kind: Overlay,
        index: int,
        zoom: Zoom,
        column: int,
        row: int,
    ) -> Response:
        image = session.maps.image(index)
        tile = MapTile.at(image, zoom, column, row)
        if not tile:
            return _nothing()
        values = session.maps.values(source, image, tile, kind)
        return _picture(tile.padded(paint_overlay(values, kind, session.project.classes)))

    @app.get("/windows/{number}/labels")
    def window_labels(session: Shown, number: int) -> Response:
        project = session.project
        with project.lock:
            return _picture(paint_labels(project.window_labels(number), project.classes))


def _nothing() -> Response:
    return Response(status_code=204)


def _picture(picture: Rgba) -> Response:
    content = io.BytesIO()
    Image.fromarray(picture).save(content, "PNG", compress_level=0)  # It never leaves the computer.
    return Response(content.getvalue(), media_type="image/png")


def _add_actions(app: FastAPI) -> None:
    @app.get("/state")
    def state(session: Shown) -> dict[str, Any]:
        return session.state()

    @app.get("/project")
    def describe(session: Shown) -> dict[str, Any]:
        return session.describe()

    @app.post("/next")
    def suggest(session: Shown) -> dict[str, int]:
        return session.suggest()

    @app.post("/windows/{number}/open")
    def open_window(session: Shown, number: int) -> None:
        session.open_window(number)

    @app.get("/strokes/{index}")
    def strokes(session: Shown, index: int) -> list[dict[str, Any]]:
        return session.strokes(index)

    # The page gives each edit a `key`, and sends it again until it has an answer.
    @app.post("/tool")
    def tool(session: Shown, use: ToolUse, key: str | None = None) -> None:
        session.edit(lambda _: use_tool(use, session.maps.image(use.image), session.maps), key)

    @app.post("/windows/{number}/confirm")
    def confirm_window(session: Shown, number: int, key: str | None = None) -> None:
        session.edit(lambda project: project.confirm_window(number), key)

    @app.post("/windows/more")
    def more_windows(session: Shown, key: str | None = None) -> None:
        session.edit(lambda project: project.add_windows(_MORE_WINDOWS), key)


def _add_counting(app: FastAPI) -> None:
    @app.get("/count/dots")
    def dots(session: Shown, view: Annotated[DotsInView, fastapi.Query()]) -> list[ShownDot]:
        return session.counting.dots(view)

    @app.get("/count/windows/{number}")
    def window_dots(session: Shown, number: int) -> list[ShownDot]:
        return session.counting.window_dots(number)

    @app.post("/count/square")
    def square(session: Shown, place: PagePlace) -> dict[str, int]:
        return session.counting.square_at(place)

    @app.post("/count/next")
    def suggest(session: Shown, chosen: Proposer) -> dict[str, int]:
        return session.counting.suggest(chosen)

    @app.post("/count/add")
    def add(session: Shown, click: DotClick, key: str | None = None) -> None:
        session.edit(lambda _: session.counting.add(click), key)

    @app.post("/count/remove")
    def remove(session: Shown, click: DotClick, key: str | None = None) -> None:
        session.edit(lambda _: session.counting.remove(click), key)

    @app.post("/count/confirm")
    def confirm(session: Shown, seen: Confirmation, key: str | None = None) -> None:
        session.edit(lambda _: session.counting.confirm(seen), key)

    @app.post("/count/unconfirm")
    def unconfirm(session: Shown, box: PageBox, key: str | None = None) -> None:
        session.edit(lambda _: session.counting.unconfirm(box), key)

    @app.post("/count/windows/more")
    def more_windows(session: Shown, chosen: Proposer, key: str | None = None) -> None:
        density = session.counting.density(chosen)
        session.edit(lambda _: session.counting.add_windows(density), key)

    @app.post("/count/windows/{number}/open")
    def open_window(session: Shown, number: int, chosen: Proposer) -> None:
        draft = session.counting.draft(number, chosen)
        if draft is not None:
            with session.editing() as project:
                if not project.count_window(number).has_labels:
                    session.counting.clicks.draft_count_window(number, draft)
