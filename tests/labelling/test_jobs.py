"""The page's jobs through its server, on the stored project of an earlier release."""

import http.client
import io
import json
import os
import shlex
import shutil
import socket
import subprocess
import threading
import time
import zipfile
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import rasterio
import rasterio.warp
import shapely
import uvicorn

import agriuq
from agriuq.demo.field import draw_field
from agriuq.labelling.app import server
from agriuq.labelling.app.project_maps import ProjectMaps
from agriuq.labelling.app.restarts import PageAddress
from agriuq.labelling.app.session import Session
from agriuq.labelling.commands import Command, JobPlan
from agriuq.labelling.jobs import execution, result_shapes
from agriuq.labelling.jobs.execution import Job, call_and_report
from agriuq.labelling.jobs.records import read_records
from agriuq.labelling.jobs.reports import JobMessage
from agriuq.labelling.project_config import project_settings
from agriuq.progress import ProgressEvent, say, warn
from agriuq.run.saved_run import Run
from tests import gis, tiny
from tests.labelling.test_count_tool import Served

STORED = tiny.ROOT / "tests/stored"
MOSAIC, PROJECT = Path("data/field.tif"), Path("project")
LAYOUT = {"corners": [(10, 10), (170, 10), (170, 170), (10, 170)], "rows": 2, "ranges": 2}
BOOK = b"plot,entry\n1,A\n2,B\n3,C\n4,D\n"
RUN_IN_PROCESS = Job._run_command


@pytest.fixture(autouse=True)
def trial(tmp_path, monkeypatch):
    """A copy of the stored trial. No live model is fitted, and commands run in this process."""

    def run_here(job, command):
        said = []
        call_and_report(command, said.append)
        for message in said:
            if isinstance(message, JobMessage):
                job.note(message)
        return said[-1].kind == "success"

    monkeypatch.chdir(shutil.copytree(STORED / "format_1", tmp_path / "my trial"))
    monkeypatch.setattr(Job, "_run_command", run_here)
    monkeypatch.setattr(Session, "_follow", lambda _: time.sleep(0.05))
    monkeypatch.setattr(Session, "_follow_clicks", lambda _: None)
    monkeypatch.setattr(ProjectMaps, "load_models", lambda *_: None)


class Page(Served):
    def job(self, name):
        return self.get("/state")["jobs"][name]

    def steps(self):
        return {step["name"]: step for step in self.get("/state")["steps"]}

    def states(self):
        return {name: step["state"] for name, step in self.steps().items()}

    def run(self, name, **options):
        self.post(f"/jobs/{name}", options)
        self.wait_for(lambda state: state["jobs"][name]["state"] != "running")
        return self.job(name)

    def refusal(self, name, **options):
        return self.post(f"/jobs/{name}", options, expect=409)["error"]

    def download(self, job, name):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request("GET", f"/files/{job}/{name}?token=t")
            return connection.getresponse().read()

    def paint(self):
        use = {"tool": "brush", "image": 0, "points": [(1, 1), (190, 190)], "width": 3, "label": 1}
        self.post("/tool", use)


