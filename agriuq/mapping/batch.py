"""Predicting on many inputs."""

from collections.abc import Sequence
from pathlib import Path

from agriuq.errors import ClusterError, UserError
from agriuq.mapping.inputs import choose_stems
from agriuq.mapping.maps import Mapper, Summary
from agriuq.progress import progress, say


def map_inputs(mapper: Mapper, inputs: Sequence[Path]) -> dict[str, Summary]:
    """Summaries by the outputs' stems. A bad file stops no other, and is named at the end."""
    summaries, failures = {}, []
    with progress("Predicting", len(inputs)) as advance:
        for path, stem in zip(inputs, choose_stems(inputs, mapper.out), strict=True):
            try:
                summaries[stem] = mapper.write(path, stem, advance)
            except ClusterError:
                raise
            except UserError as error:
                failures.append(str(error))
                continue
            if stem != path.stem:
                say(f"{path} shares its name with another input: its maps are {stem}_*.")
            for warning in summaries[stem].warnings:
                say(f"{path}: {warning}")
    if failures:
        done = [f"The other {len(summaries)} are in {mapper.out}."] if summaries else []
        raise UserError("\n".join(failures + done))
    return summaries
