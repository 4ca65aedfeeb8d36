"""The body of `agriuq scout`: a walk through an orthomosaic, or the photos to label next."""

from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image

from agriuq.calibration.conformal import Doubles
from agriuq.errors import UserError
from agriuq.field.cells import CellGrid
from agriuq.field.orthomosaic import MapCache, Orthomosaic
from agriuq.field.outputs import OutputJob, ReportedRows, publishing_outputs
from agriuq.field.page import FieldPage
from agriuq.field.scout.drafts import write_draft, write_point_draft
from agriuq.field.scout.page import coordinates, embed_stop, picture_of, walk_scene
from agriuq.field.scout.ranking import ScoutCandidates
from agriuq.field.viewer.scene import BaseMap
from agriuq.files import path_from, write_bytes, write_csv
from agriuq.geo.grid import WGS84, GeoGrid
from agriuq.geo.images import open_image
from agriuq.geo.vector_writing import as_column, as_rows, write_gpx, write_layer
from agriuq.geo.windows import Window
from agriuq.mapping.inputs import find_inputs
from agriuq.progress import track

DRAFTS = "to_label"
_SIDE, _MAX_PLACES = 64, 1_000_000


def scout_orthomosaic(orthomosaic: Orthomosaic, count: int, metres: float | None) -> ReportedRows:
    """Plan a walk through the `count` most informative places, and return its stops.

    Places are squares of `metres` a side, or of a default size in pixels. This writes
    `<stem>_scout` as GeoJSON, GPX and HTML, and a picture of each place.
    """
    grid = orthomosaic.require_grid("a walk")
    name = f"{orthomosaic.stem}_scout"
    cells = _places(grid, metres)
    run, job = orthomosaic.predictor.run, OutputJob.of("a walk", name)
    with (
        publishing_outputs(orthomosaic.out, name, (".geojson", ".gpx"), job) as folder,
        orthomosaic.maps() as (maps, summary),
    ):
        candidates = ScoutCandidates.read(maps, cells, len(run.class_names), "Looking for places")
        spots = np.indices(cells.shape).reshape(2, -1).T
        # A sliver at the border is weighed as a whole place, so that a few pixels cannot win.
        areas = np.full(cells.count, np.prod(cells.size))
        chosen = np.array(candidates.choose(count, areas, spots))
        if not len(chosen):
            raise UserError(
                f"Every pixel of {orthomosaic.path} is nodata. Export the orthomosaic again."
            )
        if len(chosen) < count:
            orthomosaic.note(
                f"The orthomosaic has only {len(chosen)} places. Give a smaller --size for more."
            )
        boxes = shapely.clip_by_rect(cells.boxes(*spots[chosen].T), 0, 0, *maps.shape[::-1])
        positions = shapely.get_coordinates(grid.to_crs(shapely.centroid(boxes), grid.metric_crs))
        order = short_walk(positions)
        chosen, boxes, positions = chosen[order], boxes[order], positions[order]
        pictures = [f"{name}_{number:02}.jpg" for number in range(1, len(chosen) + 1)]
        uris = []
        with open_image(
            orthomosaic.path, summary.bands, orthomosaic.predictor.input_spec, summary.nodata
        ) as source:
            for box, file in zip(boxes, pictures, strict=True):
                left, top, right, bottom = (round(edge) for edge in box.bounds)
                picture = picture_of(source, maps, Window(top, left, bottom, right), run)
                Image.fromarray(picture).save(folder / file, quality=90)
                uris.append(embed_stop(picture, len(chosen)))
        columns = {"order": as_column(range(1, len(chosen) + 1)), "rank": as_column(order + 1)}
        columns |= candidates.columns(chosen.tolist(), run.class_names)
        columns["picture"] = as_column(pictures, object)
        points = grid.to_crs(shapely.centroid(boxes), WGS84)
        write_layer(folder / f"{name}.geojson", points, WGS84, columns, "Point")
        write_gpx(folder / f"{name}.gpx", points, columns["reason"].tolist())
        length = np.linalg.norm(np.diff(positions, axis=0), axis=1).sum()
        side = float(cells.size[0] * grid.pixel_size[0])
        findings = [
            f"A walk of {length:,.0f} m with {len(chosen)} stops. At each, look at a square of "
            f"ground {side:.2g} m wide."
        ]
        stops = [
            (f"Stop {row['order']}", coordinates(point), row["reason"], uri)
            for row, point, uri in zip(as_rows(columns), points, uris, strict=True)
        ]
        walk = walk_scene(BaseMap.of(orthomosaic, maps, summary), boxes, points, columns)
        page = FieldPage.of(orthomosaic, folder / f"{name}.html", findings)
        page.write("scout", [walk], stops=stops)
    columns["longitude"], columns["latitude"] = map(as_column, shapely.get_coordinates(points).T)
    return ReportedRows(columns, orthomosaic.out / f"{name}.gpx", findings)


