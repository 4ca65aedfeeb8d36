"""The hidden folder in which an input's maps grow, and from which `predict` goes on."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from agriuq.errors import ClusterError, UserError
from agriuq.files import publishing, write_text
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
    if not same:
        shutil.rmtree(folder, ignore_errors=True)
    try:
        write_text(blocks / JOB, text)
        outdated = _earlier_maps(out, stem)
        with publishing(out, maps, prefix=f"{stem}_", outdated=outdated, last=SUMMARY):
            yield blocks, maps
    except BaseException as error:
        bad_input = isinstance(error, UserError) and not isinstance(error, ClusterError)
        if worth_keeping and not bad_input and any(blocks.glob("*.npz")):
            say(f"The finished blocks stay in {folder}. Repeat the command to go on.")
        else:
            shutil.rmtree(folder, ignore_errors=True)
        raise
    shutil.rmtree(folder, ignore_errors=True)


def _earlier_maps(out: Path, stem: str) -> list[Path]:
    """List what an earlier prediction of this input left, which must not pass for the new one's."""
    if not (out / f"{stem}_{SUMMARY}").exists():
        return []
    rasters = [f"{kind}.{end}" for kind in RASTERS for end in ("tif", "qml", "tif.aux.xml")]
    return [out / f"{stem}_{name}" for name in (SUMMARY, *rasters)]
