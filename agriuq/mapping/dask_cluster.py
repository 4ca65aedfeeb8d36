"""The same block jobs, on the workers of a Dask cluster that share this machine's files."""

import math
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from distributed import Client, KilledWorker, as_completed

import agriuq
from agriuq.errors import ClusterError, UserError, first_line
from agriuq.geo.images import open_image
from agriuq.geo.windows import BLOCK, Window
from agriuq.inference.loading import LoadOptions
from agriuq.inference.predictor import Predictor
from agriuq.mapping.blocks import BlockStore
from agriuq.mapping.staging import JOB
from agriuq.progress import say

SECONDS_TO_CONNECT = 10
_JOBS_FOR_A_THREAD, _MAX_STRIPS = 3, 20
_loading = threading.Lock()


@dataclass(frozen=True)
class _Model:
    """How a worker comes by the predictor."""

    run: Path
    options: LoadOptions
    signature: str
    version: str


@dataclass(frozen=True)
class Cluster:
    client: Client
    model: _Model
    tile: int

    def fill(
        self, blocks: BlockStore, path: Path, bands: Sequence[int] | None, missing: Sequence[Window]
    ) -> Iterator[Window]:
        """Yields each window that is done. Dask gives a lost worker's job to another."""
        if not (threads := sum(self.client.nthreads().values())):
            say("Waiting for a worker. Start one with: dask worker ADDRESS")
        shared = (
            self.model,
            replace(blocks, folder=blocks.folder.absolute()),
            path.absolute(),
            bands,
        )
        futures = [
            self.client.submit(_try_block, *shared, window, pure=False)
            for window in self._divide(missing, max(threads, 1))
        ]
        try:
            for future in as_completed(futures, loop=self.client.loop):
                if isinstance(result := future.result(), UserError):
                    raise result
                yield result
        except KilledWorker as error:
            raise ClusterError(
                f"A block of {path} ended several workers in turn. Give them more memory or fewer "
                "threads, and repeat the command."
            ) from error
        except CancelledError as error:
            raise ClusterError(
                "The scheduler went away. Start it, and repeat the command."
            ) from error

    def _divide(self, missing: Sequence[Window], threads: int) -> Iterator[Window]:
        """Neighbouring jobs both predict the tiles on their border, so none is made very low."""
        wanted = sum(window.shape[0] for window in missing) // (_JOBS_FOR_A_THREAD * threads)
        height = math.ceil(max(min(wanted, _MAX_STRIPS * BLOCK), 2 * self.tile) / BLOCK) * BLOCK
        for window in missing:
            for top in range(window.top, window.bottom, height):
                yield replace(window, top=top, bottom=min(top + height, window.bottom))


@contextmanager
def connect(address: str, predictor: Predictor, options: LoadOptions) -> Iterator[Cluster]:
    """`options` are those that `predictor` was loaded with."""
    try:
        client = Client(address, timeout=SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ClusterError(
            f"--scheduler {address} does not answer ({first_line(error)}). "
            "Give the address that dask scheduler printed, such as tcp://127.0.0.1:8786."
        ) from error
    run, weights = predictor.run, options.weights
    if weights and Path(weights).exists():
        options = replace(options, weights=str(Path(weights).absolute()))
    model = _Model(run.path.absolute(), options, predictor.signature, agriuq.__version__)
    with client:
        yield Cluster(client, model, predictor.settings.tile)


def _try_block(*job: Any) -> Window | UserError:
    """An error comes back bare, since Dask cannot carry the one from GDAL that caused it."""
    try:
        return _do_block(*job)
    except UserError as error:
        return type(error)(str(error))


def _do_block(
    model: _Model, blocks: BlockStore, path: Path, bands: Sequence[int] | None, window: Window
) -> Window:
    for needed in (model.run, path, blocks.folder / JOB):
        if not needed.exists():
            raise ClusterError(
                f"A worker does not see {needed}. The run, the input and --out must lie on storage "
                "that all machines have under the same path."
            )
    with _loading:
        predictor = _load(model)
    with open_image(path, bands, predictor.input_spec) as source:
        for _ in blocks.fill(predictor, source, window):
            pass
    return window


@lru_cache(1)
def _load(model: _Model) -> Predictor:
    try:
        predictor = model.options.load(model.run)
    except UserError as error:
        raise ClusterError(f"On a worker: {error}") from error
    if (predictor.signature, agriuq.__version__) != (model.signature, model.version):
        raise ClusterError(
            f"A worker has another agriuq, or another run in {model.run}. Make them the same."
        )
    return predictor
