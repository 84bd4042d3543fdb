"""Applying the deny and ask rules to one call."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from glasshound.core.messages import Json
from glasshound.permissions.footprint import Footprint, footprint_of
from glasshound.permissions.paths import both_names
from glasshound.permissions.restrictions import AnyOf, Match, PathPattern, Restriction
from glasshound.permissions.searches import Search
from glasshound.tools.base import Tool
from glasshound.tools.context import ToolContext
from glasshound.tools.dialects import ForeignCall, as_claude_code, canonical_call


class Ruling(NamedTuple):
    """Each verdict but `deny` has the user asked in every mode, and is the `why` of that request."""

    verdict: Literal["deny", "rule_asks", "rule_may_apply", "edit_rules"]
    rule: str
    file: Path
    reached: str | None = None  # a file that the rule covers and the call may reach


def check_restrictions(
    restrictions: Sequence[Restriction], ctx: ToolContext, tool: Tool, arguments: Json, called: str
) -> Ruling | None:
    footprint = _footprint(ctx, tool, arguments, called)
    rulings = []
    for one in restrictions:
        if (match := one.pattern.match(footprint)) == Match.YES and one.kind == "deny":
            return Ruling("deny", one.rule, one.file)
        if match == Match.YES:
            rulings.append(Ruling("rule_asks", one.rule, one.file))
        elif match:
            reached = (pattern.reached(footprint) for pattern in _path_patterns(one))
            rulings.append(Ruling("rule_may_apply", one.rule, one.file, next(filter(None, reached), None)))
    # A rule would not hold for long if the agent could remove it unasked.
    for file, one in {one.file: one for one in restrictions}.items():
        if PathPattern("edit", file, "/**").is_touched(footprint):
            rulings.append(Ruling("edit_rules", one.rule, file))
    return next(iter(rulings), None)


def denied_paths(restrictions: Sequence[Restriction], ctx: ToolContext, searched: str) -> Callable[[str], bool]:
    """A rule that covers the searched path itself is left out: the user has just approved that search."""
    patterns = [pattern for one in restrictions for pattern in _path_patterns(one)]
    own = both_names(ctx.folder, [searched])
    hiding = [pattern for pattern in patterns if pattern.verb == "read" and not any(map(pattern.covers, own))]
    return lambda path: any(pattern.covers(path) for pattern in hiding)


def _path_patterns(restriction: Restriction) -> list[PathPattern]:
    patterns = restriction.pattern.patterns if isinstance(restriction.pattern, AnyOf) else [restriction.pattern]
    return [pattern for pattern in patterns if isinstance(pattern, PathPattern)]


def _footprint(ctx: ToolContext, tool: Tool, arguments: Json, called: str) -> Footprint:
    given = msgspec.to_builtins(arguments, enc_hook=str)
    name = tool.hook_name or tool.name
    names = {called, name, canonical_call(name, given)[0], tool.name, *tool.aliases, tool.rule_name, tool.mcp_name}
    # A plugin's tool, or pi's, may bear the name of one of ours and take other arguments.
    is_ours = tool.effect != "unknown"
    calls = as_claude_code(name, given, ctx.folder) if is_ours else [ForeignCall(tool.mcp_name or name, given)]
    footprint = footprint_of(filter(None, names), calls, ctx.folder, str(given.get("cwd") or "."))
    if tool.subject and tool.effect in ("read", "write"):
        # Here links are followed before `..` is, as the tool will do.
        (footprint.read if tool.effect == "read" else footprint.edit).add(str(ctx.resolve(str(given[tool.subject]))))
    if tool.effect == "network":
        footprint.url = tool.approval_subject(ctx, **arguments) if tool.approval_subject else str(given[tool.subject])
    if name == "grep" and not is_ours:  # pi's, which cannot be told to pass over a file
        footprint.searches.append(Search(ctx.folder, [str(given.get("path") or ".")]))
    return footprint
