"""Synthetic stands of plants in rows, as points."""

import numpy as np


def turned(points, degrees):
    angle = np.radians(degrees)
    return points @ np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])


def sow(
    rng,
    rows,
    plants,
    spacing=0.2,
    between=0.75,
    *,
    along=0.0,
    across=0.0,
    missing=0.0,
    doubled=0.0,
    bend=0.0,
    strays=0.0,
    staggered=True,
):
    """Return the plants `(n, 2)`, and each one's row, which is -1 for a stray between two rows.

    `along` and `across` are the jitter's σ, and `bend` is the sagitta over the rows' length.
    """
    row, place = np.indices((rows, plants)).reshape(2, -1)
    x = spacing * (place + staggered * rng.random(rows)[row]) + rng.normal(0, along, len(row))
    kept = rng.random(len(row)) >= missing
    row, x = row[kept], x[kept]
    twins = rng.random(len(row)) < doubled
    row = np.append(row, row[twins])
    x = np.append(x, x[twins] + spacing * rng.uniform(0.05, 0.3, twins.sum()))
    y = between * row + rng.normal(0, across, len(row))
    count, length = round(strays * len(row)), spacing * plants
    lanes = rng.integers(0, max(rows - 1, 1), count) + rng.uniform(0.4, 0.6, count)
    x, y = np.append(x, rng.uniform(0, length, count)), np.append(y, between * lanes)
    y += 4 * bend * x * (1 - x / length)
    return np.column_stack([x, y]), np.append(row, np.full(count, -1))
