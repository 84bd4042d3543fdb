"""/jobs: list the background jobs, show one's output, or stop it."""

from collections.abc import Iterable

from glasshound.core.errors import GlasshoundError
from glasshound.engine.session import Session
from glasshound.ui.commands.frontend import Frontend

SHOWN_CHARACTERS = 4000


async def run_slash(frontend: Frontend, argument: str) -> None:
    jobs = frontend.session.jobs
    match argument.lower().split():
        case [] | ["list"]:
            _list(frontend)
        case ["stop" | "kill", *which] if len(which) == 1 or (not which and len(jobs.running) == 1):
            for job in jobs.running if which in ([], ["all"]) else [jobs[_known(frontend.session, *which)]]:
                await job.stop("user_stopped")
            _list(frontend)
        case [number] | ["show", number] if number.isdecimal():
            output = jobs[_known(frontend.session, number)].command.output.latest(SHOWN_CHARACTERS)
            frontend.table([(output or frontend.translate("jobs.no_output"),)])
        case _:
            raise GlasshoundError("commands.usage", usage="/jobs [N | stop N | stop all]")


def complete(session: Session, before: list[str]) -> Iterable[str]:
    if before == ["stop"]:
        return [*(str(job.number) for job in session.jobs.running), "all"]
    return [] if before else [*map(str, session.jobs), "stop"]


def _known(session: Session, word: str) -> int:
    if word not in map(str, session.jobs):
        raise GlasshoundError("jobs.unknown", job=word[:20])
    return int(word)


def _list(frontend: Frontend) -> None:
    rows = []
    for job in frontend.session.jobs.values():
        code = f"jobs.state_{job.state if job.state in ('running', 'ended') else 'stopped'}"
        time = f"{job.seconds // 60}:{job.seconds % 60:02}"
        rows.append((str(job.number), frontend.translate(code, status=job.event.status), time, job.event.command))
    frontend.table(rows)
    frontend.show_message("jobs.hint" if rows else "jobs.none")
