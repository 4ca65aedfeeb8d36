"""Keep the manual's measured figures in docs/results.yaml, and write its tables from that file.

python tools/results.py render                  write the tables of docs/results.md again
python tools/results.py record NAME COMMAND...  run a measuring command, and save what it prints

For example: python tools/results.py record patchy-weed python tools/benchmark.py patchy
"""

import re
import shlex
import subprocess
from collections.abc import Mapping
from pathlib import Path

import typer
import yaml
from pydantic import BaseModel, ConfigDict, Field

DOCS = Path(__file__).resolve().parent.parent / "docs"
DATA, PAGE = DOCS / "results.yaml", DOCS / "results.md"
_MARKED = re.compile(r"(<!--figures:([\w-]+)-->\n).*?(<!--end-->)", re.DOTALL)
"""The part of the page that shows one measurement, whose name is in the first comment."""

Table = list[list[str]]
"""The cells of each row, beginning with the header."""


class Measurement(BaseModel):
    """Measured figures, with all that it takes to measure them again."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    title: str = ""
    note: str = ""
    """How to read the tables, for a measurement that docs/results.md does not explain."""
    setup: list[str] = []
    """The commands that make the runs which are measured."""
    commands: list[str] = Field(min_length=1)
    hardware: str = Field(min_length=1)
    settings: list[str] = []
    """The config keys in which the measured runs differ from the defaults."""
    tables: list[Table] = Field(min_length=1)

    def markdown(self) -> str:
        """Return the commands, the hardware and the tables as Markdown."""
        commands = "\n".join(["```", *self.setup, *self.commands, "```"])
        settings = ", ".join(f"`{setting}`" for setting in self.settings)
        conditions = f"Measured on {self.hardware}" + (f", with {settings}." if settings else ".")
        return "\n\n".join([commands, conditions, *map(markdown_table, self.tables)])


def markdown_table(table: Table) -> str:
    """Return the rows as a Markdown table."""
    header, *rows = (f"| {' | '.join(row)} |" for row in table)
    return "\n".join([header, "|---" * len(table[0]) + "|", *rows])


def parse_tables(text: str) -> list[Table]:
    """Return the Markdown tables in a text."""
    tables = []
    for block in re.findall(r"(?:^\|.*\n?)+", text, re.MULTILINE):
        header, _, *rows = block.splitlines()
        tables.append([[cell.strip() for cell in row.split("|")[1:-1]] for row in (header, *rows)])
    return tables


def read_measurements(data: Path = DATA) -> dict[str, Measurement]:
    """Return the saved measurements by name."""
    saved = yaml.safe_load(data.read_text("utf-8"))
    return {name: Measurement.model_validate(entry) for name, entry in saved.items()}


def write_measurements(measurements: Mapping[str, Measurement], data: Path = DATA) -> None:
    """Save the measurements, with a line for each row of a table."""
    saved = {name: entry.model_dump(exclude_defaults=True) for name, entry in measurements.items()}
    text = yaml.safe_dump(
        saved, allow_unicode=True, default_flow_style=None, sort_keys=False, width=1000
    )
    data.write_text(text, "utf-8")


def with_figures(page: str, measurements: Mapping[str, Measurement]) -> str:
    """Return the page with each marked part written from its measurement."""
    return _MARKED.sub(
        lambda part: f"{part[1]}\n{measurements[part[2]].markdown()}\n\n{part[3]}", page
    )


def further_measurements() -> str:
    """Return a section for each measurement that docs/results.md does not show."""
    shown = {name for _, name, _ in _MARKED.findall(PAGE.read_text("utf-8"))}
    return "\n\n".join(
        f"## {entry.title or name}\n\n{entry.note}\n\n{entry.markdown()}"
        for name, entry in read_measurements().items()
        if name not in shown
    )


def render(data: Path = DATA, page: Path = PAGE) -> None:
    """Write the tables of the results page from the saved measurements."""
    page.write_text(with_figures(page.read_text("utf-8"), read_measurements(data)), "utf-8")


def record(
    name: str, command: list[str], data: Path = DATA, page: Path = PAGE, hardware: str | None = None
) -> None:
    """Run COMMAND, save the tables that it prints under NAME, and write the page again.

    An earlier measurement of that name keeps its title and its setup. Its note and its settings
    described the earlier figures, so they go. The hardware is this machine's, so give --hardware
    for a command that prints what was measured elsewhere, as `study.py methods` does.
    """
    from benchmarks.timing import describe_hardware

    printed = subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout
    print(printed)
    tables = parse_tables(printed)
    if not tables:
        raise typer.BadParameter(f"{shlex.join(command)} printed no Markdown table.")
    measurements = read_measurements(data)
    earlier = measurements.get(name)
    measurements[name] = Measurement(
        title=earlier.title if earlier else "",
        setup=earlier.setup if earlier else [],
        commands=[shlex.join(command)],
        hardware=hardware or describe_hardware(),
        tables=tables,
    )
    write_measurements(measurements, data)
    render(data, page)
    print(f"{name} is saved. Bring the sentences about it up to date, in the README too.")


app = typer.Typer(help=__doc__, no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(render)
# Everything after NAME belongs to the measuring command, its options included.
app.command(context_settings={"allow_interspersed_args": False})(record)

if __name__ == "__main__":
    app()
