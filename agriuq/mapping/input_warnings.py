"""What a user is told about one input: how it is resampled, and why its maps may be wrong."""

from collections.abc import Iterator, Mapping

import numpy as np

from agriuq.calibration.guarantee import MAX_GSD_RATIO
from agriuq.geo.source import ImageSource, Pixels
from agriuq.geo.thumbnails import Thumbnails
from agriuq.geo.white_balance import NO_GAINS
from agriuq.inference.predictor import Predictor
from agriuq.uncertainty import NOVEL_SHARE

_PART_TILES, _FEWEST_SAMPLES = 2, 8
"""The side of a part that can be novel by itself: in tiles, and at least in thumbnail pixels."""
_PART_FACTOR = 2.5
"""How much more of a part must be novel than of a whole input, since a field has many parts."""


def input_notices(predictor: Predictor, source: ImageSource) -> Iterator[str]:
    """Say that an input has a border, is resampled for its GSD, or is white-balanced."""
    yield from source.notices
    spec, scale = predictor.input_spec, predictor.scale_for(source)
    if source.ground_resolution and spec.ground_resolution and scale != (spec.scale or 1):
        yield (
            f"{_pixel_sizes(source.ground_resolution, spec.ground_resolution)} in training, so it "
            f"is resampled by {scale:.3g} for the model. The maps stay on its own grid."
        )
    gains = predictor.gains(source)
    if gains != NO_GAINS:
        factors = "{:.2f}, {:.2f} and {:.2f}".format(*gains)
        yield f"It has a colour cast, so the model gets its red, green and blue times {factors}."


def input_warnings(
    predictor: Predictor, source: ImageSource, means: Mapping[str, float], thumbnails: Thumbnails
) -> list[str]:
    """Return the warnings for an input, given its uncertainty bands' means and thumbnails."""
    warnings = list(source.warnings)
    border_warning = source.border_warning() if source.georeference else None
    if border_warning:
        warnings.append(border_warning)
    warnings += _gsd_warnings(predictor, source)
    if predictor.is_out_of_distribution(means):
        warnings.append(
            f"This is unlike the training data: {means['novel_fraction']:.0%} of it is novel, "
            f"where {NOVEL_SHARE:.0%} is usual. The classes may be wrong even where the model "
            "is sure. Look at the novelty band, and label some images like this one."
        )
    elif "novelty" in thumbnails:
        warnings += _novel_part_warnings(predictor, source, thumbnails)
    if not means:
        warnings.append("Every pixel is nodata.")
    if not predictor.backend.has_epistemic:
        warnings.append("There is one member, so epistemic and variance are 0.")
    return warnings


def _novel_part_warnings(
    predictor: Predictor, source: ImageSource, thumbnails: Thumbnails
) -> Iterator[str]:
    """Yield a warning if a part of an input is out-of-distribution, though the whole is not."""
    fit, novelty = predictor.novelty_fit, thumbnails["novelty"]
    tile = predictor.sliding_window(source).input_tiling.tile
    side = max(round(_PART_TILES * tile / thumbnails.step), _FEWEST_SAMPLES)
    if not fit or max(novelty.shape) <= side:
        return
    rows, columns = (min(side, length) for length in novelty.shape)
    valid = _window_sums(np.isfinite(novelty), rows, columns)
    # Half a window of ground is needed, so that a few pixels at a border do not decide.
    shares = _window_sums(novelty > 1, rows, columns) / valid.clip(side**2 / 2)
    top, left = np.unravel_index(shares.argmax(), shares.shape)
    limit = min(_PART_FACTOR * fit.warning_fraction, (1 + fit.warning_fraction) / 2)
    if shares[top, left] <= limit:
        return
    x, y = thumbnails.step * (left + columns / 2), thumbnails.step * (top + rows / 2)
    place = f"column {x:.0f}, row {y:.0f}"
    if "transform" in source.georeference:
        place = "{:.9g}, {:.9g} in its CRS".format(*source.georeference["transform"] @ (x, y))
    yield (
        f"A part of this is unlike the training data: around {place}, {shares[top, left]:.0%} is "
        "novel. The classes there may be wrong even where the model is sure. Look at the novelty "
        "band for this and other such places."
    )


def _window_sums(mask: Pixels, rows: int, columns: int) -> Pixels:
    """Return the count of a mask's true pixels in each window of that size that fits into it."""
    table = np.pad(mask.cumsum(0).cumsum(1), [(1, 0), (1, 0)])
    down = table[rows:] - table[:-rows]
    return np.asarray(down[:, columns:] - down[:, :-columns])


def _gsd_warnings(predictor: Predictor, source: ImageSource) -> Iterator[str]:
    """Yield a warning if the input's GSD harms its maps, with or without resampling."""
    spec = predictor.input_spec
    gsd, known_gsd = source.ground_resolution, predictor.ground_resolution
    if not (gsd and known_gsd):
        return
    if spec.scale and spec.ground_resolution and predictor.resample:
        scale = predictor.scale_for(source)
        sizes = f"{_pixel_sizes(gsd, spec.ground_resolution)} in training"
        if _far_apart(gsd / scale, spec.ground_resolution / spec.scale):
            yield (
                f"{sizes}, which is more than resampling bridges, so plants have another size than "
                "the model knows. Train on images like this one."
            )
        elif scale > MAX_GSD_RATIO * max(spec.scale, 1):
            yield (
                f"{sizes}, so it was enlarged {scale:.2g} times. That adds no detail: small plants "
                "may be missed. Fly lower, or train on such images."
            )
    elif _far_apart(gsd, known_gsd):
        if known_gsd == spec.ground_resolution:
            effect = "training, so plants have another size than the model knows"
        else:
            effect = "calibration, so the errors that were measured there may not hold"
        can_resample = spec.scale and spec.ground_resolution
        fix = "Give --resample." if can_resample else "Resample the mosaic."
        yield f"{_pixel_sizes(gsd, known_gsd)} in {effect}. {fix}"


def _far_apart(one: float, other: float) -> bool:
    return max(one / other, other / one) > MAX_GSD_RATIO


def _pixel_sizes(now: float, then: float) -> str:
    return f"A pixel is {100 * now:.3g} cm here and was {100 * then:.3g} cm"
