"""Check one tool call against the deny and ask rules. engine/approval_policy.py decides the rest of approval."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from glasshound.core.messages import Json
from glasshound.permissions.footprint import Footprint, footprint_of
from glasshound.permissions.paths import both_names
from glasshound.permissions.restrictions import Match, PathPattern, Restriction
from glasshound.permissions.searches import Search
from glasshound.tools.base import Tool
from glasshound.tools.context import ToolContext
from glasshound.tools.dialects.claude_code import ForeignCall, as_claude_code, canonical_call
from glasshound.tools.files.patch_format import basic_edits


class Ruling(NamedTuple):
    """Any verdict but `deny` asks the user in every mode, and is the `why` of that request."""

    verdict: Literal["deny", "rule_asks", "rule_may_apply", "edit_rules"]
    rule: str
    file: Path
    reached: str | None = None  # a file that the rule covers and the call may reach


def check_restrictions(
    restrictions: Sequence[Restriction], ctx: ToolContext, tool: Tool, arguments: Json, called: str
) -> Ruling | None:
    footprint = _footprint(ctx, tool, arguments, called)
    rulings = []
    for restriction in restrictions:
        if (match := restriction.pattern.match(footprint)) == Match.YES and restriction.kind == "deny":
            return Ruling("deny", restriction.rule, restriction.file)
        if match == Match.YES:
            rulings.append(Ruling("rule_asks", restriction.rule, restriction.file))
        elif match:
            reached = (pattern.reached(footprint) for pattern in restriction.path_patterns)
            first = next(filter(None, reached), None)
            rulings.append(Ruling("rule_may_apply", restriction.rule, restriction.file, first))
    # Editing a file of rules asks too, or the agent could simply remove a rule.
    for file, restriction in {restriction.file: restriction for restriction in restrictions}.items():
        if PathPattern("edit", file, "/**").is_touched(footprint):
            rulings.append(Ruling("edit_rules", restriction.rule, file))
    return next(iter(rulings), None)


def denied_paths(restrictions: Sequence[Restriction], ctx: ToolContext, *searched: str) -> Callable[[str], bool]:
    """Return a test for the files to skip. A rule on the searched path is left out, as the user just approved it."""
    patterns = [pattern for restriction in restrictions for pattern in restriction.path_patterns]
    approved = both_names(ctx.folder, searched)
    hiding = [pattern for pattern in patterns if pattern.verb == "read" and not any(map(pattern.covers, approved))]
    return lambda path: any(pattern.covers(path) for pattern in hiding)


def unreadable_paths(restrictions: Sequence[Restriction]) -> Callable[[str], bool] | None:
    """Return a test for the files that a deny or ask rule keeps from being read, or None if no rule does."""
    hiding = [one for restriction in restrictions for one in restriction.path_patterns if one.verb == "read"]
    return (lambda path: any(pattern.covers(path) for pattern in hiding)) if hiding else None


def _footprint(ctx: ToolContext, tool: Tool, arguments: Json, called: str) -> Footprint:
    given = msgspec.to_builtins(arguments, enc_hook=str)
    name = tool.hook_name or tool.name
    names = {called, name, canonical_call(name, given)[0], tool.name, *tool.aliases, tool.rule_name, tool.mcp_name}
    # A plugin's tool, or pi's, may share a built-in tool's name but take other arguments.
    is_built_in = tool.effect != "unknown"
    calls = as_claude_code(name, given, ctx.folder) if is_built_in else [ForeignCall(tool.mcp_name or name, given)]
    for part in basic_edits(name, given) if is_built_in else ():
        names.add(part[0])
        calls += as_claude_code(*part, ctx.folder)
    footprint = footprint_of(filter(None, names), calls, ctx.folder, str(given.get("cwd") or "."))
    for path in tool.paths(given):
        # Follow links before `..`, as the tool will.
        (footprint.read if tool.effect == "read" else footprint.edit).add(str(ctx.resolve(path)))
    if tool.effect == "network":
        footprint.url = tool.approval_subject(ctx, **arguments) if tool.approval_subject else str(given[tool.subject])
    if name == "grep" and not is_built_in:  # pi's grep, which cannot skip denied files
        footprint.searches.append(Search(ctx.folder, [str(given.get("path") or ".")]))
    return footprint
