import json

import numpy as np
import pytest

import agriuq
from agriuq import UserError
from agriuq.classes import Class
from agriuq.config.schema import Config
from agriuq.datasets.base import Dataset, Sample
from agriuq.datasets.check.checks import divide_dataset
from agriuq.datasets.fingerprint import Fingerprint, object_widths
from agriuq.demo.field import draw_field
from agriuq.geo.resampling import resize_image, resize_nearest
from agriuq.run.saved_run import Run
from agriuq.training import image_cache, loop, plan
from agriuq.training.building import seconds_per_step
from tests import tiny

CLASSES = [Class(name, (0, 0, 0)) for name in ("soil", "crop", "weed")]
DENSE = Dataset(CLASSES, {})


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Synthetic photos that are enlarged eight times."""
    root = tmp_path_factory.mktemp("large")
    for seed, split in enumerate(["train", "train", "train", "val"]):
        image, labels = draw_field(64, 80, seed)
        tiny.save(root / f"images/{split}/{seed}.jpg", resize_image(image, (512, 640)))
        tiny.save(root / f"masks/{split}/{seed}.png", resize_nearest(labels, (512, 640)))
    return root


@pytest.mark.parametrize("diameter", [12, 40, 150])
def test_a_discs_width_is_its_diameter(diameter):
    rows, columns = np.indices((400, 400)) % 200 - 99.5
    labels = np.uint8(np.hypot(rows, columns) < diameter / 2)
    labels[:, -5:] = 255
    _, width, absent = object_widths(labels, 3)
    assert width == pytest.approx(diameter, rel=0.03) and np.isnan(absent)


@pytest.mark.parametrize(
    ("shape", "widths", "scale"),
    [
        ((360, 480), [180, 48, 13], 1),
        ((3648, 5472), [2000, 500, 130], 0.18),
        ((3648, 5472), [2000, 500, 9], 1),
        ((960, 1280), [6000, 160, None], 0.25),
        ((9000, 9000), [9000, 5000, 3000], 1 / 16),
        ((4000, 4000), [None, None, None], 1),
    ],
)
def test_the_scale_keeps_the_narrowest_class_and_a_whole_crop(shape, widths, scale):
    assert plan.choose_scale(Fingerprint(shape, widths), CLASSES, 224).value == scale


def test_steps_grow_with_the_labels():
    steps = [plan.choose_steps(700, pixels, DENSE).value for pixels in (1e5, 35e6, 52.5e6, 1e10)]
    assert steps == [700, 700, 1050, 1400]


@pytest.mark.parametrize(("weed", "share"), [([3, 3, 3], 0.25), ([3, 4, 4], 0), ([4, 5, 0], 0)])
def test_a_rare_class_is_sampled_if_enough_images_show_it(weed, share):
    counts = np.array([[330, 0, pixels] for pixels in weed])
    assert plan.choose_rare_sampling(counts, DENSE).value == share


@pytest.mark.parametrize("typed", ["0.25", "1/4", " 1 / 4", 0.25])
def test_a_scale_may_be_a_fraction(typed):
    assert Config(data={"root": "", "scale": typed}).data.scale == 0.25


@pytest.mark.parametrize("typed", ["0", "25", "25%", "0,25", "1/0", "true", ".nan", "[1]"])
def test_any_other_scale_is_refused(typed, data):
    with pytest.raises(UserError, match=r"data\.scale.*from 1/16 to 4"):
        tiny.config(data, {}, f"data.scale={typed}")


def test_check_prints_the_plan_and_any_key_that_is_set_wins(data, models, tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "seconds_per_step", lambda *a: 1 + 0 * seconds_per_step(*a))
    settings, config = tiny.settings(data, models["vit"]), tmp_path / "c.yaml"
    config.write_text(json.dumps({key: settings[key] for key in ("data", "model")}))
    said = tiny.cli("check", config).out
    for line in ("data.scale=1: the narrowest class", "train.crop=112", "predict.tile=112"):
        assert line in said
    assert "The 700 steps will take about 12 minutes on" in said
    keys = "data.scale=0.5", "train.epochs=3", "predict.overlap=100", "train.rare_sampling=0"
    said = tiny.cli("check", config, *(f"--set={key}" for key in keys)).out
    assert "The plan" not in said and "The 6 steps" in said


def test_large_photos_are_shrunk_and_scored_on_their_own_grid(large, models, tmp_path, capsys):
    run = agriuq.train(tiny.settings(large, models["vit"]), tmp_path / "run")
    manifest = Run.open(run).manifest
    assert manifest.input_spec.scale == 0.5 and "data.scale=0.5" in capsys.readouterr().err
    assert "must still hold a crop" in manifest.plan["data.scale"]
    assert agriuq.evaluate(run)["pixels"] == 512 * 640


def test_a_student_learns_at_its_teachers_scale(large, models, tmp_path, monkeypatch):
    run = agriuq.train(tiny.settings(large, models["vit"], "data.scale=0.125"), tmp_path / "run")
    shapes, save = set(), np.save
    monkeypatch.setattr(np, "save", lambda f, a: shapes.add(a["pixels"].shape[1:3]) or save(f, a))
    tiny.cli("distill", run, "--out", tmp_path / "s", "--set=model.shrink=1", "--set=train.steps=2")
    assert shapes == {(64, 80)} and Run.open(tmp_path / "s").manifest.input_spec.scale == 0.125


def test_images_on_disk_train_as_those_in_memory_and_are_decoded_once(
    large, models, tmp_path, monkeypatch
):
    settings = tiny.settings(large, models["vit"], "train.rare_sampling=0.5")
    expected = Run.open(agriuq.train(settings, tmp_path / "memory")).files
    monkeypatch.setattr(image_cache, "MEMORY_BYTES", 0)
    monkeypatch.setattr(image_cache, "LARGE_PIXELS", 512 * 640)
    loaded, load = [], Sample.load
    monkeypatch.setattr(Sample, "load", lambda sample: loaded.append(sample.name) or load(sample))
    assert Run.open(agriuq.train(settings, tmp_path / "disk")).files == expected
    assert len(loaded) == len(set(loaded)) == 4 and not list(tmp_path.glob("disk/.*"))


def test_a_planned_run_resumes_without_a_warning(large, models, tmp_path, monkeypatch, caplog):
    settings = tiny.settings(large, models["vit"], "data.scale=auto")
    expected = Run.open(agriuq.train(settings, tmp_path / "whole")).manifest
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(loop, "write_log", lambda *_: 1 / 0)
        agriuq.train(settings, tmp_path / "broken")
    found = Run.open(agriuq.train(settings, tmp_path / "broken", resume=True)).manifest
    assert (found.members, found.plan) == (expected.members, expected.plan)
    assert "keeps the settings" not in caplog.text


@pytest.mark.parametrize(
    ("second", "spread", "usual"),
    [((92, 140, 60), 1, False), ((92, 140, 60), 25, True), ((200, 40, 40), 1, True)],
    ids=["yellowed", "mottled", "ripe"],
)
def test_casts_are_weaker_only_where_a_slight_colour_is_the_label(tmp_path, second, spread, usual):
    random = np.random.default_rng(0)
    for number, split in enumerate(["train"] * 3 + ["val"]):
        labels = random.integers(3, size=(8, 8)).repeat(8, 0).repeat(8, 1)
        colours = np.array([(128, 102, 76), (72, 140, 66), second])[labels]
        image = (colours + random.normal(0, spread, colours.shape)).clip(0, 255)
        tiny.save(tmp_path / f"images/{split}/{number}.png", np.uint8(image))
        tiny.save(tmp_path / f"masks/{split}/{number}.png", np.uint8(labels))
    config = tiny.config(tmp_path, {})
    chosen, _ = plan.make_plan(config, divide_dataset(config), user_keys=[])
    cast = chosen.config.train.colour_cast
    assert cast == config.train.colour_cast if usual else 0.1 < cast < 0.2
    assert ("colour tells crop from weed" in chosen.describe()) != usual
    kept, _ = plan.make_plan(config, divide_dataset(config), ["train.colour_cast"])
    assert kept.config.train.colour_cast == config.train.colour_cast
