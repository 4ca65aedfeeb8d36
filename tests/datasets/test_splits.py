import unicodedata
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from agriuq import UserError
from agriuq.datasets.base import Dataset, Sample
from agriuq.datasets.splits import training_splits
from agriuq.geo.windows import Window


def sample(name, **more):
    return Sample(name, Path(name), None, Path(name), **more)


def places(samples, seed=0):
    splits = training_splits(Dataset([], {"all": samples}), seed)
    return {sample.name: split for split, listed in splits.items() for sample in listed}


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("grouped", [False, True])
def test_once_the_splits_are_filled_no_order_of_added_files_moves_a_sample(grouped, seed):
    random = np.random.default_rng(seed)
    samples = [
        sample(f"{n}.jpg", group=f"day {n % 50}" if grouped else None)
        for n in random.permutation(100)
    ]
    final, filled = places(samples, seed), 0
    for count in range(6, len(samples)):
        present = samples[:count]
        groups = {s.group or s.name: final[s.name] for s in present}
        sizes = [list(groups.values()).count(split) for split in ("train", "val", "test")]
        found = places(present[::-1], seed)
        assert set(found.values()) == {"train", "val", "test"}
        if sizes[0] >= 3 and min(sizes) >= 1:
            filled += 1
            assert found == {s.name: final[s.name] for s in present}
    assert filled > 60


def test_the_shares_are_60_20_20_and_the_draw_is_the_same_on_every_machine():
    found = places([sample(f"{n}.jpg") for n in range(5000)])
    shares = [list(found.values()).count(split) / 5000 for split in ("train", "val", "test")]
    assert shares == pytest.approx([0.6, 0.2, 0.2], abs=0.02)
    assert (
        " ".join(found[f"{n}.jpg"] for n in range(8))
        == "train train train test train train train train"
    )


@pytest.mark.parametrize("count", range(3, 9))
def test_a_small_set_is_topped_up(count):
    for seed in range(30):
        found = list(places([sample(f"{n}.jpg") for n in range(count)], seed).values())
        assert found.count("train") >= min(3, count - 2) and {"val", "test"} < set(found)


def test_a_suffix_the_letter_case_and_the_file_system_do_not_move_a_photo():
    names = [f"Blüte {n}.JPG" for n in range(30)]
    others = [f"train/{unicodedata.normalize('NFD', name[:-4].lower())}.png" for name in names]
    first, second = (places([sample(name) for name in listed]) for listed in (names, others))
    assert [first[name] for name in names] == [second[name] for name in others]


def test_a_block_keeps_its_split_when_the_mosaic_is_renamed():
    windows = [Window(9 * row, 9 * col, 9 * row + 8, 9 * col + 8) for row, col in np.ndindex(5, 6)]
    first, second = (
        places([sample(f"{file} x{w.left} y{w.top}", window=w) for w in windows])
        for file in ("a.tif", "b.v2.tif")
    )
    assert list(first.values()) == list(second.values())
    assert [name.split(".tif")[1] for name in first] == [name.split(".tif")[1] for name in second]


@pytest.mark.parametrize("pattern", ["train/p{}_jpg.rf.{}.jpg", "p{0}_PNG.rf.ab_jpg.rf.{1}.jpg"])
def test_roboflows_versions_of_a_photo_share_a_split(pattern):
    names = {pattern.format(n, f"{31 * n + k:032x}"): n for n, k in np.ndindex(12, 3)}
    found = places([sample(name) for name in names])
    assert len({(names[name], split) for name, split in found.items()}) == 12


def test_drafts_are_in_no_split():
    samples = [sample(f"{n}.jpg") for n in range(20)]
    drafts = [sample(f"draft{n}.jpg", kind="draft") for n in range(20)]
    assert places([*samples, *drafts]) == places(samples)
    on_disk = Dataset(
        [], {"train": [samples[0], drafts[0]], "val": drafts[1:], "test": samples[1:]}
    )
    assert training_splits(on_disk, 0) == {"train": samples[:1], "test": samples[1:]}
    with pytest.raises(UserError, match=r"too few to split.* drafts are left out.* 15 more"):
        places([*samples[:2], *(replace(s, kind="draft") for s in samples[2:])])
