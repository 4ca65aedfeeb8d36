"""Counting the plants in labelled images as `plots` would, to fit the counts and measure errors."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from agriuq.counting.fitting import CountCalibration, CountedImage, CountFitter, scraps
from agriuq.datasets.base import Example, Sample
from agriuq.geo.images import open_image
from agriuq.geo.source import MemorySource
from agriuq.geo.windows import Window
from agriuq.inference.predictor import Predictor
from agriuq.uncertainty import Floats

_CONTEXT_SIGMAS = 4
"""How far around a window of an orthomosaic is predicted too, in σ."""


class CountTrial:
    """A collector of each class's found and labelled plants, as the predictions come in."""

    def __init__(self, predictor: Predictor, samples: Sequence[Sample], are_windows: bool) -> None:
        """Prepare for some images. Check windows are corrected drafts, and cut their plants."""
        self.predictor = predictor
        plants, learnt = range(1, len(predictor.class_names)), predictor.finders(1)
        self.watershed = CountFitter(samples, set(plants) - set(learnt), from_drafts=are_windows)
        self.radii = CountFitter(samples, learnt).radii if are_windows else {}
        self._images: dict[tuple[int, bool], list[CountedImage]] = defaultdict(list)

    def add(
        self, sample: Sample, example: Example, classes: NDArray[np.integer], centres: Floats
    ) -> None:
        """Take an image that has a `counted_area`, with its predicted classes and centre maps."""
        assert example.instances
        self.watershed.add(example, classes)
        finders = self.predictor.finders(self.predictor.scale_for(example.source))
        offset = np.zeros(2)
        if finders and sample.window:
            reach = math.ceil(_CONTEXT_SIGMAS * max(each.sigma for each in finders.values()))
            centres, offset = self._with_context(sample, example, reach)
        for (label, finder), own in zip(finders.items(), centres, strict=True):
            points, area = example.instances.points_of(label), example.counted_area_of(label)
            if label in self.radii and not example.instances.are_clicked:
                area = area & ~scraps(example, label, self.radii[label])
            found = finder.find(own)
            found = replace(found, points=found.points + offset)
            image = CountedImage.of(found, points, area, finder.sigma)
            if image.pixels:
                self._images[label, example.instances.are_clicked].append(image)

    def images(self) -> dict[int, list[CountedImage]]:
        """Return the images that judge each class with centres.

        Clicks may be of one class alone, and so may outlines. Each kind judges the classes it has.
        """
        images = defaultdict(list)
        for (label, _), own in self._images.items():
            if any(len(image.points) for image in own):
                images[label] += own
        return images

    def fit(self) -> dict[int, CountCalibration]:
        """Return the calibration of each class that could be counted, by its index."""
        centres = {label: CountCalibration.of_centres(own) for label, own in self.images().items()}
        return self.watershed.fit() | centres

    def _with_context(
        self, sample: Sample, example: Example, reach: int
    ) -> tuple[Floats, NDArray[np.float64]]:
        """Return the centre maps of a window and its surroundings, and where they start in it.

        On its own, a window would show only a part of each plant at its edge, unlike a plot.
        """
        at = sample.window
        assert at
        spec = replace(sample.input_spec, takes_false_colour=True)
        with open_image(sample.image, input_spec=spec, nodata=sample.nodata) as mosaic:
            wider = Window(at.top - reach, at.left - reach, at.bottom + reach, at.right + reach)
            around = wider.intersection(mosaic.whole)
            source = MemorySource(*mosaic.read(around))
        source.ground_resolution = example.ground_resolution
        centres = self.predictor.whole(source).centres
        assert centres is not None
        return centres, np.array([around.left - at.left, around.top - at.top], float)
