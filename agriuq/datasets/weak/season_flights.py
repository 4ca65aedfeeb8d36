"""The flights of a season's project: a folder of labels for each, and the orthomosaic it is of.

A folder holds the files of one orthomosaic's project, with `flight.yaml` in place of the config.
It finds its orthomosaic by the pixels, so the file may be renamed, and no other file can take its
labels.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from rasterio import Affine

from agriuq.config.parsing import read_config, validate
from agriuq.config.schema import DataConfig
from agriuq.datasets.base import expand_path, named_path
from agriuq.datasets.formats.geo_layers import COUNTED_AREAS
from agriuq.datasets.formats.label_files import expecting
from agriuq.datasets.weak.clicks import clicks_name
from agriuq.datasets.weak.flight_record import FlightRecord
from agriuq.datasets.weak.lattice import Lattice
from agriuq.errors import UserError
from agriuq.files import file_state, write_text
from agriuq.geo.images import PHOTO_SUFFIXES, list_images
from agriuq.geo.vector_reading import VectorLayer, read_layer

FLIGHT_FILE = "flight.yaml"
_HEADING = "# Written by agriuq label. Its data keys hold for this flight alone.\n"


@dataclass(frozen=True)
class SeasonFlight:
    """One flight's folder of labels, with its orthomosaic."""

    folder: Path
    mosaic: Path
    lattice: Lattice
    keys: Mapping[str, Any]
    """Its own keys of `data`: the side of its blocks, and its draft."""

    @property
    def name(self) -> str:
        """The name of its folder, which stays when the orthomosaic is renamed."""
        return self.folder.name

    def data(self, season: DataConfig) -> DataConfig:
        """Return the data section of this flight alone. A draft key of the season's wins."""
        shared = season.model_dump(mode="json", exclude_unset=True)
        keys = {**shared, **self.keys}
        keys |= {key: value for key, value in shared.items() if value and key.startswith("draft")}
        keys |= {"root": str(self.folder), "images": str(self.mosaic), "flights": None}
        if season.outline and (outline := expand_path(season.root) / season.outline).exists():
            keys["outline"] = str(outline.absolute())
        return validate({"data": keys}, self.folder / FLIGHT_FILE).data

    def has_counted_areas(self, season: DataConfig) -> bool:
        """Tell whether a square of clicks has been confirmed on it."""
        layer = VectorLayer(self.folder / clicks_name(season), COUNTED_AREAS)
        return layer.file.exists() and len(read_layer(layer, max_features=1).shapes) > 0

    def save(self, season: DataConfig) -> None:
        """Record its pixels and write its file, which makes the folder one of the season's."""
        _record(self.folder, season).add_mosaic(self.mosaic)
        content = {
            "orthomosaic": self.mosaic.relative_to(flights_source(season)).as_posix(),
            "file_state": list(file_state(self.mosaic)),
            "lattice": [float(value) for value in self.lattice.transform[:6]],
            "data": dict(self.keys),
        }
        text = yaml.safe_dump(content, sort_keys=False, allow_unicode=True, default_flow_style=None)
        write_text(self.folder / FLIGHT_FILE, _HEADING + text)


def flights_source(season: DataConfig) -> Path:
    """Return the folder of a season's orthomosaics."""
    return named_path(expand_path(season.root), season.images or ".", "images").absolute()


def label_folders(season: DataConfig) -> list[Path]:
    """List the folders of labels, with those whose orthomosaic is gone."""
    place = expand_path(season.root).absolute() / (season.flights or "")
    return sorted(file.parent for file in place.glob(f"*/{FLIGHT_FILE}"))


def find_flights(season: DataConfig) -> list[SeasonFlight]:
    """Return the folders of labels whose orthomosaic is there, under whichever name."""
    source = flights_source(season)
    saved = {folder: read_config(folder / FLIGHT_FILE) for folder in label_folders(season)}
    mosaics: dict[Path, Path] = {}
    for folder, content in saved.items():
        named, record = source / str(content.get("orthomosaic")), _record(folder, season)
        if named.is_file() and named not in mosaics.values():
            is_untouched = content.get("file_state") == list(file_state(named))
            if is_untouched or not record.file.exists() or _is_recorded(named, record):
                mosaics[folder] = named
    lost = [folder for folder in saved if folder not in mosaics]
    rasters = [p for p in list_images(source) if p.suffix.lower() not in PHOTO_SUFFIXES]
    for folder in lost:
        for path in rasters:
            if path not in mosaics.values() and _is_recorded(path, _record(folder, season)):
                mosaics[folder] = path
                break
    flights = []
    for folder, mosaic in sorted(mosaics.items()):
        with expecting("flight", folder / FLIGHT_FILE):
            lattice = Lattice(Affine(*map(float, saved[folder]["lattice"])))
            flights.append(SeasonFlight(folder, mosaic, lattice, dict(saved[folder]["data"])))
    return flights


def flight_data(data: DataConfig, mosaic: Path) -> DataConfig:
    """Return the data section of one of a season's orthomosaics, or `data` if it is no season's."""
    if not data.flights:
        return data
    return next(flight for flight in find_flights(data) if flight.mosaic == mosaic).data(data)


def lost_notes(season: DataConfig, flights: Sequence[SeasonFlight]) -> list[str]:
    """Return a note on each folder of labels that is of none of those flights."""
    found = {flight.folder for flight in flights}
    return [
        f"The labels in {folder} are kept, but not used: no orthomosaic in {season.images} has the "
        "pixels that they were drawn on. Put that file back, under any name, to use them."
        for folder in label_folders(season)
        if folder not in found
    ]


def _record(folder: Path, season: DataConfig) -> FlightRecord:
    return FlightRecord(folder / (season.windows or ""))


def _is_recorded(path: Path, record: FlightRecord) -> bool:
    with suppress(UserError):  # A file that cannot be read is no flight's.
        return record.is_of_mosaic(path)
    return False
