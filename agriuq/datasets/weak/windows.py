"""Reading check windows: small random areas that a person labels completely.

In a *cover window* every pixel gets its class, and in a *count window* every plant gets a dot. On
an orthomosaic each kind is a GeoPackage with two layers. On photos both are a folder of cut-outs,
each with a labelme file.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import rasterio.features
import scipy
import shapely
from numpy.typing import NDArray

from agriuq.config.schema import IGNORE, DataConfig
from agriuq.datasets.base import UNSPLIT, Dataset, Labels, Sample, SampleLabels, expand_path
from agriuq.datasets.formats.annotations import ImageAnnotation, ImageFinder, build_dataset
from agriuq.datasets.formats.class_names import (
    ClassMapping,
    is_background,
    map_classes,
    normalise_name,
    with_classes,
)
from agriuq.datasets.formats.geo import Rasteriser
from agriuq.datasets.formats.geo_layers import (
    WINDOW_LAYERS,
    class_names,
    column_texts,
    find_orthomosaic,
    usual_column,
)
from agriuq.datasets.formats.label_files import expecting, read_json
from agriuq.datasets.formats.labelme import is_labelme, read_annotation
from agriuq.datasets.instances import CROWD, Instances
from agriuq.datasets.weak.blocks import FieldImage
from agriuq.datasets.weak.clicks import Dot, labelme_dots, positions, read_dot_layer
from agriuq.datasets.weak.flight_record import FlightRecord
from agriuq.datasets.weak.strokes import WINDOW_SOURCE
from agriuq.digests import bytes_digest
from agriuq.errors import UserError, abbreviate
from agriuq.geo.flight import PixelSample
from agriuq.geo.grid import Shapes, window_box, window_transform
from agriuq.geo.images import list_files, open_raster
from agriuq.geo.vector_reading import (
    PolygonFeatures,
    VectorLayer,
    VectorTable,
    list_layers,
    on_grid,
    read_layer,
)
from agriuq.geo.windows import Window

CHECKED, DRAFTED, NUMBER, MOSAIC = "checked", "drafted", "window", "mosaic"
"""The columns of the windows' layer. `checked` is also the flag of a window's labelme file."""
DRAFT_DIGEST = "draft_digest"
IS_COUNT = "is_count"
"""The key by which the labelme file of a count window says that it is one."""
_COUNTS_ENDING = ".counts.gpkg"
_YES = ("true", "1", "-1", "yes", "y", "x", "ok", "t", CHECKED)
_NO = ("", "false", "0", "no", "n", "f")


@dataclass(frozen=True)
class CheckWindow:
    """Where a check window lies, and how far its labelling has come."""

    number: int
    """Its number among the windows of its kind, or 0 for the ground of another flight's."""
    image: str
    """The name of the `FieldImage` that it lies on."""
    window: Window
    checked: bool = False
    """Whether a person has confirmed that its labels are complete."""
    drafted: bool = False
    """Whether it has been given a model's labels to correct."""
    outline: shapely.Geometry | None = None
    """Its polygon on an orthomosaic, in pixel coordinates."""
    file: Path | None = None
    """Its labelme file, if it was cut from a photo."""
    feature: int | None = None
    """The id of its feature, if it is in a GeoPackage."""
    draft_digest: str | None = None
    """The `labels_digest` or `dots_digest` of the draft that it was given, if that was recorded."""
    is_count: bool = False
    """Whether it is a count window, which has dots and no class labels."""

    @property
    def kind(self) -> str:
        """What the user knows it as."""
        return "count window" if self.is_count else "check window"

    @property
    def title(self) -> str:
        """Its kind and its number."""
        return f"{self.kind} {self.number}" if self.number else f"a {self.kind} of another flight"

    @property
    def has_labels(self) -> bool:
        """Whether it is drafted or checked. Otherwise it is only a place."""
        return self.drafted or self.checked


@dataclass(frozen=True, eq=False)
class WindowPolygons:
    """The labelled polygons in some check windows of an orthomosaic."""

    ids: list[int]
    rasteriser: Rasteriser
    """Their shapes in pixel coordinates and their labels, in the order of `ids`."""
    mapping: ClassMapping


def labels_digest(labels: Labels) -> str:
    """Return a short digest of a window's labels."""
    return bytes_digest(np.ascontiguousarray(labels, np.uint8).data)[:16]


