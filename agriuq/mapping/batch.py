"""Predicting on many inputs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from agriuq.errors import ClusterError, UserError
from agriuq.inference.loading import LoadOptions
from agriuq.mapping.inputs import choose_stems
from agriuq.mapping.mapper import Mapper, MapSummary
from agriuq.progress import progress, say, warn


@contextmanager
def on_cluster(mapper: Mapper, address: str | None, options: LoadOptions) -> Iterator[Mapper]:
    """Yield the mapper, working on the Dask scheduler at `address` if there is one.

    `options` are those that the mapper's predictor was loaded with.
    """
    if address is None:
        yield mapper
        return
    from agriuq.mapping.dask_cluster import connect

    with connect(address, mapper.predictor, options) as cluster:
        yield replace(mapper, cluster=cluster)


def map_inputs(
    mapper: Mapper, inputs: Sequence[Path], reuse: bool = False
) -> dict[str, MapSummary]:
    """Summaries by the outputs' stems. A bad file stops no other, and is named at the end."""
    summaries, failures, reused = {}, [], 0
    with progress("Predicting", len(inputs)) as advance:
        for path, stem in zip(inputs, choose_stems(inputs, mapper.out), strict=True):
            try:
                if earlier := mapper.earlier(path, stem) if reuse else None:
                    reused += 1
                    advance(earlier=True)
                summaries[stem] = earlier or mapper.write(path, stem, advance)
            except ClusterError:
                raise
            except UserError as error:
                failures.append(str(error))
                continue
            if stem != path.stem:
                warn(f"{path} shares its name with another input: its maps are {stem}_*.")
            for warning in summaries[stem].warnings:
                warn(f"{path}: {warning}")
    if reused:
        say(f"Reusing the maps in {mapper.out}" + f" of {reused} photos" * (len(inputs) > 1) + ".")
    if failures:
        done = [f"The other {len(summaries)} are in {mapper.out}."] if summaries else []
        raise UserError("\n".join(failures + done))
    return summaries
