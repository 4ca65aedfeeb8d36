"""Maps, compiled graphs and unfinished students stay valid until a value changes that they need."""

from dataclasses import replace

import pydantic
import pytest

import agriuq
from agriuq.inference.compiled import cache
from agriuq.run.manifest import Weights
from agriuq.run.saved_run import Run
from agriuq.training.distillation.soft_labels import DistillationDataset
from tests import tiny

SAVED = tiny.ROOT / "tests/runs/format_1"


@pytest.fixture(scope="module")
def predictor():
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(SAVED / "calibrated")
        loaded = agriuq.load(".", backend="torch", precision="fp32")
    conformal = Weights(file="conformal.safetensors", sha256="errors")
    return replace(loaded, calibration=with_value(loaded.calibration, "conformal", conformal))


def with_value(record, key, value):
    name, _, rest = key.partition(".")
    value = with_value(getattr(record, name), rest, value) if rest else value
    return record.model_copy(update={name: value})


def with_new_keys(value):
    """The same values as a later version would hold them, with one more key in every record."""
    if isinstance(value, list):
        return [with_new_keys(item) for item in value]
    if not isinstance(value, pydantic.BaseModel):
        return value
    later = pydantic.create_model("Later", __base__=type(value), new_key=(int, 7))
    return later.model_construct(**{name: with_new_keys(item) for name, item in value})


def on_manifest(predictor, manifest):
    return replace(predictor, run=Run(predictor.run.path, manifest))


def graph_key(predictor):
    return cache._key(predictor.run, False, "fp32")


def test_a_new_key_in_every_record_and_another_back_end_invalidate_nothing(predictor):
    later = replace(
        on_manifest(predictor, with_new_keys(predictor.run.manifest)),
        calibration=with_new_keys(predictor.calibration),
        novelty_fit=with_new_keys(predictor.novelty_fit),
        settings=replace(predictor.settings, backend="onnx"),
    )
    assert later.run.manifest.config.method.new_key == later.calibration.new_key == 7
    assert (later.signature, graph_key(later)) == (predictor.signature, graph_key(predictor))


@pytest.mark.parametrize(
    ("key", "value", "changes_maps", "changes_graph"),
    [
        ("config.method.alpha", 99.0, True, True),
        ("config.model.shrink", 2.0, True, True),
        ("scaling.std", [1.0, 1.0, 1.0], True, True),
        ("backbone.fingerprint", "other", True, True),
        ("config.data.scale", 0.123, True, False),
        ("ground_resolution", 0.123, True, False),
        ("config.model.shrink", 1, False, False),
        ("config.model.weights", "/moved", False, False),
        ("config.method.kl_weight", 0.5, False, False),
        ("training_seconds", 1e6, False, False),
    ],
)
def test_only_what_decides_them_changes_maps_and_graphs(
    predictor, key, value, changes_maps, changes_graph
):
    other = on_manifest(predictor, with_value(predictor.run.manifest, key, value))
    assert (other.signature != predictor.signature) == changes_maps
    assert (graph_key(other) != graph_key(predictor)) == changes_graph


@pytest.mark.parametrize(("key", "value"), [("sha256", "other"), ("seed", 1), ("place", 1)])
def test_every_member_counts(predictor, key, value):
    *first, last = predictor.run.manifest.members
    run = predictor.run.updated(members=[*first, with_value(last, key, value)])
    other = replace(predictor, run=run)
    assert other.signature != predictor.signature and graph_key(other) != graph_key(predictor)


@pytest.mark.parametrize(
    ("key", "value", "changes_maps"),
    [
        ("temperature", 9.0, True),
        ("review_threshold", 9.0, True),
        ("conformal.sha256", "other", True),
        ("tile", 999, True),
        ("overlap", 999, True),
        ("precision", "int8", True),
        ("accuracy_of_rest", 0.123, False),
    ],
)
def test_a_calibration_counts_by_its_fits_and_settings(predictor, key, value, changes_maps):
    other = replace(predictor, calibration=with_value(predictor.calibration, key, value))
    assert (other.signature != predictor.signature) == changes_maps


def test_a_teachers_digest_outlasts_new_keys_but_not_a_temperature(predictor, data):
    config = tiny.config(data, {})
    report = tiny.check_dataset(config)

    def digest(teacher):
        return DistillationDataset(teacher, [], None, 0.01).plan(report, config).digest

    later = on_manifest(predictor, with_new_keys(predictor.run.manifest))
    later = replace(later, calibration=with_new_keys(predictor.calibration))
    warmer = replace(predictor, calibration=with_value(predictor.calibration, "temperature", 9.0))
    assert digest(later) == digest(predictor) != digest(warmer)
