import math
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from scipy.stats import spearmanr

import agriuq
from agriuq.demo.field import draw_field
from agriuq.models.base import whole_batch
from agriuq.models.families import build_model
from agriuq.models.heads import ClassHead, UncertaintyHead
from agriuq.training import loop
from agriuq.training.distillation import soft_labels
from agriuq.training.distillation.distill import student_config
from tests import tiny


def distill(run, out, *options, steps=4, expect=0, model="model.shrink=1.5"):
    settings = [f"train.steps={steps}", "train.crop=63", "train.precision=fp32", "predict.tile=63"]
    settings += [model] if model else []
    flags = [part for setting in settings for part in ("--set", setting)]
    return tiny.cli("distill", run, "--out", out, *flags, *options, expect=expect)


@pytest.fixture(scope="module")
def student(run, shared_folders):
    faster = "--set=train.head_lr=0.01"
    return shared_folders.make("student", lambda out: distill(run, out, faster, steps=100))


def test_the_loss_is_zero_at_the_teachers_values_and_blind_to_nodata():
    log_p = torch.randn(4, 2, 3, 5, 5, generator=torch.Generator().manual_seed(0)).log_softmax(2)
    mean, *bands = ClassHead(3).merge([{"classes": member} for member in log_p]).values()
    spread = torch.stack(bands, 1)
    shares = spread / torch.stack([torch.special.entr(mean).sum(1), 1 - mean.square().sum(1)], 1)
    assert shares.min() > 0 and shares.max() < 1
    head = UncertaintyHead()
    outputs = {"classes": mean.log(), "uncertainty": head.activate(shares.logit())}
    taught = {"soft_labels": mean.log(), "uncertainty": spread.log()}
    for target in taught.values():
        target[0, :, :2] = torch.nan
    assert head.loss(outputs, taught, 1, whole_batch) == pytest.approx(0, abs=1e-6)
    taught["uncertainty"][:, 0] += math.log(2)
    expected = 0.1 * math.log(2) ** 2 / 2
    assert head.loss(outputs, taught, 1, whole_batch) == pytest.approx(expected, rel=1e-3)


def test_a_student_says_what_its_teacher_says_on_a_new_field(student, run):
    image = draw_field(100, 130, 77)[0]
    found, taught = (agriuq.load(path).predict(image) for path in (student, run))
    assert np.mean(found.classes == taught.classes) > 0.9
    assert spearmanr(found.epistemic.ravel(), taught.epistemic.ravel()).statistic > 0.5
    assert 0.3 < found.epistemic.mean() / taught.epistemic.mean() < 3
    assert (found.aleatoric > 0).all() and found.novelty is not None


@pytest.mark.slow
def test_a_student_is_a_run_like_any_other(student, run, data, foreign, tmp_path):
    student = shutil.copytree(student, tmp_path / "student")
    tiny.cli("calibrate", student)
    said = tiny.cli("predict", student, data / "images/val/009.png", "--out", tmp_path).err
    assert "one member" not in said and (tmp_path / "009_review.tif").exists()
    tiny.cli("ood", student, "--foreign", foreign, "--out", tmp_path / "ood")
    tiny.cli("compare", run, student, "--out", tmp_path)
    teacher, pupil = tiny.read_csv(tmp_path / "comparison.csv")
    assert float(pupil["miou"]) > float(teacher["miou"]) - 0.15
    assert "3 members of st_lora" in tiny.cli("info", student).out
    assert "one member" in distill(student, tmp_path / "again", expect=2).err


def test_unlabelled_images_are_used_but_never_val_or_test(run, data, tmp_path, monkeypatch):
    mosaic = np.dstack([draw_field(40, 1500, 0)[0], np.tri(40, 1500, 30, np.uint8) * 255])
    more = "--unlabelled", tiny.write_raster(tmp_path / "m.tif", mosaic)
    asked, teach = {}, soft_labels.DistillationDataset._write_part
    monkeypatch.setattr(
        soft_labels.DistillationDataset,
        "_write_part",
        lambda *a, **k: asked.setdefault(a[1], teach(*a, **k)),
    )
    distill(run, tmp_path / "a", *more, "--unlabelled", data / "images/test", steps=10)
    assert {part.image for part in asked} == {*data.glob("images/train/*"), tmp_path / "m.tif"}
    assert sorted(asked.values()) == [False] + 9 * [True], "the empty half teaches nothing"
    asked.clear()
    distill(run, tmp_path / "b", "--megapixels", 0.02)
    assert len(asked) == 3


def test_it_resumes_to_the_same_bytes_without_asking_again(run, tmp_path, monkeypatch):
    distill(run, tmp_path / "whole")
    with monkeypatch.context() as patch:
        patch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0)
        patch.setattr(loop, "write_log", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        distill(run, tmp_path / "cut", expect=130)
    monkeypatch.delattr(soft_labels.DistillationDataset, "_write_part")
    other = distill(run, tmp_path / "cut", "--resume", "--megapixels", 1, expect=2)
    assert "another teacher or other unlabelled images" in other.err
    distill(run, tmp_path / "cut", "--resume")
    files = (tmp_path / name / "members/member_01.safetensors" for name in ("whole", "cut"))
    assert len({file.read_bytes() for file in files}) == 1
    assert "finished run" in distill(run, run, expect=2).err


def test_a_classifier_is_distilled(classifier, tmp_path):
    settings = "model.family=timm", "model.weights=null", "model.architecture=test_resnet"
    settings += "train.steps=40", "train.precision=fp32"
    tiny.cli("distill", classifier, "--out", tmp_path, *(f"--set={s}" for s in settings))
    for label in range(3):
        photo = tiny.draw_photo(label, 500)
        found, taught = (agriuq.load(path).predict(photo) for path in (tmp_path, classifier))
        assert found.classes == taught.classes and found.epistemic > 0


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("method.members=2", "does not apply"),
        ("train.centres=none", "does not apply"),
        ("model={family: smp, shrink: 2}", "is for the family vit"),
    ],
)
def test_what_a_student_cannot_be_is_refused(setting, message, run, tmp_path):
    assert message in distill(run, tmp_path, "--set", setting, expect=2, model=None).err


