"""An experiment file: what it needs, its checks, its stand-in, and its runs."""

import copy

import pytest
import yaml

import agriuq
from agriuq import UserError
from agriuq.config.parsing import apply_overrides
from agriuq.evaluation.experiment.runs import configs
from agriuq.evaluation.experiment.schema import read_experiment
from agriuq.training import loop
from tests import tiny


@pytest.fixture
def content(models, tmp_path):
    root = tiny.write_class_folders(tmp_path / "photos", {"train": 3, "val": 2, "test": 2})
    config = tiny.settings(root, models["vit"], *tiny.CLASSIFY)
    config.pop("seed", None)
    return {
        "title": "Two methods",
        "config": config,
        "settings": {"ST-LoRA": {}, "plain": {"method.name": "lora"}},
        "seeds": [3, 5],
        "gpu_hours": "a minute.",
        "published": {"ST-LoRA": {"accuracy": "0.4321"}},
    }


@pytest.fixture
def elsewhere(content):
    """The experiment, with its data missing and the photos as its stand-in."""
    stand_in = {"config": {"data": copy.deepcopy(content["config"]["data"])}, "seeds": [3]}
    content["config"]["data"]["root"] = "no_peppers"
    return content | {"stand_in": stand_in, "sources": {"no_peppers": "Ask the greenhouse."}}


def write(content, folder):
    (folder / "e.yaml").write_text(yaml.safe_dump(copy.deepcopy(content), sort_keys=False))
    return folder / "e.yaml"


def test_it_resumes_and_writes_each_setting_beside_its_published_figure(
    content, tmp_path, monkeypatch
):
    steps, step = [], loop.TrainingLoop._step

    def interrupted_once(*arguments):
        steps.append(arguments[3])
        if len(steps) == 15:  # In the third run, after its first cycle.
            raise KeyboardInterrupt
        return step(*arguments)

    monkeypatch.setattr(loop.TrainingLoop, "_step", interrupted_once)
    out = tmp_path / "out"
    command = "experiment", write(content, tmp_path), "--out", out
    first = tiny.cli(*command, expect=130).err
    assert first.index("GPU time: a minute.") < first.index("a run on cpu") < first.index("[1/4]")
    tiny.cli(*command)
    assert len(steps) == 4 * 6 + 1
    rows = [row for row in tiny.read_csv(out / "results.csv") if row["metric"] == "nll"]
    assert sorted((row["setting"], row["seed"]) for row in rows) == [
        (name, seed) for name in ("ST-LoRA", "plain") for seed in "35"
    ]
    for row in rows:
        run = next(r for r in tiny.read_csv(out / "comparison.csv") if r["nll"] == row["value"])
        method = {"ST-LoRA": "st_lora", "plain": "lora"}[row["setting"]]
        assert (run["method"], run["seed"], run["split"]) == (method, row["seed"], "test")
    assert "0.4321" in (out / "tables.tex").read_text()
    assert "stand-in" not in (out / "report.html").read_text()


@pytest.mark.parametrize("lacking", ["data", "weights"])
def test_a_stand_in_says_so_everywhere_and_has_its_own_folder(lacking, elsewhere, tmp_path):
    config, stand_in = elsewhere["config"], elsewhere["stand_in"]["config"]
    if lacking == "weights":
        stand_in["model"], config["data"] = config["model"], copy.deepcopy(stand_in["data"])
        config["model"] = {"family": "vit", "weights": "./no_weights"}
    out = tmp_path / "out"
    result = tiny.cli("experiment", write(elsewhere, tmp_path), "--out", out, "--only", "PLAIN")
    assert ("Ask the greenhouse." if lacking == "data" else "no_weights: missing") in result.err
    assert [path.name for path in out.iterdir()] == ["stand_in"]
    pages = [(out / "stand_in" / name).read_text() for name in ("tables.tex", "report.html")]
    assert all("This is a stand-in" in text for text in (*pages, result.out + result.err))
    rows = tiny.read_csv(out / "stand_in/results.csv")
    assert {(row["setting"], row["seed"]) for row in rows} == {("plain", "3")}


@pytest.mark.parametrize(
    "options",
    [{"stand_in": "never"}, {"overrides": {"data.root": "misspelt"}}, {"begun": True}],
    ids=str,
)
def test_no_stand_in_takes_over_where_the_real_one_was_meant(options, elsewhere, tmp_path):
    if "begun" in options:
        (tmp_path / "out/runs").mkdir(parents=True)
        options = {}
    with pytest.raises(UserError, match="cannot run, since this machine lacks"):
        agriuq.experiment(write(elsewhere, tmp_path), out=tmp_path / "out", **options)
    assert not (tmp_path / "out/stand_in").exists()


