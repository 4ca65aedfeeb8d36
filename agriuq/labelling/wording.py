"""The commands' messages in the words of the page, whose user has fields and no options."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from agriuq.errors import UserError, printable

_TERMS = {
    "--miss": "the miss rate",
    "--cell": "the cell size",
    "--grid": "the grid size",
    "--rate": "the rate",
    "--corners": "the corners",
    "--serpentine": "the direction of the numbering",
    "validation image": "checked image",
    "validation label": "checked label",
    "out-of-distribution (unlike the training data)": "unlike what the model has learnt from",
    "the training data": "what the model has learnt from",
    "then train and calibrate again": "then make the maps again",
    "and calibrate again": "and make the maps again",
    "and calibrate on them": "and make the maps again",
    "calibrate on at least": "make the maps with at least",
    "Calibrate again.": "Make the maps again.",
    "and train again": "and make the maps again",
    "too few of the calibration's images": "too few checked windows",
    "from this calibration, since its labels are points alone": "yet: check windows with the Brush",
    "the novelty band": "the map of unfamiliar ground",
}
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
        sentences = [_reworded(sentence) for sentence in _BETWEEN_SENTENCES.split(message)]
        kept = [sentence for sentence in sentences if not _FOR_A_TERMINAL.search(sentence)]
        return printable(" ".join(kept or sentences))

    @contextmanager
    def refusals(self) -> Iterator[None]:
        """Reword any `UserError` of the block."""
        try:
            yield
        except UserError as error:
            raise type(error)(self(str(error))) from error


def _reworded(sentence: str) -> str:
    begins_with_option = sentence.startswith("--")
    for term, plain in _TERMS.items():
        sentence = sentence.replace(term, plain)
    sentence = _OTHER_OPTION.sub("", sentence)
    return sentence[0].upper() + sentence[1:] if begins_with_option else sentence