def dots_digest(dots: Iterable[Dot]) -> str:
    """Return a short digest of the places of a window's dots, and of who has put them there."""
    places = sorted((round(dot.x, 1), round(dot.y, 1), dot.source) for dot in dots)
    return bytes_digest(str(places).encode())[:16]


def is_untouched(window: CheckWindow, labels: Labels) -> bool:
    """Tell whether a window's labels are known to be those that a model has drafted."""
    return window.draft_digest == labels_digest(labels)


def windows_path(root: Path, config: DataConfig) -> Path | None:
    """Return the file or folder that `data.windows` names, which need not exist yet."""
    if not config.windows:
        return None
    typed = expand_path(config.windows)
    if typed.name.endswith(_COUNTS_ENDING):
        typed = typed.with_name(f"{typed.name.removesuffix(_COUNTS_ENDING)}.gpkg")
    named = [root / typed, typed, root / f"{typed}.gpkg"]
    return next((path for path in named if path.exists()), named[0])


def counts_path(path: Path) -> Path:
    """Return the GeoPackage of the count windows that belong to a file of cover windows."""
    return path.with_name(f"{path.name.removesuffix('.gpkg')}{_COUNTS_ENDING}")


def list_windows(root: Path, config: DataConfig) -> list[CheckWindow]:
    """Return a dataset's cover windows and then its count windows, in the order of placing."""
    path = windows_path(root, config)
    if not path:
        return []
    windows = _list_cut_outs(path) if path.is_dir() else []
    for file, is_count in ((path, False), (counts_path(path), True)):
        if file.is_file():
            listed = _list_polygons(file, find_orthomosaic(root, config), FlightRecord(path))
            windows += [replace(window, is_count=is_count) for window in listed]
    return sorted(windows, key=lambda window: (window.is_count, window.number))


def read_window_dots(
    root: Path, config: DataConfig, windows: Sequence[CheckWindow]
) -> dict[CheckWindow, list[Dot]]:
    """Return the dots in some of a dataset's check windows, in the pixels of their images."""
    path = windows_path(root, config)
    assert path
    layers = {}
    for is_count in {window.is_count for window in windows if not window.file}:
        _, layer = find_layers(counts_path(path) if is_count else path)
        layers[is_count] = read_dot_layer(layer, find_orthomosaic(root, config), config)
    found = {}
    for window in windows:
        if window.file:
            with expecting("labelme", window.file):
                dots = labelme_dots(
                    read_json(window.file), window.file, window.image, window.window
                )
        else:
            dots = layers[window.is_count]
        found[window] = [d for d in dots if d.is_plant and d.is_in(window.image, window.window)]
    return found


def read_windows(root: Path, config: DataConfig, windows: Sequence[CheckWindow]) -> Dataset:
    """Return some of a dataset's check windows as samples, the cover windows first.

    In those, what is not drawn is background. A count window's class labels are all ignored.
    """
    path = windows_path(root, config)
    assert path
    config = _with_undrawn_background(config)
    cover = [window for window in windows if not window.is_count]
    counts = [window for window in windows if window.is_count]
    dots = read_window_dots(root, config, windows)
    parts = []
    if cover:
        if path.is_dir():
            drawn = _read_cut_outs(path, config, cover)
        else:
            drawn = _read_polygons(path, find_orthomosaic(root, config), config, cover)
        config = with_classes(config, drawn.classes)
        parts.append(_with_dots(drawn, cover, dots, config, bool(config.points or counts)))
    if counts:
        parts.append(_read_count_windows(root, config, {window: dots[window] for window in counts}))
    dataset = Dataset(
        classes=parts[0].classes,
        splits={UNSPLIT: [sample for part in parts for sample in part.samples]},
        problems=[problem for part in parts for problem in part.problems],
        notes=[note for part in parts for note in part.notes],
    )
    return dataset.with_fields(nodata=config.nodata, ground_resolution=config.ground_resolution)


