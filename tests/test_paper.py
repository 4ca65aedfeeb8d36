"""The experiments in configs/paper: their values against the authors', and a tiny run of each.

The values written here are from the job scripts and trainers of github.com/MohamedFarag21/ST_LoRA,
at commit 2c8fdf2.
"""

import json
from itertools import combinations

import numpy as np
import pytest
import torch

from agriuq import api
from agriuq.config.parsing import flatten
from agriuq.demo.field import draw_field
from agriuq.evaluation.experiment import runs
from agriuq.evaluation.experiment.schema import read_experiment
from agriuq.methods import members
from agriuq.models.base import PretrainedInfo
from tests import tiny
from tests.cli.test_commands import write_peanut, write_wheat
from tests.datasets.layouts import BUP20, write_growliflower
from tests.models.test_families import mask2former_swin_b, segformer_b2

PAPER = tiny.ROOT / "configs/paper"

COMMON = {
    "method.blocks": None,
    "method.eval_mode": True,
    "method.target_modules": [],
    "method.full_modules": [],
    "train.steps": None,
    "train.epochs": 101,  # Snapshot 5 is saved after the epoch numbered 100, counted from 0.
    "train.restart_epochs": 20,
    "train.batch_size": 4,
    "train.whole_images": True,
    "train.weight_decay": 0,
    "train.clip": None,
    "train.precision": "bf16",
    "train.loss": "cross_entropy",
    "train.dice": 0,
    "train.class_weights": None,
    "train.rare_sampling": 0,
    "train.augmentation": ["none"],
    "train.cutmix": 0,
    "train.exposure": 0,
    "train.colour_cast": 0,
    "train.distortion": 0,
    "predict.views": 1,
}
PEPPER = {"data.format": "bup20", "data.scale": 1, "predict.tile": 1280}
CAULIFLOWER = {"data.format": "growliflower", "data.scale": 1, "predict.tile": 448}
PEPPER_IDS = {
    "train": [*range(283, 345), *range(408, 471)],
    "val": [*range(345, 377), *range(533, 564)],
    "test": [*range(377, 408), *range(471, 533)],
}

SWIN_B = {
    "model.family": "mask2former",
    "model.weights": "facebook/mask2former-swin-base-ade-semantic",
}
B2 = {"model.family": "segformer", "model.weights": "nvidia/segformer-b2-finetuned-ade-512-512"}
B4 = B2 | {"model.weights": "nvidia/segformer-b4-finetuned-ade-512-512"}
EOMT = {
    "model.family": "eomt",
    "model.weights": "tue-mps/ade20k_semantic_eomt_large_512",
    "data.scale": 512 / 720,
    "train.batch_size": 2,
    "predict.tile": 512,
    "predict.overlap": 113,
}

ONE_LORA = {"method.name": "lora", "method.members": 1}
ONE_FULL = {"method.name": "single", "method.members": 1}
ST_LORA = {"method.name": "st_lora", "method.members": 4}
FRE = {"method.name": "full_rank", "method.members": 4}


def rates(lr, min_lr):
    return {"train.lr": lr, "train.head_lr": lr, "train.min_lr": min_lr}


def lora(*targets, rank=8):
    return {
        "method.rank": rank,
        "method.alpha": rank,
        "method.dropout": 0.1,
        "method.targets": sorted(targets),
    }


# Their names q_proj, k_proj, dense and class_predictor match these layers; v and k match none.
SWIN_B_LORA = (
    rates(2e-4, 2e-6)
    | lora("mlp", "attention_out", "head")
    | {
        "method.target_modules": ["decoder.*.q_proj", "decoder.*.k_proj"],
        "train.precision": "fp32",
    }
)
SWIN_B_FULL = rates(2e-4, 2e-8)
# Their names query, key, value and dense match no feed-forward layer, which is dense1 or dense2.
SEGFORMER_LORA = (
    rates(2e-3, 2e-5) | lora("attention", "attention_out") | {"method.full_modules": ["decoder"]}
)
EOMT_LORA = rates(2e-4, 2e-6) | {"method.full_modules": ["decoder.upscale_block"]}
EOMT_FULL = {
    "method.full_modules": ["decoder"],
    "train.lr": 1e-5,
    "train.head_lr": 1e-4,
    "train.min_lr": 1e-6,
    "train.weight_decay": 0.05,
}
SEGFORMER_FULL = rates(2e-4, 2e-6)
ROTATED = {"train.augmentation": ["rotation", "horizontal_flip"]}
AUGMENTED = {
    "train.augmentation": [
        "horizontal_flip",
        "translation",
        "colour_jitter",
        "blur",
        "noise",
        "edge_blur",
        "erasing",
    ],
    "train.cutmix": 0.5,
}
FOUR_GPUS = SWIN_B_FULL | {"train.batch_size": 4 * 4}


