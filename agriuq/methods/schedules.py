"""How members arise: each way is a list of cycles for the one training loop to follow."""

import math
from dataclasses import dataclass
from itertools import chain, combinations, cycle, islice, pairwise

from agriuq.config.schema import MethodConfig
from agriuq.errors import UserError

FLOOR = 0.01


@dataclass(frozen=True)
class Cycle:
    """One descent of the learning rate, under one augmentation policy."""

    steps: range
    policy: str
    members: range = range(0)
    """Those that the tensors after the last step stand for: none, one, or several."""
    run_index: int = 0
    """Cycles of one lineage go on from each other's weights; a new lineage starts afresh."""

    def rate(self, step: int) -> float:
        """The learning rate as a share of its peak: a cosine from 1 down to 1%."""
        angle = math.pi * (step - self.steps.start) / len(self.steps)
        return FLOOR + (1 - FLOOR) * (1 + math.cos(angle)) / 2


def snapshots(config: MethodConfig, steps: int) -> list[Cycle]:
    """One run with warm restarts. The first cycles only warm up; each later one gives a member."""
    dropped = max(0, min(config.dropped_cycles, steps - config.members))
    spans = _divide(steps, dropped + config.members)
    kept = zip(spans[dropped:], _policies(config), strict=True)
    return [Cycle(span, "basic") for span in spans[:dropped]] + [
        Cycle(span, policy, range(m, m + 1)) for m, (span, policy) in enumerate(kept)
    ]


def independent_runs(config: MethodConfig, steps: int) -> list[Cycle]:
    """A run from the start for each member."""
    runs = zip(_divide(steps, config.members), _policies(config), strict=True)
    return [Cycle(span, policy, range(m, m + 1), m) for m, (span, policy) in enumerate(runs)]


def one_run(config: MethodConfig, steps: int) -> list[Cycle]:
    """For members that train together, and for random layers from which each member is a draw."""
    policy = "+".join(config.policies) if config.members > 1 else config.policies[0]
    return [Cycle(range(steps), policy, range(config.members))]


def _divide(steps: int, parts: int) -> list[range]:
    if steps < parts:
        raise UserError(
            f"train.steps: {steps} steps cannot give {parts} members. "
            "Raise train.steps or lower method.members."
        )
    return [range(*ends) for ends in pairwise(steps * i // parts for i in range(parts + 1))]


def _policies(config: MethodConfig) -> list[str]:
    """A policy for each member: the listed ones, then their pairs, their triples, and so on."""
    listed = config.policies
    mixes = chain.from_iterable(combinations(listed, n + 1) for n in range(len(listed)))
    return ["+".join(mix) for mix in islice(cycle(mixes), config.members)]
