"""The centre maps and their plants, through each back end, the views and export."""

import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pyogrio
import pytest
import torch
from scipy.spatial.distance import cdist

import agriuq
from agriuq import hardware
from agriuq.calibration import fast_paths
from agriuq.inference import export
from agriuq.inference.optimize import load_ensemble
from agriuq.run.networks import load_members
from agriuq.run.saved_run import Run
from tests import clicks, tiny

IMAGE, POINTS = clicks.draw_stand(90, 150, 500)
TILE = IMAGE[:61, :83]
MAPS = "centres", "centres_variance"


def load(run, **options):
    options = {"backend": "torch", "precision": "fp32"} | options
    return agriuq.load(run, **options).without_white_balance()


def with_centres(predictor, **values):
    (counted,) = predictor.run.manifest.centres
    run = predictor.run.updated(centres=[counted.model_copy(update=values)])
    return replace(predictor, run=run)


@pytest.fixture(scope="module")
def predictor(counting_run):
    return load(counting_run)


def test_a_prediction_has_the_plants_that_were_drawn(predictor):
    prediction = predictor.predict(IMAGE)
    assert "points" not in vars(prediction), "they are found only when they are asked for"
    assert prediction.counts == {"plant": len(POINTS)}
    assert cdist(POINTS, prediction.points["plant"]).min(1).max() < 2
    assert pickle.loads(pickle.dumps(predictor.predict(IMAGE))).counts == prediction.counts


def test_they_are_the_plants_that_predict_writes(counting_run, tmp_path):
    (summary,) = agriuq.predict(
        counting_run, [tiny.save(tmp_path / "a.png", IMAGE)], tmp_path / "m"
    )
    prediction = agriuq.load(counting_run).predict(IMAGE)
    *_, written = pyogrio.raw.read(tmp_path / "m/a_points.gpkg", columns=["x", "y"])
    np.testing.assert_allclose(np.transpose(written), prediction.points["plant"], atol=0.006)
    assert summary["count"] == prediction.counts


def test_nodata_has_no_plants(predictor):
    image = np.dstack([IMAGE, np.full(IMAGE.shape[:2], 255, np.uint8)])
    image[:, 72:, 3] = 0
    assert predictor.predict(image).counts == {"plant": np.sum(POINTS[:, 0] < 72)}
    image[..., 3] = 0
    assert predictor.predict(image).points["plant"].shape == (0, 2)


def test_a_run_without_centres_and_a_part_of_an_image_give_no_counts(predictor, run):
    prediction = agriuq.load(run).predict(TILE)
    (chunk,) = predictor.stream(predictor.input_spec.read_array(TILE))
    assert prediction.centres is prediction.points is prediction.counts is None
    assert chunk.prediction.counts is None


def test_points_are_in_the_pixels_of_an_image_that_is_resampled(predictor):
    source = predictor.input_spec.read_array(IMAGE.repeat(2, 0).repeat(2, 1))
    source.ground_resolution = predictor.ground_resolution / 2
    found = predictor.whole(source).points["plant"]
    assert len(found) == len(POINTS) and cdist(2 * POINTS, found).min(1).max() < 4


@pytest.mark.parametrize(("backend", "views"), [("torch", 1), ("torch", 4), ("onnx", 4)])
def test_the_maps_are_the_mean_and_variance_of_each_plain_member_in_each_view(
    counting_run, backend, views
):
    images = torch.from_numpy(TILE / np.float32(255)).permute(2, 0, 1)[None]
    by_member = [
        member.outputs(images.rot90(turns, (2, 3)))["centres"][0].rot90(-turns, (1, 2))
        for member in load_members(Run.open(counting_run), merge=False)
        for turns in range(views)
    ]
    found = load(counting_run, backend=backend, views=views).predict(TILE)
    np.testing.assert_allclose(found.centres, np.mean(by_member, 0), atol=1e-4)
    np.testing.assert_allclose(found.centres_variance, np.var(by_member, 0), atol=2e-5)
    assert found.centres_variance.max() > 1e-3


def test_bf16_finds_the_same_plants(counting_run, predictor):
    found, expected = load(counting_run, precision="bf16").predict(TILE), predictor.predict(TILE)
    assert found.centres.dtype == np.float32 and not np.array_equal(found.centres, expected.centres)
    assert found.counts == expected.counts


