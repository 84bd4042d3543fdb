"""A session's state just before one of its steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from msgspec.structs import replace

from glasshound.core import events
from glasshound.core.errors import GlasshoundError
from glasshound.core.settings import Scope, settings_in
from glasshound.journal.conversation import Conversation
from glasshound.journal.store import Journal
from glasshound.models.catalog import Catalog

_RESTRICTIVE_SETTINGS = (("sandbox", "true"), ("disable_mcp", "true"))
_SKIPPED_EVENTS = (*events.STREAMED, events.Request, events.Context)


@dataclass
class StepState:
    conversation: Conversation
    start: events.RunStart
    seq: int  # of the last event before the step
    planning: bool  # whether the turn was still waiting for its plan to be approved


def state_before(journal: Journal, session: str, step: int) -> StepState:
    conversation, planning = Conversation(), False
    for event in journal.stored_events(session, skip=_SKIPPED_EVENTS):
        if isinstance(event, events.StepStart) and event.step == step and conversation.running:
            return StepState(conversation, safe_to_rerun(journal, conversation.running), event.seq - 1, planning)
        conversation.apply(event)
        match event:
            case events.RunStart() | events.Reminder(cause="turn.plan_approved"):
                planning = False
            case events.Reminder(cause="turn.plan_first"):
                planning = True
    raise GlasshoundError("fork.no_step", step=step, steps=conversation.step)


def step_tokens(journal: Journal, session: str, state: StepState) -> Sequence[events.Token]:
    """Only the step's last attempt counts."""
    tokens: list[events.Token] = []
    ends = events.Parsed | events.StepStart | events.RunEnd
    for event in takewhile(lambda event: not isinstance(event, ends), journal.stored_events(session, state.seq + 1)):
        if isinstance(event, events.Token):
            tokens.append(event)
        elif isinstance(event, events.Retry):
            tokens.clear()
    return tokens


def safe_to_rerun(journal: Journal, start: events.RunStart) -> events.RunStart:
    """An imported file is untrusted, so its turns run in the working folder, with harmless settings only."""
    if not journal.is_imported(start):
        return start
    settings = {
        key: text
        for key, text in start.settings.items()
        if key in settings_in(Scope.IMPORTED) or (key, text.lower()) in _RESTRICTIVE_SETTINGS
    }
    return replace(start, folder=str(Path.cwd()), settings=settings)


def require_known_model(journal: Journal, start: events.RunStart, named: object = None) -> None:
    """A model's name can be a path, a download or a container, so an imported one must be in the catalog."""
    if not journal.is_imported(start) or start.model == named:
        return
    if start.model not in (listed.name for listed in Catalog().listing()):
        raise GlasshoundError("export.choose_model", model=start.model[:200])
