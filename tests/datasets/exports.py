"""One set of labels, written as each labelling tool would export it."""

import json

import numpy as np
import pyogrio
import rasterio.features
import rasterio.warp
import shapely
from pycocotools import mask as coco
from scipy.ndimage import binary_fill_holes

from agriuq.demo.field import draw_field
from tests import tiny
from tests.datasets.layouts import palette_image

NAMES = ["background", "crop", "weed"]
COLOURS = [[0, 0, 0], [0, 128, 0], [128, 0, 0]]


def scenes(splits, size=(40, 56)):
    """`(split, name, image, labels)`. The plants have no holes, which polygons cannot hold."""
    found = []
    for number, split in enumerate(split for split, n in splits.items() for _ in range(n)):
        image, labels = draw_field(*size, number)
        labels[2:6, 3:9], labels[-7:-2, -6:] = 1, 2
        for label in (1, 2):
            labels[binary_fill_holes(labels == label)] = label
        found.append((split, f"plot {number}.v2", image, labels))
    return found


def outlines(labels):
    """`(label, ring)` along pixel edges."""
    traced = rasterio.features.shapes(labels, labels > 0)
    return sorted((int(label), shape["coordinates"][0][:-1]) for shape, label in traced)


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, ensure_ascii=False), encoding="utf-8")


def _runs(inside, compressed):
    if compressed:
        encoded = coco.encode(np.asfortranarray(inside, np.uint8))
        return encoded | {"counts": encoded["counts"].decode()}
    flat = np.r_[False, inside.T.ravel()]
    edges = np.r_[0, np.flatnonzero(flat[1:] != flat[:-1]), inside.size]
    return {"counts": np.diff(edges).tolist(), "size": list(inside.shape)}


def coco_content(items, path_of, ids=(3, 11), shape="polygons", parent=False):
    categories = [{"id": i, "name": name} for i, name in zip(ids, NAMES[1:], strict=True)]
    categories += [{"id": 0, "name": "crop-weed", "supercategory": "none"}] if parent else []
    images, annotations = [], []
    for number, (_, name, _, labels) in enumerate(items):
        height, width = labels.shape
        images.append(
            {"id": 7 * number, "file_name": path_of(name), "height": height, "width": width}
        )
        for label in (1, 2):
            parts = [np.ravel(ring).tolist() for kind, ring in outlines(labels) if kind == label]
            outline = parts if shape == "polygons" else _runs(labels == label, shape == "text")
            entry = {"image_id": 7 * number, "category_id": ids[label - 1], "segmentation": outline}
            annotations.append(entry | {"iscrowd": int(shape != "polygons")})
    return {"images": images, "annotations": annotations, "categories": categories}


def _by_split(items):
    return {split: [i for i in items if i[0] == split] for split in {item[0] for item in items}}


def cvat(root, items, shape="runs"):
    for split, part in _by_split(items).items():
        content = coco_content(part, lambda name: f"{name}.png", shape=shape)
        subset = {"val": "Validation", "": "default"}.get(split, split.title())
        write_json(root / f"annotations/instances_{subset}.json", content)
        for _, name, image, _ in part:
            tiny.save(root / f"images/{subset}/{name}.png", image)


def roboflow(root, items):
    for split, part in _by_split(items).items():
        folder = root / split.replace("val", "valid")
        content = coco_content(part, lambda name: f"{name}.png", ids=(1, 2), parent=True)
        write_json(folder / "_annotations.coco.json", content)
        for _, name, image, _ in part:
            tiny.save(folder / f"{name}.png", image)


def label_studio(root, items):
    def path_of(name):
        return f"..\\..\\label-studio\\media\\upload\\1\\{name.replace(' ', '%20')}.png"

    for split, part in _by_split(items).items():
        write_json(root / f"result_{split}.json", coco_content(part, path_of, ids=(0, 1)))
    for _, name, image, _ in items:
        tiny.save(root / f"images/{name}.png", image)


def labelme(root, items):
    for split, name, image, labels in items:
        shapes = [{"label": NAMES[label], "points": ring} for label, ring in outlines(labels)]
        size = {"imageHeight": len(image), "imageWidth": image.shape[1]}
        content = {"shapes": shapes, "imagePath": f"..\\..\\photos\\{name}.PNG"} | size
        write_json(root / "json" / split / f"{name}.json", content)
        tiny.save(root / f"photos/{name}.png", image)


def yolo(root, items, place="{kind}/{split}"):
    for split, name, image, labels in items:
        tiny.save(root / place.format(kind="images", split=split) / f"{name}.png", image)
        lines = [
            " ".join(
                [str(label - 1), *(f"{x:.6f}" for x in np.divide(ring, labels.shape[::-1]).flat)]
            )
            for label, ring in outlines(labels)
        ]
        folder = root / place.format(kind="labels", split=split)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{name}.txt").write_text("\r\n".join(lines) + "\r\n\r\n")
    paths = [f"{s}: ../{place.format(kind='images', split=s)}" for s in _by_split(items) if s]
    (root / "data.yaml").write_text("\n".join([*paths, "nc: 2", "names: ['crop', 'weed']"]))


def voc(root, items, palette=False):
    (sets := root / "ImageSets/Segmentation").mkdir(parents=True)
    for split, part in _by_split(items).items():
        (sets / f"{split or 'default'}.txt").write_text("\n".join(item[1] for item in part))
    for _, name, image, labels in items:
        tiny.save(root / f"JPEGImages/{name}.png", image)
        mask = palette_image(labels, COLOURS) if palette else np.uint8(COLOURS)[labels]
        tiny.save(root / f"SegmentationClass/{name}.png", mask)
    lines = [f"{n}:{r},{g},{b}::" for n, (r, g, b) in zip(NAMES, COLOURS, strict=True)]
    (root / "labelmap.txt").write_text("\n".join(["# label:color_rgb:parts:actions", *lines]))


def folders(root, items, image="images/{split}/{name}.png", mask="masks/{split}/{name}.png"):
    for split, name, pixels, labels in items:
        tiny.save(root / image.format(split=split, name=name), pixels)
        tiny.save(root / mask.format(split=split, name=name), labels)


def write_polygons(path, shapes, crs=tiny.PLACE["crs"], layer=None, place=tiny.PLACE, **columns):
    """`shapes` are in the pixels of a raster at `place`."""

    def move(points):
        xs, ys = place["transform"] @ tuple(points.T)
        return np.transpose(rasterio.warp.transform(place["crs"], crs or place["crs"], xs, ys))

    binary = shapely.to_wkb(shapely.transform(np.array(shapes, object), move))
    values = [np.array(v, object if isinstance(v[0], str) else None) for v in columns.values()]
    options = {"COORDINATE_PRECISION": "12"} if path.suffix == ".geojson" else {}
    path.parent.mkdir(parents=True, exist_ok=True)
    pyogrio.raw.write(
        path,
        binary,
        values,
        list(columns),
        layer=layer,
        crs=crs,
        geometry_type="Unknown",
        **options,
    )


def geo(root, image, labels, file="labels.gpkg", crs="EPSG:4326", names=NAMES, **profile):
    tiny.write_raster(root / "mosaic.tif", image, **profile)
    traced = list(rasterio.features.shapes(labels, labels > 0))
    shapes = [shapely.geometry.shape(shape) for shape, _ in traced]
    write_polygons(root / file, shapes, crs, Class=[names[int(label)] for _, label in traced])
