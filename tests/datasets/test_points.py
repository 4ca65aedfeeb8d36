import io
import json
from dataclasses import replace

import numpy as np
import pyogrio.raw
import pytest
import rasterio
import rasterio.warp
import shapely
from PIL import Image, ImageOps

from agriuq import UserError
from agriuq.cli import main
from agriuq.config.parsing import parse_yaml
from agriuq.config.schema import IGNORE, Config, DataConfig
from agriuq.datasets.check.checks import divide_dataset, read_dataset
from agriuq.datasets.check.page import write_report
from agriuq.datasets.formats.labelme import shapes_digest
from agriuq.datasets.index import SampleContent
from agriuq.datasets.init.draft_config import draft_config
from agriuq.datasets.loading import open_dataset, scan_dataset
from agriuq.datasets.points import files
from agriuq.datasets.points.tables import read_table
from agriuq.datasets.splits import training_splits
from agriuq.run.data import choose_images, open_data, reconfigure
from agriuq.run.saved_run import Run
from agriuq.training.train import train
from tests import clicks, tiny

POINTS = np.array([[10.5, 8], [30.5, 8], [50.5, 8], [50.5, 28]])
HEIGHT, WIDTH = 40, 64
CRS, TRANSFORM = "EPSG:32632", rasterio.Affine(0.01, 0, 500_000, 0, -0.01, 5_600_000)


def photo(root, name="a", points=POINTS):
    image = clicks.draw_seedlings((HEIGHT, WIDTH), POINTS, seed=ord(name[-1]))
    tiny.save(root / "images" / f"{name}.png", image)
    (root / "points").mkdir(exist_ok=True)
    if points is not None:
        clicks.write_points(root / "points" / f"{name}.csv", points)


def raster(path, height=HEIGHT, width=WIDTH):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(0).integers(1, 255, (3, height, width), np.uint8)
    with rasterio.open(path, "w", "GTiff", width, height, 3, CRS, TRANSFORM, "uint8") as file:
        file.write(pixels)


def on_map(shapes, crs=CRS):
    def move(points):
        return np.column_stack(rasterio.warp.transform(CRS, crs, *(TRANSFORM @ points.T)))

    return shapely.transform(np.asarray(shapes), move)


def layer(path, shapes, crs=CRS, name=None, **columns):
    values = [np.array(column, object) for column in columns.values()]
    names = [name.rstrip("_") for name in columns]
    kind = shapes[0].geom_type
    pyogrio.raw.write(
        path, shapely.to_wkb(shapes), values, names, layer=name, geometry_type=kind, crs=crs
    )


def labelme(path, *shapes):
    entries = [
        {"shape_type": kind, "label": label, "points": np.reshape(points, (-1, 2)).tolist()}
        for kind, label, points in shapes
    ]
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"shapes": entries, "imageHeight": HEIGHT, "imageWidth": WIDTH}))


def config(root, **keys):
    return DataConfig(**{"root": str(root), "points": "points"} | keys)


def examples(dataset):
    return {sample.image.stem: sample.load() for sample in dataset.samples}


def init(root, *assignments, draft=False):
    text, dataset = draft_config(root, [f"data.{each}" for each in assignments], draft)
    data = DataConfig(**parse_yaml(text, "init")["data"])
    assert open_dataset(data).clicked == dataset.clicked
    return data, dataset


