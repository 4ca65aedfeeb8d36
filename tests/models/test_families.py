"""What is particular to one family, against the library's own forward pass where there is one."""

import shutil

import pytest
import segmentation_models_pytorch as smp
import torch
import torch.nn.functional as F
import transformers as hf
from safetensors.torch import load_file, save_file
from torch import nn

from agriuq import UserError
from agriuq.config.schema import ModelConfig
from agriuq.methods.members import member_tensors, prepare
from agriuq.methods.roles import model_roles
from agriuq.models.base import PretrainedInfo
from agriuq.models.families import build_model
from agriuq.models.mask2former import Mask2Former
from agriuq.models.query_masks import QueryOutputs
from agriuq.models.segformer import SegFormer
from agriuq.run.networks import write_tensors
from tests import tiny


def build(section, **changes):
    return build_model(ModelConfig(**section | changes), 3).eval()


def test_segformer_is_the_librarys(models):
    model, images = build(models["segformer"]), torch.rand(2, 3, 64, 96)
    theirs = hf.SegformerForSemanticSegmentation.from_pretrained(models["segformer"]["weights"])
    theirs.decode_head.classifier = model.head
    logits = F.interpolate(
        theirs((images - model.mean) / model.std).logits, (64, 96), mode="bilinear"
    )
    torch.testing.assert_close(model(images), logits.log_softmax(1))


@pytest.fixture
def mask2formers(models):
    model = build(models["mask2former"])
    theirs = hf.Mask2FormerForUniversalSegmentation.from_pretrained(
        models["mask2former"]["weights"], num_labels=3, ignore_mismatched_sizes=True
    )
    theirs.class_predictor = model.head["classes"]
    return model, theirs


def test_mask2former_sums_its_queries_and_normalises(mask2formers):
    (model, theirs), images = mask2formers, torch.rand(2, 3, 64, 96)
    output = theirs((images - model.mean) / model.std)
    masks = F.interpolate(output.masks_queries_logits, (64, 96), mode="bilinear").sigmoid()
    scores = torch.einsum("bqc,bqhw->bchw", output.class_queries_logits.softmax(-1)[..., :3], masks)
    torch.testing.assert_close(model(images).exp(), scores / scores.sum(1, keepdim=True))


def test_mask2former_trains_on_the_librarys_set_loss(mask2formers):
    (model, theirs), images = mask2formers, torch.rand(2, 3, 64, 64)
    labels = torch.zeros(2, 64, 64, dtype=torch.long)
    labels[0, :20], labels[1, :, 30:] = 1, 2
    present = [torch.tensor([0, 1]), torch.tensor([0, 2])]
    masks = [torch.stack([a == c for c in b]).float() for a, b in zip(labels, present, strict=True)]
    torch.manual_seed(0)
    expected = theirs((images - model.mean) / model.std, masks, present).loss
    torch.manual_seed(0)
    torch.testing.assert_close(model.loss(images, {"classes": labels}), expected)


def test_mask2former_learns_nothing_from_ignored_pixels(mask2formers, monkeypatch):
    model, _ = mask2formers
    masks = torch.randn(1, 6, 16, 16, requires_grad=True)
    last = masks, torch.randn(1, 6, 4)
    found = QueryOutputs(last, [last], torch.zeros(1, 32, 16, 16))
    monkeypatch.setattr(model, "run_queries", lambda *_, **__: found)
    labels = torch.randint(3, (1, 64, 64))
    labels[:, 32:] = 255
    model.loss(torch.rand(1, 3, 64, 64), {"classes": labels}).backward()
    assert masks.grad[..., :8, :].any() and not masks.grad[..., 8:, :].any()


@pytest.mark.parametrize("kind", ["Dinov2", "Dinov2WithRegisters", "ViT"])
def test_vit_stages_are_the_librarys_forward_pass(kind, tmp_path):
    theirs = getattr(hf, f"{kind}Model")(getattr(hf, f"{kind}Config")(**tiny.VIT, patch_size=14))
    theirs.eval().save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(
        '{"image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5]}'
    )
    model, images = build({"weights": str(tmp_path)}), torch.rand(1, 3, 42, 70)
    resizing = {"interpolate_pos_encoding": True} if kind == "ViT" else {}
    expected = theirs(2 * images - 1, **resizing).last_hidden_state
    torch.testing.assert_close(model.encoder.layernorm(model.features(images)[-1]), expected)
    assert model(images).shape == (1, 3, 42, 70)


