"""Checking whether training may resume in a folder that already holds a run."""

from collections.abc import Collection
from pathlib import Path

from agriuq.config.parsing import flatten
from agriuq.config.schema import Config
from agriuq.errors import UserError
from agriuq.progress import warn
from agriuq.run.manifest import Manifest, read_manifest
from agriuq.run.saved_run import MANIFEST, UNFINISHED


def earlier_attempt(
    config: Config, out: Path, resume: bool, user_keys: Collection[str] | None
) -> Manifest | None:
    """Return the manifest of what `out` already holds, if this command may go on with it.

    Training goes on under that manifest's config, so a default that has changed since does not
    matter. A difference in one of the `user_keys` is refused; None stands for all keys.
    """
    finished, unfinished = out / MANIFEST, out / UNFINISHED / MANIFEST
    if not finished.exists() and not unfinished.exists():
        return None
    if not resume:
        state = (
            "a finished run" if finished.exists() else "an unfinished run. Add --resume to go on"
        )
        raise UserError(f"{out} holds {state}. To train anew, change --out or delete that folder.")
    earlier = read_manifest(finished if finished.exists() else unfinished)
    then = flatten(earlier.config.model_dump(mode="json"))
    now = flatten(config.model_dump(mode="json"))
    # Compare as text, because the order of data.classes matters and == on dicts ignores it.
    changed = [key for key in now if str(then[key]) != str(now[key])]
    for key in changed:
        if user_keys is None or key in user_keys:
            raise UserError(
                f"{out} was started with {key}={then[key]}, not {now[key]}. "
                "Resume with the same settings, or change --out."
            )
    if changed:
        kept = ", ".join(f"{key}={then[key]}" for key in changed)
        warn(f"{out} keeps the settings that it began with: {kept}.")
    return earlier


def require_same_inputs(earlier: Manifest, now: Manifest, out: Path) -> None:
    """Raise `UserError` if the data, the backbone or the teacher changed since training began."""
    earlier_data = earlier.splits, earlier.classes, earlier.spectrum
    current_data = now.splits, now.classes, now.spectrum
    if earlier_data != current_data or earlier.backbone != now.backbone:
        changed = "images" if earlier_data != current_data else "pretrained weights"
        raise UserError(f"{out} was started on other {changed}. Restore them, or change --out.")
    if earlier.teacher != now.teacher:
        raise UserError(
            f"{out} was started with another teacher or other unlabelled images. "
            "Repeat its command with --resume, or change --out."
        )
