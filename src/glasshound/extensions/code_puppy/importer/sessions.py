"""Import Code Puppy's saved sessions, which are pydantic-ai messages read as plain JSON."""

import hashlib
import json
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from datetime import datetime
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from glasshound.core import events
from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Event, Notice
from glasshound.core.files import home, read_config_json
from glasshound.core.i18n import Lang, translate
from glasshound.core.messages import ToolCallRequest, new_call_id
from glasshound.core.secrets import Secrets
from glasshound.extensions.code_puppy.importer.report import ImportReport, visible
from glasshound.journal.recorder import Recorder
from glasshound.journal.store import Journal
from glasshound.models.hosted.protocol import parse_call

MAX_SESSION_BYTES = 100_000_000
_IMPORT_MARK = "code_puppy.imported"  # a notice in each imported session, so that a second import recognises it


class _Part(Struct):
    part_kind: str
    content: Any = ""
    tool_name: str | None = None
    tool_call_id: str | None = None
    args: Any = None
    outcome: str | None = None
    timestamp: datetime | None = None


class _Message(Struct):
    kind: Literal["request", "response"]
    parts: list[_Part]
    model_name: str | None = None
    timestamp: datetime | None = None


class _SessionFile(Struct):
    messages: list[_Message]


def import_sessions(report: ImportReport, lang: Lang) -> None:
    files = [file for folder in (report.cache / "autosaves", report.data / "contexts") for file in visible(folder)]
    for file in files:
        if file.suffix == ".pkl" and not file.with_suffix(".json").exists():
            report.skip(file, "code_puppy.pickle")
    files = [file for file in files if file.suffix == ".json" and not file.stem.endswith(("_meta", "_acp"))]
    with ExitStack() as opened:
        needs_journal = files and (not report.dry_run or (home() / "journal.db").exists())
        journal = opened.enter_context(Journal()) if needs_journal else None
        imported, secrets = dict(_imported(journal)) if journal else {}, Secrets()
        secrets.add(report.keys)
        for file in files:
            with report.catching(file):
                if file.stat().st_size > MAX_SESSION_BYTES:
                    raise GlasshoundError("core.file_too_big", path=file, limit=MAX_SESSION_BYTES)
                data = file.read_bytes()
                mark = Notice(_IMPORT_MARK, {"path": str(file), "digest": hashlib.sha256(data).hexdigest()[:16]})
                if (earlier := imported.get(str(file))) and earlier.data == mark.data:
                    report.add("same", file)
                elif earlier:
                    report.skip(file, "code_puppy.session_changed", session=earlier.session)
                elif not (converted := _events(file, data, lang)):
                    report.skip(file, "code_puppy.empty_session")
                else:
                    if journal and not report.dry_run:
                        _record(journal, secrets, file, [*converted[:-1], mark, converted[-1]])
                    report.add("copied", file)


