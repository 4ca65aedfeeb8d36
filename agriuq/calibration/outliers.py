"""Finding validation images whose labels are so far from the prediction that they may be wrong."""

from collections.abc import Sequence

import numpy as np

from agriuq.calibration.conformal import ConformalCalibration

_LEAST_GAP, _LEAST_RATIO = 0.1, 10
"""An outlier's least error in cover, and its least nonconformity score over the class's median."""
_MOST_NAMED = 3


def outlier_notes(
    conformal: ConformalCalibration, images: Sequence[str], classes: Sequence[str]
) -> list[str]:
    """Return a warning that names the worst outliers among the `images`, or nothing."""
    assert conformal.covers is not None
    labelled, estimated, _ = conformal.covers.swapaxes(0, 1)
    gaps = np.abs(labelled - estimated)
    is_far = (gaps >= _LEAST_GAP) & (
        conformal.errors >= _LEAST_RATIO * np.median(conformal.errors, 0)
    )
    # The background only mirrors the error of another class.
    gaps = np.where(is_far, gaps, 0)[:, 1:]
    worst = [image for image in np.argsort(-gaps.max(1, initial=0)) if gaps[image].any()]
    notes = []
    for image in worst[:_MOST_NAMED]:
        label = 1 + gaps[image].argmax()
        notes.append(
            f"{images[image]} is labelled as {labelled[image, label]:.1%} {classes[label]}, "
            f"where the model sees {estimated[image, label]:.1%}."
        )
    advice = (
        "Even one such image can widen every cover interval. If its labels are wrong, correct "
        "them and calibrate again. If they are right, keep it: the guarantee depends on it."
    )
    return [" ".join([*notes, advice])] if notes else []
