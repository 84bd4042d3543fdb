"""The sidebar's list of sessions: what each is doing, which project it belongs to, and how it last ended."""

import zlib
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Literal

from glasshound.core import events
from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import Lang, translate
from glasshound.engine.options import TASK_PREFIX
from glasshound.journal.queries import events_of
from glasshound.journal.store import DamagedSession, Journal, SessionInfo, search_terms
from glasshound.ui.web.query import whole_number
from glasshound.ui.web.templating import macros

PAGE_SIZE = 50
MAX_WATCHED = 200  # of the latest sessions, whose locks are checked each second
MAX_EXCERPT = 120  # characters
IMPORTED, CHECKPOINTS = "imported", "checkpoints"  # any other filter is a folder

Activity = Literal["approval", "question", "running", "open"]
_TURN_EDGES = (events.RunStart, events.Fork, events.RunEnd)


@dataclass
class Project:
    label: str
    folders: list[str] = field(default_factory=list)
    sessions: int = 0


@dataclass
class SessionRow:
    info: SessionInfo
    activity: Activity | None = None
    ending: Literal["failed", "stopped", "damaged"] | None = None  # of the last turn, unless the model finished it
    changed: int = 0  # files, in the last turn
    excerpt: str = ""  # tells apart sessions of one title


def activity_of(journal: Journal, session: str) -> Activity | None:
    """Say what the process that holds a session is doing, whichever process that is."""
    if not journal.is_owned(session):
        return None
    with suppress(DamagedSession):
        last = journal.last_event(session, *_TURN_EDGES, events.StepStart)
        if last and not isinstance(last, events.RunEnd):
            return _awaited(journal, session, last.seq) or "running"
    return "open"


def _awaited(journal: Journal, session: str, after: int) -> Activity | None:
    asked: dict[str, Activity] = {}
    kinds = (events.ApprovalRequest, events.Question, events.Approval, events.ToolResult)
    for event in events_of(journal, session, *kinds, after=after):
        match event:
            case events.ApprovalRequest():
                asked[event.call_id] = "approval"
            case events.Question():
                asked[event.call_id] = "question"
            case events.Approval() | events.ToolResult():
                asked.pop(event.call_id, None)
    return next(iter(asked.values()), None)


def _activities(journal: Journal) -> dict[str, Activity]:
    latest = (info.session for info in journal.sessions(limit=MAX_WATCHED))
    return {session: activity for session in latest if (activity := activity_of(journal, session))}


def session_news(journal: Journal, shown: str, lang: Lang) -> str:
    """Draw the count of other sessions that wait for the user. Its version tells the page to fetch the list again."""
    activities = _activities(journal)
    waiting = sum(doing in ("approval", "question") for session, doing in activities.items() if session != shown)
    version = zlib.crc32(repr((journal.listing_version(), activities)).encode())
    title = ""
    with suppress(GlasshoundError):  # it is new, or deleted
        info = journal.find(shown)
        title = info.name or info.title or ""
    return str(macros(lang, "sessions.html").news(waiting, version, title))


def session_list(journal: Journal, lang: Lang, query: Mapping[str, str]) -> str:
    """Draw one page. Turns that wait or run come first, and then each project's sessions."""
    search, chosen, page = query.get("search", ""), query.get("project", ""), whole_number(query, "page")
    projects = _projects(journal, lang)
    chosen = chosen if chosen in (*projects, CHECKPOINTS) else ""  # a project's last session may have been deleted
    folders = projects[chosen].folders if chosen in projects else None
    offset = page * PAGE_SIZE
    found = journal.sessions(folders, search, PAGE_SIZE + 1, "only" if chosen == CHECKPOINTS else True, offset)
    if offset and not found:
        return session_list(journal, lang, {**query, "page": "0"})
    listed = {info.session: info for info in found[:PAGE_SIZE]}
    if not (search or chosen or offset):  # a long turn may have begun before all of these
        busy = (session for session, doing in _activities(journal).items() if doing != "open")
        listed |= {session: journal.find(session) for session in busy}
    groups: dict[str, list[SessionRow]] = {"waiting": [], "running": []}
    for row in (_row(journal, info, search_terms(search)) for info in listed.values()):
        group = {"approval": "waiting", "question": "waiting", "running": "running"}.get(row.activity or "")
        groups.setdefault(group or _project_key(row.info.folder), []).append(row)
    return str(
        macros(lang, "sessions.html").listing(
            groups={key: rows for key, rows in groups.items() if rows},
            projects=projects,
            labels={folder: project.label for project in projects.values() for folder in project.folders},
            chosen=chosen,
            shown=query.get("shown", ""),
            is_filtered=bool(search.strip() or chosen),
            page=page,
            span=(offset + 1, offset + min(len(found), PAGE_SIZE)),
            has_older=len(found) > PAGE_SIZE,
        )
    )


