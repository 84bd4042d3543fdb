"""`glasshound rewind`, /rewind, /undo, /revert and /redo: take back turns, or the changes to one file."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import cast, get_args

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Event, Notice, RunStart
from glasshound.core.i18n import Lang, translate
from glasshound.core.secrets import Secrets
from glasshound.engine.turn import recover_interrupted_turn
from glasshound.insight.rewind.plan import FileAction, Preview, RewindRequest, RewindScope, is_complete, preview, rewind
from glasshound.journal.queries import events_of
from glasshound.journal.recorder import Recorder
from glasshound.journal.store import Journal
from glasshound.ui.commands.console import print_json, print_stderr
from glasshound.ui.commands.flags import CliHandler, Flags
from glasshound.ui.commands.frontend import Choice, Frontend, split_words
from glasshound.ui.render.events import describe_event, printable
from glasshound.ui.render.tables import format_rows

MAX_ROWS = 200
EXIT_INCOMPLETE = 3  # some change could not be undone
_USAGE = "/rewind [TURN] [files|conversation] [keep PATH…]"
_REVERT_USAGE, _REDO_USAGE = "/revert PATH [TURN]", "/redo [PATH]"


def define_cli(flags: Flags) -> CliHandler:
    flags.add("session", metavar="SESSION")
    target = flags.one_of()
    target.add("--turn", type=int, metavar="N")
    target.add("--redo", action="store_true")
    flags.add("--only", type=str.lower, choices=["files", "conversation"])
    flags.add("--keep", dest="kept_paths", action="append", default=[], metavar="PATH")
    flags.add("--dry-run", action="store_true")
    flags.shared("--json", "--lang")
    return _run_cli


def _run_cli(args: Namespace) -> int:
    def print_notice(event: Event) -> None:
        if isinstance(event, Notice):
            print_stderr(event.worded(args.lang))

    if args.redo and args.only:
        print_stderr(translate("rewind.redo_whole", args.lang))
        return 2
    with Journal() as journal:
        info = journal.find(args.session)
        base = Path.cwd() if Path.cwd().is_relative_to(info.folder) else Path(info.folder)
        request = RewindRequest(args.turn, args.only, tuple(str(base / path) for path in args.kept_paths))
        if args.dry_run:
            planned = preview(journal, info.session, request)
            parts = [planned.diff.rstrip("\n"), *map(format_rows, _preview_tables(planned, args.lang))]
            print_json(planned) if args.json else print(printable("\n\n".join(filter(None, parts))))
            return 0
        with closing(Recorder(journal, info.session, Secrets())) as recorder:
            recorder.listeners.append(print_notice)
            was_killed = any(one.goal and one.name == "rewind" for one in recorder.conversation.unfinished.snapshots)
            recover_interrupted_turn(recorder)
            if was_killed and args.redo:  # recovery has already taken that rewind back
                return 0
            done = rewind(recorder, request)
    headline, *rest = (describe_event(done, args.lang) or "").split("\n")
    lines = [headline, *(f"  {path}" for path in done.changed), *rest]
    print_json(done) if args.json else print(printable("\n".join(lines)))
    return 0 if is_complete(done) else EXIT_INCOMPLETE


def complete(*_: object) -> list[str]:
    return ["files", "conversation", "keep"]


async def run_slash(frontend: Frontend, line: str) -> None:
    typed = split_words(line, "commands.usage", usage=_USAGE)
    words = [word.lower() for word in typed]
    end = words.index("keep") if "keep" in words[:-1] else len(words)
    words, keep = words[:end], tuple(typed[end + 1 :])
    only = words.pop() if words and words[-1] in get_args(RewindScope) else None
    if len(words) > 1 or not all(word.isdecimal() and len(word) < 10 for word in words):
        raise GlasshoundError("commands.usage", usage=_USAGE)
    title = frontend.translate("rewind.which_turn")
    turn = words[0] if words else await frontend.choose(title, _turn_choices(frontend))
    await _confirm_and_rewind(frontend, RewindRequest(int(turn), cast(RewindScope | None, only), keep))


async def undo(frontend: Frontend, _: str) -> None:
    await _confirm_and_rewind(frontend, RewindRequest(int(_turn_choices(frontend)[0].value)))


async def redo(frontend: Frontend, line: str) -> None:
    if len(words := split_words(line, "commands.usage", usage=_REDO_USAGE)) > 1:
        raise GlasshoundError("commands.usage", usage=_REDO_USAGE)
    await _confirm_and_rewind(frontend, RewindRequest(None, path="".join(words)))


async def revert(frontend: Frontend, line: str) -> None:
    match split_words(line, "commands.usage", usage=_REVERT_USAGE):
        case [path] if path:
            await _confirm_and_rewind(frontend, RewindRequest(0, path=path))
        case [path, turn] if path and turn.isdecimal() and len(turn) < 10:
            await _confirm_and_rewind(frontend, RewindRequest(int(turn), path=path))
        case _:
            raise GlasshoundError("commands.usage", usage=_REVERT_USAGE)


def _preview_tables(planned: Preview, lang: Lang) -> Iterator[list[tuple[str, ...]]]:
    """Yield the preview as tables, where a paragraph is a table of one cell."""
    event, steps = planned.rewind, planned.steps
    what = "both" if event.conversation and event.files else "files" if event.files else "conversation"
    code = "rewind.would_take_back" if event.undoes else f"rewind.would_{what}"
    if event.path:
        code = "changes.would_undo" if event.undoes else f"changes.would_{'turn' if event.to_turn else 'session'}"
    yield [(translate(code, lang, turn=event.to_turn, path=event.path),)]
    if steps:
        rows = [(translate(f"rewind.{step.action}", lang), step.path, _mark(step, lang)) for step in steps[:MAX_ROWS]]
        yield [*rows, *([("…", f"+{len(steps) - MAX_ROWS}", "")] if len(steps) > MAX_ROWS else [])]
        if event.path:
            merged = any(step.action == "merge" for step in steps)
            yield [(translate("changes.would_merge" if merged else "changes.would_save", lang),)]
        elif any(step.maybe_yours for step in steps):
            yield [(translate("rewind.maybe_yours_means", lang),)]
    elif event.files:
        yield [(translate("rewind.no_changes", lang),)]
    if event.left:
        yield [(message.worded(lang),) for message in event.left]


def _mark(step: FileAction, lang: Lang) -> str:
    return translate("rewind.maybe_yours", lang) if step.maybe_yours else ""


def show_preview(frontend: Frontend, planned: Preview) -> None:
    if planned.diff:
        frontend.diff(frontend.session.secrets.mask(planned.diff))
    for table in _preview_tables(planned, frontend.session.settings.lang):
        frontend.table(table)


async def choose_paths_to_keep(frontend: Frontend, planned: Preview) -> list[str]:
    steps = sorted(planned.steps, key=lambda step: not step.maybe_yours)
    files = [Choice(step.path, step.path, _mark(step, frontend.session.settings.lang)) for step in steps]
    return await frontend.choose_many(frontend.translate("rewind.which_to_keep"), files)


async def _confirm_and_rewind(frontend: Frontend, request: RewindRequest) -> None:
    session = frontend.session
    planned = preview(session.journal, session.id, request)
    if planned.rewind.path:
        await _confirm_and_revert(frontend, request, planned)
        return
    show_preview(frontend, planned)
    answers = ("yes", "no", "keep") if planned.steps else ("yes", "no")
    choices = [Choice(answer, frontend.translate(f"rewind.{answer}")) for answer in answers]
    match await frontend.choose(frontend.translate("rewind.go_on"), choices, "yes"):
        case "yes":
            rewind(session.history.recorder, request)
        case "keep":
            keep = await choose_paths_to_keep(frontend, planned)
            await _confirm_and_rewind(frontend, replace(request, keep=(*request.keep, *keep)))
        case _:
            frontend.show_message("rewind.not_done")


async def _confirm_and_revert(frontend: Frontend, request: RewindRequest, planned: Preview) -> None:
    """If a later change conflicts, the user may give that up. The safe answer is then the one that Enter gives."""
    session, event = frontend.session, planned.rewind
    if any(note.code == "rewind.left_conflict" for note in event.left):
        forced = replace(request, overwrite=True)
        if (overwriting := preview(session.journal, session.id, forced)).steps:
            request, planned = forced, overwriting
    if not (planned.steps or event.undoes):
        notes = " ".join(note.worded(session.settings.lang) for note in event.left)
        raise GlasshoundError("changes.not_reverted" if notes else "changes.nothing", path=event.path, cause=notes)
    show_preview(frontend, planned)
    question, yes = ("changes.conflict", "changes.overwrite") if request.overwrite else ("rewind.go_on", "rewind.yes")
    choices = [Choice("yes", frontend.translate(yes)), Choice("no", frontend.translate("rewind.no"))]
    if await frontend.choose(frontend.translate(question), choices, "no" if request.overwrite else "yes") == "yes":
        rewind(session.history.recorder, request)
    else:
        frontend.show_message("rewind.not_done")


def _turn_choices(frontend: Frontend) -> list[Choice]:
    """Return the turns that are still in the conversation, the latest first."""
    session = frontend.session
    rewound = set(session.recorder.conversation.rewound)
    starts = [start for start in events_of(session.journal, session.id, RunStart) if start.turn not in rewound]
    if not starts:
        raise GlasshoundError("rewind.nothing_yet")
    return [Choice(str(start.turn), f"{start.turn}  {' '.join(start.prompt[:200].split())}") for start in starts[::-1]]
