import numpy as np
import pytest
import torch
from PIL import Image
from sklearn import metrics as sk
from torchmetrics.functional.classification import multiclass_calibration_error

from tests import tiny


def test_the_metrics_follow_from_what_predict_writes(run, data, tmp_path):
    tiny.cli("evaluate", run, "--out", tmp_path)
    tiny.cli("predict", run, data / "images/test", "--out", tmp_path, "--probabilities")
    masks = sorted(data.glob("masks/test/*"))

    def written(kind):
        rasters = [tiny.read_raster(tmp_path / f"{mask.stem}_{kind}.tif") for mask in masks]
        return np.concatenate([raster.reshape(len(raster), -1) for raster in rasters], axis=1)

    labels = np.concatenate([np.ravel(Image.open(mask)) for mask in masks])
    p, (classes,), total = written("probabilities").T, written("classes"), written("uncertainty")[1]
    found = tiny.read_json(tmp_path / "metrics.json")
    assert (found["split"], found["images"]) == ("test", 3)
    iou = sk.jaccard_score(labels, classes, average=None)
    assert found["iou"] == pytest.approx(dict(zip(["soil", "crop", "weed"], iou, strict=True)))
    assert found["miou"] == pytest.approx(iou.mean())
    for scores, chosen in ((found, classes < 3), (found["foreground"], classes > 0)):
        q, y = p[chosen], labels[chosen]
        expected = {
            "pixels": len(y),
            "accuracy": (classes[chosen] == y).mean(),
            "nll": sk.log_loss(y, q),
            "brier": sk.brier_score_loss(y, q),
            "ece": multiclass_calibration_error(torch.tensor(q), torch.tensor(y), 3, 10).item(),
            "error_auroc": sk.roc_auc_score(classes[chosen] != y, total[chosen]),
        }
        assert {key: scores[key] for key in expected} == pytest.approx(expected, abs=2e-4)
    member_nlls = [member["nll"] for member in found["members"]]
    assert len(set(member_nlls)) == 3 and found["nll"] < np.mean(member_nlls)


def test_other_data_can_be_set_and_val_stands_in_for_test(run, tmp_path):
    other = tiny.write_dataset(tmp_path / "other", {"train": 1, "val": 2}, (40, 40))
    result = tiny.cli("evaluate", run, "--out", tmp_path, "--set", f"data.root={other}")
    found = tiny.read_json(tmp_path / "metrics.json")
    assert (found["split"], found["pixels"]) == ("val", 3200)
    assert "no test split" in result.err and "no test split" in found["notes"][0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "method.rank=4"], "cannot change a trained run"),
        (["--set", "data.classes=[soil, weed, crop]"], "same names in the same order"),
        (["--set", "data.root=nowhere"], "no folder nowhere"),
        (["--split", "tset"], "Did you mean test"),
    ],
)
def test_what_would_give_wrong_scores_is_refused(arguments, message, run, tmp_path):
    assert message in tiny.cli("evaluate", run, "--out", tmp_path, *arguments, expect=2).err
    assert not list(tmp_path.iterdir())
