"""The approval check, which every tool call passes. approval_policy.py says which calls need the user's approval."""

import asyncio
import secrets
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Approval, ApprovalRequest, Notice
from glasshound.core.messages import Json, ToolCallRequest, ToolSpec
from glasshound.core.turn_commands import Decide
from glasshound.engine.approval_policy import ONLY_READS
from glasshound.engine.turn import ApprovalTimeout, Turn
from glasshound.tools.base import Tool
from glasshound.tools.files.access import display_path

if TYPE_CHECKING:
    from glasshound.permissions.check import Ruling


class ToolDenied(GlasshoundError):
    """Its message is the call's observation."""


class Clearance(NamedTuple):
    waived_by: str | None = None  # the rule or mode that made approval unnecessary
    run_as: str | None = None  # the spelling of a command that was checked, and so must be the one that runs
    only_reads: bool = False  # of a command


async def authorize(
    turn: Turn,
    call: ToolCallRequest,
    tool: Tool,
    arguments: Json,
    *,
    raw: Json,
    plugin_asks: str | None = None,
    paths: Mapping[str, Path] = {},
) -> Clearance:
    """Raise ToolDenied unless the call may run.

    `raw` is `arguments` before validation, and `plugin_asks` is the reason why a plugin wants the user asked.
    `paths` has the files that the call's paths name, and the tool may then use only those.
    """
    if tool.effect not in ("none", "read", "delegate", "command") and turn.read_only:
        raise ToolDenied("calls.planning" if turn.planning else "calls.read_only")
    ruling = turn.services.policy.ruling(tool, arguments, call.name, paths)
    if ruling and ruling.verdict == "deny":
        turn.recorder.publish(Notice("approval.denied", {"rule": ruling.rule, "path": str(ruling.file)}))
        raise ToolDenied("calls.denied", rule=ruling.rule, path=ruling.file)
    forced = ruling.verdict if ruling else "plugin_asks" if plugin_asks else None
    reason = _describe_ruling(turn, ruling) if ruling else plugin_asks
    mode = "ask_all" if forced else turn.mode
    reading = await _as_reading_command(turn, arguments) if tool.effect == "command" and turn.read_only else None
    if reading and mode != "ask_all":
        return Clearance(ONLY_READS, reading, only_reads=True)
    decide = partial(turn.services.policy.requirement, tool, arguments, mode, paths)
    # To judge a command may take a search of the project, or a question to git.
    required = await asyncio.to_thread(decide) if tool.effect == "command" and mode != "yes" else decide()
    if required is None:
        return Clearance()
    if required.waived_by:
        return Clearance(required.waived_by, required.run_as, only_reads=required.waived_by == ONLY_READS)
    why = forced or required.why
    diff = await _preview(turn, tool, arguments, why) if turn.services.interactive else None
    request = ApprovalRequest(
        call_id=call.id,
        name=tool.name,
        why=why,
        subject=required.subject,
        diff=diff,
        rule="; ".join(required.suggestions) or None,
        rules=required.suggestions,
        arguments={} if diff else raw,
        reason=reason,
    )
    approval = await request_approval(turn, request)
    if approval.by == "nobody":
        raise ToolDenied(f"calls.{forced}", reason=reason) if forced else ToolDenied("calls.nobody_to_ask")
    if not approval.allowed and approval.reason:
        raise ToolDenied("calls.refused_because", reason=approval.reason)
    if not approval.allowed:
        raise ToolDenied("calls.refused")
    if diff is not None and diff != await _preview(turn, tool, arguments, why):
        raise GlasshoundError("calls.changed_meanwhile")
    if tool.on_approval:
        tool.on_approval()
    return Clearance(run_as=reading, only_reads=bool(reading))


async def _as_reading_command(turn: Turn, arguments: Json) -> str:
    policy = turn.services.policy
    try:
        return await asyncio.to_thread(policy.as_reading_command, str(arguments["command"]), arguments.get("cwd"))
    except GlasshoundError as error:
        refusal = turn.translate("calls.planning" if turn.planning else "calls.read_only")
        cause = error.worded(turn.settings.lang)
        raise ToolDenied("calls.not_reading", refusal=refusal, cause=cause, planning=turn.planning) from error


def _describe_ruling(turn: Turn, ruling: "Ruling") -> str:
    if ruling.reached:
        file = display_path(turn.tool_context, Path(ruling.reached))
        return turn.translate("approval.rule_reached", rule=ruling.rule, path=ruling.file, file=file)
    return turn.translate("approval.rule_in", rule=ruling.rule, path=ruling.file)


async def authorize_url(turn: Turn, call: ToolCallRequest, url: str) -> None:
    """Check a URL that a running call was redirected to."""
    # It gets its own id, so that a late or repeated answer about one URL cannot allow the next.
    redirected = replace(call, id=f"{call.id}_{secrets.token_hex(4)}")
    tool = Tool(str, "network", "url", declared=ToolSpec(call.name, "", {}))
    try:
        await authorize(turn, redirected, tool, {"url": url}, raw={})
    except ToolDenied as denial:
        raise ToolDenied("calls.not_followed", url=url, cause=denial.worded(turn.settings.lang)) from denial


async def request_approval(turn: Turn, request: ApprovalRequest) -> Approval:
    """A sub-agent's request goes to the user in the session that they are watching, and is recorded in both."""
    publish = turn.recorder.publish
    if turn.parent:
        # A copy, because the recorder fills in its seq and session.
        publish(replace(request, timeout=turn.services.approval_timeout))
        answer = await request_approval(turn.parent, replace(request, agent=request.agent or turn.agent.name))
        return publish(Approval(answer.call_id, answer.allowed, answer.by, answer.reason, answer.rule))
    try:
        decision = await turn.inbox.ask_user(request)
    except ApprovalTimeout:
        publish(Approval(request.call_id, False, "timeout"))
        raise
    if decision is None:
        return publish(Approval(request.call_id, False, "nobody", request.reason))
    if not isinstance(decision, Decide):
        return publish(Approval(request.call_id, False, "user"))
    rule = request.rule if decision.allow and decision.always else None
    if rule:
        try:
            turn.services.policy.allow_rules.add(*request.rules)
        except GlasshoundError as error:
            publish(Notice(error.code, error.data))
            rule = None
    return publish(Approval(request.call_id, decision.allow, "user", (decision.reason or "").strip() or None, rule))


async def _preview(turn: Turn, tool: Tool, arguments: Json, why: str) -> str | None:
    if tool.preview is None:
        return None
    try:
        return await asyncio.to_thread(tool.preview, turn.tool_context, **arguments)
    except GlasshoundError:
        # An edit that will fail is reported to the model without asking the user. The error may quote the file,
        # so this is done only for an ordinary project file, which the model can read without approval.
        if why == "edit":
            raise
        return None