def test_a_student_on_its_teachers_backbone_begins_as_the_last_member(run, tmp_path):
    distill(run, tmp_path, "--set=train.lr=1e-9", "--set=train.head_lr=1e-9", steps=1)
    found, last = (load_file(max(path.glob("members/*"))) for path in (tmp_path, run))
    assert found.keys() == last.keys()
    for key in (key for key in last if "running" not in key):
        torch.testing.assert_close(found[key][: len(last[key])], last[key])


def test_another_family_gets_a_small_unet(run):
    config = student_config(agriuq.load(run), [("model.family", "smp")], None)
    assert (config.method.name, config.model.weights) == ("single", "tu-resnet18")
    assert (config.model.options["encoder_depth"], config.data.split_seed) == (4, 0)


@pytest.mark.parametrize(
    ("key", "value"),
    [("loss", "dice"), ("augmentation", "none"), ("cutmix", 0.5), ("whole_images", True)],
)
def test_a_student_refuses_what_its_soft_labels_cannot_follow(key, value, run):
    with pytest.raises(agriuq.UserError, match=f"train.{key} does not apply to a student"):
        student_config(agriuq.load(run), [(f"train.{key}", value)], None)


def test_a_vit_student_has_its_teachers_adapters_and_a_tile_like_its_crops(data, models, tmp_path):
    by_name = "method.targets=[]", "method.target_modules=fc1", "method.full_modules=layernorm"
    whole = "train.whole_images=true", "predict.tile=96", "train.steps=3"
    teacher = agriuq.train(tiny.settings(data, models["vit"], *by_name, *whole), tmp_path / "a")
    overrides = {"model.family": "vit", "train.steps": 1}
    agriuq.distill(teacher, out=tmp_path / "b", overrides=overrides)
    taught, found = (load_file(max(tmp_path.glob(f"{name}/members/*"))) for name in "ab")
    assert found.keys() == taught.keys() and any(key.endswith(".A") for key in found)
    config = agriuq.load(tmp_path / "b").run.manifest.config
    assert config.predict.tile == config.train.crop == 72


LITE = "model={family: lite, weights: null, architecture: test_efficientnet}"


@pytest.mark.parametrize(
    ("overrides", "family"),
    [([], "lite"), ([("train.steps", 9)], "lite"), ([("model.shrink", 2)], "vit")],
)
def test_the_default_student_is_lite_unless_a_model_key_is_set(overrides, family, run, classifier):
    config = student_config(agriuq.load(run), overrides, None)
    assert (config.model.family, config.train.dice > 0) == (family, family == "lite")
    assert student_config(agriuq.load(classifier), overrides, None).model.family == "vit"


def test_true_labels_add_their_own_loss_and_ignored_ones_nothing():
    config = tiny.config("unused", {"family": "lite", "weights": None})
    model = build_model(config.model, 3, heads=["uncertainty"]).eval()
    images, labels = torch.rand(2, 3, 32, 32), torch.randint(3, (2, 32, 32))
    soft = {"soft_labels": -torch.rand(2, 3, 32, 32), "uncertainty": -torch.rand(2, 2, 32, 32)}
    alone, ignored, both = (
        model.loss(images, soft | extra)
        for extra in ({}, {"classes": 255 + 0 * labels}, {"classes": labels})
    )
    cross_entropy = torch.nn.functional.nll_loss(model(images), labels)
    torch.testing.assert_close(ignored, alone)
    torch.testing.assert_close(both, alone + cross_entropy)


def test_a_lite_student_gets_each_pixels_own_label_and_half_of_the_unlabelled(
    run, data, tmp_path, monkeypatch
):
    mosaic = tiny.write_raster(tmp_path / "f.tif", draw_field(200, 200, 5)[0])
    masks = {
        np.asarray(tiny.Image.open(path)).tobytes(): np.asarray(
            tiny.Image.open(data / "masks/train" / path.name)
        )
        for path in data.glob("images/train/*")
    }
    records, batches = [], soft_labels.DistillationDataset.batches

    def watching(self, *arguments):
        records.extend(np.load(file)[0] for file in self.files)
        return batches(self, *arguments)

    monkeypatch.setattr(soft_labels.DistillationDataset, "batches", watching)
    monkeypatch.setattr(soft_labels, "_LONGEST_SIDE", 200)
    distill(run, tmp_path / "s", "--unlabelled", mosaic, "--megapixels", 0.08, model=LITE)
    (unlabelled,) = [record for record in records if record["pixels"].tobytes() not in masks]
    assert (unlabelled["taught"][-1] == 255).all() and len(records) == 1 + 8
    assert sum(np.isfinite(record["taught"][:-1]).all() for record in records) == 1 + 6
    for record in records:
        if record is not unlabelled:
            np.testing.assert_array_equal(record["taught"][-1], masks[record["pixels"].tobytes()])
    prediction = agriuq.load(tmp_path / "s").predict(draw_field(50, 70, 1)[0])
    assert (prediction.epistemic > 0).all() and np.isfinite(prediction.novelty).all()
