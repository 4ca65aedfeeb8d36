"""A student learns its teacher's centre maps, and so its counts."""

import numpy as np
import pytest
import torch

import agriuq
from agriuq.models.families import build_model
from agriuq.run.networks import load_members
from agriuq.training.distillation import soft_labels
from agriuq.training.distillation.distill import student_config
from agriuq.training.distillation.soft_labels import DistillationDataset
from tests import clicks, tiny

IMAGE, POINTS = clicks.draw_stand(90, 150, 500)


@pytest.fixture(scope="module")
def teacher(counting_run):
    return agriuq.load(counting_run)


def prepared(teacher, folder, family, unlabelled=(), megapixels=None):
    config = student_config(teacher, [("model.family", family)], None)
    dataset = DistillationDataset(teacher, unlabelled, None, megapixels)
    dataset.plan(tiny.check_dataset(teacher.run.manifest.config), config)
    dataset.prepare(folder)
    return dataset, config


def test_a_student_counts_as_its_teacher_does_and_doubts_where_it_does(teacher, models, tmp_path):
    overrides = {"model": models["lite"], "train.steps": 200, "train.precision": "fp32"}
    student = agriuq.load(agriuq.distill(teacher.run.path, out=tmp_path, overrides=overrides))
    manifest, taught = student.run.manifest, teacher.run.manifest
    assert manifest.config.train.centres == taught.config.train.centres and not manifest.has_cover
    assert [(c.label, c.sigma) for c in manifest.centres] == [(1, taught.centres[0].sigma)]
    found, expected = student.predict(IMAGE), teacher.predict(IMAGE)
    assert found.counts == {"plant": len(POINTS)}
    deviations = [np.sqrt(each.centres_variance).ravel() for each in (found, expected)]
    assert np.corrcoef(deviations)[0, 1] > 0.5
    assert 0.3 < deviations[0].mean() / deviations[1].mean() < 3


def test_a_student_on_its_teachers_backbone_begins_with_its_last_members_maps(teacher):
    manifest = teacher.run.manifest
    sigmas = [manifest.centres[0].sigma]
    student = build_model(manifest.config.model, 2, heads=["uncertainty"], centres=sigmas).eval()
    dataset = DistillationDataset(teacher, [], None, None)
    dataset.init_from_teacher(student.tensors(), "lite", manifest.backbone)
    images = torch.rand(1, 3, 32, 48)
    found, expected = student.outputs(images), load_members(teacher.run)[-1].outputs(images)
    torch.testing.assert_close(found["classes"], expected["classes"])
    torch.testing.assert_close(found["centres"][:, :1], expected["centres"])
    assert (student.head.bias[-3:] == soft_labels._INITIAL_SHARE_LOGIT).tolist() == [0, 1, 1]


def test_targets_join_the_teachers_map_and_the_clicks_where_each_is_known(
    teacher, clicked, tmp_path, monkeypatch
):
    monkeypatch.setattr(soft_labels, "_LONGEST_SIDE", 96)
    dataset, config = prepared(teacher, tmp_path, "lite", megapixels=0.02)
    sigma, asked = teacher.run.manifest.centres[0].sigma, []
    for part, file in zip(dataset._parts, dataset.files, strict=True):
        (record,) = np.load(file)
        targets = dataset.batches(config, "", 48)._named(record["taught"])
        clicks_file = clicked / "points/train" / f"{part.image.stem}.csv"
        points = np.loadtxt(clicks_file, delimiter=",", skiprows=1) - (part.window.left, 0)
        points = points[(points[:, 0] >= 0) & (points[:, 0] < 72)]
        y, x = np.mgrid[:96, :72] + 0.5
        true = sum(np.exp(-((x - a) ** 2 + (y - b) ** 2) / (2 * sigma**2)) for a, b in points)
        asked.append(np.isfinite(targets["soft_labels"]).all())
        if asked[-1]:
            taught = teacher.predict(record["pixels"])
            true = (true + taught.centres[0]) / 2
            variance = taught.centres_variance
            np.testing.assert_allclose(targets["centres_variance"], variance, 5e-3, 1e-9)
        else:
            assert np.isnan(targets["centres_variance"]).all()
        np.testing.assert_allclose(targets["centres"][0], true, atol=0.01)
    assert asked == 3 * [True] + 9 * [False]


def test_crops_are_aimed_at_a_lone_plant_and_nodata_teaches_nothing(teacher, tmp_path):
    image = np.dstack([clicks.draw_seedlings((200, 400), [(300, 50)]), np.full((200, 400), 255)])
    image[180:, :, 3] = 0
    mosaic = tiny.write_raster(tmp_path / "f.tif", np.uint8(image))
    dataset, config = prepared(teacher, tmp_path / "soft", "smp", [mosaic], megapixels=0.02)
    dataset.files, dataset.areas = dataset.files[1:], dataset.areas[1:]
    ((taught,),) = (np.load(file)["taught"] for file in dataset.files)
    assert (np.isnan(taught).swapaxes(1, 2) == (np.arange(200) >= 180)).all()
    batches = dataset.batches(config, "", 32)
    peaks = [np.nanmax(batches._view(draw)[1]["centres"]) for draw in range(60)]
    assert 0.3 < np.mean(np.greater(peaks, 0.5)) < 0.7, "by chance, it would be 1%"
