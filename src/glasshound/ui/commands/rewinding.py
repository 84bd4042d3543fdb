"""/rewind, /undo and /redo, and the words of a preview, which `glasshound rewind` uses too."""

from collections.abc import Callable, Iterator
from typing import cast, get_args

from glasshound.core.events import RunStart
from glasshound.core.words import GlasshoundError
from glasshound.insight.rewind import Only, Preview, Wish, preview, rewind
from glasshound.insight.sifting import events_of
from glasshound.ui.commands.face import Choice, Face

MOST_ROWS = 200


async def run(face: Face, line: str) -> None:
    words = line.lower().split()
    only = words.pop() if words and words[-1] in get_args(Only) else None
    if len(words) > 1 or not all(word.isdecimal() and len(word) < 10 for word in words):
        raise GlasshoundError("commands.usage", usage="/rewind [TURN] [files|conversation]")
    turn = words[0] if words else await face.choose(face.word("rewind.which_turn"), _turns(face))
    await _offer(face, Wish(int(turn), cast(Only | None, only)))


async def undo(face: Face, _: str) -> None:
    await _offer(face, Wish(int(_turns(face)[0].value)))


async def redo(face: Face, _: str) -> None:
    await _offer(face, Wish(None))


def described(seen: Preview, say: Callable[..., str]) -> Iterator[list[tuple[str, ...]]]:
    """Tables; a paragraph is a table of one cell."""
    event = seen.rewind
    what = "both" if event.conversation and event.files else "files" if event.files else "conversation"
    yield [(say("rewind.would_take_back" if event.undoes else f"rewind.would_{what}", turn=event.to_turn),)]
    if rows := [(say(f"rewind.{step.action}"), step.path) for step in seen.steps[:MOST_ROWS]]:
        yield [*rows, *([("…", f"+{len(seen.steps) - MOST_ROWS}")] if len(seen.steps) > MOST_ROWS else [])]
    elif event.files:
        yield [(say("rewind.no_changes"),)]
    if event.left:
        yield [(say(phrase.code, **phrase.data),) for phrase in event.left]


async def _offer(face: Face, wish: Wish) -> None:
    session = face.session
    seen = preview(session.journal, session.id, wish)
    if seen.diff:
        face.diff(session.secrets.mask(seen.diff))
    for table in described(seen, face.word):
        face.table(table)
    choices = [Choice("yes", face.word("rewind.yes")), Choice("no", face.word("rewind.no"))]
    if await face.choose(face.word("rewind.go_on"), choices, "yes") == "yes":
        rewind(session.history.recorder, wish)
    else:
        face.say("rewind.not_done")


def _turns(face: Face) -> list[Choice]:
    """Those still in the conversation, the latest first."""
    session = face.session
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
