"""The tidy results grouped by seed: means, standard deviations and paired tests."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from typing import Any

from agriuq.errors import abbreviate
from agriuq.evaluation.compare.compared_run import ComparedRun
from agriuq.evaluation.compare.results import UNSHIFTED, TidyRow, settings_of, tidy_results
from agriuq.evaluation.compare.significance import (
    SIGNIFICANCE,
    PairedTest,
    holm,
    paired_test,
    smallest_wilcoxon_p,
)
from agriuq.evaluation.ood.detection import detect
from agriuq.evaluation.robustness.suite import CLEAN

SHIFTED = "shifted"
"""The condition that stands for all shifts and severities together."""
HARM_SCORES = ("epistemic", "total", "novelty")
"""The uncertainty bands whose means should find the harmful flights."""
_RunKey = tuple[str, int]
"""A setting and a seed."""


@dataclass(frozen=True)
class SeedGroup:
    """One setting's values of one metric, with their test against the reference."""

    by_seed: Mapping[int, float]
    test: PairedTest | None = None

    @property
    def mean(self) -> float:
        """The mean over the seeds."""
        return statistics.fmean(self.by_seed.values())

    @property
    def sd(self) -> float | None:
        """The sample standard deviation over the seeds, or None for a single seed."""
        return statistics.stdev(self.by_seed.values()) if len(self.by_seed) > 1 else None