def ablation(decoder_roles, always, decoder_in_full):
    """The authors' catalogue, less "encoder only", which repeats enc_attn+enc_ffn."""
    roles = {"enc_attn": "attention", "enc_ffn": "mlp"} | decoder_roles
    baseline = ST_LORA | lora(*roles.values(), *always)
    settings = {"baseline": baseline}
    grids = {
        "rank": [2, 4, 16, 32, 64, 128, 256],
        "alpha": [1, 2, 4, 16, 32, 64],
        "dropout": [0.05, 0.15, 0.2, 0.25, 0.3],
    }
    for key, values in grids.items():
        settings |= {f"{key}_{value}": baseline | {f"method.{key}": value} for value in values}
    for count in range(1, len(roles)):
        for names in combinations(roles, count):
            settings["+".join(names)] = ST_LORA | lora(*map(roles.get, names), *always)
    in_full = settings["enc_attn+enc_ffn"] | {"method.full_modules": decoder_in_full}
    return settings | {"decoder_in_full": in_full}


def under(shared, settings):
    return {name: COMMON | shared | values for name, values in settings.items()}


SWIN_B_ABLATION = under(
    PEPPER | SWIN_B | rates(2e-4, 2e-6) | {"train.precision": "fp32"},
    ablation(
        {"dec_attn": "decoder_attention", "dec_ffn": "decoder_mlp"},
        ["head"],
        ["decoder.queries.decoder"],
    ),
)
AUTHORS = {
    "1_bup20": under(
        PEPPER,
        {
            "mask2former_lora": SWIN_B | ONE_LORA | SWIN_B_LORA,
            "mask2former_full": SWIN_B | ONE_FULL | SWIN_B_FULL,
            "segformer_lora": B2 | ONE_LORA | SEGFORMER_LORA,
            "segformer_full": B2 | ONE_FULL | SEGFORMER_FULL,
            "eomt_lora": EOMT
            | ONE_LORA
            | EOMT_LORA
            | lora("attention", "attention_out", "mlp", "decoder", "head"),
            "eomt_full": EOMT | ONE_FULL | EOMT_FULL,
        },
    ),
    "1_growliflower": under(
        CAULIFLOWER,
        {
            "b2_lora": B2 | ONE_LORA | SEGFORMER_LORA,
            "b2_full": B2 | ONE_FULL | SEGFORMER_FULL,
            "b4_lora": B4 | ONE_LORA | SEGFORMER_LORA,
            "b4_full": B4 | ONE_FULL | SEGFORMER_FULL,
        },
    ),
    "2_mask2former": SWIN_B_ABLATION,
    "2_segformer": under(
        PEPPER | B2 | rates(2e-3, 2e-5), ablation({"dec_ffn": "decoder"}, [], ["decoder"])
    ),
    "2_eomt": under(
        PEPPER | EOMT | EOMT_LORA,
        ablation({"mask_ffn": "decoder"}, ["head"], ["decoder.upscale_block", "decoder.mask_head"]),
    ),
    "3a": under(
        CAULIFLOWER | B2,
        {
            "st_lora": ST_LORA | SEGFORMER_LORA,
            "st_lora_augmented": ST_LORA | SEGFORMER_LORA | ROTATED,
            "fre": FRE | SEGFORMER_FULL,
            "fre_augmented": FRE | SEGFORMER_FULL | ROTATED,
        },
    ),
    "3b": SWIN_B_ABLATION,
    "4": under(
        PEPPER | SWIN_B | AUGMENTED,
        {
            "st_lora": ST_LORA | SWIN_B_LORA | {"method.rank": 32, "method.alpha": 32},
            "fre": FRE | FOUR_GPUS,
            "mc_dropout": FOUR_GPUS
            | {
                "method.name": "mc_dropout",
                "method.members": 4,
                "method.targets": ["head"],
                "method.dropout": 0.5,
                "train.epochs": 110,
            },
            "ddu": FOUR_GPUS
            | {
                "method.name": "ddu",
                "method.target_modules": ["*"],
                "method.spectral_bound": None,
                "train.epochs": 110,
            },
            "single": ONE_FULL | FOUR_GPUS,
        },
    ),
}


