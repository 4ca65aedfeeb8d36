import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import agriuq
from agriuq import UserError
from agriuq.demo.field import draw_field
from agriuq.run.saved_run import Run
from agriuq.training import loop
from agriuq.training.train import train
from tests import tiny


def weights(run):
    return {path.name: path.read_bytes() for path in run.glob("**/*.safetensors")}


def log(run):
    return tiny.read_csv(run / "log.csv")


def losses(run):
    return [(row["step"], row["loss"], row["lr"]) for row in log(run)]


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    """For tests that train many times over, and need to learn nothing."""
    return tiny.write_dataset(tmp_path_factory.mktemp("few"), {"train": 3, "val": 1}, (48, 56))


@pytest.mark.slow
def test_mask2former_learns_its_pixels(data, models, tmp_path):
    faster = "train.steps=90", "train.batch_size=4", "train.lr=0.01", "train.head_lr=0.01"
    plain = "method.policies=basic", "train.exposure=0", "train.colour_cast=0", "train.distortion=0"
    train(tiny.config(data, models["mask2former"], *faster, *plain), tmp_path)
    image, labels = draw_field(128, 128, seed=99)
    plants = agriuq.load(tmp_path).predict(image).classes > 0
    assert (plants & (labels > 0)).sum() / (plants | (labels > 0)).sum() > 0.5


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_seed_gives_the_same_run(family, few, models, tmp_path):
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        config = tiny.config(few, models[family], f"seed={seed}", "train.crop=32")
        train(config, tmp_path / name, device="cpu")
    assert weights(tmp_path / "a") == weights(tmp_path / "b") != weights(tmp_path / "c")


def test_the_log_follows_the_cycles_and_members_come_from_their_ends(run):
    rows, manifest = log(run), tiny.read_json(run / "agriuq.json")
    assert [int(row["step"]) for row in rows] == list(range(1, 61))
    # Each member's cycle is half a cosine of 8 steps, from half of the peak of 0.01 to 1% of it.
    cycle = 0.01 * (0.01 + (0.5 - 0.01) * np.cos(np.arange(8) / 8 * np.pi / 2) ** 2)
    for member in manifest["members"]:
        own = rows[member["step"] - 8 : member["step"]]
        assert {row["policy"] for row in own} == {member["policy"]}
        assert [float(row["head_lr"]) for row in own] == pytest.approx(cycle, rel=1e-3)
    assert [member["step"] for member in manifest["members"]] == [44, 52, 60]
    assert sorted(path.name for path in run.iterdir()) == [
        "agriuq.json",
        "curves.png",
        "dataset_index.json",
        "log.csv",
        "members",
        "novelty.safetensors",
    ]


