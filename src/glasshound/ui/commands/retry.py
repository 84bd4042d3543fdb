"""/retry: take back the last turn, and run its prompt again. /redo brings back what was taken."""

from collections.abc import Iterable

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Fork, Reminder, Rewind, RunStart, Steering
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


async def run_slash(frontend: Frontend, _: str) -> None:
    session = frontend.session
    if session.unstarted:  # it failed before it was recorded, so there is nothing to take back
        frontend.send(*session.unstarted)
        return
    start = _start_to_retry(session)
    session.config.require_folder()
    session.config.open_model(session.model_name, session.settings)  # nothing is taken back if no turn could start
    prompt, handover = start.prompt, Handover(start.agent) if start.returns_to else None
    if start.invoked:  # its commands run again, under its rules
        outcome = await custom.run(session, start.invoked.name, start.invoked.arguments)
        if not (outcome and outcome.prompt):
            raise GlasshoundError("commands.unknown", name=start.invoked.name)
        prompt, handover = outcome.prompt, outcome.handover
    later = events_of(session.journal, session.id, Reminder, Steering, after=start.seq)
    said = [event for event in later if event.turn == start.turn]
    if start.turn not in session.recorder.conversation.rewound:
        if not (request := await _request(frontend, start.turn or 0)):
            frontend.show_message("rewind.not_done")
            return
        rewind(session.history.recorder, request)
    if steering := [event.text for event in said if isinstance(event, Steering)]:
        frontend.show_message("retry.steering", text="\n".join(steering))
    session.attach_again(start)
    planned = any(isinstance(event, Reminder) and event.cause == "turn.plan_first" for event in said)
    frontend.send(prompt, planned, handover)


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
