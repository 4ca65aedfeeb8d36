"""The commands' messages in the words of the page."""

import ast
from pathlib import Path

import pytest

from agriuq.api.findings import count_finding
from agriuq.calibration.guarantee import FLAGS
from agriuq.calibration.temperature import TEMPERATURES, temperature_doubt
from agriuq.labelling import wording
from agriuq.labelling.wording import FIELDS, PHRASES, PageWording
from tests import tiny

in_words = PageWording([Path("/a/b.tif")])


def texts(file):
    """A module's strings, with `…` for each value that is put into one."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.JoinedStr):
            yield "".join(p.value if isinstance(p, ast.Constant) else "…" for p in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def test_each_phrase_that_is_reworded_is_still_said():
    files = [f for f in (tiny.ROOT / "agriuq").rglob("*.py") if not f.samefile(wording.__file__)]
    said = "\n".join(text for file in files for text in texts(file))
    assert [phrase for phrase in (*PHRASES, *FIELDS) if phrase not in said] == []


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        ("/a/b.tif is bad. For those, run: agriuq calibrate x", "b.tif is bad."),
        ("It is in the way. Move it, or give another --out.", "It is in the way. Move it."),
        ("It has 3 places. Give a smaller --size for more.", "It has 3 places."),
        (
            "--cell 9 needs a larger --cell.",
            "The cell size 9 needs a larger cell size.",
        ),
        ("Make it again with your --rate.", "Make it again with your rate."),
    ],
)
def test_a_message_loses_what_needs_a_terminal(said, shown):
    assert in_words(said) == shown


def test_counts_are_described_in_windows():
    scores = {"mae": 1.7, "images": 4, "found": 140, "labelled": 133, "biased": False}
    assert in_words(count_finding("maize", scores)) == (
        "The count of maize is off by 1.7 plants in a checked window, on average. In all 4 "
        "windows, 140 are found and 133 are labelled. Error bars need 9 checked windows."
    )


@pytest.mark.parametrize("term", ["temperature", "validation", "distribution", "training data"])
def test_warnings_and_flags_have_no_term_of_statistics(term):
    flags = (f"{flag.meaning}. {flag.advice}" for flag in FLAGS.values())
    messages = [*map(temperature_doubt, TEMPERATURES), *flags]
    assert any(term in message for message in messages)
    assert not any(term in in_words(message) for message in messages)
