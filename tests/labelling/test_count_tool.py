"""The server's side of the Count tool, with the live counter but without a browser."""

import http.client
import json
import math
import shutil
import socket
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict
from urllib.parse import urlencode

import cv2
import numpy as np
import pytest
import uvicorn

import agriuq
from agriuq.counting.matching import count_matches
from agriuq.geo.windows import Window
from agriuq.labelling import live_counter
from agriuq.labelling.app.count_scores import count_error
from agriuq.labelling.app.project_maps import ProjectMaps
from agriuq.labelling.app.project_plants import ProjectPlants
from agriuq.labelling.app.server import make_app
from agriuq.labelling.app.session import Session
from agriuq.labelling.project_config import project_settings
from agriuq.run.saved_run import Run
from tests import tiny
from tests.clicks import draw_stand

pytestmark = pytest.mark.usefixtures("few_sampled_blocks")
IMAGE, PLANTS = draw_stand(600, 720, seed=1)
WHOLE = {"image": 0} | asdict(Window(0, 0, *IMAGE.shape[:2]))


class Served:
    def __init__(self, session, port):
        self.session, self.port = session, port

    def get(self, path, expect=200, **query):
        return self.ask("GET", f"{path}?{urlencode(query)}&token=t", None, expect)

    def post(self, path, body=None, expect=200):
        return self.ask("POST", f"{path}?token=t", json.dumps(body or {}), expect)

    def ask(self, method, path, body, expect):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(method, path, body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            text = response.read()
        assert response.status == expect, text
        return json.loads(text)

    def wait_for(self, holds):
        for _ in range(2400):
            state = self.get("/state")
            assert not state["error"]
            if state["open"] and holds(state):
                return state["counts"]
            time.sleep(0.05)
        pytest.fail(f"It stays at {state}")

    def settled(self):
        return self.wait_for(lambda state: state["counts"]["status"] == "Up to date")


@contextmanager
def serving(source, folder, run=None):
    folder.mkdir(exist_ok=True)
    settings = project_settings(source, folder, ["model.weights=null"])
    with (
        closing(Session(folder, settings, run and Run.open(run), "cpu")) as session,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        served = Served(session, listener.getsockname()[1])
        app = make_app(session, "t", served.port)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            served.settled()
            yield served
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def without_cover_model(monkeypatch):
    """A cover model that never gets ready. It would take longer than all the counting."""
    monkeypatch.setattr(Session, "_follow", lambda _: time.sleep(0.05))
    monkeypatch.setattr(ProjectMaps, "load_models", lambda *_: None)


def places(dots):
    return np.array([(dot["x"], dot["y"]) for dot in dots]).reshape(-1, 2)


def test_a_square_is_saved_as_it_was_seen_and_count_windows_score_the_model(
    tmp_path, without_cover_model
):
    mosaic = tiny.write_raster(tmp_path / "field.tif", IMAGE)
    with serving(mosaic, tmp_path / "project") as served:
        square = served.post("/count/next")
        click = {"x": square["left"] + 1.25, "y": square["top"] + 1.5, "label": 1}
        served.post("/count/add", click | {"image": 0})
        # The model has other dots than these, and the page has not shown the click yet.
        seen = [click | {"x": click["x"] + 4 * n, "saved": False} for n in range(1, 12)]
        refusal = served.post("/count/confirm", square | {"dots": seen}, expect=409)
        assert "have changed" in refusal["error"]
        beyond = click | {"x": square["right"] + 1, "saved": False}
        seen.append(click | {"saved": True})
        served.post("/count/confirm", square | {"dots": [*seen, beyond]}, expect=409)
        served.post("/count/confirm", square | {"dots": seen})
        saved = served.get("/count/dots", **square)
        assert sorted(map(tuple, places(saved))) == sorted(map(tuple, places(seen)))
        counts = served.settled()
        assert (counts["confirmed"], counts["clicks"]) == (12, 1)
        assert served.post("/count/square", click | {"image": 0}) == square

        served.post("/count/unconfirm", square)
        assert served.settled()["confirmed"] == 0
        served.post("/count/unconfirm", square, expect=409)

        window = {key: counts["windows"][0][key] for key in WHOLE}
        served.post("/count/windows/1/open")
        found = len(served.get("/count/windows/1"))
        assert found == len(served.get("/count/dots", **window))
        for shift in (0.75, 1.5):
            corner = {"x": window["left"] + shift, "y": window["top"] + 0.1, "label": 1}
            served.post("/count/add", corner | {"image": 0, "window": 1})
        dots = served.get("/count/windows/1")
        served.post("/count/confirm", window | {"window": 1, "dots": dots[1:]}, expect=409)
        served.post("/count/confirm", window | {"window": 1, "dots": dots})
        findings = served.wait_for(lambda state: state["counts"]["findings"]["errors"])["findings"]
        (error,) = findings["errors"]
        assert error.startswith(f"The live model finds {found} plants where you have {found + 2}")
        assert "off by 2.0" in error and "check 8 more" in findings["needs"][0]

        for wrong in ({"image": 1}, {"right": 721}, {"top": 600}, {"label": 2}):
            served.get("/count/dots", expect=409, **WHOLE | wrong)
        for wrong in ({"top": -1}, {"label": 0}, {"source": "other"}):
            served.get("/count/dots", expect=422, **WHOLE | wrong)
        for wrong in ({"x": -3}, {"label": 2}, {"image": 5}, {"window": 99}, corner):
            served.post("/count/add", click | {"image": 0} | wrong, expect=409)
        served.post("/count/add", click | {"image": 0, "x": 1e30}, expect=422)
        served.post("/count/confirm", square | {"dots": 10_001 * seen[:1]}, expect=422)


@pytest.mark.slow
def test_a_run_shows_the_plants_that_predict_writes(tmp_path, counting_run, monkeypatch):
    monkeypatch.setattr(Session, "_follow", lambda _: time.sleep(0.05))
    mosaic, project = tiny.write_raster(tmp_path / "field.tif", IMAGE), tmp_path / "project"
    run = shutil.copytree(counting_run, tmp_path / "run")
    with serving(mosaic, project, run) as served:
        assert served.settled()["current"] == "run"
        agriuq.predict(shutil.copytree(run, project / "run"), mosaic, out=project / "maps")
        served.session.maps.find_finished()
        predicted, written = (
            places(served.get("/count/dots", source=source, **WHOLE))
            for source in ("run", "finished")
        )
        assert count_matches(predicted, written, 0.1) == len(predicted) == len(written)
        assert count_matches(written, PLANTS, 5) > 0.8 * len(PLANTS)
        served.post("/classes", {"index": 1, "name": "maize"})
        for maps in (served.session.maps, ProjectMaps(served.session.project, None)):
            found = ProjectPlants(maps).find("finished", 1, "field.tif", Window(0, 0, 600, 720))
            assert count_matches(found, written, 0.01) == len(found) == len(written)
        served.post("/count/windows/more", {"source": "run"})
        assert len(served.settled()["windows"]) >= 9


def test_dots_follow_clicks_while_the_cover_model_is_still_loading(tmp_path, monkeypatch):
    clicked = threading.Event()
    monkeypatch.setattr(ProjectMaps, "load_models", lambda *_: clicked.wait())
    monkeypatch.setattr(Session, "_follow", lambda _: None)
    mosaic = tiny.write_raster(tmp_path / "field.tif", IMAGE[:300, :300])
    with serving(mosaic, tmp_path / "project") as served, ExitStack() as stack:
        stack.callback(clicked.set)
        square = served.post("/count/next")
        before = served.settled()["sources"]["live"]
        served.post("/count/add", {"image": 0, "x": square["left"], "y": square["top"], "label": 1})
        assert served.settled()["sources"]["live"] == before + 1
        assert served.get("/state")["status"] == "Starting"


def test_the_view_that_the_page_may_ask_for_is_served_for_any_class(
    tmp_path, without_cover_model, monkeypatch
):
    monkeypatch.setattr(live_counter, "_MOST_CELLS", 2000)
    large = cv2.resize(IMAGE[:200, :200], None, fx=3, fy=3)
    with serving(tiny.write_raster(tmp_path / "field.tif", large), tmp_path / "project") as served:
        served.post("/count/next")
        served.post("/classes", {"index": 2, "name": "weed"})
        side = math.isqrt(served.settled()["mostPixels"]["live"])
        view = WHOLE | {"bottom": side, "right": side}
        for label in (1, 2):
            served.get("/count/dots", label=label, **view)
            served.get("/count/dots", expect=409, label=label, **view | {"right": side + 3})


def test_the_count_error_is_worded():
    assert count_error("It", [9, 12], [12, 13]) == (
        "It finds 21 plants where you have 25, which is 16% too few. "
        "It is off by 2.0 in a window, on average. That rests on only 2 windows, so it may be far "
        "off."
    )
    assert "have 20. It is off by 1.0" in count_error("It", [9, 11], [10, 10])
