"""Taking the steps of a job's plan. Each command is a process, and resumes if it is repeated."""

import multiprocessing
import signal
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Literal

from agriuq.environment import avoid_page_faults
from agriuq.errors import UserError, explaining_os_errors, printable
from agriuq.labelling.commands import Command, JobPlan
from agriuq.labelling.jobs.records import JobRecord
from agriuq.labelling.jobs.reports import JobMessage, report
from agriuq.progress import ProgressEvent, duration, reporting_to, saying_warnings, warn
from agriuq.registry import load_plugins

_LOG_LINES, _MOST_WARNINGS = 200, 20
_STARTING = {
    "train": "Preparing to train",
    "calibrate": "Measuring the model's errors",
    "predict": "Preparing the maps",
    "plots": "Measuring the plots",
    "spray": "Preparing the spray map",
    "scout": "Choosing the places",
}
_TASKS = {
    "Spreading the strokes": "Reading your strokes",
    "Training": "Training the model",
    "Fitting the density": "Learning what familiar ground looks like",
    "Fitting novelty": "Learning what familiar ground looks like",
    "Fitting the counts": "Learning to count",
    "Trying other light": "Testing how the model copes with brighter and darker pictures",
    "Predicting": "Mapping the field",
    "Aligning the flights": "Aligning the flights",
    "Counting plants": "Counting plants",
    "Drawing the page": "Writing the report",
}
"""The page's title for some tasks. Any other goes by that of its command."""
_LONG_TASKS = "Training", "Predicting"
_CRASHED = (
    "agriuq has failed, which is not your doing. Your labels are saved, and the log says more."
)
_NO_MEMORY = "Close other programs, and start it again. It goes on from where it was."
_KILLED = -9
"""The exit code of a process that got SIGKILL, which a system sends when its memory runs out."""


@dataclass(eq=False)
class Job:
    """The execution of a plan, which notes all that its commands say in a record."""

    plan: JobPlan
    record: JobRecord = field(default_factory=JobRecord)
    in_words: Callable[[str], str] = printable
    """Rewords the warnings, the findings and the error. The log has them as they were said."""
    status: str = "Starting"
    share: float | None = None
    """How much of the current task is done, if that is known."""
    _is_stopped: bool = False
    _process: BaseProcess | None = None

    def run(
        self, after_step: Callable[[], None] = lambda: None
    ) -> Literal["done", "failed", "stopped"]:
        """Take the steps until one does not succeed, and return the outcome."""
        has_succeeded = False
        try:
            with explaining_os_errors():
                has_succeeded = self._take_steps(after_step)
        except Exception as error:
            self.note(failure(error))
        if has_succeeded:
            return "done"
        return "failed" if self.record.error else "stopped"

    def stop(self) -> None:
        """End the command that is running, and begin no other."""
        self._is_stopped = True
        if self._process:
            self._process.terminate()

    def note(self, message: JobMessage) -> None:
        """Put a message into the log, and where its kind belongs."""
        record, text = self.record, self.in_words(message.text)
        if message.text:
            record.log = [*record.log, *printable(message.text).splitlines()][-_LOG_LINES:]
        if message.kind == "warning" and text not in record.warnings:
            is_full = len(record.warnings) >= _MOST_WARNINGS
            last = "There are more warnings, which the log has." if is_full else text
            record.warnings = [*record.warnings[:_MOST_WARNINGS], last]
        elif message.kind == "finding":
            record.findings = [*record.findings, text]
        elif message.kind in ("refusal", "crash"):
            record.error = text if message.kind == "refusal" else _CRASHED

    def _take_steps(self, after_step: Callable[[], None]) -> bool:
        for step in self.plan.steps:
            if self._is_stopped:
                return False
            if not isinstance(step, Command):
                step.take()
            elif not self._run_command(step):
                return False
            self.record.step += 1
            after_step()
        return True

    def _run_command(self, command: Command) -> bool:
        """Run a command in a process, and tell whether it has succeeded."""
        self.status, self.share = _STARTING[command.name], None
        context = multiprocessing.get_context("spawn")
        events, sender = context.Pipe(duplex=False)
        process = context.Process(target=call_in_process, args=(command, sender))
        with sender:
            process.start()
        self._process, has_succeeded = process, False
        if self._is_stopped:  # That was before it had a process to end.
            process.terminate()
        with events, suppress(EOFError, OSError):
            while True:
                event = events.recv()
                if isinstance(event, JobMessage):
                    has_succeeded |= event.kind == "success"
                    self.note(event)
                elif event.share is None:
                    self.note(JobMessage("news", event.text))
                else:
                    self.status, self.share = status_of(command, event), event.share
        process.join()
        if not (has_succeeded or self._is_stopped or self.record.error):
            self._note_exit(process.exitcode)
        return has_succeeded

    def _note_exit(self, code: int | None) -> None:
        """Say why a process has ended without a word, unless a user has ended it."""
        if code == _KILLED:
            cause = "The system has ended this, most likely because the memory ran out."
            self.note(JobMessage("refusal", f"{cause} {_NO_MEMORY}"))
        elif code not in (0, -signal.SIGINT, -signal.SIGTERM):
            self.note(JobMessage("crash", f"The process has ended with the exit code {code}."))


def status_of(command: Command, event: ProgressEvent) -> str:
    """Return a task's plain title, with the time left if it is one of the long ones."""
    title = _TASKS.get(event.text, _STARTING[command.name])
    if event.text in _LONG_TASKS and event.seconds_left:
        return f"{title}: about {duration(event.seconds_left)} left"
    return title


def call_in_process(command: Command, pipe: Connection) -> None:
    """Run a command as this process's one job, and send its progress and messages through a pipe.

    Once nobody listens, the next of those ends the job.
    """
    avoid_page_faults(trains=command.name == "train")
    with suppress(BrokenPipeError, KeyboardInterrupt):
        call_and_report(command, pipe.send)


def call_and_report(command: Command, send: Callable[[ProgressEvent | JobMessage], None]) -> None:
    """Run a command, and send all that it says. The last message tells how it has ended."""
    with reporting_to(send), saying_warnings(lambda text: send(JobMessage("warning", text))):
        try:
            for problem in load_plugins():
                warn(problem)
            for message in report(command, command.call(send)):
                send(message)
        except Exception as error:
            send(failure(error))
        else:
            send(JobMessage("success"))


def failure(error: Exception) -> JobMessage:
    """Return the message of a job that an exception has ended."""
    if isinstance(error, UserError):
        return JobMessage("refusal", str(error))
    if isinstance(error, MemoryError):
        return JobMessage("refusal", f"The memory has run out. {_NO_MEMORY}")
    return JobMessage("crash", "".join(traceback.format_exception(error)))
