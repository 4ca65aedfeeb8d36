"""What a project keeps of each job in `jobs/<name>.json`, so that it outlasts the server."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from agriuq.files import write_text

JOBS = "jobs"
JobName = Literal["map", "plots", "spray", "scout"]


def now() -> datetime:
    """Return the time, in whole seconds."""
    return datetime.now(UTC).replace(microsecond=0)


class JobResult(BaseModel):
    """What is known of the files that a job has left."""

    outputs: str
    """A digest by which those files are recognised."""
    made_from: dict[str, str]
    """A digest of each thing that they follow from, which is empty if that has changed since."""
    warnings: list[str] = []
    findings: list[str] = []


class JobRecord(BaseModel):
    """The latest attempt at a job, and the result of the latest that succeeded."""

    state: Literal["running", "done", "failed", "stopped"] = "running"
    started: AwareDatetime = Field(default_factory=now)
    ended: AwareDatetime | None = None
    options: dict[str, Any] = {}
    commands: list[str] = []
    step: int = 0
    """The number of commands that have succeeded."""
    warnings: list[str] = []
    findings: list[str] = []
    error: str | None = None
    log: list[str] = []
    result: JobResult | None = None

    def save(self, file: Path) -> None:
        """Write the record."""
        write_text(file, self.model_dump_json(indent=2) + "\n")


def read_records(project: Path) -> dict[str, JobRecord]:
    """Return a project's records by their files' stems. A job that was running has been stopped."""
    records = {}
    for file in (project / JOBS).glob("*.json"):
        try:
            record = JobRecord.model_validate_json(file.read_bytes())
        except ValidationError:
            continue  # The job's files are then taken up like those of a typed command.
        if record.state == "running":
            record.state = "stopped"
            record.ended = datetime.fromtimestamp(int(file.stat().st_mtime), UTC)
            record.error = "agriuq was closed before this had ended. Start it again to go on."
        records[file.stem] = record
    return records