def scout_photos(map_cache: MapCache, source: Path, count: int) -> ReportedRows:
    """Rank a folder's photos for labelling, and return the ranking.

    `scout.csv` ranks them all. The best `count` are copied to `to_label/`, each with a LabelMe
    draft. An existing draft is kept, because it may hold corrections.
    """
    out = map_cache.mapper.out
    drafts = out / DRAFTS
    photos = [p for p in find_inputs([source]) if drafts.resolve() not in p.resolve().parents]
    if not photos:
        raise UserError(f"{source} holds only drafts. Give the folder of unlabelled photos.")
    map_cache.mapper = map_cache.choose(map_cache.mapper, photos, None)
    predictor = map_cache.mapper.predictor
    names = predictor.class_names
    job = OutputJob.of(f"the photos in {source.resolve().name}", path_from(out, source.resolve()))
    with publishing_outputs(out, "scout", [".csv"], job) as folder:
        summaries = map_cache.summaries(photos)
        stems = list(summaries)
        parts = []
        for stem in track("Ranking", stems):
            with map_cache.reading(stem, summaries[stem]) as maps:
                whole_photo = CellGrid(maps.shape, maps.shape)
                parts.append(ScoutCandidates.read(maps, whole_photo, len(names)))
        candidates = ScoutCandidates.join(parts)
        ranked = candidates.choose(len(photos), candidates.pixels)
        if not ranked:
            raise UserError(f"Every pixel in {source} is nodata. Export the photos again.")
        files = as_column([photos[index].as_posix() for index in ranked], object)
        columns = {"rank": as_column(range(1, len(ranked) + 1)), "file": files}
        columns |= candidates.columns(ranked, names)
        rows = as_rows(columns)
        write_csv(folder / "scout.csv", rows)
        stops, notes = [], []
        for index, row in zip(ranked[:count], rows, strict=False):
            photo, stem = photos[index], stems[index]
            summary = summaries[stem]
            with (
                map_cache.reading(stem, summary) as maps,
                open_image(photo, summary.bands, predictor.input_spec, summary.nodata) as image,
            ):
                picture = picture_of(image, maps, image.whole, predictor.run)
                picture_uri = embed_stop(picture, min(count, len(ranked)))
                stops.append((f"{row['rank']}. {photo.name}", "", row["reason"], picture_uri))
                draft = drafts / f"{stem}.json"
                if draft.exists():
                    notes.append(f"{draft} was there already, and is left as it is.")
                    continue
                copy = drafts / f"{stem}{photo.suffix}"
                write_bytes(copy, photo.read_bytes())
                if predictor.run.manifest.has_cover:
                    write_draft(draft, copy.name, maps.classes(image.whole), names)
                else:
                    write_point_draft(draft, copy.name, maps, predictor, summary.scale)
        findings = [
            f"The best {len(stops)} of {len(ranked)} photos are in {drafts}, for LabelMe. "
            "Their shapes are model-labelled: correct them before you train on them."
        ]
        page = FieldPage(
            folder / "scout.html", source.resolve().name, predictor.run, notes, findings
        )
        page.write("scout", [], stops=stops)
    return ReportedRows(columns, out / "scout.csv", [*notes, *findings])


def _places(grid: GeoGrid, metres: float | None) -> CellGrid:
    """Return the grid of candidate places, of `metres` a side or else of a default size."""
    raster = grid.height, grid.width
    default_side = max(_SIDE, 2 * np.sqrt(np.prod(raster, dtype=float) / _MAX_PLACES).round())
    cells = CellGrid.of(raster, metres / grid.pixel_size if metres else np.full(2, default_side))
    if min(cells.size) < 4 or cells.count > _MAX_PLACES:
        size = f"--size {metres:g}" if metres else "The default --size"
        raise UserError(
            f"{size} gives places of under 4 pixels, or over {_MAX_PLACES:,} of them. "
            "Give a larger one."
        )
    return cells


def short_walk(points: Doubles) -> NDArray[np.int64]:
    """Return the order `(points,)` of a short open path through the points `(points, 2)`.

    This is a travelling salesman heuristic: nearest neighbours first, and then 2-opt until no
    reversal shortens the path.
    """
    count = len(points)
    # One more point, at no distance from any, turns the path into a tour.
    distances = np.pad(np.linalg.norm(points[:, None] - points, axis=2), (0, 1))
    walk = [int(distances.sum(1).argmax())]
    while len(walk) < count:
        unvisited = np.setdiff1d(np.arange(count), walk)
        walk.append(int(unvisited[distances[walk[-1], unvisited].argmin()]))
    tour = np.array([count, *walk, count])
    while True:
        starts, ends = tour[:-1], tour[1:]
        legs = distances[starts, ends]
        gains = (
            legs[:, None] + legs - distances[np.ix_(starts, starts)] - distances[np.ix_(ends, ends)]
        )
        gains = np.triu(gains, 2)
        first, last = np.unravel_index(gains.argmax(), gains.shape)
        if gains[first, last] < 1e-9:
            return tour[1:-1]
        tour[first + 1 : last + 1] = tour[last:first:-1].copy()