class Summary:
    """The figures of a comparison's settings over their seeds. The first is the reference.

    Every figure comes from the tidy results. The runs only say which seeds may be paired.
    """

    def __init__(self, runs: Sequence[ComparedRun]) -> None:
        self.results = tidy_results(runs)
        self._runs = {(setting, run.seed): run for run in runs for setting in settings_of(run)}
        self._images = {key: (run.images, run.shifted_images) for key, run in self._runs.items()}
        self.seeds: dict[str, list[int]] = {}
        """Each setting's seeds."""
        for setting, seed in self._runs:
            self.seeds.setdefault(setting, []).append(seed)
        self.reference = runs[0].setting
        self.foreign = list(dict.fromkeys(name for run in runs for name in run.ood))
        studies = [run.shifted for run in runs if run.shifted]
        levels = [study.levels for study in studies]
        self.levels = {
            cell: level
            for cell, level in (levels[0] if levels else {}).items()
            if all(other.get(cell) == level for other in levels)
        }
        """The level in words of each shift and severity that all robustness studies share."""
        self.shifts = {shift: studies[0].results.title(shift) for shift, _ in self.levels}
        """The title of each of those shifts."""
        self._values = _indexed(self.results)
        self._groups: dict[tuple[str, str], dict[str, SeedGroup]] = {}

    @property
    def has_several_seeds(self) -> bool:
        """Whether any setting has more than one seed."""
        return any(len(seeds) > 1 for seeds in self.seeds.values())

    def groups(self, condition: str, metric: str) -> dict[str, SeedGroup]:
        """Return a metric's values and tests by setting, for the settings that have it.

        Under a shift, a run's value is its mean over the severities, and under `shifted` its mean
        over all shifts and severities. There, `harm_auroc.<band>` and `harmful` are metrics too.
        """
        if (condition, metric) not in self._groups:
            values = self._by_run(condition, metric)
            if "epistemic" in metric.split("."):  # With one member it is 0, and detects nothing.
                means = self._values.get((CLEAN, 0, "uncertainty.epistemic"), {})
                values = {run: value for run, value in values.items() if means.get(run)}
            groups = self._by_setting(values)
            is_shifted = condition == SHIFTED or condition in self.shifts
            self._groups[condition, metric] = self._tested(groups, is_shifted)
        return self._groups[condition, metric]

    def curves(self, shift: str, metric: str) -> dict[str, dict[int, SeedGroup]]:
        """Return a metric under one shift by setting and severity, from 0 for no shift."""
        keys = {0: (CLEAN, 0, f"{UNSHIFTED}.{metric}")}
        keys |= {severity: (shift, severity, metric) for _, severity in self._cells(shift)}
        curves: dict[str, dict[int, SeedGroup]] = {}
        for severity, key in keys.items():
            for setting, group in self._by_setting(self._values.get(key, {})).items():
                curves.setdefault(setting, {})[severity] = group
        return curves

    def records(self, condition: str, metric: str) -> Iterator[dict[str, Any]]:
        """Yield a metric's rows of `summary.csv`."""
        untested = dict.fromkeys(field.name for field in fields(PairedTest))
        for setting, group in self.groups(condition, metric).items():
            yield {
                "setting": setting,
                "condition": condition,
                "metric": metric,
                "seeds": len(group.by_seed),
                "mean": group.mean,
                "sd": group.sd,
                "reference": self.reference,
                **(asdict(group.test) if group.test else untested),
            }

    @cached_property
    def notes(self) -> list[str]:
        """Sentences on what the seeds can show, and on the runs that could not be paired."""
        return [*self._notes_on_seeds(), *self._notes_on_images(), *self._notes_on_tests()]

    def _cells(self, condition: str) -> list[tuple[str, int]]:
        """Return the shifts and severities that a condition stands for."""
        return [cell for cell in self.levels if condition in (SHIFTED, cell[0])]

    def _by_run(self, condition: str, metric: str) -> Mapping[_RunKey, float]:
        """Return each run's value of a metric, for the runs that have one."""
        if condition == CLEAN or condition in self.foreign:
            return self._values.get((condition, 0, metric), {})
        kind, _, band = metric.partition(".")
        if kind == "harm_auroc":
            return self._harm_aurocs(band)
        if metric == "harmful":
            return {run: sum(flags) for run, flags in self._series(condition, "broken").items()}
        series = self._series(condition, metric)
        return {run: statistics.fmean(values) for run, values in series.items()}

    def _series(self, condition: str, metric: str) -> dict[_RunKey, list[float]]:
        """Return each run's values at a condition's shifts and severities, if it has them all."""
        cells = [self._values.get((*cell, metric), {}) for cell in self._cells(condition)]
        complete = [run for run in self._runs if cells and all(run in cell for cell in cells)]
        return {run: [cell[run] for cell in cells] for run in complete}

    def _harm_aurocs(self, band: str) -> dict[_RunKey, float]:
        """Return each run's AUROC of a band's mean for the shifts and severities that break it."""
        broken = self._series(SHIFTED, "broken")
        aurocs = {}
        for run, means in self._series(SHIFTED, f"uncertainty.{band}").items():
            flights = list(zip(means, broken[run], strict=True))
            harmless = [mean for mean, is_harmful in flights if not is_harmful]
            harmful = [mean for mean, is_harmful in flights if is_harmful]
            found = detect(harmless, harmful)
            if found:
                aurocs[run] = found.auroc
        return aurocs

    def _by_setting(self, values: Mapping[_RunKey, float]) -> dict[str, SeedGroup]:
        by_seed = {
            setting: {seed: values[setting, seed] for seed in seeds if (setting, seed) in values}
            for setting, seeds in self.seeds.items()
        }
        return {setting: SeedGroup(group) for setting, group in by_seed.items() if group}

    def _paired_seeds(self, setting: str, is_shifted: bool = False) -> list[int]:
        """Return the seeds for which a setting and the reference were scored on the same images."""
        return [
            seed
            for seed in self.seeds[setting]
            if seed in self.seeds[self.reference]
            and self._images[setting, seed][is_shifted]
            == self._images[self.reference, seed][is_shifted]
        ]

    def _tested(self, groups: Mapping[str, SeedGroup], is_shifted: bool) -> dict[str, SeedGroup]:
        """Return the groups with their tests, which are one family for Holm's correction."""
        reference = groups[self.reference].by_seed if self.reference in groups else {}
        tests = {}
        for setting, group in groups.items():
            paired = self._paired_seeds(setting, is_shifted)
            seeds = [seed for seed in paired if seed in group.by_seed and seed in reference]
            if seeds and setting != self.reference:
                values = [group.by_seed[seed] for seed in seeds]
                tests[setting] = paired_test(values, [reference[seed] for seed in seeds])
        t_p = holm({setting: test.t_p for setting, test in tests.items()})
        wilcoxon_p = holm({setting: test.wilcoxon_p for setting, test in tests.items()})
        tested = dict(groups)
        for setting, test in tests.items():
            test = replace(test, t_p_holm=t_p.get(setting), wilcoxon_p_holm=wilcoxon_p.get(setting))
            tested[setting] = replace(groups[setting], test=test)
        return tested

    def _notes_on_seeds(self) -> Iterator[str]:
        if not self.has_several_seeds:
            yield "With one seed for each setting, the variation between trainings is not known."
            return
        every_seed = {seed for _, seed in self._runs}
        fewer = [
            f"{setting} lacks {abbreviate(sorted(every_seed - set(seeds)))}"
            for setting, seeds in self.seeds.items()
            if len(seeds) < len(every_seed)
        ]
        if fewer:
            yield (
                f"Not every setting has every seed: {'; '.join(fewer)}. A mean is over a setting's "
                "own seeds, and a test over those that it shares with the reference."
            )

    def _notes_on_images(self) -> Iterator[str]:
        if not self.has_several_seeds:
            return
        mixed = [
            setting
            for setting, seeds in self.seeds.items()
            if len({self._images[setting, seed][0] for seed in seeds}) > 1
        ]
        if mixed:
            yield (
                f"The seeds of {abbreviate(mixed)} were scored on different images, so the "
                "standard deviation includes the choice of images."
            )
        unpaired = [
            f"{setting} (seed {seed})"
            for setting, seed in self._runs
            if seed in self.seeds[self.reference] and seed not in self._paired_seeds(setting)
        ]
        if unpaired:
            yield (
                f"The tests leave out {abbreviate(unpaired)}, scored on other images than the same "
                f"seed of {self.reference}."
            )

    def _notes_on_tests(self) -> Iterator[str]:
        others = [setting for setting in self.seeds if setting != self.reference]
        pairs = [len(self._paired_seeds(setting)) for setting in others]
        tests = sum(count > 1 for count in pairs)
        if len(others) > 1:
            correction = (
                "The p-values are corrected by Holm's method for the settings, within each metric. "
                "They are not corrected for the number of metrics, and the intervals not at all."
                if tests
                else "The intervals are not corrected for that."
            )
            yield (
                f"This is a multiple comparison of {len(others)} settings with {self.reference}, "
                f"in which the best one owes some of its lead to chance. {correction}"
            )
        if not tests:
            return
        smallest = min(1, tests * smallest_wilcoxon_p(max(pairs)))
        if smallest >= SIGNIFICANCE:
            corrected = f", or {smallest:.3g} after the correction" if tests > 1 else ""
            yield (
                f"With {max(pairs)} seeds, Wilcoxon's test cannot reach p < {SIGNIFICANCE}: its "
                f"smallest p is {smallest_wilcoxon_p(max(pairs)):.3g}{corrected}. The t-test "
                "assumes normal differences, which so few seeds cannot confirm. Where it finds no "
                "difference, there may still be one."
            )


def _indexed(results: Sequence[TidyRow]) -> dict[tuple[str, int, str], dict[_RunKey, float]]:
    """Return the results' values by condition, severity and metric, and then by run."""
    values: dict[tuple[str, int, str], dict[_RunKey, float]] = defaultdict(dict)
    for row in results:
        values[row.condition, row.severity, row.metric][row.setting, row.seed] = row.value
    return dict(values)
