"""The single plants that each label format tells apart."""

import numpy as np
import shapely

from agriuq.config.schema import DataConfig
from agriuq.datasets.base import CROWD
from agriuq.datasets.loading import open_dataset
from tests import tiny
from tests.datasets.exports import write_json
from tests.datasets.layouts import write_bup20, write_growliflower
from tests.labelling.fields import on_ground, write_vectors

IMAGE = np.full((40, 60, 3), 99, np.uint8)
BOXES = [(2, 2, 12, 12), (12, 2, 20, 12), (30, 20, 35, 26)]
RINGS = [[[x0, y0], [x1, y0], [x1, y1], [x0, y1]] for x0, y0, x1, y1 in BOXES]


def areas(root, kind, **keys):
    sample = open_dataset(DataConfig(root=str(root), format=kind, **keys)).samples[0]
    instances, labels = sample.read_instances(), sample.read_labels()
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
