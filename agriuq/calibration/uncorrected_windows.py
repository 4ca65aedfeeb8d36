"""Refusing check windows that were ticked, but left empty or as a model had drafted them.

Such labels make a model look perfect, or a field bare, with narrow intervals around either.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

import numpy as np
import rasterio.features
import shapely

from agriuq.calibration.flights import divide_by_flight
from agriuq.config.schema import IGNORE, DataConfig
from agriuq.datasets.base import Labels, Sample
from agriuq.datasets.loading import find_root
from agriuq.datasets.selection import CHECK_WINDOWS
from agriuq.datasets.splits import SplitSelection
from agriuq.datasets.weak.clicks import Dot
from agriuq.datasets.weak.draft import Draft, NoDraftError
from agriuq.datasets.weak.season_flights import flight_data
from agriuq.datasets.weak.windows import (
    CheckWindow,
    dots_digest,
    is_untouched,
    list_windows,
    read_window_dots,
    windows_path,
)
from agriuq.errors import UserError
from agriuq.geo.windows import Window
from agriuq.inference.predictor import Predictor

State = Literal["corrected", "untouched", "empty", "bare"]
"""What became of a window. An `empty` one lacks the plants that show, and a `bare` one has none."""
_FEW_PLANTS = 0.002
"""The share of a window below which a model's plants may be its own mistakes."""
_EMPTY_FOR_EACH = 3
"""How many windows may be wrongly empty for each corrected one."""
_UNTOUCHED_FOR_EACH = 9
"""Untouched drafts may be right. From this many on, one of them could set a 90% interval."""
_RIGHT_COUNT_DRAFTS, _MORE_FOR_EACH = 8, 10
"""How many count windows may be as drafted, and how many more for each corrected one. A model that
errs on one plant in 50 gets two in three windows right, and nine in a row once in 40 times."""
_STRAY_SHARE, _STRAY_PIXELS = 0.03, 3
"""The share of its plants, plus the pixels, in which a draft may differ when it is read back."""
_SMALLEST_AREA, _TOLERANCE = 12, 0.9
"""How drafts were simplified in the files that do not record them, in pixels."""


def require_corrected(
    data: DataConfig, selection: SplitSelection, load_predictor: Callable[[], Predictor]
) -> None:
    """Raise `UserError` if the selection is check windows, nearly all of a flight's uncorrected.

    The run is loaded only for a window that has no plants, or no record of its draft.
    """
    if selection.split != CHECK_WINDOWS:
        return
    load_once = cache(load_predictor)
    for flight in divide_by_flight(selection.samples, by_day=False):
        own = flight_data(data, flight.mosaic.path) if flight.mosaic else data
        _require_corrected_flight(own, flight.samples, load_once)


def _require_corrected_flight(
    data: DataConfig, samples: Sequence[Sample], load_predictor: Callable[[], Predictor]
) -> None:
    root = find_root(data)
    listed = list_windows(root, data)
    windows = {sample: _window_of(sample, listed) for sample in samples}
    counts = [window for window in windows.values() if window.is_count]
    if cause := uncorrected_count_cause(read_window_dots(root, data, counts)):
        raise UserError(
            f"{windows_path(root, data)}: {cause} They would give wrong counts with narrow "
            "intervals. Give every plant in each window one dot, and untick checked where that is "
            "not done yet. Where the drafts are truly right, put one dot anew in a few of them."
        )
    cover = {sample: window for sample, window in windows.items() if not window.is_count}
    judge = _Judge(data, load_predictor)
    states: Counter[State] = Counter()
    for sample, window in cover.items():
        states[judge.state(window, sample)] += 1
        if (1 + _EMPTY_FOR_EACH) * states["corrected"] >= len(cover):
            return
    if cover and states.total() == states["bare"] + states["empty"] and judge.shows_green([*cover]):
        states = Counter({"empty": states.total()})
    if cause := uncorrected_cause(states):
        raise UserError(
            f"{windows_path(root, data)}: {cause} They would give wrong figures with narrow "
            "intervals. Outline every plant in each window, correct the draft's mistakes, and "
            "untick checked where that is not done yet."
        )


def window_state(window: CheckWindow, labels: Labels, predicted: Labels) -> State:
    """Return a window's state by its record. A model's `predicted` labels judge an empty one."""
    if _plants(labels).any():
        return "untouched" if is_untouched(window, labels) else "corrected"
    shown = _plants(predicted)[labels != IGNORE].sum()
    return "empty" if shown > _FEW_PLANTS * labels.size else "bare"


