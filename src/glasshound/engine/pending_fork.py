"""A fork that has yet to begin: where it leaves its ancestor, and what it changes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from glasshound.core.events import Fork
from glasshound.core.i18n import LocalizedMessage
from glasshound.core.plugins.registry import Notify
from glasshound.engine.attachments import mentioned_files, mentioned_paths, read_attachments
from glasshound.engine.turn import Turn
from glasshound.models.base import ForcedPrefix
from glasshound.tools.files.access import display_path


@dataclass(frozen=True)
class PendingFork:
    seq: int  # the last event that it shares
    event: Fork  # its first event, which `first_event` completes
    forced_prefix: ForcedPrefix | None = None
    planning: bool = False  # whether the turn was still waiting for its plan to be approved
    notes: Sequence[LocalizedMessage] = ()
    abandon: Callable[[], None] | None = None  # removes what was created for it, if it never begins

    def first_event(self, turn: Turn, settings: dict[str, str], notify: Notify) -> Fork:
        """Complete the event with the turn's folder and settings, and the files that a new prompt mentions with `@`.

        A file that only the old prompt names is dropped, and one that only the new prompt names is read. The rest
        stay as they were recorded.
        """
        folder, mode, sandbox = str(turn.folder), turn.settings.mode, turn.settings.sandbox
        event = msgspec.structs.replace(self.event, folder=folder, mode=mode, sandbox=sandbox, settings=settings)
        event.constraints = turn.recorded_constraints
        if (prompt := event.prompt) is None:
            return event
        ctx, start = turn.tool_context, turn.start
        old_ctx = replace(ctx, folder=Path(start.folder))
        before = mentioned_paths(start.prompt, old_ctx)
        gone = before - mentioned_paths(prompt, old_ctx)
        gone_sources = {display_path(old_ctx, path) for path in gone}
        attached = [section for section in start.attached if section.source not in gone_sources]
        media = list(start.media)
        for path in gone:  # only a name is recorded, and mentioned files come after those attached by hand
            if indexes := [index for index, one in enumerate(media) if one.name == path.name]:
                del media[indexes[-1]]
        new = [file for file in mentioned_files(prompt, ctx) if old_ctx.resolve(str(file)) not in before]
        texts, new_media = read_attachments(new, turn, notify)
        new_sources = {section.source for section in texts}  # one that was attached by hand is not sent twice
        files = (*(section for section in attached if section.source not in new_sources), *texts)
        all_media = (*media, *(one for one in new_media if one not in media))
        if (files, all_media) == (start.attached, start.media):
            return event
        return msgspec.structs.replace(event, attached=files, media=all_media)
