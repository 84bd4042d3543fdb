"""Takes snapshots around a call and any job that it leaves running, and reports the files that they changed."""

import asyncio
from collections.abc import Awaitable, Callable

from glasshound.core.events import JobChanges, ToolResult
from glasshound.core.messages import Json, ToolCallRequest
from glasshound.engine.file_changes import ChangedFiles
from glasshound.engine.plugin_hooks.tool_calls import CallHooks
from glasshound.engine.snapshots import WatchedCall, snapshots_around, stop_watching
from glasshound.engine.turn import Turn
from glasshound.tools.context import ToolContext
from glasshound.tools.shell.jobs import BackgroundJob, BackgroundJobs
from glasshound.tools.shell.tools import awaited_job


async def run_tracked(
    turn: Turn, hooks: CallHooks, ctx: ToolContext, arguments: Json, run: Callable[[], Awaitable[ToolResult]]
) -> ToolResult:
    """The snapshots also enclose the hooks that follow the call, as one of them may run a formatter."""
    tool, root, home = hooks.tool, turn.root, turn.recorder.journal.home
    announced = turn.recorder.conversation.open_calls[hooks.call.id].announced
    assert announced
    stored = ToolCallRequest(announced.call_id, tool.name, announced.arguments)
    watched = WatchedCall(tool.paths(arguments), hooks.user_code_ran_after)
    try:
        async with snapshots_around(stored, turn.tool_context, root.recorder, watched):
            result = await run()
            started = (job for job in ctx.state.get(BackgroundJobs).running if job.command.ctx is ctx)
            watched.job = awaited_job(ctx, tool, arguments) or next(started, None)
    except asyncio.CancelledError:  # its result will only say that it was stopped
        turn.recorder.turn_calls.changed.update(ChangedFiles(ctx, home, watched.spans).paths)
        raise
    finally:
        if (job := watched.job) and job.number not in root.job_reports:
            root.job_reports[job.number] = _JobTracker(root, job).finish
    if not watched.spans:
        return result
    files = await asyncio.to_thread(ChangedFiles, ctx, home, watched.spans)
    return await asyncio.to_thread(files.added_to, result, arguments, turn.services.policy.denied_paths())


class _JobTracker:
    """Ends the snapshots around a job as soon as it or the turn ends. Later changes may well be the user's."""

    def __init__(self, turn: Turn, job: BackgroundJob) -> None:
        self._turn, self._job = turn, job
        self._finishing = asyncio.Event()
        job.when_ended(self._finishing.set)
        self._task = asyncio.create_task(self._report())

    async def finish(self) -> str:
        """Return a note for the model of what the job changed between calls, if anything."""
        self._finishing.set()
        return await asyncio.shield(self._task)

    async def _report(self) -> str:
        await self._finishing.wait()
        turn, job, ctx = self._turn, self._job, self._turn.tool_context
        spans = await stop_watching(ctx, job)
        files = await asyncio.to_thread(ChangedFiles, ctx, turn.recorder.journal.home, spans)
        if not files.paths:
            return ""
        diff = await asyncio.to_thread(files.diff, {"command": job.command.line}, turn.services.policy.denied_paths())
        turn.recorder.publish(JobChanges(job.number, files.paths, diff))
        turn.recorder.turn_calls.changed.update(files.paths)
        return files.note
