"""The record of the images that labels were drawn on, by which another flight is refused.

It lies beside the check windows. It holds samples of the pixels and no digest of the file, because
a flight stays the same when QGIS adds overviews, or when it is compressed or decoded another way.
"""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from agriuq.datasets.formats.label_files import expecting, read_json
from agriuq.datasets.weak.blocks import FieldImage
from agriuq.digests import file_digest
from agriuq.errors import UserError
from agriuq.files import file_state, write_json
from agriuq.geo.flight import PixelSample
from agriuq.geo.images import image_size
from agriuq.geo.windows import Window

_MOSAIC = "orthomosaic"
"""The name of an orthomosaic in the record, which lets its file be renamed."""


@dataclass(frozen=True)
class FlightRecord:
    """The samples of the labelled images, for the check windows in the file or folder `windows`."""

    windows: Path

    @property
    def file(self) -> Path:
        """The record's file, which need not exist."""
        return self.windows.with_name(f"{self.windows.name.removesuffix('.gpkg')}.flight.json")

    def lacking(self, images: Iterable[FieldImage]) -> list[FieldImage]:
        """Return those of the images that are not recorded, each once."""
        entries = self._read()
        return list({_key(i): i for i in images if _key(i) not in entries}.values())

    def add(self, images: Iterable[FieldImage]) -> None:
        """Record those of the images that are not recorded yet."""
        new = {
            _key(image): {"digest": _digest(image), "sample": asdict(PixelSample.of(image.path))}
            for image in self.lacking(images)
        }
        if new:
            write_json(self.file, {**self._read(), **new}, indent=None)

    def add_mosaic(self, path: Path) -> None:
        """Record an orthomosaic, unless one is recorded."""
        self.add([FieldImage(path, path.name, Window(0, 0, *image_size(path)), True)])

    def is_of_mosaic(self, path: Path) -> bool:
        """Tell whether an orthomosaic is recorded, and is the one in that file."""
        entry = self._read().get(_MOSAIC)
        with expecting("flight record", self.file):
            return entry is not None and PixelSample(**entry["sample"]).matches(
                PixelSample.of(path)
            )

    def require_same(self, images: Iterable[FieldImage]) -> None:
        """Raise `UserError` if one of the images is not the one that was recorded for its name."""
        entries = self._read()
        for image in (image for image in images if _key(image) in entries):
            with expecting("flight record", self.file):
                entry = entries[_key(image)]
                if entry["digest"] and entry["digest"] == _digest(image):
                    continue
                if PixelSample(**entry["sample"]).matches(PixelSample.of(image.path)):
                    continue
            raise UserError(
                f"{image.path} is not the image that {self.windows} and the labels beside it were "
                "drawn on: its pixels or its place differ. Give the original, or label this flight "
                f"in a new project or config. If it is the same flight, delete {self.file}."
            )

    def _read(self) -> Mapping[str, Any]:
        with expecting("flight record", self.file):
            return dict(read_json(self.file)) if self.file.exists() else {}


def _key(image: FieldImage) -> str:
    return _MOSAIC if image.is_mosaic else image.name


def _digest(image: FieldImage) -> str | None:
    """Return a digest of a photo's file, which recognises it without decoding it."""
    return None if image.is_mosaic else _file_digest(image.path, file_state(image.path))


@lru_cache(4096)
def _file_digest(path: Path, _state: object) -> str:
    return file_digest(path)
