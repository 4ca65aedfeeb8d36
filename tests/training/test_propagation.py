"""Learning from a draft or from strokes."""

import numpy as np
import pytest
import torch
import yaml

import agriuq
from agriuq.config.schema import ModelConfig
from agriuq.datasets.base import Example
from agriuq.datasets.check.checks import divide_dataset
from agriuq.demo.field import draw_field
from agriuq.hardware import CPU
from agriuq.methods.defaults import resolve
from agriuq.training.distillation.soft_labels import DistillationDataset
from agriuq.training.plan import make_plan
from agriuq.training.propagation.probe import BlockPoints, FeatureExtractor, Probe, fit_probe
from agriuq.training.propagation.pseudo_labels import propagate_strokes
from tests import tiny
from tests.labelling.fields import IMAGE, TRUTH, shorten, write_mosaic, write_strokes


def iou(predicted, truth):
    return (predicted & truth).sum() / (predicted | truth).sum()


def test_a_probe_gives_a_block_what_it_gives_each_of_its_pixels(models):
    block = Example(IMAGE[:45, :60], np.zeros((45, 60), np.uint8), np.ones((45, 60), bool), None)
    features = FeatureExtractor(ModelConfig(**models["vit"]), CPU).extract(block)
    points = features.at(np.arange(45 * 60))
    assert points.shape[1] == 8 + 2 * tiny.VIT["hidden_size"]
    probe = Probe(
        torch.randn(7, points.shape[1]), torch.randn(7), torch.randn(3, 7), torch.randn(3)
    )
    plain = probe.log_probabilities(points).exp().T.reshape(3, 45, 60)
    np.testing.assert_allclose(probe.predict(features), plain, atol=1e-3)


def test_kept_tokens_serve_only_the_same_pixels_and_backbone(models, tmp_path, monkeypatch):
    def block(top):
        pixels = IMAGE[top : top + 45, :60]
        return Example(pixels, np.zeros((45, 60), np.uint8), np.ones((45, 60), bool), None)

    config = ModelConfig(**models["vit"])
    first, second = (FeatureExtractor(config, CPU, tmp_path) for _ in range(2))
    features = first.extract(block(0))
    first.keep(features)
    with monkeypatch.context() as patch:
        patch.setattr(second.backbone, "features", None)
        assert torch.equal(second.extract(block(0)).tokens, features.tokens)
        with pytest.raises(TypeError):
            second.extract(block(1))
        patch.setattr(second, "_fingerprint", "another")
        with pytest.raises(TypeError):
            second.extract(block(0))
    (file,) = tmp_path.glob("*.npy")
    file.write_bytes(file.read_bytes()[:200])
    assert torch.equal(second.extract(block(0)).tokens, features.tokens)


@pytest.mark.parametrize("crop_strokes", [0, 1])
def test_strokes_on_weeds_alone_find_other_weeds_and_leave_the_crop(crop_strokes):
    """Each plant has a look of its own, which a probe could learn by heart."""
    random = torch.Generator().manual_seed(0)
    kinds = torch.randn(3, 200, generator=random) * 0.3

    def plants(labels):
        features = kinds[labels] + torch.randn(len(labels), 200, generator=random)
        features[:, 0] += 8 * (labels > 0)
        return features

    truth = torch.tensor([0] * 6 + [1] * 3 + [2]).repeat(600)
    painted = torch.tensor([2] * 20 + [1] * crop_strokes)
    strokes = plants(painted).repeat(24, 1)
    points = BlockPoints(plants(truth), truth.clamp(max=1), strokes, painted.repeat(24), 1)
    found = fit_probe([points], 3).log_probabilities(plants(truth)).argmax(1)
    recalls = [float((found == truth)[truth == label].float().mean()) for label in range(3)]
    assert min(recalls) > 0.9


