"""Keeping compiled graphs in the user's cache folder, so that a run is compiled only once."""

import uuid
from contextlib import suppress
from pathlib import Path

import agriuq
from agriuq.digests import bytes_digest, digest
from agriuq.environment import cache_folder
from agriuq.files import publishing
from agriuq.inference.signature import network_digest
from agriuq.progress import say
from agriuq.run.saved_run import Run

MAX_BYTES = 2 * 2**30
"""The size of the cache. Beyond it, the graphs that were used longest ago are deleted."""
_COMPILED_PACKAGES = "inference", "methods", "models"


def load_graph(run: Run, deterministic: bool, precision: str, weights: str | None) -> bytes:
    """Return a run's graph in that precision, from the cache or newly compiled into it.

    Only compiling imports torch, and needs the backbone, which `weights` can name.
    """
    key = _key(run, deterministic, precision)
    graph = _read(key)
    if graph is not None:
        for file in run.files:
            run.read(file)  # A damaged run must not go unnoticed until the cache is lost.
        return graph

    from agriuq.hardware import CPU
    from agriuq.inference.compiled.compiler import compile_graph, quantise
    from agriuq.inference.optimize import load_ensemble

    say(f"Compiling the model in {precision}, for this and later predictions.")
    if precision == "int8":
        graph = quantise(load_graph(run, deterministic, "fp32", weights))
    else:
        ensemble = load_ensemble(run, deterministic, CPU, weights, temperature=None)
        graph = compile_graph(ensemble, run.manifest.config.predict.tile)
    _write(key, graph)
    return graph


def _key(run: Run, deterministic: bool, precision: str) -> str:
    """Return a digest of all that a graph follows from, agriuq's own code included."""
    packages = [Path(agriuq.__file__).with_name(name) for name in _COMPILED_PACKAGES]
    sources = sorted(source for package in packages for source in package.rglob("*.py"))
    code = bytes_digest(*(source.read_bytes() for source in sources))
    return digest(network=network_digest(run, deterministic), precision=precision, code=code)[:32]


def _read(key: str) -> bytes | None:
    """Return the cached graph with that key, or None if it is missing or damaged."""
    for path in _folder().glob(f"{key}_*.onnx"):
        with suppress(OSError):
            graph = path.read_bytes()
            if path.name == _name(key, graph):
                with suppress(OSError):  # A cache that is read-only still serves.
                    path.touch()
                return graph
    return None


def _write(key: str, graph: bytes) -> None:
    """Keep a graph in the cache. Where that cannot be written, it is compiled again next time."""
    folder = _folder()
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        free = MAX_BYTES - len(graph)
        for path in sorted(folder.glob("*.onnx"), key=lambda path: -path.stat().st_mtime):
            free -= path.stat().st_size
            if free < 0:
                path.unlink()
        # The staging folder has a name of its own, since Dask workers compile at the same time.
        with publishing(folder, folder / f".{uuid.uuid4().hex}") as staging:
            (staging / _name(key, graph)).write_bytes(graph)


def _folder() -> Path:
    return cache_folder() / "graphs"


def _name(key: str, graph: bytes) -> str:
    return f"{key}_{bytes_digest(graph)[:16]}.onnx"
