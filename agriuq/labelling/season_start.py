"""Making the project of one orthomosaic a season's, once its folder holds a second flight."""

import shutil
from pathlib import Path

from agriuq.config.parsing import read_config, validate
from agriuq.config.projects import CONFIG, LINES, MAPS, PLANTS
from agriuq.datasets.weak.blocks import find_images
from agriuq.datasets.weak.clicks import clicks_name
from agriuq.datasets.weak.flight_record import FlightRecord
from agriuq.datasets.weak.lattice import Lattice
from agriuq.datasets.weak.season_flights import SeasonFlight
from agriuq.datasets.weak.windows import counts_path
from agriuq.files import release_geopackage, write_text
from agriuq.labelling.edits import edited_config
from agriuq.labelling.season_folder import REFERENCE_FILE, folder_name, holds_season, list_flights
from agriuq.progress import say
from agriuq.text_files import read_text

_OWN_KEYS = "block", "draft", "draft_bands", "draft_gain", "draft_range"


def start_season(folder: Path, source: Path, labels: str) -> None:
    """Move a project's labels to `labels/FLIGHT`, if its orthomosaic is one of a season's.

    The project changes at the moment at which its config does, so a kill loses nothing.
    """
    settings = read_config(folder / CONFIG)
    data = validate(settings, folder / CONFIG).data
    windows = folder / (data.windows or "")
    is_own = windows.parent == folder and data.points in (None, clicks_name(data))
    if not (data.block and is_own and holds_season(source, folder / MAPS)):
        return
    record = FlightRecord(windows)
    flights = list_flights(source, folder / MAPS)
    labelled = next((flight for flight in flights if record.is_of_mosaic(flight.path)), None)
    if not labelled:
        return
    place = folder / labels / folder_name(labelled, set())
    layers = [folder / PLANTS, folder / LINES, folder / clicks_name(data)]
    layers = [file for file in (*layers, windows, counts_path(windows)) if file.exists()]
    place.mkdir(parents=True, exist_ok=True)
    for file in layers:
        release_geopackage(file)
        shutil.copyfile(file, place / file.name)
    shared = {key: value for key, value in settings["data"].items() if key not in _OWN_KEYS}
    season = {**settings, "data": shared | {"images": str(source), "flights": labels}}
    (mosaic,) = find_images(folder, data.model_copy(update={"images": str(labelled.path)}))
    own = {key: value for key, value in settings["data"].items() if key in _OWN_KEYS}
    flight = SeasonFlight(place, labelled.path, Lattice.over(mosaic.whole, data.block), own)
    flight.save(validate(season, folder / CONFIG).data)
    write_text(place.with_name(REFERENCE_FILE), f"{place.name}\n")
    write_text(folder / CONFIG, edited_config(read_text(folder / CONFIG), season))
    for file in (*layers, record.file):
        file.unlink()
    say(f"{folder} is now the project of a season. The labels of {labelled.name} are in {place}.")
