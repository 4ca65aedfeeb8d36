"""Learning plants' centres: the targets, the loss, the plan, and a run that counts."""

import math
import shutil

import numpy as np
import pytest
import torch

import agriuq
from agriuq import UserError
from agriuq.datasets.base import Sample, SampleLabels
from agriuq.datasets.check.checks import divide_dataset
from agriuq.datasets.fingerprint import Fingerprint, Stand
from agriuq.datasets.instances import CROWD, Instances
from agriuq.methods.defaults import resolve
from agriuq.models.base import whole_batch
from agriuq.models.centres import CENTRES, CentreHead
from agriuq.training import plan
from agriuq.training.batches import TrainingImages
from agriuq.training.centres import centre_maps
from agriuq.training.image_cache import ImageCache
from tests import clicks, tiny

ONE_PLANT = 2 * math.pi * 3**2


def planned(root, model, *assignments):
    config = clicks.config(root, model, *assignments)
    return plan.make_plan(config, divide_dataset(config), None)


def batches(root, model, folder, policy, *assignments):
    chosen, report = planned(root, model, *assignments)
    images = TrainingImages(report, ImageCache(folder, 48))
    return images.batches(chosen.config, policy, 48)


def test_a_target_adds_up_to_its_plants_even_at_the_edge():
    points = np.array([[0.2, 0.2], [20.5, 10.5], [39.9, 15], [30, 25]])
    instances = Instances.of(np.zeros((30, 40), int), points, [1, 1, 1, 2])
    maps = centre_maps(instances, {1: 3, 2: 3}, (30, 40))
    np.testing.assert_allclose(maps.sum((1, 2)) / ONE_PLANT, [3, 1], rtol=1e-5)
    assert maps[0, 10, 20] == pytest.approx(1, abs=1e-3)
    assert maps[0, 10, 23] == pytest.approx(math.exp(-1 / 2), abs=1e-3)


def test_a_target_is_unknown_in_a_crowd_and_without_points():
    mask = np.zeros((8, 8), int)
    mask[:3] = CROWD
    maps = centre_maps(Instances.of(mask, np.zeros((0, 2)), []), {1: 3}, (8, 8))
    assert np.isnan(maps[0, :3]).all() and (maps[0, 3:] == 0).all()
    others_clicked = Instances.of(0 * mask, np.zeros((0, 2)), [], True, uncounted=(2,))
    is_unknown = np.isnan(centre_maps(others_clicked, {1: 3, 2: 3}, (8, 8)))
    assert is_unknown[1].all() and not is_unknown[0].any()
    assert np.isnan(centre_maps(None, {1: 3}, (8, 8))).all()


def test_the_loss_is_least_at_the_target_and_blind_where_that_is_unknown():
    points = np.array([[10.0, 12], [16, 12]])
    target = torch.from_numpy(
        centre_maps(Instances.of(np.zeros((30, 42), int), points, [1, 1]), {1: 3}, (30, 42))
    )[None]
    found = target.clone()
    target[..., 30:], found[..., 30:] = np.nan, 5

    def loss(density, wanted=target):
        return CentreHead([3]).loss({CENTRES: density}, {CENTRES: wanted}, 1, whole_batch)

    assert loss(found) == pytest.approx(0, abs=1e-6)
    assert min(loss(0.8 * found), loss(1.2 * found), loss(found.roll(2, 2))) > 1e-3
    assert loss(found, torch.full_like(target, np.nan)) == 0


def test_two_processes_have_the_loss_of_one_however_the_plants_are_shared():
    stands = [[[10.0, 12], [20, 22]], [[x, 15.0] for x in range(4, 40, 4)]]
    instances = (Instances.of(np.zeros((30, 42), int), np.array(s), len(s) * [1]) for s in stands)
    target = torch.from_numpy(np.stack([centre_maps(each, {1: 3}, (30, 42)) for each in instances]))
    density, counts = torch.rand_like(target), []

    def loss(part, weight):
        return CentreHead([3]).loss({CENTRES: density[part]}, {CENTRES: target[part]}, 1, weight)

    def record(count):
        counts.append(count)
        return 1

    shares = [loss([process], record) for process in range(2)]
    weighed = [2 * count / sum(counts) * own for count, own in zip(counts, shares, strict=True)]
    torch.testing.assert_close(sum(weighed) / 2, loss([0, 1], whole_batch))


def test_members_merge_into_their_mean_and_variance():
    densities = torch.rand(3, 2, 2, 5, 5)
    merged = CentreHead([2, 3]).merge([{CENTRES: own} for own in densities])
    torch.testing.assert_close(merged["centres"], densities.mean(0))
    torch.testing.assert_close(merged["centres_variance"], densities.var(0, correction=0))


@pytest.mark.parametrize(
    ("policy", "more"),
    [
        ("basic", ()),
        ("geometric", ()),
        ("occlusion", ()),
        ("basic", ("train.cutmix=1",)),
        ("basic", ("train.whole_images=true",)),
    ],
)
def test_the_targets_stay_on_the_plants(clicked, models, tmp_path, policy, more):
    unvaried = "train.exposure=0", "train.colour_cast=0", "train.distortion=0"
    steps = batches(clicked, models["lite"], tmp_path, policy, *unvaried, *more)
    on_peaks = []
    for step in range(4):
        images, targets = steps[step]
        centres = targets[CENTRES][:, 0]
        assert centres[(images == 0).all(1)].isnan().all()
        on_peaks.append((images[:, 1] > images[:, 0])[centres > 0.8])
    assert len(torch.cat(on_peaks)) > 200 and torch.cat(on_peaks).float().mean() > 0.95