def mosaic_points(dataset):
    found = [
        np.add(s.load().instances.points, (s.window.left, s.window.top)) for s in dataset.samples
    ]
    return np.vstack(found)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("x,y\n1204.5,8\n30,9.25\n", "utf-8"),
        ("X;Y\r\n1204,5;8\r\n;\r\n30;9,25\r\n", "utf-8-sig"),
        ("Plot 7, counted by Zoë\n\nx (px)\ty (px)\n1204.5\t8\n30\t9.25", "utf-16"),
        ("sep=;\nnote;y;x\nschön;8;1204,5\n;9,25;30\n", "cp1252"),
        (" ,Label,Area,X,Y\n1,a.png,0,1204.5,8\n2,a.png,0,30,9.25\n", "utf-8"),
        ("index,axis-0,axis-1\n0,8,1204.5\n1,9.25,30\n", "utf-8"),
        ("row,col\n8,1204.5\n9.25,30\n", "utf-8"),
        ("row,col,x,y\n1,1,1204.5,8\n1,2,30,9.25\n", "utf-8"),
        ("1204.5,8\n30,9.25\n", "utf-8"),
        ("1204,5;8\n30;9,25\n", "utf-8"),
        ("1.2045e+03 8\n30 9.25\n", "utf-8"),
    ],
)
def test_a_csv_is_read_as_users_save_it(text, encoding, tmp_path):
    (file := tmp_path / "a.csv").write_bytes(text.encode(encoding))
    assert read_table(file).points.tolist() == [[1204.5, 8], [30, 9.25]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("lat,lon\n3,4\n", "no columns x and y"),
        ("1,10,8\n2,30,8\n", "no columns x and y"),
        ("x,y\n10,5,8,5\n", "line 2, has more cells"),
        ("x,y\n10,8\n30,\n", "line 3.*not two numbers"),
        ("x,y\nnan,8\n", "line 2.*not two numbers"),
        ('x,y\n"1,204",8\n30,9\n', "thousands separator"),
        ("x,y\n10,8\n70,8\n", r"outside .*64×40: 1 of 2, such as \(70, 8\). Move"),
        ("x,y\n10,8\n-3,8\n", "outside"),
        ("x,y\n8,10\n8,50\n", "x and y exchanged"),
        ("y,x\n10,8\n50,8\n", "x and y exchanged"),
        ("x,y\n10,8\n30,8\n10.0,8\n", r"doubled.*1 of 3, such as \(10, 8\)"),
        ("x,y\n0.2,0.5\n0.7,0.1\n", "normalised"),
        ("x,y\n8.5001,37.3001\n8.5002,37.3004\n", "degrees"),
        ("x,y\n500000.1,5600000.2\n500003,5600000\n", "seem to be in a CRS"),
        ("x,y,class\n10,8,soil\n30,8,plant\n", "soil, which is the background"),
    ],
)
def test_a_bad_csv_is_named_with_its_cause(text, cause, tmp_path):
    photo(tmp_path, "b")
    photo(tmp_path)
    (tmp_path / "points/a.csv").write_text(text)
    with pytest.raises(UserError, match=f"points(.a.csv)?,? .*{cause}"):
        open_dataset(config(tmp_path))


def test_clicks_on_the_edge_and_close_together_are_kept(tmp_path):
    photo(tmp_path, points=(points := [[0, 0], [WIDTH, HEIGHT], [20, 20], [21, 21]]))
    found = examples(open_dataset(config(tmp_path)))["a"].instances.points
    np.testing.assert_allclose(found, points, atol=0.02)


def test_too_many_points_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_POINTS", 3)
    photo(tmp_path)
    with pytest.raises(UserError, match="has 4 points, and the limit is 3"):
        open_dataset(config(tmp_path))


def test_a_photo_without_a_file_is_unlabelled_and_one_with_a_header_has_no_plants(tmp_path):
    for name, points in {"a": POINTS, "b": np.zeros((0, 2)), "c": None}.items():
        photo(tmp_path, name, points)
    found = examples(dataset := open_dataset(config(tmp_path)))
    assert found.keys() == {"a", "b"}
    assert found["b"].counted_area.all()
    assert not found["b"].labels.any()
    assert "c.png. That is unlabelled" in dataset.notes[0]
    clicks.write_points(tmp_path / "points/d.csv", POINTS)
    assert "d.csv has points for no photo" in scan_dataset(config(tmp_path)).problems[0]


def test_markers_follow_the_spacing_and_their_digest_does_not(tmp_path):
    photo(tmp_path)
    before = open_dataset(config(tmp_path))
    assert (before.has_cover, before.clicked, before.classes[1].name) == (False, [1], "plant")
    y, x = np.mgrid[:HEIGHT, :WIDTH] + 0.5
    distances = np.hypot(x[..., None] - POINTS[:, 0], y[..., None] - POINTS[:, 1]).min(2)
    np.testing.assert_array_equal(examples(before)["a"].labels, distances <= 20 / 4)
    photo(tmp_path, "b", [[x, 20] for x in range(4, 60, 8)])
    after = open_dataset(config(tmp_path))
    np.testing.assert_array_equal(examples(after)["a"].labels, distances <= 8 / 4)
    assert SampleContent.read(after.samples[0]) == SampleContent.read(before.samples[0])
    photo(tmp_path, "a", POINTS + 1)
    moved = open_dataset(config(tmp_path))
    assert SampleContent.read(moved.samples[0]) != SampleContent.read(before.samples[0])


