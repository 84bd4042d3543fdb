"""`glasshound rewind`."""

import sys
from argparse import Namespace
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec

from glasshound.core.events import Event, Notice
from glasshound.core.i18n import translate
from glasshound.core.secrets import Secrets
from glasshound.engine.turn import recover_interrupted_turn
from glasshound.insight.rewind.plan import RewindRequest, is_complete, preview, rewind
from glasshound.journal.recorder import Recorder
from glasshound.journal.store import Journal
from glasshound.ui.commands.rewinding import described
from glasshound.ui.render.events import describe_event, printable
from glasshound.ui.render.tables import format_rows

INCOMPLETE = 3  # the exit status when some change could not be undone


def run(args: Namespace) -> int:
    def say(code: str, /, **data: Any) -> str:
        return translate(code, args.lang, **data)

    def tell(event: Event) -> None:
        if isinstance(event, Notice):
            print(printable(event.worded(args.lang)), file=sys.stderr)

    if args.redo and args.only:
        print(say("rewind.redo_whole"), file=sys.stderr)
        return 2
    with Journal() as journal:
        found = journal.find(args.session)
        session, base = found.session, Path.cwd() if Path.cwd().is_relative_to(found.folder) else Path(found.folder)
        wish = RewindRequest(args.turn, args.only, tuple(str(base / path) for path in args.kept_paths))
        if args.dry_run:
            seen = preview(journal, session, wish)
            text = "\n\n".join(filter(None, [seen.diff.rstrip("\n"), *map(format_rows, described(seen, say))]))
            print(msgspec.json.encode(seen).decode() if args.json else printable(text))
            return 0
        with closing(Recorder(journal, session, Secrets())) as recorder:
            recorder.listeners.append(tell)
            killed = any(one.goal and one.name == "rewind" for one in recorder.conversation.unfinished.snapshots)
            recover_interrupted_turn(recorder)
            if killed and args.redo:  # mending has taken it back
                return 0
            done = rewind(recorder, wish)
    headline, *rest = (describe_event(done, args.lang) or "").split("\n")
    lines = [headline, *(f"  {path}" for path in done.changed), *rest]
    print(msgspec.json.encode(done).decode() if args.json else printable("\n".join(lines)))
    return 0 if is_complete(done) else INCOMPLETE