@pytest.mark.parametrize(
    ("switches", "normalised"),
    [
        ({}, True),
        ({"do_normalize": False}, False),
        ({"do_normalize": False, "do_rescale": False}, True),
    ],
)
def test_images_are_scaled_as_by_the_checkpoints_processor(switches, normalised, tmp_path):
    hf.ViTModel(hf.ViTConfig(**tiny.VIT, patch_size=14)).save_pretrained(tmp_path)
    stated = {"image_mean": [0.2, 0.4, 0.6], "image_std": [0.5, 0.3, 0.1], "do_resize": False}
    hf.ViTImageProcessor(**stated, **switches).save_pretrained(tmp_path)
    photo = torch.randint(256, (3, 28, 42), dtype=torch.uint8)
    theirs = hf.ViTImageProcessor(**stated, do_normalize=normalised)(photo, return_tensors="pt")
    found = build({"weights": str(tmp_path)}).features(photo[None] / 255)[0]
    torch.testing.assert_close(found, theirs.pixel_values)


@pytest.mark.parametrize(("shrink", "patch"), [(0.5, 7), (0.64, 9), (1.5, 21)])
def test_a_vit_encodes_the_resized_image_and_labels_every_pixel(shrink, patch, tmp_path):
    theirs = hf.Dinov2Model(hf.Dinov2Config(**tiny.VIT, patch_size=14)).eval()
    theirs.save_pretrained(tmp_path)
    model = build({"weights": str(tmp_path), "shrink": shrink})
    images = torch.rand(1, 3, 3 * patch, 5 * patch)
    resized = F.interpolate((images - model.mean) / model.std, (42, 70), mode="bilinear")
    found = model.encoder.layernorm(model.features(images)[-1])
    torch.testing.assert_close(found, theirs(resized).last_hidden_state)
    assert model(torch.rand(1, 3, 40, 53)).shape == (1, 3, 40, 53)


@pytest.mark.parametrize(
    ("family", "network"),
    [
        (
            "segformer",
            lambda: hf.SegformerForImageClassification(hf.SegformerConfig(**tiny.SEGFORMER)),
        ),
        ("mask2former", lambda: hf.ResNetForImageClassification(hf.ResNetConfig(**tiny.RESNET))),
        ("mask2former", lambda: hf.SwinForImageClassification(hf.SwinConfig(**tiny.SWIN))),
    ],
)
def test_a_bare_encoder_gets_a_new_decoder_that_is_trained_whole(family, network, tmp_path):
    network = network()
    network.save_pretrained(tmp_path)
    options = tiny.MASK2FORMER if family == "mask2former" else {}
    config = tiny.config("unused", {"family": family, "weights": str(tmp_path), "options": options})
    model = build_model(config.model, 3)
    first = [next(m for m in n.modules() if isinstance(m, nn.Conv2d)) for n in (model, network)]
    assert torch.equal(first[0].weight, first[1].weight)
    prepare(model, config.method, torch.rand(2, 3, 64, 64))
    assert all(parameter.requires_grad for parameter in model.decoder.parameters())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "encoder"),
    [(name, "tu-resnet10t") for name in smp.MODEL_ARCHITECTURES_MAPPING if name != "dpt"]
    + [("dpt", "tu-test_vit3"), ("unet", "mit_b0"), ("unet", "efficientnet-b0")]
    + [("fpn", "tu-swin_tiny_patch4_window7_224"), ("fpn", "tu-convnext_atto")],
)
def test_smp_architectures_and_encoders_adapt(architecture, encoder):
    section = {"family": "smp", "weights": None, "architecture": architecture}
    config = tiny.config("unused", section | {"options": {"encoder_name": encoder}})
    model = build_model(config.model, 3)
    prepare(model, config.method, torch.rand(2, 3, 64, 64))
    model.loss(torch.rand(2, 3, 64, 64), {"classes": torch.randint(3, (2, 64, 64))}).backward()
    assert [n for n, p in model.named_parameters() if p.requires_grad and p.grad is None] == []
    assert any(key.endswith(".B") for key in member_tensors(model))
    assert model.eval()(torch.rand(1, 3, 37, 50)).shape == (1, 3, 37, 50)


@pytest.mark.parametrize(
    ("family", "counts"),
    [("vit", (8, 12, 4)), ("segformer", (8, 12, 4)), ("mask2former", (8, 12, 4))],
)
def test_roles_find_every_block(models, family, counts):
    model = build(models[family])
    roles = model_roles(model)
    found = [sum(map(len, roles[role])) for role in ("mlp", "attention", "attention_out")]
    assert tuple(found) == counts
    names = {module: name for name, module in model.named_modules()}
    assert all(names[layer].endswith("o_proj") for (layer,) in roles["attention_out"])
    assert model_roles(model, blocks=1)["mlp"] == roles["mlp"][-1:]


