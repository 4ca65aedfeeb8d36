"""The single plants that each label format tells apart."""

from dataclasses import replace

import numpy as np
import pytest
import shapely
from PIL import Image

from agriuq.config.schema import DataConfig
from agriuq.datasets.formats import annotations
from agriuq.datasets.index import NO_INSTANCES, DatasetIndex, IndexEntry, SampleContent
from agriuq.datasets.instances import CROWD
from agriuq.datasets.loading import open_dataset
from tests import tiny
from tests.datasets.exports import write_json, write_polygons
from tests.datasets.layouts import write_bup20, write_growliflower
from tests.labelling.fields import on_ground, write_vectors

IMAGE = np.full((40, 60, 3), 99, np.uint8)
BOXES = [(2, 2, 12, 12), (12, 2, 20, 12), (30, 20, 35, 26)]
RINGS = [[[x0, y0], [x1, y0], [x1, y1], [x0, y1]] for x0, y0, x1, y1 in BOXES]


def first(root, kind, **keys):
    return open_dataset(DataConfig(root=str(root), format=kind, **keys)).samples[0]


def plants(example):
    """`(x, y, class)` of each instance."""
    pairs = zip(example.instances.points.round(3).tolist(), example.instances.classes, strict=True)
    return sorted((x, y, int(label)) for (x, y), label in pairs)


def write_labelme(root, rings=RINGS, clicks=(), names="ccw"):
    shapes = [{"label": name, "points": ring} for name, ring in zip(names, rings, strict=False)]
    shapes += [{"label": name, "points": [at], "shape_type": "point"} for name, *at in clicks]
    write_json(root / "a.json", {"shapes": shapes, "imageHeight": 40, "imageWidth": 60})


def areas(root, kind, **keys):
    example = first(root, kind, **keys).load()
    instances, labels = example.instances.mask, example.labels
    assert ((instances != 0) == (labels != 0))[labels != 255].all()
    numbers, counts = np.unique_counts(instances[instances != 0])
    return sorted(np.where(numbers == CROWD, -counts, counts).tolist())


def test_a_coco_annotation_is_one_plant_in_any_number_of_parts(tmp_path):
    tiny.save(tmp_path / "a.png", IMAGE)
    flat = [np.ravel(ring).tolist() for ring in RINGS]
    content = {"images": [{"id": 1, "file_name": "a.png"}], "categories": [{"id": 1, "name": "c"}]}
    for crowd, expected in ((0, [80, 130]), (1, [-80, 130])):
        drawn = [{"segmentation": flat[::2]}, {"segmentation": [flat[1]], "iscrowd": crowd}]
        annotations = [{"image_id": 1, "category_id": 1} | each for each in drawn]
        write_json(tmp_path / "a.json", content | {"annotations": annotations})
        assert areas(tmp_path, "coco") == expected


def test_labelme_joins_a_group_and_yolo_has_a_plant_a_line(tmp_path):
    tiny.save(tmp_path / "a.png", IMAGE)
    groups = zip(RINGS, (4, None, 4), strict=True)
    shapes = [{"label": "c", "points": ring, "group_id": group} for ring, group in groups]
    write_json(tmp_path / "a.json", {"shapes": shapes, "imageHeight": 40, "imageWidth": 60})
    assert areas(tmp_path, "labelme") == [80, 130]
    lines = ("0 " + " ".join(map(str, np.divide(ring, [60, 40]).ravel())) for ring in RINGS)
    (tmp_path / "a.txt").write_text("\n".join(lines))
    assert areas(tmp_path, "yolo") == [30, 80, 100]


def test_each_polygon_on_an_orthomosaic_is_a_plant(tmp_path):
    tiny.write_raster(tmp_path / "f.tif", IMAGE)
    write_vectors(tmp_path / "a.gpkg", on_ground([shapely.box(*b) for b in BOXES]), name=["c"] * 3)
    assert areas(tmp_path, "geo", block=64) == [30, 80, 100]


def test_the_published_datasets_keep_their_plants_and_fruit(tmp_path):
    write_growliflower(tmp_path / "g")
    write_bup20(tmp_path / "b")
    assert areas(tmp_path / "g", "growliflower") == [100, 200]
    assert areas(tmp_path / "b", "bup20") == [36, 164]
    assert plants(first(tmp_path / "g", "growliflower").load()) == [(10, 10, 1), (40, 25, 1)]
    assert (7, 23, 7) in plants(first(tmp_path / "b", "bup20").load())


def test_a_crowd_is_no_single_plant_even_where_it_fills_the_image(tmp_path):
    tiny.save(tmp_path / "a.png", IMAGE)
    crowd = {"image_id": 1, "category_id": 1, "iscrowd": 1}
    crowd["segmentation"] = {"counts": [0, 40 * 60], "size": [40, 60]}
    content = {"images": [{"id": 1, "file_name": "a.png"}], "categories": [{"id": 1, "name": "c"}]}
    write_json(tmp_path / "a.json", content | {"annotations": [crowd]})
    example = first(tmp_path, "coco").load()
    assert plants(example) == [] and (example.instances.mask == CROWD).all()


