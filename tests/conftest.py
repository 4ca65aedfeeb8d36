# ruff: noqa: E402
import gc
import os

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

from agriuq.calibration import novelty, tolerance_trials
from agriuq.evaluation.compare import cost
from agriuq.training import preflight
from agriuq.training import train as training
from agriuq.training.train import train
from tests import browser, tiny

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


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Compiled graphs stay out of the developer's cache, in subprocesses too."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AGRIUQ_CACHE", str(tmp_path_factory.mktemp("cache")))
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
    monkeypatch.setattr(tolerance_trials, "_CROPS", 2)
    monkeypatch.setattr(cost, "_TIMINGS", 1)
    monkeypatch.setattr(preflight, "seconds_per_step", lambda *_: 1)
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
def models(tmp_path_factory):
    return tiny.save_checkpoints(tmp_path_factory.mktemp("checkpoints"))


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return tiny.write_dataset(tmp_path_factory.mktemp("data"), {"train": 8, "val": 2, "test": 3})


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    splits = {"train": 4, "val": 2, "test": 6}
    return tiny.write_class_folders(tmp_path_factory.mktemp("photos"), splits)


@pytest.fixture(scope="session")
def run(tmp_path_factory, data, models):
    """A small ensemble that has learnt something. Tests must leave it as it is."""
    more = "train.steps=60", "method.members=3", "method.blocks=2", "train.head_lr=0.01"
    config = tiny.config(data, models["vit"], *more)
    return train(config, tmp_path_factory.mktemp("run"), device="cpu").path


@pytest.fixture(scope="session")
def classifier(tmp_path_factory, photos, models):
    config = tiny.config(photos, models["vit"], *tiny.CLASSIFY, "train.steps=12")
    return train(config, tmp_path_factory.mktemp("classifier"), device="cpu").path


@pytest.fixture(scope="session")
def foreign(tmp_path_factory):
    return tiny.write_foreign(tmp_path_factory.mktemp("foreign"))
