"""What a command's result says, divided into warnings, findings, and news for the log."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from agriuq.api.findings import calibration_findings, count_finding, describe_map, map_findings
from agriuq.calibration.guarantee import count_flags, explain
from agriuq.field.spray.findings import spray_findings, spray_warnings
from agriuq.labelling.commands import Command
from agriuq.run.saved_run import Run

_MOST_DESCRIBED = 10
"""The number of images up to which each has a finding of its own."""


@dataclass(frozen=True)
class JobMessage:
    """One thing that a command has said. All go to the log, and a `crash` is a traceback."""

    kind: Literal["news", "finding", "warning", "refusal", "crash", "success"]
    text: str = ""


def report(command: Command, result: Any) -> Iterator[JobMessage]:
    """Yield what there is to say of a command's result."""
    run = command.arguments[0]
    if command.name == "calibrate":
        yield from (JobMessage("news", line) for line in calibration_findings(run, result))
        for flight in result["by_flight"]:
            is_one_of_several = flight["flights"] and len(result["by_flight"]) > 1
            where = f"{Path(flight['flights'][0]['name']).name}: " if is_one_of_several else ""
            for name, scores in flight["counts"].items():
                text = where + count_finding(name, scores)
                yield JobMessage("warning" if scores["biased"] else "finding", text)
    elif command.name == "predict":
        names = [Path(summary["source"]).name for summary in result]
        yield from (JobMessage("news", line) for line in map_findings(names, result))
        yield from report_maps(Run.open(run), result)
    elif command.name == "plots":
        for line in result.findings:
            yield JobMessage("warning" if line == result.alert else "finding", line)
    elif command.name == "spray":
        yield from (JobMessage("warning", line) for line in spray_warnings(result))
        yield from (JobMessage("finding", line) for line in spray_findings(result, True))
    elif command.name == "scout":
        yield from (JobMessage("finding", line) for line in result.findings)


def report_maps(run: Run, summaries: Sequence[Mapping[str, Any]]) -> Iterator[JobMessage]:
    """Yield what the saved run and summaries say, which holds for maps that were reused too."""
    from agriuq.calibration.temperature import temperature_doubt  # It imports torch.

    for calibration in run.calibrations:
        if doubt := temperature_doubt(calibration.temperature):
            yield JobMessage("warning", doubt)
    for summary in summaries:
        name = summary["source"]  # The page's wording shortens it.
        yield from (JobMessage("warning", f"{name}: {text}") for text in summary["warnings"])
        if len(summaries) <= _MOST_DESCRIBED:
            yield JobMessage("finding", f"The maps of {name} show {describe_map(summary)}.")
    stated = next((own for own in summaries if own.get("cover_low") or own.get("count_low")), None)
    if stated and len(summaries) <= _MOST_DESCRIBED:
        promise = f"{stated['level']:.0%} of the ranges in brackets hold the true value."
        yield JobMessage("finding", f"{promise} {stated['condition']}")
    refused = [
        summary["flags"]
        for summary in summaries
        if summary.get("flags") and not (summary.get("cover_low") or summary.get("count_low"))
    ]
    if refused:
        which = f" in {len(refused)} of the {len(summaries)} images" if len(summaries) > 1 else ""
        causes = explain(count_flags(refused))
        yield JobMessage("warning", f"The totals have no error bars{which}. {causes}")
