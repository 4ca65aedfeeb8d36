"""How well uncertainty finds the pixels on which the people who labelled an image disagree."""

from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image

from agriuq.inference.loading import load
from agriuq.metrics.ranking import RankingHistogram
from agriuq.run.data import choose_images, reconfigure
from benchmarks.timing import print_table

_NOBODY, _EVERYBODY = 0, 255


def experts(run: Path, votes: Path, split: str = "test") -> None:
    """Give each uncertainty's AUROC for the pixels that some experts marked and others did not.

    VOTES holds a PNG for each photo, from 0 where nobody marked a pixel to 255 where all did.
    The baseline is the probability of the marked class, since disputes lie where that class is.
    """
    predictor = load(run)
    samples = choose_images(predictor.run, reconfigure(predictor.run), split).samples
    everywhere: dict[str, RankingHistogram] = defaultdict(RankingHistogram)
    among_marked: dict[str, RankingHistogram] = defaultdict(RankingHistogram)
    for sample in samples:
        prediction = predictor.whole(sample.load().source)
        vote = np.asarray(Image.open(votes / f"{sample.image.stem}.png").convert("L"))
        marked = vote != _NOBODY
        disputed = marked & (vote != _EVERYBODY)
        scores = {name: getattr(prediction, name) for name in ("aleatoric", "epistemic", "total")}
        scores["the class's probability"] = 1 - prediction.probabilities[0]
        for name, score in scores.items():
            everywhere[name].update(score.ravel(), disputed.ravel())
            among_marked[name].update(score[marked], disputed[marked])
    print_table(
        f"AUROC on {len(samples)} photos | among all pixels | among those that anybody marked",
        (f"{n} | {everywhere[n].compute():.3f} | {among_marked[n].compute():.3f}" for n in scores),
    )
