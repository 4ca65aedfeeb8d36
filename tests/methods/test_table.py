"""What the rows of the table mean, beyond the contract that all of them keep."""

import re

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import agriuq
from agriuq import UserError
from agriuq.config.schema import MethodConfig
from agriuq.demo.field import draw_field
from agriuq.methods.adapters.core import Noise, adapters_in
from agriuq.methods.defaults import resolve
from agriuq.methods.members import prepare, select
from agriuq.methods.objective import data_loss, draw, penalty
from agriuq.methods.table import METHODS, kl_weight
from agriuq.models.families import build_model
from agriuq.run.networks import load_members, read_tensors
from agriuq.training.train import train
from tests import tiny
from tests.inference.members import member_probabilities

IMAGE = draw_field(40, 50, 0)[0]


def prepared(section, *assignments):
    torch.manual_seed(0)
    config = tiny.config("unused", section, *assignments)
    model = build_model(config.model, 3, config.task)
    side = model.fit_side(64)
    prepare(model, config.method, torch.rand(2, 3, side, side))
    return model


@pytest.mark.parametrize("family", ["vit", "smp"])
def test_the_manuals_new_method_runs_as_it_is_printed(family, data, models, tmp_path, monkeypatch):
    manual = (tiny.ROOT / "docs/topics/methods.md").read_text().partition("## Adding a method")[2]
    monkeypatch.setattr(METHODS, "_entries", dict(METHODS))
    exec(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)[0], {"__name__": "example"})
    run = train(tiny.config(data, models[family], "method.name=row_gains"), tmp_path)
    assert any(key.endswith(".g") for key in load_file(tmp_path / run.manifest.members[0].file))
    assert agriuq.load(tmp_path).predict(IMAGE).epistemic.all()


@pytest.mark.parametrize("family", tiny.FAMILIES)
@pytest.mark.parametrize("name", ["lora_ensemble", "sve", "batch_ensemble"])
def test_every_tensor_of_stacked_members_gets_a_gradient_in_bf16_too(name, family, models):
    model = prepared(models[family], f"method.name={name}")
    with torch.no_grad():  # Layers that start at zero would hold the gradient back at first.
        for adapter in adapters_in(model):
            for parameter in adapter.parameters(recurse=False):
                parameter += 0.01 * torch.randn_like(parameter)
    with torch.autocast("cpu", torch.bfloat16):
        loss = data_loss(
            model, torch.rand(2, 3, 64, 64), {"classes": torch.randint(3, (2, 64, 64))}
        )
    loss.backward()
    own = [p for adapter in adapters_in(model) for p in adapter.parameters(recurse=False)]
    assert all(p.grad.isfinite().all() for p in own)
    assert np.mean([bool(member.any()) for p in own for member in p.grad]) > 0.9


@pytest.mark.parametrize("name", ["euler_lora", "singular_bnn", "mc_dropout", "ddu", "mean_field"])
def test_the_other_adapters_train_in_bf16(name, models):
    model = prepared(models["segformer"], f"method.name={name}")
    draw(model, Noise())
    with torch.autocast("cpu", torch.bfloat16):
        loss = data_loss(
            model, torch.rand(2, 3, 64, 64), {"classes": torch.randint(3, (2, 64, 64))}
        )
    (loss + penalty(model)).backward()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)


def test_the_loss_of_stacked_members_is_the_mean_of_theirs(models):
    model = prepared(models["vit"], "method.name=sve", "method.members=3", "method.blocks=2").eval()
    images, labels = torch.rand(2, 3, 28, 28), torch.randint(3, (2, 28, 28))
    batches, model.class_head.losses["dice"] = [], 1
    for stage in model.stages():
        stage.register_forward_pre_hook(lambda _, inputs: batches.append(len(inputs[0])))
    together = data_loss(model, images, {"classes": labels})
    assert batches == [2, 2, 2, 6, 6]
    alone = torch.stack(
        [select(model, place).loss(images, {"classes": labels}) for place in range(3)]
    )
    torch.testing.assert_close(together, alone.mean())


def test_a_default_of_attention_takes_the_convolutions_where_there_is_none(models):
    model = prepared(models["smp"], "method.name=lora_ensemble")
    assert adapters_in(model.encoder) and not adapters_in(model.decoder)


def test_q_k_and_v_share_a_mask_and_the_output_takes_euler_steps(models):
    model = prepared(models["vit"], "method.name=euler_lora", "method.rank=16")
    draw(model, Noise(0))
    q, k, v, o, next_q = (layer.c for layer in adapters_in(model.encoder)[:5])
    assert torch.equal(q, k) and torch.equal(q, v) and not torch.equal(q, next_q)
    assert len(q.unique()) <= 2 < len(o.unique())


