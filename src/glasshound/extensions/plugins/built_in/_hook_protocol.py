"""What a shell hook is told about a call, and what its exit status and output mean."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from glasshound.core.errors import GlasshoundError
from glasshound.core.messages import Json
from glasshound.tools.dialects import CLAUDE_CODE, FORMER_NAMES, ForeignCall, as_claude_code, canonical_call

from ._hooks_file import Hook
from ._running import MAX_OUTPUT_BYTES, Ran
from ._words import say

MAX_ANSWER = 50_000_000  # bytes; an answer may hold a whole file, and JSON that is cut cannot be read
_SHELL = ("agent_run_shell_command", "shell", "run_shell_command")
_EDITS = ("create_file", "replace_in_file", "delete_snippet")
# Further names by which a matcher in hooks.json knows a tool.
_OTHER_NAMES = {
    **dict.fromkeys(_SHELL, _SHELL),
    **dict.fromkeys(_EDITS, ("edit_file",)),
    "edit_file": ("Edit", "Write", *_EDITS),
    "delete_file": ("Delete",),
    "invoke_agent_with_model": ("invoke_agent",),
}


@dataclass(frozen=True)
class ToolUse:
    """One call of a tool of ours."""

    name: str
    arguments: Json
    folder: Path
    mcp_name: str | None = None

    def as_claude_code(self) -> list[ForeignCall]:
        if self.mcp_name:
            return [ForeignCall(self.mcp_name, self.arguments)]
        return as_claude_code(self.name, self.arguments, self.folder)

    def seen_by(self, hook: Hook) -> dict[int, ForeignCall]:
        """The calls that this hook runs for, by their place in `as_claude_code`. Our own format has just one."""
        path, theirs = str(self.arguments.get("file_path", "")), self.as_claude_code()
        ours = [self.name, *_OTHER_NAMES.get(self.name, ())]
        if not hook.for_claude:
            is_translated = self.mcp_name or canonical_call(self.name, self.arguments)[0] in CLAUDE_CODE
            matched = hook.matches([*ours, *(_names_of(theirs[0]) if is_translated else ())], path)
            return {0: ForeignCall(self.name, self.arguments)} if matched and self._meets(hook, theirs) else {}
        return {
            at: call
            for at, call in enumerate(theirs)
            if (hook.matches(_names_of(call), path) or _names_one(hook, ours)) and self._meets(hook, [call])
        }

    def _meets(self, hook: Hook, calls: list[ForeignCall]) -> bool:
        """A condition that cannot be read or settled lets the hook run, as that is the safe side for a guard."""
        if not hook.condition:
            return True
        from glasshound.permissions.claude_code import parse_pattern
        from glasshound.permissions.footprint import footprint_of

        try:
            pattern = parse_pattern(hook.condition, self.folder, self.folder, at_any_depth=False)
        except ValueError:
            return True
        return bool(pattern.match(footprint_of([], calls, self.folder, str(self.arguments.get("cwd") or "."))))


def _names_of(call: ForeignCall) -> list[str]:
    return [call.name, *(former for former, name in FORMER_NAMES.items() if name == call.name)]


def _names_one(hook: Hook, ours: list[str]) -> bool:
    """Whether a matcher in Claude Code's settings lists one of our own names, as those written for Code Puppy do."""
    return any(name.strip() in ours for name in hook.matcher.replace(",", "|").split("|"))


@dataclass
class Answer:
    """What one run of a hook comes to."""

    blocks: str | None = None  # the reason
    asks: str | None = None  # the reason
    stops: str | None = None  # the reason to end the whole turn
    approves: bool = False
    notes: list[str] = field(default_factory=list)  # for the model
    warning: str = ""  # for the user
    new_input: Json | None = None
    new_output: Any = None


def answer_of(hook: Hook, event: str, ran: Ran) -> Answer:
    """Raises GlasshoundError if the hook failed and said nothing that can be read."""
    said: Json = {}
    try:
        said = msgspec.json.decode(ran.stdout, type=Json)
    except msgspec.DecodeError:
        if event == "PreToolUse" and not ran.status and ran.stdout.lstrip().startswith("{"):  # it may mean to deny
            return Answer(asks=say("built_in.hook_unreadable", command=hook.command))
    said |= said["hookSpecificOutput"] if isinstance(said.get("hookSpecificOutput"), dict) else {}
    decision = said.get("permissionDecision") or said.get("decision")
    reason = str(said.get("permissionDecisionReason") or said.get("reason") or "").strip()[:MAX_OUTPUT_BYTES]
    answer = Answer(
        approves=decision in ("allow", "approve"),
        warning=str(said.get("systemMessage") or ""),
        new_input=said["updatedInput"] if isinstance(said.get("updatedInput"), dict) else None,
        new_output=said.get("updatedToolOutput", said.get("updatedMCPToolOutput")),
    )
    if said.get("continue") is False:
        answer.stops = answer.blocks = str(said.get("stopReason") or reason or hook.command)
    elif (
        ran.status == (2 if hook.for_claude else 1) or "block" in (decision, said.get("decision")) or decision == "deny"
    ):
        answer.blocks = reason or ran.stderr.strip() or ran.stdout.strip()[:MAX_OUTPUT_BYTES]
    elif ran.status == 2:
        answer.notes.append(ran.stderr.strip())
    elif ran.status and not (hook.for_claude and said):
        raise GlasshoundError("built_in.hook_failed", command=hook.command, status=ran.status, cause=ran.stderr.strip())
    elif decision in ("ask", "defer"):
        answer.asks = reason or hook.command
    is_context = event in ("UserPromptSubmit", "SessionStart") and not said and not ran.status
    if note := said.get("additionalContext") or (is_context and ran.stdout):
        answer.notes.append(str(note).strip()[:MAX_OUTPUT_BYTES])
    return answer
