"""`train --from`."""

import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import agriuq
from agriuq import UserError
from agriuq.demo.field import draw_field
from agriuq.run.data import read_index
from agriuq.run.saved_run import Run
from agriuq.training import loop, plan
from agriuq.training.batches import LabelledBatches
from agriuq.training.continuing import continued_config
from tests import tiny


def short(root, *assignments):
    """A config that says only where the data is."""
    return {"data": tiny.settings(root, {}, *assignments)["data"]}


def add_photos(root, numbers):
    for number in numbers:
        image, labels = draw_field(80, 96, 500 + number)
        tiny.save(root / f"images/new{number}.png", image)
        tiny.save(root / f"masks/new{number}.png", labels)


@pytest.mark.parametrize(
    ("family", "method", "sources"),
    [("vit", "st_lora", [1, 1]), ("smp", "st_lora", [1, 1]), ("vit", "deep_ensemble", [0, 1])],
)
def test_it_starts_from_the_parents_weights(family, method, sources, data, models, tmp_path):
    settings = tiny.settings(data, models[family], f"method.name={method}", "train.steps=12")
    parent = Run.open(agriuq.train(settings, tmp_path / "a"))
    still = {"train.lr": 1e-12, "train.head_lr": 1e-12, "seed": 5}
    path = agriuq.train(short(data), tmp_path / "b", overrides=still, from_run=parent.path)
    child = Run.open(path).manifest
    assert child.members[-1].step == 3 and child.parent.name == "a"
    assert child.shared == parent.manifest.shared
    for member, source in zip(child.members, sources, strict=True):
        expected = load_file(parent.path / parent.manifest.members[source].file)
        for key, tensor in load_file(path / member.file).items():
            if "running" not in key:
                torch.testing.assert_close(tensor, expected[key])


def test_splits_stay_and_new_images_are_seen_more_often(models, tmp_path, monkeypatch):
    root = tiny.write_dataset(tmp_path / "data", {"": 20})
    parent = agriuq.train(tiny.settings(root, models["vit"], "seed=3"), tmp_path / "a")
    before = Run.open(parent).manifest.splits
    add_photos(root, range(4))
    gone = before["train"].pop()
    for kind in ("images", "masks"):
        (root / kind / gone).unlink()
    drawn, choose = Counter(), LabelledBatches._choose

    def counting(batches, draw):
        choice = choose(batches, draw)
        drawn[batches.images.samples[choice[0]].name] += 1
        return choice

    monkeypatch.setattr(LabelledBatches, "_choose", counting)
    more = {"train.steps": 4, "train.batch_size": 16}
    child = Run.open(agriuq.train(short(root), tmp_path / "b", overrides=more, from_run=parent))
    after = child.manifest.splits
    assert {split: [n for n in after[split] if "new" not in n] for split in after} == before
    new = [count for name, count in drawn.items() if "new" in name]
    assert 0.25 < sum(new) / drawn.total() < 0.42 and min(new) > drawn[before["train"][0]]
    assert gone in [entry.name for entry in read_index(child).trained_on]


def test_the_steps_follow_the_class_that_is_newest(models, tmp_path):
    root = tiny.write_dataset(tmp_path / "data", {"train": 5, "val": 2})
    masks = sorted(root.glob("masks/train/*"))
    whole = [np.array(Image.open(mask)) for mask in masks]
    for mask, labels in zip(masks[1:], whole[1:], strict=True):
        tiny.save(mask, np.where(labels == 2, 0, labels).astype(np.uint8))
    parent = agriuq.train(tiny.settings(root, models["vit"], "train.steps=16"), tmp_path / "a")
    for mask, labels in zip(masks[1:3], whole[1:3], strict=True):
        tiny.save(mask, labels)
    weeds = [(labels == 2).sum() for labels in whole[:3]]
    child = agriuq.train(short(root), tmp_path / "b", from_run=parent)
    assert (
        Run.open(child).manifest.members[-1].step == np.ceil(16 * sum(weeds[1:]) / sum(weeds)) > 8
    )
    unchanged = agriuq.train(short(root), tmp_path / "c", from_run=child)
    assert Run.open(unchanged).manifest.members[-1].step == 4


