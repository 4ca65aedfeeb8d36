"""The curves for TensorBoard, read back by TensorBoard and compared with `log.csv`."""

import math
import sys

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from agriuq import UserError
from agriuq.training import loop
from agriuq.training.train import train
from tests import tiny
from tests.training.test_distributed import launch

LOGGED = "train.tensorboard=true"


def assert_curves_are_the_log(run, score):
    (file,) = (run / "tensorboard").iterdir()
    events = EventAccumulator(str(file), purge_orphaned_data=False).Reload()
    columns = {"train/loss": "loss", "train/lr": "lr", "train/head_lr": "head_lr"}
    columns |= {"val/NLL": "val_nll", f"val/{score}": "val_score"}
    assert set(events.Tags()["scalars"]) == set(columns)
    for tag, column in columns.items():
        rows = [row for row in tiny.read_csv(run / "log.csv") if row[column]]
        points = events.Scalars(tag)
        assert [point.step for point in points] == [int(row["step"]) for row in rows]
        expected = [float(row[column]) for row in rows]
        assert [point.value for point in points] == pytest.approx(expected, rel=1e-5)
        times = [point.wall_time for point in points]
        assert times == sorted(times)


def test_a_resumed_training_has_each_step_once_and_the_same_weights(
    data, models, tmp_path, monkeypatch
):
    more = "method.name=deep_ensemble", "train.steps=4"
    plain = train(tiny.config(data, models["vit"], *more), tmp_path / "plain")
    assert not (plain.path / "tensorboard").exists()

    step, config = loop.TrainingLoop._step, tiny.config(data, models["vit"], *more, LOGGED)

    def interrupted(self, objective, optimizer, number, *rest):
        if number == self.cycles[-1].steps.stop - 1:
            raise KeyboardInterrupt
        return step(self, objective, optimizer, number, *rest)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", math.inf)
        patch.setattr(loop.TrainingLoop, "_step", interrupted)
        train(config, tmp_path / "logged")
    assert_curves_are_the_log(tmp_path / "logged", "mIoU")
    resumed = train(config, tmp_path / "logged", resume=True)
    assert_curves_are_the_log(resumed.path, "mIoU")
    assert resumed.files == plain.files


def test_a_missing_package_is_refused_before_the_data_is_read(models, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(UserError, match=r'train\.tensorboard needs .*"agriuq\[tensorboard\]"'):
        train(tiny.config(tmp_path / "no_data", models["vit"], LOGGED), tmp_path / "run")


@pytest.mark.slow
def test_two_processes_write_one_curve(photos, models, tmp_path):
    config = tiny.write_config(tmp_path / "c.yaml", photos, models["vit"], *tiny.CLASSIFY, LOGGED)
    launch("-m", "agriuq", "train", config, "--out", tmp_path / "run", "--device", "cpu")
    assert_curves_are_the_log(tmp_path / "run", "accuracy")
