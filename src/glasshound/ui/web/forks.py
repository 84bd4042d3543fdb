"""Forking from the page: what its form shows, what that sends, and the tree of forks."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from glasshound.core import events
from glasshound.core.errors import GlasshoundError
from glasshound.core.messages import ModelMessage, ToolMessage
from glasshound.core.settings import Scope, normalize_key, settings_in
from glasshound.core.worktrees import name_or_path
from glasshound.engine.options import SessionOptions
from glasshound.insight.fork import ForkRequest, fork
from glasshound.insight.step_state import before, tokens_of
from glasshound.journal.store import DamagedSession, Journal, SessionInfo
from glasshound.ui.web.sidebar import SidebarOverrides, options_for

MOST_RESULTS = 12  # in the form; `/fork --call` reaches any
MOST_DEPTH = 7  # of the tree as drawn


@dataclass
class Form:
    step: int
    start: events.RunStart
    results: list[tuple[events.ToolCall, str]]  # the newest step's first
    latest: int  # how many of them that step has


def form_for(journal: Journal, session: str, step: int) -> Form:
    moment = before(journal, journal.find(session).session, step)
    steps = []
    for exchange in reversed(moment.conversation.exchanges):
        first, *answers = exchange.messages
        if isinstance(first, ModelMessage) and first.calls:
            calls = {call.id: events.ToolCall(call.id, call.name, call.arguments) for call in first.calls}
            steps.append([(calls[one.call_id], one.text) for one in answers if isinstance(one, ToolMessage)])
    results = [result for results in steps for result in results][:MOST_RESULTS]
    return Form(step, moment.start, results, len(steps[0]) if steps else 0)


class ForkOrder(msgspec.Struct):
    session: str
    step: int
    chosen: SidebarOverrides = msgspec.field(default_factory=SidebarOverrides)  # in the sidebar
    model: str = ""
    prompt: str | None = None
    results: dict[str, str] = {}
    settings: list[str] = []  # each as KEY=VALUE
    reload: bool = False
    worktree: str = ""
    seq: int | None = None  # of the token to fork at
    token_id: int | None = None
    text: str | None = None


def options_of(order: ForkOrder, base: SessionOptions) -> SessionOptions:
    """The sidebar says what needs approval now, but how the model is run stays as it was in that turn."""
    with Journal() as journal:
        info = journal.find(order.session)
        place = None if order.seq is None else _place(journal, info.session, order.step, order.seq)
    now = options_for(base, info.session, order.chosen)
    settings = {
        key: value
        for key, value in now.settings.items()
        if key == "sandbox" or normalize_key(key) not in settings_in(Scope.RUN)
    }
    settings |= dict(map(_setting, order.settings))
    options = replace(now, model=order.model.strip() or None, agent=None, folder=None, settings=settings)
    worktree = name_or_path(order.worktree.strip(), Path(info.folder)) if order.worktree.strip() else None
    change = ForkRequest(
        order.step, order.prompt, order.results, place, order.text, order.token_id, order.reload, worktree
    )
    return fork(options, info.session, change)


def _setting(line: str) -> tuple[str, str]:
    key, equals, value = line.partition("=")
    if not equals:
        raise GlasshoundError("travel.bad_setting", line=line[:100])
    return normalize_key(key.strip()), value.strip()


def _place(journal: Journal, session: str, step: int, seq: int) -> int:
    seqs = [token.seq for token in tokens_of(journal, session, before(journal, session, step))]
    if seq not in seqs:
        raise GlasshoundError("page.no_event", seq=seq)
    return seqs.index(seq) + 1


@dataclass
class Node:
    info: SessionInfo
    fork: events.Fork | None
    end: events.RunEnd | None  # if that is its last event
    children: list["Node"] = field(default_factory=list)


def tree_of(journal: Journal, session: str) -> list[Node]:
    """The roots. A fork of a deleted session hangs from its nearest ancestor that is left."""
    roots: list[Node] = []
    nodes: dict[str, Node] = {}
    for info in journal.fork_tree(session):
        first = last = None
        with suppress(DamagedSession):  # it is still listed, and says what is wrong when it is opened
            first = journal.event(info.session, info.ancestor_seq + 1) if info.ancestor_seq else None
            last = journal.event(info.session, journal.last_seq(info.session))
        node = nodes[info.session] = Node(
            info, first if isinstance(first, events.Fork) else None, last if isinstance(last, events.RunEnd) else None
        )
        above = [nodes[one] for one in journal.ancestors(info.session) if one in nodes][:MOST_DEPTH]
        (above[-1].children if above else roots).append(node)
    return roots
