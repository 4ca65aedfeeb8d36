"""That an interval which is written holds, and that the commands say why one is not."""

import math
import shutil
from dataclasses import replace

import numpy as np
import pytest
import rasterio
from scipy.special import expit

import agriuq
from agriuq.calibration.guarantee import load_errors
from agriuq.datasets.base import Example
from agriuq.demo.field import draw_field
from agriuq.geo.resampling import resize_image
from agriuq.mapping import mapper
from agriuq.run.saved_run import Run
from agriuq.shifts.table import apply_shift
from tests import tiny
from tests.field.test_plots import COVERS, ENDS, numbers, table
from tests.margins import largest_use

PHOTOS = [draw_field(80, 96, 4000 + seed) for seed in range(20)]
IMAGE, TRUTH = (
    np.vstack([np.hstack([photo[part] for photo in PHOTOS[n : n + 5]]) for n in range(0, 20, 5)])
    for part in (0, 1)
)
GRID = "--grid", "0.96x0.8"


def shifted(shift, severity):
    field = Example(IMAGE, TRUTH, np.ones(TRUTH.shape, bool), None)
    return apply_shift(field, shift, severity, np.random.default_rng(0)).pixels


def holding(rows):
    """Whether each of the intervals that are written holds."""
    return [
        float(row[f"{name}_cover_low"])
        <= np.mean(labels == label)
        <= float(row[f"{name}_cover_high"])
        for row, (_, labels) in zip(rows, PHOTOS, strict=True)
        for label, name in ((1, "crop"), (2, "weed"))
        if row["crop_cover_low"]
    ]


def is_tight(rows):
    """Whether some true cover lies well towards an end of the intervals that are written."""
    written = [number for number, row in enumerate(rows) if row["crop_cover_low"]]
    true = [np.bincount(PHOTOS[n][1].ravel(), minlength=3) / (80 * 96) for n in written]
    ends = ([numbers(rows[n], [c + end for c in COVERS]) for n in written] for end in ENDS)
    return largest_use(true, *ends) > 0.5


def evidence_of(file, window=np.s_[:, :]):
    """Each class's mean probability, and the scale of its error."""
    p = expit((tiny.read_raster(file)[:, *window] - 127.0) / 10)
    total = p.sum()
    return p.sum((1, 2)) / total, (p * (1 - p)).sum((1, 2)) / total + 1e-4


def test_a_plot_of_an_images_size_gets_the_conformal_interval(assured, validation, tmp_path):
    scores = []
    agriuq.predict(assured, validation / "images/val", tmp_path / "val")
    for mask in sorted(validation.glob("masks/val/*.png")):
        centre, scale = evidence_of(tmp_path / f"val/{mask.stem}_evidence.tif")
        labels = tiny.read_raster(mask).ravel()
        scores.append(np.abs(np.bincount(labels, minlength=3) / labels.size - centre) / scale)
    quantiles = np.sort(scores, 0)[math.ceil(0.9 * (len(scores) + 1)) - 1]
    rows = table(assured, tiny.write_raster(tmp_path / "f.tif", IMAGE), tmp_path, *GRID)
    assert sum(not row["flags"] for row in rows) >= 18
    for row, (y, x) in zip(rows, np.ndindex(4, 5), strict=True):
        if row["flags"]:
            continue
        plot = np.s_[80 * y : 80 * (y + 1), 96 * x : 96 * (x + 1)]
        centre, scale = evidence_of(tmp_path / "f_evidence.tif", plot)
        low, cover, high = (
            numbers(row, [c + end for c in COVERS]) for end in ("_low", "", "_high")
        )
        # Light may widen an interval by a tenth without a flag.
        for found, side in ((low, -1), (high, 1)):
            ends = [(centre + side * f * quantiles * scale).clip(0, 1) for f in (0.999, 1.101)]
            least, most = np.maximum(side * np.array(ends), side * np.array(cover))
            assert (least - 1e-6 <= side * np.array(found)).all()
            assert (side * np.array(found) <= most + 1e-6).all()


@pytest.mark.parametrize(
    ("image", "least_written"),
    [
        (IMAGE, 0.9),
        (np.uint8(IMAGE * [0.93, 1.07, 0.93]), 0.8),
        (np.uint8(IMAGE * [0.9, 0.87, 0.82]), 0.8),
        (np.uint8(IMAGE * [0.75, 0.7, 0.62]), 0),
        (shifted("motion_blur", 2), 0),
        (shifted("shadows", 3), 0),
        (shifted("jpeg", 3), 0),
    ],
    ids=["clean", "green", "afternoon", "evening", "motion", "shadows", "jpeg"],
)
def test_the_intervals_that_are_written_hold(assured, tmp_path, image, least_written):
    rows = table(assured, tiny.write_raster(tmp_path / "f.tif", image), tmp_path, *GRID)
    holds = holding(rows)
    assert len(holds) >= least_written * 40 and sum(holds) >= 0.85 * len(holds)
    assert not holds or is_tight(rows)
    assert all(row["flags"] for row in rows if not row["crop_cover_low"])


