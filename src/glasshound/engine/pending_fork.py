"""A fork that has yet to begin: where it leaves its ancestor, and what it changes."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from glasshound.core.events import Fork, RunStart
from glasshound.core.i18n import LocalizedMessage
from glasshound.core.messages import ForcedPrefix
from glasshound.engine.attachments import Tell, read_attachments
from glasshound.engine.mentions import mentioned_files, mentioned_paths
from glasshound.engine.turn import Turn
from glasshound.journal.store import Journal
from glasshound.tools.files.access import display_path


@dataclass(frozen=True)
class PendingFork:
    seq: int  # the last event that it shares
    event: Fork  # its own first event, without what only its session knows
    opening: ForcedPrefix | None = None
    planning: bool = False  # whether the turn was still waiting for its plan to be approved
    notes: Sequence[LocalizedMessage] = ()
    abandon: Callable[[], None] | None = None  # takes back what was made for it, if it never begins

    def lend_data(self, journal: Journal, session: str) -> None:
        """The shared history may speak of attachments that the sandbox finds in its session's folder."""
        if (data := journal.spill(self.event.ancestor) / "data").is_dir():
            journal.spill(session).mkdir(mode=0o700, parents=True, exist_ok=True)
            shutil.copytree(data, journal.spill(session) / "data", symlinks=True)

    def event_for(self, turn: Turn, start: RunStart, tell: Tell) -> Fork:
        """Its first event, with the files that follow from the new prompt's `@` mentions.

        A file that only the old prompt names goes, and one that only the new prompt names is read now. The rest stay
        as they were recorded.
        """
        if (prompt := self.event.prompt) is None:
            return self.event
        ctx, then = turn.tool_context, replace(turn.tool_context, folder=Path(start.folder))
        before = mentioned_paths(start.prompt, then)
        gone = before - mentioned_paths(prompt, then)
        gone_sources = {display_path(then, path) for path in gone}
        attached = [piece for piece in start.attached if piece.source not in gone_sources]
        media = list(start.media)
        for path in gone:  # only a name is recorded, and mentioned files come after those attached by hand
            if places := [place for place, one in enumerate(media) if one.name == path.name]:
                del media[places[-1]]
        new = [file for file in mentioned_files(prompt, ctx) if then.resolve(str(file)) not in before]
        has_python = bool(turn.toolbox.get("run_python"))
        texts, recordings = read_attachments(new, ctx, turn.recorder, turn.requests.model, tell, has_python)
        by_source = {piece.source for piece in texts}  # one that was attached by hand is not sent twice
        files = (*(piece for piece in attached if piece.source not in by_source), *texts)
        all_media = (*media, *(one for one in recordings if one not in media))
        if (files, all_media) == (start.attached, start.media):
            return self.event
        return msgspec.structs.replace(self.event, attached=files, media=all_media)
