import json
import re
from xml.etree import ElementTree

import pytest

from agriuq.training.train import train
from tests import tiny

NAMES = ["_soil $\\x$", "<b>weed</b>", 'a "&" b']


@pytest.fixture(scope="module")
def out(data, models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    config = tiny.config(
        data, models["vit"], "method.name=lora", f"data.classes={json.dumps(NAMES)}"
    )
    train(config, folder / "run")
    tiny.cli("evaluate", folder / "run", "--out", folder)
    tiny.cli("predict", folder / "run", data / "images/val/009.png", "--out", folder)
    return folder


def test_class_names_stay_text_in_the_style_and_the_terminal(out):
    entries = ElementTree.parse(out / "009_classes.qml").iter("paletteEntry")
    assert [entry.get("label") for entry in entries] == NAMES
    assert NAMES[1] in tiny.cli("info", out / "run").out


def test_class_names_stay_text_on_the_robustness_page(out, tmp_path):
    tiny.cli("robustness", out / "run", "--out", tmp_path, "--quick", "--shifts", "shadows")
    page = tiny.open_page(tmp_path / "report.html", tmp_path / "profile")
    assert "&lt;b&gt;weed&lt;/b&gt;" in page and "On the clean images mIoU is" in page


def test_the_page_opens_in_a_browser_whole_and_with_names_as_text(out, tmp_path):
    page = tiny.open_page(out / "report.html", tmp_path)
    assert "&lt;b&gt;weed&lt;/b&gt;" in page
    assert "one member" in page
    assert re.findall("<h2>(.*)</h2>", page) == [
        "IoU by class",
        "Confusion matrix",
        "Reliability",
        "Risk against coverage",
        "Members against the ensemble",
        "The worst images",
    ]
    assert f"{tiny.read_json(out / 'metrics.json')['miou']:.3f}" in page
    assert page.count("<img") == 5
