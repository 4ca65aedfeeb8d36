"""A synthetic stand of round plants, some of which touch, and a stand-in for its maps."""

from dataclasses import dataclass

import numpy as np

from agriuq.field.map_reader import MapReader


def draw_stand(height, width, seed, radius=12, touching=0.4):
    """Instances of plants on a jittered grid, of which that share has a neighbour that overlaps."""
    random, instances = np.random.default_rng(seed), np.zeros((height, width), np.int32)
    rows, columns = np.indices(instances.shape) + 0.5
    centres = []
    for y, x in np.ndindex(height // (6 * radius), width // (6 * radius)):
        centre = 6 * radius * (np.array([y, x]) + random.uniform(0.4, 0.6, 2))
        centres.append(centre)
        if random.random() < touching:
            angle = random.uniform(0, 2 * np.pi)
            centres.append(centre + 1.6 * radius * np.array([np.sin(angle), np.cos(angle)]))
    for number, (y, x) in enumerate(centres, 1):
        instances[np.hypot(rows - y, columns - x) < radius * random.uniform(0.85, 1.1)] = number
    return instances


@dataclass(frozen=True)
class ArrayMaps(MapReader):
    @classmethod
    def of(cls, classes, confidence=0.8):
        classes = np.uint8(classes)
        return cls({"classes": classes, "confidence": np.float32(confidence + 0 * classes)})

    def classes(self, window):
        return self.datasets["classes"][window.slices]

    def band(self, name, window):
        return self.datasets[name][window.slices]
