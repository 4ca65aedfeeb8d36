"""Predicting blocks on the workers of a Dask cluster that share this machine's files."""

import math
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from distributed import Client, KilledWorker, as_completed

import agriuq
from agriuq.errors import ClusterError, UserError, first_line
from agriuq.geo.images import open_image
from agriuq.geo.windows import CHUNK_SIDE, Window
from agriuq.inference.loading import LoadOptions
from agriuq.inference.predictor import Predictor
from agriuq.mapping.blocks import BlockStore
from agriuq.mapping.mapper import Mapper
from agriuq.mapping.staging import JOB
from agriuq.progress import say
from agriuq.registry import load_plugins

SECONDS_TO_CONNECT = 10
_JOBS_PER_THREAD, _MAX_STRIPS = 3, 20
_loading = threading.Lock()


@dataclass(frozen=True)
class _PredictorSpec:
    """What a worker needs to load the predictor, and to check that it equals the client's."""

    run: Path
    options: LoadOptions
    signature: str
    version: str
    has_plugins: bool

    @classmethod
    def of(cls, predictor: Predictor, options: LoadOptions) -> "_PredictorSpec":
        """Describe a predictor that was loaded with those options, by absolute paths."""
        if options.weights and Path(options.weights).exists():
            options = replace(options, weights=str(Path(options.weights).absolute()))
        run, version = predictor.run, agriuq.__version__
        has_plugins = bool(run.manifest.plugins)
        return cls(run.path.absolute(), options, predictor.signature, version, has_plugins)


@dataclass(frozen=True)
class Cluster:
    """A connection to a Dask scheduler whose workers predict blocks."""

    client: Client

    def fill(
        self, mapper: Mapper, blocks: BlockStore, path: Path, missing: Sequence[Window]
    ) -> Iterator[Window]:
        """Have the workers predict the `missing` windows, and yield each part as it finishes.

        Dask gives a lost worker's job to another.
        """
        threads = sum(self.client.nthreads().values())
        if not threads:
            say("Waiting for a worker. Start one with: dask worker ADDRESS")
        predictor = mapper.predictor
        model = _PredictorSpec.of(predictor, mapper.options)
        blocks = replace(blocks, folder=blocks.folder.absolute())
        shared = model, blocks, path.absolute(), mapper.bands, mapper.nodata
        tile = round(predictor.settings.tile / (predictor.input_spec.scale or 1))
        futures = [
            self.client.submit(_do_block, *shared, window, pure=False)
            for window in self._divide(missing, max(threads, 1), tile)
        ]
        try:
            for future in as_completed(futures, loop=self.client.loop):
                result = future.result()
                if isinstance(result, UserError):
                    raise result
                yield result
        except KilledWorker as error:
            raise ClusterError(
                f"A block of {path} killed several workers in turn. Give them more memory or fewer "
                "threads, and repeat the command."
            ) from error
        except CancelledError as error:
            raise ClusterError(
                "The scheduler went away. Start it, and repeat the command."
            ) from error

    def _divide(self, missing: Sequence[Window], threads: int, tile: int) -> Iterator[Window]:
        """Split the missing windows into jobs of whole strips, a few for each worker thread.

        Neighbouring jobs both predict the tiles on their border, so the cuts are at least two tiles
        apart.
        """
        total_rows = sum(window.shape[0] for window in missing)
        even_share = total_rows // (_JOBS_PER_THREAD * threads)
        bounded = max(min(even_share, _MAX_STRIPS * CHUNK_SIDE), 2 * tile)
        height = math.ceil(bounded / CHUNK_SIDE) * CHUNK_SIDE
        for window in missing:
            for top in range(window.top, window.bottom, height):
                yield replace(window, top=top, bottom=min(top + height, window.bottom))


@contextmanager
def connect(address: str) -> Iterator[Cluster]:
    """Connect to the Dask scheduler at `address`, and yield the cluster."""
    try:
        client = Client(address, timeout=SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ClusterError(
            f"--scheduler {address} does not answer ({first_line(error)}). "
            "Give the address that dask scheduler printed, such as tcp://127.0.0.1:8786."
        ) from error
    with client:
        yield Cluster(client)


def _do_block(
    model: _PredictorSpec,
    blocks: BlockStore,
    path: Path,
    bands: Sequence[int] | None,
    nodata: float | None,
    window: Window,
) -> Window | UserError:
    """Predict and save one window of an input on a worker, and return it or the `UserError`.

    The error is rebuilt without its cause, since Dask cannot serialise an exception from GDAL.
    """
    for needed in (model.run, path, blocks.folder / JOB):
        if not needed.exists():
            return ClusterError(
                f"A worker does not see {needed}. The run, the input and --out must lie on storage "
                "that all machines have under the same path."
            )
    try:
        with _loading:
            predictor = _load(model)
        with open_image(path, bands, predictor.input_spec, nodata) as source:
            for _ in blocks.fill(predictor, source, window):
                pass
    except UserError as error:
        return type(error)(str(error))
    return window


@lru_cache(1)
def _load(model: _PredictorSpec) -> Predictor:
    """Load the predictor once in each worker process, and check that it equals the client's."""
    problems = load_plugins() if model.has_plugins else []
    try:
        predictor = model.options.load(model.run)
    except UserError as error:
        if model.has_plugins:
            problems.append(
                "A worker loads the plugins that are installed for it, and imports any other "
                "module with: dask worker --preload MODULE"
            )
        raise ClusterError("\n".join([f"On a worker: {error}", *problems])) from error
    if (predictor.signature, agriuq.__version__) != (model.signature, model.version):
        raise ClusterError(
            f"A worker has another agriuq, or another run in {model.run}. Make them the same."
        )
    return predictor