def twenty(low, high):
    return np.linspace(low, high, 20).round(4).tolist()


SHIFTS = {
    "3a": {
        "brighter": twenty(1, 2),
        "higher_contrast": twenty(1, 2),
        "noise": twenty(0, 0.285),
        "zoom": twenty(1, 1.475),
    },
    "3b": {
        "darker": [0.8, 0.65, 0.5],
        "contrast": [0.8, 0.65, 0.5],
        "noise": [0.05, 0.1, 0.2],
        "truncated_blur": [1, 2, 3],
        "zoom": [1.1, 1.25, 1.5],
        "translation_right": [0.05, 0.1, 0.15],
        "flips": ["left to right"],
    },
    "4": {
        "truncated_blur": [1.5, 3, 5, 7, 10],
        "noise": [0.04, 0.08, 0.12, 0.18, 0.25],
        "darker": [0.6, 0.4, 0.25, 0.1, 0.05],
        "contrast": [0.6, 0.4, 0.25, 0.1, 0.05],
        "saturation": [0.8, 0.6, 0.4, 0.15, 0],
        "unaligned_translation": [0.2, 0.3, 0.4, 0.5, 0.6],
        "unaligned_turns": ["top to bottom", "90°", "180°", "270°", "one diagonal"],
    },
}
CALIBRATORS = ["temperature", "vector", "dirichlet", "local_temperature"]


def read(name):
    return read_experiment(PAPER / f"experiment_{name}.yaml")


def test_every_file_is_compared_with_the_authors_values():
    assert {path.name for path in PAPER.iterdir()} == {f"experiment_{n}.yaml" for n in AUTHORS}
    sizes = [len(AUTHORS[f"2_{family}"]) + 1 for family in ("mask2former", "segformer", "eomt")]
    assert sizes == [35, 27, 27]


@pytest.mark.parametrize("name", AUTHORS)
def test_the_settings_are_the_authors(name):
    experiment = read(name)
    assert experiment.seeds == [42, 123, 456, 789, 1337]
    configs = runs.configs(experiment, name)
    assert list(configs) == list(AUTHORS[name])
    for setting, config in configs.items():
        ours = flatten(config.model_dump(mode="json"))
        ours["method.targets"].sort()
        ours["train.min_lr"] = config.train.min_lr or round(config.train.lr / 100, 12)
        theirs = AUTHORS[name][setting]
        assert {key: ours[key] for key in theirs} == theirs, setting
        assert ids_of(config.data.splits) == (PEPPER_IDS if config.data.format == "bup20" else {})


def ids_of(splits):
    ids = {}
    for split, spans in (splits or {}).items():
        for span in spans:
            first, last = map(int, span.split("-"))
            ids.setdefault(split, []).extend(range(first, last + 1))
    return ids


@pytest.mark.parametrize("name", AUTHORS)
def test_the_scoring_is_the_authors(name):
    scoring = read(name).scoring
    assert (scoring.split, scoring.images) == ("test", None)
    assert scoring.shifts == SHIFTS.get(name, {})
    assert scoring.calibrators == (CALIBRATORS if name == "4" else [])
    assert scoring.foreign == (["data/growliflower", "data/butom21"] if name == "4" else [])


@pytest.mark.parametrize("name", AUTHORS)
def test_every_folder_has_a_source_and_the_stand_in_resolves(name):
    written = read(name)
    stand_in = written.as_stand_in(name)
    for experiment in (written, stand_in):
        roots = {config.data.root for config in runs.configs(experiment, name).values()}
        assert roots | set(experiment.scoring.foreign) <= set(written.sources)
        shifts = runs.extras(experiment).shifts
        assert (shifts is not None) == (name in SHIFTS)
        assert len(runs.cells(experiment, name)) == len(experiment.settings) * len(experiment.seeds)
    for config in runs.configs(stand_in, name).values():
        assert config.data.root == "data/peanut"
        assert config.model.family in ("lite", "vit")