def uncorrected_cause(states: Mapping[State, int]) -> str | None:
    """Say why checked windows in those states cannot judge a model, or return None if they can."""
    counts, total = Counter(states), sum(states.values())
    untouched, empty, corrected = counts["untouched"], counts["empty"], counts["corrected"]
    uncorrected = untouched + empty
    # In a nearly bare field, a few windows in which the model imagines plants are rightly empty.
    are_many = (1 + _EMPTY_FOR_EACH) * uncorrected >= total or (untouched and not corrected)
    outweigh = empty > _EMPTY_FOR_EACH * corrected or uncorrected >= _UNTOUCHED_FOR_EACH * corrected
    if not (uncorrected and are_many and outweigh):
        return None
    causes = {
        "still the model's draft, untouched": untouched,
        "empty, although plants show there": empty,
    }
    parts = (f"{n} {'is' if n == 1 else 'are'} {cause}" for cause, n in causes.items() if n)
    return f"Of the {total} windows that are ticked as checked, {', and '.join(parts)}."


def count_window_state(window: CheckWindow, dots: Sequence[Dot]) -> State:
    """Return a count window's state. An `empty` one has no dots, and no model has drafted it."""
    if window.draft_digest == dots_digest(dots):
        return "untouched" if dots else "bare"
    return "corrected" if dots or window.draft_digest else "empty"


def uncorrected_count_cause(dots: Mapping[CheckWindow, Sequence[Dot]]) -> str | None:
    """Say why checked count windows with those dots cannot judge a model, or return None."""
    states = Counter(count_window_state(window, own) for window, own in dots.items())
    ticked = f"Of the {len(dots)} count windows that are ticked as checked"
    if states["untouched"] > _RIGHT_COUNT_DRAFTS + _MORE_FOR_EACH * states["corrected"]:
        return f"{ticked}, {states['untouched']} are still the model's draft, untouched."
    without = states["empty"] + states["bare"]
    if states["empty"] > _EMPTY_FOR_EACH * states["corrected"] or 0 < without == len(dots):
        return f"{ticked}, {without} {'has' if without == 1 else 'have'} no dot."
    return None


@dataclass(frozen=True)
class _Judge:
    """What tells a window's state: its record, or else the run and the vegetation index."""

    data: DataConfig
    load_predictor: Callable[[], Predictor]

    def state(self, window: CheckWindow, sample: Sample) -> State:
        """Return the state of one window, whose labels are the sample's."""
        labels = sample.read_labels()
        has_plants = _plants(labels).any()
        state = window_state(window, labels, labels if has_plants else self._predict(sample))
        may_be_draft = state == "corrected" and window.drafted and not window.draft_digest
        if may_be_draft and any(_is_same(labels, draft) for draft in self._drafts(sample)):
            return "untouched"
        return state

    def shows_green(self, samples: Sequence[Sample]) -> bool:
        """Tell whether a vegetation index finds plants in the windows, which a run may overlook."""
        blocks = [_as_block(sample) for sample in samples]
        try:
            Draft.of(self.data.model_copy(update={"draft_range": None}), blocks)
        except NoDraftError as error:
            return str(error.__cause__) != "plants"
        except UserError:  # These bands give no index.
            return False
        return True

    def _predict(self, sample: Sample) -> Labels:
        return self.load_predictor().whole(sample.load().source).classes

    def _drafts(self, sample: Sample) -> Iterator[Labels]:
        """Yield what a window may have been drafted as, in the page or by `agriuq windows`."""
        drafts = [self._predict(sample)]
        if self.data.draft and self.data.draft_range:
            with suppress(UserError):
                block = _as_block(sample)
                drafts.append(Draft.of(self.data, [block]).without_doubt().read(block))
        yield from drafts
        yield from map(_simplified, drafts)


def _window_of(sample: Sample, windows: list[CheckWindow]) -> CheckWindow:
    """Return the window whose labelme file, or whose polygon, a sample was read from."""
    return next(
        window
        for window in windows
        if (window.file == sample.label_file if window.file else window.window == sample.window)
    )


def _as_block(sample: Sample) -> Sample:
    """Return a window's sample with its place, which for a cut-out is its whole picture."""
    return replace(sample, window=sample.window or Window(0, 0, *sample.read_labels().shape))


def _plants(labels: Labels) -> np.ndarray:
    return np.asarray((labels > 0) & (labels != IGNORE))


def _is_same(labels: Labels, draft: Labels) -> bool:
    """Tell whether labels are a draft in practically every pixel."""
    plants = (_plants(labels) | _plants(draft)) & (labels != IGNORE) & (draft != IGNORE)
    differing = (labels != draft)[plants].sum()
    return bool(
        differing < plants.sum() and differing <= _STRAY_SHARE * plants.sum() + _STRAY_PIXELS
    )


def _simplified(draft: Labels) -> Labels:
    """Return a draft as it reads back from the polygons that were written for it."""
    traced = rasterio.features.shapes(draft, draft != 0)
    regions = [(shapely.geometry.shape(shape), label) for shape, label in traced]
    kept = [(r.simplify(_TOLERANCE), label) for r, label in regions if r.area >= _SMALLEST_AREA]
    labels = np.zeros_like(draft)
    if kept:
        rasterio.features.rasterize(kept, out=labels)
    return labels
