"""Forking: a new session that shares an old one's history up to a step or token, and continues differently."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from glasshound.core import events
from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import LocalizedMessage, translate
from glasshound.core.messages import ToolMessage
from glasshound.core.secrets import Secrets
from glasshound.core.settings import inheritable_settings, load_settings
from glasshound.core.worktrees import Worktree
from glasshound.engine.constraints import inherited_constraints
from glasshound.engine.options import SessionOptions
from glasshound.engine.pending_fork import PendingFork
from glasshound.engine.session import MAX_PROMPT
from glasshound.engine.tool_calls import MAX_OBSERVATION
from glasshound.extensions.extensions import Extensions
from glasshound.insight.rewind.worktree import make_worktree
from glasshound.insight.step_state import StepState, require_known_model, state_before, step_tokens
from glasshound.journal.store import Journal
from glasshound.models.base import ForcedPrefix
from glasshound.models.catalog import Catalog
from glasshound.models.local.model import LocalModel

MAX_GIVEN = 10_000  # characters typed in a token's place
LATEST = ""  # as a key of `ForkRequest.results`: the last result before the step


@dataclass(frozen=True)
class ForkRequest:
    step: int
    prompt: str | None = None  # replaces the turn's
    results: Mapping[str, str] = field(default_factory=dict)  # by call id
    token: int | None = None  # the first token to replace, from 1
    text: str | None = None  # its replacement,
    token_id: int | None = None  # or the id of one of its candidates
    reload: bool = False  # rebuild the system prompt from the current files
    worktree: Path | None = None  # a name, or a path outside the project
    moved_to: Path | None = None  # the session's folder today, which is used if the turn's is gone


def fork(options: SessionOptions, session: str, request: ForkRequest) -> SessionOptions:
    """Return options for a Session whose `run_fork` runs the fork. All checks come before anything is created."""
    with Journal() as journal:
        ancestor = journal.find(session).session
        state = state_before(journal, ancestor, request.step)
        start, results = state.start, _results(state, request)
        if start.harness != "native":
            raise GlasshoundError("fork.other_harness", harness=start.harness)
        if request.prompt is not None and not 0 < len(request.prompt.strip()) <= MAX_PROMPT:
            code = "turn.prompt_too_long" if request.prompt.strip() else "turn.empty_prompt"
            raise GlasshoundError(code, limit=MAX_PROMPT)
        if not options.model:
            require_known_model(journal, start)
        model, agent = options.model or start.model, options.agent or start.agent
        settings = {**inheritable_settings(start.settings), **options.settings}
        options = replace(options, constraints=inherited_constraints(start, options.constraints))
        options.check()
        folder = options.folder or Path(start.folder)
        if not (folder.is_dir() or request.worktree):
            folder = request.moved_to or folder
        if not (folder.is_dir() or request.worktree):
            raise GlasshoundError("fork.folder_gone", path=folder)
        prefix = _prefix(journal, ancestor, state, request, model)
        _check(agent, model, folder, settings, needs_tokens=prefix is not None)
        notes = [LocalizedMessage("fork.todays_files", {"folder": str(folder)})]
        abandon = None
        if request.worktree:
            worktree = Worktree.planned(folder, request.worktree)
            missing = make_worktree(journal, ancestor, state.seq, worktree)
            folder, notes = worktree.folder, [*_worktree_notes(worktree, request.step), *missing]
            abandon = partial(worktree.discard_if_unused, filled_at=time.time())
    text = request.text if prefix is None or prefix.id is None else prefix.text
    returns_to = None
    if start.returns_to and not options.agent:  # the reviewer takes only the rest of this turn
        returns_to = start.returns_to[0], options.model or start.returns_to[1]
    event = events.Fork(
        ancestor=ancestor,
        at=request.step,
        agent=agent,
        model=model,
        folder=str(folder),
        mode=start.mode,
        prompt=request.prompt,
        results=results,
        token=request.token,
        text=text,
        reload=request.reload or agent != start.agent,
        returns_to=returns_to,
    )
    pending = PendingFork(state.seq, event, prefix, planning=state.planning, notes=notes, abandon=abandon)
    options = replace(options, resume=None, latest=False, harness="native", fork=pending)
    agent, model = returns_to or (agent, model)
    return replace(options, folder=folder, model=model, agent=agent, settings=settings)


def _worktree_notes(worktree: Worktree, step: int) -> list[LocalizedMessage]:
    where = LocalizedMessage("fork.worktree", {"folder": str(worktree.folder), "step": step})
    code = "fork.worktree_on_branch" if worktree.branch else "fork.worktree_is_copy"
    return [where, LocalizedMessage(code, {"branch": worktree.branch, "command": worktree.removal})]


def _results(state: StepState, request: ForkRequest) -> dict[str, str]:
    known = [message.call_id for message in state.conversation.messages if isinstance(message, ToolMessage)]
    results = {}
    for typed, text in request.results.items():
        if not known:
            raise GlasshoundError("fork.no_results", step=request.step)
        if (call_id := typed.strip() or known[-1]) not in known:
            raise GlasshoundError("fork.no_call", call=call_id[:100], step=request.step, known=", ".join(known[-5:]))
        if len(text) > MAX_OBSERVATION:
            raise GlasshoundError("fork.too_long", limit=MAX_OBSERVATION)
        results[call_id] = text or translate("calls.no_output", state.start.lang)  # providers refuse an empty one
    return results


def _prefix(journal: Journal, session: str, state: StepState, request: ForkRequest, model: str) -> ForcedPrefix | None:
    if request.token is None:
        if request.text is not None or request.token_id is not None:
            raise GlasshoundError("fork.text_without_token")
        return None
    tokens = step_tokens(journal, session, state)
    if not tokens:
        raise GlasshoundError("fork.no_tokens", step=request.step)
    if not 1 <= request.token <= len(tokens):
        raise GlasshoundError("fork.no_token", token=request.token, step=request.step, tokens=len(tokens))
    *kept, replaced = tokens[: request.token]
    text = request.text or ""
    if len(text) > MAX_GIVEN:
        raise GlasshoundError("fork.too_long", limit=MAX_GIVEN)
    if request.token_id is not None:
        candidates = {replaced.id: replaced.text} | {candidate.id: candidate.text for candidate in replaced.top}
        if request.token_id not in candidates:
            raise GlasshoundError("fork.no_candidate", id=request.token_id, token=request.token)
        text = candidates[request.token_id]
    same_prompt = request.prompt is None and not (request.results or request.reload or request.worktree)
    return ForcedPrefix(kept, replaced, text, request.token_id, measured=same_prompt and model == state.start.model)


def _check(agent: str, name: str, folder: Path, overrides: Mapping[str, object], needs_tokens: bool) -> None:
    settings, _ = load_settings(folder)
    for key, value in overrides.items():
        settings = settings.changed(key, value)
    extensions = Extensions.without_session(folder)
    extensions.agent(agent)
    model = Catalog(extensions.hooks).open(name, settings, Secrets())
    if needs_tokens and not isinstance(model, LocalModel):
        raise GlasshoundError("fork.not_local", model=name)
