"""The work of `check`: a dataset's report, with the plan and the time of training on it."""

from collections.abc import Collection
from contextlib import suppress

from agriuq.config.schema import Config
from agriuq.datasets.check.checks import DatasetReport, divide_dataset
from agriuq.errors import UserError
from agriuq.progress import duration
from agriuq.training.building import seconds_per_step, training_hardware
from agriuq.training.plan import count_steps, make_plan


def preflight(config: Config, user_keys: Collection[str]) -> tuple[DatasetReport, list[str]]:
    """Check a dataset, and return its report with the lines that describe its training."""
    plan, report = make_plan(config, divide_dataset(config), user_keys)
    if report.errors:
        return report, []
    lines = plan.describe().splitlines()
    # A model that cannot be loaded or run here, as without a network, is no fault of the data.
    with suppress(UserError, RuntimeError):
        hardware = training_hardware(plan.config, "auto")
        steps = count_steps(plan.config, report)
        seconds = steps * seconds_per_step(plan.config, report, hardware)
        lines.append(f"The {steps} steps will take about {duration(seconds)} on {hardware}.")
    return report, lines