@contextmanager
def opened(folder=PROJECT, run=None, source=MOSAIC):
    folder.mkdir(exist_ok=True)
    settings = project_settings(source, folder, [])
    with (
        closing(
            server.open_session(folder, settings, run and Run.open(Path(run)), "cpu")
        ) as session,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        page = Page(session, listener.getsockname()[1])
        app = server.make_app(session, "t", page.port)
        serving = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
        thread = threading.Thread(target=serving.run, args=[[listener]])
        thread.start()
        try:
            page.wait_for(lambda _: True)
            session.shown(None).jobs.follow()
            yield page
        finally:
            serving.should_exit = True
            thread.join()


def type_in(lines):
    """Run printed commands. A shell runs its own, and splits those of agriuq."""
    for line in lines:
        if line.startswith("agriuq "):
            words = subprocess.check_output(f"printf '%s\\0' {line}", shell=True, text=True)
            tiny.cli(*words.split("\0")[1:-1])
        else:
            subprocess.run(line, shell=True, check=True)


def test_the_table_is_that_of_its_command_and_follows_the_layout_and_the_labels():
    with opened() as page:
        assert page.job("map")["outdated"] is None
        assert page.states().items() >= {"teach": "done", "layout": "next", "map": "done"}.items()
        page.post("/layout/save", LAYOUT)
        page.ask("POST", "/fieldbook?name=book.csv&token=t", BOOK, 200)
        assert page.states()["plots"] == "next"
        job = page.run("plots")
        assert job["state"] == "done" and job["options"]["count"] == ["crop"], job
        assert len(page.post("/jobs/plots/plan")["commands"]) == 1
        table, drawn = page.download("plots", "field_plots.csv"), page.get("/plots")
        page.get("/files/plots/field_summary.json", expect=409)
    tiny.cli(*shlex.split(job["commands"][0])[1:], "--out", "typed")
    assert Path("typed/field_plots.csv").read_bytes() == table
    titles = [quantity["title"] for quantity in drawn["quantities"]]
    assert titles == ["crop cover", "crop count", "crop per m²", "weed cover"]
    for row, plot in zip(tiny.read_csv(Path("typed/field_plots.csv")), drawn["plots"], strict=True):
        assert plot["attributes"]["entry"] == row["entry"]
        assert plot["figures"][3]["value"] == pytest.approx(float(row["weed_cover"]))
        assert len(plot["flags"]) == len(row["flags"].split())

    with opened() as page:
        assert page.job("plots") == job
        page.post("/layout/save", LAYOUT | {"nudges": [{"row": 1, "range": 1, "shift": (3, 0)}]})
        assert "plots or the field book" in page.job("plots")["outdated"]
        has_figures = [any(plot["figures"]) for plot in page.get("/plots")["plots"]]
        assert has_figures == [False, True, True, True]
        page.post("/layout/save", LAYOUT)
        page.paint()
        assert page.states().items() >= {"map": "outdated", "plots": "outdated"}.items()
        page.post("/undo")
        page.post("/classes/colour", {"index": 1, "colour": "#112233"})
        assert page.states().items() >= {"map": "done", "plots": "done"}.items()
        page.post("/classes", {"index": 1, "name": "potato"})
        assert "classes have changed" in page.job("map")["outdated"]
        assert page.get("/state")["choices"]["defaults"]["plots"]["count"] == ["crop"]

        edited = PROJECT / "maps/field_plots.csv"
        edited.write_bytes(table + b"my note")
        assert page.run("plots")["state"] == "done" and edited.read_bytes() == table
        assert (PROJECT / "maps/earlier_1/field_plots.csv").read_bytes() == table + b"my note"
        assert "earlier_1" in page.job("plots")["warnings"][0]


@pytest.mark.parametrize("has_record", [False, True])
def test_maps_are_outdated_by_an_edit_in_qgis(has_record):
    if has_record:
        with opened():
            assert read_records(PROJECT)["map"].result.made_from["labels"]
    gis.sql(PROJECT / "strokes.gpkg", "UPDATE strokes SET class = 'weed' WHERE class = 'soil'")
    with opened() as page:
        assert "labels have changed" in page.job("map")["outdated"]


def test_a_given_run_is_finished_by_the_printed_commands_and_nothing_offered_fails():
    folder = Path("new project")
    with opened(folder, "counted") as page:
        assert page.refusal("plots") == "Make the maps first." == page.steps()["plots"]["needs"][0]
        page.post("/classes", {"index": 0, "name": "ground"})
        type_in(page.post("/jobs/map/plan")["commands"])
        page.session.jobs.follow()
        assert (
            page.states()["map"] == "done" and Run.open(folder / "run").class_names[0] == "ground"
        )
        assert page.get("/state")["choices"]["defaults"]["spray"]["classes"] == ["weed"]
        assert page.get("/state")["choices"]["spray"] == ["weed"]
        for name in ("plots", "spray", "scout"):
            assert page.states()[name] == "ready"
            job = page.run(name)
            assert job["state"] == "done" and job["findings"] and job["files"], job
            assert len(job["commands"]) == 1
        type_in(page.job("spray")["commands"])
        with zipfile.ZipFile(io.BytesIO(page.download("spray", "field_spray.zip"))) as archive:
            assert {Path(name).suffix for name in archive.namelist()} >= {".shp", ".dbf", ".prj"}
        assert "cannot be promised" in page.refusal("spray", miss=0.001)
        with pytest.raises(agriuq.UserError, match="validation images with weed"):
            agriuq.spray("counted", MOSAIC, out="x", classes="weed", cell=0.5, miss=0.001)
        assert page.refusal("spray", cell=1e-4).startswith("The cell size 0.0001 is less than")
        assert page.refusal("plots", count=["cow"]).startswith("The maps have no cow.")
        assert page.refusal("scout", points=0).startswith("Check the number of stops.")


def test_windows_that_are_only_ticked_block_the_maps_and_a_few_give_a_lower_level():
    image, truth = draw_field(300, 300, 11)
    agriuq.calibrate("project/run", undo=True)
    with opened(Path("new"), "project/run", tiny.write_raster(Path("june.tif"), image)) as page:
        project = page.session.project
        for window in project.windows[:3]:
            project.draft_window(window.number, np.tri(*window.window.shape, dtype=np.uint8))
            project.confirm_window(window.number)
        assert page.states()["map"] == "blocked" and "untouched" in page.refusal("map")
        for window in project.windows[:3]:
            project.change_window(replace(window, checked=True), truth[window.window.slices])
        (need,) = page.steps()["check"]["needs"]
        assert need.startswith("For error bars, check 6 more windows; for a spray map, go on until")
        fourth = project.windows[3]
        project.draft_window(fourth.number, np.tri(*fourth.window.shape, dtype=np.uint8))
        project.confirm_window(fourth.number)
        assert "1 window without changing anything" in page.post("/jobs/map/plan")["notes"][-1]
        project.change_window(replace(project.window(fourth.number), checked=False))
        assert page.run("map")["error"] is None
        assert page.states()["spray"] == "blocked" and "checked windows" in page.refusal("spray")
        job = page.run("plots")
        assert job["state"] == "done" and "only 75% of the time" in job["warnings"][0], job


def test_a_given_run_is_not_checked_on_the_windows_that_it_has_learnt():
    with opened(Path("new"), "project/run") as page:
        project = page.session.project
        for window in project.windows[:3]:
            labels = np.tri(*window.window.shape, dtype=np.uint8)
            project.change_window(replace(window, checked=True), labels)
        page.session.jobs.follow()
        step = page.steps()["map"]
        assert step["state"] == "blocked" and step["needs"] == [page.refusal("map")]
        assert "has learnt from" in step["needs"][0] and page.job("map") is None
        for window in project.windows[:3]:
            project.change_window(replace(window, checked=False))
        assert page.states()["map"] == "ready"


def test_a_field_unlike_the_training_data_is_warned_of_and_not_sprayed():
    pixels = np.moveaxis(tiny.read_raster(MOSAIC), 0, -1)[..., [2, 0, 1]]
    odd = tiny.write_raster(Path("odd.tif"), 255 - pixels)
    with opened(Path("new"), "counted", odd) as page:
        assert any("of it is novel" in warning for warning in page.run("map")["warnings"])
        assert "of the field is unlike" in page.refusal("spray")
        assert page.states()["spray"] == "blocked"
    with pytest.raises(agriuq.UserError, match="no prescription is written"):
        agriuq.spray("counted", odd, out="new/maps", classes="weed", cell=0.5, miss=0.2)


def test_steps_that_can_never_apply_are_left_out():
    photos = Path("photos")
    tiny.save(photos / "a.png", np.moveaxis(tiny.read_raster(MOSAIC), 0, -1)[..., :3])
    with opened(Path("new"), source=photos) as page:
        assert list(page.states()) == ["teach", "check", "map"] and page.get("/layout") is None
    with opened(Path("counting"), STORED / "counting/run") as page:
        assert "spray" not in page.states() and "plots" in page.states()


def test_photos_of_one_name_are_told_apart_by_their_folders():
    for folder in ("east", "west"):
        tiny.save(Path("photos", folder, "a.png"), draw_field(128, 128, len(folder))[0])
    with opened(Path("new"), "counted", Path("photos")) as page:
        job = page.run("map")
        with zipfile.ZipFile(io.BytesIO(page.download("map", "classes.zip"))) as archive:
            assert archive.namelist() == ["east_a_classes.tif", "west_a_classes.tif"]
    assert [line.split()[3] for line in job["findings"][:2]] == ["east/a.png", "west/a.png"]


def test_a_season_has_one_table_and_each_flight_shows_its_own_figures():
    pixels = np.moveaxis(tiny.read_raster(MOSAIC), 0, -1)
    tiny.write_raster(Path("flights/2026-05-08.tif"), pixels)
    pixels[:90, :90] = pixels[:90, :90].min((0, 1))
    tiny.write_raster(Path("flights/2026-05-01.tif"), pixels)
    with opened(Path("season"), "counted", Path("flights")) as page:
        page.post("/layout/save", LAYOUT)
        assert page.run("map")["error"] is None
        assert "after the first flight" in page.refusal("plots", sowing_date="2026-05-02")
        job = page.run("plots", sowing_date="2026-04-20")
        assert "flights_traits.csv" in [file["name"] for file in job["files"]], job
        assert page.run("scout", points=2)["state"] == "done"
        later = page.session.shown("2026-05-08")
        later.opened.wait()
        page.session.project.align([later.name])
        assert page.get("/state", flight=later.name)["jobs"]["scout"] is None
        for row in tiny.read_csv(Path("season/maps/flights_plots.csv"))[::4]:
            figure = page.get("/plots", flight=row["date"])["plots"][0]["figures"][0]
            assert figure["value"] == pytest.approx(float(row["crop_cover"]))


def test_a_crash_and_a_dead_server_leave_their_outcome(monkeypatch):
    def scout(*_, **__):
        say("Nothing to worry about: do not rely on this.")
        warn("All is fine.")
        shutil.copytree(PROJECT / "jobs", "at the kill/jobs")
        raise KeyError("lost")

    monkeypatch.setattr(agriuq.api, "scout", scout)
    with opened() as page:
        job = page.run("scout")
    assert (job["state"], job["warnings"], job["log"][-1]) == (
        "failed",
        ["All is fine."],
        "KeyError: 'lost'",
    )
    assert "KeyError" not in job["error"]
    with opened() as page:
        assert page.job("scout") == job and page.states()["scout"] == "failed"
    assert read_records(Path("at the kill"))["scout"].state == "stopped"


def test_a_crash_while_the_files_are_taken_up_is_no_success(monkeypatch):
    monkeypatch.setattr(agriuq.api, "scout", lambda *_, **__: SimpleNamespace(findings=[]))
    with opened() as page:
        monkeypatch.setattr(ProjectMaps, "find_finished", lambda _: {}["source"])
        job = page.run("scout")
    assert (job["state"], job["log"][-1]) == ("failed", "KeyError: 'source'")


@pytest.mark.skipif(os.name == "nt", reason="Windows has no signals")
@pytest.mark.parametrize(("signal", "outcome"), [("KILL", "failed"), ("TERM", "stopped")])
def test_a_process_that_is_ended_from_outside_is_no_success(signal, outcome, monkeypatch):
    class Ending(Command):
        def __reduce__(self):
            return os.system, (f"kill -{signal} $PPID",)

    monkeypatch.setattr(Job, "_run_command", RUN_IN_PROCESS)
    monkeypatch.setattr(execution, "call_in_process", print)
    job = Job(JobPlan([Ending("scout", [], {})]))
    assert job.run() == outcome and ("memory" in (job.record.error or "")) == (signal == "KILL")


def test_a_restart_keeps_the_address_private_and_makes_no_edit_twice(monkeypatch, capsys):
    monkeypatch.setattr(uvicorn.Server, "run", lambda *_: None)
    for _ in range(2):
        server.serve(MOSAIC, PROJECT, None, 0, False, [], "cpu")
    first, second = [line for line in capsys.readouterr().out.splitlines() if "http" in line]
    token = PageAddress.recall(PROJECT).token
    assert first == second and first.endswith(token)
    assert not any(token.encode() in f.read_bytes() for f in Path().rglob("*") if f.is_file())
    assert PageAddress.recall(Path("another")) is None
    for _ in range(2):
        settings = project_settings(MOSAIC, PROJECT, [])
        with closing(Session(PROJECT, settings, None, "cpu")) as session:
            session.opened.wait()
            session.edit(lambda _: print("made"), "the key")
    assert capsys.readouterr().out == "made\n"


def test_stored_records_open_whole():
    records = read_records(STORED / "jobs")
    assert records["plots"].state == "done" and records["plots"].result.findings
    assert records["plots"].options["count"] == ["crop"]
    shutil.copytree(STORED / "jobs", PROJECT, dirs_exist_ok=True)
    with opened() as page:
        site = page.session.jobs.site()
        assert site.made_from("plots")["layout"] == records["plots"].result.made_from["layout"]
        then, now = records["map"].result.made_from, site.made_from("map")
        assert then == now


def test_the_patches_and_the_stops_are_drawn_where_their_files_have_them(monkeypatch):
    def drawn(name):
        return [shapely.geometry.shape(each["area"]) for each in page.get(f"/shapes/{name}")]

    for file in (PROJECT / "maps").glob("field_s[pc]*"):
        file.unlink()
    with opened() as page, rasterio.open(MOSAIC) as mosaic:
        assert drawn("spray") == drawn("scout") == []
        assert page.run("spray", cell=0.1, miss=0.3)["state"] == "done"
        with rasterio.open(PROJECT / "maps/field_spray.tif") as cells:
            sprayed = cells.read(1).ravel() == 1
            centres = cells.xy(*np.indices(cells.shape).reshape(2, -1))
        centres = ~mosaic.transform @ np.array(centres)
        assert 0 < len(drawn("spray")) < sprayed.sum() < sprayed.size
        assert (shapely.contains_xy(shapely.union_all(drawn("spray")), *centres) == sprayed).all()
        monkeypatch.setattr(result_shapes, "_MOST_CELLS", 9)
        assert shapely.contains_xy(shapely.union_all(drawn("spray")), *centres)[sprayed].all()
        assert shapely.get_num_coordinates(drawn("spray")).sum() < 30

        page.run("scout", points=3)
        stops = json.loads((PROJECT / "maps/field_scout.geojson").read_bytes())["features"]
        for stop, shown in zip(stops, page.get("/shapes/scout"), strict=True):
            place = rasterio.warp.transform_geom("EPSG:4326", mosaic.crs, stop["geometry"])
            assert shown["label"] == str(stop["properties"]["order"])
            assert shown["area"]["coordinates"] == pytest.approx(
                ~mosaic.transform @ place["coordinates"], abs=0.01
            )


def test_a_map_that_sprays_nearly_everything_is_warned_of():
    with opened() as page:
        warnings = page.run("spray", cell=2, miss=0.3)["warnings"]
        assert any("saves next to nothing: it sprays 100.0%" in text for text in warnings)
        report = page.download("spray", "field_spray.html").decode()
        assert "saves next to nothing" in report and "validation image" not in report
        assert "next to nothing" not in str(page.run("spray", cell=0.1, miss=0.3)["warnings"])


def test_a_status_is_plain_and_only_a_long_task_counts_down():
    training = ProgressEvent("Training", 0.5, "0:03:00 left  loss 0.257", 180)
    checking = ProgressEvent("Checking torch in fp32", 0.5, "0:00:03 left", 3)
    assert [
        execution.status_of(Command("train", [], {}), training),
        execution.status_of(Command("calibrate", [], {}), checking),
    ] == ["Training the model: about 3 minutes left", "Measuring the model's errors"]
