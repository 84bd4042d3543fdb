"""Would today's set-up send a session's requests again? Outputs and results are the recorded ones, so nothing runs."""

import difflib
from collections.abc import Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from glasshound.core import events
from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import Lang, LocalizedMessage, translate
from glasshound.core.messages import Json
from glasshound.core.settings import inheritable_settings
from glasshound.engine import system_prompt
from glasshound.engine.model_call import build_request
from glasshound.engine.options import SessionOptions
from glasshound.engine.plugin_hooks.prompt import submit_prompt
from glasshound.engine.plugin_hooks.stream import stream_with_hooks
from glasshound.engine.session import Session
from glasshound.insight.export.redact import known_keys, mask
from glasshound.insight.step_state import safe_to_rerun
from glasshound.journal.conversation import Conversation
from glasshound.journal.request_delta import DeltaCodec
from glasshound.journal.store import Journal
from glasshound.models.hosted.model import HostedModel

MAX_DIFF_LINES = 200
Texts = dict[str, str]  # by source


@dataclass(frozen=True)
class Mismatch:
    session: str  # a sub-agent's, if it was one's request
    turn: int
    step: int
    sources: tuple[str, ...]
    diff: str


@dataclass
class Replay:
    steps: int = 0  # that are the same
    difference: Mismatch | None = None
    notes: list[LocalizedMessage] = field(default_factory=list)

    def headline(self, lang: Lang) -> str:
        if not (found := self.difference):
            return translate("replay.same", lang, steps=self.steps)
        sources = ", ".join(found.sources)
        return translate(
            "replay.differs", lang, sources=sources, session=found.session, turn=found.turn, step=found.step
        )

    def note(self, phrase: LocalizedMessage) -> None:
        if phrase not in self.notes:
            self.notes.append(phrase)


async def replay(journal: Journal, session: str, folder: Path | None = None) -> Replay:
    """`folder` holds today's project, where that is not the recorded one."""
    result = Replay()
    await _Replayer(journal, folder, result, {}, {session}).play(session)
    return result


