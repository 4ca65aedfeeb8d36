import pytest

from agriuq import UserError
from agriuq.config.parsing import assign, read_config
from agriuq.methods.defaults import resolve

CLEAN = """\
data:
  root: data/erdnüsse
  classes:
    soil: [0, 0, 0]
    crop: [0, 64, 0]
method:
  targets: [mlp, decoder]
train:
  lr: 0.001
"""


def load(tmp_path, text=CLEAN, *assignments, encoding="utf-8"):
    (tmp_path / "c.yaml").write_bytes(text.encode(encoding))
    return resolve(assign(read_config(tmp_path / "c.yaml"), assignments), "c.yaml")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", "\r\n"),
        ("data:\n", "\ufeff---\ndata:\n\n"),
        ("[0, 64, 0]", '"#004000"'),
        ("[0, 64, 0]", "(0, 64, 0)"),
        ("[0, 64, 0]", "0,64,0"),
        ("[0, 64, 0]", "[000, 064, 000]"),
        ("0.001", "1e-3"),
        ("[mlp, decoder]", "MLP, Decoder"),
        ("method:\n", "model:\nmethod:\n  name: ST-LoRA\n"),
    ],
)
def test_other_spellings_give_the_same_config(tmp_path, old, new):
    assert load(tmp_path, CLEAN.replace(old, new)) == load(tmp_path)


def test_notepads_unicode_is_read_and_a_legacy_encoding_is_refused(tmp_path):
    assert load(tmp_path, encoding="utf-16") == load(tmp_path)
    with pytest.raises(UserError, match="Save it as UTF-8"):
        load(tmp_path, encoding="cp1252")


def test_names_that_yaml_would_turn_into_something_else_stay_names(tmp_path):
    config = load(tmp_path, "data: {root: 2024-05-01, classes: {no: 0, 007: 1, null: 2}}")
    assert (config.data.root, list(config.data.classes)) == ("2024-05-01", ["no", "007", "null"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("lr:", "stpes:", "c.yaml: train.stpes is not a config key. Did you mean steps?"),
        ("lr: 0.001", "members: 3", "Did you mean method.members?"),
        ("train:", "Train:", "Did you mean train?"),
        ("0.001", "0,001", "train.lr is '0,001'. It should be a valid number"),
        ("0.001", "-1", "train.lr is -1. It should be greater than 0"),
        ("crop:", "soil:", "line 5: soil is given twice"),
        ("[0, 64, 0]", "[0, 0, 0]", "soil and crop both have (0, 0, 0)"),
        ("[0, 64, 0]", "#004000", "with its quotes"),
        ("[0, 64, 0]", "[0, 300, 0]", "data.classes.crop"),
        ("  root: data/erdnüsse\n", "", "data.root is missing"),
        ("  lr", "\tlr", "indent with spaces"),
        ("decoder]", "decodr]", "method.targets is 'decodr'"),
        ("targets: [mlp, decoder]", "name: st_lroa", "Did you mean st_lora?"),
        ("method:\n  targets: [mlp, decoder]", "method: st_lora", "needs keys of its own"),
        ("[mlp, decoder]", "*elsewhere", "no aliases"),
        ("0.001", "!!python/name:math.pi", "could not determine a constructor"),
    ],
)
def test_mistakes_are_named(tmp_path, old, new, message):
    with pytest.raises(UserError) as error:
        load(tmp_path, CLEAN.replace(old, new))
    assert message in str(error.value)


def test_set_values_are_yaml_and_the_last_wins(tmp_path):
    sets = "train.steps=5", "train.steps=7", "model.weights=null", "data.classes={a: 0, b: 1}"
    config = load(tmp_path, CLEAN, *sets, "model.options.x=1", "model.options.y=[2]")
    assert (config.train.steps, config.train.lr, config.model.weights) == (7, 0.001, None)
    assert config.data.classes == {"a": 0, "b": 1}
    assert config.model.options == {"x": 1, "y": [2]}


def test_a_family_or_method_alone_brings_its_own_defaults(tmp_path):
    def changed(*assignments):
        return load(tmp_path, "data: {root: x}", *assignments)

    assert changed().model.weights == "facebook/dinov2-small"
    assert changed("model.family=smp").model.weights == "tu-resnet18"
    assert changed("model.family=segformer").method.blocks is None
    assert changed("method.name=full_rank").train.lr < changed().train.lr
    assert changed("method.name=single", "method.members=4").method.members == 1


def test_epochs_replace_the_default_steps_but_not_given_ones(tmp_path):
    assert load(tmp_path, CLEAN, "train.epochs=3").train.steps is None
    assert load(tmp_path, CLEAN, "train.epochs=3", "train.steps=9").train.steps == 9


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("255", [255]), ("[9, 9, 9]", [(9, 9, 9)]), ("[254, 255]", [254, 255]), ("[[1], 2]", None)],
)
def test_ignore_takes_one_code_or_several(tmp_path, typed, meant):
    if meant is None:
        with pytest.raises(UserError, match="no mask value or colour"):
            load(tmp_path, CLEAN, f"data.ignore={typed}")
    else:
        config = load(tmp_path, CLEAN, f"data.ignore={typed}")
        assert config.data.ignore == meant
        assert resolve(config.model_dump(mode="json")) == config
