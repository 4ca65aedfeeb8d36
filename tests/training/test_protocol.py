"""The keys that replace the usual recipe: one pipeline or none, CutMix, and whole images."""

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import agriuq
from agriuq import UserError
from agriuq.datasets.check.checks import divide_dataset
from agriuq.datasets.instances import Instances
from agriuq.methods.members import select
from agriuq.training import loop
from agriuq.training.augmentation import LabelledCrop, augment, build_policy, cutmix, seed_policy
from agriuq.training.batches import TrainingImages
from agriuq.training.image_cache import ImageCache
from agriuq.training.plan import make_plan
from agriuq.training.train import train
from tests import tiny

WHOLE, NONE = "train.whole_images=true", "train.augmentation=none"
FULL = "train.augmentation=horizontal_flip+translation+colour_jitter+blur+noise+edge_blur+erasing"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tiny.write_dataset(tmp_path_factory.mktemp("frames"), {"train": 3, "val": 1}, (72, 40))


def batches_of(root, *assignments, side=4096):
    config = tiny.config(root, {}, *assignments)
    images = TrainingImages(tiny.check_dataset(config), ImageCache(root, config.train.crop))
    return images.batches(config, "+".join(config.train.augmentation or ["basic"]), side)


def files_of(root):
    pairs = ((p, root / "masks/train" / p.name) for p in sorted(root.glob("images/train/*")))
    return [(np.array(Image.open(image)), np.array(Image.open(mask))) for image, mask in pairs]


def views_of(batch):
    images, targets = batch
    return list(zip(images.permute(0, 2, 3, 1).numpy(), targets["classes"].numpy(), strict=True))


def is_same(view, pixels, labels):
    return np.array_equal(view[0], pixels / np.float32(255)) and np.array_equal(view[1], labels)


@pytest.mark.parametrize("method", ["st_lora", "deep_ensemble", "mc_dropout"])
def test_without_augmentation_every_step_gets_the_files_pixels(
    root, models, method, tmp_path, monkeypatch
):
    seen, data_loss = [], loop.data_loss

    def recording(model, images, targets, weight):
        seen.extend(views_of((images, targets)))
        return data_loss(model, images, targets, weight)

    monkeypatch.setattr(loop, "data_loss", recording)
    train(tiny.config(root, models["vit"], WHOLE, NONE, f"method.name={method}"), tmp_path)
    assert [sum(is_same(view, *file) for view in seen) for file in files_of(root)] == [4, 4, 4]
    assert {row["policy"] for row in tiny.read_csv(tmp_path / "log.csv")} == {"none"}


def test_without_augmentation_a_classifier_gets_its_whole_photo(tmp_path):
    for label in range(2):
        for split in ("train", "val"):
            photo = tiny.draw_photo(label, label + 2 * len(split), (32, 32))
            tiny.save(tmp_path / split / f"class{label}" / "0.png", photo)
    for image, label in views_of(batches_of(tmp_path, *tiny.CLASSIFY, NONE, side=32)[0]):
        photo = np.array(Image.open(tmp_path / f"train/class{label}/0.png"))
        assert np.array_equal(image, photo / np.float32(255))


def test_whole_images_are_flipped_but_never_turned(root):
    batches = batches_of(root, WHOLE, "train.augmentation=basic", "train.batch_size=40")
    flips = [(), (0,), (1,), (0, 1)]
    found = [
        axes
        for view in views_of(batches[0])
        for axes in flips
        for pixels, labels in files_of(root)
        if is_same(view, np.flip(pixels, axes), np.flip(labels, axes))
    ]
    assert len(found) == 40 and set(found) == set(flips)


def test_a_network_of_one_size_gets_the_tiles_that_cover_each_image(root):
    views = views_of(batches_of(root, WHOLE, NONE, "train.batch_size=3", side=40)[0])
    assert len(views) == 6
    for pixels, labels in files_of(root):
        for rows in (slice(40), slice(32, 72)):
            assert any(is_same(view, pixels[rows], labels[rows]) for view in views)


def test_images_of_two_sizes_are_padded_with_ignored_pixels(tmp_path):
    tiny.write_dataset(tmp_path, {"train": 2, "val": 1}, (72, 40))
    tiny.write_dataset(tmp_path, {"train": 1}, (48, 56))
    views = views_of(batches_of(tmp_path, WHOLE, NONE, "train.cutmix=0")[0])
    for pixels, labels in files_of(tmp_path):
        part = np.s_[: len(labels), : labels.shape[1]]
        (padded,) = (m for image, m in views if is_same((image[part], m[part]), pixels, labels))
        assert padded.shape == (72, 56) and (padded != 255).sum() == labels.size


def test_the_plan_scores_whole_images_in_one_tile(root):
    config = tiny.config(root, {}, WHOLE, "data.scale=0.75")
    plan, _ = make_plan(config, divide_dataset(config), ["train.crop"])
    assert plan.config.predict.tile == 54


