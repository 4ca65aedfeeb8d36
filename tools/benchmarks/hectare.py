"""Benchmarks on a real orthomosaic, repeated by a VRT to the size of a field."""

import math
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement

import numpy as np
import rasterio
import rasterio.shutil
import torch
from torch import Tensor, nn

from agriuq.config.schema import ModelConfig
from agriuq.inference.compiled.compiler import trace_graph
from agriuq.inference.compiled.runtime import open_session
from agriuq.inference.loading import load
from agriuq.models.base import Model
from agriuq.models.families import build_model
from agriuq.run.saved_run import Run
from agriuq.threads import map_ahead, thread_count
from benchmarks.commands import AGRIUQ, Cost, folder_bytes, measure, measure_predict, train_briefly
from benchmarks.fields import OVERLAP, PEER_SCRIPT, TILE, save_for_peers
from benchmarks.timing import print_table


def hectare(
    teacher: Path,
    student: Path,
    mosaic: Path,
    megapixels: float = 200,
    part: float = 8,
    python: Path = Path(sys.executable),
) -> None:
    """Time the student on a large field, against MONAI, its teacher and its own limits.

    MONAI and the ensembles map only a --part of that many megapixels, and their start-up is
    subtracted. The student's is not. The interpreter that --python names must have MONAI.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        field, piece, speck = (
            repeat_as_cog(mosaic, folder / title / "field.tif", size)
            for title, size in (("field", megapixels), ("part", part), ("speck", 0.01))
        )

        def without_start_up(job: Callable[[Path], Cost]) -> tuple[float, float]:
            job(speck)  # This compiles the graph, and warms the file cache.
            cost = job(piece)
            return (cost.seconds - job(speck).seconds) / part, cost.peak_gb

        rows = {
            "MONAI with a ResNet-18 U-Net, classes alone": without_start_up(_monai(folder, python)),
            "the ensemble in float32": without_start_up(
                lambda path: measure_predict(teacher, path, "--precision", "fp32")
            ),
            "the ensemble": without_start_up(partial(measure_predict, teacher)),
        }
        measure_predict(student, speck)
        cost = measure_predict(student, field, "--compact")
        size = folder_bytes(field.with_name("maps"))
        rows["the student, with --compact"] = cost.seconds / megapixels, cost.peak_gb
        rows["its bare network"] = _bare_network(student), math.nan
        rows["the bare reading, on one core"] = _bare_reading(field) / megapixels, math.nan
    baseline, _ = next(iter(rows.values()))
    lines = (
        f"{title} | {seconds:.3f} | {baseline / seconds:.1f} | {gb:.2f}".replace("nan", "")
        for title, (seconds, gb) in rows.items()
    )
    print_table("| seconds a megapixel | times MONAI's speed | peak GB", lines)
    pixels = 1e6 * megapixels
    print(
        f"\nThe student took {cost.seconds:.0f} s. Its maps take {size / pixels:.2f} bytes a "
        f"pixel, and took {cost.peak_disk_bytes / pixels:.2f} on the way."
    )


def trial(student: Path, mosaic: Path, megapixels: float = 900, plots: int = 2000) -> None:
    """Time the plot table, with counts, and spray and scout, against the student's predict."""
    with tempfile.TemporaryDirectory() as name:
        field = repeat(mosaic, Path(name, "field.vrt"), megapixels)
        measure_predict(student, repeat(mosaic, Path(name, "speck/field.vrt"), 0.01))
        costs = {"predict --compact": measure_predict(student, field, "--compact")}
        files = student.absolute(), field, _lay_plots(field, plots), "--out", Path(name, "maps")
        names = Run.open(student).class_names
        crop, target = names[1], names[-1]
        costs[f"then plots --count {crop}"] = measure(*AGRIUQ, "plots", *files, "--count", crop)
        for command, *options in (("spray", "--class", target, "--cell", "0.5"), ("scout",)):
            arguments = student.absolute(), field, "--out", Path(name, "maps"), *options
            costs[" ".join(["then", command, *options])] = measure(*AGRIUQ, command, *arguments)
        page = max(file.stat().st_size for file in Path(name, "maps").glob("*.html"))
    baseline = costs["predict --compact"].seconds
    print_table(
        "| seconds | share of predict's | peak GB",
        (
            f"{t} | {c.seconds:.0f} | {c.seconds / baseline:.2f} | {c.peak_gb:.2f}"
            for t, c in costs.items()
        ),
    )
    print(f"\nThe largest page takes {page / 1e6:.1f} MB.")