def test_labelme_s_points_are_kept_and_change_neither_mask_nor_classes(tmp_path, monkeypatch):
    tiny.save(
        tmp_path / "a.png", np.dstack([IMAGE, np.uint8(255 * (np.indices((40, 60))[0] < 38))])
    )
    write_labelme(tmp_path)
    without = first(tmp_path, "labelme").load()
    lost = ("w", 70, 5), ("background", 1, 30), ("c", 5, 39)  # Outside, no plant, and on nodata.
    write_labelme(tmp_path, clicks=[("W", 50.25, 30), ("stake", 3, 35), *lost])
    dataset = open_dataset(DataConfig(root=str(tmp_path), format="labelme"))
    calls, rasterise = [], annotations.number_nested
    monkeypatch.setattr(annotations, "number_nested", lambda *a: calls.append(1) or rasterise(*a))
    example = dataset.samples[0].load()
    assert plants(example) == [(3, 35, 255), (7, 7, 1), (16, 7, 1), (32.5, 23, 2), (50.25, 30, 2)]
    assert [entry.name for entry in dataset.classes] == ["background", "c", "w"]
    assert (example.labels == without.labels).all() and len(calls) == 1
    assert (example.instances.mask == without.instances.mask).all()


def test_a_held_out_class_s_plants_are_ignored_and_the_others_renumbered(tmp_path):
    tiny.save(tmp_path / "a.png", IMAGE)
    write_labelme(tmp_path)
    example = first(tmp_path, "labelme", held_out="c").load()
    assert plants(example) == [(7, 7, 255), (16, 7, 255), (32.5, 23, 1)]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_points_turn_with_a_photo_that_was_labelled_as_stored(orientation, tmp_path):
    photo, exif = np.zeros_like(IMAGE), Image.Exif()
    photo[20:26, 30:35, 0], photo[33, 50, 1], exif[0x0112] = 255, 255, orientation
    tiny.save(tmp_path / "a.png", photo, exif=exif)
    write_labelme(tmp_path, RINGS[2:], [("c", 50.5, 33.5)])
    example = first(tmp_path, "labelme", mask_orientation="stored").load()
    red, green = example.pixels[..., 0] > 0, example.pixels[..., 1] > 0
    assert (example.labels == red).all() and (example.instances.mask == red).all()
    centres = [(*np.argwhere(part).mean(0)[::-1] + 0.5, 1) for part in (red, green)]
    assert plants(example) == sorted(centres)


def test_an_orthomosaic_s_plants_each_lie_in_one_block_and_within_the_outline(tmp_path):
    tiny.write_raster(tmp_path / "f.tif", np.full((40, 80, 3), 99, np.uint8))
    across_blocks, line = shapely.box(30, 4, 60, 10), shapely.LineString([(1, 1), (9, 9)])
    shapes = [shapely.box(2, 2, 12, 12), across_blocks, line]
    shapes += [shapely.MultiPoint([(20, 20), (70.5, 25)]), *shapely.points([(5, 38), (9, 20)])]
    names = ["c", "w", "c", "c", "w", ""]
    write_polygons(tmp_path / "a.gpkg", shapes, "EPSG:4326", name=names)
    write_polygons(tmp_path / "outline.gpkg", [shapely.box(0, 0, 80, 35)])
    dataset = open_dataset(DataConfig(root=str(tmp_path), format="geo", block=38))
    found = [
        (x + block.window.left, y, label)
        for block in dataset.samples
        for x, y, label in plants(block.load())
    ]
    assert len(dataset.samples) == 2 and "4 points or lines" in dataset.notes[0]
    assert found == [(7, 7, 1), (9, 20, 255), (20, 20, 1), (45, 7, 2), (70.5, 25, 1)]


def test_the_index_notices_other_instances_under_the_same_mask(tmp_path):
    def content(*arguments, **keywords):
        write_labelme(tmp_path, *arguments, **keywords)
        return SampleContent.read(first(tmp_path, "labelme"))

    tiny.save(tmp_path / "a.png", IMAGE)
    joined = [[2, 2], [20, 2], [20, 12], [2, 12]]
    contents = [content(), content([joined, RINGS[2]], names="cw")]
    contents += [content(clicks=[click]) for click in (("c", 5, 30), ("w", 5, 30), ("c", 6, 30))]
    assert len({c.labels for c in contents}) == 1 and len({c.instances for c in contents}) == 5
    assert content(RINGS[::-1], names="wcc") == contents[0]
    sample = first(tmp_path, "labelme")
    assert SampleContent.read(replace(sample, read=sample.read_labels)).instances == NO_INSTANCES


def test_an_index_without_the_instances_reads_as_not_measured(tmp_path):
    tiny.save(tmp_path / "a.png", IMAGE)
    write_labelme(tmp_path)
    sample = first(tmp_path, "labelme")
    index = DatasetIndex([IndexEntry.of(sample, "train", SampleContent.read(sample))], seed=0)
    assert DatasetIndex.from_json(index.to_json()) == index
    files = sorted((tiny.ROOT / "tests/stored/format_1").rglob("dataset_index.json"))
    for text in (file.read_bytes() for file in files):
        saved = DatasetIndex.from_json(text)
        assert {entry.content.instances for entry in saved.within("train")} == {None}
        assert DatasetIndex.from_json(saved.to_json()) == saved
    assert files
