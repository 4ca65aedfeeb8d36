"""What the manual tells its reader to type, to follow and to believe."""

import ast
import inspect
import json
import re
import shlex
import shutil
import sys

import pytest
import reference
import results
import yaml
from mkdocs.commands.build import build
from mkdocs.config import load_config
from mkdocs.exceptions import Abort

import agriuq
from agriuq.config.parsing import apply_overrides, read_config
from agriuq.demo.field import draw_field
from agriuq.methods.defaults import resolve
from agriuq.training.train import train
from tests import tiny

PAGES = {
    path.relative_to(tiny.ROOT).as_posix(): path.read_text("utf-8")
    for pattern in ("*.md", "data/README.md", "docs/**/*.md")
    for path in sorted(tiny.ROOT.glob(pattern))
}
# The changelog names options and keys that are gone, and the others are no part of the manual.
MANUAL = [name for name in PAGES if name.startswith("docs/")] + ["README.md", "CONTRIBUTING.md"]
TEXTS = {name: PAGES[name] for name in MANUAL} | {"results.yaml": results.further_measurements()}
COMMANDS = reference.commands()
KEYS = reference.config_fields()
OTHER_PROGRAMS_OPTIONS = {"--slow", "--shm-size", "--nthreads", "--strict", "--no-deps"}


def blocks(text, language=""):
    found = re.findall(r"^```(\w*)\n(.*?)^```", text, re.M | re.S)
    return [block for kind, block in found if kind == language]


def code_spans(text):
    return re.findall(r"`([^`\n]+)`", re.sub(r"^```.*?^```", "", text, flags=re.M | re.S))


def typed(text):
    lines = re.findall(r"(?:^|-m )agriuq (.*)", "".join(blocks(text)), re.M)
    return [shlex.split(line, comments=True) for line in lines]


def check_commands(text):
    for name, *words in typed(text):
        given = COMMANDS[name].make_context(name, words).params
        if str(config := given.get("config")).startswith("configs/"):
            resolve(apply_overrides(read_config(tiny.ROOT / config), given["overrides"] or []))


def check_names(text):
    """Keys and files count anywhere in code, and options and commands in a sentence's code."""
    spans = code_spans(text)
    code = " ".join([*spans, *blocks(text)])
    keys = re.findall(r"(?<![\w./])(?:data|model|method|train|predict)\.\w+", code)
    assert {key for key in keys if not re.search(r"\.(yaml|onnx|safetensors|py)$", key)} <= {*KEYS}
    for path in re.findall(r"(?<![\w/])(?:tools|configs|tests|agriuq)/[\w/]+\.\w+", code):
        assert (tiny.ROOT / path).exists(), path
    known = {"--help", "--version", "--install-completion", *OTHER_PROGRAMS_OPTIONS}
    for span in spans:
        named = re.match(r"(agriuq )?([a-z]+) ", span + " ")
        assert not (named and named[1]) or named[2] in COMMANDS, span
        commands = [COMMANDS[named[2]]] if named and named[2] in COMMANDS else COMMANDS.values()
        flags = {flag for c in commands for p in c.params for flag in (*p.opts, *p.secondary_opts)}
        if not span.startswith("python "):
            assert set(re.findall(r"(?<![\w-])--[a-z][\w-]*", span)) <= flags | known, span


def check_python(text):
    for block in blocks(text, "python"):
        for call in ast.walk(ast.parse(block)):
            if isinstance(call, ast.Call) and re.fullmatch(r"agriuq\.\w+", ast.unparse(call.func)):
                signature = inspect.signature(getattr(agriuq, call.func.attr))
                signature.bind(*call.args, **{word.arg: word for word in call.keywords})


def check_links(text, page="README.md"):
    """As the repository's web page follows them, where nothing is generated."""
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = ((tiny.ROOT / page).parent / file).resolve() if file else tiny.ROOT / page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            anchors = {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}
            assert anchor in anchors, (file, anchor)


@pytest.mark.parametrize("name", TEXTS)
def test_commands_keys_options_and_calls_are_the_real_ones(name):
    check_commands(TEXTS[name])
    check_names(TEXTS[name])
    check_python(TEXTS[name])


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    check_links(PAGES[name], name)


