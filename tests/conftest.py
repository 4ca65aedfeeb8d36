import pytest

from agriuq.training import train as training
from agriuq.training.train import train
from tests import tiny


@pytest.fixture(autouse=True)
def no_curves(monkeypatch):
    """Drawing them takes longer than a tiny run. Runs that outlive one test still have theirs."""
    monkeypatch.setattr(training, "draw_curves", lambda *_: None)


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
