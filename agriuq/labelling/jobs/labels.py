"""What the jobs need to know of one flight's labels, which is read once for each revision."""

from collections import Counter
from dataclasses import astuple, dataclass

import numpy as np

from agriuq.calibration.uncorrected_windows import (
    uncorrected_cause,
    uncorrected_count_cause,
    window_state,
)
from agriuq.digests import bytes_digest, digest
from agriuq.labelling.project import Project


@dataclass(frozen=True)
class LabelFacts:
    """A summary of a flight's strokes, clicks and checked windows."""

    digest: str
    """It changes with all that a run learns from or is calibrated on, and not with a draft."""
    used: frozenset[int]
    """The classes that are in use."""
    clicked: frozenset[int]
    """The classes that have clicked plants."""
    showing: Counter[int]
    """The number of checked cover windows that hold each class."""
    untouched: int
    """The number of checked cover windows that are as a model has drafted them."""
    uncorrected: str | None
    """Why `calibrate` would refuse the checked windows, as far as that shows without a model."""

    @classmethod
    def of(cls, project: Project) -> "LabelFacts":
        """Read the facts. The caller holds the project's lock."""
        cover = {w: project.window_labels(w.number) for w in project.windows if w.checked}
        counts = {w: project.window_dots(w.number) for w in project.count_windows if w.checked}
        dots = [*project.dots, *(dot for own in counts.values() for dot in own)]
        labels = project.labels_of([*project.strokes, *dots])
        content = digest(
            strokes=[(s.image, labels[s.name], s.width, s.shape.wkb_hex) for s in project.strokes],
            dots=sorted((d.image, labels[d.name], d.x, d.y, d.is_plant) for d in dots),
            areas=sorted((area.image, area.outline.wkb_hex) for area in project.counted_areas),
            windows=sorted((w.image, astuple(w.window)) for w in (*cover, *counts)),
            checked=sorted(bytes_digest(own.tobytes()) for own in cover.values()),
        )
        states = Counter(window_state(window, own, own) for window, own in cover.items())
        return cls(
            digest=content,
            used=frozenset(filter(project.is_used, range(len(project.classes)))),
            clicked=frozenset(labels[dot.name] for dot in project.dots if dot.is_plant),
            showing=Counter(label for own in cover.values() for label in np.unique(own).tolist()),
            untouched=states["untouched"],
            uncorrected=uncorrected_count_cause(counts) or uncorrected_cause(states),
        )
