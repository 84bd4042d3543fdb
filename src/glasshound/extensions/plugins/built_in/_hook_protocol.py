"""The shell hook protocol: what a hook is told about a call, and what its exit status and output mean."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from glasshound.core.errors import GlasshoundError
from glasshound.core.messages import Json
from glasshound.tools.dialects.claude_code import CLAUDE_CODE, ForeignCall, as_claude_code, canonical_call
from glasshound.tools.dialects.table import FORMER_NAMES
from glasshound.tools.files.patch_format import basic_edits

from ._hooks_file import Hook
from ._shared import MAX_OUTPUT_BYTES, CommandResult, t

MAX_VERDICT_BYTES = 50_000_000  # the output may hold a whole file, and truncated JSON cannot be parsed
_SHELL = ("agent_run_shell_command", "shell", "run_shell_command")
_EDITS = ("create_file", "replace_in_file", "delete_snippet")
# Other names under which a matcher in hooks.json matches a tool.
_ALIASES = {
    **dict.fromkeys(_SHELL, _SHELL),
    **dict.fromkeys(_EDITS, ("edit_file",)),
    "edit_file": ("Edit", "Write", *_EDITS),
    "delete_file": ("Delete",),
    "invoke_agent_with_model": ("invoke_agent",),
}


@dataclass(frozen=True)
class ToolUse:
    name: str
    arguments: Json
    folder: Path
    mcp_name: str | None = None
    part_of: str | None = None  # the tool whose call this use stands for, in part

    def as_seen_by(self, hook: Hook) -> list["ToolUse"]:
        """A hook that was not written for patches or cells sees one basic edit for each file."""
        parts = [] if self.mcp_name else basic_edits(self.name, self.arguments)
        has_own_form = not hook.for_claude or self.name in CLAUDE_CODE
        if not parts or (has_own_form and self.calls_matching(hook)):
            return [self]
        return [ToolUse(name, arguments, self.folder, part_of=self.name) for name, arguments in parts]

    def as_claude_code(self) -> list[ForeignCall]:
        if self.mcp_name:
            return [ForeignCall(self.mcp_name, self.arguments)]
        return as_claude_code(self.name, self.arguments, self.folder)

    def calls_matching(self, hook: Hook) -> dict[int, ForeignCall]:
        """Return the calls that this hook runs for, by their index in `as_claude_code`. hooks.json has just one."""
        path, theirs = str(self.arguments.get("file_path", "")), self.as_claude_code()
        ours = [self.name, *_ALIASES.get(self.name, ()), *filter(None, [self.part_of])]
        if not hook.for_claude:
            is_translated = self.mcp_name or canonical_call(self.name, self.arguments)[0] in CLAUDE_CODE
            matched = hook.matches([*ours, *(_names_of(theirs[0]) if is_translated else ())], path)
            return {0: ForeignCall(self.name, self.arguments)} if matched and self._satisfies(hook, theirs) else {}
        return {
            index: call
            for index, call in enumerate(theirs)
            if (hook.matches(_names_of(call), path) or _lists_our_name(hook, ours)) and self._satisfies(hook, [call])
        }

    def _satisfies(self, hook: Hook, calls: list[ForeignCall]) -> bool:
        """If the condition cannot be parsed or decided, the hook runs: that is the safe side for a guard."""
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


def _lists_our_name(hook: Hook, ours: list[str]) -> bool:
    """Whether a matcher in Claude Code's settings lists one of our own names, as those written for Code Puppy do."""
    return any(name.strip() in ours for name in hook.matcher.replace(",", "|").split("|"))


@dataclass
class HookVerdict:
    block_reason: str | None = None
    ask_reason: str | None = None
    stop_reason: str | None = None  # ends the whole turn
    approves: bool = False
    keeps_going: bool = False  # at a turn's end
    notes: list[str] = field(default_factory=list)  # for the model
    warning: str = ""  # for the user
    new_input: Json | None = None
    new_output: Any = None


def parse_verdict(hook: Hook, event: str, result: CommandResult) -> HookVerdict:
    """Raises GlasshoundError if the hook failed and printed nothing usable."""
    output: Json = {}
    stderr = result.stderr.strip()
    try:
        output = msgspec.json.decode(result.stdout, type=Json)
    except msgspec.DecodeError:
        # Broken JSON may have been meant to deny.
        if event == "PreToolUse" and not result.status and result.stdout.lstrip().startswith("{"):
            return HookVerdict(ask_reason=t("built_in.hook_unreadable", command=hook.command))
    output |= output["hookSpecificOutput"] if isinstance(output.get("hookSpecificOutput"), dict) else {}
    decision = output.get("permissionDecision") or output.get("decision")
    reason = str(output.get("permissionDecisionReason") or output.get("reason") or "").strip()[:MAX_OUTPUT_BYTES]
    verdict = HookVerdict(
        approves=decision in ("allow", "approve"),
        warning=str(output.get("systemMessage") or ""),
        new_input=output["updatedInput"] if isinstance(output.get("updatedInput"), dict) else None,
        new_output=output.get("updatedToolOutput", output.get("updatedMCPToolOutput")),
    )
    denies = decision == "deny" or "block" in (decision, output.get("decision"))
    if output.get("continue") is False:
        verdict.stop_reason = verdict.block_reason = str(output.get("stopReason") or reason or hook.command)
    elif denies or result.status == (2 if hook.for_claude else 1):
        verdict.block_reason = reason or stderr or result.stdout.strip()[:MAX_OUTPUT_BYTES]
        verdict.keeps_going = denies or hook.for_claude  # in hooks.json, status 1 is also that of any failed check
    elif result.status == 2:
        verdict.notes.append(stderr)
    elif result.status and not (hook.for_claude and output):
        raise GlasshoundError("built_in.hook_failed", command=hook.command, status=result.status, cause=stderr)
    elif decision in ("ask", "defer"):
        verdict.ask_reason = reason or hook.command
    is_context = event in ("UserPromptSubmit", "SessionStart") and not output and not result.status
    if note := output.get("additionalContext") or (is_context and result.stdout):
        verdict.notes.append(str(note).strip()[:MAX_OUTPUT_BYTES])
    return verdict