@pytest.mark.parametrize(
    ("shift", "flag"), [("blur", "blur"), ("darker", "light"), ("saturation", "colour")]
)
def test_no_command_promises_anything_on_a_broken_flight(assured, tmp_path, shift, flag):
    mosaic = tiny.write_raster(tmp_path / "f.tif", shifted(shift, 5))
    spraying = "--class", "weed", "--cell", 0.16, "--miss", 0.2
    commands = {"predict": (), "plots": GRID, "spray": spraying}
    if shift == "saturation":  # Most of this one is novel.
        said = tiny.cli(
            "spray", assured, mosaic, *commands.pop("spray"), "--out", tmp_path, expect=2
        )
        assert "no prescription is written" in said.err and not list(tmp_path.glob("f_spray*"))
    for command, options in commands.items():
        said = tiny.cli(command, assured, mosaic, *options, "--out", tmp_path).out
        assert f"({flag})" in said and "check windows of this flight" in said
        assert "90% of" not in said and "at most" not in said
    summary = tiny.read_json(tmp_path / "f_summary.json")
    assert summary["cover"]["soil"] is not None and summary["cover_low"] is None
    assert flag in summary["flags"]
    if "spray" in commands:
        figures = tiny.read_json(tmp_path / "f_spray.json")
        assert flag in figures["flags"] and not figures["guaranteed"]
    for row in tiny.read_csv(tmp_path / "f_plots.csv"):
        assert row["crop_cover"] and not row["crop_cover_high"] and flag in row["flags"].split()
    for page in commands.keys() - {"predict"}:
        assert "check windows of this flight" in (tmp_path / f"f_{page}.html").read_text("utf-8")


def test_a_change_that_cost_something_on_val_widens_the_intervals(assured, tmp_path, monkeypatch):
    errors, widths = load_errors(agriuq.load(assured)), {}
    mosaic = tiny.write_raster(tmp_path / "f.tif", np.uint8(0.65 * IMAGE))
    for drift in (0, 3):
        tried = errors.tolerance
        tried = replace(tried, losses=0 * tried.losses, scales=0 * tried.scales + 1)
        stored = replace(errors, tolerance=replace(tried, drifts=0 * tried.drifts + drift))
        monkeypatch.setattr(mapper, "load_errors", lambda _, stored=stored: stored)
        said = tiny.cli("plots", assured, mosaic, *GRID, "--out", tmp_path).out
        rows = [row for row in tiny.read_csv(tmp_path / "f_plots.csv") if row["crop_cover_low"]]
        widths[drift] = [float(r["crop_cover_high"]) - float(r["crop_cover_low"]) for r in rows]
        assert {row["flags"] for row in rows} == {"light widened" if drift else ""}
        assert "90% of" in said and "Most plots are flagged" not in said
    assert np.greater(widths[3], widths[0]).all()


def test_an_old_calibration_uses_what_it_has(assured, tmp_path, monkeypatch):
    older = replace(load_errors(agriuq.load(assured)), tolerance=None)
    monkeypatch.setattr(mapper, "load_errors", lambda _: older)
    run = shutil.copytree(assured, tmp_path / "run")
    Run.open(run).updated(ground_resolution=0.01).save()
    mosaic = tiny.write_raster(tmp_path / "f.tif", IMAGE)
    said = tiny.cli("plots", run, mosaic, *GRID, "--out", tmp_path).out
    assert "has not tried other light" in said
    assert len(holding(tiny.read_csv(tmp_path / "f_plots.csv"))) >= 36
    coarser = tiny.PLACE["transform"] @ rasterio.Affine.scale(4)
    tiny.write_raster(mosaic, resize_image(IMAGE, (80, 120)), transform=coarser)
    rows = table(run, mosaic, tmp_path, *GRID)
    assert not holding(rows) and all("resolution" in row["flags"] for row in rows)


def test_plots_that_slip_through_in_a_foreign_flight_lose_their_intervals(assured, tmp_path):
    image = IMAGE.copy()
    image[:, 96:] = np.where((TRUTH == 0)[..., None], np.uint8([72, 140, 66]), IMAGE)[:, 96:]
    rows = table(assured, tiny.write_raster(tmp_path / "f.tif", image), tmp_path, *GRID)
    assert not holding(rows) and all("cover" in row["flags"] for row in rows[1::5])


def test_a_summary_of_a_release_that_kept_every_interval_is_not_reused(assured, tmp_path):
    mosaic = tiny.write_raster(tmp_path / "f.tif", PHOTOS[0][0])
    (summary,) = agriuq.predict(assured, mosaic, tmp_path)
    file = tmp_path / "f_summary.json"
    file.write_text(file.read_text().replace('"revision"', '"unknown"'))
    assert "Reusing" not in tiny.cli("predict", assured, mosaic, "--out", tmp_path).err
    assert tiny.read_json(file) == summary


def striped(pixels):
    return np.uint8(
        (pixels * np.resize([1.5, 1.5, 0.5, 0.5], pixels.shape[1])[:, None]).clip(0, 255)
    )


@pytest.mark.parametrize("change", [striped, np.invert])
def test_labels_of_a_novel_flight_bring_its_intervals_back(assured, tmp_path, change):
    """The model still maps the striped flight. It fails on the other, whose intervals say so."""
    for number in range(24):
        pixels, labels = draw_field(80, 96, 6000 + number)
        tiny.save(tmp_path / f"data/images/val/new_{number}.png", change(pixels))
        tiny.save(tmp_path / f"data/masks/val/new_{number}.png", labels)
    run, mosaic = shutil.copytree(assured, tmp_path / "run"), tmp_path / "f.tif"
    before = table(run, tiny.write_raster(mosaic, change(IMAGE)), tmp_path, *GRID)
    assert not holding(before) and all("novel" in row["flags"] for row in before)
    agriuq.calibrate(run, overrides={"data.root": tmp_path / "data"})
    rows = table(run, mosaic, tmp_path, *GRID)
    assert len(holding(rows)) >= 36 and np.mean(holding(rows)) >= 0.85
    assert change is np.invert or is_tight(rows)
