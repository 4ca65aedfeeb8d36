"""The scenes of pixel-level out-of-distribution (OOD) detection: images with OOD plants.

Those plants are in foreign photos, pasted from those, or of a held-out class.

A detector could find a paste by its seam instead of by its plant. Four things prevent that: the cut
stays inside the plant and is feathered, its brightness is matched to the photo's, the seam is not
scored, and in-distribution plants are pasted in the same way, as decoys.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray

from agriuq.config.schema import IGNORE
from agriuq.datasets.base import Example, Labels, Sample
from agriuq.geo.images import open_image
from agriuq.geo.source import ImageSource
from agriuq.seeds import named_generator

IN_DISTRIBUTION, OUT_OF_DISTRIBUTION, DECOY = 0, 1, 2
PIECES = 2
"""The number of OOD pieces, and of decoys, that are pasted into each photo."""
_FEATHER = 0.7
_LARGEST_RADIUS = 128
_MAX_DONOR_DRAWS = 20


@dataclass(frozen=True, eq=False)
class OodScene:
    """An image to predict, with the kind of each pixel `(height, width)`.

    A kind is `IN_DISTRIBUTION`, `OUT_OF_DISTRIBUTION`, `DECOY` or `IGNORE`.
    """

    source: ImageSource
    kinds: Labels


@dataclass(frozen=True, eq=False)
class PlantPhoto:
    """A photo `(height, width, bands)` to cut plants from, with their mask `(height, width)`."""

    pixels: NDArray[np.uint8]
    mask: NDArray[np.bool_]


def paste(
    host: Example,
    foreign: Sequence[PlantPhoto],
    known: Sequence[PlantPhoto],
    random: np.random.Generator,
) -> tuple[NDArray[np.uint8], Labels]:
    """Paste one piece of each OOD (`foreign`) and each decoy (`known`) photo into `host`.

    The result is the new image `(height, width, bands)` and its labels `(height, width)`, which are
    `IN_DISTRIBUTION`, `OUT_OF_DISTRIBUTION`, `DECOY` or `IGNORE`.
    """
    image = host.pixels.astype(np.float32)
    labelled = host.labels != IGNORE
    kinds = np.where(labelled, IN_DISTRIBUTION, IGNORE).astype(np.uint8)
    brightness = float(image[host.valid].mean()) if host.valid.any() else 0
    radius = min(min(labelled.shape) / 5, _LARGEST_RADIUS)
    donors = [(DECOY, photo) for photo in known]
    donors += [(OUT_OF_DISTRIBUTION, photo) for photo in foreign]
    for kind, plants in donors:
        if not plants.mask.any():
            continue
        piece, alpha = _cut(plants, radius * random.uniform(0.6, 1), random)
        gain = np.clip(brightness / max(float(plants.pixels.mean()), 1), 0.5, 2)
        top, left = random.integers(np.subtract(labelled.shape, alpha.shape) + 1)
        region = slice(top, top + alpha.shape[0]), slice(left, left + alpha.shape[1])
        image[region] += alpha[..., None] * ((gain * piece).clip(0, 255) - image[region])
        kinds[region][alpha > 0.05] = IGNORE
        kinds[region][alpha > 0.8] = kind
    kinds[~host.valid] = IGNORE
    return np.rint(image).astype(np.uint8), kinds


def _cut(
    plants: PlantPhoto, radius: float, random: np.random.Generator
) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    """Cut out the plants within a ragged outline around a random plant pixel.

    The result is the piece `(height, width, bands)` and its opacity `(height, width)`.
    """
    centre = np.unravel_index(random.choice(np.flatnonzero(plants.mask)), plants.mask.shape)
    rows, columns = (
        np.arange(max(0, at - int(radius)), min(side, at + int(radius) + 1))
        for at, side in zip(centre, plants.mask.shape, strict=True)
    )
    y, x = rows[:, None] - centre[0], columns[None] - centre[1]
    waves = sum(np.sin(n * np.arctan2(y, x) + random.uniform(0, 7)) for n in (2, 3, 5, 7))
    inside = plants.mask[np.ix_(rows, columns)] & (np.hypot(y, x) < radius * (0.8 + waves / 20))
    soft = cv2.GaussianBlur(inside.astype(np.float32), (0, 0), _FEATHER)
    # Opaque only well inside the plant, so that none of the donor's soil comes along.
    return plants.pixels[np.ix_(rows, columns)], (inside * (2 * soft - 1)).clip(0, 1)


def pasted_scene(
    host: Sample, foreign: Sequence[Sample], known: Sequence[Sample], seed: int
) -> OodScene:
    """Return `host` with OOD plants from `foreign`, and decoys from `known`, pasted into it.

    The random choices depend on `seed` and on the host's name.
    """
    random = named_generator(seed, host.name)
    example = host.load()
    others = [sample for sample in known if sample is not host] or known
    ood_donors = _choose_donors(foreign, random)
    decoy_donors = _choose_donors(others, random)
    pixels, kinds = paste(example, ood_donors, decoy_donors, random)
    return OodScene(replace(example, pixels=pixels).source, kinds)


def foreign_scenes(samples: Iterable[Sample]) -> Iterator[OodScene]:
    """Yield foreign photos as they are, with their plants as OOD and their background as not.

    Each is opened as a photo without a mask would be, and is closed when the next is asked for.
    """
    for sample in samples:
        with open_image(sample.image, input_spec=sample.input_spec) as source:
            yield OodScene(source, sample.load().labels)


def held_out_scene(sample: Sample) -> OodScene:
    """Return a sample with the pixels of its held-out classes labelled as OOD."""
    assert sample.read_held_out
    example = sample.load()
    kinds = np.where(example.labels == IGNORE, IGNORE, IN_DISTRIBUTION).astype(np.uint8)
    kinds[sample.read_held_out() & example.valid] = OUT_OF_DISTRIBUTION
    return OodScene(example.source, kinds)


def _choose_donors(samples: Sequence[Sample], random: np.random.Generator) -> list[PlantPhoto]:
    """Choose up to `PIECES` random photos to cut plants from, skipping those of bare soil."""
    donors: list[PlantPhoto] = []
    for index in np.resize(random.permutation(len(samples)), _MAX_DONOR_DRAWS).tolist():
        example = samples[index].load()
        # Class 0 is the background.
        mask = (example.labels > 0) & (example.labels != IGNORE)
        if mask.any():
            donors.append(PlantPhoto(example.pixels, mask))
        if len(donors) == PIECES:
            break
    return donors
