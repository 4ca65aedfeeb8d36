"""A synthetic stand of seedlings in rows with a click on each, and a tiny run that counts it."""

import cv2
import numpy as np

from agriuq.config.parsing import assign
from agriuq.methods.defaults import resolve
from tests import tiny

SPACING, ROW_SPACING = 24, 48
SPLITS = {"train": 6, "val": 10, "test": 3}


def draw_seedlings(shape, points, seed=0):
    """An RGB image of soil with a green disc on each point, whose x and y start at its corner."""
    random = np.random.default_rng(seed)
    image = np.uint8(np.array([128, 102, 76]) * (1 + 0.06 * random.standard_normal((*shape, 1))))
    for x, y in points:
        centre = round(16 * (x - 0.5)), round(16 * (y - 0.5))
        cv2.circle(image, centre, 16 * 5, (60, 150, 60), -1, cv2.LINE_AA, shift=4)
    return image


def draw_stand(height, width, seed):
    """An image and its points `(plants, 2)`. One seed in seven has not come up."""
    random = np.random.default_rng(seed)
    xs, ys = np.meshgrid(
        np.arange(SPACING / 2, width - 6, SPACING), np.arange(20, height - 6, ROW_SPACING)
    )
    points = np.column_stack([xs.ravel(), ys.ravel()]) + random.uniform(-3, 3, (xs.size, 2))
    points = points[random.random(len(points)) > 1 / 7].round(2)
    return draw_seedlings((height, width), points, seed), points


def write_points(path, points):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(path, points, "%g", ",", header="x,y", comments="")


def write_dataset(root, splits=SPLITS, size=(96, 144)):
    """`splits` gives the number of photos in each folder; "" is no folder."""
    seeds = iter(range(1000))
    for split, count in splits.items():
        for _ in range(count):
            image, points = draw_stand(*size, seed := next(seeds))
            tiny.save(root / "images" / split / f"{seed:03}.png", image)
            write_points(root / "points" / split / f"{seed:03}.csv", points)
    return root


def settings(root, model, *assignments):
    base = {
        "data": {"root": str(root), "points": "points", "ground_resolution": 0.01, "scale": 1},
        "model": model,
        "method": {"members": 2, "policies": ["basic"]},
        "train": {"steps": 6, "crop": 48, "batch_size": 4, "precision": "fp32", "head_lr": 0.03},
        "predict": {"tile": 96},
    }
    return assign(base, assignments)


def config(root, model, *assignments):
    return resolve(settings(root, model, *assignments))
