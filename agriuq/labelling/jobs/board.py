"""A project's jobs: starting one at a time, keeping each one's outcome, and describing them all."""

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, get_args

from agriuq.errors import UserError, explaining_os_errors, printable
from agriuq.labelling.commands import JobPlan
from agriuq.labelling.jobs.execution import Job, failure
from agriuq.labelling.jobs.outputs import (
    find_result,
    offered_files,
    outputs_digest,
    why_outdated,
    written_at,
)
from agriuq.labelling.jobs.records import JOBS, JobName, JobRecord, JobResult, now, read_records
from agriuq.labelling.jobs.site import JobSite


class JobBoard:
    """The records of a project's jobs, and the job that is running. A season's flights share it.

    Whoever starts a job, or takes up files, holds the project's lock.
    """

    def __init__(self, project: Path) -> None:
        self._ending = threading.Lock()
        """Held while a job's record is replaced and the board becomes idle, which is one step."""
        self._folder, self._records = project / JOBS, read_records(project)
        self.running: JobName | None = None
        self._job: Job | None = None
        self._thread: threading.Thread | None = None

    def require_idle(self) -> None:
        """Raise `UserError` while a job is running."""
        with self._ending:
            if self.running:
                raise UserError("Another job is running. Wait for it to end, or stop it.")

    def start(
        self,
        site: JobSite,
        name: JobName,
        plan: JobPlan,
        options: Mapping[str, Any],
        afterwards: Callable[[], JobSite],
    ) -> None:
        """Begin to take a plan's steps in the background. `afterwards` returns the site anew."""
        self.require_idle()
        key = site.key(name)
        earlier = self._records.get(key)
        record = JobRecord(
            options=dict(options),
            commands=plan.lines,
            warnings=list(plan.notes),
            result=earlier.result if earlier else None,
        )
        with explaining_os_errors():
            self._keep(key, record)
        self.running, self._job = name, Job(plan, record, site.in_words)
        arguments = self._job, key, name, site.made_from(name), afterwards
        self._thread = threading.Thread(target=self._run, args=arguments)
        self._thread.start()

    def stop(self) -> None:
        """End the job that is running, and wait until its outcome is kept."""
        if self._job and self._thread:
            self._job.stop()
            self._thread.join()

    def take_up_files(self, site: JobSite) -> None:
        """Give a record to any files that lack one, as after a typed command."""
        for name in site.jobs if site.is_all_open and not self.running else ():
            record, outputs = self._record(site, name)
            if record and outputs and not record.result:
                result = find_result(site, name, outputs)
                self._keep(site.key(name), record.model_copy(update={"result": result}))

    def describe(self, site: JobSite) -> dict[JobName, dict[str, Any] | None]:
        """Return what the page shows of each job."""
        jobs: dict[JobName, dict[str, Any] | None] = dict.fromkeys(get_args(JobName))
        for name in site.jobs:
            job = jobs[name] = self._describe(site, name)
            maps = jobs["map"]
            if job and job["files"] and not job["outdated"] and maps and maps["outdated"]:
                job["outdated"] = "This was made from maps that are outdated."
        return jobs

    def _keep(self, key: str, record: JobRecord) -> None:
        record.save(self._folder / f"{key}.json")
        self._records = self._records | {key: record}

    def _run(
        self,
        job: Job,
        key: str,
        name: JobName,
        made_from: dict[str, str],
        afterwards: Callable[[], JobSite],
    ) -> None:
        outcome, result = job.run(lambda: self._keep(key, job.record)), job.record.result
        try:
            with explaining_os_errors():
                site = afterwards()
                outputs = outputs_digest(site, name)
            if outcome == "done" and outputs:
                # The job itself has made the run and the maps.
                own = {k: v for k, v in site.made_from(name).items() if k in ("run", "maps")}
                said = job.record.model_dump(include={"warnings", "findings"})
                result = JobResult(outputs=outputs, made_from=made_from | own, **said)
        except Exception as error:
            job.note(failure(error))
            outcome = "failed"
        finally:
            ending = {"state": outcome, "ended": now(), "result": result}
            record = job.record.model_copy(update=ending)
            with suppress(OSError):  # On a full disk, the page still shows the outcome.
                record.save(self._folder / f"{key}.json")
            with self._ending:
                self._records, self.running = self._records | {key: record}, None

    def _record(self, site: JobSite, name: JobName) -> tuple[JobRecord | None, str | None]:
        """Return a job's record as far as it is of the files that are there, and their digest."""
        record = self._records.get(site.key(name))
        if record and record.state == "running":
            return record, None
        outputs = outputs_digest(site, name)
        if record and record.result and record.result.outputs == outputs:
            return record, outputs
        attempt = record.model_copy(update={"result": None}) if record else None
        has_failed = attempt and attempt.state != "done"
        if not outputs:
            return attempt if has_failed else None, None
        written = datetime.fromtimestamp(int(written_at(site, name)), UTC)
        if has_failed and attempt and attempt.ended and written <= attempt.ended:
            return attempt, outputs
        return JobRecord(state="done", started=written, ended=written), outputs

    def _describe(self, site: JobSite, name: JobName) -> dict[str, Any] | None:
        record, outputs = self._record(site, name)
        if not record:
            return None
        job = self._job if record.state == "running" else None
        result = None if job else record.result
        outdated = why_outdated(site, name, result) if result else None
        if outputs and record.state != "done" and not outdated:
            outdated = "These files are those of an earlier time that this was made."
        sizes = site.finished.files
        return record.model_dump(mode="json", exclude={"result"}) | {
            "status": job.status if job else record.state.capitalize(),
            "share": job.share if job else None,
            "warnings": list(
                dict.fromkeys([*record.warnings, *(result.warnings if result else ())])
            ),
            "findings": result.findings if result else [],
            "outdated": outdated,
            "folder": printable(str(site.maps.resolve())),
            "files": [
                {
                    "name": offer.name,
                    "title": offer.title,
                    "bytes": sum(sizes[part.name] for part in offer.parts),
                    "isPage": offer.is_page,
                }
                for offer in (offered_files(site, name) if outputs else ())
            ],
        }
