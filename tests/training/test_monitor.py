import numpy as np
import pytest

import agriuq
from agriuq.run.saved_run import Run
from agriuq.training.train import _Training, train
from tests import tiny


@pytest.mark.parametrize("method", ["lora", "lora_ensemble"])
def test_the_last_validation_is_evaluates_score(method, models, tmp_path):
    data = tiny.write_dataset(tmp_path / "data", {"train": 3, "val": 1}, size=(64, 64))
    train(tiny.config(data, models["vit"], f"method.name={method}"), tmp_path / "run")
    *earlier, last = tiny.read_csv(tmp_path / "run/log.csv")
    metrics = agriuq.evaluate(tmp_path / "run", split="val")
    found = float(last["val_nll"]), float(last["val_score"])
    np.testing.assert_allclose(found, (metrics["nll"], metrics["miou"]), atol=1e-3)
    assert {row["val_nll"] for row in earlier} == {""}


def test_it_scores_each_cycle_and_every_fiftieth_step(run):
    scored = {int(row["step"]) for row in tiny.read_csv(run / "log.csv") if row["val_score"]}
    assert scored >= {50, *(member.step for member in Run.open(run).manifest.members)}
    assert len(scored) == 5


@pytest.mark.parametrize("method", ["st_lora", "ddu"])
def test_it_changes_no_weight(method, data, models, tmp_path, monkeypatch):
    config = tiny.config(data, models["segformer"], f"method.name={method}")
    expected = train(config, tmp_path / "with").files
    monkeypatch.setattr(_Training, "_monitor", lambda *_: None)
    assert train(config, tmp_path / "without").files == expected
