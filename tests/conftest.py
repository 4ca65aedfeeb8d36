# ruff: noqa: E402
import copy
import gc
import math
import os
from pathlib import Path

# Otherwise the collector walks torch and transformers again and again, from their import on.
gc.set_threshold(50_000, 10, 10)
# Transformers would start a pool of threads for each tiny checkpoint.
os.environ.setdefault("HF_DEACTIVATE_ASYNC_LOAD", "1")
# Some tests run ONNX Runtime themselves, which would report its use to Microsoft.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import pytest
import torch
from matplotlib.figure import Figure
from PIL import Image

from agriuq.calibration import fast_paths, novelty, tolerance_trials
from agriuq.evaluation.compare import cost
from agriuq.inference import paths
from agriuq.models.pretrained import PretrainedCheckpoint
from agriuq.training import plan
from agriuq.training import train as training
from agriuq.training.train import train
from tests import browser, clicks, tiny
from tests.browsers import web_browser  # noqa: F401
from tests.shared import SharedFolders

SAVEFIG = Figure.savefig


def pytest_collection_finish():
    gc.freeze()


def save_blank(figure, file, format):
    Image.new("L", (1, 1)).save(file, format)


@pytest.fixture(scope="session", autouse=True)
def blank_figures():
    """Figures are built, but not laid out and rendered, which takes longer than a tiny run."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Figure, "savefig", save_blank)
        yield


@pytest.fixture(scope="session")
def shared_folders(tmp_path_factory, worker_id):
    own = tmp_path_factory.getbasetemp()
    root = (own if worker_id == "master" else own.parent) / "shared"
    root.mkdir(exist_ok=True)
    return SharedFolders(root)


@pytest.fixture(autouse=True)
def shared_folders_stay(shared_folders):
    yield
    changed = shared_folders.changes()
    assert not changed, "this test, or one that ran beside it, wrote to a shared fixture"


@pytest.fixture(scope="session", autouse=True)
def own_cache(shared_folders):
    """Compiled graphs stay out of the developer's cache, in subprocesses too."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AGRIUQ_CACHE", str(shared_folders.root / "cache"))
        yield


@pytest.fixture(scope="session", autouse=True)
def checkpoints_loaded_once(shared_folders):
    """The shared checkpoints never change, and copying a tiny network is far quicker than a load.

    A load that draws random weights is repeated, so that each seed gives what it gives a user.
    """
    load, loaded = PretrainedCheckpoint.load, {}

    def load_once(checkpoint, cls, optional=()):
        key = checkpoint.name, checkpoint.config.to_json_string(), cls, optional
        if key not in loaded:
            state = torch.get_rng_state()
            result = load(checkpoint, cls, optional)
            is_shared = Path(checkpoint.name).is_relative_to(shared_folders.root)
            if not (is_shared and torch.equal(state, torch.get_rng_state())):
                return result
            loaded[key] = result
        return copy.deepcopy(loaded[key])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(PretrainedCheckpoint, "load", load_once)
        yield


@pytest.fixture(scope="session", autouse=True)
def few_trials():
    """`calibrate` tries only darker light, on two crops, except within `tiny.real_trials`."""
    with tiny.trials(tolerance_trials._CHANGES[:1], crops=2):
        yield


@pytest.fixture(scope="session", autouse=True)
def compiling_on_request():
    """A tiny U-Net is large enough for `train` and `auto` to compile it, which takes seconds."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(paths, "MIN_COMPILED_PARAMETERS", math.inf)
        yield


@pytest.fixture
def real_figures(monkeypatch):
    """For one test of each page and picture. Fixtures that outlive the test still get blanks."""
    rendered = []

    def save(figure, *arguments, **options):
        SAVEFIG(figure, *arguments, **options)
        rendered.append(figure)

    monkeypatch.setattr(Figure, "savefig", save)
    yield
    assert rendered, "the test asks for real figures, but draws none"


@pytest.fixture
def real_novelty():
    """For a test of the novelty of a run that it trains: fitted on as many views as a user's."""


@pytest.fixture(autouse=True)
def shortcuts(request, monkeypatch):
    """Less of what few tests look at. Runs that outlive one test are trained without these."""
    monkeypatch.setattr(os, "fsync", lambda _: None)
    monkeypatch.setattr(cost, "_TIMINGS", 1)
    monkeypatch.setattr(cost, "SIDE", 64)
    monkeypatch.setattr(fast_paths, "_TIMED_SECONDS", 1e-6)
    monkeypatch.setattr(plan, "seconds_per_step", lambda *_: 1)
    if "real_figures" not in request.fixturenames:
        monkeypatch.setattr(training, "draw_curves", lambda *_: None)
    if "real_novelty" not in request.fixturenames:
        monkeypatch.setattr(novelty, "_MIN_VIEWS", 1)
        monkeypatch.setattr(novelty, "_bears_blur", lambda *_: False)


@pytest.fixture(autouse=True)
def seeded():
    """So that a test's random tensors do not depend on which tests ran before it."""
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def open_page(tmp_path_factory):
    with browser.start(tmp_path_factory.mktemp("profile")) as chromium:
        yield chromium.open_page


@pytest.fixture(scope="session")
def models(shared_folders):
    return tiny.model_sections(shared_folders.make("checkpoints", tiny.save_checkpoints))


@pytest.fixture(scope="session")
def data(shared_folders):
    splits = {"train": 8, "val": 2, "test": 3}
    return shared_folders.make("data", lambda folder: tiny.write_dataset(folder, splits))


@pytest.fixture(scope="session")
def photos(shared_folders):
    splits = {"train": 4, "val": 2, "test": 6}
    return shared_folders.make("photos", lambda folder: tiny.write_class_folders(folder, splits))


@pytest.fixture(scope="session")
def run(shared_folders, data, models):
    """A small ensemble that has learnt something."""
    more = "train.steps=60", "method.members=3", "method.blocks=2", "train.head_lr=0.01"
    config = tiny.config(data, models["vit"], *more)
    return shared_folders.make("run", lambda folder: train(config, folder, device="cpu"))


@pytest.fixture(scope="session")
def clicked(shared_folders):
    """Photos of seedlings with a click on each, and no other labels."""
    return shared_folders.make("clicked", clicks.write_dataset)


@pytest.fixture(scope="session")
def counting_run(shared_folders, clicked, models):
    """A small ensemble that has learnt to count those seedlings. It is not calibrated."""
    config = clicks.config(clicked, models["lite"], "train.steps=120")
    return shared_folders.make("counting_run", lambda folder: train(config, folder, device="cpu"))


@pytest.fixture(scope="session")
def classifier(shared_folders, photos, models):
    config = tiny.config(photos, models["vit"], *tiny.CLASSIFY, "train.steps=12")
    return shared_folders.make("classifier", lambda folder: train(config, folder, device="cpu"))


@pytest.fixture(scope="session")
def foreign(shared_folders):
    return shared_folders.make("foreign", tiny.write_foreign)