def _read_count_windows(
    root: Path, config: DataConfig, dots: Mapping[CheckWindow, Sequence[Dot]]
) -> Dataset:
    path = windows_path(root, config)
    assert path
    source = path if path.is_dir() else counts_path(path)
    mapping = map_classes(sorted({d.name for own in dots.values() for d in own}), config, source)

    def read(window: CheckWindow) -> SampleLabels:
        shape = window.window.shape
        is_counted = np.ones(shape, bool)
        if window.outline:
            corner = window_transform(window.window)
            is_counted = rasterio.features.rasterize([window.outline], shape, transform=corner) > 0
        instances = _clicked(window, dots[window], mapping.labels, is_counted)
        return SampleLabels(np.full(shape, IGNORE, np.uint8), instances)

    samples = [
        Sample(
            name=f"count window {window.number}",
            image=window.file.with_suffix(".png")
            if window.file
            else find_orthomosaic(root, config),
            read=partial(read, window),
            label_file=window.file or source,
            window=None if window.file else window.window,
            kind="dense",
        )
        for window in dots
    ]
    return Dataset(mapping.classes, {UNSPLIT: samples}, problems=mapping.problems)


def _clicked(
    window: CheckWindow,
    dots: Sequence[Dot],
    labels: Mapping[str, int],
    is_counted: NDArray[np.bool_],
) -> Instances:
    """Return a window's dots as instances, which are complete in the mask `is_counted`."""
    points = positions(dots) - (window.window.left, window.window.top)
    mask, classes = np.where(is_counted, 0, CROWD), [labels[dot.name] for dot in dots]
    return Instances.of(mask, points, classes, are_clicked=True).within(is_counted)


def _with_dots(
    drawn: Dataset,
    windows: Sequence[CheckWindow],
    dots: Mapping[CheckWindow, Sequence[Dot]],
    config: DataConfig,
    counts_by_dots: bool,
) -> Dataset:
    """Return the cover windows with the plants that their dots mark.

    An outline without a dot is one plant. But where plants are counted by dots, they may touch, so
    that an outline which began as a model's draft says nothing of their number.
    """
    labels = map_classes({d.name for w in windows for d in dots[w]}, config, Path()).labels

    def read(window: CheckWindow, read_drawn: Callable[[], SampleLabels]) -> SampleLabels:
        found = read_drawn()
        instances = None if counts_by_dots and window.drafted else found.instances
        if dots[window]:
            clicked = _clicked(window, dots[window], labels, found.labels != IGNORE)
            instances = _undotted(instances, clicked) if instances else clicked
        return SampleLabels(found.labels, instances)

    samples = [
        replace(sample, read=partial(read, window, sample.read_all_labels))
        for window, sample in zip(windows, drawn.samples, strict=True)
    ]
    notes = list(drawn.notes)
    unparted = [window.number for window in windows if window.drafted and not dots[window]]
    if counts_by_dots and unparted:
        notes.append(
            f"The check windows {abbreviate(unparted)} judge cover and no counts, since a drafted "
            "outline may hold several plants. For counts, check count windows, which agriuq label "
            "and agriuq windows --dots place."
        )
    return replace(drawn, splits={UNSPLIT: samples}, notes=notes)


def _undotted(outlined: Instances, clicked: Instances) -> Instances:
    """Return the clicked plants together with the outlined ones that hold no click."""
    mask, kept = outlined.mask, np.ones(len(outlined.points), bool)
    if mask.any():
        # The centroid of a bent outline may lie beside it.
        _, nearest = scipy.ndimage.distance_transform_edt(mask == 0, return_indices=True)
        owners = mask[*nearest][*outlined.points.astype(int).T[::-1]]
        kept = ~np.isin(owners, mask[*clicked.points.astype(int).T[::-1]])
    rest = replace(outlined, points=outlined.points[kept], classes=outlined.classes[kept])
    return rest.with_points(clicked.points, clicked.classes)


def _with_undrawn_background(config: DataConfig) -> DataConfig:
    """Return the data section under which check windows are read."""
    return config.model_copy(update={"undrawn": "background", "unlabelled": "background"})


def skipped_notes(windows: Sequence[CheckWindow]) -> list[str]:
    """Return a note on the windows that are not checked, although a later one of their kind is."""
    notes = []
    for kind in sorted({window.kind for window in windows}):
        own = [window for window in windows if window.kind == kind]
        last = max((window.number for window in own if window.checked), default=0)
        skipped = [window.number for window in own if window.number < last and not window.checked]
        if skipped:
            notes.append(
                f"The {kind}s {abbreviate(skipped)} were passed over. If they were harder than the "
                "rest, scores are too high and intervals too narrow. Check the windows in their "
                "order."
            )
    return notes


