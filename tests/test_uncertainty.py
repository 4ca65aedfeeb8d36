import numpy as np
import pytest
import torch
from scipy.stats import entropy

from agriuq.models.heads import ClassHead
from agriuq.uncertainty import Prediction


def predict(log_p):
    maps = ClassHead(3).merge([{"classes": member} for member in log_p])
    return Prediction(**{name: values[0].numpy() for name, values in maps.items()})


@pytest.mark.parametrize("axes", [(), (7,), (5, 6)])
@pytest.mark.parametrize("sharpness", [0.1, 3, 100])
def test_each_band_is_its_definition_with_any_number_of_axes(axes, sharpness):
    torch.manual_seed(0)
    log_p = (sharpness * torch.randn(4, 1, 3, *axes)).log_softmax(2)
    found = predict(log_p)
    p = log_p[:, 0].double().exp().numpy()
    total, aleatoric = entropy(p.mean(0)), entropy(p, axis=1).mean(0)
    expected = {
        "probabilities": p.mean(0),
        "confidence": p.mean(0).max(0),
        "total": total,
        "aleatoric": aleatoric,
        "epistemic": total - aleatoric,
        "variance": p.var(0).sum(0),
    }
    for band, values in expected.items():
        np.testing.assert_allclose(getattr(found, band), values, atol=2e-6, err_msg=band)
        assert (getattr(found, band) >= 0).all()


def test_one_member_has_no_epistemic_uncertainty():
    found = predict(torch.randn(1, 1, 3, 9, 9).log_softmax(2))
    assert not found.epistemic.any() and not found.variance.any()