@pytest.mark.parametrize(
    ("check", "right", "word", "wrong"),
    [
        (check_commands, "```\nagriuq train a.yaml --out b\n```", "--out", "--to"),
        (
            check_commands,
            "```\nagriuq train configs/wheat.yaml --out b --set seed=1\n```",
            "1",
            "x",
        ),
        (check_names, "Set `train.steps=3`.", "steps", "step"),
        (check_names, "Give `--compact`.", "compact", "small"),
        (check_names, "Run `predict --compact`.", "predict", "train"),
        (check_names, "Run `agriuq info`.", "info", "about"),
        (check_names, "See `tools/dev.py`.", "dev", "gone"),
        (check_python, "```python\nagriuq.train('a', 'b', resume=True)\n```", "resume", "again"),
        (check_links, "[a](docs/index.md#quick-start)", "index", "gone"),
        (check_links, "[a](docs/index.md#quick-start)", "quick", "slow"),
    ],
)
def test_each_check_notices_a_mistake(check, right, word, wrong):
    check(right)
    with pytest.raises(Exception, match=r"."):
        check(right.replace(word, wrong))


def test_the_manual_stays_short():
    assert sum(len(PAGES[name].split()) for name in MANUAL) <= 29_200


def test_every_key_option_and_function_has_a_description():
    missing = [key for key, field in KEYS.items() if not field.description]
    for name, command in COMMANDS.items():
        missing += [] if command.help else [name]
        missing += [f"{name} {p.name}" for p in command.params if not (p.help or p.hidden)]
    for name, value in reference.public_objects().items():
        missing += [] if value.__doc__ else [name]
        if name.startswith("agriuq.") and inspect.isfunction(value):
            arguments = reference.docstring_sections(inspect.getdoc(value)).get("Args", "")
            described = {word.lstrip("*") for word in reference.section_entries(arguments)}
            missing += [
                f"{name}({p})" for p in inspect.signature(value).parameters.keys() - described
            ]
    assert not missing


def test_the_site_builds_strictly_with_its_reference(tmp_path):
    build(load_config(str(tiny.ROOT / "mkdocs.yml"), strict=True, site_dir=str(tmp_path)))
    site = {path.stem: path.read_text("utf-8") for path in tmp_path.glob("reference/*.html")}
    assert not any("generated" in re.findall(r"<!--(\w+):", page) for page in site.values())
    for name, command in COMMANDS.items():
        section = site["commands"].partition(f'<h2 id="{name}">')[2].partition("<h2")[0]
        options = [p.opts[0] for p in command.params if p.param_type_name == "option"]
        assert section and all(f"<td><code>{option}" in section for option in options), name
    assert all(f"<td><code>{key}</code>" in site["config"] for key in KEYS)
    assert "<code>train.steps</code></td>\n<td><code>700</code>" in site["config"]
    functions = [name for name in agriuq.__all__ if inspect.isfunction(getattr(agriuq, name))]
    assert all(
        f'<code class="language-python">agriuq.{name}(' in site["python"] for name in functions
    )
    assert "12,344" in site["measurements"]


def test_a_missing_anchor_fails_the_build(tmp_path, caplog):
    docs = shutil.copytree(tiny.ROOT / "docs", tmp_path / "docs")
    (docs / "index.md").write_text("# Start\n\n[Gone](results.md#no-such-section)\n")
    folders = {"docs_dir": str(docs), "site_dir": str(tmp_path / "site")}
    with pytest.raises(Abort):
        build(load_config(str(tiny.ROOT / "mkdocs.yml"), strict=True, **folders))
    assert "#no-such-section" in caplog.text


def test_the_results_page_shows_the_recorded_figures_and_no_other_table():
    page = PAGES["docs/results.md"]
    recorded = results.read_measurements()
    assert results.with_figures(page, recorded) == page, "run python tools/results.py render"
    shown = results.parse_tables(page + results.further_measurements())
    assert sorted(shown) == sorted(table for entry in recorded.values() for table in entry.tables)


