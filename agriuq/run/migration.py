"""Bringing what an earlier release stored to today's format, in memory, as it is loaded.

No file is rewritten, and no other code needs to know of an older format. Format 1 gained keys from
release to release, so a file may lack any of those below. Each gets the value under which the run
predicts what it did.
"""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any, Final

from safetensors import SafetensorError
from safetensors.numpy import load

from agriuq.errors import UserError

FORMAT_VERSION = 2
NOT_MEASURED: Final = None
"""The value of whatever a release did not record, and what cannot be rebuilt from the rest."""

_Json = dict[str, Any]
_RASTER_NAME = re.compile(r"\.(tiff?|jp2|vrt)\b", re.IGNORECASE)
_CONFIG_OF_FORMAT_1: _Json = {
    "data": {"scale": None, "strokes": False, "undrawn": "auto", "unlabelled": "auto"},
    "model": {"shrink": 1},
    "train": dict.fromkeys(["rare_sampling", "dice", "exposure", "colour_cast", "distortion"], 0),
    "predict": {
        "overlap_share": 3 / 8,
        "deterministic": False,
        "calibrated": True,
        "resample": True,
    },
}
"""What a config without these keys did, whatever their defaults are today."""
_CALIBRATION_OF_FORMAT_1: _Json = {
    "conformal": NOT_MEASURED,
    "ground_resolution": NOT_MEASURED,
    "plant_accuracy_of_rest": NOT_MEASURED,
    "target_plant_accuracy": 0,
    "overrides": NOT_MEASURED,
    "run_folder": NOT_MEASURED,
    "flights": [],
}


def migrate_manifest(content: _Json, path: Path) -> _Json:
    """Return the content of the manifest at `path` in today's format."""
    if _is_current(content["format_version"], path):
        return content
    unmeasured = dict.fromkeys(["index", "user_keys", "bf16", "novelty"], NOT_MEASURED)
    manifest: _Json = unmeasured | _migrate_fits(content)
    # A run without an index read its RGB rasters by their tags, whatever their descriptions.
    is_from_rasters = any(map(_RASTER_NAME.search, dict(manifest["splits"]).get("train", [])))
    reads_tags = is_from_rasters and not (manifest["index"] or manifest.get("spectrum"))
    manifest["colours_by_description"] = not reads_tags
    if manifest.get("teacher"):
        manifest["heads"] = ["uncertainty"]
        # Its digest was of Python objects that no longer exist.
        manifest["teacher"] = manifest["teacher"] | {"digest": NOT_MEASURED}
    calibration = manifest.get("calibration")
    if calibration and calibration["conformal"]:
        calibration["flights"] = _flights_of_windows(path.parent / calibration["conformal"]["file"])
    return manifest


def migrate_provenance(content: _Json, path: Path) -> _Json:
    """Return the provenance in the `tallies.npz` at `path` in today's format."""
    version = dict(content).get("format_version", 1)
    return content if _is_current(version, path) else _migrate_fits(content)


def migrate_conformal(arrays: _Json) -> _Json:
    """Return the arrays of a `ConformalCalibration`, with those that its file may lack."""
    return dict.fromkeys(["counts", "covers", "noise"], NOT_MEASURED) | arrays


def _is_current(version: int, path: Path) -> bool:
    """Tell whether a file has today's format, and raise `UserError` if it has a later one."""
    if version > FORMAT_VERSION:
        raise UserError(
            f"{path} has format {version}, from a newer agriuq; this one reads up to "
            f"{FORMAT_VERSION}. Upgrade agriuq."
        )
    return version == FORMAT_VERSION


def _migrate_fits(content: _Json) -> _Json:
    """Migrate what a manifest and a provenance share: the config, calibration and novelty."""
    config = dict(content["config"])
    for section, values in _CONFIG_OF_FORMAT_1.items():
        config[section] = values | config[section]
    migrated = content | {"format_version": FORMAT_VERSION, "config": config}
    if content.get("calibration"):
        calibration = _CALIBRATION_OF_FORMAT_1 | content["calibration"]
        if calibration.get("tile") is None:  # It was measured with the run's own settings.
            own = {key: config["predict"][key] for key in ("tile", "overlap")}
            calibration |= own | {"precision": "fp32"}
        migrated["calibration"] = calibration
    for key in ("novelty", "deterministic_novelty"):
        fit = content.get(key)
        if fit:  # One that saw no whole tile was in effect fitted on tiles of its images' size.
            migrated[key] = {"blur": 0} | fit | {"tile": fit.get("longest_side") or fit["tile"]}
    return migrated


def _flights_of_windows(conformal: Path) -> list[_Json]:
    """Return the flight whose digest a conformal file holds beside its check windows, if any."""
    with suppress(
        OSError, SafetensorError, KeyError
    ):  # A damaged file is reported when it is used.
        digest = load(conformal.read_bytes())["windows.mosaic"].tobytes().hex()
        return [{"name": NOT_MEASURED, "day": NOT_MEASURED, "digest": digest}]
    return []