@pytest.mark.parametrize("options", [[], ["--draft"]])
def test_a_few_strokes_spread_over_their_plants_and_stay_as_they_are(tmp_path, options):
    write_strokes(write_mosaic(tmp_path / "field").with_name("strokes.gpkg"), each=20)
    tiny.cli("init", tmp_path / "field", "--out", tmp_path / "a.yaml", *options)
    config = resolve(yaml.safe_load(shorten(tmp_path / "a.yaml").read_text()))
    before, kept = tiny.check_dataset(config), {}
    after = propagate_strokes(before, config, CPU, kept.__setitem__)
    labels, truth, strokes = (
        np.concatenate([read(sample).ravel() for sample in after.splits["train"]])
        for read in (
            lambda sample: kept[sample].labels,
            lambda sample: TRUTH[sample.window.slices],
            lambda sample: sample.read_weak().strokes,
        )
    )
    assert (strokes != 255).mean() < 0.01 and (labels != 255).mean() > 0.95
    assert (labels == strokes)[strokes != 255].all()
    assert iou(labels == 1, truth == 1) > 0.8 and iou(labels == 2, truth == 2) > 0.45
    assert after.counts["train"].sum() == (labels != 255).sum() and after.index is before.index


def test_lite_learns_strokes_briefly_unless_the_user_sets_its_training(tmp_path):
    write_strokes(write_mosaic(tmp_path / "field").with_name("strokes.gpkg"), each=20)
    tiny.cli("init", tmp_path / "field", "--out", tmp_path / "a.yaml")
    data = yaml.safe_load((tmp_path / "a.yaml").read_text())["data"]
    config = resolve({"data": data, "model": {"family": "lite", "weights": None}})
    for keys, expected in (([], (400, 96, 16, 0.6)), (["train.steps"], (1000, 80, 8, 0.25))):
        train = make_plan(config, divide_dataset(config), keys)[0].config.train
        assert (train.steps, train.crop, train.batch_size, train.rare_sampling) == expected


def test_the_student_of_a_run_from_strokes_learns_no_draft(tmp_path, monkeypatch):
    write_strokes(write_mosaic(tmp_path / "field").with_name("strokes.gpkg"), each=20)
    tiny.cli("init", tmp_path / "field", "--draft", "--out", tmp_path / "a.yaml")
    run = agriuq.train(shorten(tmp_path / "a.yaml", steps=4), tmp_path / "run")
    taught, prepare = [], DistillationDataset.prepare

    def spy(soft_labels, folder):
        prepare(soft_labels, folder)
        taught.extend(np.load(file)["taught"][0] for file in soft_labels.files)

    monkeypatch.setattr(DistillationDataset, "prepare", spy)
    small = {"model.family": "lite", "model.architecture": "test_efficientnet", "train.steps": 2}
    agriuq.distill(run, out=tmp_path / "student", overrides=small | {"train.crop": 48})
    assert taught and all((each[-1] == 255).all() and np.isfinite(each).all() for each in taught)


def test_a_run_learns_plants_from_a_draft_and_is_judged_only_by_complete_labels(tmp_path):
    mosaic, config = write_mosaic(tmp_path / "field"), tmp_path / "a.yaml"
    tiny.cli("init", mosaic, "--draft", "--out", config)
    run = agriuq.train(shorten(config, steps=60), tmp_path / "run")
    image, truth = draw_field(128, 128, 8)
    assert iou(agriuq.load(run).predict(image).classes == 1, truth > 0) > 0.75
    for command in (["calibrate"], ["evaluate", "--out", tmp_path / "scores"]):
        assert "agriuq windows" in tiny.cli(*command, run, expect=2).err

    tiny.save(tmp_path / "labelled/images/a.png", image)
    tiny.save(tmp_path / "labelled/masks/a.png", np.uint8(truth > 0))
    keys = {"root": tmp_path / "labelled", "format": "folder", "classes": ["soil", "plant"]}
    metrics = agriuq.evaluate(run, overrides={f"data.{key}": value for key, value in keys.items()})
    assert metrics["iou"]["plant"] > 0.75