def test_recording_replaces_a_measurement_on_the_page(tmp_path):
    data = shutil.copyfile(results.DATA, tmp_path / "data.yaml")
    page = shutil.copyfile(results.PAGE, tmp_path / "page.md")
    command = [
        sys.executable,
        "-c",
        "print('Done.\\n\\n| | plants |\\n|---|---|\\n| ours | 007 |')",
    ]
    results.record("counts", command, data, page, hardware="an abacus")
    before, after = results.read_measurements(), results.read_measurements(data)
    assert after.pop("counts").tables == [[["", "plants"], ["ours", "007"]]]
    assert before.pop("counts") and after == before
    text = page.read_text("utf-8")
    assert "Measured on an abacus." in text
    assert "| ours | 007 |" in text and shlex.join(command) in text and "13.9%" not in text


def test_the_config_example():
    (example,) = blocks(PAGES["docs/reference/config.md"], "yaml")
    assert resolve(yaml.safe_load(example)).train.steps == 400


def test_the_python_example(data, models, tmp_path, monkeypatch, capsys):
    """The shared run takes too much crop for weed, so this one trains for longer."""
    more = "train.steps=120", "train.head_lr=0.02", "train.exposure=0", "method.policies=basic"
    run = train(tiny.config(data, models["vit"], *more), tmp_path / "runs/field", device="cpu").path
    # With 3.6% weed and 19% crop, so that finding no weed fails, and so does finding any plant.
    image, labels = draw_field(96, 96, 502)
    tiny.save(tmp_path / "photo.jpg", image, quality=95)
    monkeypatch.chdir(tmp_path)
    exec(blocks(PAGES["docs/tutorials/python.md"], "python")[2], names := {})
    cover, _ = map(float, capsys.readouterr().out.split())
    assert cover == pytest.approx((labels == 2).mean(), abs=0.02)
    assert (labels[names["weed"]] == 2).mean() > 0.5, "the cover is not right by chance"
    tiny.cli("predict", run, "photo.jpg", "--out", ".")
    assert (
        0 < cover == pytest.approx(tiny.read_json(tmp_path / "photo_summary.json")["cover"]["weed"])
    )


def test_the_python_way_from_labels_to_plots(models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.write_dataset(data := tmp_path / "data", {"train": 6, "val": 9, "test": 2})
    small = "train.crop=32", "train.head_lr=0.01", "method.blocks=1"
    tiny.write_config(tmp_path / "field.yaml", data, models["vit"], *small)
    image, labels = draw_field(120, 130, 502)
    tiny.write_raster(tmp_path / "field.tif", image)
    maps, plots, _ = blocks(PAGES["docs/tutorials/python.md"], "python")
    exec(maps.replace('"train.steps": 200', '"train.steps": 60'), names := {})
    assert names["metrics"]["iou"]["soil"] > 0.9
    summary = tiny.read_json(tmp_path / "out/maps/field_summary.json")
    assert names["summary"] == summary
    assert summary["cover"]["soil"] == pytest.approx((labels == 0).mean(), abs=0.04)
    assert summary["review_fraction"] is not None
    exec(plots, names)
    (plot,) = names["rows"]  # The field is smaller than one plot.
    assert plot["crop_cover"] == pytest.approx(summary["cover"]["crop"], abs=1e-3)


@pytest.mark.slow
def test_the_tutorials_commands_write_the_files_that_they_name(models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.write_dataset(tmp_path / "my_labels", {"train": 6, "val": 24, "test": 2})
    tiny.write_raster(tmp_path / "field.tif", draw_field(220, 260, 500)[0])
    small = tiny.settings("my_labels", models["vit"], "train.steps=30", "train.head_lr=0.01")
    photos, walk = (
        PAGES[f"docs/tutorials/{name}.md"] for name in ("labelled-photos", "orthomosaic")
    )
    for words in typed(photos):
        tiny.cli(*words)
        if words[0] == "init":
            written = yaml.safe_load((config := tmp_path / "field.yaml").read_text())["data"]
            written["classes"] = small["data"]["classes"]
            config.write_text(json.dumps(small | {"data": written}))
    # `label` serves until it is stopped, and has its own tests. That run stands in for its result.
    label, *others = typed(walk)
    assert label[0] == "label"
    shutil.copytree("runs/field", "project/run")
    shutil.copy("plots.gpkg", "project")
    for words in others:
        tiny.cli(*words)
    named = set(re.findall(r"`([\w/]+\.(?:tif|html|csv))`", photos + walk)) - {"out/demo/field.tif"}
    assert len(named) > 5 and not [name for name in named if not (tmp_path / name).exists()]
