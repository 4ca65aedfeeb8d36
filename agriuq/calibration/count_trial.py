"""Counting the plants in labelled images as `plots` would, to fit the counts and measure errors."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from agriuq.config.schema import IGNORE
from agriuq.counting.fitting import CountCalibration, CountedImage, CountFitter, scraps
from agriuq.datasets.base import Example, Labels, Sample
from agriuq.geo.images import open_image
from agriuq.geo.white_balance import Gains
from agriuq.geo.windows import Window
from agriuq.inference.predictor import Predictor
from agriuq.inference.sliding_window import blend, predict_tiles
from agriuq.uncertainty import Floats

_CONTEXT_SIGMAS = 4
"""How far around a window of an orthomosaic is predicted too, in σ."""


class CountTrial:
    """A collector of each class's found and labelled plants, as the predictions come in."""

    def __init__(self, predictor: Predictor, samples: Sequence[Sample], are_windows: bool) -> None:
        """Prepare for some images. Check windows are corrected drafts, and cut their plants."""
        self.predictor, self.are_windows = predictor, are_windows
        plants, learnt = range(1, len(predictor.class_names)), predictor.finders(1)
        self.watershed = CountFitter(samples, set(plants) - set(learnt), from_drafts=are_windows)
        self.radii = CountFitter(samples, learnt).radii if are_windows else {}
        self._gains: dict[Path, Gains] = {}
        self._images: dict[tuple[int, bool], list[CountedImage]] = defaultdict(list)

    def add(
        self, sample: Sample, example: Example, classes: NDArray[np.integer], centres: Floats
    ) -> None:
        """Take an image that has a `counted_area`, with its predicted classes and centre maps."""
        assert example.instances
        finders = self.predictor.finders(self.predictor.scale_for(example.source))
        offset: NDArray[np.float64] = np.zeros(2)
        if sample.window and (finders or self.are_windows):
            sigma = max((finder.sigma for finder in finders.values()), default=0)
            around, mapped, centres = self._as_mapped(sample, math.ceil(_CONTEXT_SIGMAS * sigma))
            classes = mapped[sample.window.within(around)]
            offset[:] = around.left - sample.window.left, around.top - sample.window.top
        self.watershed.add(example, classes)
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
        images: dict[int, list[CountedImage]] = defaultdict(list)
        for (label, _), own in self._images.items():
            if any(len(image.points) for image in own):
                images[label] += own
        return images

    def fit(self) -> dict[int, CountCalibration]:
        """Return the calibration of each class that could be counted, by its index."""
        centres = {label: CountCalibration.of_centres(own) for label, own in self.images().items()}
        return self.watershed.fit() | centres

    def _as_mapped(self, sample: Sample, reach: int) -> tuple[Window, Labels, Floats]:
        """Return a window with its surroundings, and the classes and centre maps there.

        They are those of the whole orthomosaic's map. On its own, a window would get another white
        balance and other tiles, and show only a part of each plant at its edge.
        """
        at = sample.window
        assert at
        spec = replace(sample.input_spec, takes_false_colour=True)
        with open_image(sample.image, input_spec=spec, nodata=sample.nodata) as mosaic:
            mosaic.ground_resolution = sample.ground_resolution or mosaic.ground_resolution
            if sample.image not in self._gains:
                self._gains[sample.image] = self.predictor.gains(mosaic)
            wider = Window(at.top - reach, at.left - reach, at.bottom + reach, at.right + reach)
            around = wider.intersection(mosaic.whole)
            classes = np.full(around.shape, IGNORE, np.uint8)
            counted = len(self.predictor.run.manifest.centres)
            centres = np.full((counted, *around.shape), np.nan, np.float32)
            job = self.predictor.sliding_window(mosaic)
            job = replace(job, gains=lambda _: self._gains[sample.image])
            for chunk, outputs in blend(predict_tiles(job, mosaic, around), job.shapes, around):
                if outputs:
                    part = self.predictor.window_prediction(chunk, outputs).prediction
                    classes[chunk.within(around)] = part.classes
                    centres[:, *chunk.within(around)] = outputs.get("centres", np.nan)
        return around, classes, centres
