import numpy as np
import pytest
import rasterio
import torch

import agriuq
from agriuq import UserError
from agriuq.config.parsing import read_config
from agriuq.demo.field import draw_field
from agriuq.geo.images import open_image
from agriuq.methods.defaults import resolve
from agriuq.models.families import build_model
from agriuq.seeds import named_generator
from agriuq.shifts.table import SHIFTS, apply_shift
from agriuq.training.augmentation import POLICIES
from agriuq.training.train import train
from tests import tiny

NAMES = ("Blue", "Green", "Red", "Red edge", "NIR")


def scene(seed, bands=5, top=0.6, dtype="float32"):
    """Only the last band tells the classes apart, and the others are far darker."""
    labels = draw_field(64, 64, seed)[1]
    pixels = np.random.default_rng(seed).uniform(0.02, 0.08, (64, 64, bands))
    pixels[..., -1] += np.array([0.1, 0.5, 0.9])[labels]
    return (top * pixels).astype(dtype), labels


def write(path, pixels, names=None, **profile):
    tiny.write_raster(path, pixels, tags=["undefined"] * pixels.shape[2], **profile)
    with rasterio.open(path, "r+") as raster:
        raster.descriptions = names or raster.descriptions
    return path


def write_dataset(root, names=None, classify=False, **kind):
    for seed in range(10):
        pixels, labels = scene(seed, **kind)
        write(root / (f"c{seed % 2}" if classify else "images") / f"{seed}.tif", pixels, names)
        if not classify:
            tiny.save(root / f"masks/{seed}.png", labels)
    return root


@pytest.fixture(scope="module")
def five(shared_folders, models):
    root = shared_folders.make("five_bands", lambda folder: write_dataset(folder, NAMES))
    config = tiny.config(root, models["vit"], "train.steps=60", "train.head_lr=0.01")
    return shared_folders.make("five_band_run", lambda folder: train(config, folder, device="cpu"))


def classes_of(run, path, *more):
    tiny.cli("predict", run, path, "--out", path.parent / "maps", *more)
    return tiny.read_raster(path.parent / f"maps/{path.stem}_classes.tif")[0]


def test_a_model_learns_from_a_band_beyond_the_third(five, tmp_path):
    pixels, labels = scene(99)
    pixels[:3] = pixels[3:5, :, 1] = -10000
    found = classes_of(five, write(tmp_path / "a.tif", pixels, nodata=-10000))
    assert (found[:5] == 255).all()
    assert (found == labels)[5:][labels[5:] == 1].mean() > 0.8 < (found == labels)[5:].mean()
    from_python = agriuq.load(five).predict(np.ma.masked_equal(pixels, -10000))
    np.testing.assert_array_equal(from_python.classes, found)
    manifest = tiny.read_json(five / "agriuq.json")
    assert manifest["bands"] == [name.lower() for name in NAMES]
    assert manifest["spectrum"]["order"] == [2, 1, 0, 3, 4]


def test_bands_in_another_order_are_found_by_description_or_by_bands(five, tmp_path):
    pixels, _ = scene(99)
    expected = classes_of(five, write(tmp_path / "a.tif", pixels))
    described = write(tmp_path / "b.tif", pixels[..., ::-1], NAMES[::-1])
    np.testing.assert_array_equal(classes_of(five, described), expected)
    more = write(tmp_path / "c.tif", np.dstack([pixels[..., :2], pixels]))
    np.testing.assert_array_equal(classes_of(five, more, "--bands", "3,4,5,6,7"), expected)


@pytest.mark.parametrize(
    ("pixels", "names", "message"),
    [
        (draw_field(64, 64, 0)[0], None, "has 3 bands where the training images had 5"),
        (scene(0, top=40000, dtype="uint16")[0], None, "Export it on their scale"),
        (scene(0)[0], ("nir", "red", "green", "blue", "thermal"), "band 1 is nir"),
    ],
)
def test_another_kind_of_raster_is_refused(pixels, names, message, five, tmp_path):
    path = write(tmp_path / "a.tif", pixels, names)
    assert message in tiny.cli("predict", five, path, "--out", tmp_path / "maps", expect=2).err


