"""The public functions, as a script or a notebook calls them."""

import copy
import inspect
import json
import logging
import pkgutil
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import typer
from PIL import Image

import agriuq
from agriuq import UserError, api, progress
from agriuq.cli import app
from agriuq.demo.field import draw_field
from agriuq.threads import map_ahead
from tests import tiny


def members(run):
    return [path.read_bytes() for path in sorted(run.glob("members/*"))]


KEYWORDS = {"--set": "overrides", "--from": "from_run", "--class": "classes"}


@pytest.mark.parametrize("name", api.__all__)
def test_a_function_takes_its_commands_arguments_and_options_and_documents_them(name):
    function = getattr(agriuq, name)
    assert inspect.isfunction(function) and name in agriuq.__all__
    shown = [p for p in typer.main.get_command(app).commands[name].params if not p.hidden]
    arguments = [p.name for p in shown if p.param_type_name == "argument"]
    flags = [p.opts[0] for p in shown if p.param_type_name == "option"]
    keywords = [KEYWORDS.get(flag, flag[2:].replace("-", "_")) for flag in flags]
    parameters = list(inspect.signature(function).parameters)
    assert parameters == [*arguments, *keywords, "progress"]
    assert re.findall(r"^    (\w+): ", inspect.getdoc(function), re.M) == [*parameters, "UserError"]
    assert "Returns:" in function.__doc__ and f"agriuq.{name}(" in function.__doc__


def test_no_submodule_has_a_public_name_which_it_would_shadow():
    for package in (agriuq, api):
        modules = {module.name for module in pkgutil.iter_modules(package.__path__)}
        assert modules and not modules & set(package.__all__)


def test_the_functions_load_without_the_heavy_libraries():
    script = "import sys, agriuq.cli; from agriuq import plots, sweep; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"torch", "numpy", "pydantic", "rasterio", "filelock"} & set(loaded)


def test_progress_goes_to_the_callback_and_not_to_stderr(data, models, tmp_path, capsys):
    config = tiny.settings(data, models["vit"], "train.steps=4")
    run, photo = tmp_path / "run", next(data.glob("images/test/*"))
    for function, arguments in (
        (agriuq.train, (config, run)),
        (agriuq.calibrate, (run,)),
        (agriuq.evaluate, (run,)),
        (agriuq.predict, (run, photo, tmp_path / "maps")),
    ):
        events = []
        function(*arguments, progress=events.append)
        assert {type(event) for event in events} == {agriuq.ProgressEvent}
        assert [event.share for event in events if event.share is not None][-1] == pytest.approx(1)
        assert capsys.readouterr() == ("", "")
    agriuq.evaluate(run)
    assert "Evaluating 100%" in capsys.readouterr().err


def test_progress_from_worker_threads_reaches_the_callback():
    events = []
    with progress.reporting_to(events.append), progress.progress("Working", 2) as advance:
        list(map_ahead(lambda name: (progress.say(name), advance()), "ab", workers=1))
    told = [(event.text, event.share) for event in events]
    assert told == [("a", None), ("Working", 0.5), ("b", None), ("Working", 1)]


def test_distill_trains_what_its_command_does(run, data, tmp_path, capsys):
    photo = next(data.glob("images/test/*"))
    options = "--set=train.steps=2", "--set=train.crop=32", "--megapixels=0.02"
    tiny.cli("distill", run, "--out", tmp_path / "command", "--unlabelled", photo, *options)
    options = {"overrides": {"train.steps": 2, "train.crop": 32}, "megapixels": 0.02}
    student = agriuq.distill(str(run), out=str(tmp_path / "python"), unlabelled=photo, **options)
    assert (
        student == tmp_path / "python" and members(student) == members(tmp_path / "command") != []
    )
    assert capsys.readouterr().out == ""


def test_a_dict_with_overrides_trains_what_the_command_does(data, models, tmp_path, capsys):
    file = tiny.write_config(tmp_path / "c.yaml", data, models["vit"])
    changes = "--set", "train.steps=4", "--set", "method.targets=[mlp]", "--set", "train.lr=1e-3"
    tiny.cli("train", file, "--out", tmp_path / "command", *changes)
    config = tiny.settings(data, models["vit"])
    config["data"]["root"] = data
    untouched = copy.deepcopy(config)
    overrides = {"train.steps": np.int64(4), "method.targets": ("mlp",), "train": {"lr": 1e-3}}
    run = agriuq.train(config, str(tmp_path / "python"), overrides=overrides)
    assert run == tmp_path / "python" and config == untouched
    assert members(run) == members(tmp_path / "command") != []
    assert capsys.readouterr().out == ""
    with pytest.raises(UserError, match="holds a finished run"):
        agriuq.train(file, run)
    assert agriuq.train(config, run, overrides=overrides, resume=True) == run