class _EventBuilder:
    """Each event has its message's time, if there is one."""

    def __init__(self, messages: list[_Message], start: events.RunStart) -> None:
        self._messages, self._start = messages, start
        self._end: events.RunEnd | None = None  # how the open turn would end now
        self._call_ids: set[str] = set()
        self._early: list[Event] = []  # a summary precedes the first prompt, so it waits for a turn

    def build(self) -> Iterator[Event]:
        for index, message in enumerate(self._messages):
            when = message.timestamp or next((part.timestamp for part in message.parts if part.timestamp), None)
            for event in self._request(message) if message.kind == "request" else self._step(index):
                event.time = when.timestamp() if when and not isinstance(event, events.RunEnd) else 0.0
                yield event
        if self._early:
            yield from self._ensure_turn()
        if self._end:
            yield self._end

    def _request(self, message: _Message) -> Iterator[Event]:
        for part in message.parts:
            text = self._text(part.content)
            if part.part_kind == "user-prompt" and text.strip():
                yield from self._new_turn(text)
            elif text.strip() and _is_reminder(part):
                if self._end:
                    yield events.Reminder("code-puppy", text)
                else:
                    self._early.append(events.Reminder("code-puppy", text))

    def _new_turn(self, prompt: str) -> Iterator[Event]:
        if self._end:
            yield self._end
        self._end = events.RunEnd("user_stopped", "")
        yield replace(self._start, prompt=prompt)
        yield from self._early
        self._early.clear()

    def _ensure_turn(self) -> Iterator[Event]:
        if not self._end:
            yield from self._new_turn(translate("code_puppy.no_beginning", self._start.lang))

    def _step(self, index: int) -> Iterator[Event]:
        message, results = self._messages[index], self._results_after(index)
        thinking, reply = (
            "\n\n".join(self._text(part.content) for part in message.parts if part.part_kind == kind)
            for kind in ("thinking", "text")
        )
        parts = [part for part in message.parts if part.part_kind == "tool-call"]
        calls = tuple(map(self._call, parts))
        yield from self._ensure_turn()
        yield events.StepStart()
        yield events.Parsed(thinking, reply, calls, author=f"code-puppy:{message.model_name}")
        for call, part in zip(calls, parts, strict=True):
            yield events.ToolCall(call.id, call.name, call.arguments)
            yield self._result(call, answers.popleft() if (answers := results[part.tool_call_id]) else None)
        self._end = events.RunEnd("user_stopped" if calls else "no_tool_call", reply)

    def _results_after(self, index: int) -> dict[str | None, deque[_Part]]:
        later = (self._messages[n] for n in range(index + 1, len(self._messages)))
        results = defaultdict[str | None, deque[_Part]](deque)
        for message in takewhile(lambda message: message.kind == "request", later):
            for part in message.parts:
                if part.part_kind in ("tool-return", "retry-prompt") and part.tool_name:
                    results[part.tool_call_id].append(part)
        return results

    def _call(self, part: _Part) -> ToolCallRequest:
        written = part.args if isinstance(part.args, str) else json.dumps(part.args or {})
        call = parse_call(part.tool_call_id or "", part.tool_name or "", written)
        call = replace(call, id=new_call_id()) if call.id in self._call_ids else call
        self._call_ids.add(call.id)
        return call

    def _result(self, call: ToolCallRequest, part: _Part | None) -> events.ToolResult:
        if part is None:
            text = translate("code_puppy.no_result", self._start.lang)
            return events.ToolResult(call.id, call.name, "interrupted", text)
        worked = part.part_kind == "tool-return" and part.outcome in (None, "success")
        text = self._text(part.content) or translate("calls.no_output", self._start.lang)
        return events.ToolResult(call.id, call.name, "ok" if worked else "failed", text)

    def _text(self, content: Any) -> str:
        content = self._without_media(content)
        if isinstance(content, list) and content and all(isinstance(item, str) for item in content):
            return "\n\n".join(filter(None, content))
        return content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)

    def _without_media(self, content: Any) -> Any:
        if isinstance(content, list):
            return [self._without_media(item) for item in content]
        if not isinstance(content, dict):
            return content
        if content.get("kind") in ("text-content", "cache-point"):
            return content.get("content", "")
        if content.get("kind") == "binary":
            return translate("code_puppy.media_left_out", self._start.lang, kind=content.get("media_type"))
        return {key: self._without_media(value) for key, value in content.items()}


def _is_reminder(part: _Part) -> bool:
    """Their system prompt is dropped, but a compaction summary is stored as one too and must stay."""
    if part.part_kind == "system-prompt":
        return str(part.content).startswith("Summary of previous conversation:")
    return part.part_kind == "retry-prompt" and not part.tool_name


def _imported(journal: Journal) -> Iterator[tuple[str, Notice]]:
    others = [kind for kind in events.TYPES.values() if kind is not Notice]
    for info in journal.sessions():
        for event in journal.stored_events(info.session, skip=others):
            if isinstance(event, Notice) and event.code == _IMPORT_MARK:
                yield event.data["path"], event


def _events(file: Path, data: bytes, lang: Lang) -> list[Event]:
    # The file does not name the agent, model or mode, so resuming uses the current ones.
    start = events.RunStart("code-puppy", agent="", model="", prompt="", lang=lang, folder=_folder_of(file), mode="")
    try:
        return list(_EventBuilder(msgspec.convert(json.loads(data), _SessionFile).messages, start).build())
    except ValueError as error:
        raise GlasshoundError("code_puppy.bad_session", cause=error) from error


def _folder_of(file: Path) -> str:
    """Return where it ran, even if that is gone. If unknown, "" makes it resume in the working folder."""
    with suppress(GlasshoundError):
        scope = read_config_json(file.with_stem(f"{file.stem}_meta")).get("scope_key")
        if isinstance(scope, str) and Path(scope).is_absolute():
            return str(Path(scope))
    return ""


def _record(journal: Journal, secrets: Secrets, file: Path, converted: list[Event]) -> None:
    """Keep the original times, so that an old session does not become a folder's latest."""
    session = journal.create(Path(_folder_of(file)))
    try:
        with closing(Recorder(journal, session, secrets)) as recorder:
            when = file.stat().st_mtime
            for event in converted:
                when = event.time or when
                recorder.publish(event, when)
    except BaseException:
        journal.delete(session)
        raise
    with suppress(GlasshoundError):  # the name is taken, and the id will do
        journal.rename(session, file.stem)
