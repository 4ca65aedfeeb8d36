import subprocess
import sys

import numpy as np
import pytest
import torch

import agriuq
from agriuq import UserError
from agriuq.demo.field import draw_field
from agriuq.hardware import choose_hardware
from agriuq.inference.ensemble import Ensemble
from agriuq.run.networks import load_members
from agriuq.run.saved_run import Run
from agriuq.training import loop
from agriuq.training.train import train
from tests import tiny
from tests.inference.members import member_probabilities

IMAGE = draw_field(50, 64, 7)[0]
CPU = choose_hardware("cpu", "fp32")


def test_frozen_blocks_run_once_and_adapted_ones_for_each_member(run):
    ensemble, calls = Ensemble(load_members(Run.open(run)), CPU), [0] * 5
    for member in ensemble.members:
        for index, stage in enumerate(member.stages()):
            stage.register_forward_hook(lambda *_, i=index: calls.__setitem__(i, calls[i] + 1))
    member_probabilities(ensemble, torch.rand(1, 3, 28, 28))
    assert calls == [1, 1, 1, 3, 3]


@pytest.mark.slow
def test_a_run_moved_and_loaded_in_a_new_process_predicts_what_it_did_in_training(
    data, models, tmp_path, monkeypatch
):
    trained = []
    run_lineage = loop.TrainingLoop.run
    monkeypatch.setattr(
        loop.TrainingLoop, "run", lambda *a: trained.append(a[1]) or run_lineage(*a)
    )
    sections = {family: models[family] for family in tiny.FAMILIES}
    sections["random"] = {"weights": None, "options": tiny.VIT}
    for name, section in sections.items():
        config = tiny.config(data, section, "method.members=1", "train.lr=0.01")
        train(config, tmp_path / "before", device="cpu").path.rename(tmp_path / name)
    np.save(tmp_path / "image.npy", IMAGE)
    script = f"""
import sys
sys.modules.update(rasterio=None, albumentations=None)
import agriuq, numpy
for name in {list(sections)}:
    numpy.save(name, agriuq.load(name).predict(numpy.load("image.npy")).probabilities)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    for name, model in zip(sections, trained, strict=True):
        expected = model.eval()(torch.tensor(IMAGE).permute(2, 0, 1)[None] / 255)[0].exp().detach()
        np.testing.assert_allclose(np.load(tmp_path / f"{name}.npy"), expected, atol=1e-5)


def test_every_kind_of_array_gives_the_same_prediction(run):
    predictor = agriuq.load(run)
    expected = predictor.predict(IMAGE)
    assert predictor.class_names == ["soil", "crop", "weed"]
    assert expected.probabilities.shape == (3, 50, 64) and expected.classes.dtype == np.uint8
    opaque = np.dstack([IMAGE, np.full((50, 64), 255, np.uint8)])
    for image in (IMAGE / 255, IMAGE * np.uint16(257), IMAGE.astype(int), opaque):
        np.testing.assert_allclose(predictor.predict(image).total, expected.total, atol=1e-5)


def test_what_lies_under_nodata_changes_nothing(run):
    predictor, valid = agriuq.load(run), np.tri(50, 64, 20, dtype=bool)
    clear = predictor.predict(np.dstack([IMAGE, valid]))
    holed = predictor.predict(np.where(valid[..., None], IMAGE / 255, np.nan))
    np.testing.assert_allclose(clear.probabilities, holed.probabilities, atol=1e-5)
    np.testing.assert_array_equal(np.isfinite(holed.aleatoric), valid)
    np.testing.assert_array_equal(holed.classes != 255, valid)


@pytest.mark.parametrize(
    ("image", "message"),
    [(IMAGE[..., 0], "shape"), (IMAGE.transpose(2, 0, 1), "shape"), (IMAGE * 1.0, "floats in 0–1")],
)
def test_an_array_that_would_be_misread_is_refused(run, image, message):
    with pytest.raises(UserError, match=message):
        agriuq.load(run).predict(image)


def test_members_still_differ_in_bf16(run):
    exact, rough = (agriuq.load(run, precision=p).predict(IMAGE) for p in ("fp32", "bf16"))
    assert 0 < np.abs(exact.probabilities - rough.probabilities).mean() < 0.01
    assert rough.epistemic.mean() == pytest.approx(exact.epistemic.mean(), rel=0.2)


def test_loading_leaves_the_callers_random_numbers_alone(run):
    before = torch.get_rng_state()
    agriuq.load(run)
    assert torch.equal(torch.get_rng_state(), before)