def test_a_role_that_matches_nothing_is_refused(models):
    config = tiny.config("unused", models["smp"], "method.targets=[attention]")
    with pytest.raises(UserError, match=r"no attention layers\. Choose from: mlp, decoder"):
        prepare(build_model(config.model, 3), config.method, torch.rand(2, 3, 64, 64))


def test_keys_survive_a_library_renaming_its_modules(models):
    model = build(models["vit"])
    before = model.tensors()
    for block in model.stages()[1:]:
        block._modules = {f"new_{name}": module for name, module in block._modules.items()}
    after = type(model)(model.encoder, 3, PretrainedInfo()).tensors()
    assert all(after[key] is tensor for key, tensor in before.items() if key.startswith("encoder"))


def test_a_checkpoint_that_lacks_a_backbone_weight_is_refused(models, tmp_path):
    shutil.copytree(models["vit"]["weights"], tmp_path, dirs_exist_ok=True)
    tensors = load_file(tmp_path / "model.safetensors")
    kept = {key: tensor.clone() for key, tensor in tensors.items() if "1.mlp.fc1" not in key}
    save_file(kept, tmp_path / "model.safetensors")
    with pytest.raises(UserError, match=r"lacks .*fc1.*left random"):
        build(models["vit"], weights=str(tmp_path))


@pytest.mark.parametrize("family", ["vit", "segformer", "mask2former"])
def test_no_layer_is_replaced_by_a_kernel_from_the_hub(family, models):
    modules = build(models[family]).modules()
    assert {module.use_kernels for module in modules if hasattr(module, "use_kernels")} == {False}


def test_a_pickled_checkpoint_is_not_loaded(models, tmp_path):
    shutil.copy(f"{models['vit']['weights']}/config.json", tmp_path)
    torch.save(
        load_file(f"{models['vit']['weights']}/model.safetensors"), tmp_path / "pytorch_model.bin"
    )
    with pytest.raises(UserError, match="safetensors"):
        build(models["vit"], weights=str(tmp_path))


def test_a_checkpoint_of_another_family_is_refused(models):
    with pytest.raises(UserError, match="is a segformer checkpoint, but the family vit"):
        build(models["segformer"], family="vit")


def test_a_misspelt_option_is_refused(models):
    with pytest.raises(UserError, match="Did you mean hidden_size"):
        build(models["vit"], weights=None, options={"hiden_size": 8})


def segformer_b2():
    shape = {
        "hidden_sizes": [64, 128, 320, 512],
        "depths": [3, 4, 6, 3],
        "decoder_hidden_size": 768,
    }
    return SegFormer, hf.SegformerForSemanticSegmentation(hf.SegformerConfig(**shape))


def mask2former_swin_b():
    shape = {"embed_dim": 128, "depths": [2, 2, 18, 2], "num_heads": [4, 8, 16, 32]}
    swin = hf.SwinConfig(**shape, window_size=12, out_features=tiny.STAGES)
    config = hf.Mask2FormerConfig(backbone_config=swin)
    return Mask2Former, hf.Mask2FormerForUniversalSegmentation(config)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "trained", "times_smaller"),
    [
        (segformer_b2, 602_120, 40),
        # The authors' count, with their rank-8 adapter on the class layer swapped for the layer.
        (mask2former_swin_b, 1_984_584 - 8 * (256 + 9) + (256 + 1) * 9, 50),
    ],
)
def test_members_at_the_papers_size(make, trained, times_smaller, tmp_path):
    cls, network = make()
    model = cls(network, 8, PretrainedInfo(("encoder", "decoder")))
    model.set_heads(8, [])
    write_tensors(tmp_path / "full", model.tensors())
    config = tiny.config("unused", {"family": "segformer"}, "method.targets=mlp,attention,decoder")
    prepare(model, config.method, torch.rand(2, 3, 64, 64))
    write_tensors(tmp_path / "member", member_tensors(model))
    full, member = ((tmp_path / name).stat().st_size for name in ("full", "member"))
    print(f"{full / 1e6:.1f} MB / {member / 1e6:.2f} MB = {full / member:.1f}")
    assert sum(p.numel() for p in model.parameters() if p.requires_grad) == trained
    assert full / member >= times_smaller
