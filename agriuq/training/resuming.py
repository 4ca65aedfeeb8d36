"""Whether a command may write to a folder that already holds a run."""

from pathlib import Path

from agriuq.config.schema import Config
from agriuq.errors import UserError, abbreviate
from agriuq.progress import say
from agriuq.run.manifest import Manifest, read_manifest
from agriuq.run.saved_run import MANIFEST, UNFINISHED

_NEW_DEFAULTS = {"train.dice": (0, 1), "train.exposure": (0, 1.5), "method.blocks": (6, 4)}
"""Of `vit`, as they were and as they are. The command that began a run must still go on with it."""


def earlier_attempt(config: Config, out: Path, resume: bool) -> Manifest | None:
    """What `out` already holds, if this command may go on with it, under that run's config."""
    finished, unfinished = out / MANIFEST, out / UNFINISHED / MANIFEST
    if not finished.exists() and not unfinished.exists():
        return None
    if not resume:
        state = (
            "a finished run" if finished.exists() else "an unfinished run. Add --resume to go on"
        )
        raise UserError(f"{out} holds {state}. To train anew, change --out or delete that folder.")
    earlier = read_manifest(finished if finished.exists() else unfinished)
    then, now = _flat(earlier.config), _flat(config)
    changes = {key: (then[key], now[key]) for key in now if str(then[key]) != str(now[key])}
    if {"train.dice", "train.exposure"} <= changes.keys() and all(
        _NEW_DEFAULTS.get(key) == change for key, change in changes.items()
    ):
        kept = abbreviate(f"{key}={then[key]}" for key in changes)
        say(f"{out} keeps the settings that it began with: {kept}.")
    elif changes:
        key = next(iter(changes))
        raise UserError(
            f"{out} was started with {key}={then[key]}, not {now[key]}. "
            "Resume with the same settings, or change --out."
        )
    return earlier


def require_same_inputs(earlier: Manifest, now: Manifest, out: Path) -> None:
    then, given = ((m.splits, m.classes, m.spectrum) for m in (earlier, now))
    if then != given or earlier.backbone != now.backbone:
        changed = "images" if then != given else "pretrained weights"
        raise UserError(f"{out} was started on other {changed}. Restore them, or change --out.")
    if earlier.teacher != now.teacher:
        raise UserError(
            f"{out} was started with another teacher or other unlabelled images. "
            "Repeat its command with --resume, or change --out."
        )


def _flat(config: Config) -> dict[str, object]:
    flat: dict[str, object] = {}
    for name, section in config.model_dump(mode="json").items():
        keys = section.items() if isinstance(section, dict) else [("", section)]
        flat |= {f"{name}.{key}".rstrip("."): value for key, value in keys}
    return flat