def test_calibrate_returns_what_it_stores(run, tmp_path, capsys):
    run = shutil.copytree(run, tmp_path / "run")
    uncalibrated = agriuq.evaluate(run, split="val")
    result = agriuq.calibrate(run, accuracy=0.995)
    before, after, by_flight = result["before"], result["after"], result.pop("by_flight")
    assert by_flight == [result]
    assert (result.pop("counts"), result.pop("unchanged")) == ({}, False)
    assert result == tiny.read_json(run / "agriuq.json")["calibration"]
    assert result["target_accuracy"] == 0.995
    assert before["nll"] == pytest.approx(uncalibrated["nll"], rel=1e-4)
    assert after["nll"] == pytest.approx(agriuq.evaluate(run, split="val")["nll"], rel=1e-4)
    assert agriuq.calibrate(run, undo=True) == {}
    assert agriuq.evaluate(run, split="val") == uncalibrated
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("kind", ["run", "classifier"])
def test_evaluate_returns_metrics_json_and_writes_only_when_asked(
    kind, request, tmp_path, monkeypatch
):
    run = request.getfixturevalue(kind)
    monkeypatch.chdir(tmp_path)
    files = sorted(run.rglob("*"))
    metrics = agriuq.evaluate(str(run))
    assert not list(tmp_path.iterdir()) and sorted(run.rglob("*")) == files
    assert metrics == agriuq.evaluate(run, "out") == tiny.read_json(tmp_path / "out/metrics.json")
    assert (tmp_path / "out/report.html").is_file()


def test_predict_returns_the_summaries_in_input_order(run, tmp_path, capsys):
    image, labels = draw_field(96, 96, 500)
    inputs = [tiny.write_raster(tmp_path / "z.tif", image), tiny.save(tmp_path / "a.png", image)]
    summaries = agriuq.predict(run, map(str, inputs), tmp_path / "maps", bands=np.array([1, 2, 3]))
    assert summaries == [tiny.read_json(tmp_path / f"maps/{s}_summary.json") for s in "za"]
    assert summaries[0]["cover"]["soil"] == pytest.approx((labels == 0).mean(), abs=0.04)
    (alone,) = agriuq.predict(run, str(inputs[0]), tmp_path / "maps")
    assert alone["cover"] == summaries[0]["cover"]
    assert capsys.readouterr().out == ""


def test_a_classifier_returns_the_rows_of_its_table(classifier, photos, tmp_path):
    rows = agriuq.predict(classifier, [photos / "val"], tmp_path)
    table = tiny.read_csv(tmp_path / "predictions.csv")
    assert [(r["file"], r["class"]) for r in rows] == [(r["file"], r["class"]) for r in table]
    assert len(rows) == 6 and rows[0]["total"] == pytest.approx(float(table[0]["total"]))


