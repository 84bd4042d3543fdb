"""/rewind, /undo and /redo, and the words of a preview, which `glasshound rewind` uses too."""

import shlex
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import cast, get_args

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import RunStart
from glasshound.insight.rewind.plan import Only, Preview, RewindRequest, Step, preview, rewind
from glasshound.journal.queries import events_of
from glasshound.ui.commands.frontend import Choice, Frontend

MOST_ROWS = 200
_USAGE = "/rewind [TURN] [files|conversation] [keep PATH…]"


async def run(frontend: Frontend, line: str) -> None:
    words, keep = _split(line)
    only = words.pop() if words and words[-1] in get_args(Only) else None
    if len(words) > 1 or not all(word.isdecimal() and len(word) < 10 for word in words):
        raise GlasshoundError("commands.usage", usage=_USAGE)
    turn = words[0] if words else await frontend.choose(frontend.translate("rewind.which_turn"), _turns(frontend))
    await _offer(frontend, RewindRequest(int(turn), cast(Only | None, only), keep))


async def undo(frontend: Frontend, _: str) -> None:
    await _offer(frontend, RewindRequest(int(_turns(frontend)[0].value)))


async def redo(frontend: Frontend, _: str) -> None:
    await _offer(frontend, RewindRequest(None))


def described(seen: Preview, say: Callable[..., str]) -> Iterator[list[tuple[str, ...]]]:
    """Tables; a paragraph is a table of one cell."""
    event = seen.rewind
    what = "both" if event.conversation and event.files else "files" if event.files else "conversation"
    yield [(say("rewind.would_take_back" if event.undoes else f"rewind.would_{what}", turn=event.to_turn),)]
    if rows := [(say(f"rewind.{step.action}"), step.path, _mark(step, say)) for step in seen.steps[:MOST_ROWS]]:
        yield [*rows, *([("…", f"+{len(seen.steps) - MOST_ROWS}", "")] if len(seen.steps) > MOST_ROWS else [])]
        if any(step.maybe_yours for step in seen.steps):
            yield [(say("rewind.maybe_yours_means"),)]
    elif event.files:
        yield [(say("rewind.no_changes"),)]
    if event.left:
        yield [(say(phrase.code, **phrase.data),) for phrase in event.left]


def _mark(step: Step, say: Callable[..., str]) -> str:
    return say("rewind.maybe_yours") if step.maybe_yours else ""


def _split(line: str) -> tuple[list[str], tuple[str, ...]]:
    """The words before `keep`, and the paths after it."""
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise GlasshoundError("commands.usage", usage=_USAGE) from error
    lower = [word.lower() for word in words]
    end = lower.index("keep") if "keep" in lower[:-1] else len(words)
    return lower[:end], tuple(words[end + 1 :])


async def _offer(frontend: Frontend, wish: RewindRequest) -> None:
    session = frontend.session
    while True:
        seen = preview(session.journal, session.id, wish)
        answer = await _ask(frontend, seen)
        if answer != "keep":
            break
        steps = sorted(seen.steps, key=lambda step: not step.maybe_yours)
        choices = [Choice(step.path, step.path, _mark(step, frontend.translate)) for step in steps]
        wish = replace(
            wish, keep=(*wish.keep, *await frontend.choose_many(frontend.translate("rewind.which_to_keep"), choices))
        )
    if answer == "yes":
        rewind(session.history.recorder, wish)
    else:
        frontend.show_message("rewind.not_done")


async def _ask(frontend: Frontend, seen: Preview) -> str:
    if seen.diff:
        frontend.diff(frontend.session.secrets.mask(seen.diff))
    for table in described(seen, frontend.translate):
        frontend.table(table)
    answers = ("yes", "no", "keep") if seen.steps else ("yes", "no")
    choices = [Choice(answer, frontend.translate(f"rewind.{answer}")) for answer in answers]
    return await frontend.choose(frontend.translate("rewind.go_on"), choices, "yes")


def _turns(frontend: Frontend) -> list[Choice]:
    """Those still in the conversation, the latest first."""
    session = frontend.session
    starts = events_of(session.journal, session.id, RunStart)
    rewound = set(session.recorder.conversation.rewound)
    choices = [
        Choice(str(start.turn), f"{start.turn}  {' '.join(start.prompt[:200].split())}")
        for start in starts
        if start.turn not in rewound
    ]
    if not choices:
        raise GlasshoundError("rewind.nothing_yet")
    return choices[::-1]
