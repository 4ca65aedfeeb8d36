"""The commands' messages in the words of the page, whose user has fields and no options."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from agriuq.errors import UserError, printable

_NO_COVER_ERRORS = (
    "The cover has no error bars, since too few checked windows have their plants outlined. "
    "Check more with the Brush, and make the maps again."
)
PHRASES = {
    "Cover gets no intervals from this calibration, since its labels are points alone.": (
        _NO_COVER_ERRORS
    ),
    "The cover has no intervals, because too few of the calibration's images have their plants "
    "outlined. Outline them in more, and calibrate again.": _NO_COVER_ERRORS,
    "The temperature is at its bound of …, so do not rely on this calibration.": (
        "How sure the model is does not fit how often it is right, so do not rely on its "
        "uncertainty or its error bars."
    ),
    "on average, when each image is left out of the fit. In all … images,": (
        "in a checked window, on average. In all … windows,"
    ),
    "That bias remains after the fit": "That error cannot be corrected",
    "A 90% interval needs … images.": "Error bars need … checked windows.",
    "Copies of training images (data leakage) are left out": (
        "Windows that the model has learnt from cannot check it, and are left out"
    ),
    "Too few remain.": "Too few remain. Check other windows, or paint to teach a new model.",
    "This calibration has not tried other light, and may not notice it. Calibrate again.": (
        "The model was not tried in other light, and may not notice a change of it."
    ),
    "validation image": "checked window",
    "labelled images": "checked windows",
    "validation label": "checked label",
    "out-of-distribution (unlike the training data)": "unlike what the model has learnt from",
    " (out-of-distribution)": "",
    "the training data": "what the model has learnt from",
    "the training images": "those that the model has learnt from",
    "then train and calibrate again": "then make the maps again",
    "and calibrate again": "and make the maps again",
    "or calibrate again on": "or make the maps again with",
    "and calibrate on them": "and make the maps again",
    "calibrate on at least": "make the maps with at least",
    "Calibrate again.": "Make the maps again.",
    "and train again": "and make the maps again",
    "the calibration does not cover": "the checked windows do not cover",
    "the calibration mostly does not cover": "the checked windows mostly do not cover",
    "the calibrated flights": "the checked flights",
    "the novelty band": "the map of unfamiliar ground",
    "intervals": "error bars",
    "no interval": "no error bars",
    "an interval": "error bars",
}
"""What the commands say, and what the page says instead, in that order. A `…` is any one word."""
FIELDS = {
    "--miss": "miss rate",
    "--cell": "cell size",
    "--grid": "grid size",
    "--rate": "rate",
    "--corners": "corners",
    "--serpentine": "direction of the numbering",
}
"""The page's field for each option."""
_OPTION = re.compile(rf"(\b(?:your|another|an?|an? \w+er) )?({'|'.join(FIELDS)})\b")
_FOR_A_TERMINAL = re.compile(r"(?<!\S)--[a-z]|\b[Rr](?:un|epeat):? agriuq [a-z]")
_OTHER_OPTION = re.compile(r",? or (?:give|change) (?:a \w+ |another )?--[a-z][^,]*?(?=\.$)")
_BETWEEN_SENTENCES = re.compile(r"(?<=\.)\s+(?=[A-Z])")


class PageWording:
    """A function that rewords a message. Some files are called by a name in place of their path."""

    def __init__(self, files: Mapping[Path, str] | Iterable[Path]) -> None:
        names = files if isinstance(files, Mapping) else {path: path.name for path in files}
        self._names = {str(path): name for path, name in names.items()}

    def __call__(self, message: str) -> str:
        """Return a message without the advice that needs a terminal, unless that is all of it."""
        for path in sorted(self._names, key=len, reverse=True):
            message = message.replace(path, self._names[path])
        for said, shown in PHRASES.items():
            pattern = re.escape(said).replace("…", r"(\S+)")
            message = re.sub(pattern, shown.replace("…", r"\1"), message)
        sentences = [_with_fields(sentence) for sentence in _BETWEEN_SENTENCES.split(message)]
        kept = [sentence for sentence in sentences if not _FOR_A_TERMINAL.search(sentence)]
        return printable(" ".join(kept or sentences))

    @contextmanager
    def refusals(self) -> Iterator[None]:
        """Reword any `UserError` of the block."""
        try:
            yield
        except UserError as error:
            raise type(error)(self(str(error))) from error


def plural(count: int, noun: str) -> str:
    """Return a number with its noun, such as `1 window` or `3 windows`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _with_fields(sentence: str) -> str:
    """Return a sentence that names the page's fields in place of options."""
    named = _OPTION.sub(lambda found: (found[1] or "the ") + FIELDS[found[2]], sentence)
    named = _OTHER_OPTION.sub("", named)
    return named[0].upper() + named[1:] if sentence.startswith("--") else named
