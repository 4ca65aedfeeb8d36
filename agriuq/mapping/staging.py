"""The hidden folder in which an input's maps are built, and from which `predict` resumes."""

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
    """Yield a folder for blocks and a folder for maps, and publish the maps on success.

    Each file in the second folder becomes `<stem>_<name>` in `out`, the summary last. Blocks that
    an interrupted command left are reused if it had the same `job`. After a failure, finished
    blocks stay if they are `worth_keeping` and the input was not at fault.
    """
    folder = out / f".{stem}.partial"
    text = json.dumps(job, default=str)
    blocks, maps = folder / "blocks", folder / "maps"
    same_job = (blocks / JOB).is_file() and (blocks / JOB).read_bytes() == text.encode()
    if not same_job:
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
    """List the files of an earlier prediction of this input, which the new one replaces."""
    if not (out / f"{stem}_{SUMMARY}").exists():
        return []
    rasters = [f"{kind}.{end}" for kind in RASTERS for end in ("tif", "qml", "tif.aux.xml")]
    return [out / f"{stem}_{name}" for name in (SUMMARY, *rasters)]