def test_lite_trains_in_float32_on_a_cpu_that_has_bf16(data, models, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    config = tiny.config(data, models["lite"], "train.precision=auto")
    assert train(config, tmp_path, device="cpu").manifest.hardware.endswith("in fp32")


def test_epochs_count_passes_over_the_training_images(data, models, tmp_path):
    train(tiny.config(data, models["vit"], "train.steps=null", "train.epochs=2"), tmp_path)
    assert len(log(tmp_path)) == 8


@pytest.mark.parametrize(
    ("family", "method"), [("vit", "st_lora"), ("segformer", "deep_ensemble"), ("vit", "ddu")]
)
def test_interrupted_at_every_write_it_ends_as_an_unbroken_run(
    family, method, few, models, tmp_path, monkeypatch
):
    config = tiny.config(few, models[family], f"method.name={method}", "train.crop=32")
    train(config, tmp_path / "whole", device="cpu")
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    replace, seen = Path.replace, set()

    def interrupt_once(partial, target):
        """The first time that a file is about to appear with this content."""
        moment = target.name, len(partial.read_bytes())
        if moment not in seen:
            seen.add(moment)
            raise KeyboardInterrupt
        return replace(partial, target)

    monkeypatch.setattr(Path, "replace", interrupt_once)
    for _ in range(100):
        try:
            train(config, tmp_path / "broken", resume=True, device="cpu")
            break
        except KeyboardInterrupt:
            assert not (tmp_path / "broken/agriuq.json").exists()
    assert len(seen) > 12
    assert weights(tmp_path / "broken") == weights(tmp_path / "whole")
    assert losses(tmp_path / "broken") == losses(tmp_path / "whole")


@pytest.mark.slow
def test_a_killed_process_resumes_to_the_same_weights(data, models, tmp_path):
    config = tiny.write_config(tmp_path / "c.yaml", data, models["vit"], "train.steps=90")
    command = ["train", config, "--device", "cpu", "--out"]
    tiny.cli(*command, tmp_path / "whole")
    killed = tmp_path / "killed"
    environment = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    process = subprocess.Popen([sys.executable, "-m", "agriuq", *command, killed], env=environment)
    while not (killed / "log.csv").exists() and process.poll() is None:
        time.sleep(0.01)
    process.kill()
    process.wait()
    assert "--resume" in tiny.cli("info", killed, expect=2).err
    assert "Resuming after step" in tiny.cli(*command, killed, "--resume").err
    assert weights(killed) == weights(tmp_path / "whole")


def test_a_finished_run_is_never_overwritten(data, models, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    config = tiny.config(data, models["vit"])
    train(config, tmp_path)
    before = weights(tmp_path)
    with pytest.raises(UserError, match="holds a finished run"):
        train(config, tmp_path)
    with pytest.raises(UserError, match=r"started with train\.steps=6, not 9"):
        train(tiny.config(data, models["vit"], "train.steps=9"), tmp_path, resume=True)
    train(config, tmp_path, resume=True)
    assert weights(tmp_path) == before and (tmp_path / "notes.txt").read_text() == "mine"


def test_a_run_begun_under_other_defaults_goes_on_under_them(
    data, models, tmp_path, monkeypatch, caplog
):
    former = "method.blocks=6", "train.dice=0", "train.exposure=0"
    begun = tiny.config(data, models["vit"], *former, "data.scale=null", "train.centres=none")
    train(begun, tmp_path / "whole")
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        penalties = iter([0] * 3)
        patch.setattr(loop, "penalty", lambda _: next(penalties))
        train(begun, tmp_path / "run")
    now = tiny.settings(data, models["vit"])
    for changed in ({"method.blocks": 2}, {"method.blocks": 4}, {"method": {"blocks": 4}}):
        with pytest.raises(UserError, match=r"started with method\.blocks=6, not [24]"):
            agriuq.train(now, tmp_path / "run", overrides=changed, resume=True)
    for _ in ("unfinished", "finished"):
        caplog.clear()
        run = agriuq.train(now, tmp_path / "run", resume=True)
        assert Run.open(run).manifest.config == begun and weights(run) == weights(
            tmp_path / "whole"
        )
        assert "began with: method.blocks=6, train.dice=0.0, train.exposure=0.0." in caplog.text


def test_a_loss_that_is_no_number_stops_the_run_and_other_images_do_not_resume_it(
    models, tmp_path, monkeypatch
):
    data = tiny.write_dataset(tmp_path / "data", {"train": 2, "val": 1})
    penalties = iter([0] * 5 + [np.nan])
    monkeypatch.setattr(loop, "penalty", lambda _: next(penalties))
    with pytest.raises(UserError, match=r"at step 6\. Lower train\.lr"):
        train(tiny.config(data, models["vit"]), tmp_path / "run")
    kept = load_file(tmp_path / "run/members/member_01.safetensors")
    assert all(tensor.isfinite().all() for tensor in kept.values())
    tiny.write_dataset(data, {"train": 3})
    with pytest.raises(UserError, match="started on other images"):
        train(tiny.config(data, models["vit"]), tmp_path / "run", resume=True)


def test_georeferenced_training_images_give_the_ground_resolution(models, tmp_path):
    for seed in range(3):
        image, labels = draw_field(40, 40, seed)
        tiny.write_raster(tmp_path / f"images/{seed}.tif", image)
        tiny.write_raster(tmp_path / f"masks/{seed}.tif", labels[..., None])
    run = train(tiny.config(tmp_path, models["vit"]), tmp_path / "run")
    assert run.manifest.ground_resolution == pytest.approx(0.01, rel=0.01)


@pytest.mark.parametrize(
    ("members", "predict", "tile"),
    [(2, {}, 512), (22, {}, 256), (22, {"tile": 512}, 512), (22, {"overlap": 300}, 512)],
)
def test_many_members_and_classes_get_a_smaller_default_tile(
    members, predict, tile, few, models, tmp_path
):
    config = tiny.settings(few, models["lite"], "method.name=mc_dropout", "train.steps=1")
    config["method"]["members"], config["predict"] = members, predict
    assert Run.open(agriuq.train(config, tmp_path)).manifest.config.predict.tile == tile
