"""Why the prompt cache missed. The requests show whether and where, and the events between them show why."""

from bisect import bisect_left
from typing import Any, Literal

from msgspec import Struct

from glasshound.core import events
from glasshound.core.messages import Json
from glasshound.insight.explain.token_shares import instruction_texts

_FromEvents = Literal["harness", "model", "instructions", "compaction", "history_edit", "rewind", "fork", "media"]
BreakKind = Literal[_FromEvents, "restart", "plugin", "thinking", "template", "setting", "request", "expired"]
# A request's fields in every protocol, in the order in which a provider's cache reads them.
_HEAD = ("model", "tools", "system", "instructions", "systemInstruction")
_SETTINGS = ("tool_choice", "thinking", "reasoning", "reasoning_effort")
_HISTORY = ("messages", "input", "contents")
_THOUGHTS = ("reasoning", "reasoning_content", "thought")


class Cause(Struct, frozen=True):
    kind: BreakKind
    source: str


class CacheBreak(Struct, frozen=True, omit_defaults=True):
    kind: BreakKind
    source: str
    at: str | None = None  # the first place that differs: `tools`, `messages[4]`, or `text[812]` in a local prompt
    also: tuple[Cause, ...] = ()


class _Sent(Struct):
    body: Json | None = None
    text: str | None = None
    model: str = ""
    harness: str = ""
    author: str = ""
    thinking: str = ""
    usage: events.Usage | None = None
    plugins: tuple[str, ...] = ()  # those that changed its messages


class CacheTracker:
    """Compares each step with the last answered one. Give it unpacked events, without summary requests."""

    def __init__(self) -> None:
        self._before: _Sent | None = None
        self._now = _Sent()
        self._model = self._harness = self._thought = ""
        self._causes: list[Cause] = []  # those that came before the latest request
        self._pending: list[Cause] = []
        self._plugins: list[str] = []
        self._texts: dict[str, str] = {}  # of the instructions, by source

    def apply(self, event: events.Event) -> None:
        if isinstance(event, events.Request | events.Context | events.ModelEnd):
            self._now.model, self._now.harness = self._model or "?", self._harness
            self._now.plugins += tuple(self._plugins)
            self._causes += self._pending
            self._pending, self._plugins = [], []
        match event:
            case events.RunStart():
                self._model, self._harness = event.model, event.harness
            case events.Request():
                self._now.body = event.body
            case events.Context():
                self._now.text = event.text
            case events.ModelEnd():
                self._now.usage = event.usage
            case events.Parsed():
                self._now.author, self._now.thinking = event.author, event.thinking.strip()
            case events.MediaDropped():  # recorded once the request without it has been answered
                self._causes.append(Cause("media", f"media:{event.media.name}"))
            case events.PluginAction(action="changed_messages"):
                self._plugins.append(f"plugin:{event.plugin}")
            case events.Instructions():  # another harness need not say what changed
                old, self._texts = self._texts, instruction_texts(event)
                changed = [source for source in old | self._texts if old.get(source) != self._texts.get(source)]
                if changed := list(event.changed) or changed:
                    self._pending.append(Cause("instructions", ", ".join(changed)))
            case events.Rewind() if event.conversation:
                self._pending.append(Cause("rewind", "/rewind"))
            case events.Fork():
                self._model = event.model
                if event.prompt is not None or event.results:
                    self._pending.append(Cause("fork", "prompt" if event.prompt is not None else "result"))
            case events.Compaction():
                self._pending.append(Cause("compaction", "compaction"))
            case events.ResultsCleared():
                self._pending.append(Cause("compaction", "clearing"))
            case events.HistoryEdit(action="restart"):
                self._pending.append(Cause("restart", ""))
            case events.HistoryEdit():
                self._pending.append(Cause("history_edit", f"/{event.action}"))

    def end_step(self, answered: bool) -> CacheBreak | None:
        """An unanswered step may not have reached the cache, so its causes carry over to the next."""
        before, now, self._now = self._before, self._now, _Sent()
        if not answered or not now.model:
            return None
        found = self._find_break(before, now) if before else None
        self._before, self._causes, self._thought = now, [], now.thinking or self._thought
        return found

    def _find_break(self, before: _Sent, now: _Sent) -> CacheBreak | None:
        causes = list(dict.fromkeys(self._causes))
        at, seen = None, None
        if before.text is not None and now.text is not None:
            at, seen = self._in_text(before, before.text, now.text)
        elif before.body is not None and now.body is not None:
            at, seen = _in_body(before.body, now.body)
        if before.harness != now.harness:  # all of the instructions change with it, and the authors' names
            model = (Cause("model", now.model),) if before.model != now.model else ()
            return CacheBreak("harness", now.harness, at, model)
        if other := _other_model(before, now):
            causes.insert(0, Cause("model", other))
        elif seen is None and (before.text or before.body) and (now.text or now.body):
            causes = []  # whatever happened, this request extends the last
        if seen and not causes:
            plugins = ", ".join(dict.fromkeys(now.plugins or before.plugins))
            causes = [Cause("plugin", plugins) if plugins and seen.kind in ("request", "template") else seen]
        if causes:
            first, *others = sorted(causes, key=lambda cause: cause.kind not in ("model", "instructions"))
            return CacheBreak(first.kind, first.source, at, tuple(others))
        return CacheBreak("expired", "cache") if _expired(before, now) else None

    def _in_text(self, before: _Sent, old: str, new: str) -> tuple[str | None, Cause | None]:
        """A local model's cache also holds what it wrote, so thinking that the next prompt lacks is lost too."""
        kept, thought = common_length(old, new), self._thought
        if thought and (before.thinking or thought in old[kept:]) and thought not in new[kept:]:
            return f"text[{kept}]", Cause("thinking", "template")
        return (f"text[{kept}]", Cause("template", "template")) if kept < len(old) else (None, None)