def test_every_command_takes_such_a_run(five, tmp_path):
    foreign = write_dataset(tmp_path / "foreign", top=0.3)
    tiny.cli("evaluate", five, "--out", tmp_path / "scores")
    tiny.cli("compare", tmp_path / "scores", five, "--out", tmp_path / "compared")
    tiny.cli("ood", five, "--foreign", foreign, "--images", 2, "--out", tmp_path / "ood")
    assert tiny.read_json(tmp_path / "ood/ood.json")["image"]["novelty"]["auroc"] == 1


@pytest.mark.parametrize(
    ("family", "method", "bands", "dtype", "top"),
    [
        ("vit", "lora_ensemble", 1, "uint16", 4000),
        ("segformer", "st_lora", 2, "float32", -1),
        ("mask2former", "sve", 4, "uint16", 60000),
        ("smp", "ddu", 7, "uint8", 250),
        ("timm", "st_lora", 6, "int16", 10000),
    ],
)
def test_any_bands_train_in_any_family(family, method, bands, dtype, top, models, tmp_path):
    kind, classify = {"bands": bands, "dtype": dtype, "top": top}, family == "timm"
    root = write_dataset(tmp_path / "data", classify=classify, **kind)
    more = [f"method.name={method}", f"method.policies={'+'.join(POLICIES)}", "train.steps=3"]
    config = tiny.config(root, models[family], *more, *(tiny.CLASSIFY if classify else ()))
    predictor = agriuq.load(train(config, tmp_path / "run", device="cpu").path)
    pixels, _ = scene(0, **kind)
    found = predictor.predict(pixels).probabilities
    pixels[..., -1] = pixels[..., -1] // 4
    assert np.abs(predictor.predict(pixels).probabilities - found).max() > 0
    tiny.cli("evaluate", tmp_path / "run", "--out", tmp_path / "scores")
    example = tiny.check_dataset(config).splits["train"][0].load()
    assert 150 < example.pixels[..., -1].max() < 255
    for shift in SHIFTS:
        assert apply_shift(example, shift, 3, named_generator(0)).pixels.shape == (64, 64, bands)


def test_pretrained_weights_first_meet_the_colour_bands_alone(data, models):
    config, images = tiny.config(data, models["segformer"]).model, torch.rand(1, 5, 32, 32)
    plain, wide = (build_model(config, 3, bands=bands).eval() for bands in (3, 5))
    torch.testing.assert_close(wide.features(images)[-1], plain.features(images[:, :3])[-1])


def test_a_model_of_chosen_colour_bands_never_refuses_8_bit_rgb(tmp_path):
    root = write_dataset(tmp_path / "data")
    input_spec = tiny.check_dataset(tiny.config(root, {}, "data.bands=3,2,1")).input_spec
    image = draw_field(64, 64, 0)[0]
    for path in tiny.save(tmp_path / "a.png", image), tiny.write_raster(tmp_path / "a.tif", image):
        with open_image(path, input_spec=input_spec) as source:
            np.testing.assert_array_equal(source.read(source.whole)[0], image)
            assert "learnt from other files" in source.warnings[0]
    with pytest.raises(UserError, match="no band 9"):
        tiny.check_dataset(tiny.config(root, {}, "data.bands=[1,9]"))


def test_alpha_never_stands_in_for_near_infrared(tmp_path):
    image, labels = draw_field(64, 64, 0)
    for seed in range(3):
        tiny.write_raster(tmp_path / f"images/{seed}.tif", np.dstack([image, 200 - 70 * labels]))
        tiny.save(tmp_path / f"masks/{seed}.png", labels)
    assert "fourth band is left out" in tiny.check_dataset(tiny.config(tmp_path, {})).notes[-1]
    tiny.cli("init", tmp_path, "--out", tmp_path / "c.yaml")
    input_spec = tiny.check_dataset(resolve(read_config(tmp_path / "c.yaml"))).input_spec
    rgba = tiny.write_raster(tmp_path / "a.tif", np.dstack([image, labels | 255]))
    with (
        pytest.raises(UserError, match=r"has 3 bands where .* had 4"),
        open_image(rgba, None, input_spec),
    ):
        pass