def test_the_signature_follows_what_decides_the_plants(predictor, monkeypatch):
    with_cover = replace(predictor, run=predictor.run.updated(has_cover=True))
    others = with_centres(predictor, sigma=9.0), with_centres(predictor, threshold=0.9), with_cover
    assert len({each.signature for each in (predictor, *others)}) == 4
    monkeypatch.chdir(tiny.ROOT / "tests/runs/format_1/calibrated")
    calibration = Run.open(Path()).manifest.calibration
    fitted = calibration.model_copy(update={"centre_thresholds": {1: 0.9}})
    one, other = (replace(predictor, calibration=each) for each in (calibration, fitted))
    assert one.signature != other.signature


@pytest.mark.parametrize("is_labelled", [True, False])
@pytest.mark.parametrize("factor", [1, 0.1])
def test_a_fast_path_that_loses_plants_is_refused_with_or_without_class_labels(
    factor, is_labelled, counting_run, monkeypatch
):
    def faint_in_bf16(run, deterministic, way, *arguments, **options):
        ensemble = load_ensemble(run, deterministic, hardware.CPU, *arguments, **options)
        head = ensemble.members[0].heads[1]
        if way.precision == "bf16":
            merge = head.merge
            head.merge = lambda members: {k: factor * x for k, x in merge(members).items()}
        return ensemble

    def unlabelled(sample):
        found = sample.read_all_labels()
        return replace(sample, read=lambda: replace(found, labels=np.full_like(found.labels, 255)))

    monkeypatch.setattr(fast_paths, "load_ensemble", faint_in_bf16)
    monkeypatch.setattr(fast_paths, "has_bf16", lambda _: True)
    monkeypatch.setattr(fast_paths, "MIN_BF16_PARAMETERS", 0)
    run = Run.open(counting_run)
    val = tiny.check_dataset(run.manifest.config).splits["val"][:2]
    val = val if is_labelled else list(map(unlabelled, val))
    check = fast_paths.check_fast_paths(run, val, hardware.CPU).manifest.bf16
    assert (check.score_change, check.ece_change, check.rank_correlation) == (0, 0, 1)
    assert (check.count_change, check.passed) == ((0, True) if factor == 1 else (1, False))


def open_export(file):
    session = onnxruntime.InferenceSession(file)
    metadata = session.get_modelmeta().custom_metadata_map
    return session, {key: json.loads(value) for key, value in metadata.items()}


def at_half_scale(predictor):
    config = predictor.run.manifest.config
    data = config.data.model_copy(update={"scale": 0.5})
    return replace(
        predictor, run=predictor.run.updated(config=config.model_copy(update={"data": data}))
    )


@pytest.mark.slow
def test_an_exported_frame_counts_by_its_metadata(predictor, tmp_path, caplog):
    predictor, frame = at_half_scale(predictor), IMAGE.repeat(2, 0).repeat(2, 1)
    export.export(predictor, tmp_path / "m.onnx", frame.shape[:2])
    session, metadata = open_export(tmp_path / "m.onnx")
    expected = predictor.predict(frame)
    centres, variance = session.run(MAPS, {"image": frame[None]})
    np.testing.assert_allclose(centres[0], expected.centres, atol=1e-2)
    np.testing.assert_allclose(variance[0], expected.centres_variance, atol=1e-3)
    (counted,) = metadata["centres"]
    assert centres.sum() / (2 * np.pi * counted["sigma"] ** 2) == pytest.approx(len(POINTS), 0.2)
    assert (metadata["working_scale"], metadata["has_cover"]) == (0.5, False)
    assert "Their area is no cover" in caplog.text


def test_deepness_gets_the_centres_as_a_second_segmentation(predictor, tmp_path, caplog):
    export.export_for_deepness(at_half_scale(predictor), tmp_path / "m.onnx")
    session, metadata = open_export(tmp_path / "m.onnx")
    assert [output.shape[1:] for output in session.get_outputs()] == 2 * [[2, 96, 96]]
    assert metadata["class_names"] == [
        {"0": predictor.class_names[0], "1": "plant marker"},
        {"0": "no centre", "1": "plant centre"},
    ]
    (counted,) = predictor.run.manifest.centres
    assert metadata["centres"] == [
        {"class": "plant", "sigma": counted.sigma, "threshold": counted.threshold}
    ]
    assert metadata["resolution"] == 2 and "Their area is no cover" in caplog.text
    image, points = clicks.draw_stand(96, 96, 501)
    _, (found,) = session.run(None, {"image": np.float32(image / 255).transpose(2, 0, 1)[None]})
    np.testing.assert_allclose(found[1:], predictor.predict(image).centres, atol=1e-4)
    cores = found.argmax(0)
    assert cores[*points.astype(int).T[::-1]].all() and cores.mean() < 0.1