def test_warnings_are_logged_and_only_progress_is_printed(run, tmp_path, caplog, capsys):
    empty = tiny.save(tmp_path / "empty.png", np.zeros((40, 40, 4), np.uint8))
    with caplog.at_level(logging.WARNING, "agriuq"):
        agriuq.predict(run, empty, tmp_path / "maps")
    assert caplog.messages == [f"{empty}: Every pixel is nodata."]
    assert all(line.startswith("Predicting") for line in capsys.readouterr().err.splitlines())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run, _: agriuq.train("none.yaml", "o"), "no config file none.yaml"),
        (lambda run, _: agriuq.train({}, "o"), "data is missing"),
        (lambda run, _: agriuq.train({"data": {"root": object()}}, "o"), "cannot be a config's"),
        (lambda run, _: agriuq.train({}, "o", overrides={"train.step": 1}), "Did you mean steps"),
        (lambda run, _: agriuq.train({}, "o", overrides=["seed=1"]), "dotted keys"),
        (lambda run, _: agriuq.calibrate(run, accuracy=99), "write 0.99"),
        (lambda run, _: agriuq.calibrate("none"), "is no run"),
        (lambda run, _: agriuq.evaluate(run, overrides={"seed": 1}), "cannot change a trained"),
        (lambda run, _: agriuq.evaluate(run, split="tests"), "Did you mean test"),
        (lambda run, file: agriuq.evaluate(run, file / "out"), "Check the path"),
        (lambda run, _: agriuq.predict(run, [], "o"), "no inputs"),
        (lambda run, _: agriuq.predict(run, "none.tif", "o"), "no file or folder none.tif"),
        (lambda run, file: agriuq.predict(run, file, "o", bands="3,2,1"), r"Write \[3, 2, 1\]"),
        (lambda run, file: agriuq.predict(run, file, "o", bands=[0, 1, 2]), "numbers from 1"),
        (lambda run, file: agriuq.predict(run, file, "o", bands=[1, 2]), "the model takes 3"),
        (lambda run, file: agriuq.predict(run, file, "o", level=90), "write 0.9"),
    ],
)
def test_a_mistake_raises_user_error(call, message, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = tiny.save(tmp_path / "a.png", draw_field(40, 40, 0)[0])
    with pytest.raises(UserError, match=message):
        call(run, file)
    assert list(tmp_path.iterdir()) == [file]


def test_a_photo_over_pillows_limit_is_read_and_the_limit_stays(run, tmp_path, monkeypatch):
    photo = tiny.save(tmp_path / "a.png", draw_field(40, 40, 0)[0])
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert agriuq.predict(run, photo, tmp_path / "maps")[0]["valid_pixels"] == 1600
    assert Image.MAX_IMAGE_PIXELS == 100


SCRIPT = """
import json, logging, os, sys, warnings
import matplotlib, numpy, torch
from PIL import Image

# albumentations would ask for its newest version through this.
import urllib.request
requests = []
urllib.request.OpenerDirector.open = lambda _, *request, **__: requests.append(request) or 1 / 0

def state():
    loggers = ["", "agriuq", "torch.onnx", "onnxscript", "rasterio", "PIL", "matplotlib"]
    return {
        "pixel limit": Image.MAX_IMAGE_PIXELS,
        "warning filters": list(warnings.filters),
        "loggers": [(logging.getLogger(name).level) for name in loggers],
        "logging": (logging.root.manager.disable, list(logging.root.handlers)),
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "gradients": torch.is_grad_enabled(),
        "threads": torch.get_num_threads(),
        "torch's generator": torch.get_rng_state().tolist(),
        "NumPy's generator": numpy.random.get_state()[1].tolist(),
        "figure style": repr(matplotlib.rcParams.find_all("font|axes|figure|text")),
        "variables": [os.getenv(n) for n in ("NO_ALBUMENTATIONS_UPDATE", "ORT_DISABLE_TELEMETRY")],
    }

torch.set_grad_enabled(False)
before = state()
import agriuq
assert "onnxruntime" not in sys.modules
config, photo, mosaic = sys.argv[1:]
run = agriuq.train(config, "run")
agriuq.calibrate(run)
agriuq.evaluate(run)
with warnings.catch_warnings(action="error", category=UserWarning):
    agriuq.predict(run, photo, "maps")
agriuq.load(run)
agriuq.plots(run, mosaic, out="maps", grid=0.5, level=0.6)
agriuq.scout(run, mosaic, out="maps", points=1)
agriuq.robustness(run, out="shifts", quick=True, shifts="noise", images=1)
agriuq.ood(run, out="ood", foreign=os.path.dirname(photo), images=1)
agriuq.compare(run, out="compared")
agriuq.distill(run, out="student", megapixels=0.01, overrides={"train.steps": 2, "train.crop": 32})
changed = [name for name, value in state().items() if value != before[name]]
print(json.dumps({"changed": changed, "requests": len(requests)}))
"""


@pytest.mark.slow
def test_a_fresh_process_is_left_as_it_was_and_calls_nobody(data, models, tmp_path, monkeypatch):
    monkeypatch.delenv("NO_ALBUMENTATIONS_UPDATE", raising=False)
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    config = tiny.write_config(tmp_path / "c.yaml", data, models["vit"])
    mosaic = tiny.write_raster(tmp_path / "f.tif", draw_field(96, 96, 500)[0])
    command = [sys.executable, "-c", SCRIPT, config, next(data.glob("images/test/*")), mosaic]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == {"changed": [], "requests": 0}
