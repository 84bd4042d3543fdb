"""What the model is told of background jobs between its steps."""

from collections.abc import Iterator

from glasshound.core.events import Job, Reminder
from glasshound.engine.turn import Turn
from glasshound.tools.shell.jobs import BackgroundJob, BackgroundJobs
from glasshound.tools.shell.tools import shell_job

LAST_CHARACTERS = 1500  # of a job's unread output, which often spare the model a call


class JobNews:
    def __init__(self, turn: Turn) -> None:
        self._turn, self._jobs = turn, turn.tool_context.state.get(BackgroundJobs)
        self._jobs.last_number = max(self._jobs.last_number, turn.recorder.conversation.last_job)
        self._warned: set[int] = set()

    async def tell(self) -> None:
        """Report each end that the model has not seen. A new prompt also comes with the jobs that run or are gone."""
        lines = [*self._standing()] if self._turn.steps == 1 else []
        reports = self._turn.root.job_reports
        for job in [job for job in self._own() if not job.is_running]:
            changes = await reports[job.number]() if job.number in reports else ""
            reports.pop(job.number, None)  # only now, so that a stopped turn still waits for it
            lines += [] if job.end_seen else [self._ending(job)]
            lines += [self._turn.translate("jobs.of_job", job=job.number, note=changes)] if changes else []
            job.end_seen = True
        if self._jobs:
            self._turn.toolbox.load(shell_job.name)
        if lines:
            self._turn.recorder.publish(Reminder("jobs", "\n".join(lines)))

    def holds_up_answer(self) -> bool:
        """Return whether the model gets another step, because it answered without the result of a slow command.

        That happens once for each command, and only where no user is there to send another prompt.
        """
        turn = self._turn
        if turn.services.interactive and not turn.parent:
            return False
        owed = [job for job in self._own() if job.moved and not job.end_seen and job.number not in self._warned]
        self._warned.update(job.number for job in owed)
        if running := [self._line("jobs.unfinished", job.event) for job in owed if job.is_running]:
            turn.recorder.publish(Reminder("jobs.unfinished", "\n".join(running)))
        return bool(owed)

    def _own(self) -> list[BackgroundJob]:
        return [job for job in self._jobs.values() if job.reader == self._turn.recorder.session]

    def _standing(self) -> Iterator[str]:
        turn = self._turn
        # A fork that goes on in the middle of a turn must get the request that its ancestor got.
        for past in [*turn.recorder.conversation.jobs.values()] if turn.has_new_prompt else ():
            if past.job not in self._jobs:
                if past.state == "running":  # Glasshound was killed, or a web UI or a fork's ancestor still has the job
                    turn.recorder.publish(Job(past.job, past.command, "lost"))
                    yield self._line("jobs.out_of_reach", past)
                else:
                    yield self._line("jobs.gone_after_end" if past.state == "ended" else "jobs.gone", past)
        yield from (self._line("jobs.still_running", job.event, job.seconds) for job in self._own() if job.is_running)

    def _ending(self, job: BackgroundJob) -> str:
        text = self._line(f"jobs.{job.state}", job.event)
        if output := job.command.output.latest(LAST_CHARACTERS, unread=True):
            return f"{text} {self._turn.translate('jobs.last_output', output=output)}"
        return text

    def _line(self, code: str, job: Job, seconds: int = 0) -> str:
        return self._turn.translate(code, job=job.job, command=job.command, status=job.status, seconds=seconds)
