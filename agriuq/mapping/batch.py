"""Predicting on many inputs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from agriuq.errors import ClusterError, UserError
from agriuq.files import is_utf8
from agriuq.geo.flight import Flight
from agriuq.mapping.forecast import DiskSpaceError, announce
from agriuq.mapping.inputs import choose_stems, require_own_stem, usable_stem
from agriuq.mapping.mapper import Mapper, MapSummary
from agriuq.mapping.staging import holding_maps, partial_folder
from agriuq.progress import progress, say, warn


@contextmanager
def on_cluster(mapper: Mapper, address: str | None) -> Iterator[Mapper]:
    """Yield the mapper, working on the Dask scheduler at `address` if there is one."""
    if address is None:
        yield mapper
        return
    from agriuq.mapping.dask_cluster import connect

    with connect(address) as cluster:
        yield replace(mapper, cluster=cluster)


def map_inputs(
    mapper: Mapper, inputs: Sequence[Path], wait: bool = False, stems: Sequence[str] | None = None
) -> dict[str, MapSummary]:
    """Write the maps of every input, and return the summaries by the stems of their files.

    Maps that are already up to date are kept. With `wait`, those that another command is using are
    waited for. A bad file stops no other: one `UserError` names all failures at the end.
    `stems` names the inputs' files, where that has been chosen already.
    """
    if not is_utf8(str(mapper.out.absolute())):
        raise UserError(
            f"The path {mapper.out.absolute()} is not UTF-8, so GDAL cannot write there. "
            "Rename the folder, or give another --out."
        )
    summaries: dict[str, MapSummary] = {}
    failures = []
    reused = 0
    named = list(zip(inputs, stems or choose_stems(inputs, mapper.out), strict=True))
    announced = False
    with progress("Predicting", len(inputs)) as advance:
        for index, (path, stem) in enumerate(named):
            try:
                with holding_maps(mapper.out, stem, wait):
                    require_own_stem(path, mapper.out, stem)
                    flight = Flight.of(path)
                    own = mapper.for_flight(flight)
                    if own.calibration_note:
                        say(f"{path} {own.calibration_note}")
                    earlier = own.cached_summary(stem, flight)
                    if earlier:
                        reused += 1
                        advance(earlier=True)
                    elif not announced:
                        later = [
                            p for p, name in named[index + 1 :] if not mapper.saved_summary(name)
                        ]
                        announce(own, [path, *later], partial_folder(mapper.out, stem))
                        announced = True
                    summaries[stem] = earlier or own.write(flight, stem, advance)
            except (ClusterError, DiskSpaceError):
                raise
            except UserError as error:
                failures.append(str(error))
                continue
            if stem != usable_stem(path.stem):
                warn(f"{path} shares its name with another input: its maps are {stem}_*.")
            elif stem != path.stem:
                warn(f"{path} has a name that is too long or not UTF-8: its maps are {stem}_*.")
            for warning in summaries[stem].warnings:
                warn(f"{path}: {warning}")
    if reused:
        of_photos = f" of {reused} photos" if len(inputs) > 1 else ""
        say(f"Reusing the maps in {mapper.out}{of_photos}.")
    if failures:
        done = [f"The other {len(summaries)} are in {mapper.out}."] if summaries else []
        raise UserError("\n".join(failures + done))
    return summaries
