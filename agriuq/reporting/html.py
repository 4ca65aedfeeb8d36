"""Rendering HTML reports from Jinja templates, with all images embedded in the page."""

import base64
import io
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image

from agriuq.files import write_text
from agriuq.reporting.private_paths import without_folders


def write_page(path: Path, template: str, root: Path | None = None, **values: Any) -> None:
    """Render a template with `values`, which are HTML-escaped, and write the page to `path`.

    `template` is a path inside the package, such as `evaluation/page.html`. A path in any value
    loses its folders, except those below `root`, which is the page's own folder unless it is given.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("agriuq", "."),
        autoescape=True,
        finalize=partial(_fit_to_send, root=root or path.parent),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = format_number
    write_text(path, environment.get_template(template).render(values))


def _fit_to_send(value: object, root: Path) -> object:
    """Return what a template prints without this machine's folders. Markup has been through it."""
    if hasattr(value, "__html__") or str(value).startswith("data:image/"):
        return value
    return without_folders(str(value), root)


def format_number(value: float | None, spec: str = ".3f") -> str:
    """Format a number for a table, with a dash for None.

    Templates call this as the filter `number`.
    """
    return "–" if value is None else format(value, spec)


def embed(figure: Figure, kind: str = "png") -> str:
    """Return a figure as a data URI for `<img src>`, in the image format `kind`."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind)
    return _data_uri(buffer.getvalue(), kind)


def embed_photo(pixels: NDArray[np.uint8]) -> str:
    """Return an RGB image `(height, width, 3)` as a JPEG data URI."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "jpeg", quality=90)
    return _data_uri(buffer.getvalue(), "jpeg")


def embed_file(jpeg: Path) -> str:
    """Return a JPEG file as a data URI."""
    return _data_uri(jpeg.read_bytes(), "jpeg")


def embed_within(picture: Image.Image, size: float) -> str:
    """Return a data URI of at most `size` characters, for which the picture is shrunk if need be.

    A photo becomes a JPEG, and a picture with a palette a PNG.
    """
    kind = "png" if picture.mode == "P" else "jpeg"
    while True:
        buffer = io.BytesIO()
        picture.save(buffer, kind, quality=82)
        uri = _data_uri(buffer.getvalue(), kind)
        if len(uri) <= size or max(picture.size) == 1:
            return uri
        factor = 0.95 * (size / len(uri)) ** 0.5
        width, height = (max(int(factor * length), 1) for length in picture.size)
        picture = picture.resize((width, height))


def _data_uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
