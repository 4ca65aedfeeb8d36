"""QGIS style files (`.qml`), which QGIS applies to a raster of the same name."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import matplotlib
from matplotlib.colors import to_hex

from agriuq.classes import Class
from agriuq.digests import bytes_digest
from agriuq.reporting.painting import UNCERTAINTY_COLOURS

_STOPS = 9
_SEAL = b"\n<!-- agriuq wrote "
"""What begins the digest at the end of a style, by which a change is noticed."""


def write_class_style(path: Path, classes: Sequence[Class], clear: int | None = None) -> None:
    """Write a paletted style for a class map, in which the class `clear` is transparent."""
    renderer = Element("rasterrenderer", type="paletted", band="1", opacity="1")
    palette = SubElement(renderer, "colorPalette")
    for index, entry in enumerate(classes):
        attributes = {"value": str(index), "color": entry.hex, "label": entry.name}
        SubElement(palette, "paletteEntry", attributes, alpha="0" if index == clear else "255")
    _write(path, renderer)


def write_ramp_style(path: Path, band: int, top: float, unit: str = "") -> None:
    """Write a colour ramp for one band, counted from 1, that is dark at 0 and bright at `top`."""
    limits = {"classificationMin": "0", "classificationMax": f"{top:.4f}"}
    renderer = Element(
        "rasterrenderer", limits, type="singlebandpseudocolor", band=str(band), opacity="1"
    )
    ramp = SubElement(
        SubElement(renderer, "rastershader"),
        "colorrampshader",
        colorRampType="INTERPOLATED",
        minimumValue="0",
        maximumValue=f"{top:.4f}",
    )
    for stop in range(_STOPS):
        share = stop / (_STOPS - 1)
        colour = to_hex(matplotlib.colormaps[UNCERTAINTY_COLOURS](share))
        label = f"{share * top:.2f} {unit}".rstrip()
        SubElement(ramp, "item", value=f"{share * top:.4f}", color=colour, label=label, alpha="255")
    _write(path, renderer)


def is_users_style(path: Path) -> bool:
    """Tell whether a style file exists, and was saved by QGIS or changed since it was written."""
    if not path.is_file():
        return False
    whole = path.read_bytes()
    content, sealed, _ = whole.partition(_SEAL)
    return whole != content + _seal(content) if sealed else not whole.startswith(b"<qgis ")


def _write(path: Path, renderer: Element) -> None:
    root = Element("qgis", version="3.22", styleCategories="Symbology")
    SubElement(root, "pipe").append(renderer)
    indent(root)
    content = tostring(root, encoding="utf-8")
    path.write_bytes(content + _seal(content))


def _seal(content: bytes) -> bytes:
    return _SEAL + bytes_digest(content)[:16].encode() + b" -->\n"
