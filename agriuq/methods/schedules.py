"""Training schedules: snapshots with warm restarts, independent runs, or a single run.

A schedule says how members arise. Each is a list of cycles for the one training loop to follow.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import chain, combinations, cycle, groupby, islice, pairwise
from operator import attrgetter

from agriuq.config.schema import MethodConfig
from agriuq.errors import UserError

MIN_LR_SHARE = 0.01
"""The learning rate at the end of a cycle, as a share of its peak, without `train.min_lr`."""
_RESTART_LR_SHARE = 0.5
"""The learning rate at which a long first cycle ends and the short ones start, likewise."""


@dataclass(frozen=True)
class WarmRestarts:
    """Warm restarts of one run after a fixed number of epochs (SGDR), with one rate in an epoch."""

    first_step: int
    epoch_steps: Fraction
    period: int
    """The epochs from one restart to the next."""

    def progress(self, step: int) -> float:
        """Return the share of its period that is over when the epoch of this step begins."""
        epoch = (step - self.first_step) // self.epoch_steps
        return epoch % self.period / self.period


@dataclass(frozen=True)
class Cycle:
    """A span of steps under one augmentation policy, which may end in a snapshot.

    It is one period of cosine annealing of the learning rate, unless it has `restarts`.
    """

    steps: range
    policy: str
    members: range = range(0)
    """The members that the weights after the last step stand for: none, one or several."""
    run_index: int = 0
    """The run of this cycle. Cycles of one run continue its weights; a new run starts afresh."""
    rates: tuple[float, float] = (1, 0)
    """The learning rate at its start and its end, as shares of the run's peak."""
    restarts: WarmRestarts | None = None

    def rate(self, step: int, floor: float = MIN_LR_SHARE) -> float:
        """Return the learning rate as a share of the peak: a cosine between the two `rates`.

        One of those that lies below `floor` is raised to it.
        """
        high, low = (max(share, floor) for share in self.rates)
        if self.restarts:
            angle = math.pi * self.restarts.progress(step)
        else:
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
        cycles.append(Cycle(span, policy, range(member, member + 1), rates=(peak, 0)))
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


def with_warm_restarts(cycles: Sequence[Cycle], epochs: int, period: int) -> list[Cycle]:
    """Return a schedule of `epochs` epochs again, with a warm restart every `period` of them.

    The snapshots of a run lie one period apart, counted back from its end. So they come just before
    a restart if the run is a whole number of periods, and otherwise that much after one.
    """
    epoch_steps = Fraction(cycles[-1].steps.stop, epochs)
    timed = []
    for _, group in groupby(cycles, attrgetter("run_index")):
        run = list(group)
        start, stop = run[0].steps.start, run[-1].steps.stop
        kept = [cycle for cycle in run if cycle.members]
        bounds = [stop - int(n * period * epoch_steps) for n in range(len(kept), -1, -1)]
        if run[0].members or bounds[0] <= start:
            bounds[0] = start
        else:
            kept, bounds = [run[0], *kept], [start, *bounds]
        if any(first >= last for first, last in pairwise(bounds)):
            raise UserError(
                f"train.restart_epochs: {epochs} epochs of {cycles[-1].steps.stop} steps in all "
                f"cannot give {cycles[-1].members.stop} members that lie {period} epochs apart. "
                "Train for longer, or lower train.restart_epochs or method.members."
            )
        restarts = WarmRestarts(start, epoch_steps, period)
        for old, (first, last) in zip(kept, pairwise(bounds), strict=True):
            timed.append(replace(old, steps=range(first, last), rates=(1, 0), restarts=restarts))
    return timed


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
