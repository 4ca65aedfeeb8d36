import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import precision_recall_fscore_support

import agriuq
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
    tiny.cli("predict", folder / "run", data / "images/val/009.png", "--out", folder)
    return folder


def test_class_names_stay_text_in_the_style_and_the_terminal(out):
    entries = ElementTree.parse(out / "009_classes.qml").iter("paletteEntry")
    assert [entry.get("label") for entry in entries] == NAMES
    assert NAMES[1] in tiny.cli("info", out / "run").out


@pytest.mark.usefixtures("real_figures")
def test_the_curves_and_the_preview_are_pictures_whatever_the_names(data, models, tmp_path):
    train(tiny.config(data, models["vit"], f"data.classes={json.dumps(NAMES)}"), tmp_path)
    tiny.cli("predict", tmp_path, data / "images/val/009.png", "--out", tmp_path)
    for name in ("curves.png", "009_preview.png"):
        pixels = np.asarray(Image.open(tmp_path / name))
        assert min(pixels.shape[:2]) > 500 and pixels.min() < pixels.max()


@pytest.mark.usefixtures("real_figures")
def test_class_names_stay_text_on_the_robustness_page(out, tmp_path, open_page):
    tiny.cli("robustness", out / "run", "--out", tmp_path, "--quick", "--shifts", "shadows")
    page = open_page(tmp_path / "report.html")
    assert "&lt;b&gt;weed&lt;/b&gt;" in page and "On the clean images mIoU is" in page


@pytest.mark.usefixtures("real_figures")
def test_the_page_opens_in_a_browser_whole_and_with_names_as_text(out, tmp_path, open_page):
    tiny.cli("evaluate", out / "run", "--out", tmp_path)
    page = open_page(tmp_path / "report.html")
    assert "&lt;b&gt;weed&lt;/b&gt;" in page
    assert "one member" in page
    assert re.findall("<h2>(.*)</h2>", page) == [
        "IoU, precision and recall by class",
        "Confusion matrix",
        "Reliability",
        "Risk against coverage",
        "Members against the ensemble",
        "The worst images",
    ]
    assert f"{tiny.read_json(tmp_path / 'metrics.json')['miou']:.3f}" in page
    assert page.count("<img") == 5


def test_the_page_gives_scikit_learns_precision_and_recall(run, data, tmp_path):
    agriuq.evaluate(run, tmp_path)
    predictor, images = agriuq.load(run), sorted(data.glob("images/test/*"))
    predicted = np.ravel([predictor.predict(np.asarray(Image.open(p))).classes for p in images])
    labels = np.ravel([np.asarray(Image.open(data / "masks/test" / p.name)) for p in images])
    precision, recall, *_ = precision_recall_fscore_support(labels, predicted)
    page = (tmp_path / "report.html").read_text("utf-8")
    table = page.partition("<th>precision</th><th>recall</th>")[2].partition("</table>")[0]
    shown = [re.findall(r"<td>([\d.]+%)</td>", row)[:2] for row in table.split("<tr>")[1:]]
    assert shown == [[f"{p:.1%}", f"{r:.1%}"] for p, r in zip(precision, recall, strict=True)]
