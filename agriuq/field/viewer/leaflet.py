"""The script and the style of Leaflet, on which the report pages and `label` draw their maps."""

from importlib.resources import files

_LEAFLET = files("xstatic.pkg.leaflet") / "data"


def viewer_script(*names: str) -> str:
    """Return one script of Leaflet with its copyright notice, `pixel_map.js` and those files."""
    own = (files("agriuq.field.viewer") / name for name in ("pixel_map.js", *names))
    return "\n".join(file.read_text("utf-8") for file in (_LEAFLET / "leaflet.js", *own))


def leaflet_style() -> str:
    """Return Leaflet's style sheet."""
    return (_LEAFLET / "leaflet.css").read_text("utf-8")
