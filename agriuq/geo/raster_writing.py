"""Writing a raster in pieces, in any order and by any process, and joining them into one file."""

import errno
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement

import numpy as np
import rasterio
import rasterio.shutil
from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError

from agriuq.config.schema import IGNORE, Colour
from agriuq.geo.raster_reading import open_gdal
from agriuq.geo.source import ImageSource, Pixels
from agriuq.geo.windows import STRIP_HEIGHT, Window

_TILES = {"tiled": True, "blockxsize": STRIP_HEIGHT, "blockysize": STRIP_HEIGHT}


def encode_piece(bands: Sequence[Pixels]) -> bytes:
    """Encode bands, each `(height, width)`, as the bytes of a tiled TIFF.

    The piece is temporary, so it is not compressed.
    """
    height, width = bands[0].shape
    dtype = bands[0].dtype
    nodata = IGNORE if dtype == np.uint8 else np.nan
    layout = {"interleave": "band", "sparse_ok": True, "nodata": nodata, **_TILES}
    layout["photometric"] = "minisblack"  # Or a fourth band of bytes is taken for alpha.
    layout["transform"] = rasterio.Affine.scale(2)  # Nothing reads it, but rasterio warns without.
    with rasterio.MemoryFile() as file:
        with file.open("GTiff", width, height, len(bands), dtype=dtype, **layout) as dataset:
            for number, band in enumerate(bands, 1):
                dataset.write(band[None], [number])
        return bytes(file.read())


def join_pieces(
    path: Path,
    pieces: Mapping[Window, Path],
    source: ImageSource,
    bands: Sequence[str],
    colours: Sequence[Colour] | None = None,
) -> None:
    """Join the pieces into one compressed raster on the source's grid.

    The result is a Cloud Optimized GeoTIFF (COG) if the source has a georeference, and a tiled TIFF
    otherwise. `bands` holds the band descriptions. With `colours`, the raster is a class map with
    that palette.
    """
    first = next(iter(pieces.values()))
    with _as_os_error(path), open_gdal(first) as piece:
        nodata = piece.nodata
        is_float = piece.dtypes[0] == "float32"
    vrt = first.with_name(f"{path.stem}.vrt")
    _write_vrt(vrt, pieces, source, len(bands), "Float32" if is_float else "Byte")
    options = {"compress": "deflate", "bigtiff": "if_safer", "num_threads": "all_cpus"}
    if colours:
        level, predictor = 6, 1
    else:
        level = 1  # Noisy floats come out hardly smaller at a higher compression level.
        predictor = 3 if is_float else 2
    # GDAL would spend half of its time on compressing a draft of the overviews. The option is in
    # its source but not its manual; without it, only the speed would change.
    settings = rasterio.Env(COG_TMP_COMPRESSION="NONE")
    with settings, _as_os_error(path), open_gdal(vrt, "r+") as whole:
        whole.descriptions = tuple(bands)
        whole.nodata = nodata
        if colours:
            whole.write_colormap(1, {index: (*rgb, 255) for index, rgb in enumerate(colours)})
        if source.georeference:
            _copy_georeference(whole, source)
            cog_options = {
                "resampling": "mode" if colours else "average",
                "predictor": "no" if colours else "yes",
            }
            rasterio.shutil.copy(whole, path, driver="COG", level=level, **cog_options, **options)
        else:
            tiff_options = {"zlevel": level, "predictor": predictor}
            rasterio.shutil.copy(whole, path, driver="GTiff", **_TILES, **tiff_options, **options)
    _require_every_block(path)


def _write_vrt(
    path: Path, pieces: Mapping[Window, Path], source: ImageSource, count: int, dtype: str
) -> None:
    """Write a VRT that puts each piece in its window. It must lie in the pieces' folder."""
    root = Element("VRTDataset", rasterXSize=str(source.width), rasterYSize=str(source.height))
    for number in map(str, range(1, count + 1)):
        band = SubElement(root, "VRTRasterBand", dataType=dtype, band=number)
        for window, file in pieces.items():
            piece = SubElement(band, "SimpleSource")
            SubElement(piece, "SourceFilename", relativeToVRT="1").text = file.name
            SubElement(piece, "SourceBand").text = number
            size = {"ySize": str(window.shape[0]), "xSize": str(window.shape[1])}
            SubElement(piece, "SrcRect", size, xOff="0", yOff="0")
            SubElement(piece, "DstRect", size, xOff=str(window.left), yOff=str(window.top))
    ElementTree(root).write(path)


def _copy_georeference(dataset: rasterio.io.DatasetWriter, source: ImageSource) -> None:
    georeference = dict(source.georeference)
    if "gcps" in georeference:
        georeference["gcps"] = georeference["gcps"], georeference.pop("crs") or rasterio.CRS()
    for name, value in georeference.items():
        if value is not None:
            setattr(dataset, name, value)


def _require_every_block(path: Path) -> None:
    """Read the file back, and raise `OSError` if a block is missing or damaged.

    GDAL only logs a write that fails in its threads or on closing, as on a full disk.
    """
    with _as_os_error(path), open_gdal(path) as dataset:
        for (row, column), window in dataset.block_windows(1):
            dataset.block_size(1, row, column)  # A block that is missing would read as nodata.
            dataset.read(1, window=window)


@contextmanager
def _as_os_error(path: Path) -> Iterator[None]:
    try:
        yield
    except (RasterioError, CPLE_BaseError, SystemError) as error:
        raise OSError(errno.EIO, "It could not be written whole", str(path)) from error
