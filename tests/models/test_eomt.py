"""EoMT, against the library's own forward pass and loss."""

import pytest
import torch
import torch.nn.functional as F
import transformers as hf
from safetensors.torch import load_file, save_file

from agriuq import UserError
from agriuq.config.schema import ModelConfig
from agriuq.methods.roles import model_roles
from agriuq.models import eomt
from agriuq.models.novelty import last_features
from tests import tiny


def build(weights, **options):
    model = eomt.build(ModelConfig(weights=weights and str(weights), options=options), 3)
    model.set_heads(3, [])
    return model.eval()


def both(folder, masked_shares):
    """Ours and the library's, from a checkpoint of five classes, with one head for three."""
    network = hf.EomtForUniversalSegmentation(hf.EomtConfig(**tiny.EOMT, num_labels=5))
    network.attn_mask_probs.copy_(torch.tensor(masked_shares))
    torch.nn.init.normal_(network.embeddings.register_tokens)
    network.save_pretrained(folder)
    model = build(folder)
    theirs = hf.EomtForUniversalSegmentation.from_pretrained(
        folder, num_labels=3, ignore_mismatched_sizes=True
    )
    theirs.class_predictor = model.head["classes"]
    return model, theirs


def probabilities(theirs, model, images):
    output = theirs((images - model.mean) / model.std)
    masks = F.interpolate(output.masks_queries_logits, images.shape[-2:], mode="bilinear").sigmoid()
    scores = torch.einsum("bqc,bqhw->bchw", output.class_queries_logits.softmax(-1)[..., :3], masks)
    return scores / scores.sum(1, keepdim=True)


@pytest.mark.parametrize("masked_shares", [(0, 0), (1, 1), (0, 1)])
def test_it_predicts_as_the_library_does(masked_shares, tmp_path):
    (model, theirs), images = both(tmp_path, masked_shares), torch.rand(2, 3, 64, 64)
    with last_features(model) as captured:
        found = model(images).exp()
    torch.testing.assert_close(found, probabilities(theirs, model, images))
    patches = theirs((images - model.mean) / model.std).last_hidden_state[:, -64:]
    torch.testing.assert_close(captured, [patches.mT.reshape(2, 16, 8, 8)])


def test_a_half_annealed_checkpoint_predicts_without_a_random_draw(tmp_path):
    (model, theirs), images = both(tmp_path, (0.3, 0.7)), torch.rand(2, 3, 64, 64)
    state = torch.get_rng_state()
    found = model(images).exp()
    assert torch.equal(state, torch.get_rng_state())
    theirs.attn_mask_probs.copy_(torch.tensor([0, 1]))
    torch.testing.assert_close(found, probabilities(theirs, model, images))


@pytest.mark.parametrize("masked_shares", [(1, 1), (0.3, 0.7), (0, 0)])
def test_it_trains_on_the_librarys_loss_at_each_query_block(masked_shares, tmp_path):
    (model, theirs), images = both(tmp_path, masked_shares), torch.rand(2, 3, 64, 64)
    if not any(masked_shares):  # The library draws numbers here too, which then decide nothing.
        theirs._disable_attention_mask = lambda mask, **_: torch.ones_like(mask)
    labels = torch.zeros(2, 64, 64, dtype=torch.long)
    labels[0, :20], labels[1, :, 30:] = 1, 2
    present = [torch.tensor([0, 1]), torch.tensor([0, 2])]
    masks = [torch.stack([a == c for c in b]).float() for a, b in zip(labels, present, strict=True)]
    torch.manual_seed(0)
    expected = theirs.train()((images - model.mean) / model.std, masks, present).loss
    torch.manual_seed(0)
    torch.testing.assert_close(model.train().loss(images, {"classes": labels}), expected)


@pytest.mark.parametrize("grid", [(3, 5), (12, 7)])
def test_another_shape_gets_the_position_grid_resized_as_dinov2s_is(grid, tmp_path):
    model, theirs = both(tmp_path, (0, 1))
    images = torch.rand(2, 3, 8 * grid[0], 8 * grid[1])
    dinov2 = hf.Dinov2Model(hf.Dinov2Config(**tiny.VIT | {"image_size": 64, "patch_size": 8}))
    dinov2.embeddings.position_embeddings.data[0, 1:] = theirs.embeddings.position_embeddings.weight
    tokens = torch.zeros(1, 1 + grid[0] * grid[1], 16)
    resized = dinov2.embeddings.interpolate_pos_encoding(tokens, *images.shape[-2:])[0, 1:]
    theirs.embeddings.position_embeddings = torch.nn.Embedding.from_pretrained(resized)
    theirs.embeddings.position_ids = torch.arange(len(resized))[None]
    theirs.grid_size = grid
    torch.testing.assert_close(model(images).exp(), probabilities(theirs, model, images))
    assert (model.fit_side(40), model.fit_side(100)) == (40, 64)


def test_the_roles_hold_the_query_blocks_and_the_mask_head(models):
    model = build(models["eomt"]["weights"])
    names = {module: name for name, module in model.named_modules()}
    roles = model_roles(model, blocks=1)
    found = {role: [names[layer] for layer in roles[role][0]] for role in roles if roles[role]}
    assert found["attention"] == [f"encoder.layers.3.attention.{x}_proj" for x in "kvq"]
    assert found["attention_out"] == ["encoder.layers.3.attention.out_proj"]
    assert found["mlp"] == ["encoder.layers.3.mlp.fc1", "encoder.layers.3.mlp.fc2"]
    assert found["decoder"] == [f"decoder.mask_head.fc{number}" for number in (1, 2, 3)]


def test_without_weights_it_is_random_and_a_checkpoint_must_be_whole(tmp_path):
    model = build(None, **tiny.EOMT)
    assert not model.pretrained and model(torch.rand(1, 3, 20, 30)).shape == (1, 3, 20, 30)
    both(tmp_path, (0, 0))
    file = tmp_path / "model.safetensors"
    save_file({k: v.clone() for k, v in load_file(file).items() if k != "attn_mask_probs"}, file)
    with pytest.raises(UserError, match="lacks attn_mask_probs"):
        build(tmp_path)