def test_experiment_3b_can_reuse_the_runs_of_experiment_2():
    ablated, shifted = read("2_mask2former"), read("3b")
    assert runs.configs(shifted, "3b") == runs.configs(ablated, "2")
    assert runs.configs(shifted.as_stand_in("3b"), "") == runs.configs(ablated.as_stand_in("2"), "")


def lora_size(inputs, outputs, rank):
    return rank * (inputs + outputs)


def swin_b_lora_size(rank):
    """Their `dense` is three layers in each block, and nine query layers have q and k."""
    widths = 2 * [128] + 2 * [256] + 18 * [512] + 2 * [1024]
    encoder = sum(lora_size(d, d, rank) + 2 * lora_size(d, 4 * d, rank) for d in widths)
    return encoder + 9 * 2 * lora_size(256, 256, rank) + lora_size(256, 9, rank)


@pytest.mark.parametrize(
    ("name", "setting", "make", "trained"),
    [
        ("2_segformer", "baseline", segformer_b2, 602_120),
        ("2_mask2former", "baseline", mask2former_swin_b, 1_984_584),
        # The class layer has 9 outputs, and we clip its rank to that.
        ("4", "st_lora", mask2former_swin_b, swin_b_lora_size(32) - lora_size(256, 9, 32 - 9)),
    ],
)
def test_the_trained_parameters_are_counted_against_the_authors(
    name, setting, make, trained, monkeypatch
):
    # Mask2Former cannot run on the meta device, and each of these targets is used.
    monkeypatch.setattr(members, "_unused_parameters", lambda *_: set())
    with torch.device("meta"):
        family, network = make()
        model = family(network, 8, PretrainedInfo(("encoder", "decoder")))
        model.set_heads(8, [])
        members.prepare(
            model, runs.configs(read(name), name)[setting].method, torch.rand(2, 3, 64, 64)
        )
    assert sum(p.numel() for p in model.parameters() if p.requires_grad) == trained


def write_pepper(parent):
    """Synthetic upright frames in BUP20's layout, with an id from each range of the split."""
    images, annotations = [], []
    for number in (283, 470, 345, 563, 377, 532):
        path = f"{BUP20}/20200924/row1/{1600936000 + number}.tiff"
        tiny.save(parent / path, draw_field(96, 54, number)[0])
        entry = {"id": number, "height": 96, "width": 54, "file_name": path[-15:]}
        images.append(entry | {"path": f"/datasets/{path}"})
        for category, top in ((12, 4), (14, 60)):
            box = [8, top, 38, top, 38, top + 24, 8, top + 24]
            annotations.append({"image_id": number, "category_id": category, "segmentation": [box]})
    content = {"images": images, "annotations": annotations}
    (parent / BUP20 / f"{BUP20}.json").write_text(json.dumps(content))
    other_split = "image_sets: {train: [377, 532, 563], valid: [283, 470], eval: [345]}"
    (parent / BUP20 / f"{BUP20}.yaml").write_text(other_split)


def write_tomato(root):
    """Synthetic frames in BUTom21's layout, with their labels saved as PNG."""
    for number in (1, 2):
        image, labels = draw_field(96, 54, 3000 + number)
        tiny.save(root / f"rgb/7/{number}.png", 255 - image)
        tiny.save(root / f"annotations/7/{number}.png", np.uint8(255 * (labels > 0)))
    (root / "train_val_eval_splits.yaml").write_text("{train: [], val: ['7'], eval: []}")


def write_small_copy(name, folder, models, other_scoring):
    """Write an experiment with tiny networks, one seed, few steps and two shifted conditions."""
    content = read(name).model_dump(mode="json", exclude_unset=True)
    for experiment in (content, content["stand_in"]):
        shared = experiment["config"].pop("model", {})
        experiment["seeds"] = [42]
        experiment["config"]["train"] |= {"steps": 6, "crop": 64}
        for setting, values in experiment["settings"].items():
            values = values or {}
            family = values.get("model.family") or shared["family"]
            small = flatten({"model": models[family]}) | {
                "train.precision": "fp32",
                "train.batch_size": 2,
            }
            experiment["settings"][setting] = values | small
        scoring = experiment["scoring"] = experiment.get("scoring", {}) | other_scoring
        if shifts := list(scoring.get("shifts", {}).items()):
            scoring["shifts"] = {shift: levels[-1:] for shift, levels in (shifts[0], shifts[-1])}
    path = folder / "experiment.yaml"
    path.write_text(json.dumps(content))
    return path


