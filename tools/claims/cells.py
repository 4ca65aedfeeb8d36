"""The settings that the study trains. A cell is one setting with one seed."""

from dataclasses import dataclass

STAND_IN = "model.weights={stand_in}"
"""A placeholder for a SegFormer pretrained on wheat, whose decoder can be frozen.

The default model's decoder starts from random weights, so it cannot serve in that ablation.
"""
_EQUAL_CYCLES = "method.first_cycle=null"
"""The ST-LoRA paper's own schedule, since the study tests its claims."""


@dataclass(frozen=True)
class Setting:
    """One training configuration of the study, and what is measured on it."""

    name: str
    """The name of the dataset's config, a slash, and the variant, such as `peanut/rank_2`."""
    assignments: tuple[str, ...]
    """The config overrides, as `--set` takes them."""
    seeds: int = 1
    """The number of seeds to train."""
    ood: bool = False
    """Whether to evaluate out-of-distribution detection too, on the first seed."""
    deterministic_too: bool = False
    """Whether to score the deterministic mode too, as the setting `<name>_steady`."""

    @property
    def dataset(self) -> str:
        """The dataset's name, which is also that of its file in `configs/`."""
        return self.name.partition("/")[0]


_NO_CASTS, _NO_EXPOSURE = ("train.colour_cast=0", "train.distortion=0"), "train.exposure=0"
"""The claims are about the methods' own robustness, so the study varies the light little."""


def _peanut(name: str, *assignments: str, seeds: int = 1, ood: bool = False) -> Setting:
    """Return a segmentation setting on peanut, with 500 training steps."""
    keys = _EQUAL_CYCLES, *_NO_CASTS, "train.steps=500", *assignments
    return Setting(f"peanut/{name}", keys, seeds=seeds, ood=ood)


def _beans(name: str, method: str, *more: str, seeds: int = 2, **options: bool) -> Setting:
    """Return a classification setting on beans, with the given method."""
    keys = f"method.name={method}", *_NO_CASTS, _NO_EXPOSURE, *more
    return Setting(f"beans/{name}", keys, seeds, **options)


_SEGFORMER = "model.family=segformer", STAND_IN, "train.crop=192", _NO_EXPOSURE
_EULER = "method.adapters=2", "method.members=8"
_OTHER_METHODS = "snapshot", "mc_dropout", "lora_ensemble", "sve", "euler_lora", "singular_bnn"
_UNETS = "model.family=smp", "method.name=deep_ensemble", "method.members=5", "train.steps=2500"

SETTINGS = [
    _peanut("st_lora", seeds=3, ood=True),
    _peanut("full_rank", "method.name=full_rank", seeds=3),
    _peanut("ddu", "method.name=ddu", ood=True),
    *(_peanut(method, f"method.name={method}") for method in _OTHER_METHODS),
    _peanut("attention", "method.targets=[attention, decoder]"),
    _peanut("rank_2", "method.rank=2"),
    _peanut("alpha_32", "method.alpha=32"),
    _peanut("one_policy", "method.policies=geometric+photometric+blur_noise+occlusion"),
    _peanut("segformer", *_SEGFORMER),
    _peanut("segformer_frozen", *_SEGFORMER, "method.targets=[mlp]"),
    Setting("peanut/default", (_EQUAL_CYCLES, *_NO_CASTS)),
    Setting("peanut/five_unets", (*_UNETS, *_NO_CASTS, _NO_EXPOSURE)),
    _beans("deep_ensemble", "deep_ensemble"),
    _beans("lora_ensemble", "lora_ensemble"),
    _beans("sve", "sve"),
    _beans("singular_bnn", "singular_bnn", seeds=3, ood=True),
    _beans("mean_field", "mean_field", seeds=3, ood=True),
    _beans("euler_lora", "euler_lora", *_EULER, seeds=1, deterministic_too=True),
    _beans("lora_ensemble_16", "lora_ensemble", "method.members=16", seeds=1),
    _beans("sve_random", "sve", "model.weights=null", seeds=1),
]

SEEN_SHIFTS = {
    *("blur", "noise", "darker", "contrast", "brighter", "saturation"),
    *("translation", "zoom", "rotation", "flips"),
}
"""The distribution shifts that resemble an augmentation policy or the cropping in training."""
