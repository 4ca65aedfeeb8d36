"""The hidden folder in which an input's maps grow, and from which `predict` goes on."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from agriuq.errors import ClusterError, UserError
from agriuq.files import write_text
from agriuq.mapping.inputs import RASTERS, SUMMARY
from agriuq.progress import say

JOB = "job.json"


@contextmanager
def staging(
    out: Path, stem: str, job: Mapping[str, object], worth_keeping: bool
) -> Iterator[tuple[Path, Path]]:
    """A folder for blocks, and one whose files become `<stem>_<name>` together, the summary last.

    Blocks that an interrupted command left stand, if it had the same `job`.
    """
    folder, text = out / f".{stem}.partial", json.dumps(job, default=str)
    blocks, maps = folder / "blocks", folder / "maps"
    same = (blocks / JOB).is_file() and (blocks / JOB).read_bytes() == text.encode()
    shutil.rmtree(maps if same else folder, ignore_errors=True)
    try:
        maps.mkdir(parents=True)
        write_text(blocks / JOB, text)
        yield blocks, maps
        _publish(maps, out, stem)
    except BaseException as error:
        bad_input = isinstance(error, UserError) and not isinstance(error, ClusterError)
        keep = worth_keeping and not bad_input and any(blocks.glob("*.npz"))
        shutil.rmtree(maps if keep else folder, ignore_errors=True)
        if keep:
            say(f"The finished blocks stay in {folder}. Repeat the command to go on.")
        raise
    shutil.rmtree(folder, ignore_errors=True)


def _publish(maps: Path, out: Path, stem: str) -> None:
    # What an earlier prediction of this input left must not pass for part of this one.
    stale = [f"{kind}.{end}" for kind in RASTERS for end in ("tif", "qml", "tif.aux.xml")]
    if (out / f"{stem}_{SUMMARY}").exists():
        for name in (SUMMARY, *stale):
            (out / f"{stem}_{name}").unlink(missing_ok=True)
    for file in sorted(maps.iterdir(), key=lambda file: file.name == SUMMARY):
        file.replace(out / f"{stem}_{file.name}")