TRAINED = {
    "1_bup20": list(AUTHORS["1_bup20"]),
    "1_growliflower": ["b2_lora", "b4_full"],
    "2_mask2former": ["dec_attn", "decoder_in_full"],
    "2_segformer": ["rank_256", "decoder_in_full"],
    "2_eomt": ["mask_ffn", "decoder_in_full"],
    "3a": ["st_lora_augmented", "fre"],
    "3b": ["enc_ffn+dec_ffn"],
    "4": ["st_lora", "fre", "mc_dropout"],
}
"""For each file, a setting of each kind. Experiment 4's other two have a test of their own."""
QUICK = {"calibrators": [], "foreign": []}
"""Scoring without the parts that take longest."""


@pytest.fixture
def results_of(models, tmp_path, monkeypatch):
    """A function that runs the small copy of an experiment, and returns its results."""
    monkeypatch.chdir(tmp_path)

    def run(name, settings, scoring, folder="out"):
        api.experiment(write_small_copy(name, tmp_path, models, scoring), out="out", only=settings)
        assert (tmp_path / folder / "tables.tex").is_file()
        rows = tiny.read_csv(tmp_path / folder / "results.csv")
        return {(r["setting"], r["condition"], r["metric"]): float(r["value"]) for r in rows}

    return run


@pytest.fixture
def papers_data(tmp_path):
    write_pepper(tmp_path / "data/bup20")
    write_growliflower(tmp_path / "data/growliflower")
    write_tomato(tmp_path / "data/butom21")


@pytest.mark.slow
@pytest.mark.parametrize("name", AUTHORS)
def test_an_experiment_runs_on_synthetic_data_in_the_real_layouts(
    name, papers_data, results_of, tmp_path
):
    results = results_of(name, TRAINED[name], QUICK)
    shifts = list(SHIFTS.get(name, {}))
    for setting in TRAINED[name]:
        theirs = AUTHORS[name][setting]
        assert results[setting, "clean", "members"] == theirs["method.members"]
        for condition in ["clean", *shifts[:1], *shifts[-1:]]:
            assert {(setting, condition, "miou"), (setting, condition, "ece")} <= set(results)
    if theirs["data.format"] == "bup20":
        entries = tiny.read_json(next(tmp_path.glob("out/runs/*/dataset_index.json")))["entries"]
        assert len(entries) == 6
        assert all(int(entry["name"][-8:-5]) in PEPPER_IDS[entry["split"]] for entry in entries)


@pytest.mark.slow
def test_experiment_4_scores_its_calibrators_clean_and_shifted(papers_data, results_of):
    results = results_of("4", ["single"], {"foreign": []})
    for calibrator in CALIBRATORS:
        for condition in ("clean", "unaligned_turns"):
            nll = results[f"single + {calibrator}", condition, "nll"]
            assert nll != results["single", condition, "nll"]


@pytest.mark.slow
def test_experiment_4_detects_both_foreign_sets(papers_data, results_of):
    results = results_of("4", ["ddu"], {"calibrators": []})
    (published,) = read("4").published["st_lora"]
    assert ("ddu", *published.split(".", 1)) in results
    for foreign in ("growliflower", "butom21"):
        assert ("ddu", foreign, "foreign_pixel.total.siou") in results


@pytest.mark.slow
@pytest.mark.parametrize(("name", "setting"), [("3b", "enc_attn"), ("4", "mc_dropout")])
def test_without_its_data_an_experiment_runs_its_stand_in(name, setting, results_of, tmp_path):
    write_peanut(tmp_path / "data/peanut")
    write_wheat(tmp_path / "data/wheat")
    results = results_of(name, [setting], {"calibrators": []}, "out/stand_in")
    assert "stand-in" in (tmp_path / "out/stand_in/tables.tex").read_text()
    assert results[setting, "clean", "members"] == 4
    assert ((setting, "wheat", "image.total.auroc") in results) == (name == "4")
