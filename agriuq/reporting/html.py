"""Filling a template. Everything is escaped, and pictures go inside the page."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image

from agriuq.files import write_text


def write_page(path: Path, template: str, **values: Any) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("agriuq", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["figure"] = format_figure
    write_text(path, environment.get_template(template).render(values))


def format_figure(value: float | None, spec: str = ".3f") -> str:
    return "–" if value is None else format(value, spec)


def embed(figure: Figure, kind: str = "png") -> str:
    """The figure as an address for `<img src>`."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind)
    return _address(buffer.getvalue(), kind)


def embed_photo(pixels: NDArray[np.uint8]) -> str:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "jpeg", quality=90)
    return _address(buffer.getvalue(), "jpeg")


def embed_file(jpeg: Path) -> str:
    return _address(jpeg.read_bytes(), "jpeg")


def _address(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