def test_the_bands_scaling_stays_although_new_images_are_brighter(models, tmp_path):
    def write(number, split, gain):
        image, labels = draw_field(64, 64, number)
        bands = np.dstack([image, image[..., :2]]).astype(np.uint16) * gain
        tiny.write_raster(tmp_path / f"data/images/{split}/{number}.tif", bands)
        tiny.save(tmp_path / f"data/masks/{split}/{number}.png", labels)

    for number, split in enumerate(["train", "train", "val"]):
        write(number, split, 10)
    parent = agriuq.train(tiny.settings(tmp_path / "data", models["vit"]), tmp_path / "a")
    write(9, "train", 20)
    child = agriuq.train(short(tmp_path / "data"), tmp_path / "b", from_run=parent)
    assert Run.open(child).manifest.input_spec == Run.open(parent).manifest.input_spec


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("method.rank=2", "trained with method.rank=8, not 2"),
        ("model.family=lite", "trained with model.family=vit"),
        ("data.scale=0.5", "trained with data.scale=1.0"),
        ("data.classes=[a, b, c]", "data.classes are a, b, c"),
    ],
)
def test_what_the_weights_depend_on_may_not_change(assignment, message, run, data, tmp_path):
    config = tiny.write_config(tmp_path / "c.yaml", data, {}, "method.members=3", assignment)
    assert (
        message in tiny.cli("train", config, "--out", tmp_path / "b", "--from", run, expect=2).err
    )
    assert not (tmp_path / "b").exists()


def test_it_resumes_only_from_the_same_parent_and_never_overwrites_it(
    run, data, tmp_path, monkeypatch
):
    parent = shutil.copytree(run, tmp_path / "a")
    with pytest.raises(UserError, match="holds a finished run"):
        agriuq.train(short(data), parent, from_run=parent)
    expected = Run.open(agriuq.train(short(data), tmp_path / "whole", from_run=parent)).files
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(loop, "write_log", lambda *_: 1 / 0)
        agriuq.train(short(data), tmp_path / "b", from_run=parent)
    with pytest.raises(UserError, match="started from the run a"):
        agriuq.train(short(data), tmp_path / "b", resume=True)
    resumed = agriuq.train(short(data), tmp_path / "b", resume=True, from_run=parent)
    assert Run.open(resumed).files == expected


@pytest.mark.parametrize(("overrides", "share"), [({}, 0.25), ({"train.rare_sampling": 0.1}, 0.1)])
def test_rare_classes_are_planned_again(overrides, share, data, models, tmp_path, monkeypatch):
    parent = agriuq.train(tiny.settings(data, models["vit"]), tmp_path / "a")
    assert Run.open(parent).manifest.config.train.rare_sampling == 0
    monkeypatch.setattr(plan, "_RARE_SHARE", 1)
    child = agriuq.train(short(data), tmp_path / "b", overrides=overrides, from_run=parent)
    assert Run.open(child).manifest.config.train.rare_sampling == share


def test_it_outlives_a_bundled_parent(run, data, tmp_path):
    parent = shutil.copytree(run, tmp_path / "a")
    tiny.cli("bundle", parent)
    child = agriuq.train(short(data), tmp_path / "b", from_run=parent)
    shutil.rmtree(parent)
    assert agriuq.load(child, backend="torch").predict(draw_field(40, 40, 0)[0]).valid.all()


def test_a_released_run_can_be_continued(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tiny.ROOT / "tests/runs/format_1/calibrated")
    child = Run.open(agriuq.train(short(data), tmp_path, from_run="."))
    assert child.manifest.input_spec.scale is None and child.manifest.calibration is None


def test_the_parents_own_config_continues_it_although_its_method_ignores_a_key(
    data, models, tmp_path
):
    settings = tiny.settings(data, models["vit"], "method.name=lora", "method.members=4")
    parent = agriuq.train(settings, tmp_path / "a")
    child = Run.open(agriuq.train(settings, tmp_path / "b", from_run=parent)).manifest
    assert [member.step for member in child.members] == [6]


@pytest.mark.parametrize("pipeline", ["none", "horizontal_flip"])
def test_a_pipeline_replaces_the_parents_default_variation_of_light(pipeline, run, data):
    parent = Run.open(run).updated(user_keys=[])
    settings = short(data) | {"train": {"augmentation": pipeline}}
    train = continued_config(settings, "the config", parent).train
    assert parent.manifest.config.train.exposure > 0
    assert (train.exposure, train.colour_cast, train.distortion) == (0, 0, 0)


def test_a_pipeline_keeps_the_variation_that_the_parents_config_set(run, data):
    parent = Run.open(run).updated(user_keys=["train.exposure"])
    settings = short(data) | {"train": {"augmentation": "horizontal_flip"}}
    train = continued_config(settings, "the config", parent).train
    assert train.exposure == parent.manifest.config.train.exposure > 0
