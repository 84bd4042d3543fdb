"""Checks that the current set-up would send a session's requests again. No model or tool runs."""

import difflib
from collections.abc import Sequence
from contextlib import AsyncExitStack, aclosing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import assert_never

import msgspec

from glasshound.core import events
from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import Lang, LocalizedMessage, translate
from glasshound.core.messages import Json
from glasshound.core.settings import Settings, inheritable_settings
from glasshound.engine import system_prompt
from glasshound.engine.model_call import build_request
from glasshound.engine.options import SessionOptions
from glasshound.engine.plugin_hooks.prompt import submit_prompt
from glasshound.engine.plugin_hooks.stream import stream_with_hooks
from glasshound.engine.session import Session
from glasshound.insight.export.bundle import BOOKKEEPING
from glasshound.insight.export.redact import known_keys, mask
from glasshound.insight.step_state import safe_to_rerun
from glasshound.journal.conversation import Conversation
from glasshound.journal.request_delta import DeltaCodec
from glasshound.journal.store import Journal
from glasshound.models.hosted.logprobs import logprob_fields_in
from glasshound.models.hosted.model import HostedModel, with_output_limit
from glasshound.models.hosted.ollama import OllamaModel
from glasshound.models.profile import SMALL_WINDOW

MAX_DIFF_LINES = 200
Texts = dict[str, str]  # by source
# These reach a request through the conversation, or not at all.
_PASSED_OVER = (
    *events.STREAMED, *BOOKKEEPING, events.Instructions, events.ModelInfo, events.Context, events.ModelEnd,
    events.Parsed, events.ToolCall, events.ToolResult, events.Reminder, events.Steering, events.CompactionStart,
    events.Compaction, events.HistoryEdit, events.Rewind, events.MediaDropped, events.SubAgentStart,
    events.SubAgentUsage, events.Retry, events.Error, events.RunEnd, events.Orientation,
    events.FolderRules, events.ResultsCleared, events.SubAgentChanges,
)  # fmt: skip


@dataclass(frozen=True)
class Mismatch:
    session: str  # a sub-agent's, if it was one's request
    turn: int
    step: int
    sources: tuple[str, ...]
    diff: str


@dataclass
class Replay:
    steps: int = 0  # that matched
    difference: Mismatch | None = None
    notes: list[LocalizedMessage] = field(default_factory=list)

    def headline(self, lang: Lang) -> str:
        if not (at := self.difference):
            return translate("replay.same", lang, steps=self.steps)
        sources = ", ".join(at.sources)
        return translate("replay.differs", lang, sources=sources, session=at.session, turn=at.turn, step=at.step)

    def note(self, message: LocalizedMessage) -> None:
        if message not in self.notes:
            self.notes.append(message)


async def replay(journal: Journal, session: str, folder: Path | None = None) -> Replay:
    result = Replay()
    await _Replayer(journal, folder, result, {}, {session}).play(session)
    return result


