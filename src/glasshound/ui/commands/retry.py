"""/retry: take back the last turn, and run its prompt again. /redo brings back what was taken.

`/retry continue` keeps the steps that the turn finished, and has the model go on from them.
"""

from collections.abc import Iterable

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Event, Fork, Parsed, Reminder, Rewind, RunStart, Steering
from glasshound.core.i18n import translate
from glasshound.engine.options import Handover
from glasshound.engine.session import Session
from glasshound.insight.rewind.plan import RewindRequest, preview, rewind
from glasshound.insight.rewind.restore import list_paths
from glasshound.journal.conversation import as_forked
from glasshound.journal.queries import events_of
from glasshound.ui.commands import custom
from glasshound.ui.commands.frontend import Choice, Frontend
from glasshound.ui.commands.rewind import choose_paths_to_keep, show_preview


async def run_slash(frontend: Frontend, argument: str) -> None:
    session, continues = frontend.session, argument.strip().lower() == "continue"
    if argument and not continues:
        raise GlasshoundError("commands.usage", usage="/retry [continue]")
    if session.unstarted and not continues:  # it failed before it was recorded, so there is nothing to take back
        frontend.send(*session.unstarted)
        return
    start = _start_to_retry(session)
    session.config.require_folder()
    session.config.open_model(session.model_name, session.settings)  # nothing is taken back if no turn could start
    prompt, handover = start.prompt, Handover(start.agent) if start.returns_to else None
    later = events_of(session.journal, session.id, Reminder, Steering, Parsed, after=start.seq)
    said = [event for event in later if event.turn == start.turn]
    reminders = {event.cause for event in said if isinstance(event, Reminder)}
    planned, is_rewound = "turn.plan_first" in reminders, start.turn in session.recorder.conversation.rewound
    if continues and not is_rewound and can_continue(start) and any(map(is_progress, said)):
        frontend.send(frontend.translate("retry.go_on"), planned and "turn.plan_approved" not in reminders, handover)
        return
    if start.invoked:  # its commands run again, under its rules
        outcome = await custom.run(session, start.invoked.name, start.invoked.arguments)
        if not (outcome and outcome.prompt):
            raise GlasshoundError("commands.unknown", name=start.invoked.name)
        prompt, handover = outcome.prompt, outcome.handover
    if not is_rewound:
        if not (request := await _request(frontend, start.turn or 0)):
            frontend.show_message("rewind.not_done")
            return
        rewind(session.history.recorder, request)
    if steering := [event.text for event in said if isinstance(event, Steering)]:
        frontend.show_message("retry.steering", text="\n".join(steering))
    session.attach_again(start)
    frontend.send(prompt, planned, handover)


def can_continue(start: RunStart) -> bool:
    """The rules of a skill or a Markdown command hold only for the turn that it starts."""
    return not start.invoked


def is_progress(event: Event) -> bool:
    """Whether taking back its turn would lose something that the model or the user wrote."""
    return isinstance(event, Steering) or (isinstance(event, Parsed) and bool(event.calls or event.reply.strip()))


def _start_to_retry(session: Session) -> RunStart:
    """Return the start of the last turn, or after a rewind that of the turn that it went back to."""
    starts: dict[int | None, RunStart] = {}
    turn = None
    for event in events_of(session.journal, session.id, RunStart, Fork, Rewind):
        if isinstance(event, RunStart):
            starts[turn := event.turn] = event
        elif isinstance(event, Fork):
            starts[turn := event.turn] = as_forked(starts[event.turn], event)
        elif isinstance(event, Rewind) and event.conversation:
            turn = next(reversed(starts)) if event.undoes else event.to_turn
    if turn not in starts:
        raise GlasshoundError("retry.nothing_yet")
    return starts[turn]


async def _request(frontend: Frontend, turn: int) -> RewindRequest | None:
    """If the turn changed files, the user decides what becomes of them. None means no retry."""
    session = frontend.session
    planned = preview(session.journal, session.id, RewindRequest(turn))
    calls = session.recorder.turn_calls
    changed = {step.path for step in planned.steps} or (calls.changed if planned.rewind.left else set())
    if not changed:
        return RewindRequest(turn, "conversation")
    show_preview(frontend, planned)
    answers = ("undo", "keep", "keep_some", "cancel") if planned.steps else ("keep", "cancel")
    choices = [Choice(answer, frontend.translate(f"retry.{answer}")) for answer in answers]
    match await frontend.choose(frontend.translate("retry.which"), choices):
        case "undo":
            return RewindRequest(turn)
        case "keep":
            return RewindRequest(turn, "conversation", note=_kept_note(session, changed))
        case "keep_some":
            kept = await choose_paths_to_keep(frontend, planned)
            return RewindRequest(turn, keep=tuple(kept), note=_kept_note(session, kept) if kept else "")
    return None


def _kept_note(session: Session, paths: Iterable[str]) -> str:
    return translate("retry.files_kept", session.settings.lang, paths=list_paths(sorted(paths)))