def _project_key(folder: str) -> str:
    """Each task of a batch has a temporary folder of its own, and its session is imported when it ends."""
    return folder if folder and TASK_PREFIX not in folder else IMPORTED


def _projects(journal: Journal, lang: Lang) -> dict[str, Project]:
    projects: dict[str, Project] = {}
    for folder, count in journal.folders().items():
        if (key := _project_key(folder)) not in projects:
            projects[key] = Project(PurePath(key).name or key)
        projects[key].folders.append(folder)
        projects[key].sessions += count
    namesakes = Counter(project.label for project in projects.values())
    for key, project in projects.items():
        if key == IMPORTED:
            project.label = translate("sessions.imported", lang)
        elif namesakes[project.label] > 1:
            project.label += f" · {PurePath(key).parent}"
    return projects


def _row(journal: Journal, info: SessionInfo, terms: list[str]) -> SessionRow:
    row = SessionRow(info, activity_of(journal, info.session))
    try:
        last = journal.last_event(info.session, *_TURN_EDGES)
        if isinstance(last, events.RunEnd):
            row.changed = len(last.changed or ())
            if last.stop_reason != "no_tool_call":
                row.ending = "failed" if last.stop_reason == "error" else "stopped"
        elif not row.activity:  # its process was killed
            row.ending = "stopped"
        row.excerpt = _match(journal, info, terms) or _last_words(journal, info, last)
    except DamagedSession:
        row.ending = "damaged"
    return row


def _last_words(journal: Journal, info: SessionInfo, last: events.Event | None) -> str:
    if isinstance(last, events.RunEnd) and last.reply.strip():
        return _excerpt(last.reply)
    start = journal.last_event(info.session, events.RunStart) if info.turns > 1 or info.name else None
    return _excerpt(start.prompt) if isinstance(start, events.RunStart) else ""


def _match(journal: Journal, info: SessionInfo, terms: list[str]) -> str:
    """Quote the first place that has a word of the search which the title does not show."""
    unseen = [term for term in terms if term not in (info.name or info.title or "").casefold()]
    for event in events_of(journal, info.session, events.RunStart, events.RunEnd) if unseen else ():
        assert isinstance(event, events.RunStart | events.RunEnd)
        text = event.prompt if isinstance(event, events.RunStart) else event.reply
        if places := [place for term in unseen if (place := text.casefold().find(term)) >= 0]:
            start = max(min(places) - 20, 0)
            return ("…" if start else "") + _excerpt(text[start:])
    return ""


def _excerpt(text: str) -> str:
    return " ".join(text[: 4 * MAX_EXCERPT].replace("**", "").replace("`", "").split())[:MAX_EXCERPT]


def session_form(journal: Journal, session: str, lang: Lang) -> str:
    """Draw the dialog that renames or deletes a session."""
    info = journal.find(session)
    kept = sum(one.ancestor == info.session for one in journal.sessions(checkpoints=True))
    return str(macros(lang, "sessions.html").form(_row(journal, info, []), kept))


def rename_session(session: str, name: str) -> None:
    with Journal() as journal:
        info = journal.find(session)
        if info.kind == "checkpoint" and not name.strip():  # /load needs it, and `sessions prune` spares it for it
            raise GlasshoundError("sessions.needs_name")
        journal.rename(info.session, name)


def delete_session(session: str) -> None:
    with Journal() as journal:
        session = journal.find(session).session
        if activity_of(journal, session) not in (None, "open"):
            raise GlasshoundError("sessions.stop_first")
        journal.delete(session)