@dataclass
class _Replayer:
    """Walks a session's events beside a fresh session, which builds requests but never sends them."""

    journal: Journal
    folder: Path | None  # overrides the recorded one
    result: Replay
    inherited: dict[str, str]
    visited: set[str]

    def __post_init__(self) -> None:
        self._conversation, self._codec = Conversation(), DeltaCodec()
        self._stack = AsyncExitStack()
        self._options: SessionOptions | None = None
        self._checked: tuple[events.RunStart, events.Instructions] | None = None
        self._prompt = ""  # the turn's prompt, as the model read it
        self._expanded: dict[str, str] = {}  # a skill's commands are not run again, so their recorded output stands
        self._adapted: set[str] = set()  # models whose requests were adapted to their server's quirks

    async def play(self, session: str) -> None:
        unsent = False
        async with self._stack:
            for event in self.journal.stored_events(session, skip=(*events.STREAMED, events.Context)):
                self._conversation.apply(event)
                start = self._conversation.running
                event = self._codec.unpack(event)
                match event:
                    case events.PromptChanged() if event.is_expansion:
                        self._expanded, self._prompt = {self._prompt: event.prompt}, event.prompt
                    case events.RunStart() | events.PromptChanged() | events.Fork():
                        self._prompt = self._prompt if event.prompt is None else event.prompt
                    case events.StepStart():
                        if start:
                            unsent = True
                            await self._check_instructions(start)
                            self.result.steps += not self.result.difference
                    case events.Request():
                        if start and unsent and event.step:
                            unsent = False
                            await self._check_body(start, event.body)
                            self.result.steps -= bool(self.result.difference)
                    case events.Retry(code="models.conceded") | events.Notice(code="models.ollama_raised") if start:
                        self._adapted.add(start.model)
                    case events.SubAgentStart(child=child) if start and child not in self.visited:
                        self.visited.add(child)
                        settings = {**self.inherited, **start.settings}
                        await _Replayer(self.journal, self.folder, self.result, settings, self.visited).play(child)
                    case _ if not isinstance(event, _PASSED_OVER):
                        assert_never(event)
                if self.result.difference:
                    return

    async def _session_for(self, start: events.RunStart) -> Session:
        if start.harness != "native":
            raise GlasshoundError("replay.other_harness", harness=start.harness)
        start = safe_to_rerun(self.journal, start)
        folder = self.folder or Path(start.folder)
        if not (self.folder or folder.is_dir()):
            raise GlasshoundError("fork.folder_gone", path=start.folder)
        settings = {**inheritable_settings({**self.inherited, **start.settings}), "language": start.lang}
        constraints = start.constraints or events.Constraints()
        options = SessionOptions(
            folder, model=start.model, agent=start.agent, settings=settings, constraints=constraints
        )
        if options != self._options:
            await self._stack.aclose()
            self._fresh, self._options = await self._stack.enter_async_context(Session(options)), options
            self._fresh.extensions.warn_of_untrusted()
        return self._fresh

    async def _check_instructions(self, start: events.RunStart) -> None:
        recorded = self._conversation.instructions
        if self._checked == (start, recorded):
            return
        self._checked, fresh = (start, recorded), await self._session_for(start)
        settings, extensions, changes = fresh.config.settings_for(fresh.agent), fresh.extensions, list[events.Event]()
        self._recall_small_window(start, fresh, settings)
        prompt = start.prompt if start.parent else await submit_prompt(extensions.hooks, start, changes.append)
        prompt = self._expanded.get(prompt, prompt) if start.invoked else prompt
        system, changed = await system_prompt.assemble(
            fresh.fitted_agent, settings, extensions, extensions.skills(settings), fresh.rules(), start.model, prompt
        )
        system += system_prompt.appended(fresh.config.options.constraints)
        new = events.Instructions(tuple(system), (await fresh.toolbox(recorded.tools)).specs)
        new = fresh.recorder.masked(new)
        for warning in fresh.notices.pending:
            if isinstance(warning, events.Notice):
                self.result.note(LocalizedMessage(warning.code, warning.data))
            elif isinstance(warning, events.PluginError):
                about = {"plugin": warning.plugin, "phase": warning.phase, "cause": warning.cause}
                self.result.note(LocalizedMessage("plugins.failed", about))
        prompt = changed.prompt if changed else prompt
        self._compare(_texts(recorded, self._prompt, start.folder), _texts(new, prompt, str(fresh.folder)))

    def _recall_small_window(self, start: events.RunStart, fresh: Session, settings: Settings) -> None:
        """A replay asks no server, so only the recorded prompt shows that one reported a small window."""
        fresh.models.observed_windows.clear()
        lean, system = fresh.agent.lean, self._conversation.instructions.system
        if lean and system and system[0].text == lean.prompt:
            with suppress(GlasshoundError):
                model = fresh.models.open(start.model, settings)
                if model.window_is_assumed or start.model in self._adapted:
                    fresh.models.observed_windows[model] = SMALL_WINDOW

    async def _check_body(self, start: events.RunStart, recorded: Json) -> None:
        """The instructions matched, so only the model's entry, a setting or a plugin's edit can differ."""
        fresh = self._fresh
        settings = fresh.config.settings_for(fresh.agent)
        try:
            await fresh.models.fetch_keys(start.model)
            model = fresh.models.open(start.model, settings)
        except GlasshoundError:  # such as a missing key
            model = None
        if not isinstance(model, HostedModel) or start.model in self._adapted:
            self.result.note(LocalizedMessage("replay.instructions_only", {"model": start.model}))
            return
        request = build_request(self._conversation, model, settings, self.journal)
        request = replace(request, extra_body=logprob_fields_in(recorded))  # which depend on what the server accepted
        if isinstance(model, OllamaModel):  # the limit was the room that Ollama had left
            request = with_output_limit(request, recorded.get("max_tokens") or recorded.get("max_output_tokens"))
        editors = []
        # A model yields its request before sending it, so stopping there sends nothing.
        stream = stream_with_hooks(
            request, model=model, hooks=fresh.extensions.hooks, agent=start.agent, session=fresh.id
        )
        async with aclosing(stream):
            async for event in stream:
                if isinstance(event, events.PluginAction):
                    editors.append(f"plugin:{event.plugin}")
                elif isinstance(event, events.Request):
                    sent, now = _without_cache_key(recorded), _without_cache_key(event.body)
                    if sent == now:
                        # The next request then shares these objects, so only its new messages are compared.
                        self._codec.unpack(event)
                    else:
                        self._compare(_fields(sent), _fields(now), editors)
                    return

    def _compare(self, old: Texts, new: Texts, suspects: Sequence[str] = ()) -> None:
        if list(old.values()) == list(new.values()):  # a source's name is no part of the request
            return
        keys = known_keys()
        old, new = ({source: mask(text, keys) for source, text in texts.items()} for texts in (old, new))
        if list(old.values()) == list(new.values()):
            return
        if not (sources := [source for source in {**old, **new} if old.get(source) != new.get(source)]):
            old, new, sources = {"order": "\n".join(old)}, {"order": "\n".join(new)}, ["order"]
        lines: list[str] = []
        for source in sources:
            before, after = old.get(source, "").splitlines(), new.get(source, "").splitlines()
            lines += difflib.unified_diff(before, after, source, source, n=2, lineterm="")
        diff = "\n".join([*lines[:MAX_DIFF_LINES], *["…"] * (len(lines) > MAX_DIFF_LINES)])
        start, step = self._conversation.running, self._conversation.step
        assert start
        self.result.difference = Mismatch(start.session, start.turn or 0, step, (*suspects, *sources), diff)


def _texts(instructions: events.Instructions, prompt: str, folder: str) -> Texts:
    """Strip the project's path and the OS, so that a session replays in any copy of the project."""
    texts: Texts = {}
    for part in instructions.system:
        source = part.source.replace(f"{folder}/", "")
        text = part.text.partition(". ")[0] if source == "identity" else part.text.replace(f"{folder}/", "")
        texts[source] = f"{texts[source]}\n\n{text}" if source in texts else text
    return texts | {f"tool:{tool.name}": _pretty(tool) for tool in instructions.tools} | {"prompt": prompt}


def _without_cache_key(body: Json) -> Json:
    """The model does not read it, and older sessions have none."""
    return {name: value for name, value in body.items() if name != "prompt_cache_key"}


def _fields(body: Json) -> Texts:
    return {f"request:{name}": _pretty(body[name]) for name in sorted(body)}


def _pretty(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=1).decode()