def test_damaged_data_is_an_error_and_no_reason_for_a_stand_in(elsewhere, tmp_path):
    elsewhere["config"]["data"] = copy.deepcopy(elsewhere["stand_in"]["config"]["data"])
    photo = next((tmp_path / "photos/test").rglob("*.*"))
    photo.write_bytes(photo.read_bytes()[:60])
    with pytest.raises(UserError, match=photo.name):
        agriuq.experiment(write(elsewhere, tmp_path), out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"settings.plain": {"method.rnak": 2}}, "setting plain: method.rnak is not a config key"),
        ({"settings.plain": {"method.policies": ["fog"]}}, "setting plain: .* no policy fog"),
        ({"settings.plain": {"train.augmentation": ["fog"]}}, "setting plain: .* no policy fog"),
        ({"settings.plain": {"train.steps": 1, "method.members": 4}}, "plain: train.steps: 1"),
        ({"settings.plain": {"train.class_weights": {"cat": 2}}}, "plain: .* no class cat"),
        ({"settings.plain": {"seed": 1}}, "seed is set"),
        ({"scoring": {"shifts": {"blurr": None}}}, "Did you mean blur"),
        ({"scoring": {"calibrators": ["vectr"]}}, "Did you mean vector"),
        ({"scoring": {"foreing": []}}, "Did you mean foreign"),
        ({"scoring": {"foreign": ["empty"]}}, "empty"),
        ({"seeds": [1, 1]}, "each seed once"),
        ({"published": {"STLoRA": {"nll": "1"}}}, "no setting STLoRA"),
        ({"data": {"root": "a"}}, "is no experiment file"),
    ],
)
def test_a_mistake_shows_before_any_run_trains(change, message, content, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    file = write(apply_overrides(content, list(change.items())), tmp_path)
    with pytest.raises(UserError, match=message):
        agriuq.experiment(file, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--only", "plane"], "Did you mean plain"),
        (["--seeds", "1,x"], "not whole numbers"),
        (["--foreign", "nowhere"], "no folder nowhere"),
        (["--stand-in", "always"], "has no stand_in"),
        (["--stand-in", "yes"], "auto, always, never"),
    ],
)
def test_a_bad_option_is_refused(options, message, content, tmp_path):
    file = write(content, tmp_path)
    assert message in tiny.cli("experiment", file, "--out", tmp_path, *options, expect=2).err


def test_a_file_as_people_type_it_means_the_same(content, tmp_path):
    def read(seeds, plain, **scoring):
        typed = content | {"seeds": seeds, "settings": {"ST-LoRA": plain}, "scoring": scoring}
        experiment = read_experiment(write(typed, tmp_path))
        return experiment.seeds, experiment.scoring, configs(experiment, "")

    lists = {"shifts": {"blur": None}, "foreign": ["wheat"], "calibrators": ["all"]}
    words = {"shifts": ["blur"], "foreign": "wheat", "calibrators": "all", "split": "Test"}
    assert read([3, 5], {"method.rank": 2}, **lists) == read(
        "3, 5", {"method": {"rank": 2}}, **words
    )


def test_the_check_alone_trains_nothing(content, tmp_path):
    result = tiny.cli("experiment", write(content, tmp_path), "--out", tmp_path / "o", "--check")
    assert "4 runs, of 2 settings" in result.err and "no mistake" in result.out
    assert not (tmp_path / "o").exists()


def test_the_report_names_what_was_changed_or_left_out(content, tmp_path):
    file = write(content | {"scoring": {"foreign": ["no_tomatoes"]}}, tmp_path)
    options = {"only": "plain", "seeds": [7], "overrides": {"train.steps": 2}}
    rows = agriuq.experiment(file, out=tmp_path, **options)
    assert [(row["seed"], row["train.steps"]) for row in rows] == [(7, 2)]
    page = (tmp_path / "report.html").read_text()
    assert "train.steps=2; the seeds 7." in page and "not scored on no_tomatoes" in page


def test_a_note_on_all_seeds_of_a_setting_names_the_setting(content, foreign, tmp_path):
    file = write(content | {"scoring": {"foreign": str(foreign)}}, tmp_path)
    rows = agriuq.experiment(file, out=tmp_path, overrides={"train.steps": 2})
    assert any(note.startswith("plain: There is one member") for note in rows.comparison.notes)


def test_the_study_of_ensembles_gives_each_setting_the_same_batches_and_policies():
    file = tiny.ROOT / "configs/studies/ensembles.yaml"
    settings = configs(read_experiment(file), file)
    assert len({(c.train.crop, c.train.batch_size) for c in settings.values()}) == 1
    assert settings.pop("lora_basic").method.policies == ["basic"]
    assert len({"+".join(config.method.policies) for config in settings.values()}) == 1