def outside_windows(blocks: Iterable[Sample], windows: Sequence[CheckWindow]) -> list[Sample]:
    """Return the blocks that share no pixel with a check window, be it checked or not."""
    boxes = shapely.STRtree([window_box(window.window) for window in windows])

    def is_outside(block: Sample) -> bool:
        assert block.window
        near = (windows[place] for place in boxes.query(window_box(block.window)))
        return not any(
            window.window.intersects(block.window) and block.name.startswith(f"{window.image} x")
            for window in near
        )

    return list(filter(is_outside, blocks))


def find_layers(file: Path) -> tuple[VectorLayer, VectorLayer]:
    """Return a file's layer of check windows, and the layer with their labels."""
    layers = list_layers(file)
    if set(WINDOW_LAYERS) <= {layer.name for layer in layers}:
        return VectorLayer(file, WINDOW_LAYERS[0]), VectorLayer(file, WINDOW_LAYERS[1])
    with_column = [
        layer
        for layer in layers
        if CHECKED in map(normalise_name, read_layer(layer, max_features=1).columns)
    ]
    if len(layers) != 2 or len(with_column) != 1:
        raise UserError(
            f"data.windows: {file} has the layers {abbreviate(layer.name for layer in layers)}. It "
            f"needs two: the windows, with a column {CHECKED}, and their labels. agriuq windows "
            "writes such a file."
        )
    return with_column[0], next(layer for layer in layers if layer not in with_column)


def _list_polygons(file: Path, mosaic: Path, record: FlightRecord) -> list[CheckWindow]:
    layer, _ = find_layers(file)
    table = read_layer(layer)
    kept, outlines = _polygons_of(layer, table, mosaic)
    if not kept.any():
        return []
    with open_raster(mosaic) as raster:
        whole = raster.whole
    cells = {normalise_name(name): column_texts(v[kept]) for name, v in table.columns.items()}
    empty = [""] * len(outlines)
    image = FieldImage(mosaic, mosaic.name, whole, True)
    _require_same_flight(file, record, cells.get(MOSAIC, ()), image)
    windows = []
    for place, number in enumerate(_numbers(cells.get(NUMBER, empty))):
        outline = outlines[place]
        box = None if outline.is_empty else _box_of(outline)
        if not (box and box.area and box.intersects(whole)):
            raise UserError(f"Window {number} of {file} is not on {mosaic}. Delete it.")
        windows.append(
            CheckWindow(
                number=number,
                image=mosaic.name,
                window=box.intersection(whole),
                checked=_is_ticked(cells.get(CHECKED, empty)[place], layer),
                drafted=cells.get(DRAFTED, empty)[place].lower() not in ("false", "0"),
                outline=outline,
                feature=int(table.ids[kept][place]),
                draft_digest=cells.get(DRAFT_DIGEST, empty)[place] or None,
            )
        )
    return windows


def _box_of(outline: shapely.Geometry) -> Window:
    left, top, right, bottom = (round(edge) for edge in outline.bounds)
    return Window(top, left, bottom, right)


def _numbers(cells: Sequence[str]) -> list[int]:
    """Return the windows' numbers. One without a number of its own gets a new one."""
    new = count(1 + max((int(cell) for cell in cells if cell.isdecimal()), default=0))
    numbers: dict[int, None] = {}
    for cell in cells:
        numbers[int(cell) if cell.isdecimal() and int(cell) not in numbers else next(new)] = None
    return list(numbers)


def _require_same_flight(
    file: Path, record: FlightRecord, placed_on: Iterable[str], mosaic: FieldImage
) -> None:
    """Raise `UserError` if the windows were labelled on another orthomosaic.

    Windows without a record of it are compared with the files that they name, if those exist.
    """
    record.require_same([mosaic])
    for name in set(placed_on) if record.lacking([mosaic]) else ():
        other = file.parent / name
        is_other = other.is_file() and not other.samefile(mosaic.path)
        if is_other and not PixelSample.of(other).matches(PixelSample.of(mosaic.path)):
            raise UserError(
                f"The check windows in {file} were placed on {other.resolve()}, and not on "
                f"{mosaic.path}. Give that file as data.images, or place new windows for this one."
            )


def _is_ticked(text: str, layer: VectorLayer) -> bool:
    word = text.strip().lower()
    if word not in (*_YES, *_NO):
        raise UserError(f"{layer} has {text} in the column {CHECKED}. Write true or false.")
    return word in _YES


