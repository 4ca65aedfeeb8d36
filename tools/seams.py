"""Compare the uncertainty along tile borders with that of the same pixels under a shifted grid.

python tools/seams.py runs/peanut data/peanut/images/test --picture out/seams.png
"""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from photo_mosaic import lay_mosaic

import agriuq
from agriuq.reporting.figures import new_figure, save_png, show_uncertainty
from agriuq.uncertainty import Floats

MapPairs = Mapping[str, tuple[Floats, Floats]]
"""Each band's map of the same pixels under the usual tile grid and under the shifted one."""


def main() -> None:
    """Predict a mosaic under two sliding-window grids half a stride apart, and compare them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--picture", type=Path)
    parser.add_argument("--overlap", type=int)
    parser.add_argument("--side", type=int, default=1700, help="Make the mosaic about this wide.")
    arguments = parser.parse_args()

    predictor = agriuq.load(arguments.run, overlap=arguments.overlap)
    assert predictor.task == "segmentation", "give a segmentation run"
    tiling = predictor.settings.tiling
    stride = tiling.tile - tiling.overlap
    side = tiling.tile + arguments.side // stride * stride
    shift = stride // 2
    mosaic = lay_mosaic(arguments.photos, side)
    inner = slice(shift, shift + side - stride)
    usual = predictor.predict(mosaic)
    shifted = predictor.predict(mosaic[inner, inner])

    bands = ["total", "epistemic"] if predictor.backend.has_epistemic else ["total"]
    maps = {band: (getattr(usual, band)[inner, inner], getattr(shifted, band)) for band in bands}
    print(f"{tiling}\n")
    _print_changes(maps, _seam_masks(tiling.spans(side, 0, side), np.arange(side)[inner]))
    if arguments.picture:
        _save_picture(maps, arguments.picture)


def _seam_masks(
    spans: Sequence[tuple[int, int]], positions: NDArray[np.integer]
) -> dict[str, NDArray[np.bool_]]:
    """Return square masks of the pixels near tile edges, of those in overlaps, and of all.

    `spans` are the tiles' starts and stops, and `positions` the compared pixels, along either axis.
    """
    distance_to_edge = np.abs(positions[:, None] + 0.5 - np.ravel(spans)).min(1)
    tile_counts = np.sum([(start <= positions) & (positions < stop) for start, stop in spans], 0)
    lines = {
        "within 4 pixels of a tile's edge": distance_to_edge < 4,
        "where tiles overlap": tile_counts > 1,
    }
    masks = {name: line[:, None] | line for name, line in lines.items()}
    masks["all, as a control"] = np.ones((len(positions), len(positions)), bool)
    return masks


def _print_changes(maps: MapPairs, masks: Mapping[str, NDArray[np.bool_]]) -> None:
    """Print a table of the uncertainty in each mask, relative to that under the shifted grid."""
    bands = list(maps)
    columns: list[tuple[Any, str]] = [(np.mean, band) for band in bands]
    columns.append((np.median, bands[-1]))
    print("| pixels |", *(f"{statistic.__name__} {band} |" for statistic, band in columns))
    print("|---" * (1 + len(columns)) + "|")
    for name, mask in masks.items():
        changes = []
        for statistic, band in columns:
            usual, shifted = maps[band]
            ratio = float(statistic(usual[mask])) / float(statistic(shifted[mask]))
            changes.append(f"{ratio - 1:+.1%}")
        print(f"| {name} | {' | '.join(changes)} |")


def _save_picture(maps: MapPairs, path: Path) -> None:
    """Save each band's two maps side by side, on one colour scale."""
    with new_figure(14, 6.5 * len(maps)) as figure:
        rows = figure.subplots(len(maps), 2, squeeze=False)
        for row, (band, pair) in zip(rows, maps.items(), strict=True):
            top = float(np.percentile(pair[0], 99))
            for axes, values, grid in zip(row, pair, ("usual", "shifted"), strict=True):
                show_uncertainty(axes, values, f"{band}, {grid} grid", top)
        save_png(figure, path)


if __name__ == "__main__":
    main()