def table(
    run: Path, mosaic: Path, before: Path, megapixels: float = 1111, plots: int = 2000
) -> None:
    """Time plots --count on a copy of RUN, which has no student yet, and on a next flight.

    The baseline is the agriuq in the checkout BEFORE. It maps a tenth of the field, and its time
    beyond the start-up is multiplied by ten.
    """
    with tempfile.TemporaryDirectory() as name:
        copy = shutil.copytree(run, Path(name, "run"))
        whole, tenth, speck = (
            repeat_as_cog(mosaic, Path(name, title, "field.tif"), share * megapixels)
            for title, share in (("whole", 1), ("tenth", 0.1), ("speck", 1e-4))
        )
        layouts = {f: _lay_plots(f, n) for f, n in ((whole, plots), (tenth, plots // 10))}
        layouts[speck] = _lay_plots(speck, 50)

        def cost(field: Path, *options: str, prefix: Sequence[str] = ()) -> tuple[Cost, int]:
            out = field.with_name("maps")
            files = copy, field, layouts[field], "--out", out
            counted = "--count", Run.open(run).class_names[1]
            found = measure(*prefix, *AGRIUQ, "plots", *files, *counted, *options, out=out)
            size = folder_bytes(out)
            shutil.rmtree(out)
            return found, size

        earlier = "env", f"PYTHONPATH={before.absolute()}"
        for prefix in ((), earlier):
            cost(speck, prefix=prefix)  # This compiles the ensemble's graph.
        start_up = cost(speck, prefix=earlier)[0].seconds
        part, size = cost(tenth, prefix=earlier)
        baseline = start_up + 10 * (part.seconds - start_up)
        rows = {
            "before, from a tenth": (
                Cost(baseline, part.peak_gb, 10 * part.peak_disk_bytes),
                10 * size,
            ),
            "the first flight, with distilling": cost(whole),
            "the next flight": cost(whole),
            "a tenth of that flight": cost(tenth, "--student=always"),
        }
    print_table(
        "| seconds | share of before | peak GB | GB on disk | on the way",
        (
            f"{title} | {c.seconds:.0f} | {c.seconds / baseline:.3f} | {c.peak_gb:.2f} | "
            f"{size / 1e9:.1f} | {c.peak_disk_bytes / 1e9:.1f}"
            for title, (c, size) in rows.items()
        ),
    )


def _lay_plots(field: Path, plots: int) -> Path:
    """Write about that many plots that fill a field, and return their file."""
    with rasterio.open(field) as source:
        left, bottom, right, top = source.bounds
    corners = ",".join(map(str, (left, top, right, top, right, bottom, left, bottom)))
    rows, file = round(math.sqrt(1.25 * plots)), field.with_name("plots.gpkg")
    layout = "--corners", corners, "--rows", rows, "--ranges", round(plots / rows)
    measure(*AGRIUQ, "layout", field, *layout, "--out", file)
    return file


def busy(config: Path, student: Path, mosaic: Path, steps: int = 30) -> None:
    """Time training and prediction alone, and beside one process that keeps a core busy."""
    with tempfile.TemporaryDirectory() as name:
        field = repeat(mosaic, Path(name, "field.vrt"), 30)
        speck = repeat(mosaic, Path(name, "speck.vrt"), 2)
        jobs: dict[str, Callable[[], float]] = {
            f"{steps} training steps": lambda: (
                train_briefly(config, Path(name, "run"), steps).step_seconds
            ),
            "predict": lambda: measure_predict(student, field, "--compact").seconds,
            "predict --backend torch": lambda: (
                measure_predict(student, speck, "--backend", "torch").seconds
            ),
        }
        measure_predict(student, speck)
        alone = [job() for job in jobs.values()]
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
            try:
                beside = [job() for job in jobs.values()]
            finally:
                neighbour.kill()
    rows = zip(jobs, alone, beside, strict=True)
    print_table(
        "| seconds alone | beside it | ratio",
        (f"{t} | {a:.1f} | {b:.1f} | {b / a:.1f}" for t, a, b in rows),
    )


def repeat(mosaic: Path, path: Path, megapixels: float) -> Path:
    """Write a square VRT of that size, which repeats an 8-bit RGB mosaic, and return its path."""
    side = round(1000 * megapixels**0.5)
    with rasterio.open(mosaic) as source:
        height, width = source.shape
        root = Element("VRTDataset", rasterXSize=str(side), rasterYSize=str(side))
        SubElement(root, "SRS").text = source.crs.to_wkt()
        SubElement(root, "GeoTransform").text = ",".join(map(str, source.transform.to_gdal()))
    size = {"xSize": str(width), "ySize": str(height)}
    for number, colour in enumerate(("Red", "Green", "Blue"), 1):
        band = SubElement(root, "VRTRasterBand", dataType="Byte", band=str(number))
        SubElement(band, "ColorInterp").text = colour
        for top, left in product(range(0, side, height), range(0, side, width)):
            copy = SubElement(band, "SimpleSource")
            SubElement(copy, "SourceFilename").text = str(mosaic.absolute())
            SubElement(copy, "SourceBand").text = str(number)
            SubElement(copy, "SrcRect", size, xOff="0", yOff="0")
            SubElement(copy, "DstRect", size, xOff=str(left), yOff=str(top))
    path.parent.mkdir(exist_ok=True)
    ElementTree(root).write(path)
    return path


def repeat_as_cog(mosaic: Path, path: Path, megapixels: float) -> Path:
    """Write the same field as a cloud-optimised GeoTIFF in JPEG, as orthomosaics are exported."""
    virtual = repeat(mosaic, path.with_suffix(".vrt"), megapixels)
    options = {"compress": "jpeg", "quality": 90, "overview_resampling": "nearest"}
    rasterio.shutil.copy(virtual, path, driver="COG", num_threads="all_cpus", **options)
    return path


class BareNetwork(nn.Module):
    """A model's convolutions alone: from a tile to its logits, at half size."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        """Return the logits of images `(1, bands, height, width)`."""
        return self.model.decode(self.model.features(images))


def _bare_network(student: Path, tiles: int = 400) -> float:
    """Return the seconds a megapixel of the student's network, on tiles that do not overlap."""
    predictor = load(student, backend="torch", precision="fp32", device="cpu")
    images = torch.rand(1, 3, *2 * [predictor.settings.tile])
    graph = trace_graph(BareNetwork(predictor.ensemble.members[0]), {"x": images}, ["y"], {})
    run = partial(open_session(graph.SerializeToString()).run, None)
    inputs = tiles * [{"x": images.numpy()}]
    run(inputs[0])
    began = time.perf_counter()
    for _ in map_ahead(run, inputs, thread_count()):
        pass
    return (time.perf_counter() - began) / (tiles * images[0, 0].numel() / 1e6)


def _bare_reading(field: Path) -> float:
    """Return the seconds that GDAL takes to decode a raster."""
    began = time.perf_counter()
    with rasterio.open(field) as source:
        for top in range(0, source.height, 512):
            np.asarray(
                source.read(window=((top, min(top + 512, source.height)), (0, source.width)))
            )
    return time.perf_counter() - began


def _monai(folder: Path, python: Path) -> Callable[[Path], Cost]:
    """Return MONAI's job. Its U-Net has random weights, which are as fast as trained ones."""
    weights = folder / "unet.safetensors"
    save_for_peers(build_model(ModelConfig(family="smp"), 3), weights)
    command = python.absolute(), PEER_SCRIPT, "monai", weights
    return lambda path: measure(*command, path, folder / "monai.tif", TILE, OVERLAP)