@dataclass
class _Replayer:
    """Goes through one session's events, beside a session of today that only says what it would send."""

    journal: Journal
    folder: Path | None
    result: Replay
    parents_settings: dict[str, str]
    visited: set[str]

    def __post_init__(self) -> None:
        self._conversation, self._packer = Conversation(), DeltaCodec()
        self._opened = AsyncExitStack()
        self._options: SessionOptions | None = None
        self._checked: tuple[events.RunStart, events.Instructions] | None = None
        self._asked = ""  # the turn's prompt, as the model read it
        self._conceded: set[str] = set()  # models whose server had requests written otherwise

    async def play(self, session: str) -> None:
        unsent = False
        async with self._opened:
            for event in self.journal.stored_events(session, skip=(*events.STREAMED, events.Context)):
                self._conversation.apply(event)
                start = self._conversation.running
                match self._packer.unpack(event):
                    case events.RunStart(prompt=text) | events.PromptChanged(prompt=text):
                        self._asked = text
                    case events.Fork(prompt=str(text)):
                        self._asked = text
                    case events.StepStart() if start:
                        unsent = True
                        await self._check_instructions(start)
                        self.result.steps += not self.result.difference
                    case events.Request(body=body) if start and unsent and event.step:
                        unsent = False
                        await self._check_body(start, body)
                        self.result.steps -= bool(self.result.difference)
                    case events.Retry(code="models.conceded") if start:
                        self._conceded.add(start.model)
                    case events.SubAgentStart(child=child) if start and child not in self.visited:
                        self.visited.add(child)
                        settings = {**self.parents_settings, **start.settings}
                        await _Replayer(self.journal, self.folder, self.result, settings, self.visited).play(child)
                if self.result.difference:
                    return

    async def _session_for(self, start: events.RunStart) -> Session:
        if start.harness != "native":
            raise GlasshoundError("replay.other_harness", harness=start.harness)
        start = safe_to_rerun(self.journal, start)
        if not (self.folder or Path(start.folder).is_dir()):
            raise GlasshoundError("fork.folder_gone", path=start.folder)
        settings = {**inheritable_settings({**self.parents_settings, **start.settings}), "language": start.lang}
        options = SessionOptions(
            self.folder or Path(start.folder), model=start.model, agent=start.agent, settings=settings
        )
        if options != self._options:
            await self._opened.aclose()
            self._today, self._options = await self._opened.enter_async_context(Session(options)), options
            self._today.extensions.warn_of_untrusted()
        return self._today

    async def _check_instructions(self, start: events.RunStart) -> None:
        recorded = self._conversation.instructions
        if self._checked == (start, recorded):
            return
        self._checked, today = (start, recorded), await self._session_for(start)
        settings, extensions, changes = today.config.settings_for(today.agent), today.extensions, list[events.Event]()
        asked = start.prompt if start.parent else await submit_prompt(extensions.hooks, start, changes.append)
        built = await system_prompt.assemble(
            today.agent, settings, extensions, extensions.skills(settings), start.model, asked
        )
        now = events.Instructions(tuple(built.system), (await today.toolbox(recorded.tools)).specs)
        now = today.recorder.masked(now)
        for warning in today.pending_notices:
            if isinstance(warning, events.Notice):
                self.result.note(LocalizedMessage(warning.code, warning.data))
            elif isinstance(warning, events.PluginError):
                about = {"plugin": warning.plugin, "phase": warning.phase, "cause": warning.cause}
                self.result.note(LocalizedMessage("plugins.failed", about))
        asked = built.changed.prompt if built.changed else asked
        self._compare(
            {**_texts(recorded, start.folder), "prompt": self._asked},
            {**_texts(now, str(today.folder)), "prompt": asked},
        )

    async def _check_body(self, start: events.RunStart, recorded: Json) -> None:
        """With the instructions the same, what can still differ is the model's entry, a setting or a plugin's edit."""
        today = self._today
        settings = today.config.settings_for(today.agent)
        try:
            model = today.models.open(start.model, settings)
        except GlasshoundError:  # as where no key is set
            model = None
        if not isinstance(model, HostedModel) or start.model in self._conceded:
            self.result.note(LocalizedMessage("replay.instructions_only", {"model": start.model}))
            return
        request = build_request(self._conversation, model, settings, self.journal)
        editors = []
        # A model tells its request before it sends it, and goes no further unless it is asked for more.
        stream = stream_with_hooks(
            request, model=model, hooks=today.extensions.hooks, agent=start.agent, session=today.id
        )
        async with aclosing(stream) as told:
            async for event in told:
                if isinstance(event, events.PluginAction):
                    editors.append(f"plugin:{event.plugin}")
                elif isinstance(event, events.Request):
                    if event.body == recorded:
                        # The next is then rebuilt from today's objects, so only its new messages need comparing.
                        self._packer.unpack(event)
                    else:
                        self._compare(_fields(recorded), _fields(event.body), editors)
                    return

    def _compare(self, then: Texts, now: Texts, suspects: Sequence[str] = ()) -> None:
        if list(then.values()) == list(now.values()):  # a source's name is no part of the request
            return
        keys = known_keys()
        then, now = ({source: mask(text, keys) for source, text in texts.items()} for texts in (then, now))
        if list(then.values()) == list(now.values()):
            return
        if not (sources := [source for source in {**then, **now} if then.get(source) != now.get(source)]):
            then, now, sources = {"order": "\n".join(then)}, {"order": "\n".join(now)}, ["order"]
        lines = [line for source in sources for line in _diff(source, then.get(source, ""), now.get(source, ""))]
        diff = "\n".join([*lines[:MAX_DIFF_LINES], *["…"] * (len(lines) > MAX_DIFF_LINES)])
        start, step = self._conversation.running, self._conversation.step
        assert start
        self.result.difference = Mismatch(start.session, start.turn or 0, step, (*suspects, *sources), diff)


def _texts(instructions: events.Instructions, folder: str) -> Texts:
    """Without the project's place and the system that it is on, so that a session replays in any copy of it."""
    texts: Texts = {}
    for piece in instructions.system:
        source = piece.source.replace(f"{folder}/", "")
        text = piece.text.partition(". ")[0] if source == "identity" else piece.text.replace(f"{folder}/", "")
        texts[source] = f"{texts[source]}\n\n{text}" if source in texts else text
    return texts | {f"tool:{tool.name}": _pretty(tool) for tool in instructions.tools}


def _fields(body: Json) -> Texts:
    return {f"request:{name}": _pretty(body[name]) for name in sorted(body)}


def _pretty(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=1).decode()


def _diff(source: str, then: str, now: str) -> list[str]:
    return list(difflib.unified_diff(then.splitlines(), now.splitlines(), source, source, n=2, lineterm=""))