def test_a_photo_without_clicks_is_not_taken_for_bare_soil(models, tmp_path):
    root = tiny.write_dataset(tmp_path / "data", {"train": 3, "val": 1})
    clicks.write_points(root / "points/train/001.csv", [[20, 20], [50, 24], [70, 60]])
    more = "data.classes=[soil,crop,weed]", "data.point_class=crop"
    steps = batches(root, models["lite"], tmp_path, "basic", *more)
    known = torch.cat([~steps[step][1][CENTRES].isnan() for step in range(25)]).flatten(1)
    assert (known.all(1) | ~known.any(1)).all()
    assert 0.65 < known.float().mean() < 0.9


@pytest.mark.parametrize(("spacing", "scale"), [(40, 0.7), (35, 1), (14, 2), (5, 2), (200, 0.18)])
def test_the_scale_follows_the_spacing(spacing, scale):
    assert plan.choose_counting_scale(spacing, "maize").value == scale


@pytest.mark.parametrize(("points", "steps"), [(50, 1000), (1600, 2000), (10**6, 4000)])
def test_the_steps_follow_the_clicks(points, steps):
    assert plan.choose_counting_steps(1000, {1: Stand(points, 30, None)}).value == steps


def test_clicks_alone_need_no_setting(clicked):
    config = resolve({"data": {"root": str(clicked), "points": "points"}})
    chosen, _ = plan.make_plan(config, divide_dataset(config), ["data.root", "data.points"])
    assert (chosen.config.model.family, chosen.config.data.scale) == ("lite", 1.4)
    assert chosen.config.train.centres == {"plant": pytest.approx(1.4 * 23 / 7, abs=0.2)}
    assert "train.centres={plant: " in chosen.describe()


def test_the_fingerprint_measures_a_stand(tmp_path):
    mask = np.zeros((20, 60), int)
    for number, left in enumerate((0, 10, 40), 1):
        mask[5:15, left : left + 10] = number
    found = SampleLabels(np.uint8(mask > 0), Instances.outlined(mask, np.uint8([0, 1, 1, 1])))
    stands = Fingerprint.of([Sample("a", tmp_path, lambda: found, tmp_path)], 3).stands
    assert stands == {1: Stand(3, 10, math.sqrt(100 / math.pi), touching=2)}


def test_outlines_give_centres_where_many_touch(data, models):
    config = tiny.config(data, models["lite"], "train.crop=160")
    stands = {1: Stand(100, 64, 40, 25), 2: Stand(500, 64, 6, 400)}
    dataset = divide_dataset(config).dataset

    def centres(stands):
        return plan.with_centres(plan.Plan(config), stands, dataset, 1).config.train.centres

    assert centres(stands) == {"crop": 9.1, "weed": 3}
    assert centres({1: Stand(99, 64, 40, 99), 2: Stand(500, 64, 6, 124)}) is None


@pytest.mark.parametrize(
    ("value", "message"),
    [("none", "would learn no centres"), ("{plnat: 3}", "no class plnat"), ("3", "write auto")],
)
def test_centres_that_cannot_be_learnt_are_refused(clicked, models, value, message):
    with pytest.raises(UserError, match=message):
        planned(clicked, models["lite"], f"train.centres={value}")


def test_masks_show_no_single_plants(data, models):
    config = tiny.config(data, models["lite"], "train.centres={crop: 3}")
    with pytest.raises(UserError, match="show no single plant of crop"):
        plan.make_plan(config, divide_dataset(config), None)


@pytest.mark.parametrize("tile", [64, 96, 256])
def test_a_run_counts_a_new_stand_with_any_tile(counting_run, tile):
    image, points = clicks.draw_stand(200, 250, 77)
    found = agriuq.load(counting_run, tile=tile).predict(image).points["plant"]
    assert len(found) == len(points) > 30
    assert np.linalg.norm(found[:, None] - points, axis=2).min(0).max() < 2.5
    assert not agriuq.load(counting_run).run.manifest.has_cover


def test_a_run_goes_on_with_more_clicks(counting_run, clicked, models, tmp_path, capsys):
    root = shutil.copytree(clicked, tmp_path / "data")
    image, points = clicks.draw_stand(96, 144, 500)
    tiny.save(root / "images/train/new.png", image)
    clicks.write_points(root / "points/train/new.csv", points)
    settings = clicks.settings(root, models["lite"], "train.head_lr=0.001")
    path = agriuq.train(settings, tmp_path / "run", from_run=counting_run, device="cpu")
    assert "val marker mIoU" in capsys.readouterr().err
    assert agriuq.load(path).predict(image).counts == {"plant": len(points)}
    assert agriuq.train(settings, path, from_run=counting_run, resume=True) == path


def test_a_run_without_centres_cannot_go_on_with_clicks(run, clicked, tmp_path):
    with pytest.raises(UserError, match="no output for plants' centres"):
        agriuq.train({"data": {"root": str(clicked), "points": "points"}}, tmp_path, from_run=run)
