"""Compare the uncertainty along tile borders with that of the same pixels under a shifted grid.

python tools/seams.py runs/peanut data/peanut/images/test --picture out/seams.png
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from photo_mosaic import lay_mosaic

import agriuq
from agriuq.reporting.figures import new_figure, save_png, show_uncertainty


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--picture", type=Path)
    parser.add_argument("--overlap", type=int)
    parser.add_argument("--side", type=int, default=1700, help="of the mosaic, roughly")
    arguments = parser.parse_args()

    predictor = agriuq.load(arguments.run, overlap=arguments.overlap)
    assert predictor.task == "segmentation", "give a segmentation run"
    tiling = predictor.settings.tiling
    stride = tiling.tile - tiling.overlap
    side, shift = tiling.tile + arguments.side // stride * stride, stride // 2
    mosaic = lay_mosaic(arguments.photos, side)
    inner = slice(shift, shift + side - stride)
    usual, shifted = predictor.predict(mosaic), predictor.predict(mosaic[inner, inner])

    spans, at = tiling.spans(side, 0, side), np.arange(side)[inner]
    lines = {
        "within 4 pixels of a tile's edge": np.abs(at[:, None] + 0.5 - np.ravel(spans)).min(1) < 4,
        "where tiles overlap": np.sum([(start <= at) & (at < stop) for start, stop in spans], 0)
        > 1,
    }
    bands = ["total", "epistemic"] if predictor.backend.has_epistemic else ["total"]
    maps = {band: (getattr(usual, band)[inner, inner], getattr(shifted, band)) for band in bands}
    pixels = {name: line[:, None] | line for name, line in lines.items()}
    pixels["all, as a control"] = np.ones((len(at), len(at)), bool)
    columns: list[tuple[Any, str]] = [(np.mean, band) for band in bands]
    columns.append((np.median, bands[-1]))
    print(f"{tiling}\n\n| pixels |", *(f"{of.__name__} {band} |" for of, band in columns))
    print("|---" * (1 + len(columns)) + "|")
    for name, chosen in pixels.items():
        pairs = [[float(of(values[chosen])) for values in maps[band]] for of, band in columns]
        print(f"| {name} | {' | '.join(f'{a / b - 1:+.1%}' for a, b in pairs)} |")

    if arguments.picture:
        with new_figure(14, 6.5 * len(bands)) as figure:
            rows = figure.subplots(len(bands), 2, squeeze=False)
            for row, (band, pair) in zip(rows, maps.items(), strict=True):
                top = float(np.percentile(pair[0], 99))
                for axes, values, grid in zip(row, pair, ("usual", "shifted"), strict=True):
                    show_uncertainty(axes, values, f"{band}, {grid} grid", top)
            save_png(figure, arguments.picture)


if __name__ == "__main__":
    main()