def test_euler_draws_divide_among_adapters_and_deterministic_mode_has_none(data, models, tmp_path):
    more = "method.name=euler_lora", "method.adapters=2", "method.members=6", "train.lr=0.01"
    run = train(tiny.config(data, models["vit"], *more), tmp_path / "run")
    assert [member.place for member in run.manifest.members] == [0, 1] * 3
    assert len(run.files) == 1 and "members 1 to 6" in tiny.cli("info", run.path).out
    images = torch.rand(1, 3, 28, 28)
    drawn, again = (member_probabilities(agriuq.load(run.path).ensemble, images) for _ in range(2))
    assert torch.equal(drawn, again) and len(drawn.unique(dim=0)) == 6
    means = load_members(run, merge=False, deterministic=True)
    assert all((layer.c == 1).all() for mean in means for layer in adapters_in(mean.encoder))
    found = member_probabilities(agriuq.load(run.path, deterministic=True).ensemble, images)
    torch.testing.assert_close(found.log(), torch.stack([mean(images) for mean in means]))
    tiny.cli("evaluate", run.path, "--out", tmp_path, "--set", "predict.deterministic=true")
    assert len(tiny.read_json(tmp_path / "metrics.json")["members"]) == 2


def test_from_scratch_a_singular_bnn_keeps_no_full_matrix(photos, tmp_path):
    model = {"weights": None, "options": tiny.VIT}
    run = train(
        tiny.config(photos, model, *tiny.CLASSIFY, "method.name=singular_bnn", "method.rank=2"),
        tmp_path,
    )
    stored = read_tensors(run, run.manifest.members[0]) | read_tensors(run, run.manifest.shared)
    assert not [key for key in stored if re.fullmatch(r"encoder\.linear\d+\.weight", key)]
    (member, _) = load_members(run)
    linears = [layer for layer in member.encoder.modules() if isinstance(layer, torch.nn.Linear)]
    assert {int(torch.linalg.matrix_rank(layer.weight)) for layer in linears} == {2}


def test_the_kl_weight_warms_up_to_its_share_of_the_labels():
    weights = [kl_weight(MethodConfig(kl_warmup=0.2), 500, done) for done in (0, 0.1, 0.2, 1)]
    assert weights == pytest.approx([0, 1e-5, 2e-5, 2e-5])


def test_the_kl_reaches_the_weights_in_training(photos, models, tmp_path):
    spreads = []
    for weight in (0, 1000):
        more = "method.name=singular_bnn", f"method.kl_weight={weight}", "train.steps=20"
        config = tiny.config(photos, models["vit"], *tiny.CLASSIFY, *more)
        run = train(config, tmp_path / str(weight))
        tensors = read_tensors(run, run.manifest.members[0])
        spreads.append(torch.cat([t.flatten() for k, t in tensors.items() if "B_rho" in k]).mean())
    assert spreads[1] > spreads[0] + 0.01


def test_a_ddu_run_maps_its_score_and_finds_foreign_pixels(data, models, tmp_path):
    train(tiny.config(data, models["vit"], "method.name=ddu", "train.steps=30"), tmp_path)
    image = draw_field(90, 150, 5)[0]
    image[:, 100:] = (255, 0, 255)
    tiny.cli("predict", tmp_path, tiny.save(tmp_path / "a.png", image), "--out", tmp_path)
    score = tiny.read_raster(tmp_path / "a_uncertainty.tif")[5]
    np.testing.assert_allclose(score, agriuq.load(tmp_path).predict(image).ddu, rtol=1e-5)
    assert np.median(score[:, 110:]) > np.quantile(score[:, :60], 0.95)


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        ("model.family=timm", "timm has no decoder, so it only classifies"),
        ("method.name=euler_lora method.adapters=3", "2 draws do not divide among 3 adapters"),
        ("method.name=singular_bnn method.from_scratch=true", "would throw away the weights"),
        ("task=classification data.format=folder", "holds labels for segmentation"),
        ("task=segmentation data.format=class_folders", "holds labels for classification"),
    ],
)
def test_what_cannot_work_is_refused_before_training(assignments, message, models):
    with pytest.raises(UserError, match=message):
        tiny.config("unused", models["vit"], *assignments.split())


def test_a_network_that_reads_its_weights_directly_cannot_stack_members():
    options = {"depth": 1, "embed_dim": 16, "num_heads": 2, "img_size": 32}
    beit = {
        "family": "timm",
        "weights": None,
        "architecture": "beit_base_patch16_224",
        "options": options,
    }
    with pytest.raises(UserError, match="reads the weight of its attention layers"):
        prepared(beit, *tiny.CLASSIFY, "method.name=lora_ensemble")
    assert adapters_in(prepared(beit, *tiny.CLASSIFY, "method.name=euler_lora").encoder)


def test_a_name_alone_brings_a_methods_own_defaults_and_the_users_win():
    def resolved(**sections):
        return resolve({"data": {"root": "unused"}, **sections})

    sve, euler = (resolved(method={"name": name}) for name in ("SVE", "euler-lora"))
    assert (sve.method.sigma, sve.train.weight_decay, euler.method.rank) == (0.01, 0.05, 20)
    mine = resolved(method={"name": "sve"}, train={"steps": 90, "lr": 0.5, "weight_decay": 0})
    assert (mine.train.steps, mine.train.lr, mine.train.weight_decay) == (90, 0.5, 0)
