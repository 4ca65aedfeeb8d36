"""The tables of a comparison's settings: means and standard deviations, and paired tests."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from agriuq.evaluation.compare import measures
from agriuq.evaluation.compare.comparison import Comparison
from agriuq.evaluation.compare.cost import SIDE
from agriuq.evaluation.compare.intruder_dimensions import COSINE, LEADING
from agriuq.evaluation.compare.measures import Measure
from agriuq.evaluation.compare.significance import SIGNIFICANCE, PairedTest
from agriuq.evaluation.compare.summary import SHIFTED, SeedGroup
from agriuq.evaluation.robustness.findings import MAX_RELATIVE_LOSS
from agriuq.evaluation.robustness.suite import CLEAN
from agriuq.reporting.tables import TableCell, TableRow, TextTable

_MOST_COLUMNS = 5
_EMPTY = TableCell("–")


class SeedTables:
    """A builder of a comparison's tables, which remembers the measures that they show.

    Each method returns the tables on one subject that have any row.
    """

    def __init__(self, comparison: Comparison) -> None:
        self._summary = comparison.summary
        self._published = comparison.published
        self._quality = measures.QUALITY[comparison.subject]
        self._breaks_by = measures.PLANT_F1 if comparison.subject == "counting" else self._quality
        self._most_seeds = max(map(len, self._summary.seeds.values()))
        self._shown: dict[str, Measure] = {}

    def clean(self) -> list[TextTable]:
        """Return the tables of the scores on the clean images."""
        return self._scores(CLEAN, "", "")

    def under_shift(self) -> list[TextTable]:
        """Return the tables of the mean scores over all shifts, and of those by shift."""
        summary = self._summary
        caption = f"A run's score is its mean over {len(summary.levels)} shifted conditions. "
        tables = self._scores(SHIFTED, " under shift", caption)
        for measure in (self._quality, measures.ECE):
            columns = [
                replace(measure, condition=shift, title=title)
                for shift, title in summary.shifts.items()
            ]
            arrow = "Higher" if measure.better == measures.HIGHER else "Lower"
            parts = math.ceil(len(columns) / _MOST_COLUMNS)
            for part in range(parts):
                start, end = (len(columns) * edge // parts for edge in (part, part + 1))
                tables += self._table(
                    f"{measure.title} by shift{' (continued)' if start else ''}",
                    f"A run's score is its mean over the shift's severities. {arrow} is better.",
                    {"": columns[start:end]},
                )
        return tables

    def harmful_flights(self) -> list[TextTable]:
        """Return the table of how well the mean uncertainty finds the shifts that break a run."""
        return self._table(
            "Finding harmful flights",
            f"Each of the {len(self._summary.levels)} shifted conditions counts as one flight, "
            f"which is harmful to a run that loses over {MAX_RELATIVE_LOSS:.0%} of its "
            f"{self._breaks_by.title} there. The AUROC says how well a flight's mean uncertainty "
            "ranks the harmful ones first, and chance is 0.5. It is undefined if all or none are "
            "harmful, as is the epistemic uncertainty of one member.",
            {"": [*measures.HARM_AUROCS, measures.HARMFUL]},
        )

    def ood(self) -> list[TextTable]:
        """Return a table for each set of foreign images and each OOD experiment."""
        tables = []
        for name in self._summary.foreign:
            for experiment, title in measures.OOD_EXPERIMENTS.items():
                tables += self._table(
                    f"{title}: {name}",
                    "How well each score tells out-of-distribution (OOD) samples from the others. "
                    "Lower is better for FPR95, and higher for the rest.",
                    {
                        heading: measures.ood_measures(name, experiment, metric)
                        for metric, heading in measures.OOD_METRICS.items()
                    },
                )
        return tables

    def cost(self) -> list[TextTable]:
        """Return the tables of the cost of training and predicting, and of the diversity."""
        return [
            *self._table(
                "Cost of training",
                "Parameters are of all members together. The pretrained checkpoint is not counted "
                "on disk.",
                {"": measures.TRAINING_COST},
            ),
            *self._table(
                "Cost of predicting",
                f"For one {SIDE}×{SIDE} image on the machine that made the comparison. Memory is "
                "the peak of the tensors.",
                {"": measures.PREDICTION_COST},
            ),
            *self._table(
                "Diversity",
                "How often two members choose different classes. For low-rank methods, how many "
                f"of an adapted weight's {LEADING} leading singular vectors have a cosine under "
                f"{COSINE} with every pretrained one.",
                {"": measures.DIVERSITY},
            ),
        ]

    def tests(self) -> list[TextTable]:
        """Return the table of the main scores' paired tests against the reference."""
        rows = []
        main = self._quality, measures.COUNT_MAE, measures.NLL, measures.ECE
        for condition, suffix in ((CLEAN, ""), (SHIFTED, " under shift")):
            for measure in dict.fromkeys(main):
                groups = self._summary.groups(condition, measure.metric)
                tested = [
                    TableRow(setting, _test_cells(group.test, measure))
                    for setting, group in groups.items()
                    if group.test and group.test.pairs > 1
                ]
                if tested:
                    rows += [TableRow(measure.title + suffix), *tested]
        table = TextTable(
            f"Over seeds: paired tests against {self._summary.reference}",
            "Each setting minus the reference, paired by seed. The two-sided p-values are "
            "corrected by Holm's method for the settings, and the intervals are not. Differences "
            "that do not vary have no t-test.",
            ["seeds", "difference", "95% interval", "p, t-test", "p, Wilcoxon"],
            rows,
        )
        return [table] if rows else []

    def other_published(self) -> list[TextTable]:
        """Return the table of the published figures that no table so far has shown."""
        rows = []
        for setting, figures in self._published.items():
            others = [
                TableRow(key, [TableCell(text)])
                for key, text in figures.items()
                if key not in self._shown or setting not in self._summary.seeds
            ]
            if others:
                rows += [TableRow(setting), *others]
        caption = "These have no measured figure beside them."
        return [TextTable("Other published figures", caption, ["published"], rows)] if rows else []

    def records(self) -> list[dict[str, Any]]:
        """Return the rows of `summary.csv`, for the measures that the tables so far have shown."""
        return [
            record
            for measure in self._shown.values()
            for record in self._summary.records(measure.condition, measure.metric)
        ]

    def _scores(self, condition: str, suffix: str, caption: str) -> list[TextTable]:
        """Return the tables of quality, of calibration and of counts in one condition."""
        counts_lead = self._quality is measures.COUNT_MAE
        quality = (
            measures.MIOU if counts_lead else self._quality,
            measures.MACRO_F1,
            measures.NLL,
            measures.BRIER,
            measures.ERROR_AUROC,
        )
        counts = self._table(
            f"Counts{suffix}",
            f"{caption}The errors are in plants, for one class in one image, and a bias above 0 "
            "means too many. F1 pairs single plants with the labels, and higher is better.",
            {"": [measure.under(condition) for measure in measures.COUNTS]},
        )
        classes = [
            *self._table(
                f"Quality{suffix}",
                f"{caption}Lower is better for NLL and Brier, and higher for the rest.",
                {"": [measure.under(condition) for measure in quality]},
            ),
            *self._table(
                f"Calibration{suffix}",
                f"{caption}ECE and MCE are the mean and the largest error in bins of equal width, "
                "and ACE and MACE in bins of equal mass. Lower is better.",
                {"": [measure.under(condition) for measure in measures.CALIBRATION]},
            ),
        ]
        return counts + classes if counts_lead else classes + counts

    def _table(
        self, title: str, caption: str, blocks: Mapping[str, Sequence[Measure]]
    ) -> list[TextTable]:
        """Return a table with a row for each setting, or no table if nothing was measured.

        `blocks` holds the columns' measures, for each heading under which the settings are listed.
        A column or a row without any figure is left out.
        """
        blocks = {heading: row for heading, row in blocks.items() if any(map(self._groups, row))}
        columns = [
            column
            for column in zip(*blocks.values(), strict=True)
            if any(map(self._groups, column))
        ]
        rows = []
        for number, heading in enumerate(blocks):
            if heading:
                rows.append(TableRow(heading))
            rows += self._rows([column[number] for column in columns])
        if not rows:
            return []
        sentences = [caption]
        if self._most_seeds > 1:
            sentences.append(f"Mean ± standard deviation over {self._most_seeds} seeds.")
        if any(cell.verdict for row in rows for cell in row.cells):
            sentences.append(
                f"Marked where the paired t-test against {self._summary.reference} gives "
                f"p < {SIGNIFICANCE}. That is corrected by Holm's method for the settings and not "
                "for the columns, so a lone mark may be chance."
            )
        header = [column[0].title for column in columns]
        return [TextTable(title, " ".join(sentences), header, rows)]

    def _rows(self, columns: Sequence[Measure]) -> list[TableRow]:
        """Return each setting's row, followed by one with its published figures if it has any."""
        self._shown |= {measure.key: measure for measure in columns}
        rows = []
        for setting in self._summary.seeds:
            groups = [self._groups(measure).get(setting) for measure in columns]
            if any(groups):
                rows.append(TableRow(setting, list(map(self._cell, groups, columns))))
            texts = [self._published.get(setting, {}).get(measure.key) for measure in columns]
            if any(texts):
                cells = [TableCell(text) if text else _EMPTY for text in texts]
                rows.append(TableRow(f"{setting} (published)", cells))
        return rows

    def _groups(self, measure: Measure) -> dict[str, SeedGroup]:
        return self._summary.groups(measure.condition, measure.metric)

    def _cell(self, group: SeedGroup | None, measure: Measure) -> TableCell:
        if group is None:
            return _EMPTY
        text = measure.show(group.mean)
        # A count that the config fixes, such as that of the parameters, has no spread to show.
        if group.sd is not None and (group.sd or measure.better):
            text += f" ± {measure.show(group.sd)}"
        count = len(group.by_seed)
        seeds = f"{count} of {self._most_seeds} seeds" if count < self._most_seeds else ""
        return TableCell(text, seeds, _verdict(group.test, measure))


def _verdict(test: PairedTest | None, measure: Measure) -> str:
    if test and test.is_significant and measure.better:
        return measure.verdict(test.difference)
    return ""


def _test_cells(test: PairedTest, measure: Measure) -> list[TableCell]:
    def p_value(p: float | None) -> TableCell:
        if p is None:
            return _EMPTY
        return TableCell("< 0.001" if p < 0.001 else f"{p:.3f}")

    signed = measure.show_signed
    low, high = test.difference_low, test.difference_high
    return [
        TableCell(str(test.pairs)),
        TableCell(signed(test.difference), verdict=_verdict(test, measure)),
        _EMPTY if low is None or high is None else TableCell(f"{signed(low)} to {signed(high)}"),
        p_value(test.t_p_holm),
        p_value(test.wilcoxon_p_holm),
    ]
