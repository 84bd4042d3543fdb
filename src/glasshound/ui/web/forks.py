"""Forks in the web UI: the fork form, what it submits, and the tree of forks."""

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
from glasshound.insight.step_state import state_before, step_tokens
from glasshound.journal.queries import first_fork
from glasshound.journal.store import DamagedSession, Journal, SessionInfo
from glasshound.ui.web.sidebar import SidebarOverrides, options_for

MAX_RESULTS = 12  # shown in the form; `/fork --call` reaches any
MAX_DEPTH = 7  # of the tree as drawn


@dataclass
class ForkForm:
    step: int
    start: events.RunStart
    results: list[tuple[events.ToolCall, str]]  # the newest step's first
    latest: int  # how many of them belong to the newest step


def fork_form(journal: Journal, session: str, step: int) -> ForkForm:
    state = state_before(journal, journal.find(session).session, step)
    steps = []
    for exchange in reversed(state.conversation.exchanges):
        first, *answers = exchange.messages
        if isinstance(first, ModelMessage) and first.calls:
            calls = {call.id: events.ToolCall(call.id, call.name, call.arguments) for call in first.calls}
            steps.append([(calls[one.call_id], one.text) for one in answers if isinstance(one, ToolMessage)])
    results = [result for results in steps for result in results][:MAX_RESULTS]
    return ForkForm(step, state.start, results, len(steps[0]) if steps else 0)


class ForkSubmission(msgspec.Struct):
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


def fork_options(form: ForkSubmission, base: SessionOptions) -> SessionOptions:
    """The sidebar decides what needs approval. The model's settings stay those of the forked turn."""
    with Journal() as journal:
        info = journal.find(form.session)
        token = None if form.seq is None else _token_number(journal, info.session, form.step, form.seq)
    current = options_for(base, info.session, form.chosen)
    settings = {
        key: value
        for key, value in current.settings.items()
        if key == "sandbox" or normalize_key(key) not in settings_in(Scope.RUN)
    }
    settings |= dict(map(_setting, form.settings))
    options = replace(
        current, model=form.model.strip() or None, agent=None, folder=None, gone_folder=None, settings=settings
    )
    worktree = name_or_path(form.worktree.strip(), Path(info.folder)) if form.worktree.strip() else None
    request = ForkRequest(
        step=form.step,
        prompt=form.prompt,
        results=form.results,
        token=token,
        text=form.text,
        token_id=form.token_id,
        reload=form.reload,
        worktree=worktree,
        moved_to=current.folder or (Path(info.folder) if info.folder else None),
    )
    return fork(options, info.session, request)


def _setting(line: str) -> tuple[str, str]:
    key, equals, value = line.partition("=")
    if not equals:
        raise GlasshoundError("travel.bad_setting", line=line[:100])
    return normalize_key(key.strip()), value.strip()


def _token_number(journal: Journal, session: str, step: int, seq: int) -> int:
    seqs = [token.seq for token in step_tokens(journal, session, state_before(journal, session, step))]
    if seq not in seqs:
        raise GlasshoundError("page.no_event", seq=seq)
    return seqs.index(seq) + 1


@dataclass
class ForkNode:
    info: SessionInfo
    fork: events.Fork | None
    end: events.RunEnd | None  # if that is its last event
    children: list["ForkNode"] = field(default_factory=list)


def fork_tree(journal: Journal, session: str) -> list[ForkNode]:
    """Return the roots. A fork of a deleted session goes under its nearest remaining ancestor."""
    roots: list[ForkNode] = []
    nodes: dict[str, ForkNode] = {}
    for info in journal.fork_tree(session):
        first = last = None
        with suppress(DamagedSession):  # it stays listed, and reports the damage when it is opened
            first = first_fork(journal, info)
            last = journal.event(info.session, journal.last_seq(info.session))
        node = nodes[info.session] = ForkNode(info, first, last if isinstance(last, events.RunEnd) else None)
        ancestors = [nodes[one] for one in journal.ancestors(info.session) if one in nodes][:MAX_DEPTH]
        (ancestors[-1].children if ancestors else roots).append(node)
    return roots


def deleted_ancestors(journal: Journal, session: str) -> set[str]:
    """A fork still reads their events, but they have no page to link to."""
    return {ancestor for ancestor in journal.ancestors(session) if not journal.exists(ancestor)}
