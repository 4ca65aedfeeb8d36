"""What every method must do on every family and task. A new row of either table is picked up."""

import math
import shutil
from itertools import cycle, permutations, product

import numpy as np
import pytest
import torch
import transformers as hf

import agriuq
from agriuq.methods.adapters.core import adapters_in
from agriuq.methods.members import select
from agriuq.methods.objective import stack_inputs
from agriuq.methods.table import METHODS
from agriuq.models.base import PretrainedInfo
from agriuq.models.eomt import EoMT
from agriuq.models.mask2former import Mask2Former
from agriuq.models.table import FAMILIES
from agriuq.training import loop
from agriuq.training.train import train
from tests import tiny
from tests.inference.members import member_probabilities

SIDE = 32
ONE_OF_EACH_KIND = "st_lora", "lora_ensemble", "singular_bnn", "ddu"
WITH_QUERIES = {
    "mask2former": (Mask2Former, hf.Mask2FormerForUniversalSegmentation),
    "eomt": (EoMT, hf.EomtForUniversalSegmentation),
}
STRANGE = 255 * np.random.default_rng(0).integers(0, 2, (SIDE, SIDE, 3), np.uint8)
PAIRS = [("classification", name) for name in FAMILIES] + [
    ("segmentation", name) for name, family in FAMILIES.items() if family.segmentation
]


def photo(labels, seed):
    """Nearly plain. To a tiny random encoder, strong noise would look much like `STRANGE`."""
    return tiny.draw_photo(labels, seed, (SIDE, SIDE), spread=10)


