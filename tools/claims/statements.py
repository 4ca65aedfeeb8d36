"""The papers' claims, each as a comparison between two settings of the study."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Claim:
    """A claim that one setting beats or matches another in some scores."""

    text: str
    first: str
    """The name of the setting that the claim favours."""
    second: str
    """The name of the setting that it is compared with."""
    scores: list[str]
    paper: str
    """The paper's figure, where we have one."""
    matches: bool
    """Whether the first setting only has to match the second, and need not beat it."""


def _claim(text: str, relation: str, scores: str, paper: str = "") -> Claim:
    """Build a claim from a relation such as `peanut: st_lora > ddu`, or with `=` for a match.

    `scores` holds the scores' names, separated by spaces.
    """
    dataset, first, sign, second = relation.replace(":", "").split()
    return Claim(
        text=text,
        first=f"{dataset}/{first}",
        second=f"{dataset}/{second}",
        scores=scores.split(),
        paper=paper,
        matches=sign == "=",
    )


_SHIFTED = "shifted_miou shifted_ece"
CLAIMS = [
    _claim(
        "**ST-LoRA** matches full fine-tuning (`full_rank`)",
        "peanut: st_lora = full_rank",
        "miou foreground_ece",
    ),
    _claim(
        "adapting the `mlp` layers beats adapting `attention`",
        "peanut: st_lora > attention",
        "miou nll",
    ),
    _claim(
        "an adapted decoder is better calibrated than a frozen one (SegFormer stand-in)",
        "peanut: segformer > segformer_frozen",
        "foreground_ece",
    ),
    _claim(
        "rank 8 is more robust to distribution shift than rank 2",
        "peanut: st_lora > rank_2",
        _SHIFTED,
    ),
    _claim(
        "α/r = 1 is more accurate under distribution shift than α/r = 4",
        "peanut: st_lora > alpha_32",
        "shifted_miou",
    ),
    _claim(
        "α/r = 4 is better calibrated under distribution shift than α/r = 1",
        "peanut: alpha_32 > st_lora",
        "shifted_ece",
    ),
    _claim(
        "one augmentation policy per member beats all policies combined",
        "peanut: st_lora > one_policy",
        "seen_miou unseen_miou seen_ece unseen_ece",
    ),
    _claim(
        "ST-LoRA is more robust to distribution shift than MC dropout",
        "peanut: st_lora > mc_dropout",
        _SHIFTED,
    ),
    _claim(
        "ST-LoRA is more robust to distribution shift than DDU", "peanut: st_lora > ddu", _SHIFTED
    ),
    _claim(
        "ST-LoRA's epistemic uncertainty detects OOD wheat better than DDU's density",
        "peanut: st_lora > ddu",
        "image_auroc pixel_auroc",
        "0.998 for images",
    ),
    _claim(
        "**LoRA-Ensemble** is as accurate as a deep ensemble",
        "beans: lora_ensemble = deep_ensemble",
        "accuracy",
        "0.825 against 0.798",
    ),
    _claim(
        "LoRA-Ensemble is better calibrated than a deep ensemble",
        "beans: lora_ensemble > deep_ensemble",
        "ece",
        "0.035 against 0.100",
    ),
    _claim(
        "LoRA-Ensemble's members are more diverse than a deep ensemble's",
        "beans: lora_ensemble > deep_ensemble",
        "disagreement",
    ),
    _claim("**SVE** is as well calibrated as a deep ensemble", "beans: sve = deep_ensemble", "ece"),
    _claim(
        "SVE is as robust to distribution shift as a deep ensemble",
        "beans: sve = deep_ensemble",
        "shifted_accuracy shifted_ece",
    ),
    _claim(
        "SVE is more accurate on a pretrained backbone than on a random one",
        "beans: sve > sve_random",
        "accuracy",
    ),
    _claim(
        "**EulerLoRA** with two adapters matches LoRA-Ensemble with sixteen",
        "beans: euler_lora = lora_ensemble_16",
        "accuracy ece",
    ),
    _claim(
        "EulerLoRA's stochastic mode beats its deterministic mode",
        "beans: euler_lora > euler_lora_steady",
        "nll ece",
    ),
    _claim(
        "**Singular BNN** is as accurate as a mean-field BNN",
        "beans: singular_bnn = mean_field",
        "accuracy",
    ),
    _claim(
        "Singular BNN detects OOD wheat and its own errors better than a mean-field BNN",
        "beans: singular_bnn > mean_field",
        "image_auroc error_auroc",
    ),
    _claim(
        "**Our default**, with equal cycles, beats five U-Nets",
        "peanut: default > five_unets",
        "miou nll shifted_ece",
    ),
]
