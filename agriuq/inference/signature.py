"""The digests of the values in a run that decide what it predicts.

Each value is named here, so a new key of the config or the manifest leaves maps, compiled graphs
and unfinished students valid. Add a key here only if it changes a trained run's outputs.
"""

import json

from pydantic import BaseModel

from agriuq.digests import digest
from agriuq.run.saved_run import Run


def values_of(record: BaseModel | None, *names: str) -> object:
    """Return those fields of a record as they are saved, in which 1 and 1.0 are the same."""
    return json.loads(record.model_dump_json(include=set(names))) if record else None


def network_digest(run: Run, deterministic: bool) -> str:
    """Return a digest of the function from a tile to a back end's outputs, but for temperature."""
    manifest = run.manifest
    return digest(
        backbone=manifest.backbone.fingerprint,
        members=[values_of(m, "sha256", "place", "seed") for m in run.members(deterministic)],
        deterministic=deterministic,
        shared=values_of(manifest.shared, "sha256"),
        density=values_of(manifest.density, "sha256"),
        novelty=values_of(run.novelty(deterministic), "sha256", "threshold"),
        model=values_of(manifest.config.model, "family", "architecture", "options", "shrink"),
        method=values_of(manifest.config.method, "name", "rank", "alpha", "sigma", "from_scratch"),
        scaling=values_of(manifest.scaling, "mean", "std"),
    )