def _polygons_of(
    layer: VectorLayer, table: VectorTable, mosaic: Path
) -> tuple[NDArray[np.bool_], Shapes]:
    """Return which features of a layer are polygons, and those in the orthomosaic's pixels."""
    kept = (shapely.get_dimensions(table.shapes) == 2) & ~shapely.is_empty(table.shapes)
    if not kept.any():
        return kept, table.shapes[kept]
    with open_raster(mosaic) as raster:
        return kept, on_grid(layer, table.shapes[kept], table.crs, raster.dataset)


def read_window_polygons(
    file: Path, mosaic: Path, config: DataConfig, windows: Sequence[CheckWindow]
) -> WindowPolygons:
    """Return the labelled polygons that reach into some of a GeoPackage's check windows."""
    _, layer = find_layers(file)
    table = read_layer(layer)
    kept, polygons = _polygons_of(layer, table, mosaic)
    outlines = shapely.STRtree([window_box(window.window).buffer(-0.5) for window in windows])
    inside = np.unique(outlines.query(polygons)[0])
    columns = {name: column[kept][inside] for name, column in table.columns.items()}
    features = PolygonFeatures(polygons[inside], columns, others=0)
    names, _ = class_names(features, layer, config.model_copy(update={"column": None}), False)
    mapping = map_classes(sorted(set(names)), _with_undrawn_background(config), file)
    labels = np.array([mapping.labels[name] for name in names], int)
    column = usual_column(table.columns)
    drawn = column_texts(table.columns[column][kept]) if column else names
    undrawn = _undrawn_label([entry.name for entry in mapping.classes], drawn)
    rasteriser = Rasteriser(shapely.STRtree(features.polygons), labels, undrawn, None)
    return WindowPolygons(table.ids[kept][inside].tolist(), rasteriser, mapping)


def _undrawn_label(classes: Sequence[str], drawn: Iterable[str]) -> int:
    """Return the label of the ground between a layer's polygons, given their classes' names.

    That is the soil, wherever it is listed, unless the soil is drawn and the first class is not.
    """
    soil = next((label for label, name in enumerate(classes) if is_background(name)), 0)
    names = set(map(normalise_name, drawn))
    is_reversed = normalise_name(classes[soil]) in names and normalise_name(classes[0]) not in names
    return 0 if is_reversed else soil


def _read_polygons(
    file: Path, mosaic: Path, config: DataConfig, windows: Sequence[CheckWindow]
) -> Dataset:
    drawn = read_window_polygons(file, mosaic, config, windows)
    mapping, samples = drawn.mapping, []
    for window in windows:
        rasteriser = replace(drawn.rasteriser, outline=shapely.STRtree([window.outline]))
        samples.append(
            Sample(
                name=f"window {window.number}",
                image=mosaic,
                read=partial(rasteriser.read, window.window),
                label_file=file,
                window=window.window,
                kind="dense",
            )
        )
    return Dataset(mapping.classes, {UNSPLIT: samples}, problems=mapping.problems)


def _list_cut_outs(folder: Path) -> list[CheckWindow]:
    windows = []
    for file in list_files(folder, [".json"]):
        content = read_json(file)
        if is_labelme(content):
            with expecting("check window", file):
                source = content[WINDOW_SOURCE]
                windows.append(
                    CheckWindow(
                        number=int(source["number"]),
                        image=str(source["image"]),
                        window=Window(*(int(source[side]) for side in Window.__annotations__)),
                        checked=bool((content.get("flags") or {}).get(CHECKED)),
                        drafted=bool(source["drafted"]),
                        file=file,
                        draft_digest=source.get(DRAFT_DIGEST),
                        is_count=bool(source.get(IS_COUNT)),
                    )
                )
    return windows


def _read_cut_outs(folder: Path, config: DataConfig, windows: Sequence[CheckWindow]) -> Dataset:
    config = config.model_copy(update={"format": "labelme", "images": None})
    finder = ImageFinder(folder, config)
    annotations: list[ImageAnnotation] = []
    for window in windows:
        assert window.file
        with expecting("labelme", window.file):
            annotation = read_annotation(read_json(window.file), window.file, folder, finder)
        annotations.append(replace(annotation, split=UNSPLIT, kind="dense", clicks=[]))
    names = sorted({name for annotation in annotations for _, name in annotation.shapes})
    return build_dataset(folder, config, annotations, names, [], [])
