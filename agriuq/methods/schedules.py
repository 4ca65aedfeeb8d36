"""Training schedules: snapshots with warm restarts, independent runs, or a single run.

A schedule says how members arise. Each is a list of cycles for the one training loop to follow.
"""

import math
from dataclasses import dataclass
from itertools import chain, combinations, cycle, islice, pairwise

from agriuq.config.schema import MethodConfig
from agriuq.errors import UserError

MIN_LR_SHARE = 0.01
"""The learning rate at the end of a cycle, as a share of its peak."""
_RESTART_LR_SHARE = 0.5
"""The learning rate at which a long first cycle ends and the short ones start, likewise."""


@dataclass(frozen=True)
class Cycle:
    """One period of cosine annealing of the learning rate, under one augmentation policy."""

    steps: range
    policy: str
    members: range = range(0)
    """The members that the weights after the last step stand for: none, one or several."""
    run_index: int = 0
    """The run of this cycle. Cycles of one run continue its weights; a new run starts afresh."""
    rates: tuple[float, float] = (1, MIN_LR_SHARE)
    """The learning rate at its start and its end, as shares of the run's peak."""

    def rate(self, step: int) -> float:
        """Return the learning rate as a share of the peak: a cosine between the two `rates`."""
        high, low = self.rates
        angle = math.pi * (step - self.steps.start) / len(self.steps)
        return low + (high - low) * (1 + math.cos(angle)) / 2


def snapshots(config: MethodConfig, steps: int) -> list[Cycle]:
    """Return the cycles of a snapshot ensemble, which is one run with warm restarts.

    The first cycles only warm up, and each later one gives a member. With `first_cycle`, a single
    long one does most of the learning, so that the first member is nearly as good as the last.
    """
    dropped = max(0, min(config.dropped_cycles, steps - config.members))
    if dropped == 1 and config.first_cycle:
        end = max(1, min(round(config.first_cycle * steps), steps - config.members))
        cycles = [Cycle(range(end), "basic", rates=(1, _RESTART_LR_SHARE))]
        spans, peak = _divide(steps, config.members, start=end), _RESTART_LR_SHARE
    else:
        spans, peak = _divide(steps, dropped + config.members), 1
        cycles = [Cycle(span, "basic") for span in spans[:dropped]]
    kept = zip(spans[-config.members :], _policies(config), strict=True)
    for member, (span, policy) in enumerate(kept):
        cycles.append(Cycle(span, policy, range(member, member + 1), rates=(peak, MIN_LR_SHARE)))
    return cycles


def independent_runs(config: MethodConfig, steps: int) -> list[Cycle]:
    """Return the cycles of a deep ensemble, in which each member has a run of its own."""
    runs = zip(_divide(steps, config.members), _policies(config), strict=True)
    return [
        Cycle(span, policy, members=range(member, member + 1), run_index=member)
        for member, (span, policy) in enumerate(runs)
    ]


def one_run(config: MethodConfig, steps: int) -> list[Cycle]:
    """Return a single cycle that gives all the members.

    It serves members that train together, and members that are draws from random layers.
    """
    policy = "+".join(config.policies) if config.members > 1 else config.policies[0]
    return [Cycle(range(steps), policy, range(config.members))]


def _divide(steps: int, parts: int, start: int = 0) -> list[range]:
    """Divide the steps from `start` on into consecutive ranges of nearly equal length."""
    if steps < parts:
        raise UserError(
            f"train.steps: {steps} steps cannot give {parts} members. "
            "Raise train.steps or lower method.members."
        )
    bounds = [start + (steps - start) * part // parts for part in range(parts + 1)]
    return [range(start, stop) for start, stop in pairwise(bounds)]


def _policies(config: MethodConfig) -> list[str]:
    """Return each member's augmentation policy: the listed ones, then their pairs, and so on."""
    listed = config.policies
    mixes = chain.from_iterable(combinations(listed, n + 1) for n in range(len(listed)))
    return ["+".join(mix) for mix in islice(cycle(mixes), config.members)]
