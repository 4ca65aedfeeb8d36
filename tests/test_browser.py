"""The checks that every page goes through can fail."""

import pytest

from agriuq.reporting.html import embed_photo
from tests import tiny

PICTURE = f'<img src="{embed_photo(tiny.draw_photo(0, 0))}">'


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("<script>console.log(1)</script>", "logged"),
        ("<script>addEventListener('load', () => missing())</script>", "logged"),
        ("<p style='background: url(gone.png)'>text</p>", "logged"),
        ("<a href='other.html'>text</a>", "points to"),
        ("<b>weed</b>", "markup"),
    ],
)
def test_a_faulty_page_is_refused_and_does_not_spoil_the_next(fault, message, open_page, tmp_path):
    for name, body in {"faulty": PICTURE + fault, "sound": PICTURE}.items():
        (tmp_path / f"{name}.html").write_text(f"<!doctype html>{body}")
    with pytest.raises(AssertionError, match=message):
        open_page(tmp_path / "faulty.html")
    assert PICTURE in open_page(tmp_path / "sound.html")
