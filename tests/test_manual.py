"""What the manual tells its reader to type, or to follow."""

import inspect
import json
import re
import shlex

import pytest
import typer
import yaml

import agriuq
from agriuq.cli import app
from agriuq.config.parsing import assign, read_config
from agriuq.config.schema import Config
from agriuq.demo.field import draw_field
from agriuq.methods.defaults import resolve
from agriuq.training.train import train
from tests import tiny
from tests.test_surface import keys

PAGES = {
    path: path.read_text("utf-8")
    for pattern in ("README.md", "data/README.md", "docs/*.md")
    for path in sorted(tiny.ROOT.glob(pattern))
}
COMMANDS = typer.main.get_command(app).commands


def page(name):
    return PAGES[tiny.ROOT / "docs" / f"{name}.md"]


def typed(text):
    lines = re.findall(r"^agriuq (.*)", "".join(text.split("```")[1::2]), re.M)
    return [shlex.split(line, comments=True) for line in lines]


def anchors(text):
    titles = re.findall(r"^#+ (.*)", text, re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("path", PAGES, ids=lambda path: str(path.relative_to(tiny.ROOT)))
def test_links_lead_somewhere_and_commands_are_understood(path):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[path]):
        target = (path.parent / file).resolve() if file else path
        assert target.exists() and (not anchor or anchor in anchors(PAGES[target])), (file, anchor)
    for name, *words in typed(PAGES[path]) if path.stem != "commands" else []:
        given = COMMANDS[name].make_context(name, words).params
        if str(config := given.get("config")).startswith("configs/"):
            resolve(assign(read_config(tiny.ROOT / config), given["assignments"] or []))


def test_the_reference_has_every_option_and_key():
    for name, command in COMMANDS.items():
        usage = " ".join(re.findall(rf"^agriuq {name} .*(?:\n  .*)*", page("commands"), re.M))
        options = [{*p.opts, *p.secondary_opts} for p in command.params if "--" in p.opts[0]]
        assert usage and set(re.findall(r"--[\w-]+", usage)) <= set().union(*options), name
        assert all(any(flag in page("commands") for flag in flags) for flags in options), name
    assert all(f"`{key.split()[1]}`" in page("config") for key in keys(Config))
    (example,) = re.findall(r"```yaml\n(.*?)```", page("config"), re.S)
    assert resolve(yaml.safe_load(example)).train.steps == 400


def test_the_python_example(data, models, tmp_path, monkeypatch, capsys):
    """The shared run takes too much crop for weed, so this one trains for longer."""
    more = "train.steps=120", "train.head_lr=0.02", "train.exposure=0", "method.policies=basic"
    run = train(tiny.config(data, models["vit"], *more), tmp_path / "runs/field", device="cpu").path
    # With 3.6% weed and 19% crop, so that finding no weed fails, and so does finding any plant.
    image, labels = draw_field(96, 96, 502)
    tiny.save(tmp_path / "photo.jpg", image, quality=95)
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", "".join(PAGES.values()), re.S)
    (example,) = {block for block in blocks if "print(weed.mean()" in block}
    exec(example, names := {})
    cover, _ = map(float, capsys.readouterr().out.split())
    assert cover == pytest.approx((labels == 2).mean(), abs=0.02)
    assert (labels[names["weed"]] == 2).mean() > 0.5, "the cover is not right by chance"
    tiny.cli("predict", run, "photo.jpg", "--out", ".")
    assert (
        0 < cover == pytest.approx(tiny.read_json(tmp_path / "photo_summary.json")["cover"]["weed"])
    )


@pytest.mark.parametrize("path", ["README.md", "docs/python.md"])
def test_the_python_way_from_labels_to_maps(path, data, models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small = "train.steps=60", "train.crop=32", "train.head_lr=0.01", "method.blocks=1"
    tiny.write_config(tmp_path / "field.yaml", data, models["vit"], *small)
    image, labels = draw_field(120, 130, 502)
    tiny.write_raster(tmp_path / "field.tif", image)
    exec(re.findall(r"```python\n(.*?)```", PAGES[tiny.ROOT / path], re.S)[0], names := {})
    assert names["metrics"]["iou"]["soil"] > 0.9
    summary = tiny.read_json(tmp_path / "out/maps/field_summary.json")
    assert names.get("summaries", [names.get("summary")]) == [summary]
    assert summary["cover"]["soil"] == pytest.approx((labels == 0).mean(), abs=0.04)
    assert summary["review_fraction"] is not None


def test_the_python_page_names_every_function_with_its_arguments():
    assert all(f"{name}" in page("python") for name in agriuq.__all__)
    for function in (agriuq.train, agriuq.calibrate, agriuq.evaluate, agriuq.predict, agriuq.load):
        (listed,) = re.findall(rf"^\| `{function.__name__}\((.*?)\)`", page("python"), re.M)
        parameters = list(inspect.signature(function).parameters)
        assert re.findall(r"(\w+)(?:=None)?", listed) == parameters
        assert all(f" {name}: " in function.__doc__ for name in parameters)


@pytest.mark.slow
def test_the_walk_from_labelled_photos_to_a_plot_table(models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.write_dataset(tmp_path / "my_labels", {"train": 6, "val": 24, "test": 2})
    tiny.write_raster(tmp_path / "field.tif", draw_field(220, 260, 500)[0])
    small = tiny.settings("my_labels", models["vit"], "train.steps=30", "train.head_lr=0.01")
    label, *others = typed(page("walk"))
    assert label[0] == "label"  # It serves until it is stopped, and has its own tests.
    for words in others:
        tiny.cli(*words)
        if words[0] == "init":
            written = yaml.safe_load((config := tmp_path / "field.yaml").read_text())["data"]
            written["classes"] = small["data"]["classes"]
            config.write_text(json.dumps(small | {"data": written}))
    for name in re.findall(r"`([\w/]+\.(?:tif|html|csv))`", page("walk")):
        assert list(tmp_path.rglob(name)), name
