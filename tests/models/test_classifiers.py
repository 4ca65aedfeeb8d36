import pytest
import timm
import torch
import torch.nn.functional as F
import transformers as hf

from agriuq import UserError
from agriuq.methods.defaults import resolve
from agriuq.models.families import build_model
from tests import tiny


def classifier(weights):
    """From a config that names no family."""
    data = {"root": "unused", "format": "class_folders"}
    config = resolve({"data": data, "model": {"weights": str(weights)}})
    return config.model.family, build_model(config.model, 3, config.task).eval()


def assert_classifies(model, features):
    side = model.fit_side(112)
    images = torch.rand(2, 3, side, side)
    pooled = features((images - model.mean) / model.std).flatten(1)
    expected = model.head(F.layer_norm(pooled, pooled.shape[1:])).log_softmax(1)
    torch.testing.assert_close(model(images), expected)


@pytest.mark.parametrize(
    "network",
    [
        lambda: hf.ResNetForImageClassification(hf.ResNetConfig(**tiny.RESNET)),
        lambda: hf.SwinForImageClassification(hf.SwinConfig(**tiny.SWIN)),
        lambda: hf.BeitForImageClassification(
            hf.BeitConfig(
                **tiny.VIT,
                patch_size=14,
                intermediate_size=16,
                use_absolute_position_embeddings=True,
            )
        ),
    ],
    ids=["resnet", "swin", "beit"],
)
def test_a_transformers_backbone_gives_its_own_pooled_features(network, tmp_path):
    theirs = network().eval()
    theirs.save_pretrained(tmp_path)
    family, model = classifier(tmp_path)
    assert family == "hf"
    assert_classifies(model, lambda pixels: theirs.base_model(pixels).pooler_output)


def test_dinov2_gives_the_features_of_its_own_classifier(models):
    family, model = classifier(models["vit"]["weights"])
    theirs = hf.Dinov2ForImageClassification.from_pretrained(models["vit"]["weights"])
    theirs.classifier = torch.nn.Identity()
    assert family == "vit"
    assert_classifies(model, lambda pixels: theirs(pixels).logits)


@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
def test_a_timm_folder_gives_its_own_features_but_not_from_a_pickle(name, tmp_path):
    theirs = timm.create_model(name).eval()
    timm.models._hub.save_for_hf(theirs, tmp_path, safe_serialization="both")
    family, model = classifier(tmp_path)
    theirs.reset_classifier(0)
    assert family == "timm" and model.mean.flatten().tolist() == list(theirs.pretrained_cfg["mean"])
    assert_classifies(model, theirs)
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(UserError, match="safetensors"):
        classifier(tmp_path)


def test_a_network_for_text_is_refused(tmp_path):
    hf.DistilBertModel(
        hf.DistilBertConfig(vocab_size=50, dim=8, n_heads=1, n_layers=1)
    ).save_pretrained(tmp_path)
    with pytest.raises(UserError, match="Choose an image backbone"):
        classifier(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("weights", ["timm/resnet18.a1_in1k", "resnet18.a1_in1k", "tu-resnet18"])
def test_timms_weights_load_under_each_of_their_names(weights):
    theirs = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    assert_classifies(classifier(weights)[1], theirs)
