"""Going another way from any step or token, in a new session that shares the old one's history."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from glasshound.core import events
from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import LocalizedMessage, translate
from glasshound.core.messages import ForcedPrefix, ToolMessage
from glasshound.core.secrets import Secrets
from glasshound.core.settings import inheritable_settings, load_settings
from glasshound.core.worktrees import Worktree
from glasshound.engine.options import SessionOptions
from glasshound.engine.pending_fork import PendingFork
from glasshound.engine.session import MAX_PROMPT
from glasshound.engine.tool_calls import MAX_OBSERVATION
from glasshound.extensions.extensions import Extensions
from glasshound.insight.rewind.worktree import make_worktree
from glasshound.insight.step_state import StepState, require_known_model, state_before, step_tokens
from glasshound.journal.store import Journal
from glasshound.models.catalog import Catalog
from glasshound.models.local.model import LocalModel

MAX_GIVEN = 10_000  # characters typed in a token's place
LATEST = ""  # as a key of `Change.results`: the last result before the step


@dataclass(frozen=True)
class ForkRequest:
    step: int
    prompt: str | None = None  # in place of the turn's
    results: Mapping[str, str] = field(default_factory=dict)  # by call id
    token: int | None = None  # the first that is not kept, from 1
    text: str | None = None  # what stands in its place,
    token_id: int | None = None  # or one of its candidates
    reload: bool = False  # use today's rules, skills and plugins' texts
    worktree: Path | None = None  # a name, or a path outside the project


def fork(options: SessionOptions, session: str, change: ForkRequest) -> SessionOptions:
    """The options of a Session whose `run_fork` runs the fork. What can be refused is, before anything is made."""
    with Journal() as journal:
        ancestor = journal.find(session).session
        moment = state_before(journal, ancestor, change.step)
        start, results = moment.start, _results(moment, change)
        if start.harness != "native":
            raise GlasshoundError("fork.other_harness", harness=start.harness)
        if change.prompt is not None and not 0 < len(change.prompt.strip()) <= MAX_PROMPT:
            code = "turn.prompt_too_long" if change.prompt.strip() else "turn.empty_prompt"
            raise GlasshoundError(code, limit=MAX_PROMPT)
        if not options.model:
            require_known_model(journal, start)
        model, agent = options.model or start.model, options.agent or start.agent
        settings = {**inheritable_settings(start.settings), **options.settings}
        folder = options.folder or Path(start.folder)
        if not (folder.is_dir() or change.worktree):
            raise GlasshoundError("fork.folder_gone", path=folder)
        opening = _opening(journal, ancestor, moment, change, model)
        _check(agent, model, folder, settings, needs_tokens=opening is not None)
        notes = [LocalizedMessage("fork.todays_files", {"folder": str(folder)})]
        abandon = None
        if change.worktree:
            worktree = Worktree.planned(folder, change.worktree)
            missing = make_worktree(journal, ancestor, moment.seq, worktree)
            folder, notes = worktree.folder, [*_about(worktree, change.step), *missing]
            abandon = partial(worktree.discard_if_unused, filled_at=time.time())
    text = change.text if opening is None or opening.id is None else opening.text
    event = events.Fork(
        *(ancestor, change.step, agent, model, str(folder), start.mode),
        prompt=change.prompt,
        results=results,
        token=change.token,
        text=text,
        reload=change.reload or agent != start.agent,
    )
    branch = PendingFork(moment.seq, event, opening, moment.planning, notes, abandon)
    fresh = replace(options, resume=None, latest=False, harness="native")
    return replace(fresh, folder=folder, model=model, agent=agent, settings=settings, fork=branch)


def _about(worktree: Worktree, step: int) -> list[LocalizedMessage]:
    where = LocalizedMessage("fork.worktree", {"folder": str(worktree.folder), "step": step})
    code = "fork.worktree_on_branch" if worktree.branch else "fork.worktree_is_copy"
    return [where, LocalizedMessage(code, {"branch": worktree.branch, "command": worktree.removal})]


def _results(moment: StepState, change: ForkRequest) -> dict[str, str]:
    known = [message.call_id for message in moment.conversation.messages if isinstance(message, ToolMessage)]
    results = {}
    for typed, text in change.results.items():
        if not known:
            raise GlasshoundError("fork.no_results", step=change.step)
        if (call_id := typed.strip() or known[-1]) not in known:
            raise GlasshoundError("fork.no_call", call=call_id[:100], step=change.step, known=", ".join(known[-5:]))
        if len(text) > MAX_OBSERVATION:
            raise GlasshoundError("fork.too_long", limit=MAX_OBSERVATION)
        results[call_id] = text or translate("calls.no_output", moment.start.lang)  # providers refuse an empty one
    return results


def _opening(journal: Journal, session: str, moment: StepState, change: ForkRequest, model: str) -> ForcedPrefix | None:
    if change.token is None:
        if change.text is not None or change.token_id is not None:
            raise GlasshoundError("fork.text_without_token")
        return None
    tokens = step_tokens(journal, session, moment)
    if not tokens:
        raise GlasshoundError("fork.no_tokens", step=change.step)
    if not 1 <= change.token <= len(tokens):
        raise GlasshoundError("fork.no_token", token=change.token, step=change.step, tokens=len(tokens))
    *kept, replaced = tokens[: change.token]
    text = change.text or ""
    if len(text) > MAX_GIVEN:
        raise GlasshoundError("fork.too_long", limit=MAX_GIVEN)
    if change.token_id is not None:
        candidates = {replaced.id: replaced.text} | {candidate.id: candidate.text for candidate in replaced.top}
        if change.token_id not in candidates:
            raise GlasshoundError("fork.no_candidate", id=change.token_id, token=change.token)
        text = candidates[change.token_id]
    same_prompt = change.prompt is None and not (change.results or change.reload or change.worktree)
    return ForcedPrefix(kept, replaced, text, change.token_id, measured=same_prompt and model == moment.start.model)


def _check(agent: str, name: str, folder: Path, overrides: Mapping[str, object], needs_tokens: bool) -> None:
    settings, _ = load_settings(folder)
    for key, value in overrides.items():
        settings = settings.changed(key, value)
    extensions = Extensions.without_session(folder)
    extensions.agent(agent)
    model = Catalog(extensions.hooks).open(name, settings, Secrets())
    if needs_tokens and not isinstance(model, LocalModel):
        raise GlasshoundError("fork.not_local", model=name)