def outcomes(policy, image, labels, count=300):
    settings = tiny.config(".", {}, f"train.augmentation={policy}").train
    pipeline = build_policy(policy, 3, settings)
    for seed in range(count):
        seed_policy(pipeline, seed, settings)
        yield augment(pipeline, LabelledCrop(image, labels, None))


NOISE = np.random.default_rng(0).uniform(0.2, 0.8, (60, 100, 3)).astype(np.float32)
STRIPES = np.uint8(1 + np.indices((60, 100))[1] // 10)


@pytest.mark.parametrize(
    ("policy", "chance"),
    [
        ("horizontal_flip", 0.5),
        ("translation", 0.5 * 0.9),
        ("colour_jitter", 1),
        ("blur", 0.3),
        ("noise", 0.2),
        ("edge_blur", 0.3),
        ("erasing", 0.3),
    ],
)
def test_a_single_step_has_its_chance_and_only_a_geometric_one_moves_labels(policy, chance):
    changed = [c for c in outcomes(policy, NOISE, STRIPES) if not np.allclose(c.image, NOISE)]
    assert len(changed) / 300 == pytest.approx(chance, abs=0.07)
    moved = {not np.array_equal(crop.labels, STRIPES) for crop in changed}
    assert moved == {policy in ("horizontal_flip", "translation")}


def test_the_steps_of_a_pipeline_happen_independently():
    crops = list(outcomes("horizontal_flip+translation", NOISE, STRIPES))
    is_flipped = [crop.labels[0, 30] > crop.labels[0, 70] for crop in crops]
    is_moved = [not crop.labels.all() for crop in crops]
    assert abs(np.corrcoef(is_flipped, is_moved)[0, 1]) < 0.2


def test_rotation_is_pillows_by_up_to_25_degrees_with_ignored_black_corners():
    angles = np.arange(0, 30.1, 0.5)
    turned = np.stack([Image.fromarray(STRIPES).rotate(a, fillcolor=255) for a in angles])
    found = []
    for crop in outcomes("rotation", NOISE, STRIPES, count=60):
        agreement = (turned == crop.labels).mean((1, 2))
        assert agreement.max() > 0.98 and crop.image[crop.labels == 255].sum() < 0.01 * NOISE.sum()
        found.append(angles[agreement.argmax()])
    assert min(found) < 3 and 22 < max(found) <= 25


def test_translation_goes_sideways_by_whole_pixels_and_uncovers_black_background():
    shifts = set()
    for crop in outcomes("translation", NOISE, STRIPES):
        uncovered = crop.labels == 0
        shift = uncovered[0].sum() * (1 if uncovered[0, 0] else -1)
        expected = np.roll(NOISE, shift, axis=1) * ~uncovered[..., None]
        np.testing.assert_allclose(crop.image, expected, atol=1e-6)
        shifts.add(shift)
    assert set(range(-9, 10)) <= shifts <= set(range(-10, 11))


def test_edge_blur_spares_the_centre_and_erasing_paints_the_mean():
    blurred = np.mean([abs(c.image - NOISE) for c in outcomes("edge_blur", NOISE, STRIPES, 20)], 0)
    assert blurred[28:32, 48:52].mean() < 0.02 * blurred[:4, :4].mean()
    for crop in outcomes("erasing", NOISE, STRIPES, 40):
        erased = (crop.image != NOISE).any(2)
        assert erased.mean() == 0 or 0.018 < erased.mean() < 0.46
        np.testing.assert_allclose(crop.image[erased], 0.5, atol=0.01)


def test_cutmix_pastes_one_box_with_its_labels_and_plants():
    def flat(label, shape):
        points = np.argwhere(np.ones((6, 10)))[:, ::-1] * 10 + 5.0
        instances = Instances.of(np.ones(shape, int), points, np.full(60, label))
        image = np.full((*shape, 3), label / 2, np.float32)
        return LabelledCrop(image, np.full(shape, label, np.uint8), instances)

    own, other, random = flat(1, (60, 100)), flat(2, (60, 100)), np.random.default_rng(0)
    shares = []
    for _ in range(1000):
        mixed = cutmix(own, other, random)
        is_pasted = mixed.labels == 2
        assert is_pasted.sum() == is_pasted.any(0).sum() * is_pasted.any(1).sum()
        assert (mixed.image[..., 0] == mixed.labels / 2).all()
        assert (mixed.instances.mask == mixed.labels).all()
        columns, rows = mixed.instances.points.astype(int).T
        assert len(rows) == 60 and (mixed.labels[rows, columns] == mixed.instances.classes).all()
        shares.append(is_pasted.mean())
    # A side s about a uniform centre keeps s − s²/4, and s² is uniform: 1/2 − 1/5 + 1/48.
    assert np.mean(shares) == pytest.approx(0.321, abs=0.025)
    assert (own.labels == 1).all()
    assert cutmix(own, flat(2, (80, 70)), random).labels.shape == (60, 100)


def test_cutmix_mixes_its_share_of_the_images(root):
    settings = WHOLE, "train.augmentation=horizontal_flip", "train.batch_size=200"
    plain, mixed = (batches_of(root, *settings, f"train.cutmix={p}")[0][0] for p in (0, 0.5))
    # One partner in six is the same image, flipped alike.
    assert (plain != mixed).flatten(1).any(1).float().mean() == pytest.approx(0.5 * 5 / 6, abs=0.08)


def test_the_whole_protocol_resumes_exactly_and_its_run_predicts(
    root, models, tmp_path, monkeypatch
):
    schedule = "train.steps=null", "train.epochs=5", "train.restart_epochs=2", "train.min_lr=1e-5"
    layers = "method.targets=[attention, head]", "method.full_modules=decoder"
    more = "train.cutmix=0.5", "train.clip=null", "method.eval_mode=true"
    config = tiny.config(root, models["segformer"], WHOLE, FULL, *schedule, *layers, *more)
    run = train(config, tmp_path / "whole")
    assert [member.step for member in run.manifest.members] == [6, 10]
    log = tiny.read_csv(tmp_path / "whole/log.csv")
    peak, halfway = 2e-3, (2e-3 + 1e-5) / 2
    rates = np.repeat([peak, halfway, peak, halfway, peak], 2)
    np.testing.assert_allclose([float(row["lr"]) for row in log], rates, rtol=1e-5)

    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        penalties = iter(7 * [0.0])
        patch.setattr(loop, "penalty", lambda _: next(penalties))
        train(config, tmp_path / "resumed")
    train(config, tmp_path / "resumed", resume=True)
    files = (
        load_file(tmp_path / name / run.manifest.members[1].file) for name in ("whole", "resumed")
    )
    torch.testing.assert_close(*files, rtol=0, atol=0)
    prediction = agriuq.load(tmp_path / "whole").predict(files_of(root)[0][0])
    assert prediction.epistemic.shape == (72, 40) and prediction.epistemic.max() > 0


@pytest.mark.parametrize(
    ("family", "method"),
    [
        ("mask2former", "{name: lora, targets: [head], target_modules: decoder.*.q_proj}"),
        ("mask2former", "{name: mc_dropout, targets: [head], dropout: 0.5}"),
        ("mask2former", "{name: ddu, target_modules: '*', spectral_bound: null}"),
        ("eomt", "{name: lora, targets: [mlp, head], full_modules: decoder.upscale_block}"),
    ],
)
def test_a_saved_run_predicts_what_its_model_did_in_training(
    root, models, family, method, tmp_path, monkeypatch
):
    trained, run = [], loop.TrainingLoop.run

    def recording(self, model, *arguments):
        trained.append(model)
        run(self, model, *arguments)

    monkeypatch.setattr(loop.TrainingLoop, "run", recording)
    settings = f"method={method}", "method.eval_mode=true", "train.steps=2", "predict.tile=72"
    train(tiny.config(root, models[family], WHOLE, NONE, *settings), tmp_path)
    pixels = files_of(root)[0][0][:32, :32]
    prediction = agriuq.load(tmp_path, deterministic=True, precision="fp32").predict(pixels)
    expected = select(trained[0].eval())(
        torch.tensor(pixels / np.float32(255)).permute(2, 0, 1)[None]
    )
    np.testing.assert_allclose(prediction.probabilities, expected[0].exp().detach(), atol=1e-4)


def test_only_clipping_bounds_the_gradient(root, models, tmp_path, monkeypatch):
    norms, step = [], torch.optim.AdamW.step

    def recording(optimizer):
        gradients = [p.grad for group in optimizer.param_groups for p in group["params"]]
        norms.append(torch.nn.utils.get_total_norm(gradients).item())
        step(optimizer)

    monkeypatch.setattr(torch.optim.AdamW, "step", recording)
    monkeypatch.setattr(loop, "penalty", lambda model: 100 * model.head.bias[0])
    for clip in ("1", "null"):
        settings = "method.name=lora", "train.steps=1", f"train.clip={clip}"
        train(tiny.config(root, models["vit"], *settings, "method.kl_weight=1e4"), tmp_path / clip)
    assert norms[0] == pytest.approx(1) and norms[1] > 50


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        ([NONE, "train.cutmix=0.5"], "train.cutmix=0.5 would alter"),
        ([NONE, "train.exposure=1"], "Set train.exposure=0"),
        (["train.augmentation=[none, blur]"], "write none alone"),
        (["train.augmentation=false"], "write none, or a list"),
        (["train.augmentation=rotaton"], "train.augmentation: .*Did you mean rotation"),
        (["method.policies=none"], "Set train.augmentation=none"),
        (["train.min_lr=0.1"], "above the peak"),
        ([*tiny.CLASSIFY, WHOLE], "train.whole_images is for segmentation"),
        ([*tiny.CLASSIFY, "train.cutmix=1"], "train.cutmix is for segmentation"),
    ],
)
def test_a_senseless_combination_is_refused(root, assignments, message, tmp_path):
    with pytest.raises(UserError, match=message):
        train(tiny.config(root, {}, *assignments), tmp_path)
