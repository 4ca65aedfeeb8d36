"""A user's torch Dataset as a label format."""

import os

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import agriuq
from agriuq import UserError
from agriuq.config.schema import DataConfig
from agriuq.datasets.loading import open_dataset
from agriuq.demo.field import draw_field
from agriuq.training.train import train
from tests import tiny

FIELDS = [draw_field(40, 56, seed) for seed in range(8)]
PLACES = {"train": slice(0, 4), "val": slice(4, 6), "test": slice(6, 8)}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AGRIUQ_CACHE", str(tmp_path / "cache"))


def register(convert):
    agriuq.register_dataset("mine", lambda _, split: [convert(*f) for f in FIELDS[PLACES[split]]])


def opened(**keys):
    return open_dataset(DataConfig(format="mine", root=".", **keys))


def chw(image):
    return torch.from_numpy(image).permute(2, 0, 1)


@pytest.mark.parametrize(
    "convert",
    [
        lambda image, mask: (chw(image) / 255, torch.from_numpy(mask).long()),
        lambda image, mask: (chw(image), torch.from_numpy(mask)[None]),
        lambda image, mask: (image, mask[..., None], "a name"),
        lambda image, mask: (image.transpose(2, 0, 1) / 255, mask.astype(float)),
        lambda image, mask: (Image.fromarray(image), Image.fromarray(mask).convert("P")),
        lambda image, mask: {"image": image, "mask": mask},
    ],
)
def test_every_usual_form_gives_the_same_pixels_and_labels(convert):
    register(convert)
    dataset = opened()
    assert [entry.name for entry in dataset.classes] == ["background", "class_1", "class_2"]
    assert [len(dataset.splits[split]) for split in PLACES] == [4, 2, 2]
    for sample, (image, mask) in zip(dataset.samples, FIELDS, strict=True):
        np.testing.assert_array_equal(sample.load().pixels, image)
        np.testing.assert_array_equal(sample.load().labels, mask)


@pytest.mark.parametrize(
    ("convert", "message"),
    [
        (lambda image, mask: ((chw(image) / 255 - 0.45) / 0.22, mask), "leave any normalisation"),
        (lambda image, mask: (chw(image).float(), mask), "floats in 0–1"),
        (lambda image, mask: (image * np.nan, mask), "from nan"),
        (lambda image, mask: (image, mask / 255), "ToTensor"),
        (lambda image, mask: (image, np.eye(3)[mask]), "no colours or one-hot"),
        (lambda image, mask: (image, mask.T), "same size"),
        (lambda image, mask: (image, 1), "class_folders"),
        (lambda image, mask: (image, mask.astype(int) + 300), "300.* which no class has"),
        (lambda image, mask: (image, np.uint8(255) * (mask > 0)), "background: 0, plant: 255"),
        (lambda image, mask: ("a.png", mask), "a str as its image"),
        (lambda image, mask: image, r"the pair \(image, mask\)"),
    ],
)
def test_what_is_ambiguous_is_refused(convert, message):
    register(convert)
    with pytest.raises(UserError, match=message):
        opened()


def test_random_transforms_are_refused():
    class Flipped(list):
        def __getitem__(self, index):
            return [x[::-1] for x in FIELDS[index]] if torch.rand(()) < 0.5 else FIELDS[index]

    agriuq.register_dataset("mine", lambda root, split: Flipped(FIELDS))
    with pytest.raises(UserError, match="differs each time"):
        opened()


def test_copies_go_a_week_after_they_were_last_read(tmp_path):
    def read(shift):
        register(lambda image, mask: (image + shift, mask))
        return {file for s in opened().samples for file in (s.image, s.label_file)}

    def wait(days):
        for file in tmp_path.glob("cache/datasets/*/*"):
            os.utime(file, (0, file.stat().st_mtime - days * 24 * 3600))

    def copies():
        return {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*.png")}

    first = read(0)
    wait(30)
    before = copies()
    assert read(0) == first and copies() == before
    wait(6)
    second = read(1)
    assert copies().keys() == first | second != second  # Another process may still read the first.
    wait(2)
    assert read(1) == second == copies().keys()
    assert len(list(tmp_path.rglob("*.txt"))) == 1


def test_the_config_maps_mask_values_to_classes():
    register(lambda image, mask: (image, np.array([0, 255, -100])[mask]))
    labels = opened(classes={"soil": 0, "crop": 255}).samples[0].read_labels()
    np.testing.assert_array_equal(labels, np.array([0, 1, 255])[FIELDS[0][1]])


@pytest.mark.parametrize(
    ("build", "splits", "note"),
    [
        (lambda root, split: FIELDS if split == "train" else None, ["train"], ""),
        (
            lambda root, split: {"train": FIELDS[:4], "val": FIELDS[4:]}[split],
            ["train", "val"],
            "no test",
        ),
        (lambda root, split: FIELDS, ["train"], "the images of train as val"),
    ],
)
def test_a_split_may_be_missing(build, splits, note):
    agriuq.register_dataset("mine", build)
    dataset = opened()
    assert list(dataset.splits) == splits and note in " ".join(dataset.notes)


def test_a_fault_in_the_function_is_no_missing_split():
    agriuq.register_dataset("mine", lambda root, split: FIELDS if split == "train" else split.size)
    with pytest.raises(UserError, match=r"could not list the val split .*AttributeError"):
        opened()


@pytest.mark.parametrize(("bands", "scale"), [(1, 1), (4, 1), (5, 0.001)])
def test_other_bands_reach_the_network_and_only_scoring_needs_the_dataset(
    bands, scale, tmp_path, forget
):
    def convert(image, mask):
        return np.tile(image, 2)[..., :bands] * scale, mask

    def build(count, classes):
        assert count == bands
        return nn.Sequential(nn.Conv2d(count, 4, 1), nn.Conv2d(4, classes, 1))

    register(convert)
    agriuq.register_model("mine", build)
    config = tiny.config(tmp_path, {"family": "mine"}, "data.format=mine", "train.steps=3")
    run = train(config, tmp_path / "run", device="cpu").path
    assert agriuq.evaluate(run)["miou"] > 0
    forget()
    agriuq.register_model("mine", build)
    assert agriuq.load(run).predict(convert(*FIELDS[0])[0]).classes.shape == (40, 56)
    with pytest.raises(UserError, match="needs the format mine"):
        agriuq.evaluate(run)