def common_length(old: str, new: str) -> int:
    """Find the common prefix by bisection, as a loop over characters would dominate the run time."""
    if new.startswith(old):
        return len(old)
    return bisect_left(range(len(old)), True, key=lambda index: not new.startswith(old[: index + 1]))


def _other_model(before: _Sent, now: _Sent) -> str | None:
    """Authors tell a round robin's members apart, and are equal for two names of one model."""
    if before.author and now.author:
        return (now.author if before.model == now.model else now.model) if before.author != now.author else None
    return now.model if before.model != now.model else None


def _expired(before: _Sent, now: _Sent) -> bool:
    """Caches work in blocks, so a hit that is only a little short is still a hit."""
    if not (before.usage and now.usage) or now.usage.cache_read_tokens is None:
        return False
    held = (before.usage.cache_read_tokens or 0) + (before.usage.cache_write_tokens or 0)
    return now.usage.cache_read_tokens < (held if before.text is None else before.usage.input_tokens) / 2


def _in_body(old: Json, new: Json) -> tuple[str | None, Cause | None]:
    for field in (*_HEAD, *_SETTINGS):
        if not _same(old.get(field), new.get(field)):
            if field == "model":
                return field, Cause("model", str(new.get(field)))
            return field, Cause("setting" if field in _SETTINGS else "instructions", field)
    for field in () if new.get("previous_response_id") else _HISTORY:  # with that, the provider holds the history
        was, now = _as_list(old.get(field)), _as_list(new.get(field))
        if (index := _first_change(was, now)) is not None:
            at = f"{field}[{index}]"
            if _thinks(was[index]) and not any(map(_thinks, now[index : index + 1])):
                return at, Cause("thinking", at)
            is_system = isinstance(was[index], dict) and was[index].get("role") in ("system", "developer")
            return at, Cause("instructions" if is_system else "request", at)
    return None, None


def _first_change(old: list[Any], new: list[Any]) -> int | None:
    """Unchanged items are the same objects, so comparing them is cheap."""
    start = max(len(old) - 4, 0)  # cache marks move among the last few
    for index in range(start if old[:start] == new[:start] else 0, len(old)):
        if index == len(new):
            return index
        if not _same(old[index], new[index]) and not (index == len(old) - 1 and _grew(old[index], new[index])):
            return index
    return None


def _same(old: Any, new: Any) -> bool:
    return bool(old is new or old == new or _bare(old) == _bare(new))


def _grew(old: Any, new: Any) -> bool:
    """Whether blocks were appended, as by protocols that join adjacent messages of one role."""
    was, now = _blocks(_bare(old)), _blocks(_bare(new))
    return bool(was) and now[: len(was)] == was and old.get("role") == new.get("role")


def _bare(value: Any) -> Any:
    """Strip cache marks. Clients turn a text into a block to mark it, so all texts become blocks."""
    if isinstance(value, list):
        return [_bare(item) for item in value]
    if not isinstance(value, dict):
        return value
    if isinstance(text := value.get("content"), str):
        value = {**value, "content": [{"type": "text", "text": text}]}
    return {name: _bare(item) for name, item in value.items() if name != "cache_control"}


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _blocks(message: Any) -> list[Any]:
    return _as_list(message.get("content") or message.get("parts")) if isinstance(message, dict) else []


def _thinks(message: Any) -> bool:
    return any(
        part.get("type") in ("thinking", "reasoning") or any(map(part.get, _THOUGHTS))
        for part in (message, *_blocks(message))
        if isinstance(part, dict)
    )
