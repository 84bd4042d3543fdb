"""The one gate that every call passes."""

import asyncio
import dataclasses
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from glasshound.core.commands import Decide
from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Approval, ApprovalRequest, Notice
from glasshound.core.messages import Json, ToolCallRequest, ToolSpec
from glasshound.engine.approval_policy import ApprovalRequirement
from glasshound.engine.turn import NobodyAnswered, Turn
from glasshound.tools.base import Tool
from glasshound.tools.files.access import display_path

if TYPE_CHECKING:
    from glasshound.permissions.check import Ruling


class ToolDenied(GlasshoundError):
    """Its message is the call's observation."""


async def authorize(
    turn: Turn,
    call: ToolCallRequest,
    tool: Tool,
    arguments: Json,
    given: Json,
    plugin_asks: str | None = None,
    judged: Mapping[str, Path] = {},
) -> str | None:
    """Raise Refused, or return what spared the call an approval.

    `given` is `arguments` before validation, and `plugin_asks` the reason why a plugin wants the user asked.
    `judged` has the files that the call's paths name, to which the tool is then held.
    """
    if tool.effect not in ("none", "read", "delegate") and turn.read_only:
        raise ToolDenied("calls.planning" if turn.planning else "calls.read_only")
    ruling = turn.permissions.ruling(tool, arguments, call.name, judged)
    if ruling and ruling.verdict == "deny":
        turn.recorder.publish(Notice("approval.denied", {"rule": ruling.rule, "path": str(ruling.file)}))
        raise ToolDenied("calls.denied", rule=ruling.rule, path=ruling.file)
    why = ruling.verdict if ruling else "plugin_asks" if plugin_asks else None
    reason = _reason_of(turn, ruling) if ruling else plugin_asks
    need = turn.permissions.need(tool, arguments, "ask_all" if why else turn.mode, judged)
    if need is None or need.waived_by:
        return need.waived_by if need else None
    need = dataclasses.replace(need, why=why or need.why)
    diff = await _preview(turn, tool, arguments, need) if turn.interactive else None
    request = ApprovalRequest(
        call_id=call.id,
        name=tool.name,
        why=need.why,
        subject=need.subject,
        diff=diff,
        rule=need.suggestion,
        arguments={} if diff else given,
        reason=reason,
    )
    approval = await approve(turn, request)
    if approval.by == "nobody":
        raise ToolDenied(f"calls.{why}", reason=reason) if why else ToolDenied("calls.nobody_to_ask")
    if not approval.allowed:
        raise (
            ToolDenied("calls.refused_because", reason=approval.reason)
            if approval.reason
            else ToolDenied("calls.refused")
        )
    if diff is not None and diff != await _preview(turn, tool, arguments, need):
        raise GlasshoundError("calls.changed_meanwhile")
    if tool.on_approval:
        tool.on_approval()
    return None


def _reason_of(turn: Turn, ruling: "Ruling") -> str:
    ctx = turn.tool_context
    if ruling.reached:
        return ctx.translate(
            "approval.rule_reached", rule=ruling.rule, path=ruling.file, file=display_path(ctx, Path(ruling.reached))
        )
    return ctx.translate("approval.rule_in", rule=ruling.rule, path=ruling.file)


async def admit_url(turn: Turn, call: ToolCallRequest, url: str) -> None:
    """Judge an address that a running call was led to."""
    # An id of its own, so that a late or doubled answer about one address cannot allow the next.
    onward = replace(call, id=f"{call.id}_{secrets.token_hex(4)}")
    try:
        await authorize(
            turn, onward, Tool(str, "network", "url", declared=ToolSpec(call.name, "", {})), {"url": url}, {}
        )
    except ToolDenied as refusal:
        raise ToolDenied("calls.not_followed", url=url, cause=refusal.worded(turn.settings.lang)) from refusal


async def approve(turn: Turn, request: ApprovalRequest) -> Approval:
    """A sub-agent's request is put to the user in the session that they are watching, and is on record in both."""
    if turn.parent is None:
        return await _ask(turn, request)
    turn.recorder.publish(replace(request))
    answer = await approve(turn.parent, replace(request, agent=request.agent or turn.agent.name))
    return turn.recorder.publish(Approval(answer.call_id, answer.allowed, answer.by, answer.reason, answer.rule))


async def _ask(turn: Turn, request: ApprovalRequest) -> Approval:
    publish = turn.recorder.publish
    try:
        decision = await turn.put_to_user(request)
    except NobodyAnswered:
        publish(Approval(request.call_id, False, "timeout"))
        raise
    if decision is None:
        return publish(Approval(request.call_id, False, "nobody", request.reason))
    if not isinstance(decision, Decide):
        return publish(Approval(request.call_id, False, "user"))
    rule = request.rule if decision.allow and decision.always else None
    if rule:
        try:
            turn.permissions.rules.add(rule)
        except GlasshoundError as error:
            publish(Notice(error.code, error.data))
            rule = None
    return publish(Approval(request.call_id, decision.allow, "user", (decision.reason or "").strip() or None, rule))


async def _preview(turn: Turn, tool: Tool, arguments: Json, need: ApprovalRequirement) -> str | None:
    if tool.preview is None:
        return None
    try:
        return await asyncio.to_thread(tool.preview, turn.tool_context, **arguments)
    except GlasshoundError:
        # Nobody should be asked about an edit that will fail. But the failure quotes the file,
        # so the model gets it unasked only where it could have read that file anyway.
        if need.why == "edit":
            raise
        return None