def halves(left, right, seed):
    """A photo of two classes side by side, with its labels."""
    labels = np.uint8([left, right]).repeat(SIDE // 2)[None].repeat(SIDE, 0)
    return photo(labels, seed), labels


@pytest.fixture(scope="module")
def roots(tmp_path_factory):
    root, photos = (tmp_path_factory.mktemp(name) for name in ("halves", "plain"))
    for seed in range(7):
        for folder, pixels in zip(
            ("images", "masks"), halves(seed % 3, (seed + 1) % 3, seed), strict=True
        ):
            tiny.save(root / folder / ("train" if seed else "val") / f"{seed}.png", pixels)
    for seed in range(18):
        folder = photos / ("train" if seed < 12 else "val") / "abc"[seed % 3]
        tiny.save(folder / f"{seed}.png", photo(seed % 3, seed))
    return {"segmentation": root, "classification": photos}


def finding_regions(section, shared_folders):
    """A checkpoint whose queries find regions, as a published one's do.

    Random queries need more steps to settle on their pixels than a case can give. Which region is
    which class is still for the method to learn: the head is not kept.
    """
    ours, theirs = WITH_QUERIES[section["family"]]

    def fill(folder):
        torch.manual_seed(0)
        network = theirs.from_pretrained(section["weights"])
        model = ours(network, 3, PretrainedInfo()).train()
        optimizer = torch.optim.AdamW(model.parameters(), 0.003)
        for step in range(80):
            images, labels = as_batch(
                [halves(*two, 1000 + step) for two in permutations(range(3), 2)]
            )
            if step % 2:
                images, labels = images.mT, labels.mT
            optimizer.zero_grad()
            model.loss(images, {"classes": labels}).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
        network.config.num_labels = network.class_predictor.out_features - 1
        network.save_pretrained(folder)

    folder = shared_folders.make(f"finding_{section['family']}", fill)
    return section | {"weights": str(folder)}


def as_batch(examples):
    images, labels = (torch.from_numpy(np.stack(part)) for part in zip(*examples, strict=True))
    return images.permute(0, 3, 1, 2) / 255, labels.long()


def unseen(task):
    if task == "classification":
        examples = [(photo(n % 3, 500 + n), np.uint8(n % 3)) for n in range(3)]
    else:
        examples = [halves(n, (n + 1) % 3, 500 + n) for n in range(3)]
    return as_batch(examples)


class Watcher:
    """Keeps the model in training, its frozen weights, and the folder as a late kill leaves it."""

    def __init__(self, monkeypatch, out, killed, steps):
        step = loop.TrainingLoop._step

        def watched(loop_, objective, optimizer, number, *rest):
            model = objective.model
            if loop_.out == out:
                if model is not getattr(self, "model", None):
                    self.model = model
                    self.frozen = {p: p.clone() for p in model.parameters() if not p.requires_grad}
                if number == steps - 2:
                    shutil.copytree(out, killed)
            pause = -1 if number == steps - 3 else math.inf
            monkeypatch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", pause)
            return step(loop_, objective, optimizer, number, *rest)

        monkeypatch.setattr(loop.TrainingLoop, "_step", watched)


def cases():
    """The quick suite has every method on one pair, and the kinds take turns on the others."""
    kinds = cycle(ONE_OF_EACH_KIND)
    quick = {pair: [next(kinds), next(kinds)] for pair in PAIRS}
    quick["segmentation", "vit"] = METHODS
    for name, (task, family) in product(METHODS, PAIRS):
        # Every method meets these encoders in segmentation, and the pooling on the other families.
        repeats = task == "classification" and family in ("segformer", "smp", *WITH_QUERIES)
        if not repeats or name in ONE_OF_EACH_KIND:
            marks = [] if name in quick[task, family] else [pytest.mark.slow]
            yield pytest.param(name, task, family, marks=marks)


@pytest.mark.usefixtures("real_novelty")
@pytest.mark.parametrize(("name", "task", "family"), list(cases()))
def test_a_method_keeps_the_contract(
    name, task, family, roots, models, tmp_path, monkeypatch, shared_folders
):
    model, steps = models[family], 24
    if task == "segmentation" and family in WITH_QUERIES:
        model, steps = finding_regions(model, shared_folders), 16
    more = [f"method.name={name}", "method.policies=basic", f"train.steps={steps}"]
    more += [f"train.crop={SIDE}", "train.batch_size=6", "train.head_lr=0.02"]
    more += [f"train.lr={0.003 * min(METHODS[name].lr, 1)}"]
    if task == "classification":
        more = [*tiny.CLASSIFY, *more]
    config = tiny.config(roots[task], model, *more)
    watcher = Watcher(monkeypatch, tmp_path / "whole", tmp_path / "killed", steps)
    run = train(config, tmp_path / "whole", device="cpu")
    images, labels = unseen(task)
    predictor = agriuq.load(run.path, device="cpu", backend="torch")
    log_p = member_probabilities(predictor.ensemble, images).log()

    assert len(log_p) == METHODS[name].fixed.get("members", 2)
    accuracy = (log_p.exp().mean(0).argmax(1) == labels).float().mean()
    losses = [float(row["loss"]) for row in tiny.read_csv(run.path / "log.csv")]
    assert np.mean(losses[-4:]) < 0.9 * losses[0], "it learns"
    assert accuracy > 0.6, "it is right on images that it has not seen"
    assert len(log_p.flatten(1).unique(dim=0)) == len(log_p), "members differ"
    assert all(torch.equal(p, before) for p, before in watcher.frozen.items()), "frozen stays"

    known = np.uint8(255 * images[0].permute(1, 2, 0))
    usual, strange = (predictor.predict(image).novelty.mean() for image in (known, STRANGE))
    assert usual < strange > 1, "it knows what it has not seen"

    trained, last = watcher.model.eval(), run.manifest.members[-1]
    unmerged = select(trained, last.place, last.seed, merge=False)(images)
    torch.testing.assert_close(log_p[-1].exp(), unmerged.exp(), atol=2e-4, rtol=0)
    if any(adapter.sets > 1 for adapter in adapters_in(trained)):
        stacked = trained(*stack_inputs(trained, images, 2)).view_as(log_p)
        torch.testing.assert_close(stacked.exp(), log_p.exp(), atol=2e-4, rtol=0)

    resumed = train(config, tmp_path / "killed", resume=True, device="cpu")
    assert resumed.files == run.files, "it resumes to the same bytes"
    assert resumed.manifest.novelty == run.manifest.novelty
