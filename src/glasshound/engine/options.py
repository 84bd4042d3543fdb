"""The options that a front end opens a session with, and the past session and folder that they select."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Constraints, RunStart
from glasshound.core.files import expand_user
from glasshound.core.i18n import LocalizedMessage
from glasshound.core.messages import PromptSection
from glasshound.engine.pending_fork import PendingFork
from glasshound.journal.queries import events_of
from glasshound.journal.store import Journal, SessionInfo

if TYPE_CHECKING:
    from glasshound.extensions.skills.invocation import Invocation

TASK_PREFIX = "glasshound-task-"  # of the temporary folder in which a batch runs a task


@dataclass(frozen=True)
class SessionOptions:
    folder: Path | None = None  # by default a resumed session's own, or else the working folder
    resume: str | None = None  # the id or name of a session or a checkpoint
    latest: bool = False  # resume the folder's latest session
    model: str | None = None
    agent: str | None = None
    preferred_agent: str | None = None  # in place of the default agent, if it still exists
    harness: str | None = None  # by default a resumed session's own, or else the native one
    settings: Mapping[str, object] = field(default_factory=dict)  # for this run only
    constraints: Constraints = field(default_factory=Constraints)
    allow: Sequence[str] = ()  # rules for this run only; no fork, replay or resumed session gets them back
    add_dirs: Sequence[Path] = ()
    interactive: bool = False  # whether a person can answer approvals and questions
    use_approval_timeout: bool = False  # whether the wait for them ends at `approval_timeout`
    gone_folder: Path | None = None  # one that the user chose earlier, and that is no longer there
    fork: PendingFork | None = None  # makes the session a fork, whose first turn `run_fork` runs
    origin: Path | None = None  # the project that `folder` is a copy of, whose deny rules hold here too

    @cached_property
    def allow_rules(self) -> list[str]:
        """`allow`, in the form of `allow_rules.txt`."""
        if not self.allow:
            return []
        from glasshound.permissions.given_rules import as_allow_rules

        return [own for rule in self.allow for own in as_allow_rules(rule)]

    def check(self) -> None:
        """Raise for a rule or a schema that cannot be used. It needs no session, so nothing is left behind."""
        if self.allow_rules or self.constraints.deny:
            from glasshound.permissions.given_rules import as_restriction

            for rule in self.constraints.deny:
                as_restriction(rule, Path("/"))
        if (schema := self.constraints.output_schema) is not None:
            from glasshound.engine.output_schema import OutputSchema

            OutputSchema(schema)

    def find_session(self, journal: Journal) -> SessionInfo | None:
        if self.resume is not None:
            return journal.find(self.resume)
        if not self.latest:
            return None
        folder = self.folder_for(None)
        if not (found := journal.sessions(folder, limit=1)):
            raise GlasshoundError("journal.none_here", folder=folder)
        return found[0]

    def folder_for(self, past: SessionInfo | None) -> Path:
        """If the session's folder is gone, the working folder is used, but only so that the session can be viewed."""
        own = Path(past.folder) if past and Path(past.folder).is_dir() else Path()
        return existing_folder(self.folder or own)

    def lost_folder(self, journal: Journal, past: SessionInfo | None) -> LocalizedMessage | None:
        """Return why no turn can run until the user chooses a folder for the session, if that is so."""
        if self.gone_folder and not self.folder:
            return LocalizedMessage("resuming.folder_gone", {"path": str(self.gone_folder)})
        if self.folder or not past:
            return None
        if past.folder:
            is_gone = not Path(past.folder).is_dir()
            return LocalizedMessage("resuming.folder_gone", {"path": past.folder}) if is_gone else None
        # An imported session has no folder. It continues in the working folder, unless it came from a batch.
        folders = (Path(start.folder) for start in events_of(journal, past.session, RunStart))
        from_batch = any(part.startswith(TASK_PREFIX) for folder in folders for part in folder.parts)
        return LocalizedMessage("resuming.batch_folder_gone", {}) if from_batch else None


def existing_folder(path: Path, base: Path = Path()) -> Path:
    with suppress(OSError, RuntimeError):
        if (folder := (base / expand_user(path)).resolve(strict=True)).is_dir():
            return folder
    raise GlasshoundError("turn.no_folder", path=path)


@dataclass(frozen=True)
class Handover:
    """One turn goes to another agent, with its own model if it has one, or follows a skill or a Markdown command.

    The session keeps its agent and its model.
    """

    agent: str | None = None
    attached: tuple[PromptSection, ...] = ()
    invocation: "Invocation | None" = None


def typed_part(prompt: str, handover: Handover | None) -> str:
    """Return what the user wrote of a prompt. The files that a command's own text mentions need approval."""
    return handover.invocation.arguments if handover and handover.invocation else prompt