@pytest.mark.parametrize("turn", range(2, 9))
def test_points_follow_the_exif_rotation_as_the_pixels_do(turn, tmp_path):
    photo(tmp_path, points=[[10.5, 7.5]])
    stored = Image.new("RGB", (WIDTH, HEIGHT))
    stored.putpixel((10, 7), (0, 255, 0))
    exif = stored.getexif()
    exif[274] = turn
    stored.save(tmp_path / "images/a.png", exif=exif)
    with pytest.raises(UserError, match=f"orientation {turn}.*data.mask_orientation"):
        open_dataset(config(tmp_path))
    upright = np.argwhere(np.asarray(ImageOps.exif_transpose(stored))[..., 1])[:, ::-1] + 0.5
    for drawn, expected in {"stored": upright, "upright": [[10.5, 7.5]]}.items():
        example = examples(open_dataset(config(tmp_path, mask_orientation=drawn)))["a"]
        np.testing.assert_array_equal(example.instances.points, expected)


def test_points_beside_masks_teach_what_each_photo_has(tmp_path):
    mask = np.uint8(np.arange(HEIGHT * WIDTH).reshape(HEIGHT, WIDTH) // 1000)
    for name, points in {"a": POINTS, "b": POINTS, "c": None}.items():
        photo(tmp_path, name, points)
    for name in "ac":
        tiny.save(tmp_path / f"masks/{name}.png", mask)
    classes = ["soil", "weed", "crop"]
    with pytest.raises(UserError, match=r"could be weed, crop.*data.point_class"):
        open_dataset(config(tmp_path, classes=classes))
    dataset = open_dataset(data := config(tmp_path, classes=classes, point_class="crop"))
    both, clicked, masked = (examples(dataset)[name] for name in "abc")
    assert (dataset.has_cover, dataset.clicked) == (True, [2])
    assert sorted(sample.name for sample in dataset.samples) == ["a.png", "b.png", "c.png"]
    np.testing.assert_array_equal(both.labels, mask)
    np.testing.assert_array_equal(both.instances.points_of(2), POINTS)
    assert (clicked.labels == IGNORE).all()
    assert clicked.counted_area_of(2).all()
    assert not both.counted_area_of(1).any()
    assert masked.instances is None
    held = open_dataset(data.model_copy(update={"held_out": ["weed"], "group": "(.)"}))
    assert held.clicked == [1]
    assert examples(held)["b"].counted_area_of(1).all()
    np.testing.assert_array_equal(examples(held)["b"].instances.points_of(1), POINTS)


def test_clicks_replace_the_centroids_of_their_own_class_alone(tmp_path):
    photo(tmp_path)
    photo(tmp_path, "b")
    boxes = ("rectangle", "crop", [4, 4, 56, 12]), ("rectangle", "weed", [4, 20, 10, 30])
    labelme(tmp_path / "drawn/a.json", *boxes)
    data, dataset = init(tmp_path, "point_class=crop")
    found = examples(dataset)
    assert data.format == "labelme"
    np.testing.assert_array_equal(found["a"].instances.points_of(1), POINTS)
    np.testing.assert_array_equal(found["a"].instances.points_of(2), [[7, 25]])
    assert found["a"].counted_area_of(2).all()
    assert (
        not found["b"]
        .resampled(replace(dataset.samples[0].input_spec, scale=0.5))
        .counted_area_of(2)
        .any()
    )


@pytest.mark.parametrize("folder", ["points", "images"])
def test_a_labelme_file_is_complete_in_its_counted_areas(folder, tmp_path):
    for name in "ab":
        photo(tmp_path, name, None)
        dots = (("point", "maize", point) for point in POINTS)
        labelme(tmp_path / f"{folder}/{name}.json", *dots, ("rectangle", "Counted", [0, 0, 40, 20]))
    data, dataset = init(tmp_path)
    example = examples(dataset)["a"]
    assert (data.points, data.strokes, dataset.classes[1].name) == (folder, False, "maize")
    np.testing.assert_array_equal(example.instances.points, POINTS[:2])
    assert example.counted_area[:20, :40].all()
    assert example.counted_area.sum() == (example.labels != IGNORE).sum() == 800


@pytest.mark.parametrize("sign", [1, -1])
def test_geojson_on_a_plain_photo_is_in_pixels_even_as_qgis_counts_them(sign, tmp_path):
    photo(tmp_path, points=None)
    layer(tmp_path / "points/a.geojson", shapely.points(POINTS * (1, sign)), "EPSG:4326")
    found = examples(open_dataset(config(tmp_path)))["a"].instances.points
    np.testing.assert_array_equal(found, POINTS)


@pytest.mark.parametrize("crs", [CRS, "EPSG:4326", "EPSG:3857"])
def test_points_on_georeferenced_tiles_are_transformed(crs, tmp_path):
    (tmp_path / "points").mkdir()
    for name in "ab":
        raster(tmp_path / f"images/{name}.tif")
        layer(tmp_path / f"points/{name}.geojson", on_map(shapely.points(POINTS), crs), crs)
    found = examples(init(tmp_path)[1])["b"].instances.points
    np.testing.assert_allclose(found, POINTS, atol=0.01)


@pytest.mark.filterwarnings("ignore:'crs' was not provided")
@pytest.mark.parametrize(
    ("real", "declared", "order", "cause"),
    [
        (CRS, CRS, -1, "x and y exchanged"),
        ("EPSG:4326", "EPSG:4326", -1, "x and y exchanged"),
        (CRS, "EPSG:3857", 1, "the layer's is wrong. Assign EPSG:32632"),
        ("EPSG:3857", None, 1, "declares no CRS"),
        ("EPSG:3857", CRS, 1, "another CRS than the layer declares"),
        (None, None, 1, "seem to be pixels"),
    ],
)
def test_a_layer_off_the_orthomosaic_is_named_with_its_cause(
    real, declared, order, cause, tmp_path
):
    raster(tmp_path / "mosaic.tif")
    points = shapely.get_coordinates(on_map(shapely.points(POINTS), real)) if real else POINTS
    layer(tmp_path / "plants.shp", shapely.points(points[:, ::order]), declared)
    with pytest.raises(UserError, match=f"plants.shp.*mosaic.tif.*{cause}"):
        init(tmp_path)


def trial(root, plot):
    """Four clicked plots of that width and height, far apart in an orthomosaic."""
    raster(root / "mosaic.tif", 1000, 1400)
    corners = np.array([(90, 110), (700, 180), (330, 610), (950, 790)])
    grid = np.mgrid[6 : plot[0] : 12, 6 : plot[1] : 12].reshape(2, -1).T + 0.25
    points = np.vstack([corner + grid for corner in corners])
    layer(root / "clicks.gpkg", on_map(shapely.points(points)))
    return points, on_map([shapely.box(*corner, *(corner + plot)) for corner in corners])


@pytest.mark.parametrize(
    ("plot", "file", "name"),
    [((300, 60), "outline.gpkg", None), ((48, 48), "clicks.gpkg", "counted_areas")],
)
def test_a_few_clicked_plots_give_each_split_its_share(plot, file, name, tmp_path):
    points, plots = trial(tmp_path, plot)
    assert "If you clicked only some plots" in init(tmp_path, "block=200")[1].notes[0]
    layer(tmp_path / file, plots, name=name)
    data, dataset = init(tmp_path)
    assert (data.points, data.strokes, dataset.notes) == ("clicks.gpkg", False, [])
    found = mosaic_points(dataset).round(2).tolist()
    assert len(set(map(tuple, found))) == len(found) > 0.8 * len(points)
    assert set(map(tuple, found)) <= set(map(tuple, points.tolist()))
    counted = sum(sample.load().counted_area.sum() for sample in dataset.samples)
    assert counted == pytest.approx(144 * len(found), rel=0.15)
    for each in (dataset, open_dataset(config(tmp_path, format="geo", points="clicks"))):
        for split, samples in training_splits(each, seed=0).items():
            own = sum(len(sample.load().instances.points) for sample in samples)
            assert own >= {"train": 0.4, "val": 0.1, "test": 0.05}[split] * len(points)


def test_counted_areas_bound_the_points_and_not_the_polygons(tmp_path):
    raster(tmp_path / "mosaic.tif", 64, 200)
    layer(tmp_path / "labels.gpkg", on_map([shapely.box(150, 10, 170, 30)]), class_=["maize"])
    layer(tmp_path / "points.gpkg", on_map(shapely.points(POINTS)))
    layer(tmp_path / "points.gpkg", on_map([shapely.box(0, 0, 40, 40)]), name="counted_areas")
    _, dataset = init(tmp_path, "block=64")
    drawn, clicked = (sample.load() for sample in dataset.samples)
    assert (dataset.has_cover, dataset.clicked) == (True, [1])
    assert ((drawn.labels == 1).sum(), drawn.counted_area.sum()) == (400, 0)
    assert (clicked.labels == IGNORE).all()
    assert clicked.counted_area.sum() == 1600
    np.testing.assert_allclose(mosaic_points(dataset), POINTS[:2], atol=1e-3)
    assert "2 points outside" in dataset.notes[-1]


def two_classes(root, *names):
    raster(root / "mosaic.tif", 128, 128)
    layer(root / "dots.gpkg", on_map(shapely.points(2 * POINTS)), class_=2 * list(names))
    return ["init", str(root), "--out", str(root / "out.yaml")]


def test_init_asks_only_where_points_could_be_strokes_or_plants(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(two_classes(tmp_path, "crop", "weed"))
    message = capsys.readouterr().err
    assert "--set data.points=dots.gpkg" in message
    assert "--set data.strokes=true" in message
    assert init(tmp_path, "points=dots.gpkg")[1].clicked == [1, 2]
    assert init(tmp_path, "strokes=true")[1].strokes == 4
    two_classes(tmp_path, "crop", "soil")
    assert init(tmp_path)[1].strokes == 4
    two_classes(tmp_path, "crop", "crop")
    assert init(tmp_path)[1].clicked == init(tmp_path, "labels=dots.gpkg")[1].clicked == [1]
    with pytest.raises(UserError, match=r"--set data\.points=dots\.gpkg"):
        init(tmp_path, draft=True)


@pytest.mark.parametrize(("answer", "line"), [("y", "points: dots.gpkg"), ("n", "strokes: true")])
def test_on_a_terminal_init_prompts(answer, line, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.stdin", stdin := io.StringIO(f"{answer}\n"))
    monkeypatch.setattr(stdin, "isatty", lambda: True)
    with pytest.raises(SystemExit, match="0"):
        main(two_classes(tmp_path, "crop", "weed"))
    assert line in (tmp_path / "out.yaml").read_text()


def test_init_takes_no_control_points_for_plants(tmp_path):
    raster(tmp_path / "mosaic.tif", 128, 128)
    layer(tmp_path / "labels.gpkg", on_map([shapely.box(9, 9, 99, 99)]), class_=["maize"])
    for name in ("gcp_points", "pegs"):
        layer(tmp_path / f"{name}.gpkg", on_map(shapely.points(POINTS)))
    assert init(tmp_path, "labels=labels.gpkg")[0].points is None


def test_check_counts_the_points_of_four_photos_and_shows_no_cover(tmp_path):
    for count, name in enumerate("abcd", start=1):
        photo(tmp_path, name, POINTS[:count])
    whole = Config(data=init(tmp_path, "ground_resolution=0.0033")[0])
    report = read_dataset(whole, divide_dataset(whole))
    assert not [*report.errors, *report.warnings]
    assert report.input_spec.ground_resolution == 0.0033
    assert [len(samples) for samples in report.splits.values()] == [3, 1]
    taught, val = (
        sum(" abcd".index(sample.image.stem) for sample in samples)
        for samples in report.splits.values()
    )
    assert report.describe_points() == [f"Points of plant: {taught} train, {val} val."]
    write_report(tmp_path / "page.html", whole, report)
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "d.png · 4 points" in page
    assert "share of the labelled" not in page


def test_exchanged_points_that_fit_a_square_photo_are_noticed_by_the_green(tmp_path):
    clicks.write_dataset(tmp_path, {"": 4}, size=(144, 144))
    clicks.write_points(tmp_path / "points/002.csv", clicks.draw_stand(144, 144, 2)[1][:, ::-1])
    whole = Config(data=config(tmp_path))
    (note,) = read_dataset(whole, divide_dataset(whole)).notes
    assert f"The points of {tmp_path / 'images/002.png'} lie on much greener" in note


def test_an_uncorrected_draft_of_points_is_unlabelled(tmp_path):
    photo(tmp_path)
    photo(tmp_path, "b", None)
    labelme(file := tmp_path / "points/b.json", ("point", "plant", POINTS[0]))
    content = json.loads(file.read_text())
    content |= {"flags": {"model-labelled": True}, "draftDigest": shapes_digest(content["shapes"])}
    file.write_text(json.dumps(content))
    dataset = open_dataset(config(tmp_path))
    assert examples(dataset).keys() == {"a"}
    assert f"Uncorrected drafts are left out: {file}" in dataset.notes[0]
    content["shapes"][0]["points"] = [[30, 8]]
    file.write_text(json.dumps(content))
    assert examples(open_dataset(config(tmp_path))).keys() == {"a", "b"}


def test_clicked_plants_on_a_photo_without_shapes_are_not_learnt_as_soil(tmp_path):
    for name, points in {"a": POINTS, "b": POINTS, "c": np.zeros((0, 2))}.items():
        photo(tmp_path, name, points)
        labelme(tmp_path / f"drawn/{name}.json")
    labelme(tmp_path / "drawn/a.json", ("rectangle", "crop", [4, 4, 56, 12]))
    found = examples(open_dataset(config(tmp_path, format="labelme")))
    assert [np.unique(found[name].labels).tolist() for name in "abc"] == [[0, 1], [IGNORE], [0]]


def test_the_clicks_of_a_few_plots_train_a_run_that_finds_its_splits_after_a_move(models, tmp_path):
    root = tmp_path / "trial"
    layer(root / "outline.gpkg", trial(root, (96, 48))[1])
    keys = "data.format=geo", "data.points=clicks.gpkg", "train.steps=2", "method.members=1"
    run = train(clicks.config(root, models["lite"], *keys), tmp_path / "run")
    assert (run.manifest.has_cover, len(run.manifest.centres)) == (False, 1)
    moved = reconfigure(run, [("data.root", str(root.rename(tmp_path / "moved")))])
    val = choose_images(run, moved, "val").samples
    assert [sample.name for sample in val] == run.manifest.splits["val"]
    assert all(sample.load().instances.are_clicked for sample in val)


def test_markers_never_judge_cover(run, tmp_path):
    run = Run.open(run)
    photo(tmp_path)
    keys = {"root": str(tmp_path), "points": "points", "point_class": run.class_names[1]}
    other = reconfigure(run, [(f"data.{key}", value) for key, value in keys.items()])
    example = examples(open_data(run, other))["a"]
    assert (example.labels == IGNORE).all()
    np.testing.assert_array_equal(example.instances.points_of(1), POINTS)


def test_a_run_from_points_sees_outlines_as_markers(counting_run, tmp_path):
    counting_run = Run.open(counting_run)
    photo(tmp_path, points=None)
    boxes = (("rectangle", "plant", [x, 4, x + 16, 24]) for x in (4, 28))
    labelme(tmp_path / "images/a.json", *boxes)
    keys = {"root": str(tmp_path), "format": "labelme", "points": None}
    other = reconfigure(counting_run, [(f"data.{key}", value) for key, value in keys.items()])
    y, x = np.mgrid[:HEIGHT, :WIDTH] + 0.5
    discs = np.minimum(np.hypot(x - 12, y - 14), np.hypot(x - 36, y - 14)) <= 24 / 4
    np.testing.assert_array_equal(examples(open_data(counting_run, other))["a"].labels, discs)
